//! What decides a sweep's weights, from its flags, and from its journal or else the defaults. Each of
//! its runs gets a `RunConfig` from this.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bert_model::Config;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::data::Data;
use super::flags::TrainingFlags;
use crate::search::SearchFlags;

const BATCH_SIZE: usize = 32;
/// On few rows, a run of a few epochs ends before the new head has learnt anything.
const MIN_STEPS: f64 = 300.0;
const MAX_EPOCHS: f64 = 50.0;
/// How far a model with RoPE goes past its pretraining's length by default.
pub(super) const MAX_EXTENDED_LENGTH: usize = 2048;

/// A sweep resumes only if these are unchanged. They are named after their flags.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SweepConfig {
    /// A value of `--task`.
    pub task: String,
    /// Whether the model reads two texts.
    pub pairs: bool,
    pub learning_rate: Vec<f64>,
    pub seeds: u64,
    pub seed: u64,
    /// It counts where `max_steps` is null.
    pub num_train_epochs: f64,
    pub max_steps: Option<u64>,
    /// Rows in a step: the batch size times the accumulation steps.
    pub global_batch_size: usize,
    pub max_seq_length: usize,
    pub weight_decay: f64,
    pub warmup_ratio: f64,
    /// Null for the model's own rates.
    pub dropout: Option<f64>,
    pub no_shuffle: bool,
    /// The keys above that no flag gave. `compare` leaves their values out of the name of a sweep's
    /// folder, so that it finds the sweep again after a default has changed.
    defaults: BTreeSet<String>,
    /// Whether the model's head is also kept where it must be adapted to the labels. No flag sets
    /// it, and a job that started without it goes on so.
    #[serde(default)]
    pub(crate) adapts_head: bool,
    /// A job from before these two flags ran as it does with them.
    #[serde(default = "yes")]
    pub(crate) literal_labels: bool,
    #[serde(default = "yes")]
    pub(crate) no_balancing: bool,
    /// Whether a run keeps its best epoch, and not its last. It does on few rows, if no flag gives the length.
    #[serde(default)]
    pub(crate) keeps_best_epoch: bool,
    /// Null for all of the model's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) keep_layers: Option<usize>,
    /// Null for 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) embedding_rate_factor: Option<f64>,
    #[serde(flatten)]
    pub(crate) search: SearchFlags,
}

/// What a task does where no flag says otherwise, and what its files settle.
pub struct Defaults {
    pub(crate) task: &'static str,
    pub(crate) pairs: bool,
    pub(crate) learning_rates: Vec<f64>,
    pub(crate) embedding_rate_factor: Option<f64>,
    pub(crate) dropout: Option<f64>,
    pub(crate) seeds: u64,
    pub(crate) batch_size: usize,
    /// A run takes the fewest of these epochs that give it `min_steps` on so many `rows`.
    pub(crate) epochs: RangeInclusive<f64>,
    pub(crate) min_steps: f64,
    pub(crate) rows: usize,
    /// Whether a run that takes more than the fewest epochs keeps its best one.
    pub(crate) may_keep_best_epoch: bool,
    pub(crate) max_seq_length: usize,
    /// Whether `--keep-layers` takes layers from all depths, since the model's last one gives what is wanted.
    pub(crate) spreads_layers: bool,
    pub(crate) literal_labels: bool,
    pub(crate) no_balancing: bool,
    pub(crate) search: SearchFlags,
}

fn yes() -> bool {
    true
}

pub(crate) fn learning_rates(config: &Config) -> [f64; 3] {
    match config.hidden_size {
        ..=128 => [3e-4, 1e-3, 3e-3],
        129..=256 => [1e-4, 3e-4, 1e-3],
        257..=512 => [5e-5, 1e-4, 3e-4],
        513..=768 => [2e-5, 5e-5, 1e-4],
        _ => [1e-5, 2e-5, 4e-5],
    }
}

impl Defaults {
    pub(super) fn for_labels(data: &Data, config: &Config, max_seq_length: usize) -> Self {
        let usual_epochs = if config.hidden_size <= 256 { 5.0 } else { 3.0 };
        Self {
            task: data.task_type.name,
            pairs: data.has_pairs(),
            learning_rates: learning_rates(config).into(),
            embedding_rate_factor: None,
            dropout: None,
            seeds: 3,
            batch_size: BATCH_SIZE,
            epochs: usual_epochs..=MAX_EPOCHS,
            min_steps: MIN_STEPS.max(data.task.min_steps() as f64),
            rows: data.train.records.len(),
            may_keep_best_epoch: true,
            max_seq_length,
            spreads_layers: false,
            literal_labels: data.train.is_literal,
            no_balancing: !data.balances,
            search: SearchFlags::default(),
        }
    }

    fn epochs(&self, batch_size: usize) -> f64 {
        let epoch_steps = self.rows.div_ceil(batch_size) as f64;
        (self.min_steps / epoch_steps).ceil().clamp(*self.epochs.start(), *self.epochs.end())
    }
}

impl SweepConfig {
    /// What `flags` leave out comes from the `stored` sweep, or else from the `defaults`.
    pub fn new(flags: &TrainingFlags, stored: Option<&Self>, defaults: &Defaults) -> Self {
        let accumulation = flags.gradient_accumulation_steps;
        let are_defaults = [
            ("learning_rate", flags.learning_rate.is_empty()),
            ("seeds", flags.seeds.is_none()),
            ("seed", flags.seed.is_none()),
            ("num_train_epochs", flags.num_train_epochs.is_none()),
            (
                "global_batch_size",
                flags.per_device_train_batch_size.is_none() && accumulation.unwrap_or(1) == 1,
            ),
            ("max_seq_length", flags.max_seq_length.is_none()),
            ("weight_decay", flags.weight_decay.is_none()),
            ("warmup_ratio", flags.warmup_ratio.is_none()),
        ];
        let mut learning_rate = flags.learning_rate.clone();
        if learning_rate.is_empty() {
            learning_rate =
                stored.map_or(&defaults.learning_rates, |stored| &stored.learning_rate).clone();
        }
        learning_rate.sort_by(f64::total_cmp);
        learning_rate.dedup();
        let global_batch_size = match (flags.per_device_train_batch_size, accumulation, stored) {
            (None, None, Some(stored)) => stored.global_batch_size,
            (rows, accumulation, _) => {
                rows.unwrap_or(defaults.batch_size) * accumulation.unwrap_or(1)
            }
        };
        let stored_length = stored.filter(|_| flags.num_train_epochs.is_none());
        let default_epochs = defaults.epochs(global_batch_size);
        let has_default_length = flags.num_train_epochs.is_none() && flags.max_steps.is_none();
        Self {
            task: defaults.task.into(),
            pairs: defaults.pairs,
            learning_rate,
            seeds: flags.seeds.or(stored.map(|stored| stored.seeds)).unwrap_or(defaults.seeds),
            seed: flags.seed.or(stored.map(|stored| stored.seed)).unwrap_or(42),
            num_train_epochs: (flags
                .num_train_epochs
                .or(stored.map(|stored| stored.num_train_epochs)))
            .unwrap_or(default_epochs),
            max_steps: flags.max_steps.or(stored_length.and_then(|stored| stored.max_steps)),
            global_batch_size,
            max_seq_length: (flags.max_seq_length.or(stored.map(|stored| stored.max_seq_length)))
                .unwrap_or(defaults.max_seq_length),
            weight_decay: flags
                .weight_decay
                .or(stored.map(|stored| stored.weight_decay))
                .unwrap_or(0.0),
            warmup_ratio: flags
                .warmup_ratio
                .or(stored.map(|stored| stored.warmup_ratio))
                .unwrap_or(0.1),
            dropout: flags.dropout.or(stored.map_or(defaults.dropout, |stored| stored.dropout)),
            no_shuffle: flags.no_shuffle || stored.is_some_and(|stored| stored.no_shuffle),
            defaults: are_defaults
                .iter()
                .filter(|(_, is_default)| *is_default)
                .map(|&(key, _)| key.into())
                .collect(),
            adapts_head: stored.is_none_or(|stored| stored.adapts_head),
            literal_labels: defaults.literal_labels,
            no_balancing: defaults.no_balancing,
            keeps_best_epoch: stored.map_or(
                defaults.may_keep_best_epoch
                    && has_default_length
                    && default_epochs > *defaults.epochs.start(),
                |stored| stored.keeps_best_epoch,
            ),
            keep_layers: flags.keep_layers.or(stored.and_then(|stored| stored.keep_layers)),
            embedding_rate_factor: flags.embedding_rate_factor.or(stored
                .map_or(defaults.embedding_rate_factor, |stored| stored.embedding_rate_factor)),
            search: flags.search.or(stored.map_or(&defaults.search, |stored| &stored.search)),
        }
    }

    /// The keys that no default filled in, with their values.
    pub fn given(&self) -> Value {
        let mut all = json!(self);
        all.as_object_mut().expect("a struct is an object").retain(|key, value| {
            match key.as_str() {
                "adapts_head" | "keeps_best_epoch" => false,
                "literal_labels" | "no_balancing" => *value == true,
                _ => true,
            }
        });
        for key in &self.defaults {
            all[key] = Value::Null;
        }
        all
    }
}
