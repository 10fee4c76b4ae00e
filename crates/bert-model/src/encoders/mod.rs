//! The encoders. Each declares its weights under their Hugging Face names, and computes its layers.

mod modernbert;
mod post_norm;

use std::ops::Range;

use bert_kernels::Activations;

use crate::config::Config;
use crate::families::Architecture;
use crate::init::{Distribution, Init, Values};
use crate::layers::{Embedding, Linear, Projection};
use crate::parameters::{Parameter, Parameters};
use crate::pass::Pass;
use crate::readout::Readout;
use crate::stock::Unit;

/// Declares the encoder of the config's family.
pub(crate) fn declare(config: &Config, parameters: &mut Parameters) -> Box<dyn Encoder> {
    match config.family.architecture {
        Architecture::PostNorm(variant) => {
            Box::new(post_norm::BertModel::new(config, parameters, variant))
        }
        Architecture::ModernBert => Box::new(modernbert::ModernBertModel::new(config, parameters)),
    }
}

/// The layers between the tokens and the heads.
pub(crate) trait Encoder: Send + Sync {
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

    /// The dimensions of a token's embedding that [`Init::Transfer`] has no other use for.
    fn free_embedding_columns(&self, config: &Config) -> Range<usize>;

    /// What a new matrix is drawn from.
    fn distribution(&self, config: &Config, _parameter: &Parameter) -> Distribution {
        Distribution { deviation: config.initializer_range as f32, cutoff: f32::INFINITY }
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
