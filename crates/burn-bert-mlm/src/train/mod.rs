//! `train`: find out where the run stands, carry it to its end, and report.

mod flags;
mod job;
mod optimizer;
mod schedule;
mod settings;
mod state;
mod store;
mod trainer;
mod watch;

use std::time::Instant;

use burn::tensor::Device;
use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::{self, count};
use toolkit::{Error, Outcome, Result};

pub(crate) use self::flags::{EXAMPLE, Flags};
use self::job::Job;
use self::state::START_AGAIN;
pub(crate) use self::state::State;
use self::store::Store;
use self::trainer::{Timing, Trainer};
use crate::evaluate::Evaluation;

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
    /// These four describe the exported model, and are null without `--eval-data`.
    eval_loss: Option<f64>,
    perplexity: Option<f64>,
    eval_accuracy: Option<f64>,
    unigram_loss: Option<f64>,
    /// A pretrained model's evaluation before the first step.
    before: Option<Evaluation>,
}

pub(crate) fn run(flags: &Flags, device: &Device) -> Result<Outcome> {
    let started = Instant::now();
    let job = Job::open(flags)?;
    let (mut store, wanted) = (Store::open(&flags.output_dir)?, job.initial_state()?);
    let mut resumed = None;
    if !flags.overwrite_output_dir {
        let finished = store.finished()?;
        if let Some(state) = &finished {
            state.require_continued_by(&wanted, &flags.output_dir)?;
            let steps = store.steps();
            let best = state
                .best_step(|step| steps.contains(&step))
                .filter(|_| flags.intervals.load_best_model_at_end);
            let is_same_export =
                state.exported_step == best.or(Some(state.global_step)) || steps.is_empty();
            if state.length == wanted.length
                && is_same_export
                && state.manifest.is_intact(&flags.output_dir)
            {
                return Ok(report(flags, state, Timing::default(), started, "up to date: "));
            }
        }
        resumed = store.newest_whole()?;
        resumed
            .iter()
            .try_for_each(|state| state.require_continued_by(&wanted, &flags.output_dir))?;
        if finished.is_some() && resumed.is_none() {
            return Err(Error::at(
                &flags.output_dir,
                "holds a finished model, but no checkpoint to go on from",
            )
            .help(START_AGAIN));
        }
    }
    let (state, timing) =
        Trainer::new(&job, &mut store, resumed.unwrap_or(wanted), started, device)?.run(device)?;
    Ok(report(flags, &state, timing, started, ""))
}

fn report(flags: &Flags, state: &State, timing: Timing, started: Instant, status: &str) -> Outcome {
    let (before, after) =
        (state.evaluation_at(0), state.exported_step.and_then(|step| state.evaluation_at(step)));
    let report = Report {
        global_step: state.global_step,
        train_runtime: started.elapsed().as_secs_f64(),
        train_tokens_per_second: timing.tokens_per_second(),
        data_wait_fraction: timing.waiting.as_secs_f64() / timing.stepping.as_secs_f64().max(1e-9),
        eval_loss: after.map(|after| after.eval_loss),
        perplexity: after.map(|after| after.perplexity),
        eval_accuracy: after.map(|after| after.eval_accuracy),
        unigram_loss: after.map(|after| after.unigram_loss),
        before,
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
