//! The families of encoders. Each has a file that declares its weights and computes its layers, and
//! a line in [`FAMILIES`].

mod bert;

use bert_kernels::Activations;
use serde_json::Value;

use crate::Config;
use crate::init::{Init, Values};
use crate::layers::{Embedding, Linear, Projection};
use crate::parameters::Parameters;
use crate::pass::Pass;

/// The first is that of a `config.json` without `model_type`, and of a new model.
pub(crate) static FAMILIES: [Family; 1] = [bert::FAMILY];

/// What Transformers calls a family, and how to build its encoder.
#[derive(Debug)]
pub struct Family {
    pub(crate) model_type: &'static str,
    /// What the names of its classes start with, as in `BertForMaskedLM`.
    pub(crate) class_prefix: &'static str,
    /// The keys of `config.json` that must have these values, since we compute no other variant.
    pub(crate) fixed_settings: fn() -> Vec<(&'static str, Value)>,
    pub(crate) tensor_names: TensorNames,
    pub(crate) encoder: fn(&Config, &mut Parameters) -> Box<dyn Encoder>,
}

/// What it takes to find a family's tensors in a checkpoint that other code wrote.
#[derive(Debug)]
pub(crate) struct TensorNames {
    /// Transformers' `base_model_prefix`, with its dot.
    pub(crate) base_model: &'static str,
    /// The token embeddings. What stands before their name is a wrapper's.
    pub(crate) word_embeddings: &'static str,
    /// What the layers' tensors start with. One that the config has no place for is an error.
    pub(crate) layers: &'static str,
    /// Stored tensors that are no weights.
    pub(crate) buffers: &'static [&'static str],
    /// The name under which the encoder or a head declares a stored tensor.
    pub(crate) canonical: fn(&str) -> String,
}

/// The layers between the tokens and the heads.
#[allow(private_interfaces, reason = "tasks are handed an encoder, and only this crate has any")]
pub trait Encoder: Send + Sync {
    /// The first layer's input, `[T, H]`.
    fn embed(&self, pass: &Pass) -> Activations;

    /// One layer, from `[T, H]` to `[T, H]`. The last gives only the rows of the targets, `[N, H]`.
    fn layer(&self, pass: &Pass, index: usize, x: Activations) -> Activations;

    /// The first number for a dropout site that the encoder does not use.
    fn dropout_sites(&self) -> usize;

    /// The table of the tokens' embeddings.
    fn token_embeddings(&self) -> Embedding;

    /// Adjusts a new model's random weights, as its family starts or as `init` asks.
    fn initialize(&self, values: &mut Values, config: &Config, init: Init, seed: u64);

    /// Declares the layers with which this family turns a token's state into logits for the
    /// vocabulary.
    fn vocabulary_decoder(
        &self,
        config: &Config,
        parameters: &mut Parameters,
    ) -> (Projection, Linear);

    /// Declares the layer with which this family turns a first token's state into its sequence's.
    fn pooler(&self, config: &Config, parameters: &mut Parameters) -> Projection;

    /// The module in which this family's pretraining checkpoints keep a classifier of sequences.
    fn pretraining_classifier(&self) -> &'static str;
}
