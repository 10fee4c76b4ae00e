//! A network with its weights on a device.

mod checkpoint;
mod classifier;
mod forward;
mod initialize;
mod narrowed;
mod student;
mod vocabulary;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bert_kernels::{Backend, Flat, Gradients, Usage};
use rayon::prelude::*;

pub use self::forward::Targets;
use self::narrowed::Narrowed;
use crate::config::Config;
use crate::files::sentence_modules::SentenceModules;
use crate::files::tensor_file::Stored;
use crate::heads::Head;
use crate::network::Network;
use crate::parameters::Parameter;

/// A model on a device.
pub struct Model {
    /// Its `config.json`.
    pub config: Config,
    /// What [`Model::save`] adds to make it a sentence-transformers model.
    pub sentence_modules: Option<Arc<SentenceModules>>,
    network: Network,
    /// The names of the heads that have their weights.
    pub(crate) in_use: BTreeSet<&'static str>,
    backend: Arc<dyn Backend>,
    /// It has a slot for the weights of every head, in use or not.
    weights: Flat,
    /// Tensors of the checkpoint that no head in use needs, such as a pooler, by the file that they
    /// were in. They are written out again unchanged.
    carried: BTreeMap<String, Stored>,
    carried_in_heads_file: BTreeMap<String, Stored>,
    narrowed: Option<Arc<Narrowed>>,
}

impl Model {
    /// A model with room for `heads`, of which none is in use.
    pub(crate) fn zeros(config: Config, heads: &[Head], backend: Arc<dyn Backend>) -> Self {
        let network = Network::new(&config, heads);
        Self {
            weights: backend.allocate_weights(network.parameters.layout()),
            config,
            sentence_modules: None,
            network,
            in_use: BTreeSet::new(),
            backend,
            carried: BTreeMap::new(),
            carried_in_heads_file: BTreeMap::new(),
            narrowed: None,
        }
    }

    /// A model of zeros with room for the same heads, under another config.
    fn zeros_like(&self, config: Config) -> Self {
        Self::zeros(config, &Vec::from_iter(self.network.heads().cloned()), self.backend.clone())
    }

    /// The heads that are in use.
    pub fn heads(&self) -> Vec<&Head> {
        self.network.heads().filter(|head| self.has_head(head)).collect()
    }

    /// Whether `head` is in use.
    pub fn has_head(&self, head: &Head) -> bool {
        self.in_use.contains(head.name)
    }

    /// Takes a head out of use, so that it is not saved.
    pub fn remove_head(&mut self, head: &Head) {
        self.in_use.remove(head.name);
    }

    /// The weights of the encoder and of every head in use.
    pub fn parameters(&self) -> Vec<&Parameter> {
        self.parameters_for(&self.heads())
    }

    /// The weights of the encoder and of these heads, each once.
    pub fn parameters_for(&self, heads: &[&Head]) -> Vec<&Parameter> {
        self.network.parameters_for(heads)
    }

    /// The backend that computes the model.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// A copy of the encoder and the heads in use, for forward passes on another `backend`.
    pub fn copy_for(&self, backend: Arc<dyn Backend>) -> Self {
        let heads = Vec::from_iter(self.network.heads().cloned());
        let vocab_size = self.weights.layout().shape(self.table_slot())[0];
        let copy = Self::zeros(Config { vocab_size, ..self.config.clone() }, &heads, backend);
        let encoder = self.parameters_for(&[]).len();
        self.parameters().par_iter().enumerate().with_max_len(1).for_each(|(index, weight)| {
            let usage = if index < encoder { weight.usage_in_encoder() } else { Usage::Other };
            copy.weights.load(weight.slot, self.weights.read(weight.slot), usage);
        });
        Self { in_use: self.in_use.clone(), narrowed: self.narrowed.clone(), ..copy }
    }

    /// All its weights.
    pub fn weights(&self) -> &Flat {
        &self.weights
    }

    /// Room for its gradients, with none set.
    pub fn new_gradients(&self) -> Gradients {
        Gradients::new(self.backend.allocate(self.weights.layout().clone()))
    }
}
