//! One run of a sweep, at one rate and with one seed, as the loop's [`Job`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_infer::Hardware;
use bert_kernels::Backend;
use bert_model::{Config, Head, Model};
use bert_train::{
    BatchSplit, Every, Execution, Job, Length, ModelShape, OptimizerConfig, Ranks, RunConfig,
    State, SteeringRequest, TaskKeys,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::{Input, Repository, Result};

use super::config::SweepConfig;
use super::flags::TrainingFlags;
use super::start::Start;

const RECORDS_IN_LOG: u64 = 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    pub learning_rate: f64,
    pub seed: u64,
}

impl Trial {
    /// The name of its folder.
    pub fn name(self) -> String {
        format!("rate-{:e}-seed-{}", self.learning_rate, self.seed)
    }
}

/// What all runs of a sweep share.
pub struct Shared<'a> {
    pub(crate) start: &'a Start<'a>,
    pub(crate) settings: SweepConfig,
    pub(crate) flags: &'a TrainingFlags,
    pub(crate) inputs: Vec<Input>,
    /// The model's config, with the sweep's dropout and layers.
    pub(crate) config: Config,
    /// The indices of those layers in the starting model.
    pub(crate) layers: Vec<usize>,
    pub(crate) hardware: &'a Hardware,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) ranks: Ranks,
    pub(crate) overwrite: bool,
}

impl Shared<'_> {
    pub(super) fn epoch_steps(&self, rows: usize) -> u64 {
        rows.div_ceil(self.settings.global_batch_size) as u64
    }

    /// The length of a run on so many `rows`.
    pub(super) fn steps(&self, rows: usize) -> u64 {
        let by_epochs =
            (self.settings.num_train_epochs * self.epoch_steps(rows) as f64).ceil() as u64;
        self.settings.max_steps.unwrap_or(by_epochs)
    }

    /// The encoder that a run starts from, with room for `head`.
    pub(crate) fn first_model(
        &self,
        head: &Head,
        seed: u64,
        backend: Arc<dyn Backend>,
    ) -> Result<Model> {
        let mut model = self.start.load(&self.config, &self.layers, head, seed, backend)?;
        model.config = self.config.clone();
        Ok(model)
    }

    /// The model in one of a run's checkpoints.
    pub(crate) fn saved_model(
        &self,
        dir: &Path,
        head: &Head,
        backend: Arc<dyn Backend>,
    ) -> Result<Model> {
        let mut model = Model::load(&Repository::open(dir)?, std::slice::from_ref(head), backend)?;
        model.require_head(head, dir)?;
        model.config = self.config.clone();
        Ok(model)
    }

    /// What the loop needs for one run on so many `rows`.
    pub(super) fn job(&self, trial: Trial, rows: usize, output_dir: PathBuf) -> Job<'_> {
        let steps = self.steps(rows);
        Job {
            run: State::new(
                self.run_config(trial, steps),
                self.inputs.clone(),
                Length::MaxSteps(steps),
            ),
            tokenizer: self.start.checkpoint.tokenizer.clone(),
            output_dir,
            overwrite: self.overwrite,
            input_paths: Vec::new(),
            steering: SteeringRequest::default(),
            ranks: &self.ranks,
            hardware: self.hardware,
            backend: Some(self.backend.clone()),
        }
    }

    fn run_config(&self, trial: Trial, steps: u64) -> RunConfig {
        let Self { settings, flags, .. } = self;
        let gradient_accumulation_steps = flags.gradient_accumulation_steps.unwrap_or(1);
        let rows = settings.global_batch_size.div_ceil(gradient_accumulation_steps);
        let logging_steps = flags.logging_steps.unwrap_or(steps.div_ceil(RECORDS_IN_LOG));
        RunConfig {
            model: ModelShape::of(&self.config),
            dropout_after_epochs: None,
            first_seq_length: None,
            seed: trial.seed,
            global_batch_size: settings.global_batch_size,
            no_shuffle: settings.no_shuffle,
            optimizer: OptimizerConfig {
                learning_rate: trial.learning_rate,
                weight_decay: settings.weight_decay,
                warmup_ratio: settings.warmup_ratio,
                embedding_rate_factor: settings.embedding_rate_factor,
                ..OptimizerConfig::TRANSFORMERS
            },
            execution: Execution {
                batch_split: Some(BatchSplit {
                    per_device_train_batch_size: rows,
                    gradient_accumulation_steps,
                    micro_batch_size: rows,
                }),
                gradient_checkpointing: flags.gradient_checkpointing,
                logging_steps: Some(Every::Steps(logging_steps)),
                save_steps: Some(Every::Steps(flags.save_steps)),
                save_total_limit: Some(1),
                ..Execution::default()
            },
            task: TaskKeys::default(),
        }
    }
}
