//! `train`: find out where the run stands, carry it to its end, and report.

mod card;
mod flags;
mod gradients;
mod history;
mod job;
mod optimizer;
mod pending;
mod pretrained;
mod schedule;
mod settings;
mod signals;
mod standing;
mod state;
mod store;
mod timing;
mod trainer;
mod watch;

use std::time::Instant;

use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::{self, count};
use toolkit::{Outcome, Result};

pub(crate) use self::flags::{EXAMPLE, Flags, Size};
use self::job::Job;
use self::standing::Standing;
pub(crate) use self::state::State;
use self::store::Store;
use self::timing::Timing;
use self::trainer::Trainer;
use crate::compute::Hardware;
use crate::evaluate::Evaluation;
use crate::ranks::Ranks;
use crate::tally::TaskResult;

#[derive(Serialize, JsonSchema)]
pub(crate) struct Report {
    /// Optimizer steps in the whole run.
    global_step: u64,
    /// Seconds that this command took.
    train_runtime: f64,
    /// Tokens that are not padding, over the time of this command's steps, without evaluation
    /// and saving. 0 if there was nothing left to do.
    train_tokens_per_second: f64,
    /// The share of the steps' time that went into waiting for data.
    data_wait_fraction: f64,
    /// The share that rank 0 spent summing gradients with the others, or waiting for them.
    communication_fraction: f64,
    /// The bytes of gradients that each rank contributed to the last step's sum.
    gradient_bytes: u64,
    /// These seven describe the exported model as `eval` does, and are null or empty without
    /// `--eval-data`.
    eval_loss: Option<f64>,
    perplexity: Option<f64>,
    eval_accuracy: Option<f64>,
    unigram_loss: Option<f64>,
    eval_targets: Option<u64>,
    validation_loss: Option<f64>,
    tasks: Vec<TaskResult>,
    /// A pretrained model's evaluation before the first step.
    before: Option<Evaluation>,
}

pub(crate) fn run(flags: &Flags, ranks: &Ranks, hardware: &Hardware) -> Result<Outcome> {
    let started = Instant::now();
    let job = Job::open(flags, ranks, hardware)?;
    let wanted = job.initial_state()?;
    // These may change on resuming, but they decide when the ranks talk.
    let rhythm = (&flags.intervals, flags.data.per_device_eval_batch_size);
    ranks.require_same(&(&wanted, rhythm), "their data or settings")?;
    let mut store = None;
    match ranks.lead(|| Standing::of(flags, store.insert(Store::open(&job)?), wanted))? {
        Standing::Finished(state) => {
            Ok(report(flags, &state, Timing::default(), started, "up to date: "))
        }
        Standing::GoesOnFrom(state) => {
            let (state, timing) = Trainer::new(&job, store, state, started)?.run()?;
            Ok(report(flags, &state, timing, started, ""))
        }
    }
}

fn report(flags: &Flags, state: &State, timing: Timing, started: Instant, status: &str) -> Outcome {
    let (before, after) =
        (state.evaluation_at(0), state.exported_step.and_then(|step| state.evaluation_at(step)));
    let report = Report {
        global_step: state.global_step,
        train_runtime: started.elapsed().as_secs_f64(),
        train_tokens_per_second: timing.tokens_per_second(),
        data_wait_fraction: timing.share(timing.waiting),
        communication_fraction: timing.share(timing.exchanging),
        gradient_bytes: timing.gradient_bytes,
        eval_loss: after.map(|after| after.eval_loss),
        perplexity: after.and_then(|after| after.perplexity),
        eval_accuracy: after.and_then(|after| after.eval_accuracy),
        unigram_loss: after.and_then(|after| after.unigram_loss),
        eval_targets: after.map(|after| after.eval_targets),
        validation_loss: after.map(|after| after.validation_loss),
        tasks: after.map(|after| after.tasks.clone()).unwrap_or_default(),
        before: before.cloned(),
    };
    let (dir, steps, tokens) = (
        console::path(&flags.output_dir),
        count(state.global_step),
        count(state.manifest.counts.tokens),
    );
    let mut text = format!("{dir}: {status}{steps} steps, {tokens} tokens");
    if timing.tokens > 0 {
        text += &format!(
            "; {:.0} s at {} tokens/s",
            report.train_runtime,
            count(report.train_tokens_per_second as u64)
        );
    }
    if let Some(best) = state.exported_step.filter(|&step| step != state.global_step) {
        text += &format!("\nexported the best checkpoint, from step {}", count(best));
    }
    match (before, after) {
        (Some(before), Some(after)) => text += &format!("\nbefore: {before}\nafter:  {after}"),
        (None, Some(after)) => text += &format!("\n{after}"),
        _ => {}
    }
    Outcome::new(&report, text)
}
