//! The keys that pretraining adds to a run's config and to its state.

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::size::{ModelType, Size};
use super::sizing::Choice;

/// These stand among the other keys of `settings`. They are named after their flags.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct PretrainingConfig {
    /// Only for a new model that is not BERT.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model_type: Option<ModelType>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub swap_vocabulary: bool,
    /// How many of its model's first layers the run started from, if not from all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keep_layers: Option<usize>,
    /// Only if a teacher's states are taught, as the next is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub teacher_layer: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub teacher_weight: Option<f64>,
    /// Null for a pretrained model.
    pub init: Option<InitKind>,
    pub masking: MaskingKind,
    /// Null with stored masks.
    pub mlm_probability: Option<f64>,
    /// Not there for the whole softmax.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub softmax_samples: Option<usize>,
    /// Each source's share of the rows. Null where their sizes decide.
    pub weights: Option<Vec<f64>>,
    /// Null where batches mix the sources.
    pub refresh_bucket_size: Option<u64>,
}

/// These stand among the top keys of `trainer_state.json`.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct PretrainingState {
    /// What `--model-size auto` chose for a new model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auto: Option<AutoSize>,
    /// What was planned for any other model, if the flags alone cannot tell it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan: Option<Choice>,
    /// Whether `--dropout` set the rate. Only then does the saved `config.json` get it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub given_dropout: bool,
    /// In a checkpoint: what its embeddings were multiplied by. Resuming undoes that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub embedding_scale: Option<f32>,
}

/// A plan that has chosen a new model's size.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct AutoSize {
    size: Size,
    /// The default of `--per-device-train-batch-size`.
    batch_size: usize,
    /// The run's length, if its time is far more than the text can use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    epochs: Option<f64>,
}

impl PretrainingState {
    pub fn new(choice: Option<Choice>, given_dropout: bool) -> Self {
        let auto = choice.and_then(|Choice { size, batch_size, epochs }| {
            Some(AutoSize { size: size?, batch_size, epochs })
        });
        Self { auto, plan: choice.filter(|_| auto.is_none()), given_dropout, embedding_scale: None }
    }

    pub fn choice(&self) -> Option<Choice> {
        let sized = self.auto.map(|AutoSize { size, batch_size, epochs }| Choice {
            size: Some(size),
            batch_size,
            epochs,
        });
        sized.or(self.plan)
    }
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InitKind {
    /// That of a run which 0.1.0 or 0.2.0 started. No new run has it.
    #[value(skip)]
    Fast,
    /// Token frequencies, heads that already attend to their neighbours, and a layout that finetunes well
    Transfer,
    /// As in Transformers
    Normal,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MaskingKind {
    /// Drawn anew at each visit
    Dynamic,
    /// Those in the shards
    Stored,
}
