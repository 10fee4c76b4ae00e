//! Everything that decides the weights at a given step, with the defaults filled in.

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schedule::{Length, Schedule, Shape, Warmup};

/// A run resumes only if these are unchanged. Most are named after their flags.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Settings {
    pub(super) hidden_size: usize,
    pub(super) num_hidden_layers: usize,
    pub(super) num_attention_heads: usize,
    pub(super) intermediate_size: usize,
    pub(super) max_position_embeddings: usize,
    /// Of hidden states and of attention weights.
    pub(super) dropout: [f64; 2],
    /// Null for a pretrained model.
    pub(super) init: Option<InitName>,
    pub(super) masking: MaskingName,
    /// Null with stored masks.
    pub(super) mlm_probability: Option<f64>,
    pub(super) seed: u64,
    /// Rows in a step: the batch size times the accumulation steps and the ranks.
    pub(super) global_batch_size: usize,
    pub(super) weights: Option<Vec<f64>>,
    /// Null where batches mix the sources.
    pub(super) refresh_bucket_size: Option<u64>,
    pub(super) no_shuffle: bool,
    pub(super) optim: OptimizerName,
    pub(super) learning_rate: f64,
    pub(super) weight_decay: f64,
    pub(super) adam_beta1: f64,
    pub(super) adam_beta2: f64,
    pub(super) adam_epsilon: f64,
    pub(super) lr_scheduler_type: Shape,
    /// Null where `warmup_ratio` applies.
    pub(super) warmup_steps: Option<u64>,
    pub(super) warmup_ratio: f64,
    pub(super) max_grad_norm: f64,
}

impl Settings {
    pub(super) fn schedule(&self, length: Length) -> Schedule {
        let warmup = self.warmup_steps.map_or(Warmup::Ratio(self.warmup_ratio), Warmup::Steps);
        Schedule { shape: self.lr_scheduler_type, peak: self.learning_rate, warmup, length }
    }
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum InitName {
    /// Token frequencies, and heads that already attend to their neighbours
    Fast,
    /// As in Transformers
    Normal,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum MaskingName {
    /// Drawn anew at each visit
    Dynamic,
    /// Those in the shards
    Stored,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum OptimizerName {
    /// Muon for the matrices of linear layers, and AdamW for the rest
    Muon,
    /// AdamW for every weight
    #[value(aliases = ["adamw_torch", "adamw_torch_fused"])]
    Adamw,
}
