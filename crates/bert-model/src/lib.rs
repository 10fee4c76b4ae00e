//! An encoder with the heads of some tasks, on batches without padding, and its checkpoints.
//!
//! A family in `families/` declares an encoder's weights and computes its layers. A task in
//! [`tasks`] puts a head on any encoder, and has a loss and a metric. A [`Model`] joins the two on a
//! backend. Every tensor has two dimensions here, and a vector is one row.
//!
//! Dimension names: `T` tokens, `N` targets, `H` hidden size, `V` vocabulary.
//!
//! This crate is internal to bertsmith.
//!
//! ```
//! use bert_model::{Batch, Example, Model, tasks};
//!
//! let folder = toolkit::Repository::open("../../fixtures/formats/1/model".as_ref())?;
//! let backend = std::sync::Arc::new(bert_kernels::Cpu::best());
//! let mut model = Model::load(&folder, &tasks::all(), backend)?;
//! let task = tasks::language_model();
//! model.require_head(&task, folder.name())?;
//!
//! // [CLS] [MASK] [SEP], where position 1 should be the token 9.
//! let mut batch = Batch::new(&[task]);
//! batch.push(&Example { token_labels: &[(1, 9)], ..Example::of(&[2, 4, 3]) });
//! assert_eq!(model.logits(&batch).len(), model.config.vocab_size);
//! # Ok::<(), toolkit::Error>(())
//! ```

mod batch;
pub mod check;
mod checkpoint;
mod classifier;
mod config;
mod families;
mod init;
mod layers;
mod narrowed;
mod neighbours;
mod network;
mod other_formats;
mod parameters;
mod pass;
mod sampler;
mod sentence_modules;
pub mod synthetic;
pub mod tasks;
pub mod tensor_file;
mod transfer;
mod vocabulary;
mod weight_files;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bert_kernels::{Backend, Flat, Gradients};

pub use crate::batch::{Batch, Example, Label, Targets};
pub use crate::checkpoint::{CONFIG_FILE, HEADS_FILE, WEIGHTS_FILE};
pub use crate::classifier::OutputMap;
pub use crate::config::{Config, SpecialIds};
pub use crate::init::Init;
use crate::narrowed::Narrowed;
use crate::network::Network;
pub use crate::parameters::{Parameter, Role, Slot};
pub use crate::sampler::Sampler;
pub use crate::sentence_modules::SentenceModules;
use crate::tasks::Task;
use crate::tensor_file::Stored;
pub use crate::weight_files::WeightFiles;

/// A model on a device.
pub struct Model {
    /// Its `config.json`.
    pub config: Config,
    /// What [`Model::save`] adds to make it a sentence-transformers model.
    pub sentence_modules: Option<Arc<SentenceModules>>,
    network: Network,
    /// The names of the tasks whose heads have their weights.
    in_use: BTreeSet<String>,
    backend: Arc<dyn Backend>,
    /// It has a slot for the weights of every head, in use or not.
    weights: Flat,
    /// Tensors of the checkpoint that no head in use needs, such as a pooler, by the file that they
    /// were in. They are written out again unchanged.
    carried: BTreeMap<String, Stored>,
    carried_in_heads_file: BTreeMap<String, Stored>,
    narrowed: Option<Narrowed>,
}

impl Model {
    /// With room for the heads of `tasks`, of which none is in use.
    fn zeros(config: Config, tasks: &[Task], backend: Arc<dyn Backend>) -> Self {
        let network = Network::new(&config, tasks);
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

    /// The tasks whose heads are in use.
    pub fn tasks(&self) -> Vec<Task> {
        self.network.tasks().filter(|task| self.has_head(task)).cloned().collect()
    }

    /// Whether the head of `task` is in use.
    pub fn has_head(&self, task: &Task) -> bool {
        self.in_use.contains(task.name())
    }

    /// The weights of the encoder and of every head in use.
    pub fn parameters(&self) -> Vec<&Parameter> {
        self.parameters_for(&self.tasks())
    }

    /// The weights of the encoder and of these tasks' heads, each once.
    pub fn parameters_for(&self, tasks: &[Task]) -> Vec<&Parameter> {
        self.network.parameters_for(tasks)
    }

    /// What computes it.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// Has `backend` compute it from now on. That must be able to use the present one's buffers, as
    /// the CPU in another precision is.
    pub fn set_backend(&mut self, backend: Arc<dyn Backend>) {
        self.backend = backend;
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
