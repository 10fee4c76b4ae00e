//! Where a run's time goes.

use std::time::Duration;

/// This process's steps, without evaluation and saving.
#[derive(Clone, Copy, Default)]
pub(super) struct Timing {
    pub(super) tokens: u64,
    pub(super) stepping: Duration,
    /// The parts of `stepping` in which no batch was ready, and in which the ranks talked.
    pub(super) waiting: Duration,
    pub(super) exchanging: Duration,
    pub(super) gradient_bytes: u64,
}

impl Timing {
    pub(super) fn tokens_per_second(&self) -> f64 {
        self.tokens as f64 / self.stepping.as_secs_f64().max(1e-9)
    }

    pub(super) fn share(&self, part: Duration) -> f64 {
        part.as_secs_f64() / self.stepping.as_secs_f64().max(1e-9)
    }
}
