//! What a run does where no flag says otherwise.

use bert_model::Config;
use hdf5_loader::Dataset;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::flags::Flags;
use super::schedule::Shape;
use super::settings::{InitName, OptimizerName};
use super::sizing::USUAL_BATCH_SIZE;
use super::started::Started;

/// Dropout slows a new model down, and pays only once it could learn its text by heart.
pub(super) const EPOCHS_WITHOUT_DROPOUT: f64 = 4.0;

/// A set of defaults. A run keeps the one that it started with, so a default changes
/// only in a new edition.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Edition {
    /// Chosen by held-out loss. A state that names no edition has this one.
    #[default]
    First,
    /// Chosen by scores after finetuning.
    Second,
}

impl Edition {
    pub(super) const NEWEST: Self = Self::Second;

    pub(super) fn is_first(&self) -> bool {
        *self == Self::First
    }

    pub(super) fn init(self) -> InitName {
        match self {
            Self::First => InitName::Fast,
            Self::Second => InitName::Transfer,
        }
    }

    /// The rate after [`EPOCHS_WITHOUT_DROPOUT`].
    pub(super) fn dropout(self) -> f64 {
        match self {
            Self::First => 0.0,
            Self::Second => 0.1,
        }
    }

    fn weight_decay(self) -> f64 {
        match self {
            Self::First => 0.01,
            Self::Second => 0.3,
        }
    }
}

/// That of a new model. Muon's work for each step grows with the cube of the width, whatever the batch,
/// so it pays only where a step has many tokens.
pub(super) fn default_optimizer(config: &Config, step_tokens: f64) -> OptimizerName {
    let width = config.hidden_size as f64;
    let muon_pays = width <= 512.0 && step_tokens >= 8.0 * width;
    if muon_pays { OptimizerName::Muon } else { OptimizerName::Adamw }
}

/// What differs between starting a model and continuing one.
pub(super) struct Defaults {
    pub(super) mlm_probability: f64,
    pub(super) batch_size: usize,
    pub(super) optim: OptimizerName,
    pub(super) learning_rate: f64,
    pub(super) weight_decay: f64,
    pub(super) adam_beta2: f64,
    pub(super) schedule: Shape,
    pub(super) warmup_ratio: f64,
}

impl Defaults {
    /// Those of Transformers' `Trainer` and `run_mlm.py`.
    pub(super) const PRETRAINED: Self = Self {
        mlm_probability: 0.15,
        batch_size: 8,
        optim: OptimizerName::Adamw,
        learning_rate: 5e-5,
        weight_decay: 0.0,
        adam_beta2: 0.999,
        schedule: Shape::Linear,
        warmup_ratio: 0.0,
    };

    /// A wider model or a smaller step needs a lower rate, or its first updates wipe out the fast
    /// init.
    pub(super) fn new_model(
        started: &Started,
        config: &Config,
        Flags { data, optimizer, .. }: &Flags,
        train: &[Dataset],
        ranks: usize,
    ) -> Self {
        let usual = started.choice.map_or(USUAL_BATCH_SIZE, |choice| choice.batch_size);
        let batch_size = data.per_device_train_batch_size.unwrap_or(usual);
        let rows = (batch_size * data.gradient_accumulation_steps * ranks) as f64;
        let length = train.iter().map(Dataset::max_seq_length).min().expect("there is a source");
        let tokens = rows * length as f64;
        let width = config.hidden_size as f64;
        let optim = optimizer.optim.unwrap_or(default_optimizer(config, tokens));
        let narrowness = (128.0 / width).min(1.0);
        let for_width = match optim {
            OptimizerName::Muon => 6e-3 * narrowness,
            OptimizerName::Adamw => 3e-3 * narrowness.powf(1.5),
        };
        Self {
            mlm_probability: 0.3,
            batch_size,
            optim,
            learning_rate: for_width * (tokens / 4096.0).min(1.0).sqrt(),
            weight_decay: started.defaults.weight_decay(),
            adam_beta2: 0.98,
            schedule: Shape::WarmupStableDecay,
            warmup_ratio: 0.06,
        }
    }
}
