//! What Transformers is told about a tokenizer, and what its tokens say where it is told nothing.

use serde_json::Value;

use super::class::Class;
use super::{AddedToken, Family, TokenizerJson};
use crate::{Kind, Rules, Special, Splitter};

/// `tokenizer_config.json` over `special_tokens_map.json`.
pub struct Settings {
    pub(crate) keys: Value,
    pub(super) class: Class,
    pub(crate) family: Option<Family>,
    /// Whether a model's `config.json` is beside the tokenizer, so that its ids were trained on.
    pub is_beside_model: bool,
}

impl Settings {
    /// The value of a key that is set.
    pub(crate) fn value(&self, key: &str) -> Option<&Value> {
        self.keys.get(key)
    }

    /// The value of a switch such as `do_lower_case`.
    pub fn switch(&self, key: &str) -> Option<bool> {
        self.keys[key].as_bool()
    }

    /// The spelling of each role. One that is not set is BERT's, or `tokenizer.json`'s own.
    pub fn special_names(&self, json: Option<&TokenizerJson>) -> Special<String> {
        let is_like_roberta = json.is_some_and(|json| {
            json.kind() != Kind::WordPiece
                && !json.has(Special::BERT.cls)
                && json.has(Special::ROBERTA.cls)
        });
        let family = if is_like_roberta { Special::ROBERTA } else { Special::BERT };
        let unk = json.and_then(TokenizerJson::unk_token);
        self.special_names_or(Special { unk: unk.unwrap_or(family.unk), ..family })
    }

    pub(super) fn special_names_or(&self, defaults: Special<&str>) -> Special<String> {
        let (keys, defaults) = (Special::KEYS.all(), defaults.all());
        Special::from(std::array::from_fn(|role| {
            spelling(&self.keys[keys[role]]).unwrap_or(defaults[role]).to_owned()
        }))
    }

    /// Whether Transformers is told to cut special tokens up like any text.
    pub(crate) fn splits_special_tokens(&self) -> bool {
        self.switch("split_special_tokens") == Some(true)
    }

    /// The spellings under keys such as `bos_token`, which Transformers also keeps whole.
    pub(crate) fn role_tokens(&self) -> impl Iterator<Item = &str> {
        self.named_tokens().map(|(_, token)| token)
    }

    /// The keys such as `bos_token`, each with its spelling.
    pub(crate) fn named_tokens(&self) -> impl Iterator<Item = (&str, &str)> {
        let keys = self.keys.as_object().into_iter().flatten();
        let keys = keys.filter(|(key, _)| key.ends_with("_token"));
        keys.filter_map(|(key, token)| Some((key.as_str(), spelling(token)?)))
    }

    /// The spellings of the special tokens that the settings list beside the five roles.
    pub fn extra_special_tokens(&self) -> Vec<&str> {
        let listed =
            ["additional_special_tokens", "extra_special_tokens"].into_iter().flat_map(|key| {
                let named =
                    self.keys[key].as_object().into_iter().flat_map(|by_name| by_name.values());
                named.chain(self.keys[key].as_array().into_iter().flatten())
            });
        listed.filter_map(spelling).filter(|token| !token.is_empty()).collect()
    }

    /// Tokens that the settings add, as `added_tokens_decoder` lists them.
    pub fn added_tokens(&self) -> Vec<AddedToken> {
        let listed = self.keys["added_tokens_decoder"].as_object().into_iter().flatten();
        let added = listed.filter_map(|(id, token)| {
            let (id, content) = (id.parse().ok()?, spelling(token)?.into());
            Some(AddedToken {
                id,
                content,
                special: token["special"] == true,
                single_word: token["single_word"] == true,
                normalized: token["normalized"].as_bool().unwrap_or(token["special"] != true),
                lstrip: token["lstrip"].as_bool(),
                rstrip: token["rstrip"].as_bool(),
            })
        });
        added.collect()
    }

    /// The normalization for a plain token list. Where the settings are silent the tokens
    /// decide, because Transformers' default would lowercase the text of a cased vocabulary.
    pub fn rules<'a>(&self, tokens: impl Iterator<Item = &'a str> + Clone) -> Rules {
        let stated = self.switch("do_lower_case");
        let lowercase = stated.unwrap_or_else(|| capitalized_share(tokens.clone()) <= 0.01);
        let strip_accents = (self.switch("strip_accents"))
            .unwrap_or_else(|| lowercase && (stated.is_some() || accented_share(tokens) == 0.0));
        let split_ideographs = self.switch("tokenize_chinese_chars").unwrap_or(true);
        Rules { split_ideographs, ..Rules::bert(lowercase, strip_accents) }
    }
}

fn spelling(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

/// Whether a token looks like `[MASK]`, `[unused1]` or `<s>`, and so is not meant to match text.
pub fn is_reserved(token: &str) -> bool {
    token.len() > 2 && matches!(token.as_bytes(), [b'[', .., b']'] | [b'<', .., b'>'])
}

fn share<'a>(tokens: impl Iterator<Item = &'a str>, mut test: impl FnMut(&str) -> bool) -> f64 {
    let words = tokens.filter(|token| !is_reserved(token));
    let (hits, all) =
        words.fold((0, 0), |(hits, all), token| (hits + u32::from(test(token)), all + 1));
    f64::from(hits) / f64::from(all.max(1))
}

/// The share of the tokens that lowercasing would change.
pub fn capitalized_share<'a>(tokens: impl Iterator<Item = &'a str>) -> f64 {
    share(tokens, |token| token.chars().any(|c| c.is_uppercase() && c.to_lowercase().ne([c])))
}

/// The share of the tokens that stripping accents would change.
pub fn accented_share<'a>(tokens: impl Iterator<Item = &'a str>) -> f64 {
    let mut stripper = Splitter::new(&Rules {
        clean_text: false,
        split_ideographs: false,
        ..Rules::bert(false, true)
    });
    share(tokens, |token| !token.is_ascii() && stripper.normalize(token) != token)
}
