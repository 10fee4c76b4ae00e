//! What a task of `finetune` defines. `multi_label/` is a short example.

use std::path::Path;
use std::sync::Arc;

use bert_infer::{Sequence, Sequences};
use bert_model::{Model, OutputMap, StockHead};
use bert_train::{Label, Objective};
use toolkit::Result;

use super::RecordFile;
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
    pub open: fn(&mut RecordFile) -> Result<Arc<dyn LabelledTask>>,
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

    /// The metric by which runs are compared.
    fn metric(&self) -> Metric;

    /// A finished model's scores on a held-out `file`, whose texts are `sequences`.
    fn scores(&self, model: &Model, sequences: &Sequences, file: &RecordFile) -> Result<Scores>;

    /// The metric of always giving the answer that suits the training file best.
    fn baseline(&self, train: &RecordFile, file: &RecordFile) -> f64;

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
