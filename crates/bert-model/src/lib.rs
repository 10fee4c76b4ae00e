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
//! let model = Model::load(&folder, &burn::tensor::Device::flex())?;
//! let mut batch = Batch::default();
//! // [CLS] [MASK] [SEP], where position 1 should be the token 9.
//! batch.push_text(&[2, 4, 3], [(1, 9)]);
//! assert_eq!(model.logits(&batch).dims(), [1, model.config.vocab_size]);
//! # Ok::<(), toolkit::Error>(())
//! ```

mod batch;
mod checkpoint;
mod config;
mod head;
mod init;
mod inputs;
mod neighbours;
mod network;
pub mod tensor_file;

use std::collections::{BTreeMap, BTreeSet};

use bert_kernels::Kernels;
use burn::tensor::{DType, Tensor};

pub use crate::batch::Batch;
pub use crate::checkpoint::{CONFIG_FILE, HEADS_FILE, WEIGHTS_FILE};
pub use crate::config::{Config, Parameter, Role};
pub use crate::head::Head;
pub use crate::init::Init;
pub use crate::network::{Judgement, Losses, Scores};
use crate::tensor_file::Stored;

/// Tensors by Hugging Face name: weights, or their gradients.
pub type Weights = BTreeMap<String, Tensor<2>>;

/// A model on a device.
pub struct Model {
    /// Its `config.json`.
    pub config: Config,
    /// The heads in use beside the masked language model's.
    heads: BTreeSet<Head>,
    /// One tensor for each of [`Model::parameters`].
    pub weights: Weights,
    /// What computes it.
    pub kernels: Kernels,
    /// That of the activations. The weights are f32.
    precision: DType,
    /// Tensors of the checkpoint that no head in use needs, such as the pooler.
    /// They are written out again unchanged.
    carried: BTreeMap<String, Stored>,
}

impl Model {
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

    /// Computes the matrix products in `precision`. The CPU's fused kernels have only f32.
    #[must_use]
    pub fn with_precision(mut self, precision: DType) -> Self {
        if precision != DType::F32 && matches!(self.kernels, Kernels::Cpu(_)) {
            self.kernels = Kernels::Plain;
        }
        Self { precision, ..self }
    }

    /// The number format of the activations.
    pub fn precision(&self) -> DType {
        self.precision
    }

    /// The heads in use.
    pub fn heads(&self) -> &BTreeSet<Head> {
        &self.heads
    }
}
