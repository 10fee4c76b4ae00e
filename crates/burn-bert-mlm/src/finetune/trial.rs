//! One run of a job, at one rate and with one seed, as the training loop takes it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_kernels::Backend;
use bert_model::{Config, Init, Model};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::{Input, Repository, Result};

use super::Start;
use super::examples::Rows;
use super::flags::TrainingFlags;
use super::problem::Problem;
use super::settings::Settings;
use crate::compute::Hardware;
use crate::examples::Examples;
use crate::ranks::Ranks;
use crate::train::intervals::Interval;
use crate::train::job::{Job, Stage, Trainee};
use crate::train::options::{Intervals, Options, SAVE_TIME};
use crate::train::schedule::{Length, Shape};
use crate::train::settings::{MaskingName, OptimizerName};
use crate::train::{self, State, SteeringFlags};

const RECORDS_IN_LOG: u64 = 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct Trial {
    pub(super) learning_rate: f64,
    pub(super) seed: u64,
}

impl Trial {
    /// The name of its folder.
    pub(super) fn name(self) -> String {
        format!("rate-{:e}-seed-{}", self.learning_rate, self.seed)
    }
}

/// What all runs of a job share.
pub(super) struct Shared<'a> {
    pub(super) start: &'a Start<'a>,
    pub(super) problem: &'a Problem<'a>,
    pub(super) settings: Settings,
    pub(super) flags: &'a TrainingFlags,
    pub(super) inputs: Vec<Input>,
    /// The model's, with the job's dropout.
    pub(super) config: Config,
    pub(super) hardware: &'a Hardware,
    pub(super) backend: Arc<dyn Backend>,
    pub(super) ranks: Ranks,
    pub(super) overwrite: bool,
}

impl Shared<'_> {
    pub(super) fn steps(&self) -> u64 {
        let epoch_steps = self.problem.rows.len().div_ceil(self.settings.global_batch_size);
        let by_epochs = (self.settings.num_train_epochs * epoch_steps as f64).ceil() as u64;
        self.settings.max_steps.unwrap_or(by_epochs)
    }

    pub(super) fn job(&self, trial: Trial, output_dir: PathBuf) -> Job<'_> {
        let Self { settings, flags, problem, .. } = self;
        let rows = Rows {
            rows: problem.rows.clone(),
            task: problem.task.clone(),
            seed: trial.seed,
            shuffle: !settings.no_shuffle,
            step_rows: settings.global_batch_size,
            micro_batch_rows: settings
                .global_batch_size
                .div_ceil(flags.gradient_accumulation_steps),
        };
        let intervals = Intervals {
            logging: Interval::Steps(
                flags.logging_steps.unwrap_or(self.steps().div_ceil(RECORDS_IN_LOG)),
            ),
            eval: None,
            save: Interval::Steps(flags.save_steps),
            save_time: SAVE_TIME,
            early_stopping_patience: None,
            load_best_model_at_end: false,
            eval_batch_size: settings.global_batch_size,
        };
        Job {
            ranks: &self.ranks,
            hardware: self.hardware,
            settings: self.loop_settings(trial),
            options: Options {
                output_dir,
                overwrite_output_dir: self.overwrite,
                gradient_checkpointing: flags.gradient_checkpointing,
                save_total_limit: Some(1),
                saves_last_step: false,
                intervals,
            },
            length: Length::MaxSteps(self.steps()),
            wishes: SteeringFlags::default(),
            tokenizer: self.start.checkpoint.tokenizer.clone(),
            base_model: None,
            input_paths: Vec::new(),
            stage: Box::new(Finetuning { shared: self, rows }),
        }
    }

    /// AdamW, its clipping and its schedule are those of Transformers' `Trainer`.
    fn loop_settings(&self, trial: Trial) -> train::settings::Settings {
        let Self { settings, config, .. } = self;
        train::settings::Settings {
            hidden_size: config.hidden_size,
            num_hidden_layers: config.num_hidden_layers,
            num_attention_heads: config.num_attention_heads,
            intermediate_size: config.intermediate_size,
            max_position_embeddings: config.max_position_embeddings,
            dropout: [config.hidden_dropout_prob, config.attention_probs_dropout_prob],
            dropout_after_epochs: None,
            model_type: None,
            swap_vocabulary: false,
            embeddings_only_steps: None,
            init: None,
            masking: MaskingName::Stored,
            mlm_probability: None,
            softmax_samples: None,
            seed: trial.seed,
            global_batch_size: settings.global_batch_size,
            weights: None,
            refresh_bucket_size: None,
            no_shuffle: settings.no_shuffle,
            optim: OptimizerName::Adamw,
            learning_rate: trial.learning_rate,
            weight_decay: settings.weight_decay,
            adam_beta1: 0.9,
            adam_beta2: 0.999,
            adam_epsilon: 1e-8,
            lr_scheduler_type: Shape::Linear,
            warmup_steps: None,
            warmup_ratio: settings.warmup_ratio,
            max_grad_norm: 1.0,
        }
    }
}

struct Finetuning<'a> {
    shared: &'a Shared<'a>,
    rows: Rows,
}

impl Finetuning<'_> {
    fn trainee(&self, mut model: Model) -> Trainee {
        model.config = self.shared.config.clone();
        model.narrow_vocabulary(self.shared.problem.vocabulary.clone());
        Trainee { model, unigram: None }
    }
}

impl Stage for Finetuning<'_> {
    fn examples(&self) -> &dyn Examples {
        &self.rows
    }

    fn initial_state(&self, job: &Job) -> Result<State> {
        Ok(State::new(job.settings.clone(), self.shared.inputs.clone(), job.length))
    }

    fn backend(&self, job: &Job, _: &State) -> Result<Arc<dyn Backend>> {
        let vocab_size = self.shared.problem.vocabulary.len();
        job.require_room(&Config { vocab_size, ..self.shared.config.clone() })?;
        Ok(self.shared.backend.clone())
    }

    fn start(&self, job: &Job, _: &State, backend: Arc<dyn Backend>) -> Result<Trainee> {
        let Shared { start, problem, config, .. } = self.shared;
        let repository = &start.checkpoint.repository;
        let seed = job.settings.seed;
        let mut model = if start.has_random_weights {
            Model::new(config.clone(), &self.rows.tasks(), Init::Normal, seed, backend)
        } else {
            Model::load(repository, &self.rows.tasks(), backend)?
        };
        problem.add_head(&mut model, seed, repository.name())?;
        Ok(self.trainee(model))
    }

    fn restore(&self, _: &Job, dir: &Path, backend: Arc<dyn Backend>) -> Result<Trainee> {
        let mut model = Model::load(&Repository::open(dir)?, &self.rows.tasks(), backend)?;
        model.require_head(&self.rows.task, dir)?;
        Ok(self.trainee(model))
    }
}
