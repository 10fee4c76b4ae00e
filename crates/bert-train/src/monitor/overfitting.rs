//! Notices a held-out loss that rises.

use std::collections::BTreeSet;

use toolkit::advice::same_command;
use toolkit::console::{count, warn};

use crate::state::State;

/// A rise that is smaller than this may be noise.
const MARGIN: f64 = 1.01;
const RISING_EVALUATIONS: usize = 3;

/// If the loss at `step` is clearly above the best: the best step, and the two losses.
fn better_than(state: &State, step: u64) -> Option<(u64, f64, f64)> {
    let loss_at = |step| state.evaluation_at(step).map(|eval| eval.validation_loss);
    let best = state.best_step(|_| true)?;
    let (lowest, loss) = (loss_at(best)?, loss_at(step)?);
    (loss > MARGIN * lowest).then_some((best, lowest, loss))
}

/// A warning, if the last few evaluations have all stayed above the best and the latest is their worst.
pub(crate) fn rise(state: &State) -> Option<String> {
    let (best, lowest, loss) = better_than(state, state.global_step)?;
    let since = Vec::from_iter(state.evaluations().filter(|(step, _)| *step > best));
    let is_rising = since.len() >= RISING_EVALUATIONS
        && since.iter().rev().take(RISING_EVALUATIONS).all(|(_, own)| own.validation_loss <= loss);
    is_rising.then(|| {
        format!(
            "the held-out loss has risen from {lowest:.3} at step {} to {loss:.3}. If the training \
             loss still falls, the model is learning its text by heart: get more text, or stop it \
             and add --early-stopping-patience {RISING_EVALUATIONS} to {}",
            count(best),
            same_command()
        )
    })
}

/// Warns if the finished model is worse than it once was. `saved` are the steps
/// that have a checkpoint.
pub(crate) fn warn_if_past_best(state: &State, saved: &BTreeSet<u64>) {
    let Some(step) = state.exported_step else { return };
    if let Some((best, lowest, loss)) = better_than(state, step) {
        let remedy = if best == 0 {
            "Training has made it worse: try a lower --learning-rate, or fewer epochs"
        } else if saved.contains(&best) {
            &format!("To export those weights, add --load-best-model-at-end to {}", same_command())
        } else {
            "Those weights were not saved: a run in another --output-dir keeps them with \
             --early-stopping-patience 3"
        };
        warn(format_args!(
            "the exported model's held-out loss is {loss:.3}, and it was {lowest:.3} at step {}. {remedy}",
            count(best)
        ));
    }
}
