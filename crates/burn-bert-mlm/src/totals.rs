//! Running sums for each source and task, and the figures that follow from them.

use std::fmt;
use std::ops::AddAssign;

use bert_model::tasks::{self, Metrics, Prediction, Task};
use bert_model::{Label, Targets};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ranks::Ranks;
use crate::unigram;

/// A task on one source of examples.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SourceTask {
    /// The folder's place on the command line, from 1. Null where batches mix the folders.
    source: Option<usize>,
    /// The task's name.
    task: String,
}

impl SourceTask {
    /// `index` counts the sources from 0.
    pub(crate) fn new(index: Option<usize>, task: &Task) -> Self {
        Self { source: index.map(|index| index + 1), task: task.name().into() }
    }

    /// A figure's name in the logs: the group, the source, the task and the figure.
    pub(crate) fn column(&self, group: &str, figure: &str) -> String {
        let source = self.source.map(|source| format!("{source}_")).unwrap_or_default();
        format!("{group}_{source}{}_{figure}", self.task)
    }
}

/// Sums over targets.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Sums {
    pub(crate) count: f64,
    pub(crate) loss: f64,
    pub(crate) unigram_loss: f64,
    /// In a step: the sum of the targets' divergence thresholds.
    #[serde(skip)]
    pub(crate) divergence_threshold: f64,
    /// In an evaluation: the sums that the task's metric keeps.
    #[serde(skip)]
    metric: Vec<f64>,
    #[serde(flatten)]
    reserved: Reserved,
}

/// Keys that version 1 of the format requires, and that nothing uses.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
struct Reserved {
    correct: f64,
    moments: [f64; 5],
}

impl Sums {
    fn values(&mut self) -> impl Iterator<Item = &mut f64> {
        let Self { count, loss, unigram_loss, divergence_threshold, metric, .. } = self;
        [count, loss, unigram_loss, divergence_threshold].into_iter().chain(metric)
    }

    /// Counts the targets, with the loss of guessing them by frequency if they are tokens.
    pub(crate) fn add_targets(&mut self, targets: &Targets, log_frequencies: &[f32]) {
        self.count += targets.labels.len() as f64;
        if targets.task.predicts_tokens() {
            let ids = targets.labels.iter().copied().map(Label::class);
            self.unigram_loss += unigram::loss(log_frequencies, ids);
        }
    }

    /// Adds the losses and the metric of those targets.
    pub(crate) fn add_predictions(&mut self, targets: &Targets, predictions: &[Prediction]) {
        for (&prediction, &label) in predictions.iter().zip(&targets.labels) {
            self.loss += f64::from(prediction.loss);
            targets.task.metric().add(&mut self.metric, prediction, label);
        }
    }

    /// `None` if nothing was counted.
    pub(crate) fn mean(&self, sum: f64) -> Option<f64> {
        (self.count > 0.0).then(|| sum / self.count)
    }

    pub(crate) fn mean_loss(&self) -> Option<f64> {
        self.mean(self.loss)
    }

    /// Empty in training, which keeps no sums for them.
    pub(crate) fn metrics(&self, task: &Task) -> Metrics {
        if self.count == 0.0 || self.metric.is_empty() {
            return Metrics::default();
        }
        task.metric().figures(&self.metric, self.count)
    }
}

impl AddAssign<&Sums> for Sums {
    fn add_assign(&mut self, other: &Self) {
        self.metric.resize(other.metric.len(), 0.0);
        for (sum, more) in self.values().zip(other.clone().values()) {
            *sum += *more;
        }
    }
}

/// Sums by source and task, in the order in which those first came up.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Totals(Vec<(SourceTask, Sums)>);

impl Totals {
    /// The sums of `task` on the source with this index, which start at 0.
    pub(crate) fn of(&mut self, source: Option<usize>, task: &Task) -> &mut Sums {
        self.entry(SourceTask::new(source, task))
    }

    /// The same, with room for the task's metric.
    pub(crate) fn with_metric(&mut self, source: usize, task: &Task) -> &mut Sums {
        let sums = self.of(Some(source), task);
        sums.metric.resize(task.metric().width(), 0.0);
        sums
    }

    fn entry(&mut self, key: SourceTask) -> &mut Sums {
        let known = self.0.iter().position(|(known, _)| *known == key);
        let at = known.unwrap_or_else(|| {
            self.0.push((key, Sums::default()));
            self.0.len() - 1
        });
        &mut self.0[at].1
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (key, sums) in &other.0 {
            *self.entry(key.clone()) += sums;
        }
    }

    /// Adds up the ranks' totals, which must list the same sources and tasks.
    pub(crate) fn sum_over(&mut self, ranks: &Ranks) {
        let mut flat: Vec<f64> = self.values().map(|value| *value).collect();
        ranks.sum(&mut flat);
        for (value, sum) in self.values().zip(flat) {
            *value = sum;
        }
    }

    fn values(&mut self) -> impl Iterator<Item = &mut f64> {
        self.0.iter_mut().flat_map(|(_, sums)| sums.values())
    }

    /// A task's sums over all sources.
    pub(crate) fn total(&self, task: &Task) -> Sums {
        let mut total = Sums::default();
        for (_, sums) in self.0.iter().filter(|(key, _)| key.task == task.name()) {
            total += sums;
        }
        total
    }

    /// The sums over the masked tokens of all sources.
    pub(crate) fn masked(&self) -> Sums {
        self.total(&tasks::language_model())
    }

    /// The sum of the mean losses of `tasks`, as bing_bert adds them. `None` if nothing was counted.
    pub(crate) fn overall_loss(&self, tasks: &[Task]) -> Option<f64> {
        tasks.iter().filter_map(|task| self.total(task).mean_loss()).reduce(|sum, loss| sum + loss)
    }

    /// The one loss to show: that of the masked tokens, if a task predicts any, or the overall one.
    pub(crate) fn reported_loss(&self, tasks: &[Task]) -> Option<f64> {
        if tasks.iter().any(|task| task.predicts_tokens()) {
            self.masked().mean_loss()
        } else {
            self.overall_loss(tasks)
        }
    }

    /// Whether some task's loss is so high that the weights behind it are of no use.
    pub(crate) fn has_diverged(&self) -> bool {
        self.0.iter().any(|(_, sums)| sums.loss > sums.divergence_threshold)
    }

    /// The figures of each source and each of `tasks` that has any, in that order.
    pub(crate) fn results(&self, tasks: &[Task]) -> Vec<TaskResult> {
        let mut results = Vec::new();
        for task in tasks {
            for (key, sums) in self.0.iter().filter(|(key, _)| key.task == task.name()) {
                let Some(loss) = sums.mean_loss() else { continue };
                let metrics = sums.metrics(task);
                results.push(TaskResult {
                    key: key.clone(),
                    count: sums.count as u64,
                    loss,
                    metrics,
                });
            }
        }
        results.sort_by_key(|result| result.key.source);
        results
    }
}

/// How a task went on one source.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TaskResult {
    #[serde(flatten)]
    pub(crate) key: SourceTask,
    /// Targets, or pairs.
    count: u64,
    /// Their mean loss.
    pub(crate) loss: f64,
    #[serde(flatten)]
    pub(crate) metrics: Metrics,
}

impl fmt::Display for TaskResult {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(source) = self.key.source {
            write!(f, "source {source}, ")?;
        }
        write!(f, "{}: loss {:.3}", self.key.task.replace('_', " "), self.loss)?;
        for (name, value) in self.metrics.figures() {
            match name {
                "accuracy" => write!(f, ", {name} {:.1}%", 100.0 * value)?,
                _ => write!(f, ", {name} {value:.3}")?,
            }
        }
        Ok(())
    }
}
