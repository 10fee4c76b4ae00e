//! Writes a tokenizer as the files that `AutoTokenizer` loads.

use serde::ser::{Serialize, Serializer};
use serde_json::{Value, json};
use toolkit::Digest;

use crate::stored::{AddedToken, TOKENIZER_CONFIG, TOKENIZER_JSON, VOCAB_TXT};
use crate::{MAX_WORD_CHARS, PREFIX, Special, Tokenizer};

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
        let config = serde_json::to_string_pretty(&self.config(model)).expect("JSON") + "\n";
        let mut files = vec![(TOKENIZER_JSON, self.json_with(&[])), (TOKENIZER_CONFIG, config)];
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

    pub(crate) fn config(&self, model: Option<ModelInputs>) -> Value {
        // `BertTokenizer` rebuilds its normalizer from this file and would lose anything more.
        // The general class takes `tokenizer.json` as it is.
        let is_stock = self.rules().is_some_and(|rules| rules.beyond_bert().is_none());
        let mut config = json!({
            "tokenizer_class": if is_stock { "BertTokenizer" } else { "PreTrainedTokenizerFast" },
            "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        });
        for (key, name) in Special::KEYS.all().into_iter().zip(self.special_names().all()) {
            config[key] = json!(name);
        }
        if let Some(rules) = self.rules() {
            config["do_lower_case"] = rules.lowercase.into();
            config["strip_accents"] = rules.strip_accents.into();
            config["tokenize_chinese_chars"] = rules.split_ideographs.into();
        }
        let placeholders = Vec::from_iter(self.placeholders().map(|id| self.token(id)));
        if !placeholders.is_empty() {
            config["additional_special_tokens"] = placeholders.into();
        }
        if let Some(model) = model {
            config["model_max_length"] = model.max_length.into();
            if !model.has_token_types {
                config["model_input_names"] = json!(["input_ids", "attention_mask"]);
            }
        }
        config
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
