//! Where a run's time goes.

use std::time::Duration;

/// This process's steps, without evaluation and saving.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    pub tokens: u64,
    pub(crate) stepping: Duration,
    /// The parts of `stepping` in which no batch was ready, in which a teacher ran, and in which the ranks talked.
    pub waiting: Duration,
    pub teaching: Duration,
    pub exchanging: Duration,
    pub gradient_bytes: u64,
}

impl Timing {
    pub fn tokens_per_second(&self) -> f64 {
        self.tokens as f64 / self.stepping.as_secs_f64().max(1e-9)
    }

    pub fn share(&self, part: Duration) -> f64 {
        part.as_secs_f64() / self.stepping.as_secs_f64().max(1e-9)
    }
}
