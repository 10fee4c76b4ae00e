//! Changes of course in a run that is under way: an early finish, and a lower rate after a
//! divergence. The state records them, so the same command again does not repeat them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::{self, count};

use super::finish::Finish;
use super::state::State;

/// What the command asks for.
#[derive(Clone, Copy, Default)]
pub(crate) struct SteeringFlags {
    pub(super) finish_in: Option<u64>,
    pub(super) recovery_learning_rate: Option<f64>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct Steering {
    /// From `--finish-in`. It takes the place of `length` and of the schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) finish: Option<Finish>,
    /// The peak rate since the run recovered, in place of `learning_rate`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) recovery_learning_rate: Option<f64>,
}

impl SteeringFlags {
    /// Whether the run in `state` has yet to take this rate.
    pub(super) fn has_new_rate_for(self, state: &State) -> bool {
        self.recovery_learning_rate.is_some()
            && self.recovery_learning_rate != state.steering.recovery_learning_rate
    }

    fn new_finish_for(self, state: &State) -> Option<u64> {
        self.finish_in.filter(|&steps| state.steering.finish.is_none_or(|own| own.steps != steps))
    }

    /// Changes the course of a run that has steps left.
    pub(super) fn steer(self, state: &mut State) {
        if let Some(rate) = self.recovery_learning_rate {
            state.steering.recovery_learning_rate = Some(rate);
        }
        if let Some(steps) = self.new_finish_for(state) {
            let from_step = state.global_step;
            let (done, total) = state.length.position(from_step, state.seconds.unwrap_or(0.0));
            let steps_left = from_step as f64 * (total - done) / done;
            if steps as f64 > steps_left.round() {
                console::warn(format_args!(
                    "--finish-in makes the run longer: as planned, it has about {} steps left",
                    count(steps_left.round() as u64)
                ));
            }
            state.steering.finish = Some(Finish::new(state, steps));
        }
    }

    pub(super) fn warn_if_too_late(self, ended: &State) {
        for (flag, is_new) in [
            ("finish-in", self.new_finish_for(ended).is_some()),
            ("recovery-learning-rate", self.has_new_rate_for(ended)),
        ] {
            if is_new {
                console::warn(format_args!("--{flag} has no effect: the run has ended"));
            }
        }
    }
}

impl Steering {
    /// A sentence for each change of course.
    pub(super) fn describe(self) -> Vec<String> {
        let rate =
            self.recovery_learning_rate.map(|rate| format!("the peak rate is changed to {rate:e}"));
        let finish = self.finish.map(|finish| {
            let [from, to] = [finish.from_step, finish.last_step()].map(count);
            let course = if finish.rises() { "rising and then falling" } else { "falling" };
            format!("the run ends at step {to}, with the rate {course} from step {from}")
        });
        rate.into_iter().chain(finish).collect()
    }
}
