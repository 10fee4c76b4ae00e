//! `tokenizer.json`, read so that repeated tokens and their places are not lost.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use toolkit::{Error, Result};

use super::File;
use crate::{Kind, MAX_WORD_CHARS, PREFIX, Rules};

/// `tokenizer.json`, with repeated keys kept.
#[derive(Deserialize)]
pub struct TokenizerJson<'a> {
    /// Tokens that are matched before the text is split.
    #[serde(default)]
    pub added_tokens: Vec<AddedToken>,
    /// Cuts encodings to a length.
    #[serde(default)]
    pub truncation: Value,
    /// Pads encodings to a length.
    #[serde(default)]
    pub padding: Value,
    #[serde(default)]
    post_processor: Value,
    #[serde(default)]
    pub(super) normalizer: Value,
    #[serde(default)]
    pub(super) pre_tokenizer: Value,
    #[serde(borrow)]
    model: Model<'a>,
}

/// An entry of `added_tokens`.
#[derive(Clone, Default, PartialEq, Deserialize)]
pub struct AddedToken {
    /// Its id.
    pub id: u32,
    /// Its spelling.
    pub content: String,
    /// Whether it is a control token and not a word.
    #[serde(default)]
    pub special: bool,
    /// Whether it matches only between word boundaries.
    #[serde(default)]
    pub single_word: bool,
    /// Whether it is looked for in the normalized text.
    #[serde(default)]
    pub normalized: bool,
    /// Whether it takes the white space before it, if that is stated.
    pub lstrip: Option<bool>,
    /// Whether it takes the white space after it, if that is stated.
    pub rstrip: Option<bool>,
}

impl AddedToken {
    pub(crate) fn to_json(&self) -> Value {
        serde_json::json!({
            "id": self.id, "content": self.content, "special": self.special,
            "single_word": self.single_word, "normalized": self.normalized,
            "lstrip": self.lstrip == Some(true), "rstrip": self.rstrip == Some(true),
        })
    }

    pub(crate) fn special(id: u32, content: &str) -> Self {
        Self { id, content: content.into(), special: true, ..Self::default() }
    }
}

#[derive(Deserialize)]
struct Model<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    unk_token: Option<String>,
    unk_id: Option<u32>,
    continuing_subword_prefix: Option<String>,
    max_input_chars_per_word: Option<usize>,
    #[serde(borrow, deserialize_with = "entries")]
    vocab: Vec<Entry<'a>>,
    #[serde(borrow)]
    merges: Option<Vec<&'a RawValue>>,
}

/// A token of `tokenizer.json`'s model.
pub struct Entry<'a> {
    /// Its spelling.
    pub token: Cow<'a, str>,
    /// Its id.
    pub id: u32,
    /// A slice of the file's text, which tells where the entry is.
    pub place: &'a str,
}

impl<'a> TokenizerJson<'a> {
    /// Parses `file`.
    pub fn parse(file: &'a File) -> Result<Self> {
        serde_json::from_str(file.text()?).map_err(|error| {
            Error::at(&file.label, format!("not a tokenizer.json: {error}"))
                .help("give the tokenizer.json or vocab.txt that the tokenizer was saved with")
        })
    }

    /// The model's tokens, in the file's order.
    pub fn entries(&self) -> &[Entry<'a>] {
        &self.model.vocab
    }

    /// Whether the model is WordPiece with BERT's prefix. Old files give no type.
    pub fn is_wordpiece(&self) -> bool {
        self.model.kind.as_deref().is_none_or(|kind| kind == "WordPiece")
            && self.model.continuing_subword_prefix.as_deref() == Some(PREFIX)
    }

    /// Whether the model is Unigram. Old files give no type.
    pub fn is_unigram(&self) -> bool {
        self.model.kind.as_deref().map_or(self.model.unk_id.is_some(), |kind| kind == "Unigram")
    }

    /// The id that Unigram gives unknown text.
    pub(crate) fn unk_id(&self) -> Option<u32> {
        self.model.unk_id
    }

    /// If the pre-tokenizer is byte-level and no more: whether it puts a space before the text.
    pub(crate) fn byte_level_prefix_space(&self) -> Option<bool> {
        let is_byte_level = self.pre_tokenizer["type"] == "ByteLevel";
        self.pre_tokenizer["add_prefix_space"].as_bool().filter(|_| is_byte_level)
    }

    /// If the pre-tokenizer writes spaces as `▁`: whether it puts one before the text.
    pub(crate) fn metaspace_prefix_space(&self) -> Option<bool> {
        let steps = steps(&self.pre_tokenizer, "pretokenizers");
        let step = steps.into_iter().find(|step| step["type"] == "Metaspace")?;
        Some(step["add_prefix_space"] != false && step["prepend_scheme"] != "never")
    }

    /// How its tokens are spelled.
    pub fn kind(&self) -> Kind {
        let steps = self.pre_tokenizer["pretokenizers"].as_array().into_iter().flatten();
        if self.is_wordpiece() {
            Kind::WordPiece
        } else if steps.chain([&self.pre_tokenizer]).any(|step| step["type"] == "ByteLevel") {
            Kind::ByteLevel
        } else if self.entries().iter().any(|entry| entry.token.starts_with('▁')) {
            Kind::SentencePiece
        } else {
            Kind::Other
        }
    }

    /// A merge whose result is too long or too short to be a token. `tokenizers` panics at those.
    pub(crate) fn impossible_merge(&self) -> Option<[String; 2]> {
        let longest = self.entries().iter().map(|entry| entry.token.len()).max()?;
        let prefix = self.model.continuing_subword_prefix.as_ref().map_or(0, String::len);
        let parts = |merge: &str| {
            serde_json::from_str(merge).ok().or_else(|| {
                let line: String = serde_json::from_str(merge).ok()?;
                let (first, second) =
                    line.split_once(' ').filter(|_| !line.starts_with("#version"))?;
                Some([first, second].map(String::from))
            })
        };
        let merges = self.model.merges.iter().flatten().map(|merge| merge.get());
        merges.filter(|merge| prefix > 0 || merge.len() > longest).filter_map(parts).find(
            |[first, second]| {
                second.len() < prefix || first.len() + second.len() - prefix > longest
            },
        )
    }

    /// Whether it has this token, in the model or added.
    pub(crate) fn has(&self, token: &str) -> bool {
        self.added_tokens.iter().any(|added| added.content == token)
            || self.entries().iter().any(|entry| entry.token == token)
    }

    /// The normalization, if the whole pipeline is BERT's.
    pub fn rules(&self) -> Option<Rules> {
        let is_bert = self.is_wordpiece()
            && self.pre_tokenizer["type"] == "BertPreTokenizer"
            && self.model.max_input_chars_per_word == Some(MAX_WORD_CHARS);
        Rules::from_json(&self.normalizer).filter(|_| is_bert)
    }

    /// The tokens that the post-processor adds, with the ids that it gives them.
    pub fn template_ids(&self) -> Vec<(&str, u64)> {
        let processor = &self.post_processor;
        let defined =
            processor["special_tokens"].as_object().into_iter().flat_map(|all| all.values());
        let defined = defined.map(|token| (&token["tokens"][0], &token["ids"][0]));
        let fixed = ["cls", "sep"].map(|role| (&processor[role][0], &processor[role][1]));
        defined
            .chain(fixed)
            .filter_map(|(token, id)| Some((token.as_str()?, id.as_u64()?)))
            .collect()
    }

    /// The model's own unknown token.
    pub(crate) fn unk_token(&self) -> Option<&str> {
        self.model.unk_token.as_deref()
    }
}

/// The steps of a normalizer or a pre-tokenizer, whose sequences have them under the key `list`.
pub(crate) fn steps<'a>(part: &'a Value, list: &str) -> Vec<&'a Value> {
    match part[list].as_array() {
        Some(all) => all.iter().flat_map(|step| steps(step, list)).collect(),
        None => Vec::from_iter((!part.is_null()).then_some(part)),
    }
}

/// A map from token to id, or Unigram's list of tokens and scores.
fn entries<'de: 'a, 'a, D: Deserializer<'de>>(vocab: D) -> Result<Vec<Entry<'a>>, D::Error> {
    #[derive(Deserialize)]
    struct Token<'a>(#[serde(borrow)] Cow<'a, str>);
    struct Entries;

    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<Entry<'de>>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a vocabulary")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut entries = Vec::new();
            while let Some((Token(token), id)) = map.next_entry::<Token, &RawValue>()? {
                let invalid = |_| serde::de::Error::custom(format!("\"{token}\" has no valid id"));
                entries.push(Entry {
                    id: id.get().parse().map_err(invalid)?,
                    place: id.get(),
                    token,
                });
            }
            Ok(entries)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut entries = Vec::new();
            while let Some((Token(token), score)) = list.next_element::<(Token, &RawValue)>()? {
                entries.push(Entry { token, id: entries.len() as u32, place: score.get() });
            }
            Ok(entries)
        }
    }

    vocab.deserialize_any(Entries)
}
