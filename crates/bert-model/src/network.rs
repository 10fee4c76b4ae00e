//! The structure of a model, without its values: an encoder, its heads, and their parameters.

use crate::config::Config;
use crate::encoders::{self, Encoder};
use crate::heads::{Head, HeadLayers};
use crate::parameters::{Parameter, Parameters};

/// Thirty times BERT-large.
const MAX_PARAMETERS: usize = 10_000_000_000;

pub(crate) struct Network {
    pub(crate) parameters: Parameters,
    pub(crate) encoder: Box<dyn Encoder>,
    /// How many of `parameters` are the encoder's. They come first.
    encoder_parameters: usize,
    heads: Vec<HeadLayers>,
}

impl Network {
    pub(crate) fn new(config: &Config, heads: &[Head]) -> Self {
        let mut parameters = Parameters::default();
        let encoder = encoders::declare(config, &mut parameters);
        let encoder_parameters = parameters.all().len();
        let heads =
            heads.iter().map(|head| HeadLayers::declare(head, config, &*encoder, &mut parameters));
        Self { heads: heads.collect(), parameters, encoder, encoder_parameters }
    }

    pub(crate) fn heads(&self) -> impl Iterator<Item = &Head> {
        self.heads.iter().map(|layers| &layers.head)
    }

    pub(crate) fn layers_of(&self, head: &Head) -> &HeadLayers {
        let found = self.heads.iter().find(|layers| layers.head.name == head.name);
        found.expect("the model was made with room for this head")
    }

    pub(crate) fn head_parameters(&self, head: &Head) -> Vec<&Parameter> {
        let slots = self.layers_of(head).slots();
        slots.into_iter().map(|slot| self.parameters.in_slot(slot).0).collect()
    }

    pub(crate) fn parameters_for(&self, heads: &[&Head]) -> Vec<&Parameter> {
        let mut all = Vec::from_iter(&self.parameters.all()[..self.encoder_parameters]);
        for parameter in heads.iter().flat_map(|head| self.head_parameters(head)) {
            if all[self.encoder_parameters..].iter().all(|known| known.slot != parameter.slot) {
                all.push(parameter);
            }
        }
        all
    }
}

impl Config {
    /// Fails if the config makes no model, or one past the limits.
    pub fn check(&self) -> Result<(), String> {
        self.check_keys()?;
        let count = self.parameter_count();
        if count > MAX_PARAMETERS {
            return Err(format!(
                "the model has {count} parameters, and the limit is {MAX_PARAMETERS}"
            ));
        }
        Ok(())
    }

    /// The number of values in the encoder and its language model's head.
    pub fn parameter_count(&self) -> usize {
        let network = Network::new(self, &[Head::LANGUAGE_MODEL]);
        network.parameters.all().iter().map(Parameter::size).sum()
    }

    /// The number of those values outside the vocabulary's rows, which is how scaling laws count.
    pub fn non_embedding_parameters(&self) -> usize {
        self.parameter_count() - self.vocab_size * (self.hidden_size + 1)
    }
}
