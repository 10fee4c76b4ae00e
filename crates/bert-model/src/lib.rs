//! Transformers' `BertForMaskedLM` on batches without padding, and its checkpoints.
//!
//! Weights go by their Hugging Face names. Every tensor has two dimensions here, and a vector is
//! one row.
//!
//! This crate is internal to bertsmith.
//!
//! ```
//! use bert_model::{Batch, Model};
//!
//! let folder = toolkit::Repository::open("../../fixtures/formats/1/model".as_ref())?;
//! let model = Model::load(&folder, std::sync::Arc::new(bert_kernels::Cpu::best()))?;
//! let mut batch = Batch::default();
//! // [CLS] [MASK] [SEP], where position 1 should be the token 9.
//! batch.push_text(&[2, 4, 3], [(1, 9)]);
//! assert_eq!(model.logits(&batch).len(), model.config.vocab_size);
//! # Ok::<(), toolkit::Error>(())
//! ```

mod batch;
pub mod check;
mod checkpoint;
mod config;
mod head;
mod init;
mod inputs;
mod neighbours;
mod network;
mod slots;
pub mod synthetic;
pub mod tensor_file;
mod weight_files;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bert_kernels::{Backend, Flat, Gradients};

pub use crate::batch::Batch;
pub use crate::checkpoint::{CONFIG_FILE, HEADS_FILE, WEIGHTS_FILE};
pub use crate::config::{Config, Parameter, Role};
pub use crate::head::Head;
pub use crate::init::Init;
pub use crate::network::{Judgement, Losses, Scores};
use crate::slots::Slots;
use crate::tensor_file::Stored;
pub use crate::weight_files::WeightFiles;

/// A model on a device.
pub struct Model {
    /// Its `config.json`.
    pub config: Config,
    /// The heads in use beside the masked language model's.
    heads: BTreeSet<Head>,
    backend: Arc<dyn Backend>,
    /// It has a slot for the weights of every head, in use or not.
    weights: Flat,
    slots: Slots,
    /// Tensors of the checkpoint that no head in use needs, such as the pooler.
    /// They are written out again unchanged.
    carried: BTreeMap<String, Stored>,
}

impl Model {
    fn zeros(config: Config, backend: Arc<dyn Backend>) -> Self {
        let (slots, layout) = Slots::new(&config);
        let weights = backend.allocate_weights(layout);
        Self { config, heads: BTreeSet::new(), backend, weights, slots, carried: BTreeMap::new() }
    }

    /// Every tensor in use.
    pub fn parameters(&self) -> Vec<Parameter> {
        let mut all = self.config.parameters();
        for parameter in self.heads.iter().flat_map(|head| head.parameters(&self.config)) {
            if all.iter().all(|known| known.name != parameter.name) {
                all.push(parameter);
            }
        }
        all
    }

    /// What computes it.
    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    /// All its weights.
    pub fn weights(&self) -> &Flat {
        &self.weights
    }

    /// Where the weight with this Hugging Face name lies, in [`Model::weights`] and in its gradients.
    pub fn slot(&self, name: &str) -> usize {
        self.slots.of(name)
    }

    /// Room for its gradients, with none set.
    pub fn new_gradients(&self) -> Gradients {
        Gradients::new(self.backend.allocate(self.weights.layout().clone()))
    }

    fn read(&self, name: &str) -> Vec<f32> {
        self.weights.read(self.slot(name))
    }

    fn write(&self, name: &str, values: &[f32]) {
        self.weights.write(self.slot(name), values);
    }

    /// The heads in use.
    pub fn heads(&self) -> &BTreeSet<Head> {
        &self.heads
    }
}
