//! What the loop measures between steps: the training loss, and evaluations.

use std::sync::atomic::Ordering;
use std::time::Instant;

use toolkit::{Result, console};

use super::pending::Step;
use super::saving::Output;
use super::{Trainer, gradients};
use crate::evaluation::{Evaluation, evaluate};
use crate::host_memory::resident;
use crate::record::{Measured, Record};

impl Trainer<'_> {
    /// Waits for the pending steps and adds up their losses. Nothing is evaluated, saved or
    /// deleted before this has found them finite.
    pub(crate) fn read_pending_steps(&mut self) -> Result<()> {
        let steps = self.pending.take();
        for Step { number, batch, losses, grad_norm, learning_rate } in &steps {
            let started = Instant::now();
            let totals = gradients::read_losses(batch, losses, &self.model, self.job.ranks);
            let grad_norm = self.backend.values(grad_norm)[0];
            self.timing.stepping += started.elapsed();
            self.take_in_grad_norm(*number, grad_norm);
            self.watch_for_divergence(*number, &totals)?;
            self.state.unlogged.add(&totals);
            if let Some(Output { monitor, .. }) = &mut self.output {
                self.task.observe_step(&totals.primary(&self.objectives), *learning_rate);
                let memory = || self.backend.reserved_memory().unwrap_or_else(resident);
                monitor.step(&self.state, &totals, self.timing.tokens_per_second(), memory);
            }
        }
        if !steps.is_empty() {
            self.state.loss_scale = self.gradients.loss_scale().map(Into::into);
        }
        self.pending.finished(steps.len());
        Ok(())
    }

    pub(crate) fn log_training_loss(&mut self, learning_rate: f64) -> Result<()> {
        self.read_pending_steps()?;
        if self.state.unlogged.overall_loss(&self.objectives).is_none() {
            return Ok(());
        }
        let totals = std::mem::take(&mut self.state.unlogged);
        self.log(Measured::Training {
            loss: totals.reported_loss(&self.objectives),
            unigram_loss: totals.primary(&self.objectives).mean_baseline_loss(),
            grad_norm: self.grad_norm,
            learning_rate,
            tasks: totals.results(&self.objectives),
        })
    }

    /// Evaluates and logs. An interrupted evaluation is not logged.
    pub(crate) fn evaluate(&mut self) -> Result<()> {
        self.read_pending_steps()?;
        let step = self.state.global_step;
        if self.task.held_out().is_empty() || self.state.evaluation_at(step).is_some() {
            return Ok(());
        }
        let unchanged =
            self.task.held_out().iter().try_for_each(|source| source.require_unchanged());
        self.save_if_failed(unchanged)?;
        let interrupted = self.interrupted.clone();
        let should_stop = || interrupted.load(Ordering::Relaxed);
        let mut measured = self.measure(should_stop);
        // Several ranks cannot save here, since the others may be waiting inside the evaluation.
        if self.job.ranks.count == 1 {
            measured = self.save_if_failed(measured);
        }
        let Some(evaluation) = measured? else { return Ok(()) };
        self.require_finite_outputs([evaluation.validation_loss as f32])?;
        if !self.is_over() {
            for line in evaluation.brief_lines() {
                console::note(format_args!("step {}: {line}", console::count(step)));
            }
        }
        self.log(Measured::Evaluation(evaluation))?;
        let patience = self.job.execution().early_stopping_patience;
        self.is_out_of_patience = self.state.is_out_of_patience(patience);
        Ok(())
    }

    /// Evaluates the model. `None` if `should_stop` ended that early.
    pub(crate) fn measure(&self, should_stop: impl Fn() -> bool) -> Result<Option<Evaluation>> {
        let held_out = self.task.held_out();
        self.job.hardware.scoring(&self.model, |model| {
            evaluate(model, &held_out, self.eval_batch_size, self.job.ranks, should_stop)
        })
    }

    fn log(&mut self, measured: Measured) -> Result<()> {
        let tokens = self.state.manifest.counts.tokens;
        let record = Record { step: self.state.global_step, epoch: self.epoch(), tokens, measured };
        self.state.log_history.push(record.clone());
        if let Some(Output { monitor, history, .. }) = &mut self.output {
            history.append(&record)?;
            monitor.record(&record, &self.state)?;
        }
        Ok(())
    }
}
