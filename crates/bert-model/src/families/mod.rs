//! The families of encoders. Each has a file that declares its weights and computes its layers, and
//! a line in [`FAMILIES`].

mod bert;
mod distilbert;
pub(crate) mod modernbert;
mod post_norm;
mod roberta;

use bert_kernels::{Activation, Activations};
use serde_json::{Map, Value};

use crate::init::{Distribution, Init, Values};
use crate::layers::{Embedding, Linear, Projection};
use crate::parameters::Parameters;
use crate::pass::Pass;
use crate::tasks::{Readout, Unit};
use crate::{Config, Parameter};

/// The first is that of a `config.json` without `model_type`.
pub(crate) static FAMILIES: [Family; 6] = [
    bert::FAMILY,
    roberta::FAMILY,
    roberta::XLM_ROBERTA,
    roberta::CAMEMBERT,
    distilbert::FAMILY,
    modernbert::FAMILY,
];

/// What Transformers calls a family, and how to build its encoder.
#[derive(Debug)]
pub struct Family {
    pub(crate) model_type: &'static str,
    /// What the names of its classes start with, as in `BertForMaskedLM`.
    pub(crate) class_prefix: &'static str,
    /// Those of BERT's keys that it calls otherwise, or does not have.
    pub(crate) key_names: &'static [(&'static str, Option<&'static str>)],
    /// An object with its defaults that are not those of [`Config`], under BERT's names.
    pub(crate) defaults: fn() -> Value,
    /// The keys of `config.json` that must have these values, since we compute no other variant.
    pub(crate) fixed_settings: fn() -> Vec<(&'static str, Value)>,
    /// Brings keys that have several forms into the one that we read and write.
    pub(crate) normalize: fn(&mut Map<String, Value>) -> Result<(), String>,
    /// Fails if its own keys make no model.
    pub(crate) check: fn(&Config) -> Result<(), String>,
    /// Whether a sequence's first position is the pad id + 1.
    pub(crate) positions_follow_padding: bool,
    pub(crate) is_pre_norm: bool,
    /// The activation in the layer before a classifier of sequences.
    pub(crate) classifier_activation: fn(&Config) -> Activation,
    /// What a new matrix is drawn from.
    pub(crate) distribution: fn(&Config, &Parameter) -> Distribution,
    pub(crate) tensor_names: TensorNames,
    pub(crate) encoder: fn(&Config, &mut Parameters) -> Box<dyn Encoder>,
}

impl Family {
    /// Its name for one of BERT's keys.
    pub(crate) fn own_name<'a>(&self, key: &'a str) -> &'a str {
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

/// The layers between the tokens and the heads.
#[allow(private_interfaces, reason = "tasks are handed an encoder, and only this crate has any")]
pub trait Encoder: Send + Sync {
    /// The first layer's input, `[T, H]`.
    fn embed(&self, pass: &Pass) -> Activations;

    /// One layer, from `[T, H]` to `[T, H]`. The last gives only the rows that heads read.
    fn layer(&self, pass: &Pass, index: usize, x: Activations) -> Activations;

    /// The first number for a dropout site that the encoder does not use.
    fn dropout_sites(&self) -> usize;

    /// The table of the tokens' embeddings.
    fn token_embeddings(&self) -> Embedding;

    /// The table of the positions' embeddings, if it has one.
    fn position_embeddings(&self) -> Option<Embedding> {
        None
    }

    /// The tables that can all be multiplied by one number without changing its states.
    fn scale_free_embeddings(&self) -> Vec<Embedding> {
        Vec::new()
    }

    /// Adjusts a new model's random weights, as its family starts or as `init` asks.
    fn initialize(&self, _values: &mut Values, _config: &Config, _init: Init, _seed: u64) {}

    /// Declares the layers with which this family turns a token's state into logits for the
    /// vocabulary.
    fn vocabulary_decoder(
        &self,
        config: &Config,
        parameters: &mut Parameters,
    ) -> (Projection, Linear);

    /// Declares what this family puts before a classifier of sequences or of tokens.
    fn readout(&self, config: &Config, parameters: &mut Parameters, unit: Unit) -> Readout;
}
