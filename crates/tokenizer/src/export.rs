//! Writes a tokenizer as the files that `AutoTokenizer` loads.

use serde::ser::{Serialize, Serializer};
use serde_json::{Map, Value, json};
use toolkit::Digest;

use crate::inherited::Inherited;
use crate::stored::{
    AddedToken, Family, SPECIAL_TOKENS_MAP, TOKENIZER_CONFIG, TOKENIZER_JSON, VOCAB_TXT,
};
use crate::{MAX_WORD_CHARS, PREFIX, Rules, Special, Tokenizer};

/// What a model takes from its tokenizer.
#[derive(Clone, Copy)]
pub struct ModelInputs {
    /// The most tokens in a sequence.
    pub max_length: usize,
    /// Whether it takes `token_type_ids`.
    pub has_token_types: bool,
}

impl Tokenizer {
    /// The names and contents of the files, alone or beside a `model`.
    pub fn files(&self, model: Option<ModelInputs>) -> Vec<(&'static str, String)> {
        let pretty = |json: Value| serde_json::to_string_pretty(&json).expect("JSON") + "\n";
        let mut files = vec![
            (TOKENIZER_JSON, self.json_with(&[])),
            (TOKENIZER_CONFIG, pretty(self.config(model))),
            (SPECIAL_TOKENS_MAP, pretty(self.special_tokens_map())),
        ];
        if self.rules().is_some() {
            files.push((VOCAB_TXT, self.tokens.join("\n") + "\n"));
        }
        files
    }

    /// Equal for tokenizers that give the same ids, however each was stored. Checkpoints
    /// record it, so a change to the exported text needs a migration.
    pub fn digest(&self) -> Digest {
        Digest::of(self.json_with(&[]).as_bytes())
    }

    /// The class that gives this tokenizer's ids in Transformers: the source's, if that does.
    fn class_name(&self) -> String {
        let family = self.inherited.family;
        match (self.rules(), family) {
            (Some(rules), _) if rules.beyond_bert().is_none() => {
                family.unwrap_or(Family::Bert).class_name().into()
            }
            // Without `Fast`, Transformers 4 may look for files that only the slow class reads.
            (None, Some(family)) => format!("{}Fast", family.class_name()),
            // The general class takes `tokenizer.json` as it is, where others rebuild the pipeline.
            _ => "PreTrainedTokenizerFast".into(),
        }
    }

    /// The special tokens by their keys in Transformers, with each role's as `describe` gives it.
    fn special_tokens(&self, describe: impl Fn(&str) -> Value) -> Map<String, Value> {
        let Inherited { named_tokens, additional_tokens, .. } = &self.inherited;
        let names = self.special_names();
        let roles = Special::KEYS.all().into_iter().copied().zip(names.all().map(|name| *name));
        let others = named_tokens.iter().map(|(key, token)| (key.as_str(), token.as_str()));
        let mut tokens =
            Map::from_iter(roles.chain(others).map(|(key, token)| (key.into(), describe(token))));
        if !additional_tokens.is_empty() {
            tokens.insert("additional_special_tokens".into(), json!(additional_tokens));
        }
        tokens
    }

    /// `special_tokens_map.json`. Its readers add each token again, so it says how each is matched.
    fn special_tokens_map(&self) -> Value {
        let describe = |name: &str| {
            let id = self.special_ids.iter().rfind(|&&id| self.token(id) == name);
            id.and_then(|&id| self.added_token(id)).map_or(json!(name), |token| {
                json!({
                    "content": name, "lstrip": token.lstrip, "rstrip": token.rstrip,
                    "normalized": token.normalized, "single_word": token.single_word,
                })
            })
        };
        self.special_tokens(describe).into()
    }

    /// `tokenizer_config.json`.
    pub(crate) fn config(&self, model: Option<ModelInputs>) -> Value {
        let input_names = |has_token_types: bool| {
            let mut names = vec!["input_ids", "token_type_ids", "attention_mask"];
            names.retain(|&name| has_token_types || name != "token_type_ids");
            ("model_input_names".into(), json!(names))
        };
        let mut config = Map::from_iter([
            ("tokenizer_class".into(), json!(self.class_name())),
            input_names(!self.inherited.family.is_some_and(Family::is_like_roberta)),
        ]);
        config.extend(self.special_tokens(|name| json!(name)));
        config.extend(self.inherited.settings.clone());
        config.extend(self.rules().into_iter().flat_map(Rules::switches));
        if let Some(ModelInputs { max_length, has_token_types }) = model {
            config.extend([
                input_names(has_token_types),
                ("model_max_length".into(), max_length.into()),
            ]);
        }
        config.into()
    }

    /// `tokenizer.json`, with `extra` among its added tokens.
    pub(crate) fn json_with(&self, extra: &[AddedToken]) -> String {
        if let Some(json) = &self.json {
            return json.clone();
        }
        let rules = self.rules().expect("any other tokenizer keeps its file");
        let special = self.special_ids.iter().map(|&id| AddedToken::special(id, self.token(id)));
        let mut added: Vec<AddedToken> = special.chain(extra.iter().cloned()).collect();
        added.sort_by_key(|token| token.id);
        let file = File {
            version: "1.0",
            truncation: (),
            padding: (),
            added_tokens: added.iter().map(AddedToken::to_json).collect(),
            normalizer: rules.to_json(),
            pre_tokenizer: json!({ "type": "BertPreTokenizer" }),
            post_processor: self.template(),
            decoder: json!({ "type": "WordPiece", "prefix": PREFIX, "cleanup": true }),
            model: Model {
                r#type: "WordPiece",
                unk_token: self.special_names().unk,
                continuing_subword_prefix: PREFIX,
                max_input_chars_per_word: MAX_WORD_CHARS,
                vocab: InIdOrder(&self.tokens),
            },
        };
        serde_json::to_string_pretty(&file).expect("JSON") + "\n"
    }

    fn template(&self) -> Value {
        let (Special { cls, sep, .. }, ids) = (self.special_names(), self.special);
        let token =
            |name, segment: u8| json!({ "SpecialToken": { "id": name, "type_id": segment } });
        let text = |name, segment: u8| json!({ "Sequence": { "id": name, "type_id": segment } });
        let definition = |name, id| json!({ "id": name, "ids": [id], "tokens": [name] });
        json!({
            "type": "TemplateProcessing",
            "single": [token(cls, 0), text("A", 0), token(sep, 0)],
            "pair": [token(cls, 0), text("A", 0), token(sep, 0), text("B", 1), token(sep, 1)],
            "special_tokens": { cls: definition(cls, ids.cls), sep: definition(sep, ids.sep) },
        })
    }
}

#[derive(serde::Serialize)]
struct File<'a> {
    version: &'a str,
    truncation: (),
    padding: (),
    added_tokens: Value,
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Value,
    decoder: Value,
    model: Model<'a>,
}

#[derive(serde::Serialize)]
struct Model<'a> {
    r#type: &'a str,
    unk_token: &'a str,
    continuing_subword_prefix: &'a str,
    max_input_chars_per_word: usize,
    vocab: InIdOrder<'a>,
}

struct InIdOrder<'a>(&'a [String]);

impl Serialize for InIdOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(0u32..))
    }
}
