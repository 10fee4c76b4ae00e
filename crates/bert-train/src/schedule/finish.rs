//! The learning rate over the last stretch of a run that `--finish-in` ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::{self, count};

use super::{Length, Schedule, Scheduler, Warmup};

/// A `--warmup-steps` that suited the long plan may be longer than the whole shortened run.
const MAX_WARMUP_SHARE: f64 = 0.1;

/// A last stretch, over which the rate falls to 0: in a line, unless it has to rise first.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finish {
    pub(crate) from_step: u64,
    pub steps: u64,
    /// The rate at its start, as a share of the peak.
    share: f64,
    /// Only if that rate is too low for the steps that are left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rise: Option<Rise>,
}

/// The rate rises in a line until it meets a schedule that ends with the run, and then follows that.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Rise {
    /// The steps that the line takes from 0 to the peak.
    warmup_steps: u64,
    shape: Scheduler,
    /// The step at which that schedule starts.
    first_step: u64,
}

impl Finish {
    /// A last stretch of `steps` after `from_step`, in a run that followed `plan`. Its rate stands at `share`
    /// of the peak.
    pub fn new(
        plan: Schedule,
        from_step: u64,
        steps: u64,
        share: f64,
        is_warming_up: bool,
    ) -> Self {
        let last_step = from_step + steps;
        let warmup = Schedule { length: Length::MaxSteps(last_step), ..plan }.warmup_length(0, 0.0);
        if is_warming_up {
            console::warn(format_args!(
                "the run is still warming up, so its {} steps at a low rate count for little; the \
                 last {} get a schedule of their own",
                count(from_step),
                count(steps)
            ));
        }
        let rise = Rise {
            warmup_steps: warmup.min(MAX_WARMUP_SHARE * last_step as f64).ceil().max(1.0) as u64,
            shape: match plan.shape {
                Scheduler::Constant | Scheduler::ConstantWithWarmup => Scheduler::WarmupStableDecay,
                decaying => decaying,
            },
            first_step: if is_warming_up { from_step } else { 0 },
        };
        // After the warmup, the rate is too low only if the run was to end sooner than it now does.
        let is_too_low = share < rise.scheduled_share(from_step, last_step);
        Self { from_step, steps, share, rise: is_too_low.then_some(rise) }
    }

    pub(crate) fn last_step(self) -> u64 {
        self.from_step + self.steps
    }

    pub(crate) fn rises(self) -> bool {
        self.rise.is_some()
    }

    /// The share of the peak rate for the step that follows `steps` finished ones.
    pub(crate) fn share_after(self, steps: u64) -> f64 {
        match self.rise {
            Some(rise) => {
                self.rising_share(rise, steps).min(rise.scheduled_share(steps, self.last_step()))
            }
            None => self.share * self.last_step().saturating_sub(steps) as f64 / self.steps as f64,
        }
    }

    /// Whether the rate is still on its way up after so many `steps`. `None` if it only falls.
    pub(crate) fn is_rising_after(self, steps: u64) -> Option<bool> {
        self.rise.map(|rise| {
            self.rising_share(rise, steps) < rise.scheduled_share(steps, self.last_step())
        })
    }

    fn rising_share(self, rise: Rise, steps: u64) -> f64 {
        self.share + steps.saturating_sub(self.from_step) as f64 / rise.warmup_steps as f64
    }
}

impl Rise {
    fn scheduled_share(self, steps: u64, last_step: u64) -> f64 {
        let length = Length::MaxSteps(last_step.saturating_sub(self.first_step));
        let schedule = Schedule { shape: self.shape, warmup: Warmup::Steps(0), length };
        schedule.share_of_peak(steps.saturating_sub(self.first_step), 0.0)
    }
}
