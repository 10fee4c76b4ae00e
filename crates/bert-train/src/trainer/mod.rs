//! The training loop. [`Trainer::train`] steps, evaluates and saves until the run is over, and
//! [`Trainer::step`] is one update. The other files of this folder hold what those call.

mod batch_limit;
pub(crate) mod dry_run;
mod failures;
mod gradients;
mod logging;
mod pending;
mod restore;
pub(crate) mod saving;
pub(crate) mod timetable;
pub(crate) mod timing;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use bert_kernels::{Backend, Gradients};
use bert_model::Model;
use toolkit::{Result, console};

use self::batch_limit::MicroBatchLimit;
use self::gradients::{Passes, accumulate};
use self::pending::{Pending, Step};
use self::saving::Output;
use self::timing::Timing;
use crate::distributed::Exchange;
use crate::examples::{LocalBatch, Stream};
use crate::job::Job;
use crate::objective::Objective;
use crate::optimizer::Optimizer;
use crate::schedule::Length;
use crate::schedule::intervals::Timer;
use crate::state::State;
use crate::task::Task;

pub(crate) struct Trainer<'a> {
    job: &'a Job<'a>,
    task: &'a mut dyn Task,
    /// Whether the run is one of several, whose model is returned and not exported.
    is_in_sweep: bool,
    state: State,
    /// The output folder and the logs. `None` in a dry run and on all ranks but 0.
    output: Option<Output>,

    /// The batches of the steps to come.
    stream: Stream<LocalBatch>,
    /// The objectives that are trained.
    objectives: Vec<Arc<dyn Objective>>,
    backend: Arc<dyn Backend>,
    model: Model,
    gradients: Gradients,
    optimizer: Optimizer,
    /// All-reduces the gradients, if there are several ranks.
    exchange: Option<Exchange>,
    /// Cuts a batch into passes that fit, if the run is on a GPU.
    batch_limit: Option<MicroBatchLimit>,
    /// The steps whose losses have not been read from the device yet.
    pending: Pending,

    logging: Timer,
    evaluating: Option<Timer>,
    eval_batch_size: usize,
    saving: Timer,
    save_seconds: f64,
    last_saved: Instant,
    /// The step of the checkpoint that this process resumed from, or 0.
    first_step: u64,

    /// Whether `--early-stopping-patience` has ended the run.
    is_out_of_patience: bool,
    /// The gradient's norm in the last step that was read and not skipped.
    grad_norm: f64,
    /// How many steps since then have overflowed in fp16.
    skipped_in_a_row: u32,
    /// If the error that ended the run was a loss that is not finite: the first bad step.
    diverged_at: Option<u64>,
    /// Set by Ctrl-C and the like.
    interrupted: Arc<AtomicBool>,

    timing: Timing,
    process_started: Instant,
    /// The seconds that earlier processes used of `--max-time`.
    earlier_seconds: f64,
}

impl Trainer<'_> {
    /// Takes the remaining steps.
    pub(crate) fn train(&mut self) -> Result<()> {
        self.evaluate_and_save()?;
        // Starts as true, since an earlier process may have been killed between saving a checkpoint
        // and deleting the old ones.
        let mut has_saved = true;
        while !self.is_over() {
            self.step()?;
            if self.task.inspects_after(self.state.global_step) {
                self.read_pending_steps()?;
                self.task.inspect(&self.model, self.state.global_step);
            }
            if has_saved {
                self.delete_old_checkpoints()?;
            }
            has_saved = self.evaluate_and_save()?;
        }
        self.task.examples().warn_of_missed_sources(self.state.global_step);
        self.delete_old_checkpoints()
    }

    /// One update: a batch, its gradients, the optimizer, and the logs.
    fn step(&mut self) -> Result<()> {
        let started = Instant::now();
        let batch = self.next_batch()?;
        let batch = self.prepare(batch)?;
        if self.state.global_step == 0 {
            self.state.start_up_seconds = self.used_seconds()?;
        }

        let passes =
            accumulate(&batch, &self.model, &self.gradients, self.job, self.exchange.as_ref());

        let learning_rate = self.state.learning_rate();
        self.state.global_step += 1;
        let grad_norm =
            self.optimizer.step(&self.model, &self.gradients, &mut self.state, learning_rate);
        self.share_weights();
        self.count(&passes);
        self.timing.stepping += started.elapsed();

        // Reading a loss waits for a GPU, so the losses of several steps may be read together.
        let number = self.state.global_step;
        if self.pending.push(Step {
            number,
            batch,
            losses: passes.losses,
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

    /// Evaluates and saves, each if it is due, and returns whether it saved. After a signal such as
    /// Ctrl-C, this saves a checkpoint and returns an error.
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

    /// The next step's batch. If the data cannot be read, this saves a checkpoint before it fails.
    fn next_batch(&mut self) -> Result<LocalBatch> {
        let started = Instant::now();
        let batch = self.stream.next().expect("the stream is endless");
        let teaching = batch.as_ref().map(|batch| batch.teaching).unwrap_or_default();
        self.timing.waiting += started.elapsed().saturating_sub(teaching);
        self.timing.teaching += teaching;
        self.save_if_failed(batch)
    }

    /// Turns dropout off until `--dropout-after-epochs`, cuts sequences while they grow, and halves the
    /// micro-batches that do not fit in a GPU's memory.
    fn prepare(&mut self, mut batch: LocalBatch) -> Result<LocalBatch> {
        let LocalBatch { micro_batches, objectives, .. } = &mut batch;
        if self.is_before_dropout() {
            micro_batches.iter_mut().for_each(|pass| pass.batch.skip_dropout());
        }
        // A label for a whole sequence, such as a pair's, does not hold for a piece of it.
        if let Some(most) = self.state.longest_sequence()
            && objectives.iter().all(|objective| objective.head().labels_tokens())
        {
            micro_batches.iter_mut().for_each(|pass| pass.batch.cut_sequences(most));
        }
        while let Some(untried) =
            self.batch_limit.as_ref().and_then(|limit| limit.cut(micro_batches))
        {
            // Synchronize first, or `try_out` would mistake a pending step's failure for this batch
            // running out of memory.
            self.read_pending_steps()?;
            if let Some(limit) = &mut self.batch_limit {
                limit.try_out(&micro_batches[untried], objectives, &self.model, &self.gradients);
            }
        }
        Ok(batch)
    }

    /// Under Muon each rank updates only some of the matrices, and sends those to the others.
    fn share_weights(&mut self) {
        let Some(exchange) = &self.exchange else { return };
        let started = Instant::now();
        self.optimizer.share_weights(&self.model, &self.gradients, exchange);
        self.timing.exchanging += started.elapsed();
    }

    /// Adds a step's rows and tokens to the run's.
    fn count(&mut self, passes: &Passes) {
        let was_before_dropout = self.is_before_dropout();
        self.state.manifest.counts += passes.seen;
        if was_before_dropout && !self.is_before_dropout() && !self.is_over() {
            let step = console::count(self.state.global_step);
            console::note(format_args!(
                "step {step}: dropout begins, which raises the training loss"
            ));
        }
        self.timing.tokens += passes.seen.tokens;
        self.timing.exchanging += passes.exchanging;
        self.timing.gradient_bytes = self.gradients.bytes() as u64;
    }

    fn seconds(&self) -> f64 {
        self.state.seconds.unwrap_or(0.0)
    }

    /// Under `--max-time`, how much of it is used by rank 0's clock.
    fn used_seconds(&self) -> Result<Option<f64>> {
        let Length::MaxSeconds(_) = self.state.length else { return Ok(None) };
        let seconds = self.earlier_seconds + self.process_started.elapsed().as_secs_f64();
        self.job.ranks.on_rank_0(|| Ok(seconds)).map(Some)
    }

    fn epoch(&self) -> f64 {
        self.state.manifest.counts.rows as f64 / self.task.examples().epoch_rows() as f64
    }

    fn is_before_dropout(&self) -> bool {
        self.job.config().dropout_after_epochs.is_some_and(|epochs| self.epoch() < epochs)
    }

    fn is_over(&self) -> bool {
        self.is_out_of_patience || self.state.has_reached_its_length()
    }

    fn is_evaluation_due(&mut self) -> bool {
        let (step, seconds) = (self.state.global_step, self.seconds());
        let is_before_training = step == 0 && self.task.evaluates_before_training();
        let is_up = self.evaluating.as_mut().is_some_and(|timer| timer.is_up(step, seconds));
        is_before_training || is_up || self.is_over()
    }
}
