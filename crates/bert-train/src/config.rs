//! A run's settings, with every default filled in. They are stored as `settings` in
//! `trainer_state.json`. `burn-bert-mlm`'s `train/resolve.rs` decides which of them a resumed run
//! inherits when its flags leave them out.

use bert_model::Config;
use clap::ValueEnum;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolkit::{Error, Result};

use crate::schedule::intervals::Every;
use crate::schedule::{Length, Schedule, Scheduler, Warmup};

/// A task's own keys in a stored file. The loop keeps and compares them, and never reads them.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct TaskKeys(pub Map<String, Value>);

impl TaskKeys {
    /// Serializes a struct's fields as the keys.
    pub fn of(fields: &impl Serialize) -> Self {
        let Value::Object(keys) = json!(fields) else { unreachable!("a struct is an object") };
        Self(keys)
    }

    /// Deserializes the keys into the task's struct.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.0).map_err(Error::new)
    }
}

/// A run resumes only if all but `execution` is unchanged. Most keys are named after their flags.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct RunConfig<T = TaskKeys> {
    #[serde(flatten)]
    pub model: ModelShape,
    /// The epochs that are trained without dropout first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropout_after_epochs: Option<f64>,
    /// The length that sequences are cut to early in the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_seq_length: Option<usize>,
    pub seed: u64,
    /// The most rows in a step: the batch size times the accumulation steps and the ranks.
    pub global_batch_size: usize,
    pub no_shuffle: bool,
    #[serde(flatten)]
    pub optimizer: OptimizerConfig,
    /// Empty in a run of 0.1.0 or 0.2.0.
    #[serde(default)]
    pub execution: Execution,
    /// It comes last, to take the keys that no other field has.
    #[serde(flatten)]
    pub task: T,
}

impl RunConfig {
    /// Rows in one pass through the model.
    pub fn micro_batch_size(&self) -> usize {
        self.execution.batch_split.map_or(self.global_batch_size, |split| split.micro_batch_size)
    }
}

/// The size of the model that is trained.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct ModelShape {
    pub hidden_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub intermediate_size: usize,
    pub max_position_embeddings: usize,
    /// Of hidden states and of attention weights.
    pub dropout: [f64; 2],
}

impl ModelShape {
    pub fn of(config: &Config) -> Self {
        Self {
            hidden_size: config.hidden_size,
            num_hidden_layers: config.num_hidden_layers,
            num_attention_heads: config.num_attention_heads,
            intermediate_size: config.intermediate_size,
            max_position_embeddings: config.max_position_embeddings,
            dropout: [config.hidden_dropout_prob, config.attention_probs_dropout_prob],
        }
    }
}

/// The optimizer, and the course of its learning rate.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct OptimizerConfig {
    pub optim: OptimizerKind,
    /// The peak rate.
    pub learning_rate: f64,
    pub weight_decay: f64,
    pub adam_beta1: f64,
    pub adam_beta2: f64,
    pub adam_epsilon: f64,
    pub lr_scheduler_type: Scheduler,
    /// Null where `warmup_ratio` applies.
    pub warmup_steps: Option<u64>,
    pub warmup_ratio: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub embeddings_only_steps: Option<u64>,
    /// The token embeddings learn at this multiple of the rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub embedding_rate_factor: Option<f64>,
    pub max_grad_norm: f64,
}

impl OptimizerConfig {
    /// The defaults of Transformers' `Trainer`.
    pub const TRANSFORMERS: Self = Self {
        optim: OptimizerKind::Adamw,
        learning_rate: 5e-5,
        weight_decay: 0.0,
        adam_beta1: 0.9,
        adam_beta2: 0.999,
        adam_epsilon: 1e-8,
        lr_scheduler_type: Scheduler::Linear,
        warmup_steps: None,
        warmup_ratio: 0.0,
        embeddings_only_steps: None,
        embedding_rate_factor: None,
        max_grad_norm: 1.0,
    };

    pub fn schedule(&self, length: Length) -> Schedule {
        let warmup = self.warmup_steps.map_or(Warmup::Ratio(self.warmup_ratio), Warmup::Steps);
        Schedule { shape: self.lr_scheduler_type, warmup, length }
    }
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OptimizerKind {
    /// Muon for the matrices of linear layers, and AdamW for the rest
    Muon,
    /// AdamW for every weight
    #[value(aliases = ["adamw_torch", "adamw_torch_fused"])]
    Adamw,
}

/// How a run is carried out. None of it decides the weights at any step, so it may change on resuming.
/// A key is null if no flag has set it, and its default then follows from the run's length or its device.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Execution {
    pub batch_split: Option<BatchSplit>,
    pub per_device_eval_batch_size: Option<usize>,
    pub gradient_checkpointing: bool,
    pub logging_steps: Option<Every>,
    pub eval_strategy: Option<EvalStrategy>,
    pub eval_steps: Option<Every>,
    pub save_steps: Option<Every>,
    /// `--save-time`, in seconds.
    pub save_seconds: Option<f64>,
    pub save_total_limit: Option<usize>,
    pub early_stopping_patience: Option<usize>,
    pub load_best_model_at_end: bool,
}

/// How one rank takes its part of `global_batch_size`.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct BatchSplit {
    pub per_device_train_batch_size: usize,
    pub gradient_accumulation_steps: usize,
    /// Rows in one pass through the model. It is below the batch size only if a default made that large.
    pub micro_batch_size: usize,
}

/// When to evaluate before the end.
#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EvalStrategy {
    No,
    Steps,
    Epoch,
}
