//! The training loop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bert_model::{Batch, Model, Weights};
use burn::tensor::Device;
use signal_hook::consts::{SIGINT, SIGTERM};
use toolkit::{Error, Repository, Result, console};

use super::job::Job;
use super::optimizer::{self, Optimizer};
use super::schedule::{self, Length};
use super::state::{Measured, Record, State, Unlogged};
use super::store::{Parts, Store};
use super::watch::Watch;
use crate::data;
use crate::evaluate::{evaluate, require_finite, require_targets};
use crate::unigram::{self, Unigram};

/// This process's steps, without evaluation and saving.
#[derive(Clone, Copy, Default)]
pub(super) struct Timing {
    pub(super) tokens: u64,
    pub(super) stepping: Duration,
    /// The part of `stepping` in which no batch was ready.
    pub(super) waiting: Duration,
}

impl Timing {
    pub(super) fn tokens_per_second(&self) -> f64 {
        self.tokens as f64 / self.stepping.as_secs_f64().max(1e-9)
    }
}

pub(super) struct Trainer<'a> {
    job: &'a Job<'a>,
    store: &'a mut Store,
    state: State,
    model: Model,
    optimizer: Optimizer,
    unigram: Unigram,
    log_frequencies: Vec<f32>,
    watch: Watch,
    timing: Timing,
    /// When this process started, and the seconds that earlier ones used.
    clock: (Instant, f64),
    interrupted: Arc<AtomicBool>,
}

impl<'a> Trainer<'a> {
    /// Goes on from `state`'s checkpoint, or from the start if it has taken no step.
    pub(super) fn new(
        job: &'a Job,
        store: &'a mut Store,
        mut state: State,
        started: Instant,
        device: &Device,
    ) -> Result<Self> {
        let (model, optimizer, unigram);
        if state.global_step == 0 {
            require_targets(&job.eval)?;
            unigram = Unigram::count(&job.train, &job.tokenizer)?;
            model = job.initial_model(&unigram, device)?;
            optimizer = Optimizer::new(&model, job.settings.optim);
        } else {
            let dir = store.checkpoint_dir(state.global_step);
            console::note(format_args!("resuming from {}", dir.display()));
            unigram = toolkit::files::read_json(&dir.join(unigram::FILE))?;
            model = Model::load(&Repository::open(&dir)?, device)?;
            optimizer = Optimizer::load(&dir.join(optimizer::FILE), &model, job.settings.optim)?;
        }
        let interrupted = catch_signals()?;
        state.length = job.length;
        store.cut_back_to(state.global_step)?;
        let watch = Watch::start(job, &model, &unigram, &state, &mut store.output)?;
        let (log_frequencies, clock) =
            (unigram.log_probabilities(), (started, state.seconds.unwrap_or(0.0)));
        Ok(Self {
            job,
            store,
            state,
            model,
            optimizer,
            unigram,
            log_frequencies,
            watch,
            timing: Timing::default(),
            clock,
            interrupted,
        })
    }

    pub(super) fn run(mut self, device: &Device) -> Result<(State, Timing)> {
        let (settings, intervals) = (&self.job.settings, &self.job.flags.intervals);
        let (size, seed) = (
            settings.global_batch_size / self.job.flags.data.gradient_accumulation_steps,
            settings.seed,
        );
        let loader = self.job.loader.seek(self.state.manifest.counts.rows);
        let mut steps =
            loader.map_rows(move |rows| (rows.rows.len(), data::batches(rows, size, seed)));
        loop {
            let (step, is_last) = (self.state.global_step, self.is_over());
            let is_due = |interval: u64| step > 0 && step.is_multiple_of(interval);
            if is_last {
                // No further step will show whether the last update went wrong.
                let (_, batches) = steps.next().expect("the stream is endless")?;
                require_finite(self.model.scores(&batches[0]).iter().map(|score| score.loss))?;
            }
            if is_last
                || self.job.eval_interval().is_some_and(is_due)
                || (step == 0 && self.job.is_pretrained())
            {
                self.evaluate()?;
            }
            let is_best = intervals.load_best_model_at_end
                && self.state.best_step(|step| step > 0) == Some(step);
            let is_interrupted = self.interrupted.load(Ordering::Relaxed);
            if step > 0 && (is_last || is_due(intervals.save_steps) || is_best || is_interrupted) {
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
                return Err(Error::new(format!("interrupted at step {step}{saved}")).help(help));
            }
            if is_last {
                self.rotate()?;
                return self.finish(device);
            }
            let asked = Instant::now();
            let (rows, batches) = steps.next().expect("the stream is endless")?;
            self.timing.waiting += asked.elapsed();
            self.step(rows, &batches, asked)?;
            if self.store.checkpoint_dir(step).exists() {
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

    fn step(&mut self, rows: usize, batches: &[Batch], started: Instant) -> Result<()> {
        let (settings, step) = (&self.job.settings, self.state.global_step + 1);
        let learning_rate =
            schedule::learning_rate(settings, self.job.length, step - 1, self.seconds());
        let (sums, gradients) = self.gradients(batches);
        let grad_norm = gradients
            .values()
            .map(|gradient| self.model.kernels.squared_norm(gradient))
            .sum::<f64>()
            .sqrt();
        if !(sums.loss + grad_norm).is_finite() {
            // The weights that this step used may be the fault, even if they were saved.
            let good = self
                .store
                .steps()
                .range(..step - 1)
                .last()
                .map(|good| format!("; checkpoint-{good} is the last good one"));
            return Err(Error::new(format!("the loss or its gradient is not finite at step {step}{}", good.unwrap_or_default()))
                .help("start a new run with a lower --learning-rate; --model-name-or-path can be a good checkpoint"));
        }
        if sums.targets > 0 {
            let limit = Some(settings.max_grad_norm).filter(|&limit| limit > 0.0);
            let clipping = limit.map_or(1.0, |limit| (limit / (grad_norm + 1e-6)).min(1.0));
            self.optimizer.step(
                &mut self.model,
                gradients,
                settings,
                step,
                learning_rate,
                clipping as f32,
            );
        }

        let (tokens, seen) = (
            batches.iter().map(Batch::tokens).sum::<usize>() as u64,
            &mut self.state.manifest.counts,
        );
        (seen.rows, seen.tokens, seen.targets) =
            (seen.rows + rows as u64, seen.tokens + tokens, seen.targets + sums.targets);
        self.state.global_step = step;
        self.state.unlogged += sums;
        if let Length::MaxSeconds(_) = self.job.length {
            self.state.seconds = Some(self.clock.1 + self.clock.0.elapsed().as_secs_f64());
        }
        self.timing.tokens += tokens;
        self.timing.stepping += started.elapsed();
        self.watch.step(&self.state, sums, learning_rate, self.timing.tokens_per_second());
        if (step.is_multiple_of(self.job.flags.intervals.logging_steps) || self.is_over())
            && self.state.unlogged.targets > 0
        {
            let (loss, unigram_loss) = std::mem::take(&mut self.state.unlogged).means();
            self.record(Measured::Training { loss, unigram_loss, grad_norm, learning_rate })?;
        }
        Ok(())
    }

    /// The loss is divided by the targets of the whole step, so how it is cut into batches does
    /// not matter.
    fn gradients(&self, batches: &[Batch]) -> (Unlogged, Weights) {
        let targets: usize = batches.iter().map(|batch| batch.labels().len()).sum();
        let (mut sums, mut total) =
            (Unlogged { targets: targets as u64, ..Unlogged::default() }, Weights::new());
        for batch in batches.iter().filter(|batch| !batch.labels().is_empty()) {
            let (loss, gradients) = self.model.gradients(
                batch,
                1.0 / targets as f32,
                self.job.flags.model.gradient_checkpointing,
            );
            sums.loss += f64::from(loss) * targets as f64;
            sums.unigram_loss += unigram::loss(&self.log_frequencies, batch.labels());
            for (name, gradient) in gradients {
                let sum =
                    total.remove(&name).into_iter().fold(gradient, |sum, earlier| sum + earlier);
                total.insert(name, sum);
            }
        }
        (sums, total)
    }

    fn record(&mut self, measured: Measured) -> Result<()> {
        let seen = &self.state.manifest.counts;
        let epoch = seen.rows as f64 / self.job.loader.epoch_rows() as f64;
        let record = Record { step: self.state.global_step, epoch, tokens: seen.tokens, measured };
        self.state.log_history.push(record);
        self.watch.record(&record)
    }

    /// An interrupted evaluation is not recorded, so the resumed run does it again.
    fn evaluate(&mut self) -> Result<()> {
        if self.job.eval.is_empty() || self.state.evaluation_at(self.state.global_step).is_some() {
            return Ok(());
        }
        let (size, stop) = (self.job.flags.data.per_device_eval_batch_size, || {
            self.interrupted.load(Ordering::Relaxed)
        });
        let Some(evaluation) =
            evaluate(&self.model, &self.job.eval, size, &self.log_frequencies, stop)?
        else {
            return Ok(());
        };
        if !self.is_over() {
            console::note(format_args!(
                "step {}: {evaluation}",
                console::count(self.state.global_step)
            ));
        }
        self.record(Measured::Evaluation(evaluation))
    }

    fn save(&mut self) -> Result<()> {
        let parts =
            Parts { model: &self.model, tokenizer: &self.job.tokenizer, unigram: &self.unigram };
        self.store.save(parts, &self.optimizer, &mut self.state)?;
        self.watch.plot(&self.state)
    }

    /// Older checkpoints go only once the newest one's weights have given a finite loss.
    fn rotate(&mut self) -> Result<()> {
        self.store
            .rotate(self.job.flags.intervals.save_total_limit.unwrap_or(usize::MAX), &self.state)
    }

    fn finish(self, device: &Device) -> Result<(State, Timing)> {
        let Self { job, store, mut state, mut model, optimizer, unigram, timing, .. } = self;
        drop(optimizer);
        let steps = store.steps();
        let best = state
            .best_step(|step| steps.contains(&step))
            .filter(|_| job.flags.intervals.load_best_model_at_end);
        if let Some(best) = best.filter(|&best| best != state.global_step) {
            let dir = store.checkpoint_dir(best);
            if store.whole(best)?.is_none() {
                return Err(Error::at(dir, "the best checkpoint is damaged")
                    .help("delete it to export the next best"));
            }
            model = Model::load(&Repository::open(&dir)?, device)?;
        }
        state.exported_step = best.or(Some(state.global_step));
        store.export(
            Parts { model: &model, tokenizer: &job.tokenizer, unigram: &unigram },
            &mut state,
        )?;
        Ok((state, timing))
    }
}

/// A signal asks for a checkpoint. Repeats change nothing, since a terminal and a job runner may
/// each pass on the same one.
fn catch_signals() -> Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone()).map_err(Error::new)?;
    }
    Ok(interrupted)
}
