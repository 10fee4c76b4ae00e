//! `config.json`.

use std::path::Path;

use bert_kernels::Activation;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolkit::{At, Error, Result, files};

use crate::families::{self, Architecture, FAMILIES, Family};

const MAX_LAYERS: usize = 1024;
const MAX_WIDTH: usize = 1 << 16;
const MAX_ROWS: usize = 1 << 23;
/// The version whose `config.json` we write. Without one, or with one from 4.57.3 up to this,
/// Transformers 4.57 takes any large vocabulary for Mistral's, and advises a flag that breaks it.
const TRANSFORMERS_VERSION: &str = "5.0.0";

/// Transformers' names for the activations that we compute.
const ACTIVATIONS: [(&str, Activation); 9] = [
    ("gelu", Activation::Gelu),
    ("gelu_python", Activation::Gelu),
    ("gelu_new", Activation::ApproximateGelu),
    ("gelu_fast", Activation::ApproximateGelu),
    ("gelu_pytorch_tanh", Activation::ApproximateGelu),
    ("relu", Activation::Relu),
    ("silu", Activation::Silu),
    ("swish", Activation::Silu),
    ("tanh", Activation::Tanh),
];

/// The ids that a config may hold.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the fields are the tokens' usual names")]
pub struct SpecialIds {
    pub pad: u32,
    pub cls: u32,
    pub sep: u32,
    pub mask: u32,
}

/// The keys of Transformers' `BertConfig`, with its defaults. Another family's keys are renamed to
/// these as they are read, and back as they are written.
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

fn one_of<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(names.map(|name| format!("\"{name}\""))).join(", ")
}

impl Config {
    /// ModernBERT-base.
    pub fn modernbert() -> Self {
        let keys = Map::from_iter([("classifier_pooling".into(), json!("mean"))]);
        Self::from_keys(&families::modernbert::FAMILY, keys).expect("the defaults are valid")
    }

    /// `keys` have our names, and the family's defaults fill their gaps.
    fn from_keys(
        family: &'static Family,
        mut keys: Map<String, Value>,
    ) -> serde_json::Result<Self> {
        family.fill_in_defaults(&mut keys);
        Ok(Self { family, ..serde_json::from_value(keys.into())? })
    }

    /// Reads the file, and refuses any other architecture by name. `label` is for messages.
    pub(crate) fn read(path: &Path, label: &Path) -> Result<Self> {
        let mut keys: Map<String, Value> = files::read_json(path)?;
        let stated = |key: &str| keys.get(key).filter(|value| !value.is_null());
        let is_its =
            |family: &&Family| stated("model_type").is_none_or(|own| own == family.model_type);
        let family = FAMILIES.iter().find(is_its).ok_or_else(|| {
            let known = one_of(FAMILIES.iter().map(|family| family.model_type));
            Error::at(
                label,
                format!("model_type is {}, which is not supported", keys["model_type"]),
            )
            .help(format!("use a model whose type is one of {known}"))
        })?;
        for (key, ours) in (family.fixed_settings)() {
            if let Some(theirs) = stated(key).filter(|&theirs| *theirs != ours) {
                return Err(Error::at(
                    label,
                    format!("{key} is {theirs}, and only {ours} is supported"),
                )
                .help(format!("use a stock {} checkpoint", family.class_prefix)));
            }
        }
        (family.normalize)(&mut keys).at(label)?;
        // Where positions follow it, the weights were trained with the default.
        let lacks_pad_token_id =
            !keys.contains_key("pad_token_id") && !family.positions_follow_padding;
        for &(ours, theirs) in family.key_names {
            keys.remove(ours);
            if let Some(value) = theirs.and_then(|theirs| keys.remove(theirs)) {
                keys.insert(ours.into(), value);
            }
        }
        Ok(Self { lacks_pad_token_id, ..Self::from_keys(family, keys).at(label)? })
    }

    /// Its family's name in `config.json`.
    pub fn model_type(&self) -> &'static str {
        self.family.model_type
    }

    /// The row of the position embeddings that a sequence's first token takes.
    pub(crate) fn first_position(&self) -> usize {
        let pad = self.pad_token_id.filter(|_| self.family.positions_follow_padding);
        pad.map_or(0, |pad| pad as usize + 1)
    }

    /// Whether `pad_token_id` decides the positions, as in RoBERTa.
    pub fn positions_follow_padding(&self) -> bool {
        self.family.positions_follow_padding
    }

    /// The most tokens in a sequence.
    pub fn max_length(&self) -> usize {
        self.max_position_embeddings - self.first_position()
    }

    /// Whether its positions are rotations, which have no end, and not rows of a table.
    pub fn has_rope(&self) -> bool {
        matches!(self.family.architecture, crate::families::Architecture::ModernBert)
    }

    /// Has a model with RoPE take sequences of at least this length.
    pub fn extend_positions(&mut self, length: usize) {
        if self.has_rope() {
            self.max_position_embeddings = self.max_position_embeddings.max(length);
        }
    }

    /// Whether it tells the two texts of a pair apart by their type ids.
    pub fn has_token_types(&self) -> bool {
        self.type_vocab_size > 1
    }

    /// The same model for another vocabulary, with room for sequences as long.
    pub fn with_vocabulary(&self, vocab_size: usize, ids: SpecialIds) -> Self {
        let mut config = Self { vocab_size, pad_token_id: Some(ids.pad), ..self.clone() };
        config.max_position_embeddings = self.max_length() + config.first_position();
        config.other.remove("tokenizer_class");
        let roles = [
            ("bos", ids.cls),
            ("cls", ids.cls),
            ("eos", ids.sep),
            ("sep", ids.sep),
            ("mask", ids.mask),
        ];
        for (role, id) in roles {
            let stated = config.other.get_mut(&format!("{role}_token_id"));
            if let Some(stated) = stated.filter(|stated| !stated.is_null()) {
                *stated = id.into();
            }
        }
        config
    }

    /// The family's class in Transformers whose name ends with `suffix`, such as `ForMaskedLM`.
    pub fn class_name(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.family.class_prefix)
    }

    /// The file of the class that ends with `class_suffix`.
    pub(crate) fn to_json(&self, class_suffix: &str) -> Map<String, Value> {
        let mut config = self.clone();
        if let Some(rates) = self.saved_dropout {
            [config.hidden_dropout_prob, config.attention_probs_dropout_prob] = rates;
        }
        for stale in ["torch_dtype", "_name_or_path"] {
            config.other.remove(stale);
        }
        let mut settings = (self.family.fixed_settings)();
        settings.extend([
            ("model_type", json!(self.family.model_type)),
            ("architectures", json!([self.class_name(class_suffix)])),
            ("dtype", json!("float32")),
            ("transformers_version", json!(TRANSFORMERS_VERSION)),
        ]);
        let Value::Object(mut keys) = json!(config) else { unreachable!("a struct is an object") };
        keys.extend(settings.into_iter().map(|(key, value)| (key.into(), value)));
        self.family.fill_in_defaults(&mut keys);
        for &(ours, theirs) in self.family.key_names {
            if let (Some(value), Some(theirs)) = (keys.remove(ours), theirs) {
                keys.insert(theirs.into(), value);
            }
        }
        keys
    }

    /// Fails if the keys make no model.
    pub(crate) fn check_keys(&self) -> Result<(), String> {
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
                let name = self.family.key_name(name);
                return Err(format!("{name} is {size}, and must be from 1 to {limit}"));
            }
        }
        self.activation_under("hidden_act")?;
        self.check_positions()?;
        let hidden = self.hidden_size;
        let heads = self.num_attention_heads;
        if let Architecture::ModernBert = self.family.architecture {
            self.activation_under("classifier_activation")?;
            families::modernbert::check(&self.other, hidden / heads)?;
        }
        let rates = [self.hidden_dropout_prob, self.attention_probs_dropout_prob];
        if !hidden.is_multiple_of(heads) {
            Err(format!("hidden_size {hidden} is not a multiple of num_attention_heads {heads}"))
        } else if !rates.iter().all(|rate| (0.0..1.0).contains(rate)) {
            Err("a dropout rate must be at least 0 and below 1".into())
        } else {
            Ok(())
        }
    }

    fn check_positions(&self) -> Result<(), String> {
        let positions = self.max_position_embeddings;
        match self.pad_token_id {
            _ if !self.positions_follow_padding() => Ok(()),
            None => Err("pad_token_id is null, but the positions start after it".into()),
            Some(pad) if self.first_position() >= positions => Err(format!(
                "positions start after pad_token_id {pad}, but there are only {positions}"
            )),
            Some(_) => Ok(()),
        }
    }

    /// Trains at `rate`. With 0 the saved config keeps its own rates, for whoever finetunes it.
    pub fn set_dropout(&mut self, rate: f64) {
        self.set_unsaved_dropout(rate);
        if rate != 0.0 {
            self.saved_dropout = None;
        }
    }

    /// Trains at `rate`, while the saved config keeps its own rates.
    pub fn set_unsaved_dropout(&mut self, rate: f64) {
        self.saved_dropout
            .get_or_insert([self.hidden_dropout_prob, self.attention_probs_dropout_prob]);
        self.hidden_dropout_prob = rate;
        self.attention_probs_dropout_prob = rate;
    }

    /// A further rate of dropout, or else that of the hidden states. Without dropout in the encoder
    /// there is none.
    pub(crate) fn dropout_under(&self, key: &str) -> f64 {
        let own = self.other.get(key).and_then(Value::as_f64);
        let is_turned_off = self.saved_dropout.is_some() && self.hidden_dropout_prob == 0.0;
        let own = own.filter(|rate| (0.0..1.0).contains(rate) && !is_turned_off);
        own.unwrap_or(self.hidden_dropout_prob)
    }

    /// The activation that `key` names, or else GELU.
    pub(crate) fn activation_under(&self, key: &str) -> Result<Activation, String> {
        let Some(stated) = self.other.get(key).filter(|stated| !stated.is_null()) else {
            return Ok(Activation::Gelu);
        };
        let found = ACTIVATIONS.into_iter().find(|(name, _)| stated == name);
        found.map(|(_, activation)| activation).ok_or_else(|| {
            let known = one_of(ACTIVATIONS.iter().map(|(name, _)| *name));
            format!(
                "{} is {stated}, and only these are supported: {known}",
                self.family.key_name(key)
            )
        })
    }

    /// The activation of the feed-forward layers.
    pub(crate) fn activation(&self) -> Activation {
        self.activation_under("hidden_act").expect("the config was checked")
    }

    /// The activation in the layer before a classifier of sequences.
    pub(crate) fn classifier_activation(&self) -> Activation {
        match self.family.architecture {
            Architecture::PostNorm(variant) => variant.pooler_activation,
            Architecture::ModernBert => {
                self.activation_under("classifier_activation").expect("the config was checked")
            }
        }
    }
}
