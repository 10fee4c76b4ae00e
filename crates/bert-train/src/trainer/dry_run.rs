//! A few real steps that are timed and then forgotten.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::time::Instant;

use toolkit::{Error, Result};

use super::Trainer;
use crate::host_memory::resident;

/// How long the steps are timed for, unless two of them take longer.
const TIMED_SECONDS: f64 = 5.0;
const EVALUATED_SECONDS: f64 = 1.5;

/// What a dry run measures.
pub struct StepTimings {
    /// Opening the data and the model, and what a first step takes beyond a later one.
    pub(crate) start_seconds: f64,
    pub step_seconds: f64,
    /// The part of a step that a teacher takes.
    pub(crate) teaching_seconds: f64,
    pub step_tokens: f64,
    pub(crate) steps_before_dropout: u64,
    /// The seconds of a step once dropout has begun.
    pub(crate) later_step_seconds: f64,
    pub(crate) evaluation_seconds: f64,
    pub host_memory: u64,
    pub(crate) device_memory: Option<u64>,
    /// The finished model, with a whole copy for each head that is also exported alone.
    pub(crate) export_bytes: u64,
    pub(crate) checkpoint_bytes: u64,
}

impl Trainer<'_> {
    /// The trainer must have no output folder.
    pub(crate) fn time_first_steps(&mut self) -> Result<StepTimings> {
        self.task.summarize(self.job, &self.model);
        // The first steps compile kernels and touch their memory for the first time.
        self.time_steps(0, 1, 0.5)?;
        let first_steps = self.state.global_step;
        let warm = self.process_started.elapsed().as_secs_f64();
        let step_seconds = self.time_steps(0, 2, TIMED_SECONDS)?;
        let teaching_seconds = step_seconds * self.timing.share(self.timing.teaching);
        let evaluation_seconds = self.time_evaluation()?;

        let epochs = self.job.config().dropout_after_epochs.unwrap_or(f64::INFINITY);
        let steps_before_dropout =
            (epochs * self.task.examples().epoch_steps() as f64).ceil() as u64;
        let (reached, total) = self
            .state
            .length
            .position(steps_before_dropout, steps_before_dropout as f64 * step_seconds);
        let later_step_seconds = if reached < total {
            let rows = (epochs * self.task.examples().epoch_rows() as f64).ceil() as u64;
            self.time_steps(rows, 2, TIMED_SECONDS)?
        } else {
            step_seconds
        };

        let parameters = self.model.parameters();
        let weights: usize = parameters.iter().map(|parameter| parameter.size()).sum();
        let tokenizer: usize =
            self.job.tokenizer.files(None).iter().map(|(_, text)| text.len()).sum();
        let model_bytes = (weights * size_of::<f32>() + tokenizer) as u64;
        let exported_alone = self.task.extra_files().exported_heads.len();
        Ok(StepTimings {
            start_seconds: (warm - first_steps as f64 * step_seconds).max(0.0),
            step_seconds,
            teaching_seconds,
            step_tokens: self.timing.tokens as f64 / self.state.global_step as f64,
            steps_before_dropout,
            later_step_seconds,
            evaluation_seconds,
            host_memory: resident(),
            device_memory: self.backend.reserved_memory(),
            export_bytes: model_bytes * (1 + exported_alone as u64),
            checkpoint_bytes: model_bytes + self.optimizer.bytes(),
        })
    }

    /// The mean seconds of at least `min_steps` steps, taken as if `rows` had been trained on.
    fn time_steps(&mut self, rows: u64, min_steps: u32, seconds: f64) -> Result<f64> {
        let started = Instant::now();
        let mut steps = 0;
        while steps < min_steps || self.job.ranks.any(started.elapsed().as_secs_f64() < seconds) {
            if self.job.ranks.any(self.interrupted.load(Ordering::Relaxed)) {
                return Err(self.job.ranks.together(Error::interruption("interrupted")));
            }
            self.state.manifest.counts.rows = rows;
            self.step()?;
            steps += 1;
        }
        self.read_pending_steps()?;
        Ok(started.elapsed().as_secs_f64() / f64::from(steps))
    }

    /// The seconds of a whole evaluation, from its first batches.
    fn time_evaluation(&mut self) -> Result<f64> {
        let at_once = (self.eval_batch_size * self.job.ranks.count) as u64;
        let batches: u64 =
            self.task.held_out().iter().map(|source| source.rows().div_ceil(at_once)).sum();
        if batches == 0 {
            return Ok(0.0);
        }
        let started = Instant::now();
        let begun = Cell::new(0_u64);
        let should_stop = || {
            begun.set(begun.get() + 1);
            begun.get() > 1 && started.elapsed().as_secs_f64() > EVALUATED_SECONDS
        };
        let whole = self.measure(should_stop)?;
        let done = if whole.is_some() { batches } else { begun.get() - 1 };
        Ok(started.elapsed().as_secs_f64() * batches as f64 / done.max(1) as f64)
    }
}
