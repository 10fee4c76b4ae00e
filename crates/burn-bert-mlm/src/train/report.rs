//! What `train` prints at its end.

use std::path::Path;
use std::time::Instant;

use bert_train::{Evaluation, TaskResult, Trained};
use schemars::JsonSchema;
use serde::Serialize;
use toolkit::Outcome;
use toolkit::console::{self, count};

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
    /// The share that rank 0 spent waiting for gradients and weights from the others. What a GPU
    /// waits for under NCCL does not count.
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

pub(super) fn outcome(
    dir: &Path,
    Trained { state, timing, was_up_to_date }: &Trained,
    started: Instant,
) -> Outcome {
    let status = if *was_up_to_date { "up to date: " } else { "" };
    let before = state.evaluation_at(0);
    let after = state.exported_step.and_then(|step| state.evaluation_at(step));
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
    let steps = count(state.global_step);
    let tokens = count(state.manifest.counts.tokens);
    let mut text = format!("{}: {status}{steps} steps, {tokens} tokens", console::path(dir));
    if timing.tokens > 0 {
        text += &format!(
            "; {:.0} s at {} tokens/s",
            report.train_runtime,
            count(report.train_tokens_per_second as u64)
        );
    }
    if !state.has_reached_its_length() {
        text += "\nstopped early, since the held-out loss no longer fell";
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
