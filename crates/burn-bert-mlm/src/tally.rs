//! Running sums for each source and task, and the figures that follow from them.

use std::fmt;
use std::ops::AddAssign;

use bert_model::{Batch, Head, Judgement};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ranks::Ranks;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Task {
    Mlm,
    NextSentence,
    Relevance,
    Ranking,
}

impl From<Head> for Task {
    fn from(head: Head) -> Self {
        match head {
            Head::NextSentence => Self::NextSentence,
            Head::Relevance => Self::Relevance,
            Head::Ranking => Self::Ranking,
        }
    }
}

impl Task {
    pub(crate) const ALL: [Self; 4] =
        [Self::Mlm, Self::NextSentence, Self::Relevance, Self::Ranking];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Mlm => "mlm",
            Self::NextSentence => "next_sentence",
            Self::Relevance => "relevance",
            Self::Ranking => "ranking",
        }
    }
}

/// A task on one folder of shards.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Subject {
    /// The folder's place on the command line, from 1. Null where batches mix the folders.
    pub(crate) source: Option<usize>,
    pub(crate) task: Task,
}

impl Subject {
    pub(crate) fn new(index: Option<usize>, task: impl Into<Task>) -> Self {
        Self { source: index.map(|index| index + 1), task: task.into() }
    }

    /// A figure's name in the logs, such as `eval_2_relevance_accuracy`.
    pub(crate) fn column(self, group: &str, figure: &str) -> String {
        let source = self.source.map(|source| format!("{source}_")).unwrap_or_default();
        format!("{group}_{source}{}_{figure}", self.task.name())
    }
}

/// Sums over targets, or over pairs.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Sums {
    pub(crate) count: f64,
    pub(crate) loss: f64,
    pub(crate) unigram_loss: f64,
    pub(crate) correct: f64,
    /// Of outputs `x` and labels `y`: `x`, `y`, `x²`, `y²` and `xy`.
    moments: [f64; 5],
}

impl Sums {
    fn values(&mut self) -> impl Iterator<Item = &mut f64> {
        let Self { count, loss, unigram_loss, correct, moments } = self;
        [count, loss, unigram_loss, correct].into_iter().chain(moments)
    }

    /// Adds what a head made of a batch's units.
    pub(crate) fn add_units(&mut self, judged: &[Judgement], batch: &Batch) {
        for (judgement, &label) in judged.iter().zip(batch.unit_labels()) {
            let (x, y) = (f64::from(judgement.output), f64::from(label));
            *self += Self {
                count: 1.0,
                loss: judgement.loss.into(),
                unigram_loss: 0.0,
                correct: ((x > 0.0) == (y >= 0.5)).into(),
                moments: [x, y, x * x, y * y, x * y],
            };
        }
    }

    /// `None` if nothing was counted.
    pub(crate) fn mean(&self, sum: f64) -> Option<f64> {
        (self.count > 0.0).then(|| sum / self.count)
    }

    /// Pearson's. `None` if the outputs or the labels are all alike.
    fn correlation(&self) -> Option<f64> {
        let [x, y, xx, yy, xy] = self.moments.map(|sum| sum / self.count);
        let (x_variance, y_variance) = (xx - x * x, yy - y * y);
        (x_variance > 1e-12 * xx && y_variance > 1e-12 * yy)
            .then(|| ((xy - x * y) / (x_variance * y_variance).sqrt()).clamp(-1.0, 1.0))
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, mut other: Self) {
        self.values().zip(other.values()).for_each(|(sum, more)| *sum += *more);
    }
}

/// Sums by subject, in the order in which the subjects first came up.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Tally(Vec<(Subject, Sums)>);

impl Tally {
    pub(crate) fn new(subjects: impl IntoIterator<Item = Subject>) -> Self {
        Self(subjects.into_iter().map(|subject| (subject, Sums::default())).collect())
    }

    pub(crate) fn of(&mut self, subject: Subject) -> &mut Sums {
        let known = self.0.iter().position(|(known, _)| *known == subject);
        let at = known.unwrap_or_else(|| {
            self.0.push((subject, Sums::default()));
            self.0.len() - 1
        });
        &mut self.0[at].1
    }

    pub(crate) fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|&(subject, sums)| *self.of(subject) += sums);
    }

    /// Adds up the ranks' tallies, which must list the same subjects.
    pub(crate) fn sum_over(&mut self, ranks: &Ranks) {
        let mut flat: Vec<f64> = self.values().map(|value| *value).collect();
        ranks.sum(&mut flat);
        self.values().zip(flat).for_each(|(value, sum)| *value = sum);
    }

    fn values(&mut self) -> impl Iterator<Item = &mut f64> {
        self.0.iter_mut().flat_map(|(_, sums)| sums.values())
    }

    /// A task's sums over all sources.
    pub(crate) fn total(&self, task: Task) -> Sums {
        let mut total = Sums::default();
        self.0.iter().filter(|(subject, _)| subject.task == task).for_each(|of| total += of.1);
        total
    }

    /// The sum of the tasks' mean losses, as bing_bert adds them. `None` if nothing was counted.
    pub(crate) fn overall_loss(&self) -> Option<f64> {
        let totals = Task::ALL.map(|task| self.total(task));
        totals.iter().filter_map(|sums| sums.mean(sums.loss)).reduce(|a, b| a + b)
    }

    /// The one loss to show: that of the masked targets, if the run has any, or else the overall one.
    pub(crate) fn headline(&self, has_mlm: bool) -> Option<f64> {
        let masked = self.total(Task::Mlm);
        if has_mlm { masked.mean(masked.loss) } else { self.overall_loss() }
    }

    /// The figures of each subject that has any.
    pub(crate) fn results(&self, is_evaluation: bool) -> Vec<TaskResult> {
        let result = |&(subject, sums): &(Subject, Sums)| {
            let is_ranking = subject.task == Task::Ranking;
            Some(TaskResult {
                subject,
                count: sums.count as u64,
                loss: sums.mean(sums.loss)?,
                accuracy: sums.mean(sums.correct).filter(|_| is_evaluation && !is_ranking),
                correlation: sums.correlation().filter(|_| is_evaluation && is_ranking),
            })
        };
        let mut results: Vec<TaskResult> = self.0.iter().filter_map(result).collect();
        results.sort_by_key(|result| result.subject);
        results
    }
}

/// How a task went on one source.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TaskResult {
    #[serde(flatten)]
    pub(crate) subject: Subject,
    /// Targets, or pairs.
    count: u64,
    /// Their mean loss.
    pub(crate) loss: f64,
    /// In an evaluation: the share that are right. A pair is when its probability and its label
    /// lie on the same side of a half. Null for ranking.
    pub(crate) accuracy: Option<f64>,
    /// In an evaluation of ranking: Pearson's correlation of scores and labels, unless either are
    /// all alike.
    pub(crate) correlation: Option<f64>,
}

impl fmt::Display for TaskResult {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Subject { source, task } = self.subject;
        source.iter().try_for_each(|source| write!(f, "source {source}, "))?;
        write!(f, "{}: loss {:.3}", task.name().replace('_', " "), self.loss)?;
        self.accuracy.iter().try_for_each(|share| write!(f, ", accuracy {:.1}%", 100.0 * share))?;
        self.correlation.iter().try_for_each(|value| write!(f, ", correlation {value:.3}"))
    }
}
