//! `train --dry-run`: what a run will cost, from a few real steps.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use toolkit::Outcome;
use toolkit::console::{self, count};

use super::job::Job;
use super::schedule::Length;
use super::sizing::RunLength;
use super::trainer::Rehearsal;

/// Saving cannot be timed without writing. This is the pace of hashing and syncing to an SSD.
const SAVED_BYTES_PER_SECOND: f64 = 300e6;

#[derive(Serialize, JsonSchema)]
pub(crate) struct Estimate {
    /// Optimizer steps in the whole run.
    steps: u64,
    /// Passes over the data.
    epochs: f64,
    /// Tokens that are not padding.
    tokens: u64,
    /// The whole command, with its evaluations and checkpoints.
    seconds: f64,
    /// On the device that computes, for each rank.
    peak_memory_bytes: u64,
    /// On the host. It differs from the last only beside a GPU.
    peak_host_memory_bytes: u64,
    /// The most that the output folder holds.
    disk_bytes: u64,
    /// What is out of proportion, in sentences.
    advice: Vec<String>,
}

struct Costs<'a> {
    job: &'a Job<'a>,
    rehearsal: &'a Rehearsal,
}

impl Costs<'_> {
    /// Checkpoints at `--save-steps` and at the end, and those that the clock adds.
    fn checkpoints(&self, steps: u64, seconds: f64) -> (u64, u64) {
        let intervals = &self.job.options.intervals;
        let regular = intervals.save.count_in(steps, seconds) + 1;
        let between = seconds / regular as f64;
        let by_clock = regular.saturating_mul((between / intervals.save_time.as_secs_f64()) as u64);
        (regular, by_clock.min(steps.saturating_sub(regular)))
    }

    /// Evaluations before the last step, of which each may be a new best.
    fn evaluations(&self, steps: u64, seconds: f64) -> u64 {
        self.job.options.intervals.eval.map_or(0, |own| own.count_in(steps, seconds))
    }

    /// All of a run but what follows its last step, which `--max-time` leaves out too.
    fn seconds_to_last_step(&self, steps: u64) -> f64 {
        let Self { job, rehearsal } = self;
        let plain_steps = rehearsal.steps_before_dropout.min(steps);
        let stepping = plain_steps as f64 * rehearsal.step_seconds
            + (steps - plain_steps) as f64 * rehearsal.later_step_seconds;
        let run_seconds = match job.length {
            Length::MaxSeconds(seconds) => seconds,
            Length::MaxSteps(_) => stepping,
        };
        let evaluations = self.evaluations(steps, run_seconds);
        let (regular, by_clock) = self.checkpoints(steps, run_seconds);
        let at_bests = if job.options.intervals.load_best_model_at_end { evaluations } else { 0 };
        let saves = (regular - 1).max(at_bests) + by_clock;
        let evaluations = evaluations + u64::from(job.stage.evaluates_before_training());
        rehearsal.start_seconds
            + stepping
            + evaluations as f64 * rehearsal.evaluation_seconds
            + saves as f64 * rehearsal.checkpoint_bytes as f64 / SAVED_BYTES_PER_SECOND
    }

    fn seconds(&self, steps: u64) -> f64 {
        let Rehearsal { evaluation_seconds, checkpoint_bytes, export_bytes, .. } = self.rehearsal;
        self.seconds_to_last_step(steps)
            + evaluation_seconds
            + (checkpoint_bytes + export_bytes) as f64 / SAVED_BYTES_PER_SECOND
    }

    fn steps(&self) -> u64 {
        let seconds = match self.job.length {
            Length::MaxSteps(steps) => return steps,
            Length::MaxSeconds(seconds) => seconds,
        };
        // The run ends with the first step that reaches its time.
        let (mut too_few, mut enough) = (0, super::schedule::MAX_STEPS);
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
        let options = &self.job.options;
        let (regular, by_clock) = self.checkpoints(steps, seconds);
        let has_bests =
            options.intervals.load_best_model_at_end && self.evaluations(steps, seconds) > 0;
        let mut kept = regular + (by_clock + u64::from(has_bests)).min(2);
        if let Some(limit) = options.save_total_limit {
            // The oldest goes only once the next is there, and the best stays.
            let spared = if self.evaluations(steps, seconds) > 0 { 2 } else { 1 };
            kept = kept.min((limit as u64).max(spared) + 1);
        }
        kept * self.rehearsal.checkpoint_bytes + self.rehearsal.export_bytes
    }
}

pub(super) fn report(
    job: &Job,
    rehearsal: &Rehearsal,
    advice: impl FnOnce(RunLength) -> Vec<String>,
) -> Outcome {
    let costs = Costs { job, rehearsal };
    let steps = costs.steps();
    let seconds = costs.seconds(steps);
    let tokens = steps as f64 * rehearsal.step_tokens;
    let estimate = Estimate {
        steps,
        epochs: steps as f64 / job.stage.examples().epoch_steps() as f64,
        tokens: tokens as u64,
        seconds,
        peak_memory_bytes: rehearsal.device_memory.unwrap_or(rehearsal.host_memory),
        peak_host_memory_bytes: rehearsal.host_memory,
        disk_bytes: costs.disk_bytes(steps, seconds),
        advice: advice(RunLength {
            steps,
            tokens,
            is_timed: matches!(job.length, Length::MaxSeconds(_)),
        }),
    };
    let on_host = console::size(rehearsal.host_memory);
    let memory = match rehearsal.device_memory {
        Some(bytes) => format!("{} on the GPU, {on_host} on the host", console::size(bytes)),
        None => on_host.to_string(),
    };
    let mut lines = vec![
        format!(
            "steps:  {}, which are {:.2} epochs and {} tokens",
            count(steps),
            estimate.epochs,
            count(estimate.tokens)
        ),
        format!("time:   {}", rounded(seconds)),
        format!("memory: {memory}"),
        format!("disk:   {}", console::size(estimate.disk_bytes)),
    ];
    lines.extend(estimate.advice.iter().map(|advice| format!("advice: {advice}")));
    Outcome::new(&estimate, lines.join("\n"))
}

/// To the second, or from ten minutes on to the minute.
fn rounded(seconds: f64) -> humantime::FormattedDuration {
    let unit = if seconds < 600.0 { 1.0 } else { 60.0 };
    humantime::format_duration(Duration::from_secs(((seconds / unit).ceil() * unit) as u64))
}
