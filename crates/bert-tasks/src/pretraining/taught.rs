//! What a run on shards does when it has a teacher.

use std::cell::RefCell;
use std::rc::Rc;

use bert_infer::{Purpose, UnknownTokens};
use bert_model::{Config, Model};
use bert_train::{Examples, Job, Length};
use hdf5_loader::{Dataset, Loader, Rows, Settings};
use serde_json::json;
use tokenizer::Aligner;
use toolkit::{Digest, Error, Result};

use super::pretrained::Pretrained;
use super::{Inputs, Pretraining, shards};
use crate::distillation::{Cache, Lesson, Reading, Teacher, Teaching};

/// The sample that the teacher's states are standardized by has about so many tokens of each source.
const SAMPLE_TOKENS: usize = 4096;

fn sample(datasets: &[Dataset]) -> Result<Vec<Lesson>> {
    let mut lessons = Vec::new();
    for dataset in datasets.iter().filter(|dataset| shards::is_masked(dataset)) {
        let mut settings = Settings::new(SAMPLE_TOKENS.div_ceil(dataset.max_seq_length()));
        (settings.num_workers, settings.prefetch_factor) = (1, 1);
        let mut batches =
            Loader::new(vec![dataset.clone()], settings)?.map_rows(|rows| lessons_of(&rows));
        lessons.extend(batches.next().expect("the stream is endless")?);
    }
    if lessons.is_empty() {
        return Err(Error::new("a teacher teaches on text, and the training data has only pairs")
            .help("add shards of text, or leave out --teacher"));
    }
    Ok(lessons)
}

pub(super) fn lessons_of(Rows { rows, places, .. }: &Rows) -> Vec<Lesson> {
    rows.iter().zip(*places).map(|(row, &place)| Lesson::new(row, place)).collect()
}

impl Inputs {
    /// The `teacher`'s config with the data's vocabulary, and how it reads a sample of the data.
    pub fn survey(&self, teacher: &Teacher) -> Result<(Config, Reading)> {
        let theirs = &teacher.checkpoint.tokenizer;
        let mut aligner = Aligner::new(self.tokenizer.clone(), theirs.clone());
        let lessons = sample(&self.train)?;
        let ids = Vec::from_iter(lessons.iter().flat_map(|lesson| &lesson.row.ids).copied());
        if UnknownTokens::among(&ids, &self.tokenizer).warning().is_some() {
            return Err(Error::new("many of the text's characters are not in the vocabulary, so no model could read it")
                .help("choose a teacher for this script, or train a vocabulary, as `vocab-size=auto` does"));
        }
        let aligned = lessons.iter().map(|lesson| aligner.align(&lesson.row.ids));
        let reading = Reading::of(&aligned.collect::<Result<Vec<_>>>()?, theirs);
        Ok((Pretrained::of_teacher(teacher).swapped_config(&self.tokenizer)?, reading))
    }

    /// Makes the run start from so many of the teacher's layers, as if `--keep-layers` had asked for that.
    pub fn keep_teachers_layers(&mut self, layers: usize) -> Result<()> {
        let whole = self.teacher.as_ref().map(Pretrained::of_teacher);
        self.pretrained = whole.map(|model| model.with_first_layers(Some(layers))).transpose()?;
        Ok(())
    }
}

impl Pretraining {
    /// Loads any teacher, up to the layer that is taught, unless it has been loaded.
    pub(super) fn load_teacher(&mut self, job: &Job) -> Result<()> {
        let Some((teacher, layer)) = self.inputs.teacher.as_ref().zip(self.config.teacher_layer)
        else {
            return Ok(());
        };
        if self.train.teaching.is_some() {
            return Ok(());
        }
        let checkpoint = &teacher.checkpoint;
        let config = Config { num_hidden_layers: layer, ..checkpoint.config.clone() };
        let backend = job.hardware.verified(&config, Purpose::Teacher)?;
        let identity = json!((
            &job.run.manifest.inputs,
            layer,
            backend.name(),
            format!("{:?}", backend.precision())
        ));
        let model = Model::load_layers(
            &checkpoint.repository,
            Some(&Vec::from_iter(0..layer)),
            &[],
            backend,
        )?;
        let tokenizers = [&self.inputs.tokenizer, &checkpoint.tokenizer];
        let mut teaching = Teaching::new(model, tokenizers, &sample(&self.inputs.train)?)?;
        let sees_rows_again = match job.run.length {
            Length::MaxSteps(steps) => steps > self.train.epoch_steps(),
            Length::MaxSeconds(_) => true,
        };
        let identity = Digest::of(identity.to_string().as_bytes());
        let cache = Cache::plan(&job.output_dir, &self.inputs.train, config.hidden_size, &identity)
            .filter(|_| sees_rows_again);
        self.train.cached_bytes = cache.as_ref().map(Cache::bytes);
        teaching.cache = cache.filter(|_| !self.is_dry_run);
        self.train.teaching = Some(Rc::new(RefCell::new(teaching)));
        Ok(())
    }
}
