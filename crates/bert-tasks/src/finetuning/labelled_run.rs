//! One run of a sweep, at one rate and with one seed, as the loop's [`Task`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_infer::Hardware;
use bert_kernels::Backend;
use bert_model::{Config, Head, Init, Model};
use bert_train::{
    BatchSplit, Every, Examples, Execution, ExtraFiles, Job, Length, ModelShape, OptimizerConfig,
    Ranks, RunConfig, State, SteeringRequest, Task, TaskKeys,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::{Digest, Input, Repository, Result};

use super::config::SweepConfig;
use super::encoded::Encoded;
use super::epochs::{self, Epochs};
use super::examples::ShuffledRows;
use super::flags::TrainingFlags;
use super::journal::Best;
use super::selection::Selection;
use super::start::Start;
use crate::labelled::Answer;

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
pub(super) struct Shared<'a> {
    pub start: &'a Start<'a>,
    pub encoded: &'a Encoded<'a>,
    pub settings: SweepConfig,
    pub flags: &'a TrainingFlags,
    pub inputs: Vec<Input>,
    /// The model's config, with the sweep's dropout.
    pub config: Config,
    pub hardware: &'a Hardware,
    pub backend: Arc<dyn Backend>,
    pub ranks: Ranks,
    pub overwrite: bool,
}

impl Shared<'_> {
    fn epoch_steps(&self) -> u64 {
        self.encoded.rows.len().div_ceil(self.settings.global_batch_size) as u64
    }

    pub(super) fn steps(&self) -> u64 {
        let by_epochs = (self.settings.num_train_epochs * self.epoch_steps() as f64).ceil() as u64;
        self.settings.max_steps.unwrap_or(by_epochs)
    }

    /// The steps before the last that a run may keep.
    fn steps_to_score(&self) -> BTreeSet<u64> {
        if !self.settings.keeps_best_epoch {
            return BTreeSet::new();
        }
        let Encoded { rows, data, .. } = self.encoded;
        let epochs = self.settings.num_train_epochs as u64;
        epochs::steps_to_score(
            epochs,
            self.epoch_steps(),
            rows.len(),
            data.validation.file.records.len(),
        )
    }

    /// What the loop needs for one run.
    pub(super) fn job(&self, trial: Trial, output_dir: PathBuf) -> (Job<'_>, Finetuning<'_>) {
        let config = self.run_config(trial);
        let rows = ShuffledRows {
            rows: self.encoded.rows.clone(),
            objective: self.encoded.task.objective(),
            seed: config.seed,
            shuffle: !config.no_shuffle,
            step_rows: config.global_batch_size,
            micro_batch_rows: config.micro_batch_size(),
        };
        let job = Job {
            run: State::new(config, self.inputs.clone(), Length::MaxSteps(self.steps())),
            tokenizer: self.start.checkpoint.tokenizer.clone(),
            output_dir,
            overwrite: self.overwrite,
            input_paths: Vec::new(),
            steering: SteeringRequest::default(),
            ranks: &self.ranks,
            hardware: self.hardware,
            backend: Some(self.backend.clone()),
        };
        (
            job,
            Finetuning {
                shared: self,
                rows,
                steps_to_score: self.steps_to_score(),
                epochs: Epochs::default(),
            },
        )
    }

    fn run_config(&self, trial: Trial) -> RunConfig {
        let Self { settings, flags, .. } = self;
        let gradient_accumulation_steps = flags.gradient_accumulation_steps.unwrap_or(1);
        let rows = settings.global_batch_size.div_ceil(gradient_accumulation_steps);
        let logging_steps = flags.logging_steps.unwrap_or(self.steps().div_ceil(RECORDS_IN_LOG));
        RunConfig {
            model: ModelShape::of(&self.config),
            dropout_after_epochs: None,
            seed: trial.seed,
            global_batch_size: settings.global_batch_size,
            no_shuffle: settings.no_shuffle,
            optimizer: OptimizerConfig {
                learning_rate: trial.learning_rate,
                weight_decay: settings.weight_decay,
                warmup_ratio: settings.warmup_ratio,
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

pub(super) struct Finetuning<'a> {
    shared: &'a Shared<'a>,
    rows: ShuffledRows,
    steps_to_score: BTreeSet<u64>,
    epochs: Epochs,
}

impl Finetuning<'_> {
    pub(super) fn head(&self) -> &Head {
        self.rows.objective.head()
    }

    /// The model with the sweep's dropout, and only the embeddings that its rows use.
    fn for_training(&self, mut model: Model) -> Model {
        model.config = self.shared.config.clone();
        model.narrow_vocabulary(self.shared.encoded.vocabulary.clone());
        model
    }

    /// Makes the trained `model` the one to export, with the weights of its best epoch and its tuned
    /// biases. Returns the run's score, and that model's figures.
    pub(super) fn conclude(&self, model: &mut Model, trial: Trial) -> Result<(f64, Best)> {
        let Shared { encoded, hardware, .. } = self.shared;
        let (task, file) = (&*encoded.task, &encoded.data.validation.file);
        let mut earlier = None;
        if !self.epochs.answers.is_empty() {
            let last = self.validation_answers(model)?;
            earlier = Some(Selection::among(&self.epochs.candidates(&last), file, task));
        }
        let step =
            earlier.as_ref().and_then(|choice| Some(self.epochs.answers.get(choice.best)?.0));
        if step.is_some() {
            self.epochs.restore_weights(model);
        }
        model.widen_vocabulary();
        // This may change the outputs' scale, so it comes after the epochs are compared.
        task.finish(model);
        let answers = self.validation_answers(model)?;
        let selection = earlier.unwrap_or_else(|| Selection::among(&[&answers], file, task));
        if let Some(offsets) = &selection.offsets {
            model.rescale_outputs(self.head(), 1.0, offsets);
        }
        let validation = task.scores(&file.answered(&selection.shift(&answers)));
        let test = match encoded.data.test {
            Some(_) => hardware.scoring(model, |model| encoded.test_scores(model))?,
            None => None,
        };
        Ok((selection.score, Best { trial, step, validation, test }))
    }

    fn validation_answers(&self, model: &Model) -> Result<Vec<Answer>> {
        let Shared { encoded, hardware, .. } = self.shared;
        hardware.scoring(model, |model| encoded.validation_answers(model))
    }
}

impl Task for Finetuning<'_> {
    fn examples(&self) -> &dyn Examples {
        &self.rows
    }

    fn model_config(&self) -> Config {
        Config { vocab_size: self.shared.encoded.vocabulary.len(), ..self.shared.config.clone() }
    }

    fn new_model(&mut self, job: &Job, backend: Arc<dyn Backend>) -> Result<Model> {
        let Shared { start, encoded, config, .. } = self.shared;
        let repository = &start.checkpoint.repository;
        let seed = job.config().seed;
        let heads = std::slice::from_ref(self.head());
        let mut model = if start.has_random_weights {
            Model::new(config.clone(), heads, Init::Normal, seed, backend)
        } else {
            Model::load(repository, heads, backend)?
        };
        encoded.add_head(&mut model, self.head(), seed, repository.name())?;
        Ok(self.for_training(model))
    }

    fn load_model(&mut self, _: &Job, dir: &Path, backend: Arc<dyn Backend>) -> Result<Model> {
        let mut model =
            Model::load(&Repository::open(dir)?, std::slice::from_ref(self.head()), backend)?;
        model.require_head(self.head(), dir)?;
        self.epochs = Epochs::load(dir)?;
        Ok(self.for_training(model))
    }

    fn save_model(&self, model: &Model, dir: &Path) -> Result<BTreeMap<String, Digest>> {
        let mut files = model.export(dir, self.head())?;
        if !self.epochs.answers.is_empty() {
            files.insert(epochs::FILE.into(), self.epochs.save(dir)?);
        }
        Ok(files)
    }

    fn extra_files(&self) -> ExtraFiles {
        ExtraFiles { files: &[epochs::FILE], ..ExtraFiles::default() }
    }

    fn inspects_after(&self, step: u64) -> bool {
        self.steps_to_score.contains(&step)
    }

    fn inspect(&mut self, model: &Model, step: u64) {
        let encoded = self.shared.encoded;
        // Outputs that are not finite make no candidate, and the loop reports the divergence.
        let Ok(answers) = self.validation_answers(model) else { return };
        let candidates = self.epochs.candidates(&answers);
        if Selection::best_of(&candidates, &encoded.data.validation.file, &*encoded.task)
            == self.epochs.answers.len()
        {
            self.epochs.keep_weights(model);
        }
        self.epochs.answers.push((step, answers));
    }
}
