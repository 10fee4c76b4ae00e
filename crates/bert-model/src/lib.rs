//! Transformers' `BertForMaskedLM` on batches without padding, and its checkpoints.
//!
//! Weights go by their Hugging Face names. Every tensor has two dimensions here, and a vector is
//! one row.
//!
//! This crate is internal to bertsmith.

mod batch;
mod checkpoint;
mod config;
mod init;
mod network;
pub mod tensor_file;

use std::collections::BTreeMap;

use bert_kernels::Kernels;
use burn::tensor::Tensor;

pub use crate::batch::Batch;
pub use crate::checkpoint::{CONFIG_FILE, WEIGHTS_FILE};
pub use crate::config::{Config, Parameter, Role};
pub use crate::init::Init;
use crate::tensor_file::Stored;

/// Tensors by Hugging Face name: weights, or their gradients.
pub type Weights = BTreeMap<String, Tensor<2>>;

/// A model on a device.
pub struct Model {
    /// Its `config.json`.
    pub config: Config,
    /// One tensor for each of [`Config::parameters`].
    pub weights: Weights,
    /// What computes it.
    pub kernels: Kernels,
    /// Tensors of the checkpoint that masked language modelling does not use, such as the pooler.
    /// They are written out again unchanged.
    carried: BTreeMap<String, Stored>,
}
