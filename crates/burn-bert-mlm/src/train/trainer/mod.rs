//! The training loop: restore, then step, evaluate and save until the run is over.

mod batch_limit;
mod failures;
mod gradients;
mod logging;
mod pending;
mod rehearsal;
mod saving;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use bert_kernels::{Backend, Gradients, LossScale};
use bert_model::tasks::Task;
use bert_model::{Batch, Sampler};
use toolkit::{Result, console};

use self::batch_limit::MicroBatchLimit;
use self::pending::{Pending, Step};
pub(super) use self::rehearsal::Rehearsal;
pub(crate) use self::saving::Fitted;
use self::saving::Output;
use super::intervals::Timer;
use super::job::{Job, Trainee};
use super::optimizer::{self, Optimizer};
use super::schedule::Length;
use super::signals;
use super::state::State;
use super::store::{Store, checkpoint_dir};
use super::timing::Timing;
use crate::compute::Precision;
use crate::examples::{Examples, LocalBatch, Stream};
use crate::ranks::Exchange;
use crate::unigram::Unigram;

pub(super) struct Trainer<'a> {
    job: &'a Job<'a>,
    examples: &'a dyn Examples,
    /// The examples of the steps to come.
    stream: Stream<LocalBatch>,
    /// The tasks that are trained.
    tasks: Vec<Task>,
    /// Only rank 0 writes.
    output: Option<Output>,
    state: State,
    backend: Arc<dyn Backend>,
    trainee: Trainee,
    gradients: Gradients,
    optimizer: Optimizer,
    /// Sums the gradients, if there are several ranks.
    exchange: Option<Exchange>,
    /// Draws each step's tokens, if the softmax is sampled.
    sampler: Option<Sampler>,
    /// Cuts a batch into passes that fit, if the run is on a GPU.
    batch_limit: Option<MicroBatchLimit>,
    logging: Timer,
    evaluating: Option<Timer>,
    saving: Timer,
    last_saved: Instant,
    /// The step of the checkpoint that this process went on from, or 0.
    first_step: u64,
    /// Whether `--early-stopping-patience` has ended the run.
    is_out_of_patience: bool,
    log_frequencies: Vec<f32>,
    pending: Pending,
    /// The gradient's norm in the last step that was read and not skipped.
    grad_norm: f64,
    /// How many steps since then have overflowed in fp16.
    skipped_in_a_row: u32,
    /// If the error that ended the run was a loss that is not finite: the first bad step.
    diverged_at: Option<u64>,
    timing: Timing,
    process_started: Instant,
    /// The seconds that earlier processes used of `--max-time`.
    earlier_seconds: f64,
    interrupted: Arc<AtomicBool>,
}

impl<'a> Trainer<'a> {
    /// Goes on from `state`'s checkpoint, or from the start if it has taken no step.
    pub(super) fn restore(
        job: &'a Job,
        store: Option<Store>,
        mut state: State,
        process_started: Instant,
    ) -> Result<Self> {
        let backend = job.stage.backend(job, &state)?;
        state.precision = Some(Precision::of(&*backend));
        job.ranks.require_same(&state.precision, "their precision")?;
        let exchange = Exchange::open(job.ranks, &*backend)?;
        let (trainee, optimizer) = starting_point(job, &state, backend.clone())?;
        if let Some(scale) = state.embedding_scale.take() {
            trainee.model.scale_embeddings(1.0 / scale);
        }
        let interrupted = signals::catch()?;
        // Nothing in the folder is deleted until every rank has loaded its model.
        job.ranks.barrier();
        let output = store.map(|store| Output::open(store, job, &trainee, &state)).transpose()?;
        let examples = job.stage.examples();
        let intervals = &job.options.intervals;
        let timer =
            |interval| Timer::new(interval, state.global_step, state.seconds.unwrap_or(0.0));
        let log_frequencies =
            Vec::from_iter(trainee.unigram.iter().flat_map(Unigram::log_probabilities));
        let sampler = job.settings.softmax_samples.map(|samples| {
            Sampler::new(
                &log_frequencies,
                trainee.model.config.vocab_size,
                samples,
                job.settings.seed,
            )
        });
        let loss_scale = state.loss_scale.map(LossScale::from).unwrap_or_default();
        let gradients = trainee.model.new_gradients().scaled(&*backend, loss_scale);
        Ok(Self {
            exchange,
            sampler,
            batch_limit: job
                .hardware
                .is_gpu
                .then(|| MicroBatchLimit::new(job.options.gradient_checkpointing)),
            logging: timer(intervals.logging),
            evaluating: intervals.eval.map(timer),
            saving: timer(intervals.save),
            last_saved: Instant::now(),
            first_step: state.global_step,
            is_out_of_patience: state.is_out_of_patience(intervals.early_stopping_patience),
            job,
            examples,
            stream: examples.steps_after(state.manifest.counts.rows),
            tasks: examples.tasks(),
            output,
            process_started,
            earlier_seconds: state.seconds.unwrap_or(0.0),
            state,
            backend,
            gradients,
            optimizer,
            log_frequencies,
            trainee,
            // Ranks sum their losses as they read them, so they must all do that at the same step.
            pending: Pending::new(job.hardware.is_gpu && job.ranks.count == 1),
            grad_norm: 0.0,
            skipped_in_a_row: 0,
            diverged_at: None,
            timing: Timing::default(),
            interrupted,
        })
    }

    /// Takes the remaining steps.
    pub(super) fn train(&mut self) -> Result<()> {
        self.evaluate_and_save()?;
        // The process before may have been killed between saving and deleting.
        let mut has_saved = true;
        while !self.is_over() {
            self.step()?;
            if has_saved {
                self.delete_old_checkpoints()?;
            }
            has_saved = self.evaluate_and_save()?;
        }
        self.examples.warn_of_missed_sources(self.state.global_step);
        self.delete_old_checkpoints()
    }

    /// Does whichever of the two is due, and returns whether it saved. An interruption ends the run
    /// here, once it is saved.
    fn evaluate_and_save(&mut self) -> Result<bool> {
        if self.is_over() {
            self.require_sound_last_update()?;
        }
        if self.is_evaluation_due() {
            self.evaluate()?;
        }
        let is_interrupted = self.job.ranks.any(self.interrupted.load(Ordering::Relaxed));
        let saves = self.state.global_step > 0 && self.save_if_due(is_interrupted)?;
        if is_interrupted {
            return Err(self.interruption());
        }
        Ok(saves)
    }

    fn seconds(&self) -> f64 {
        self.state.seconds.unwrap_or(0.0)
    }

    /// Under `--max-time`, how much of it is used by rank 0's clock.
    fn used_seconds(&self) -> Result<Option<f64>> {
        let Length::MaxSeconds(_) = self.job.length else { return Ok(None) };
        let seconds = self.earlier_seconds + self.process_started.elapsed().as_secs_f64();
        self.job.ranks.on_rank_0(|| Ok(seconds)).map(Some)
    }

    fn epoch(&self) -> f64 {
        self.state.manifest.counts.rows as f64 / self.examples.epoch_rows() as f64
    }

    fn is_before_dropout(&self) -> bool {
        self.job.settings.dropout_after_epochs.is_some_and(|epochs| self.epoch() < epochs)
    }

    fn is_over(&self) -> bool {
        self.is_out_of_patience || self.state.has_reached_its_length()
    }

    fn is_evaluation_due(&mut self) -> bool {
        let (step, seconds) = (self.state.global_step, self.seconds());
        let is_before_training = step == 0 && self.job.stage.evaluates_before_training();
        let is_up = self.evaluating.as_mut().is_some_and(|timer| timer.is_up(step, seconds));
        is_before_training || is_up || self.is_over()
    }

    fn next_batch(&mut self) -> Result<LocalBatch> {
        self.stream.next().expect("the stream is endless")
    }

    /// Gives a step's batches what follows from where the run stands.
    fn prepare(&mut self, batches: &mut Vec<Batch>) -> Result<()> {
        if self.is_before_dropout() {
            batches.iter_mut().for_each(Batch::skip_dropout);
        }
        if let Some(sampler) = &self.sampler {
            let sample = sampler.draw(self.state.global_step);
            batches.iter_mut().for_each(|batch| batch.sample_softmax(sample.clone()));
        }
        while let Some(untried) = self.batch_limit.as_ref().and_then(|limit| limit.cut(batches)) {
            // A trial would take a pending step's failure for its own.
            self.read_pending_steps()?;
            if let Some(limit) = &mut self.batch_limit {
                limit.try_out(&batches[untried], &self.trainee.model, &self.gradients);
            }
        }
        Ok(())
    }

    /// One update: examples, gradients, optimizer.
    fn step(&mut self) -> Result<()> {
        let started = Instant::now();
        let batch = self.next_batch();
        self.timing.waiting += started.elapsed();
        let mut batch = self.save_if_failed(batch)?;
        self.prepare(&mut batch.micro_batches)?;
        if self.state.global_step == 0 {
            self.state.start_up_seconds = self.used_seconds()?;
        }

        let checkpointing = self.job.options.gradient_checkpointing;
        let backward = gradients::backward(
            &batch,
            &self.trainee.model,
            &self.gradients,
            self.job.ranks,
            self.exchange.as_ref(),
            checkpointing,
        );
        let learning_rate = self.state.peak_learning_rate() * self.state.learning_rate_share();
        self.state.global_step += 1;
        let grad_norm = self.optimizer.step(
            &self.trainee.model,
            &self.gradients,
            &mut self.state,
            learning_rate,
        );
        let sharing = Instant::now();
        if let Some(exchange) = &self.exchange {
            self.optimizer.share_weights(&self.trainee.model, &self.gradients, exchange);
        }
        self.timing.exchanging += sharing.elapsed();

        let was_before_dropout = self.is_before_dropout();
        self.state.manifest.counts += backward.seen;
        if was_before_dropout && !self.is_before_dropout() && !self.is_over() {
            let step = console::count(self.state.global_step);
            console::note(format_args!(
                "step {step}: dropout begins, which raises the training loss"
            ));
        }
        self.timing.tokens += backward.seen.tokens;
        self.timing.exchanging += backward.exchanging;
        self.timing.gradient_bytes = self.gradients.bytes() as u64;
        self.timing.stepping += started.elapsed();
        let number = self.state.global_step;
        if self.pending.push(Step {
            number,
            batch,
            losses: backward.losses,
            grad_norm,
            learning_rate,
        }) {
            self.read_pending_steps()?;
        }
        self.state.seconds = self.used_seconds()?.or(self.state.seconds);
        if self.logging.is_up(number, self.seconds()) || self.is_over() {
            self.log_training_loss(learning_rate)?;
        }
        Ok(())
    }
}

/// What `state`'s checkpoint holds, or what a run starts with.
fn starting_point(
    job: &Job,
    state: &State,
    backend: Arc<dyn Backend>,
) -> Result<(Trainee, Optimizer)> {
    if state.global_step == 0 {
        let trainee = job.stage.start(job, state, backend)?;
        let optimizer = Optimizer::new(&trainee.model, job.settings.optim, job.ranks);
        return Ok((trainee, optimizer));
    }
    let dir = checkpoint_dir(&job.options.output_dir, state.global_step);
    console::note(format_args!("resuming from {}", dir.display()));
    let trainee = job.stage.restore(job, &dir, backend)?;
    let optimizer =
        Optimizer::load(&dir.join(optimizer::FILE), &trainee.model, job.settings.optim, job.ranks)?;
    Ok((trainee, optimizer))
}
