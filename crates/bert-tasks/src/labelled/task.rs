//! What a task of `finetune` defines. `multi_label/` is a short example.

use std::path::Path;
use std::sync::Arc;

use bert_infer::{Sequence, argmax};
use bert_model::{Model, OutputMap, StockHead};
use bert_train::{Label, Objective};
use serde::{Deserialize, Serialize};
use toolkit::Result;

use super::RecordFile;
use super::classes::Classes;
use super::scores::{Metric, Scores};

/// A task's entry in [`TASKS`](crate::TASKS).
#[derive(Clone, Copy)]
pub struct TaskType {
    /// The value of `--task`.
    pub name: &'static str,
    /// The task's line in `--help`.
    pub(crate) about: &'static str,
    pub(crate) label_shape: LabelShape,
    /// Checks the training file, and builds the task with the labels found in it.
    /// The second argument is false under `--no-balancing`.
    pub open: fn(&RecordFile, bool) -> Result<Arc<dyn LabelledTask>>,
}

/// The texts and labels that each record of a file has.
#[derive(Clone, Copy, PartialEq)]
pub enum LabelShape {
    /// A text or a pair, and one label.
    One,
    /// A text or a pair, and any number of labels.
    List,
    /// Words, and a label for each.
    PerWord,
}

/// A task with the labels of one training file. Its targets are the first token of each text or pair,
/// or under [`LabelShape::PerWord`] of each word.
pub trait LabelledTask: Send + Sync {
    /// A few words, such as "classification into 3 labels".
    fn describe(&self) -> String;

    /// Checks a held-out file, and gives its labels the training file's spelling. Returns how many of
    /// them training never saw.
    fn check_held_out(&self, file: &mut RecordFile) -> Result<u64>;

    /// The task's head and loss. The head says which class of Transformers it is exported as.
    fn objective(&self) -> Arc<dyn Objective>;

    /// The label of each target of the training file, in order.
    fn training_labels(&self, train: &RecordFile) -> Vec<Label>;

    /// The names of its head's outputs, unless that gives a value.
    fn classes(&self) -> Option<&Classes>;

    /// The metric by which runs are compared.
    fn metric(&self) -> Metric;

    /// Whether its scores need all of a target's outputs, and not only which is largest.
    fn needs_all_outputs(&self) -> bool;

    /// The scores of a model's answers for some held-out rows.
    fn scores(&self, rows: &[Answered]) -> Scores;

    /// The metric of always giving the answer that suits the training file best.
    fn baseline(&self, train: &RecordFile, file: &RecordFile) -> f64;

    /// The fewest steps that a run needs, if that is more than usual.
    fn min_steps(&self) -> usize {
        0
    }

    /// What a new head's biases start at, if not 0.
    fn initial_biases(&self) -> Option<Vec<f32>> {
        None
    }

    /// What to add to each output so that these rows score best, if the task tunes that. The export has
    /// it in its biases.
    fn tune_offsets(&self, _rows: &[Answered]) -> Option<Vec<f32>> {
        None
    }

    /// How to reuse the head of an already finetuned model. With `None`, training starts a new
    /// head.
    fn keep_head(&self, _stored: &StockHead) -> Option<KeptHead> {
        None
    }

    /// Adjusts a kept head before the first step. `origin` is for messages.
    fn calibrate(&self, _model: &Model, _rows: &[TrainingRow], _origin: &Path) -> Result<()> {
        Ok(())
    }

    /// Adjusts the head after the last step, before the model is scored and exported.
    fn finish(&self, _model: &Model) {}
}

/// A model's answer for one target.
#[derive(Clone, Serialize, Deserialize)]
pub enum Answer {
    /// The index of its largest output.
    Class(u32),
    Outputs(Vec<f32>),
}

impl Answer {
    /// As much of `outputs` as the task needs.
    pub(crate) fn new(outputs: &[f32], task: &dyn LabelledTask) -> Self {
        if task.needs_all_outputs() {
            Self::Outputs(outputs.into())
        } else {
            Self::Class(argmax(outputs) as u32)
        }
    }

    pub(crate) fn class(&self) -> usize {
        match self {
            Self::Class(class) => *class as usize,
            Self::Outputs(outputs) => argmax(outputs),
        }
    }

    pub(crate) fn outputs(&self) -> &[f32] {
        match self {
            Self::Outputs(outputs) => outputs,
            Self::Class(_) => unreachable!("a task that reads the outputs says that it needs them"),
        }
    }

    /// The answer after `offsets` are added to the outputs.
    pub(crate) fn shifted(&self, offsets: Option<&[f32]>) -> Self {
        let Some(offsets) = offsets else { return self.clone() };
        Self::Outputs(
            self.outputs().iter().zip(offsets).map(|(output, offset)| output + offset).collect(),
        )
    }
}

/// A held-out row's labels, and a model's answer for each of its targets.
#[derive(Clone, Copy)]
pub struct Answered<'a> {
    pub(crate) labels: &'a [String],
    pub(crate) answers: &'a [Answer],
}

/// A sequence, and a label for each of its targets.
pub struct TrainingRow {
    pub sequence: Sequence,
    pub labels: Vec<Label>,
}

/// A finetuned model's head, adapted for reuse in a task.
pub struct KeptHead {
    /// The task as that head sees it, such as with its labels in the order of the head's outputs.
    pub task: Arc<dyn LabelledTask>,
    pub map: OutputMap,
    /// The adaptations, in words for the user. Empty if the head needs none.
    pub(crate) changes: Vec<String>,
}
