//! What the training loop and the evaluation need of their data, wherever it is stored.

use bert_model::Batch;
use bert_model::tasks::Task;
use toolkit::Result;

use crate::ranks::Ranks;

/// Keeps dropout's random numbers apart from others with the same seed.
pub(crate) const DROPOUT_STREAM: u64 = u64::from_le_bytes(*b"dropout ");

/// One rank's part of a step.
pub(crate) struct LocalBatch {
    /// The index of the source, unless the step mixes several.
    pub(crate) source: Option<usize>,
    /// The tasks that its examples have labels for. They are the same on every rank.
    pub(crate) tasks: Vec<Task>,
    /// The number of its examples.
    pub(crate) rows: usize,
    /// Each is one pass through the model, and has the targets of `tasks`.
    pub(crate) micro_batches: Vec<Batch>,
}

pub(crate) type Stream<T> = Box<dyn Iterator<Item = Result<T>>>;

/// The examples to train on, in an order that is a function of the place in it.
pub(crate) trait Examples {
    /// The steps that follow the first `rows` rows, without end.
    fn steps_after(&self, rows: u64) -> Stream<LocalBatch>;

    /// The tasks that are trained, in the order in which their losses are added.
    fn tasks(&self) -> Vec<Task>;

    /// Each source's index with each of its tasks, as steps will give them.
    fn sources_and_tasks(&self) -> Vec<(Option<usize>, Task)>;

    fn epoch_rows(&self) -> u64;

    fn epoch_steps(&self) -> u64;

    /// Fails if the files are no longer those that the run started with.
    fn require_unchanged(&self) -> Result<()>;

    /// Warns of each source that none of a finished run's `steps` drew from.
    fn warn_of_missed_sources(&self, steps: u64);
}

/// One source of held-out examples.
pub(crate) trait HeldOut {
    /// The tasks that it has labels for.
    fn tasks(&self) -> Vec<Task>;

    fn rows(&self) -> u64;

    /// This rank's part of one pass, `size` rows at a time, with the targets of `tasks`. Every rank
    /// gets as many batches, of which the last may be empty.
    fn batches(&self, tasks: Vec<Task>, size: usize, ranks: &Ranks) -> Result<Stream<Batch>>;

    /// Fails if the files are no longer those that were opened.
    fn require_unchanged(&self) -> Result<()>;
}
