//! `train --dry-run`: what a run will cost, from a few real steps.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::{self, count};

use crate::job::Job;
use crate::schedule::{Length, MAX_STEPS};
use crate::task::Task;
use crate::trainer::dry_run::StepTimings;
use crate::trainer::timetable::Timetable;

/// Saving cannot be timed without writing. This is the pace of hashing and syncing to an SSD.
const SAVED_BYTES_PER_SECOND: f64 = 300e6;

#[derive(Serialize, JsonSchema)]
pub struct Estimate {
    /// Optimizer steps in the whole run.
    pub steps: u64,
    /// Passes over the data.
    epochs: f64,
    /// Tokens that are not padding.
    pub tokens: u64,
    /// The whole command, with its evaluations and checkpoints.
    seconds: f64,
    /// On the device that computes, for each rank.
    peak_memory_bytes: u64,
    /// On the host. It differs from the last only beside a GPU.
    peak_host_memory_bytes: u64,
    /// The most that the output folder holds.
    disk_bytes: u64,
    /// What is out of proportion, in sentences.
    pub advice: Vec<String>,
    #[serde(skip)]
    is_on_gpu: bool,
}

/// The time and the disk that a run of some steps would take.
struct Costs<'a> {
    job: &'a Job<'a>,
    timetable: Timetable,
    evaluates_before_training: bool,
    timings: &'a StepTimings,
    /// If a teacher's labels are kept: the steps that need the teacher, and the labels' bytes.
    cache: Option<(u64, u64)>,
}

impl Costs<'_> {
    /// Checkpoints at `--save-steps` and at the end, and those that the clock adds.
    fn checkpoints(&self, steps: u64, seconds: f64) -> (u64, u64) {
        let regular = self.timetable.save.count_in(steps, seconds) + 1;
        let between = seconds / regular as f64;
        let by_clock = regular.saturating_mul((between / self.timetable.save_seconds) as u64);
        (regular, by_clock.min(steps.saturating_sub(regular)))
    }

    /// Evaluations before the last step, of which each may be a new best.
    fn evaluations(&self, steps: u64, seconds: f64) -> u64 {
        self.timetable.eval.map_or(0, |interval| interval.count_in(steps, seconds))
    }

    /// All of a run but what follows its last step, which `--max-time` leaves out too.
    fn seconds_to_last_step(&self, steps: u64) -> f64 {
        let Self { job, timings, .. } = self;
        let plain_steps = timings.steps_before_dropout.min(steps);
        let cached_steps = self.cache.map_or(0, |(taught, _)| steps.saturating_sub(taught));
        let stepping = plain_steps as f64 * timings.step_seconds
            + (steps - plain_steps) as f64 * timings.later_step_seconds
            - cached_steps as f64 * timings.teaching_seconds;
        let run_seconds = match job.run.length {
            Length::MaxSeconds(seconds) => seconds,
            Length::MaxSteps(_) => stepping,
        };
        let evaluations = self.evaluations(steps, run_seconds);
        let (regular, by_clock) = self.checkpoints(steps, run_seconds);
        let at_bests = if job.execution().load_best_model_at_end { evaluations } else { 0 };
        let saves = (regular - 1).max(at_bests) + by_clock;
        let evaluations = evaluations + u64::from(self.evaluates_before_training);
        timings.start_seconds
            + stepping
            + evaluations as f64 * timings.evaluation_seconds
            + saves as f64 * timings.checkpoint_bytes as f64 / SAVED_BYTES_PER_SECOND
    }

    fn seconds(&self, steps: u64) -> f64 {
        let StepTimings { evaluation_seconds, checkpoint_bytes, export_bytes, .. } = self.timings;
        self.seconds_to_last_step(steps)
            + evaluation_seconds
            + (checkpoint_bytes + export_bytes) as f64 / SAVED_BYTES_PER_SECOND
    }

    fn steps(&self) -> u64 {
        let seconds = match self.job.run.length {
            Length::MaxSteps(steps) => return steps,
            Length::MaxSeconds(seconds) => seconds,
        };
        // The run ends with the first step that reaches its time.
        let (mut too_few, mut enough) = (0, MAX_STEPS);
        while too_few + 1 < enough {
            let middle = u64::midpoint(too_few, enough);
            if self.seconds_to_last_step(middle) < seconds {
                too_few = middle
            } else {
                enough = middle
            }
        }
        enough
    }

    fn disk_bytes(&self, steps: u64, seconds: f64) -> u64 {
        let execution = self.job.execution();
        let (regular, by_clock) = self.checkpoints(steps, seconds);
        let has_bests = execution.load_best_model_at_end && self.evaluations(steps, seconds) > 0;
        let mut kept = regular + (by_clock + u64::from(has_bests)).min(2);
        if let Some(limit) = execution.save_total_limit {
            // The oldest goes only once the next is there, and the best stays.
            let spared = if self.evaluations(steps, seconds) > 0 { 2 } else { 1 };
            kept = kept.min((limit as u64).max(spared) + 1);
        }
        kept * self.timings.checkpoint_bytes
            + self.timings.export_bytes
            + self.cache.map_or(0, |(_, bytes)| bytes)
    }
}

impl Estimate {
    /// Extrapolates `timings` to the whole run. The caller fills in `advice`.
    pub fn new(job: &Job, task: &dyn Task, timings: &StepTimings) -> Self {
        let costs = Costs {
            job,
            timetable: Timetable::new(job, task),
            evaluates_before_training: task.evaluates_before_training(),
            timings,
            cache: task
                .examples()
                .cached_bytes()
                .map(|bytes| (task.examples().epoch_steps(), bytes)),
        };
        let steps = costs.steps();
        let seconds = costs.seconds(steps);
        Self {
            steps,
            epochs: steps as f64 / task.examples().epoch_steps() as f64,
            tokens: (steps as f64 * timings.step_tokens) as u64,
            seconds,
            peak_memory_bytes: timings.device_memory.unwrap_or(timings.host_memory),
            peak_host_memory_bytes: timings.host_memory,
            disk_bytes: costs.disk_bytes(steps, seconds),
            advice: Vec::new(),
            is_on_gpu: timings.device_memory.is_some(),
        }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [steps, tokens] = [self.steps, self.tokens].map(count);
        writeln!(f, "steps:  {steps}, which are {:.2} epochs and {tokens} tokens", self.epochs)?;
        writeln!(f, "time:   {}", rounded(self.seconds))?;
        write!(f, "memory: {}", console::size(self.peak_memory_bytes))?;
        if self.is_on_gpu {
            write!(f, " on the GPU, {} on the host", console::size(self.peak_host_memory_bytes))?;
        }
        write!(f, "\ndisk:   {}", console::size(self.disk_bytes))?;
        self.advice.iter().try_for_each(|advice| write!(f, "\nadvice: {advice}"))
    }
}

/// To the second, or from ten minutes on to the minute.
fn rounded(seconds: f64) -> humantime::FormattedDuration {
    let unit = if seconds < 600.0 { 1.0 } else { 60.0 };
    humantime::format_duration(Duration::from_secs(((seconds / unit).ceil() * unit) as u64))
}
