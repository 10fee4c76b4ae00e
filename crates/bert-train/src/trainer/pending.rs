//! Steps that a GPU may still be working on. Reading a step's loss waits for it, so the trainer
//! runs ahead and reads several at once.

use std::time::Instant;

use bert_kernels::Tensor;

use super::gradients::Losses;
use crate::examples::LocalBatch;

const MOST_STEPS: usize = 100;

/// A step whose losses have not been read.
pub(super) struct Step {
    /// The step's number, from 1.
    pub number: u64,
    pub batch: LocalBatch,
    pub losses: Losses,
    pub(crate) grad_norm: Tensor<2>,
    pub learning_rate: f64,
}

pub(super) struct Pending {
    steps: Vec<Step>,
    may_run_ahead: bool,
    /// How many steps may be pending: about a second's worth, so that progress shows and a signal
    /// is answered soon.
    limit: usize,
    emptied: Instant,
}

impl Pending {
    pub(super) fn new(may_run_ahead: bool) -> Self {
        Self { steps: Vec::new(), may_run_ahead, limit: 1, emptied: Instant::now() }
    }

    /// Queues `step`, and returns whether it is time to read the pending losses.
    pub(super) fn push(&mut self, step: Step) -> bool {
        self.steps.push(step);
        self.steps.len() >= self.limit
    }

    pub(super) fn take(&mut self) -> Vec<Step> {
        std::mem::take(&mut self.steps)
    }

    /// Notes that the device has finished the `count` steps that were taken.
    pub(super) fn finished(&mut self, count: usize) {
        if self.may_run_ahead && count > 0 {
            let in_a_second = count as f64 / self.emptied.elapsed().as_secs_f64();
            self.limit = (in_a_second as usize).min(MOST_STEPS);
            self.emptied = Instant::now();
        }
    }
}
