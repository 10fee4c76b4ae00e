//! Changes of course that a command asks of a run under way: an early finish, and a lower rate after a
//! divergence. The state records them, so the same command again does not repeat them.

use toolkit::console::{self, count};

use crate::state::State;

/// `--finish-in` and `--recovery-learning-rate`.
#[derive(Clone, Copy, Default)]
pub struct SteeringRequest {
    pub finish_in: Option<u64>,
    pub recovery_learning_rate: Option<f64>,
}

impl SteeringRequest {
    /// Whether the run in `state` has yet to take this rate.
    pub(crate) fn has_new_rate_for(self, state: &State) -> bool {
        self.recovery_learning_rate.is_some()
            && self.recovery_learning_rate != state.steering.recovery_learning_rate
    }

    fn new_finish_for(self, state: &State) -> Option<u64> {
        self.finish_in
            .filter(|&steps| state.steering.finish.is_none_or(|finish| finish.steps != steps))
    }

    /// Changes the course of a run that has steps left.
    pub(crate) fn steer(self, state: &mut State) {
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
            state.finish_in(steps);
        }
    }

    pub(crate) fn warn_if_too_late(self, ended: &State) {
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
