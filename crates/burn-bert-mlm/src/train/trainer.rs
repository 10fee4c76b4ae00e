//! The training loop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use bert_kernels::{Backend, Gradients};
use bert_model::Model;
use hdf5_loader::{Dataset, Rows};
use shard_format::TokenCounts;
use toolkit::{Digest, Error, Format, Result, console};

use super::gradients::{Share, Summed};
use super::history::{self, History};
use super::job::Job;
use super::optimizer::{self, Optimizer};
use super::pending::{Pending, Step};
use super::schedule::{self, Length};
use super::signals;
use super::state::{Measured, Record, State};
use super::store::{Parts, Store, checkpoint_dir};
use super::timing::Timing;
use super::watch::Watch;
use crate::evaluate::{evaluate, require_finite, require_targets};
use crate::tally::{Tally, Task};
use crate::unigram::Unigram;

/// What only rank 0 has.
struct Output {
    store: Store,
    watch: Watch,
    history: History,
}

pub(super) struct Trainer<'a> {
    job: &'a Job<'a>,
    output: Option<Output>,
    state: State,
    backend: Arc<dyn Backend>,
    model: Model,
    gradients: Gradients,
    optimizer: Optimizer,
    unigram: Unigram,
    log_frequencies: Vec<f32>,
    pending: Pending,
    /// That of the last step that was read.
    grad_norm: f64,
    timing: Timing,
    /// When this process started, and the seconds that earlier ones used.
    clock: (Instant, f64),
    interrupted: Arc<AtomicBool>,
}

impl<'a> Trainer<'a> {
    /// Goes on from `state`'s checkpoint, or from the start if it has taken no step.
    pub(super) fn new(
        job: &'a Job,
        store: Option<Store>,
        mut state: State,
        started: Instant,
    ) -> Result<Self> {
        let backend = job.backend()?;
        let (model, optimizer, unigram);
        if state.global_step == 0 {
            unigram = job.ranks.lead(|| {
                require_targets(&job.eval)?;
                job.unigram()
            })?;
            model = job.initial_model(&state, &unigram, backend.clone())?;
            optimizer = Optimizer::new(&model, job.settings.optim);
        } else {
            let dir = checkpoint_dir(&job.flags.output_dir, state.global_step);
            console::note(format_args!("resuming from {}", dir.display()));
            unigram = Format::MODEL.read(&dir.join(TokenCounts::FILE))?;
            model = job.saved_model(&dir, backend.clone())?;
            optimizer = Optimizer::load(&dir.join(optimizer::FILE), &model, job.settings.optim)?;
        }
        let interrupted = signals::catch()?;
        state.length = job.length;
        let open = |mut store: Store| {
            store.cut_back_to(state.global_step, job.flags.overwrite_output_dir)?;
            let history =
                History::create(store.output.reserve(history::FILE)?, &state.log_history)?;
            let watch = Watch::start(job, &model, &unigram, &state, &mut store.output)?;
            Result::<_>::Ok(Output { store, watch, history })
        };
        Ok(Self {
            job,
            output: store.map(open).transpose()?,
            clock: (started, state.seconds.unwrap_or(0.0)),
            state,
            backend,
            gradients: model.new_gradients(),
            model,
            optimizer,
            log_frequencies: unigram.log_probabilities(),
            unigram,
            // Ranks sum their gradients on the host, so they wait at every step anyway.
            pending: Pending::new(job.hardware.is_gpu && job.ranks.count == 1),
            grad_norm: 0.0,
            timing: Timing::default(),
            interrupted,
        })
    }

    pub(super) fn run(mut self) -> Result<(State, Timing)> {
        let intervals = &self.job.flags.intervals;
        let (size, seed) = (self.job.batch_size(), self.job.settings.seed);
        let loader = self.job.loader.seek(self.state.manifest.counts.rows);
        let mut shares = loader.map_rows(move |rows: Rows| Share::new(rows, size, seed));
        let first_step = self.state.global_step;
        loop {
            let (step, is_last) = (self.state.global_step, self.is_over());
            let is_due = |interval: u64| step > 0 && step.is_multiple_of(interval);
            if is_last {
                // No further step will show whether the last update went wrong.
                if let Some(batch) = shares.next().expect("the stream is endless")?.batches.first()
                {
                    let scores = self.model.scores(batch);
                    let targets = scores.targets.iter().map(|target| target.loss);
                    require_finite(targets.chain(scores.units.iter().map(|unit| unit.loss)))?;
                }
            }
            if is_last
                || self.job.eval_interval().is_some_and(is_due)
                || (step == 0 && self.job.is_pretrained())
            {
                self.evaluate()?;
            }
            let is_best = intervals.load_best_model_at_end
                && self.state.evaluation_at(step).is_some()
                && self.state.best_step(|step| step > 0) == Some(step);
            let is_interrupted = self.job.ranks.any(self.interrupted.load(Ordering::Relaxed));
            let is_saved =
                step > 0 && (is_last || is_due(intervals.save_steps) || is_best || is_interrupted);
            if is_saved {
                self.save()?;
            }
            if is_interrupted {
                let saved = if step > 0 { ", which is saved" } else { "" };
                let help = match self.job.flags.overwrite_output_dir {
                    true => {
                        "to go on, run it again without --overwrite-output-dir (or `overwrite=1`)"
                    }
                    false => "to go on, run the same command again",
                };
                let error = Error::new(format!("interrupted at step {step}{saved}")).help(help);
                return Err(self.job.ranks.together(error));
            }
            if is_last {
                self.job.warn_of_missed_sources(step);
                self.rotate()?;
                return self.finish();
            }
            let asked = Instant::now();
            let share = shares.next().expect("the stream is endless")?;
            self.timing.waiting += asked.elapsed();
            self.step(share, asked)?;
            if is_saved || step == first_step {
                self.rotate()?;
            }
        }
    }

    fn seconds(&self) -> f64 {
        self.state.seconds.unwrap_or(0.0)
    }

    fn is_over(&self) -> bool {
        let (done, total) = self.job.length.position(self.state.global_step, self.seconds());
        self.state.global_step > 0 && done >= total
    }

    fn step(&mut self, share: Share, started: Instant) -> Result<()> {
        let (Job { settings, ranks, flags, length, .. }, done) = (self.job, self.state.global_step);
        let learning_rate = schedule::learning_rate(settings, *length, done, self.seconds());
        let checkpointing = flags.model.gradient_checkpointing;
        let Summed { seen, losses, exchanging } =
            share.differentiate(&self.model, &self.gradients, ranks, checkpointing);
        self.timing.gradient_bytes = self.gradients.bytes() as u64;
        self.state.global_step += 1;
        let grad_norm =
            self.optimizer.step(&self.model, &self.gradients, &mut self.state, learning_rate);

        self.state.manifest.counts += seen;
        self.timing.tokens += seen.tokens;
        self.timing.exchanging += exchanging;
        self.timing.stepping += started.elapsed();
        if self.pending.push(Step { number: done + 1, share, losses, grad_norm, learning_rate }) {
            self.settle()?;
        }
        if let Length::MaxSeconds(_) = length {
            let seconds = self.clock.1 + self.clock.0.elapsed().as_secs_f64();
            self.state.seconds = Some(ranks.lead(|| Ok(seconds))?);
        }
        let is_due = (done + 1).is_multiple_of(flags.intervals.logging_steps) || self.is_over();
        if is_due {
            self.settle()?;
        }
        if is_due && self.state.unlogged.overall_loss().is_some() {
            let tally = std::mem::take(&mut self.state.unlogged);
            let masked = tally.total(Task::Mlm);
            self.record(Measured::Training {
                loss: tally.headline(self.job.has_mlm()),
                unigram_loss: masked.mean(masked.unigram_loss),
                grad_norm: self.grad_norm,
                learning_rate,
                tasks: tally.results(false),
            })?;
        }
        Ok(())
    }

    /// Waits for the pending steps and takes in their losses. Nothing is evaluated, saved or
    /// deleted before this has found them finite.
    fn settle(&mut self) -> Result<()> {
        let (steps, ranks) = (self.pending.take(), self.job.ranks);
        for Step { number, share, losses, grad_norm, learning_rate } in &steps {
            let started = Instant::now();
            let tally = share.tally(losses, &*self.backend, ranks, &self.log_frequencies);
            self.grad_norm = self.backend.values(grad_norm)[0].into();
            self.timing.stepping += started.elapsed();
            if !(tally.overall_loss().unwrap_or(0.0) + self.grad_norm).is_finite() {
                return Err(ranks.together(self.diverged(*number)));
            }
            self.state.blown_up_at =
                self.has_blown_up(&tally).then(|| self.state.blown_up_at.unwrap_or(*number));
            self.state.unlogged.add(&tally);
            if let Some(Output { watch, .. }) = &mut self.output {
                watch.step(&self.state, &tally, *learning_rate, self.timing.tokens_per_second());
            }
        }
        self.pending.finished(steps.len());
        Ok(())
    }

    /// Whether a finite loss is so high that the weights behind it are of no use.
    fn has_blown_up(&self, tally: &Tally) -> bool {
        let masked = tally.total(Task::Mlm);
        let guessing = (self.model.config.vocab_size as f64).ln();
        // A squared error has no such measure, but no sound run comes near this.
        masked.mean(masked.loss).is_some_and(|loss| loss > 3.0 * guessing)
            || tally.overall_loss().is_some_and(|loss| loss > 1e9)
    }

    fn diverged(&self, step: u64) -> Error {
        // The weights that the first bad step used may be the fault, even if they were saved.
        let first_bad = self.state.blown_up_at.unwrap_or(step);
        let saved = self.output.iter().flat_map(|output| output.store.steps().unwrap_or_default());
        let good = saved.filter(|&saved| saved + 1 < first_bad).max();
        let good = good.map(|good| format!("; checkpoint-{good} is the last good one"));
        let good = good.unwrap_or_default();
        Error::new(format!("the loss or its gradient is not finite at step {step}{good}")).help(
            "start a new run with a lower --learning-rate; --model-name-or-path can be a good checkpoint",
        )
    }

    fn record(&mut self, measured: Measured) -> Result<()> {
        let seen = &self.state.manifest.counts;
        let epoch = seen.rows as f64 / self.job.loader.epoch_rows() as f64;
        let record = Record { step: self.state.global_step, epoch, tokens: seen.tokens, measured };
        if let Some(Output { watch, history, .. }) = &mut self.output {
            watch.record(&record)?;
            history.append(&record)?;
        }
        self.state.log_history.push(record);
        Ok(())
    }

    /// An interrupted evaluation is not recorded, so the resumed run does it again.
    fn evaluate(&mut self) -> Result<()> {
        self.settle()?;
        let (Job { eval, flags, ranks, .. }, step) = (self.job, self.state.global_step);
        if eval.is_empty() || self.state.evaluation_at(step).is_some() {
            return Ok(());
        }
        let changed = eval.iter().try_for_each(Dataset::require_unchanged);
        if ranks.any(changed.is_err()) && step > 0 {
            // The steps so far are sound, and go on once the shards are restored.
            self.save()?;
        }
        changed?;
        let (size, stop) =
            (flags.data.per_device_eval_batch_size, || self.interrupted.load(Ordering::Relaxed));
        let Some(evaluation) =
            evaluate(&self.model, eval, size, &self.log_frequencies, ranks, stop)?
        else {
            return Ok(());
        };
        if !self.is_over() {
            let lines = evaluation.lines().into_iter();
            lines.for_each(|line| {
                console::note(format_args!("step {}: {line}", console::count(step)))
            });
        }
        self.record(Measured::Evaluation(evaluation))
    }

    fn save(&mut self) -> Result<()> {
        self.settle()?;
        if self.job.ranks.count > 1 {
            let weights = self.model.weights();
            let digest = |slot| Digest::of(bytemuck::cast_slice(&weights.read(slot)));
            let digests = Vec::from_iter((0..weights.layout().slots()).map(digest));
            self.job
                .ranks
                .require_same(&(digests, &self.state.log_history), "their weights or results")?;
        }
        let Some(Output { store, watch, history }) = &mut self.output else { return Ok(()) };
        self.job.train.iter().try_for_each(Dataset::require_unchanged)?;
        let mut stored = history.shortened(&self.state)?;
        store.save(parts(self.job, &self.model, &self.unigram), &self.optimizer, &mut stored)?;
        self.state.manifest.outputs = stored.manifest.outputs;
        watch.plot(&self.state)
    }

    /// Older checkpoints go only once the newest one's weights have given a sound loss.
    fn rotate(&mut self) -> Result<()> {
        self.settle()?;
        if self.state.blown_up_at.is_some() {
            return Ok(());
        }
        let limit = self.job.flags.intervals.save_total_limit.unwrap_or(usize::MAX);
        self.output.iter_mut().try_for_each(|output| output.store.rotate(limit, &self.state))
    }

    fn finish(self) -> Result<(State, Timing)> {
        let Self {
            job,
            output,
            mut state,
            backend,
            mut model,
            gradients,
            optimizer,
            unigram,
            timing,
            ..
        } = self;
        drop((gradients, optimizer));
        let Some(Output { mut store, .. }) = output else { return Ok((state, timing)) };
        let best =
            state.step_to_export(&store.steps()?, job.flags.intervals.load_best_model_at_end);
        if best != state.global_step {
            let dir = store.checkpoint_dir(best);
            if store.whole(best)?.is_none() {
                return Err(Error::at(dir, "the best checkpoint is damaged")
                    .help("delete it to export the next best"));
            }
            model = job.saved_model(&dir, backend)?;
        }
        state.exported_step = Some(best);
        store.export(parts(job, &model, &unigram), &mut state)?;
        Ok((state, timing))
    }
}

fn parts<'a>(job: &'a Job, model: &'a Model, unigram: &'a Unigram) -> Parts<'a> {
    Parts { model, tokenizer: &job.tokenizer, unigram, base_model: job.base_model() }
}
