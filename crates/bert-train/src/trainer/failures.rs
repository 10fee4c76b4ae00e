//! How the loop handles a run that diverges, is interrupted, or has its data changed under it.

use std::collections::BTreeSet;

use bert_infer::recovery::Recovery;
use bert_infer::{Precision, not_finite, require_finite};
use toolkit::advice::same_command;
use toolkit::{Error, Result, console};

use super::Trainer;
use super::saving::Output;
use crate::checkpoint::resume::is_good;
use crate::objective::predict;
use crate::totals::Totals;

/// So many steps halve any loss scale to below 1, so the scale is not to blame for a further overflow.
const MOST_SKIPPED_IN_A_ROW: u32 = 50;

impl Trainer<'_> {
    /// In fp16 a norm that is not finite only means that the device skipped the step.
    pub(crate) fn take_in_grad_norm(&mut self, step: u64, grad_norm: f32) {
        let is_skipped = !grad_norm.is_finite() && self.state.precision == Some(Precision::Fp16);
        self.skipped_in_a_row = if is_skipped { self.skipped_in_a_row + 1 } else { 0 };
        if !is_skipped || self.skipped_in_a_row > MOST_SKIPPED_IN_A_ROW {
            self.grad_norm = grad_norm.into();
            return;
        }
        self.state.skipped_steps += 1;
        if self.state.skipped_steps == 1 {
            console::note(format_args!(
                "step {}: skipped, since its gradients overflowed in fp16; that is how the loss scale finds its level",
                console::count(step)
            ));
        }
    }

    /// Fails if `step`'s loss or gradient is not finite, and notes whether its loss shows divergence.
    pub(crate) fn watch_for_divergence(&mut self, step: u64, totals: &Totals) -> Result<()> {
        let loss = totals.overall_loss(&self.objectives).unwrap_or(0.0);
        if !(loss + self.grad_norm).is_finite() {
            self.diverged_at = self.state.diverging_since.or(Some(step));
            let mut cause = format!("the loss or its gradient is not finite at step {step}");
            if self.state.precision == Some(Precision::Fp16) {
                cause += "; if the model's values only outgrew fp16, --precision f32 goes on";
            }
            return Err(self.job.ranks.together(Error::new(cause)));
        }
        let since = self.state.diverging_since.unwrap_or(step);
        self.state.diverging_since = totals.has_diverged().then_some(since);
        Ok(())
    }

    /// If `error` is a divergence, sets the checkpoints since its start aside and says how to go on.
    pub(crate) fn with_way_to_recover(&self, error: Error) -> Error {
        let (Some(first_bad), Some(Output { store, .. })) = (self.diverged_at, &self.output) else {
            return error;
        };
        let set_aside = |saved: BTreeSet<u64>| {
            let (good, bad): (Vec<_>, Vec<_>) =
                saved.iter().partition(|&&step| is_good(step, first_bad));
            bad.into_iter().rev().try_for_each(|step| store.set_aside(step))?;
            Ok(good.last().copied())
        };
        let start = match store.steps().and_then(set_aside) {
            Ok(Some(good)) => format!("checkpoint-{good} is the last good one. To go on from it"),
            Ok(None) => "no checkpoint is from before that. To start again".into(),
            Err(other) => return other,
        };
        let rate = self.state.peak_learning_rate() / 3.0;
        error.help(format!(
            "{start} at a third of the rate, add --recovery-learning-rate {rate:.1e} (or \
             `recover={rate:.1e}`) to {}",
            same_command()
        ))
    }

    /// Whether older checkpoints must stay, since the newest one's weights may be of no use.
    pub(crate) fn needs_old_checkpoints(&self) -> bool {
        let Some(step) = self.state.diverging_since else { return false };
        // A sweep does not go back, since it has its other rates.
        if !self.is_in_sweep {
            console::warn(format_args!(
                "the loss has been far worse than guessing since step {step}, so --save-total-limit \
                 deletes nothing. To go back, stop the run and add a lower \
                 --recovery-learning-rate to {}",
                same_command()
            ));
        }
        true
    }

    /// No further step will show whether the last update went wrong, so one more batch is tried.
    pub(crate) fn require_sound_last_update(&mut self) -> Result<()> {
        let next = self.next_batch()?;
        let predictions =
            next.micro_batches.first().map(|pass| predict(&self.model, pass, &next.objectives));
        let losses = predictions.iter().flatten().flatten().map(|prediction| prediction.loss);
        self.require_finite_outputs(losses)
    }

    /// Fails on every rank if the weights, as the last step left them, gave any such outputs.
    pub(crate) fn require_finite_outputs(
        &mut self,
        outputs: impl IntoIterator<Item = f32>,
    ) -> Result<()> {
        if !self.job.ranks.any(require_finite(outputs).is_err()) {
            return Ok(());
        }
        // Before the first step no rate is to blame.
        let step = self.state.global_step;
        self.diverged_at = self.state.diverging_since.or((step > 0).then_some(step + 1));
        Err(self.job.ranks.together(not_finite()))
    }

    /// If a rank could not `read` its data, as when that has changed, the steps so far are sound
    /// and are saved. The run resumes once the data is restored.
    pub(crate) fn save_if_failed<T>(&mut self, read: Result<T>) -> Result<T> {
        if !self.job.ranks.any(read.is_err()) || self.state.global_step == 0 {
            return read;
        }
        self.save()?;
        // A rank that fails ends all the others, so it waits here until rank 0 has written.
        self.job.ranks.barrier();
        read.map_err(|error| self.with_saved_step(error))
    }

    pub(crate) fn with_saved_step(&self, error: Error) -> Error {
        error.map_help(|help| format!("step {} is saved; {help}", self.state.global_step))
    }

    pub(crate) fn interruption(&self) -> Error {
        let step = self.state.global_step;
        let again = format!("to go on, run {} again", same_command());
        let resumes = Recovery::installed().resumes;
        let help = match (resumes, self.is_in_sweep) {
            (false, _) => "no run is kept; with --output-dir, a stopped comparison resumes".into(),
            (true, true) => again,
            (true, false) => {
                format!("{again}; to end sooner, add --finish-in STEPS (or `finish=STEPS`)")
            }
        };
        let saved = if step > 0 && resumes { ", which is saved" } else { "" };
        self.job
            .ranks
            .together(Error::interruption(format!("interrupted at step {step}{saved}")).help(help))
    }
}
