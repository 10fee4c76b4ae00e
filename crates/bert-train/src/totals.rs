//! Running sums for each source and objective, and the figures that follow from them.

use std::fmt;
use std::ops::AddAssign;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::distributed::Ranks;
use crate::metrics::{MetricSums, Metrics};
use crate::objective::{Label, Objective, Prediction};

/// An objective on one source of examples.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SourceTask {
    /// The folder's place on the command line, from 1. Null where batches mix the folders.
    source: Option<usize>,
    /// The objective's name.
    task: String,
}

impl SourceTask {
    /// `index` counts the sources from 0.
    pub fn new(index: Option<usize>, objective: &dyn Objective) -> Self {
        Self { source: index.map(|index| index + 1), task: objective.name().into() }
    }

    /// A figure's name in the logs: the group, the source, the task and the figure.
    pub fn column(&self, group: &str, figure: &str) -> String {
        let source = self.source.map(|source| format!("{source}_")).unwrap_or_default();
        format!("{group}_{source}{}_{figure}", self.task)
    }
}

/// Sums over targets.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Sums {
    pub count: f64,
    pub loss: f64,
    /// That of guessing without a model.
    #[serde(rename = "unigram_loss")]
    pub baseline_loss: f64,
    /// In a step: the sum of the targets' divergence thresholds.
    #[serde(skip)]
    pub divergence_threshold: f64,
    /// In an evaluation: the sums that the objective's metric keeps.
    #[serde(skip)]
    metric: Option<MetricSums>,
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
        let Self { count, loss, baseline_loss, divergence_threshold, metric, .. } = self;
        [count, loss, baseline_loss, divergence_threshold]
            .into_iter()
            .chain(metric.iter_mut().flatten())
    }

    /// Counts the targets, with the loss of guessing them.
    pub(crate) fn add_targets(&mut self, objective: &dyn Objective, labels: &[Label]) {
        self.count += labels.len() as f64;
        self.baseline_loss += objective.baseline_loss(labels);
    }

    /// Adds the losses and the metric of those targets.
    pub(crate) fn add_predictions(
        &mut self,
        objective: &dyn Objective,
        labels: &[Label],
        predictions: &[Prediction],
    ) {
        let sums = self.metric.get_or_insert_default();
        for (&prediction, label) in predictions.iter().zip(labels) {
            self.loss += f64::from(prediction.loss);
            objective.metric().add(sums, prediction, label);
        }
    }

    /// `None` if nothing was counted.
    fn mean(&self, sum: f64) -> Option<f64> {
        (self.count > 0.0).then(|| sum / self.count)
    }

    pub fn mean_loss(&self) -> Option<f64> {
        self.mean(self.loss)
    }

    pub fn mean_baseline_loss(&self) -> Option<f64> {
        self.mean(self.baseline_loss)
    }

    /// Empty in training, which keeps no sums for them.
    pub fn metrics(&self, objective: &dyn Objective) -> Metrics {
        let sums = self.metric.filter(|_| self.count > 0.0);
        sums.map(|sums| objective.metric().figures(&sums, self.count)).unwrap_or_default()
    }
}

impl AddAssign<&Sums> for Sums {
    fn add_assign(&mut self, other: &Self) {
        self.metric = other.metric.map(|_| self.metric.unwrap_or_default());
        for (sum, more) in self.values().zip(other.clone().values()) {
            *sum += *more;
        }
    }
}

/// Sums by source and task, in the order in which those first came up.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Totals(Vec<(SourceTask, Sums)>);

impl Totals {
    /// The sums of `objective` on the source with this index, which start at 0.
    pub(crate) fn of(&mut self, source: Option<usize>, objective: &dyn Objective) -> &mut Sums {
        self.entry(SourceTask::new(source, objective))
    }

    /// Like [`Self::of`], but the sums also accumulate the objective's metric.
    pub(crate) fn with_metric(&mut self, source: usize, objective: &dyn Objective) -> &mut Sums {
        let sums = self.of(Some(source), objective);
        sums.metric.get_or_insert_default();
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
        ranks.all_reduce(&mut flat);
        for (value, sum) in self.values().zip(flat) {
            *value = sum;
        }
    }

    fn values(&mut self) -> impl Iterator<Item = &mut f64> {
        self.0.iter_mut().flat_map(|(_, sums)| sums.values())
    }

    /// An objective's sums over all sources.
    pub(crate) fn total(&self, objective: &dyn Objective) -> Sums {
        let mut total = Sums::default();
        for (_, sums) in self.0.iter().filter(|(key, _)| key.task == objective.name()) {
            total += sums;
        }
        total
    }

    /// The sums of the primary one among `objectives`, which are 0 if there is none.
    pub(crate) fn primary(&self, objectives: &[Arc<dyn Objective>]) -> Sums {
        let primary = objectives.iter().find(|objective| objective.is_primary());
        primary.map(|objective| self.total(&**objective)).unwrap_or_default()
    }

    /// The sum of the mean losses of `objectives`, as bing_bert adds them. `None` if nothing was counted.
    pub(crate) fn overall_loss(&self, objectives: &[Arc<dyn Objective>]) -> Option<f64> {
        objectives
            .iter()
            .filter_map(|objective| self.total(&**objective).mean_loss())
            .reduce(|sum, loss| sum + loss)
    }

    /// The one loss to show: that of the primary objective, if there is one, or else the overall one.
    pub(crate) fn reported_loss(&self, objectives: &[Arc<dyn Objective>]) -> Option<f64> {
        if objectives.iter().any(|objective| objective.is_primary()) {
            self.primary(objectives).mean_loss()
        } else {
            self.overall_loss(objectives)
        }
    }

    /// Whether some objective's loss is so high that the weights behind it are of no use.
    pub(crate) fn has_diverged(&self) -> bool {
        self.0.iter().any(|(_, sums)| sums.loss > sums.divergence_threshold)
    }

    /// The figures of each source and each of `objectives` that has any, in that order.
    pub(crate) fn results(&self, objectives: &[Arc<dyn Objective>]) -> Vec<TaskResult> {
        let mut results = Vec::new();
        for objective in objectives {
            for (key, sums) in self.0.iter().filter(|(key, _)| key.task == objective.name()) {
                let Some(loss) = sums.mean_loss() else { continue };
                let metrics = sums.metrics(&**objective);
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
pub struct TaskResult {
    #[serde(flatten)]
    pub key: SourceTask,
    /// Targets, or pairs.
    count: u64,
    /// Their mean loss.
    pub loss: f64,
    #[serde(flatten)]
    pub metrics: Metrics,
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
