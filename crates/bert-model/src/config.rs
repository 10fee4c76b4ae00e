//! `config.json`.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolkit::{At, Error, Result, files};

use crate::families::{FAMILIES, Family};
use crate::network::Network;
use crate::tasks::{self, Export};

const MAX_LAYERS: usize = 1024;
const MAX_WIDTH: usize = 1 << 16;
const MAX_ROWS: usize = 1 << 23;
/// Thirty times BERT-large.
const MAX_PARAMETERS: usize = 10_000_000_000;

/// The keys of Transformers' `BertConfig`, with its defaults.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "the fields are Transformers', under the same names")]
pub struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub intermediate_size: usize,
    pub max_position_embeddings: usize,
    pub type_vocab_size: usize,
    pub hidden_dropout_prob: f64,
    pub attention_probs_dropout_prob: f64,
    pub initializer_range: f64,
    pub layer_norm_eps: f64,
    pub pad_token_id: Option<u32>,
    /// By `model_type`.
    #[serde(skip)]
    pub family: &'static Family,
    /// Whether the file lacks `pad_token_id`, which then has its default.
    #[serde(skip)]
    pub lacks_pad_token_id: bool,
    /// The rates to write out for hidden states and attention weights, in place of those in use.
    #[serde(skip)]
    pub saved_dropout: Option<[f64; 2]>,
    /// Every other key, to be written out again.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            vocab_size: 30522,
            hidden_size: 768,
            num_hidden_layers: 12,
            num_attention_heads: 12,
            intermediate_size: 3072,
            max_position_embeddings: 512,
            type_vocab_size: 2,
            hidden_dropout_prob: 0.1,
            attention_probs_dropout_prob: 0.1,
            initializer_range: 0.02,
            layer_norm_eps: 1e-12,
            pad_token_id: Some(0),
            family: &FAMILIES[0],
            lacks_pad_token_id: false,
            saved_dropout: None,
            other: Map::new(),
        }
    }
}

impl Config {
    /// Reads the file, and refuses any other architecture by name. `label` is for messages.
    pub(crate) fn read(path: &Path, label: &Path) -> Result<Self> {
        let json: Value = files::read_json(path)?;
        let unsupported = |key: &str, supported: String| {
            Error::at(label, format!("{key} is {}, and only {supported} is supported", json[key]))
                .help("use a stock BERT checkpoint")
        };
        let is_its = |family: &&Family| {
            json["model_type"].is_null() || json["model_type"] == family.model_type
        };
        let family = FAMILIES.iter().find(is_its).ok_or_else(|| {
            let known =
                Vec::from_iter(FAMILIES.iter().map(|family| format!("\"{}\"", family.model_type)));
            unsupported("model_type", known.join(" or "))
        })?;
        for (key, ours) in (family.fixed_settings)() {
            if !json[key].is_null() && json[key] != ours {
                return Err(unsupported(key, ours.to_string()));
            }
        }
        let lacks_pad_token_id = json.get("pad_token_id").is_none();
        let config = Self { family, lacks_pad_token_id, ..serde_json::from_value(json).at(label)? };
        config.check().at(label)?;
        Ok(config)
    }

    /// The class of Transformers that loads a checkpoint, or an `export`.
    pub fn class_name(&self, export: Option<&Export>) -> String {
        let suffix = export.map_or("ForMaskedLM", |export| export.class_suffix);
        format!("{}{suffix}", self.family.class_prefix)
    }

    /// The file of a masked language model, or of the class that `export` names.
    pub(crate) fn to_json(&self, export: Option<Export>) -> Value {
        let mut config = self.clone();
        if let Some(rates) = self.saved_dropout {
            [config.hidden_dropout_prob, config.attention_probs_dropout_prob] = rates;
        }
        for stale in ["torch_dtype", "transformers_version", "_name_or_path"] {
            config.other.remove(stale);
        }
        let mut settings = (self.family.fixed_settings)();
        settings.extend([
            ("model_type", json!(self.family.model_type)),
            ("architectures", json!([self.class_name(export.as_ref())])),
            ("dtype", json!("float32")),
        ]);
        if let Some(export) = export {
            config.other.remove("num_labels");
            settings.extend(export.settings);
        }
        config.other.extend(settings.into_iter().map(|(key, value)| (key.into(), value)));
        json!(config)
    }

    /// Fails if the sizes make no model, or one past the limits.
    pub fn check(&self) -> Result<(), String> {
        for (name, size, limit) in [
            ("vocab_size", self.vocab_size, MAX_ROWS),
            ("hidden_size", self.hidden_size, MAX_WIDTH),
            ("num_hidden_layers", self.num_hidden_layers, MAX_LAYERS),
            ("num_attention_heads", self.num_attention_heads, MAX_LAYERS),
            ("intermediate_size", self.intermediate_size, MAX_WIDTH),
            ("max_position_embeddings", self.max_position_embeddings, MAX_ROWS),
            ("type_vocab_size", self.type_vocab_size, MAX_WIDTH),
        ] {
            if !(1..=limit).contains(&size) {
                return Err(format!("{name} is {size}, and must be from 1 to {limit}"));
            }
        }
        let hidden = self.hidden_size;
        let heads = self.num_attention_heads;
        let count = self.parameter_count();
        let rates = [self.hidden_dropout_prob, self.attention_probs_dropout_prob];
        if !hidden.is_multiple_of(heads) {
            Err(format!("hidden_size {hidden} is not a multiple of num_attention_heads {heads}"))
        } else if !rates.iter().all(|rate| (0.0..1.0).contains(rate)) {
            Err("a dropout rate must be at least 0 and below 1".into())
        } else if count > MAX_PARAMETERS {
            Err(format!("the model has {count} parameters, and the limit is {MAX_PARAMETERS}"))
        } else {
            Ok(())
        }
    }

    /// Trains at `rate`. With 0 the saved config keeps its own rates, for whoever finetunes it.
    pub fn set_dropout(&mut self, rate: f64) {
        let own = self
            .saved_dropout
            .unwrap_or([self.hidden_dropout_prob, self.attention_probs_dropout_prob]);
        self.saved_dropout = (rate == 0.0).then_some(own);
        self.hidden_dropout_prob = rate;
        self.attention_probs_dropout_prob = rate;
    }

    /// The number of values in the encoder and its language model's head.
    pub fn parameter_count(&self) -> usize {
        let network = Network::new(self, &[tasks::language_model()]);
        network.parameters.all().iter().map(|parameter| parameter.size()).sum()
    }
}
