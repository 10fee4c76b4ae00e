//! The families of models, as Transformers names their settings and weights. Each has a file, and a
//! line in [`FAMILIES`]. They are plain descriptions: `encoders/` computes them.

mod bert;
mod distilbert;
pub(crate) mod modernbert;
mod roberta;

use bert_kernels::Activation;
use serde::Deserialize;
use serde_json::{Map, Value};

/// The module of a finetuned checkpoint that is, or holds, its last layer.
pub(crate) const CLASSIFIER: &str = "classifier";

/// A `config.json` without `model_type` belongs to the first.
pub(crate) static FAMILIES: [Family; 6] = [
    bert::FAMILY,
    roberta::FAMILY,
    roberta::XLM_ROBERTA,
    roberta::CAMEMBERT,
    distilbert::FAMILY,
    modernbert::FAMILY,
];

/// What Transformers calls a family, and which encoder it has.
#[derive(Debug)]
pub struct Family {
    pub(crate) model_type: &'static str,
    /// What the names of its classes start with, as in `BertForMaskedLM`.
    pub(crate) class_prefix: &'static str,
    /// The keys of BERT's config that this family renames, or does not have.
    pub(crate) key_names: &'static [(&'static str, Option<&'static str>)],
    /// An object with the defaults that differ from BERT's, under BERT's names.
    pub(crate) defaults: fn() -> Value,
    /// The keys of `config.json` that must have these values, since we compute no other variant.
    pub(crate) fixed_settings: fn() -> Vec<(&'static str, Value)>,
    /// Brings keys that have several forms into the one that we read and write.
    pub(crate) normalize: fn(&mut Map<String, Value>) -> Result<(), String>,
    /// Whether a sequence's first position is the pad id + 1.
    pub(crate) positions_follow_padding: bool,
    pub(crate) tensor_names: TensorNames,
    pub(crate) architecture: Architecture,
}

/// The encoder that computes a family.
#[derive(Debug)]
pub(crate) enum Architecture {
    /// BERT's, in this variant.
    PostNorm(&'static Variant),
    ModernBert,
}

/// What a post-norm family calls its modules, and where it differs from BERT.
#[derive(Debug)]
pub(crate) struct Variant {
    pub(crate) embeddings: &'static str,
    pub(crate) has_type_embeddings: bool,
    /// A layer's name is this and its number. The next four modules are inside a layer.
    pub(crate) layer: &'static str,
    pub(crate) query_key_value: [&'static str; 3],
    pub(crate) attention_output: DenseAndNorm,
    pub(crate) intermediate: &'static str,
    pub(crate) output: DenseAndNorm,
    pub(crate) drops_attention_output: bool,
    /// The layers before the vocabulary's decoder.
    pub(crate) transform: DenseAndNorm,
    /// `None` stands for the activation of the feed-forward layers.
    pub(crate) transform_activation: Option<Activation>,
    /// The layer before a classifier of sequences.
    pub(crate) pooler: &'static str,
    pub(crate) pooler_activation: Activation,
    /// Whether there is dropout before the pooler, and not only after it.
    pub(crate) drops_pooler_input: bool,
    /// The key of `config.json` for the rate of that dropout.
    pub(crate) pooler_dropout_key: &'static str,
    /// The last layer of a classifier of sequences.
    pub(crate) classifier: &'static str,
}

#[derive(Debug)]
pub(crate) struct DenseAndNorm(pub(crate) &'static str, pub(crate) &'static str);

/// The state that stands for a target. The names are those of ModernBERT's `classifier_pooling`.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pooling {
    /// The state of the target's token, which for a sequence is the first.
    Cls,
    /// The mean state of the target's sequence.
    Mean,
}

impl Family {
    pub(crate) fn is_pre_norm(&self) -> bool {
        matches!(self.architecture, Architecture::ModernBert)
    }

    /// Its name for one of BERT's keys.
    pub(crate) fn key_name<'a>(&self, key: &'a str) -> &'a str {
        let found = self.key_names.iter().find(|(ours, _)| *ours == key);
        found.and_then(|(_, theirs)| *theirs).unwrap_or(key)
    }

    pub(crate) fn fill_in_defaults(&self, keys: &mut Map<String, Value>) {
        for (key, value) in (self.defaults)().as_object().into_iter().flatten() {
            keys.entry(key).or_insert_with(|| value.clone());
        }
    }
}

/// What it takes to find a family's tensors in a checkpoint that other code wrote.
#[derive(Debug)]
pub(crate) struct TensorNames {
    /// Transformers' `base_model_prefix`, with its dot.
    pub(crate) base_model: &'static str,
    /// The modules under that prefix, which a bare encoder stores without it.
    pub(crate) base_modules: &'static [&'static str],
    /// The token embeddings. What stands before their name is a wrapper's.
    pub(crate) word_embeddings: &'static str,
    /// The decoder, whose matrix is the token embeddings.
    pub(crate) decoder: &'static str,
    /// The decoder's bias, which may also be stored under the decoder.
    pub(crate) decoder_bias: &'static str,
    /// What the layers' tensors start with. One that the config has no place for is an error.
    pub(crate) layers: &'static str,
}

impl TensorNames {
    /// The name under which the encoder or a head declares a tensor that may come from an older, a
    /// bare or one of NVIDIA's checkpoints.
    pub(crate) fn canonical(&self, name: &str) -> String {
        let name = name
            .replace("LayerNorm.gamma", "LayerNorm.weight")
            .replace("LayerNorm.beta", "LayerNorm.bias")
            .replace(".dense_act.", ".dense.");
        let module = name.split('.').next().unwrap_or_default();
        match name.strip_prefix(self.decoder) {
            Some(".weight") => self.word_embeddings.into(),
            Some(".bias") => self.decoder_bias.into(),
            _ if self.base_modules.contains(&module) => format!("{}{name}", self.base_model),
            _ => name,
        }
    }

    /// Whether a stored tensor is no weight.
    pub(crate) fn is_buffer(&self, name: &str) -> bool {
        name.strip_prefix(self.base_model) == Some("embeddings.position_ids")
    }
}
