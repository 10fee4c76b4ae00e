//! How the loop meets a run that diverges, is interrupted, or has its data changed under it.

use toolkit::{Error, Result, console};

use super::Trainer;
use crate::evaluate::require_finite;
use crate::examples::HeldOut;
use crate::totals::Totals;

impl Trainer<'_> {
    /// Fails if `step`'s loss or gradient is not finite, and notes whether its loss shows divergence.
    pub(super) fn watch_for_divergence(&mut self, step: u64, totals: &Totals) -> Result<()> {
        let loss = totals.overall_loss(&self.tasks).unwrap_or(0.0);
        if !(loss + self.grad_norm).is_finite() {
            self.has_diverged = true;
            return Err(self.job.ranks.together(self.divergence(step)));
        }
        let since = self.state.blown_up_at.unwrap_or(step);
        self.state.blown_up_at = totals.has_diverged().then_some(since);
        Ok(())
    }

    fn divergence(&self, step: u64) -> Error {
        // The weights that the first bad step used may be the fault, even if they were saved.
        let first_bad = self.state.blown_up_at.unwrap_or(step);
        let saved = self.output.as_ref().and_then(|output| output.store.steps().ok());
        let good =
            saved.unwrap_or_default().into_iter().filter(|&saved| saved + 1 < first_bad).max();
        let mut cause = format!("the loss or its gradient is not finite at step {step}");
        if let Some(good) = good {
            cause += &format!("; checkpoint-{good} is the last good one");
        }
        Error::new(cause).help("start a new run with a lower --learning-rate; --model-name-or-path can be a good checkpoint")
    }

    /// Whether older checkpoints must stay, since the newest one's weights may be of no use.
    pub(super) fn needs_old_checkpoints(&self) -> bool {
        let Some(step) = self.state.blown_up_at else { return false };
        console::warn(format_args!(
            "the loss has been far worse than guessing since step {step}, so --save-total-limit \
             deletes nothing"
        ));
        true
    }

    /// No further step will show whether the last update went wrong, so one more batch is tried.
    pub(super) fn require_sound_last_update(&mut self) -> Result<()> {
        let next = self.next_batch()?;
        let Some(batch) = next.micro_batches.first() else { return Ok(()) };
        let predictions = self.trainee.model.predict(batch);
        require_finite(predictions.iter().flatten().map(|prediction| prediction.loss))
            .inspect_err(|_| self.has_diverged = true)
    }

    /// If held-out data has changed, the steps so far are sound, and go on once it is restored.
    pub(super) fn require_unchanged_or_save(&mut self, held_out: &[&dyn HeldOut]) -> Result<()> {
        let unchanged = held_out.iter().try_for_each(|source| source.require_unchanged());
        if self.job.ranks.any(unchanged.is_err()) && self.state.global_step > 0 {
            self.save()?;
        }
        unchanged
    }

    pub(super) fn interruption(&self) -> Error {
        let step = self.state.global_step;
        let saved = if step > 0 { ", which is saved" } else { "" };
        let help = if self.job.options.overwrite_output_dir {
            "to go on, run it again without --overwrite-output-dir (or `overwrite=1`)"
        } else {
            "to go on, run the same command again"
        };
        self.job.ranks.together(Error::new(format!("interrupted at step {step}{saved}")).help(help))
    }
}
