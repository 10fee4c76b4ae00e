//! What turns a head's output and its labels into a loss.

use std::sync::Arc;

use bert_infer::MicroBatch;
use bert_kernels::{Gradients, Loss, Score};
use bert_model::{Config, Head, HeadOutput, Model};

use crate::metrics::EvalMetric;

/// What a head is to predict at one target.
#[derive(Clone)]
pub enum Label {
    /// The index of one of the head's outputs.
    Class(u32),
    /// A number for each of the head's outputs.
    Values(Arc<[f32]>),
}

impl Label {
    /// The label of a head with one output.
    pub fn value(value: f32) -> Self {
        Self::Values([value].into())
    }

    pub fn class(&self) -> u32 {
        match self {
            Self::Class(class) => *class,
            Self::Values(_) => unreachable!("a task gave numbers to an objective for classes"),
        }
    }

    pub fn values(&self) -> &[f32] {
        match self {
            Self::Values(values) => values,
            Self::Class(_) => unreachable!("a task gave a class to an objective for numbers"),
        }
    }
}

/// How one target was predicted.
#[derive(Clone, Copy)]
pub struct Prediction {
    pub loss: f32,
    /// Whether the likeliest answer is the label.
    pub is_right: bool,
    /// The logit or score, if the head has one output.
    pub output: f32,
}

impl From<Score> for Prediction {
    fn from(score: Score) -> Self {
        Self { loss: score.loss, is_right: score.is_top, output: 0.0 }
    }
}

/// One head with its loss. A run may train several at once, and their mean losses are then added.
pub trait Objective: Send + Sync {
    fn head(&self) -> &Head;

    /// The objective's name in logs and reports.
    fn name(&self) -> &'static str {
        self.head().name
    }

    /// Sees all micro-batches of a step before the first of them is run. `index` is this objective's among their
    /// targets.
    fn before_step(&self, _model: &Model, _passes: &[MicroBatch<Label>], _index: usize) {}

    /// The loss of each target. The backward pass differentiates `scale` times their sum.
    fn loss(&self, output: HeadOutput, labels: &[Label], scale: f32) -> Loss;

    /// One prediction for each of `labels`, for an evaluation.
    fn predict(&self, output: HeadOutput, labels: &[Label]) -> Vec<Prediction>;

    /// What an evaluation reports beside the loss.
    fn metric(&self) -> EvalMetric {
        EvalMetric::Accuracy
    }

    /// Whether this loss alone is shown as the run's, with a perplexity and a baseline, as MLM's
    /// is.
    fn is_primary(&self) -> bool {
        false
    }

    /// For the primary objective: the summed loss of guessing `labels` without a model.
    fn baseline_loss(&self, _labels: &[Label]) -> f64 {
        0.0
    }

    /// The loss of one target above which, on average, a run has diverged.
    fn divergence_threshold(&self, _label: &Label, _config: &Config) -> f64 {
        1e9
    }
}

pub fn heads_of(objectives: &[Arc<dyn Objective>]) -> Vec<&Head> {
    objectives.iter().map(|objective| objective.head()).collect()
}

/// Runs one micro-batch forward and backward, and adds to `gradients`. Each objective's loss is the
/// sum over its targets, divided by its entry in `divisors`. Returns each objective's per-target
/// losses, or `None` if it has no target.
pub fn backward(
    model: &Model,
    pass: &MicroBatch<Label>,
    objectives: &[Arc<dyn Objective>],
    divisors: &[f64],
    checkpointing: bool,
    gradients: &Gradients,
) -> Vec<Option<Loss>> {
    let targets = pass.targets_of(&heads_of(objectives));
    model.backward(&pass.batch, &targets, checkpointing, gradients, |index, output| {
        objectives[index].loss(output, &pass.targets[index].labels, 1.0 / divisors[index] as f32)
    })
}

/// For each objective, the predictions of its targets, without dropout.
pub(crate) fn predict(
    model: &Model,
    pass: &MicroBatch<Label>,
    objectives: &[Arc<dyn Objective>],
) -> Vec<Vec<Prediction>> {
    pass.forward(model, &heads_of(objectives), |index, output, labels| {
        objectives[index].predict(output, labels)
    })
}
