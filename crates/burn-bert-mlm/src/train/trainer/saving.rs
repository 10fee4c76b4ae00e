//! When the loop writes to the output folder: checkpoints, their deletion, and the finished model.

use std::time::Instant;

use bert_model::Model;
use toolkit::advice::same_command;
use toolkit::{Digest, Error, Result, console};

use super::Trainer;
use crate::train::history::{self, History};
use crate::train::job::{Job, Trainee};
use crate::train::parts::Parts;
use crate::train::schedule::Length;
use crate::train::settings::InitName;
use crate::train::sizing::RunLength;
use crate::train::state::State;
use crate::train::store::Store;
use crate::train::timing::Timing;
use crate::train::watch::{Watch, warn_of_poor_result};
use crate::unigram::Unigram;

/// The output folder, and the logs in it.
pub(super) struct Output {
    pub(super) store: Store,
    pub(super) watch: Watch,
    pub(super) history: History,
}

impl Output {
    /// Cuts the folder and the logs back to `state`.
    pub(super) fn open(
        mut store: Store,
        job: &Job,
        trainee: &Trainee,
        state: &State,
    ) -> Result<Self> {
        store.cut_back_to(state, job.options.overwrite_output_dir)?;
        let history = History::create(store.output.reserve(history::FILE)?, &state.log_history)?;
        job.stage.summarize(job, trainee);
        for change in state.steering.describe() {
            console::note(format_args!("       {change}"));
        }
        if state.global_step == 0 {
            for advice in job.stage.advice(trainee, known_length(job, trainee)) {
                console::note(format_args!("advice: {advice}"));
            }
        }
        let watch = Watch::start(job, state, &mut store.output)?;
        Ok(Self { store, watch, history })
    }
}

fn known_length(job: &Job, trainee: &Trainee) -> Option<RunLength> {
    let Length::MaxSteps(steps) = job.length else { return None };
    let epochs = steps as f64 / job.stage.examples().epoch_steps() as f64;
    let tokens = epochs * trainee.unigram.as_ref().map_or(0, Unigram::tokens) as f64;
    Some(RunLength { steps, tokens, is_timed: false })
}

impl Trainer<'_> {
    /// Returns whether it saved.
    pub(super) fn save_if_due(&mut self, is_interrupted: bool) -> Result<bool> {
        let intervals = &self.job.options.intervals;
        let step = self.state.global_step;
        let is_regular = if self.is_over() {
            self.job.options.saves_last_step
        } else {
            self.saving.is_up(step, self.seconds())
        };
        let is_best = intervals.load_best_model_at_end
            && self.state.evaluation_at(step).is_some()
            && self.state.best_step(|step| step > 0) == Some(step);
        let is_late = self.job.ranks.any(self.last_saved.elapsed() >= intervals.save_time);
        let is_asked_for = is_regular || is_interrupted;
        if !is_asked_for {
            if self.is_over() || !(is_best || is_late) {
                return Ok(false);
            }
            // The checkpoint that the run went on from stays what it was.
            if step != self.first_step {
                self.state.interim_checkpoints.insert(step);
            }
        }
        self.save()?;
        // Every batch was checked as it was read, so the steps so far are sound. But a run that
        // would come to a changed shard later had better stop now.
        if self.output.is_some() && !self.is_over() {
            self.examples.require_unchanged().map_err(|error| self.with_saved_step(error))?;
        }
        Ok(true)
    }

    pub(super) fn save(&mut self) -> Result<()> {
        self.last_saved = Instant::now();
        self.read_pending_steps()?;
        if let Some(exchange) = &self.exchange {
            self.optimizer.share_momenta(exchange);
        }
        // This waits for every rank's device, so that none ends while it is still sending.
        self.require_same_on_all_ranks()?;
        // Every rank scales down and back, since that rounds a weight which has decayed to nearly 0.
        let scale = shrink_embeddings(self.job, &self.trainee.model);
        self.write_checkpoint(scale)?;
        if let Some(scale) = scale {
            self.trainee.model.scale_embeddings(1.0 / scale);
        }
        Ok(())
    }

    fn write_checkpoint(&mut self, embedding_scale: Option<f32>) -> Result<()> {
        let Some(Output { store, watch, history }) = &mut self.output else { return Ok(()) };
        let mut stored = history.shortened(&self.state)?;
        stored.embedding_scale = embedding_scale;
        store.save(parts(self.job, &self.trainee), &self.optimizer, &mut stored)?;
        self.state.manifest.outputs = stored.manifest.outputs;
        watch.plot(&self.state)
    }

    fn require_same_on_all_ranks(&self) -> Result<()> {
        if self.job.ranks.count == 1 {
            return Ok(());
        }
        let weights = self.trainee.model.weights();
        let digest = |slot| Digest::of(bytemuck::cast_slice(&weights.read(slot)));
        let digests = Vec::from_iter((0..weights.layout().slots()).map(digest));
        self.job.ranks.require_same(&(digests, &self.state.log_history), "their weights or results")
    }

    /// Called a step after saving, when the newest checkpoint's weights have given a loss.
    pub(super) fn delete_old_checkpoints(&mut self) -> Result<()> {
        self.read_pending_steps()?;
        let limit = self.job.options.save_total_limit;
        let deletes = limit.is_some() || !self.state.interim_checkpoints.is_empty();
        if !deletes || self.needs_old_checkpoints() {
            return Ok(());
        }
        let Some(output) = &mut self.output else { return Ok(()) };
        output.store.rotate(limit, &mut self.state)
    }

    /// Comes when the loop has stopped, for whatever reason.
    pub(in crate::train) fn close_logs(&mut self) -> Result<()> {
        self.output.as_mut().map_or(Ok(()), |output| output.store.record_logs())
    }

    /// Writes the finished model, with the last weights or the best.
    pub(in crate::train) fn export(self) -> Result<(State, Timing)> {
        let Self {
            job, output, mut state, backend, mut trainee, gradients, optimizer, timing, ..
        } = self;
        drop(gradients);
        drop(optimizer);
        let Some(Output { mut store, .. }) = output else { return Ok((state, timing)) };
        let saved = store.steps()?;
        let best = state.step_to_export(&saved, job.options.intervals.load_best_model_at_end);
        if best != state.global_step {
            let dir = store.checkpoint_dir(best);
            if store.whole(best)?.is_none() {
                return Err(Error::at(dir, "the best checkpoint is damaged").help(format!(
                    "move it elsewhere, and {} exports the next best",
                    same_command()
                )));
            }
            trainee = job.stage.restore(job, &dir, backend)?;
        }
        state.exported_step = Some(best);
        shrink_embeddings(job, &trainee.model);
        store.export(parts(job, &trainee), &mut state)?;
        warn_of_poor_result(&state, &saved);
        Ok((state, timing))
    }

    /// Takes the remaining steps, and hands the model over instead of writing it.
    pub(in crate::train) fn fit(mut self) -> Result<Fitted> {
        let model = match self.train() {
            Ok(()) => Some(self.trainee.model),
            Err(_) if self.diverged_at.is_some() => None,
            Err(error) => {
                self.close_logs().ok();
                return Err(error);
            }
        };
        let Output { mut store, mut watch, .. } = self.output.expect("a lone process writes");
        watch.plot(&self.state)?;
        store.record_logs()?;
        Ok(Fitted { model, store })
    }
}

/// A run that has ended, and whose checkpoints are still there.
pub(crate) struct Fitted {
    /// `None` if the run diverged.
    pub(crate) model: Option<Model>,
    store: Store,
}

impl Fitted {
    pub(crate) fn remove_checkpoints(mut self) -> Result<()> {
        self.store.remove_checkpoints()
    }
}

/// Scales the embeddings as a saved model has them, and returns the factor if that changed them.
fn shrink_embeddings(job: &Job, model: &Model) -> Option<f32> {
    if job.settings.init != Some(InitName::Transfer) {
        return None;
    }
    model.embedding_scale_for_finetuning().inspect(|&scale| model.scale_embeddings(scale))
}

fn parts<'a>(job: &'a Job, Trainee { model, unigram }: &'a Trainee) -> Parts<'a> {
    let base_model = job.base_model.as_deref();
    Parts { model, tokenizer: &job.tokenizer, unigram: unigram.as_ref(), base_model }
}
