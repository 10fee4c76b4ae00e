//! What a sweep needs of a task. Files of labels are one kind of task, and those of `search/` the other.

use std::path::PathBuf;

use bert_infer::Checkpoint;
use bert_model::{Head, Model, SentenceModules};
use bert_train::{RunConfig, Task};
use toolkit::{Commits, Digest, Result};

use super::config::Defaults;
use super::encoded::Counts;
use super::journal::{Best, Columns, Journal, Rivals};
use super::report::{Baselines, Report};
use super::trial::{Shared, Trial};
use crate::labelled::scores::Metric;

/// A task's files, read and checked. They do not depend on the model.
pub trait TaskData {
    /// Says how the training file was understood.
    fn summarize(&self, name: &str);

    fn metric(&self) -> Metric;

    /// The hash of each input, by its flag.
    fn digests(&self) -> Vec<(&'static str, Digest)>;

    /// The inputs beside the task's own files, and the commits of those that come from the Hub.
    fn other_inputs(&self) -> (&[PathBuf], &Commits);

    /// What `predict` needs to know of the training file.
    fn columns(&self) -> Option<Columns>;

    fn defaults(&self, checkpoint: &Checkpoint) -> Result<Defaults>;

    /// Whether the files were read as those of a `stored` job were.
    fn is_as_in(&self, _stored: &Journal) -> bool {
        true
    }

    /// Those of the starting model, if the task trains through them and exports them.
    fn sentence_modules(&self, _checkpoint: &Checkpoint) -> Result<Option<SentenceModules>> {
        Ok(None)
    }

    fn prepare<'a>(&'a self, shared: &Shared) -> Result<Box<dyn Prepared + 'a>>;

    /// What a model is judged against on the validation file and on the test file, and any teacher's score.
    fn baselines(&self, journal: &Journal) -> ([Baselines; 2], Option<f64>);

    /// The text of the export's `README.md`.
    fn card(&self, report: &Report, start: &Checkpoint) -> String;
}

/// A task made ready for one model.
pub trait Prepared {
    /// The number of rows in an epoch.
    fn rows(&self) -> usize;

    fn counts(&self) -> Counts;

    /// Scores what the runs are judged against, before the first of them. The journal keeps the result.
    fn rivals(&self, shared: &Shared) -> Result<Option<Rivals>>;

    fn task<'a>(&'a self, shared: &'a Shared, config: &RunConfig) -> Box<dyn TrialTask + 'a>;
}

/// One run.
pub trait TrialTask: Task {
    fn head(&self) -> &Head;

    /// Makes the trained `model` the one to export, and scores it.
    fn conclude(
        &self,
        model: &mut Model,
        trial: Trial,
        rivals: Option<&Rivals>,
    ) -> Result<Concluded>;
}

pub struct Concluded {
    /// The run's own scores.
    pub(crate) score: f64,
    pub(crate) test_score: Option<f64>,
    /// The figures of the model to export.
    pub(crate) exported: Best,
}
