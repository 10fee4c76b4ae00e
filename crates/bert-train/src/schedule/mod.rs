//! The length of a run, and the learning rate as a function of how far it has come.

pub(crate) mod finish;
pub(crate) mod intervals;

use std::f64::consts::PI;
use std::fmt;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const MAX_STEPS: u64 = 1 << 40;
/// The share of the run over which `warmup-stable-decay` decays.
const DECAY_SHARE: f64 = 0.4;

/// The course of the learning rate.
#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Scheduler {
    /// Warm up, then fall in a line to 0
    Linear,
    /// Warm up, then fall along half a cosine to 0
    Cosine,
    /// The peak rate throughout, without warmup
    Constant,
    /// Warm up, then stay
    #[value(alias = "constant_with_warmup")]
    ConstantWithWarmup,
    /// Warm up, stay, and fall in a line to 0 over the last 40%
    #[value(aliases = ["warmup_stable_decay", "wsd"])]
    WarmupStableDecay,
}

/// How long a run is.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Length {
    MaxSteps(u64),
    MaxSeconds(f64),
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::MaxSteps(steps) => write!(f, "{} steps", toolkit::console::count(steps)),
            Self::MaxSeconds(seconds) => write!(f, "{seconds} s"),
        }
    }
}

impl Length {
    /// How much of the run is done, and how much there is, in steps or in seconds.
    pub fn position(self, steps: u64, seconds: f64) -> (f64, f64) {
        match self {
            Self::MaxSteps(total) => (steps as f64, total as f64),
            Self::MaxSeconds(total) => (seconds, total),
        }
    }
}

/// How long the rate rises.
#[derive(Clone, Copy)]
pub enum Warmup {
    Steps(u64),
    /// A share of the run.
    Ratio(f64),
}

#[derive(Clone, Copy)]
pub struct Schedule {
    pub shape: Scheduler,
    pub warmup: Warmup,
    pub length: Length,
}

impl Schedule {
    /// How long the rate rises, in the unit of the length. Under `--max-time`, a number of steps is
    /// turned into seconds at the pace so far.
    pub(crate) fn warmup_length(&self, steps: u64, seconds: f64) -> f64 {
        let (_, total) = self.length.position(steps, seconds);
        match (self.warmup, self.length) {
            _ if self.shape == Scheduler::Constant => 0.0,
            (Warmup::Steps(warmup), Length::MaxSteps(_)) => warmup as f64,
            (Warmup::Steps(warmup), Length::MaxSeconds(_)) if steps == 0 => warmup as f64,
            (Warmup::Steps(warmup), Length::MaxSeconds(_)) => {
                warmup as f64 * seconds / steps as f64
            }
            (Warmup::Ratio(ratio), Length::MaxSteps(_)) => (ratio * total).ceil(),
            (Warmup::Ratio(ratio), Length::MaxSeconds(_)) => ratio * total,
        }
    }

    pub(crate) fn is_warming_up(&self, steps: u64, seconds: f64) -> bool {
        self.length.position(steps, seconds).0 < self.warmup_length(steps, seconds)
    }

    /// The share of the peak rate for the step that follows `steps` finished ones. As in
    /// Transformers, a warmup starts at 0.
    pub(crate) fn share_of_peak(&self, steps: u64, seconds: f64) -> f64 {
        let (done, total) = self.length.position(steps, seconds);
        let warmup = self.warmup_length(steps, seconds);
        let left = |span: f64| ((total - done) / span.max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
        match self.shape {
            Scheduler::Constant => 1.0,
            _ if done < warmup => done / warmup,
            Scheduler::ConstantWithWarmup => 1.0,
            Scheduler::Linear => left(total - warmup),
            Scheduler::Cosine => 0.5 * (1.0 - (PI * left(total - warmup)).cos()),
            Scheduler::WarmupStableDecay => left((DECAY_SHARE * total).min(total - warmup)),
        }
    }
}
