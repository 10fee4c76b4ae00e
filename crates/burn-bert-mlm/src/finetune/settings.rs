//! What decides a job's weights, with the defaults that suit the model and the data.

use std::collections::BTreeSet;

use bert_model::Config;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::data::Data;
use super::flags::{TaskKind, TrainingFlags};

const BATCH_SIZE: usize = 32;
/// On few rows, a run of a few epochs ends before the new head has learnt anything.
const MIN_STEPS: f64 = 300.0;
const MAX_EPOCHS: f64 = 50.0;

/// A job resumes only if these are unchanged. They are named after their flags.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(super) struct Settings {
    pub(super) task: TaskKind,
    /// Whether the model reads two texts.
    pub(super) pairs: bool,
    pub(super) learning_rate: Vec<f64>,
    pub(super) seeds: u64,
    pub(super) seed: u64,
    /// It counts where `max_steps` is null.
    pub(super) num_train_epochs: f64,
    pub(super) max_steps: Option<u64>,
    /// Rows in a step: the batch size times the accumulation steps.
    pub(super) global_batch_size: usize,
    pub(super) max_seq_length: usize,
    pub(super) weight_decay: f64,
    pub(super) warmup_ratio: f64,
    /// Null for the model's own rates.
    pub(super) dropout: Option<f64>,
    pub(super) no_shuffle: bool,
    /// The keys above that no flag gave. A resumed job keeps their values.
    defaults: BTreeSet<String>,
    /// Whether the model's head is also kept where it must be adapted to the labels. No flag sets
    /// it, and a job that started without it goes on so.
    #[serde(default)]
    pub(super) adapts_head: bool,
}

fn learning_rates(config: &Config) -> [f64; 3] {
    match config.hidden_size {
        ..=128 => [3e-4, 1e-3, 3e-3],
        129..=256 => [1e-4, 3e-4, 1e-3],
        257..=512 => [5e-5, 1e-4, 3e-4],
        513..=768 => [2e-5, 5e-5, 1e-4],
        _ => [1e-5, 2e-5, 4e-5],
    }
}

fn epochs(config: &Config, rows: usize, batch_size: usize) -> f64 {
    let usual = if config.hidden_size <= 256 { 5.0 } else { 3.0 };
    (MIN_STEPS / rows.div_ceil(batch_size) as f64).ceil().clamp(usual, MAX_EPOCHS)
}

impl Settings {
    pub(super) fn new(flags: &TrainingFlags, data: &Data, config: &Config) -> Self {
        let are_defaults = [
            ("learning_rate", flags.learning_rate.is_empty()),
            ("seeds", flags.seeds.is_none()),
            ("seed", flags.seed.is_none()),
            ("num_train_epochs", flags.num_train_epochs.is_none()),
            (
                "global_batch_size",
                flags.per_device_train_batch_size.is_none()
                    && flags.gradient_accumulation_steps == 1,
            ),
            ("max_seq_length", flags.max_seq_length.is_none()),
            ("weight_decay", flags.weight_decay.is_none()),
            ("warmup_ratio", flags.warmup_ratio.is_none()),
        ];
        let mut learning_rate = flags.learning_rate.clone();
        if learning_rate.is_empty() {
            learning_rate = learning_rates(config).into();
        }
        learning_rate.sort_by(f64::total_cmp);
        learning_rate.dedup();
        let global_batch_size = flags.per_device_train_batch_size.unwrap_or(BATCH_SIZE)
            * flags.gradient_accumulation_steps;
        let rows = data.train.records.len();
        Self {
            task: data.task,
            pairs: data.has_pairs(),
            learning_rate,
            seeds: flags.seeds.unwrap_or(3),
            seed: flags.seed.unwrap_or(42),
            num_train_epochs: flags
                .num_train_epochs
                .unwrap_or_else(|| epochs(config, rows, global_batch_size)),
            max_steps: flags.max_steps,
            global_batch_size,
            max_seq_length: flags.max_seq_length.unwrap_or(config.max_length()),
            weight_decay: flags.weight_decay.unwrap_or(0.0),
            warmup_ratio: flags.warmup_ratio.unwrap_or(0.1),
            dropout: flags.dropout,
            no_shuffle: flags.no_shuffle,
            defaults: are_defaults.iter().filter(|own| own.1).map(|own| own.0.into()).collect(),
            adapts_head: true,
        }
    }

    /// The keys that flags and their defaults decide, with their values.
    fn of_flags(&self) -> Value {
        let mut all = json!(self);
        all.as_object_mut().expect("a struct is an object").retain(|key, _| key != "adapts_head");
        all
    }

    /// The keys that no default filled in, with their values.
    pub(super) fn given(&self) -> Value {
        let mut all = self.of_flags();
        for key in &self.defaults {
            all[key] = Value::Null;
        }
        all
    }

    /// How `wanted` differs, in words. What both leave to the defaults does not, since those may
    /// have changed since this job began.
    pub(super) fn changes_in(&self, wanted: &Self) -> Vec<String> {
        let [old, new] = [self, wanted].map(Self::of_flags);
        let mut changes = Vec::new();
        for (key, now) in new.as_object().into_iter().flatten() {
            let is_left = self.defaults.contains(key) && wanted.defaults.contains(key);
            if key != "defaults" && !is_left && old[key] != *now {
                changes.push(format!("{} was {} and is {now}", key.replace('_', "-"), old[key]));
            }
        }
        changes
    }
}
