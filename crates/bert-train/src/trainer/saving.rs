//! When the loop writes to the output folder: checkpoints, their deletion, and the finished model.

use std::time::Instant;

use bert_model::Model;
use toolkit::advice::same_command;
use toolkit::{Digest, Error, Result, console};

use super::Trainer;
use super::timing::Timing;
use crate::checkpoint::history;
use crate::checkpoint::history::History;
use crate::checkpoint::store::{SavedModel, Store};
use crate::job::Job;
use crate::monitor::Monitor;
use crate::monitor::overfitting::warn_if_past_best;
use crate::state::State;
use crate::task::Task;

/// The output folder, and the logs in it.
pub(crate) struct Output {
    pub store: Store,
    pub monitor: Monitor,
    pub(crate) history: History,
}

impl Output {
    /// Rolls the folder and the logs back to `state`'s step, and prints the run's summary.
    pub(crate) fn open(
        mut store: Store,
        job: &Job,
        task: &dyn Task,
        model: &Model,
        state: &State,
    ) -> Result<Self> {
        store.cut_back_to(state, job.overwrite)?;
        let history = History::create(store.output.reserve(history::FILE)?, &state.log_history)?;
        task.summarize(job, model);
        for change in state.steering.describe() {
            console::note(format_args!("       {change}"));
        }
        if state.global_step == 0 {
            for advice in task.advice(job) {
                console::note(format_args!("advice: {advice}"));
            }
        }
        let monitor = Monitor::start(task, state, &mut store.output)?;
        Ok(Self { store, monitor, history })
    }
}

impl Trainer<'_> {
    /// Saves a checkpoint if one is due, and returns whether it did.
    pub(crate) fn save_if_due(&mut self, is_interrupted: bool) -> Result<bool> {
        let step = self.state.global_step;
        let is_regular = if self.is_over() {
            // The final checkpoint lets a run be extended, and a sweep never extends its runs.
            !self.is_in_sweep
        } else {
            self.saving.is_up(step, self.seconds())
        };
        let is_best = self.job.execution().load_best_model_at_end
            && self.state.evaluation_at(step).is_some()
            && self.state.best_step(|step| step > 0) == Some(step);
        let is_late =
            self.job.ranks.any(self.last_saved.elapsed().as_secs_f64() >= self.save_seconds);
        let is_asked_for = is_regular || is_interrupted;
        if !is_asked_for {
            if self.is_over() || !(is_best || is_late) {
                return Ok(false);
            }
            // The checkpoint that the run resumed from must not become an interim one, which
            // rotation would delete.
            if step != self.first_step {
                self.state.interim_checkpoints.insert(step);
            }
        }
        self.save()?;
        // Every batch was checked as it was read, so the steps so far are sound. But a run that
        // would reach a changed shard later should stop now.
        if self.output.is_some() && !self.is_over() {
            self.task
                .examples()
                .require_unchanged()
                .map_err(|error| self.with_saved_step(error))?;
        }
        Ok(true)
    }

    pub(crate) fn save(&mut self) -> Result<()> {
        self.last_saved = Instant::now();
        self.read_pending_steps()?;
        if let Some(exchange) = &self.exchange {
            self.optimizer.share_momenta(exchange);
        }
        // This waits for every rank's device, so that none ends while it is still sending.
        self.require_same_on_all_ranks()?;
        // Every rank changes its weights and changes them back, since that may round them.
        self.task.before_saving(&self.model, &mut self.state.task_state)?;
        self.write_checkpoint()?;
        self.task.before_training(&self.model, &mut self.state.task_state)
    }

    fn write_checkpoint(&mut self) -> Result<()> {
        let Some(Output { store, monitor, history }) = &mut self.output else { return Ok(()) };
        let mut stored = history.shortened(&self.state)?;
        let saved =
            SavedModel { model: &self.model, task: self.task, tokenizer: &self.job.tokenizer };
        store.save(saved, &self.optimizer, &mut stored)?;
        self.state.manifest.outputs = stored.manifest.outputs;
        monitor.plot(&self.state)
    }

    fn require_same_on_all_ranks(&self) -> Result<()> {
        if self.job.ranks.count == 1 {
            return Ok(());
        }
        let weights = self.model.weights();
        let digest = |slot| Digest::of(bytemuck::cast_slice(&weights.read(slot)));
        let digests = Vec::from_iter((0..weights.layout().slots()).map(digest));
        self.job.ranks.require_same(&(digests, &self.state.log_history), "their weights or results")
    }

    /// Called a step after saving, when the newest checkpoint's weights have given a loss.
    pub(crate) fn delete_old_checkpoints(&mut self) -> Result<()> {
        self.read_pending_steps()?;
        let limit = self.job.execution().save_total_limit;
        let deletes = limit.is_some() || !self.state.interim_checkpoints.is_empty();
        if !deletes || self.needs_old_checkpoints() {
            return Ok(());
        }
        let Some(output) = &mut self.output else { return Ok(()) };
        output.store.rotate(limit, &mut self.state)
    }

    /// Records the logs' contents once the loop has stopped, even after an error.
    pub(crate) fn close_logs(&mut self) -> Result<()> {
        self.output.as_mut().map_or(Ok(()), |output| output.store.record_logs())
    }

    /// Writes the finished model, with the last weights or the best.
    pub(crate) fn export(self) -> Result<(State, Timing)> {
        let Self {
            job,
            task,
            output,
            mut state,
            backend,
            mut model,
            gradients,
            optimizer,
            timing,
            ..
        } = self;
        drop(gradients);
        drop(optimizer);
        let Some(Output { mut store, .. }) = output else { return Ok((state, timing)) };
        let saved = store.steps()?;
        let best = state.step_to_export(&saved, job.execution().load_best_model_at_end);
        if best != state.global_step {
            let dir = store.checkpoint_dir(best);
            if store.whole(best)?.is_none() {
                return Err(Error::at(dir, "the best checkpoint is damaged").help(format!(
                    "move it elsewhere, and {} exports the next best",
                    same_command()
                )));
            }
            model = task.load_model(job, &dir, backend)?;
        } else {
            // No run resumes from the exported model, so the record of how to undo this is dropped.
            task.before_saving(&model, &mut state.task_state.clone())?;
        }
        task.before_export(&mut model);
        state.exported_step = Some(best);
        store.export(SavedModel { model: &model, task, tokenizer: &job.tokenizer }, &mut state)?;
        warn_if_past_best(&state, &saved);
        Ok((state, timing))
    }

    /// Takes the remaining steps, and returns the model instead of exporting it.
    pub(crate) fn fit(mut self) -> Result<Fitted> {
        self.is_in_sweep = true;
        let model = match self.train() {
            Ok(()) => Some(self.model),
            Err(_) if self.diverged_at.is_some() => None,
            Err(error) => {
                self.close_logs().ok();
                return Err(error);
            }
        };
        let Output { mut store, mut monitor, .. } = self.output.expect("a lone process writes");
        monitor.plot(&self.state)?;
        store.record_logs()?;
        Ok(Fitted { model, store })
    }
}

/// A run that has ended, and whose checkpoints are still there.
pub struct Fitted {
    /// `None` if the run diverged.
    pub model: Option<Model>,
    store: Store,
}

impl Fitted {
    pub fn remove_checkpoints(mut self) -> Result<()> {
        self.store.remove_checkpoints()
    }
}
