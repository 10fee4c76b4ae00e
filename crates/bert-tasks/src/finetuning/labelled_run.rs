//! One run on labelled rows, as the loop's [`Task`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bert_infer::MicroBatch;
use bert_kernels::Backend;
use bert_model::{Config, Head, Model, Tokens};
use bert_train::{Examples, ExtraFiles, Job, LocalBatch, RunConfig, Task, dropout_random};
use toolkit::{Digest, Result};

use super::encoded::{Counts, Encoded};
use super::epochs::{self, Epochs};
use super::examples::ShuffledRows;
use super::journal::{Best, Rivals};
use super::selection::Selection;
use super::task::{Concluded, Prepared, TrialTask};
use super::trial::{Shared, Trial};
use crate::labelled::{Answer, TrainingRow};

impl Encoded<'_> {
    /// The steps before the last that a run may keep.
    fn steps_to_score(&self, shared: &Shared) -> BTreeSet<u64> {
        if !shared.settings.keeps_best_epoch {
            return BTreeSet::new();
        }
        let (epochs, rows) = (shared.settings.num_train_epochs as u64, self.rows.len());
        epochs::steps_to_score(
            epochs,
            shared.epoch_steps(rows),
            rows,
            self.data.validation.file.records.len(),
        )
    }

    fn examples(&self, config: &RunConfig) -> ShuffledRows {
        let (rows, objective) = (self.rows.clone(), self.task.objective());
        let (seed, micro_batch_rows) = (config.seed, config.micro_batch_size());
        ShuffledRows::new(rows.len(), config, objective.clone(), move |indices, position| {
            let mut positions = position..;
            let micro_batches = indices.chunks(micro_batch_rows).map(|indices| {
                let mut pass = MicroBatch::new(1);
                for (&index, position) in indices.iter().zip(&mut positions) {
                    let TrainingRow { sequence, labels } = &rows[index];
                    let tokens =
                        Tokens { type_ids: &sequence.type_ids, ..Tokens::of(&sequence.ids) };
                    let start =
                        pass.batch.push_with_dropout(&tokens, dropout_random(seed, position));
                    for (&at, label) in sequence.targets.iter().zip(labels) {
                        pass.targets[0].push(start + at as u32, label.clone());
                    }
                }
                pass
            });
            Ok(LocalBatch {
                source: Some(0),
                objectives: vec![objective.clone()],
                rows: indices.len(),
                micro_batches: micro_batches.collect(),
                teaching: Duration::ZERO,
            })
        })
    }
}

impl Prepared for Encoded<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn counts(&self) -> Counts {
        self.counts.clone()
    }

    /// The linear baseline takes seconds, and so is not stored.
    fn rivals(&self, _: &Shared) -> Result<Option<Rivals>> {
        self.data.linear_baseline();
        Ok(None)
    }

    fn task<'a>(&'a self, shared: &'a Shared, config: &RunConfig) -> Box<dyn TrialTask + 'a> {
        Box::new(Finetuning {
            shared,
            encoded: self,
            rows: self.examples(config),
            steps_to_score: self.steps_to_score(shared),
            epochs: Epochs::default(),
        })
    }
}

struct Finetuning<'a> {
    shared: &'a Shared<'a>,
    encoded: &'a Encoded<'a>,
    rows: ShuffledRows,
    steps_to_score: BTreeSet<u64>,
    epochs: Epochs,
}

impl Finetuning<'_> {
    /// The model with only the embeddings that its rows use.
    fn narrowed(&self, mut model: Model) -> Model {
        model.narrow_vocabulary(self.encoded.vocabulary.clone());
        model
    }

    fn validation_answers(&self, model: &Model) -> Result<Vec<Answer>> {
        self.shared.hardware.scoring(model, |model| self.encoded.validation_answers(model))
    }
}

impl TrialTask for Finetuning<'_> {
    fn head(&self) -> &Head {
        self.rows.objective.head()
    }

    /// The model gets the weights of its best epoch, and its tuned biases.
    fn conclude(&self, model: &mut Model, trial: Trial, _: Option<&Rivals>) -> Result<Concluded> {
        let (encoded, hardware) = (self.encoded, self.shared.hardware);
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
        let test_score = test.as_ref().map(|test| test.score);
        Ok(Concluded {
            score: selection.score,
            test_score,
            exported: Best { trial, step, validation, test },
        })
    }
}

impl Task for Finetuning<'_> {
    fn examples(&self) -> &dyn Examples {
        &self.rows
    }

    fn model_config(&self) -> Config {
        Config { vocab_size: self.encoded.vocabulary.len(), ..self.shared.config.clone() }
    }

    fn new_model(&mut self, job: &Job, backend: Arc<dyn Backend>) -> Result<Model> {
        let (seed, origin) = (job.config().seed, self.shared.start.checkpoint.repository.name());
        let mut model = self.shared.first_model(self.head(), seed, backend)?;
        self.encoded.add_head(&mut model, self.head(), seed, origin)?;
        Ok(self.narrowed(model))
    }

    fn load_model(&mut self, _: &Job, dir: &Path, backend: Arc<dyn Backend>) -> Result<Model> {
        self.epochs = Epochs::load(dir)?;
        Ok(self.narrowed(self.shared.saved_model(dir, self.head(), backend)?))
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
        let encoded = self.encoded;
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
