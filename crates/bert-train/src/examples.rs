//! What the training loop and an evaluation need of their data, wherever it is stored.

use std::sync::Arc;
use std::time::Duration;

use bert_infer::MicroBatch;
use toolkit::Result;
use toolkit::random::Random;

use crate::distributed::Ranks;
use crate::objective::{Label, Objective};

/// Keeps dropout's random numbers apart from others with the same seed.
const DROPOUT_STREAM: u64 = u64::from_le_bytes(*b"dropout ");

/// The generator of dropout masks for the row at index `position` in the run's stream.
pub fn dropout_random(seed: u64, position: u64) -> Random {
    Random::new(&[seed, DROPOUT_STREAM, position])
}

/// How far a run has come. Both counts are stored, and the loop never derives one from the other, so
/// a step's size, its rows' length and their labels may all be functions of this.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub steps: u64,
    /// The rows trained on so far, over all ranks.
    pub rows: u64,
}

/// One rank's part of a step.
pub struct LocalBatch {
    /// The index of the source, such as a folder of shards, unless the step mixes several.
    pub source: Option<usize>,
    /// The objectives that this step's rows have labels for, the same on every rank.
    pub objectives: Vec<Arc<dyn Objective>>,
    pub rows: usize,
    /// Each has the targets of `objectives`, in that order.
    pub micro_batches: Vec<MicroBatch<Label>>,
    /// The time that a teacher took to label them.
    pub teaching: Duration,
}

pub type Stream<T> = Box<dyn Iterator<Item = Result<T>>>;

/// The rows to train on. Their order and all their randomness are functions of the position, so
/// resuming is a seek.
pub trait Examples {
    /// The steps that follow `position`, without end.
    fn steps_after(&self, position: Position) -> Stream<LocalBatch>;

    /// The objectives that are trained, in the order in which their losses are added.
    fn objectives(&self) -> Vec<Arc<dyn Objective>>;

    /// Each source with each of its objectives, as steps will give them, for the columns of the logs.
    fn logged_losses(&self) -> Vec<(Option<usize>, Arc<dyn Objective>)> {
        self.objectives().into_iter().map(|objective| (Some(0), objective)).collect()
    }

    fn epoch_rows(&self) -> u64;

    fn epoch_steps(&self) -> u64;

    /// The bytes on the disk in which a teacher's labels are kept after the first epoch, if they are.
    fn cached_bytes(&self) -> Option<u64> {
        None
    }

    /// Fails if files that are read as the run goes are no longer those that it started with.
    fn require_unchanged(&self) -> Result<()> {
        Ok(())
    }

    /// Warns of each source that none of a finished run's `steps` drew from.
    fn warn_of_missed_sources(&self, _steps: u64) {}
}

/// One source of held-out rows.
pub trait HeldOut {
    /// The objectives that this source has labels for.
    fn objectives(&self) -> Vec<Arc<dyn Objective>>;

    fn rows(&self) -> u64;

    /// The most tokens in a row.
    fn max_length(&self) -> usize;

    /// This rank's part of one pass, `size` rows at a time, with the targets of `objectives`. Every
    /// rank gets as many batches, of which the last may be empty.
    fn batches(
        &self,
        objectives: Vec<Arc<dyn Objective>>,
        size: usize,
        ranks: &Ranks,
    ) -> Result<Stream<MicroBatch<Label>>>;

    /// Fails if the files are no longer those that were opened.
    fn require_unchanged(&self) -> Result<()>;
}
