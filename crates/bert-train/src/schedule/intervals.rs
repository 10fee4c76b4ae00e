//! How often a run logs, evaluates and saves.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Length, MAX_STEPS};

/// An interval as a flag gives it.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Every {
    Steps(u64),
    /// A share of the run.
    Share(f64),
}

impl Every {
    /// As in Transformers, a number below 1 is a share.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        match text.parse::<f64>() {
            Ok(share) if share > 0.0 && share < 1.0 => Ok(Self::Share(share)),
            Ok(steps) if steps.fract() == 0.0 && (1.0..=MAX_STEPS as f64).contains(&steps) => {
                Ok(Self::Steps(steps as u64))
            }
            _ => Err("expected a whole number of steps from 1, or a share of the run such as 0.1"),
        }
    }

    pub(crate) fn in_run(self, length: Length) -> Interval {
        match self {
            Self::Steps(steps) => Interval::Steps(steps.max(1)),
            Self::Share(share) => Interval::share_of(length, share, 1),
        }
    }
}

/// An interval in one run.
#[derive(Clone, Copy)]
pub(crate) enum Interval {
    /// At each multiple of this number.
    Steps(u64),
    /// Under `--max-time`: once both have passed.
    Time { seconds: f64, min_steps: u64 },
}

impl Interval {
    pub(crate) fn share_of(length: Length, share: f64, min_steps: u64) -> Self {
        match length {
            Length::MaxSteps(steps) => {
                Self::Steps(((share * steps as f64).ceil() as u64).max(min_steps))
            }
            Length::MaxSeconds(seconds) => Self::Time { seconds: share * seconds, min_steps },
        }
    }

    /// A hundred points for the plot, and more in a long run.
    pub(crate) fn for_logging(length: Length) -> Self {
        match Self::share_of(length, 0.01, 1) {
            Self::Steps(steps) => Self::Steps(steps.min(500)),
            Self::Time { seconds, min_steps } => {
                Self::Time { seconds: seconds.min(60.0), min_steps }
            }
        }
    }

    /// Twenty evaluations, or as many as take about a twentieth of the time. The held-out rows would
    /// fill `held_out_steps` steps, and evaluating a row costs about a third of training on it.
    pub(crate) fn for_evaluation(length: Length, held_out_steps: f64) -> Self {
        Self::share_of(length, 0.05, (6.0 * held_out_steps).ceil() as u64)
    }

    /// Ten checkpoints, unless the run is short.
    pub(crate) fn for_saving(length: Length) -> Self {
        Self::share_of(length, 0.1, 500)
    }

    /// How often it comes up before the last step of a run.
    pub(crate) fn count_in(self, steps: u64, run_seconds: f64) -> u64 {
        let steps = steps.saturating_sub(1);
        match self {
            Self::Steps(interval) => steps / interval,
            Self::Time { seconds, min_steps } => {
                let by_time = (run_seconds / seconds).ceil() as u64;
                by_time.saturating_sub(1).min(steps / min_steps.max(1))
            }
        }
    }
}

/// Tells the loop when an interval is up.
pub(crate) struct Timer {
    interval: Interval,
    /// The step and the seconds at which it was last up, or at which this process began.
    last: (u64, f64),
}

impl Timer {
    pub(crate) fn new(interval: Interval, step: u64, seconds: f64) -> Self {
        Self { interval, last: (step, seconds) }
    }

    /// Call it once for each step.
    pub(crate) fn is_up(&mut self, step: u64, now: f64) -> bool {
        match self.interval {
            Interval::Steps(steps) => step > 0 && step.is_multiple_of(steps),
            Interval::Time { seconds, min_steps } => {
                let (last_step, then) = self.last;
                let has_come = (now / seconds).floor() > (then / seconds).floor();
                let is_up = has_come && step - last_step >= min_steps;
                if is_up {
                    self.last = (step, now);
                }
                is_up
            }
        }
    }
}
