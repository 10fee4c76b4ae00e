//! `train`: find out where the run stands, carry it to its end, and report.

mod card;
mod defaults;
mod estimate;
mod finish;
mod flags;
mod history;
pub(crate) mod intervals;
pub(crate) mod job;
mod mixture;
mod optimizer;
pub(crate) mod options;
mod pair_heads;
mod parts;
mod pretrained;
mod pretraining;
mod record;
mod resolve;
mod resume;
pub(crate) mod schedule;
pub(crate) mod settings;
mod signals;
mod sizing;
mod started;
mod state;
mod steering;
mod store;
mod summary;
mod timing;
mod trainer;
mod watch;

use std::path::{Path, PathBuf};
use std::time::Instant;

use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::{self, count};
use toolkit::{Given, InUse, Outcome, Result, advice};

pub(crate) use self::estimate::Estimate;
pub(crate) use self::flags::{EXAMPLE, Flags};
use self::job::Job;
pub(crate) use self::parts::MODEL_FILES;
use self::pretraining::Pretraining;
use self::resume::ResumePoint;
use self::schedule::Length;
pub(crate) use self::state::State;
pub(crate) use self::steering::SteeringFlags;
use self::store::Store;
pub(crate) use self::store::remove_run;
use self::timing::Timing;
use self::trainer::{Fitted, Trainer};
pub(crate) use self::watch::plot::Curves;
use crate::compute::Hardware;
use crate::evaluate::Evaluation;
use crate::ranks::Ranks;
use crate::totals::TaskResult;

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

pub(crate) fn run(
    flags: &Flags,
    given: &Given,
    ranks: &Ranks,
    hardware: &Hardware,
) -> Result<Outcome> {
    let started = Instant::now();
    let job = Pretraining::open(flags, given, ranks, hardware)?;
    let _in_use = InUse::lock(job.input_paths.iter().map(PathBuf::as_path));
    let wanted = job.stage.initial_state(&job)?;
    ranks.require_same(&(&wanted, &job.options.intervals), "their data or settings")?;
    let here = ranks.on_this_machine();
    let cards = flags.compute.cuda_cards();
    if hardware.is_gpu && cards > here {
        console::warn(format_args!(
            "{} of this machine's {cards} cards will be idle. --ranks auto (or `ranks=auto`) \
             uses all, and CUDA_VISIBLE_DEVICES chooses some",
            cards - here
        ));
    }
    if flags.dry_run {
        let mut trainer = Trainer::restore(&job, None, wanted, started)?;
        let rehearsal = trainer.rehearse()?;
        return Ok(estimate::report(&job, &rehearsal, |length| {
            job.stage.advice(trainer.trainee(), Some(length))
        }));
    }
    let dir = &job.options.output_dir;
    let mut store = None;
    match ranks.on_rank_0(|| ResumePoint::of(&job, store.insert(Store::open(&job)?), wanted))? {
        ResumePoint::Finished(state) => {
            if let (Some(_), Length::MaxSteps(_)) = (flags.length.max_time, state.length) {
                console::note(
                    "--model-size auto ended this run before its time, since more epochs would \
                     gain little; to go on anyway, give a larger --num-train-epochs in place of \
                     --max-time",
                );
            }
            Ok(report(dir, &state, Timing::default(), started, "up to date: "))
        }
        ResumePoint::GoesOnFrom(state) => {
            let mut trainer = Trainer::restore(&job, store, state, started)?;
            if job.options.overwrite_output_dir {
                advice::note_overwritten();
            }
            let trained = trainer.train().map_err(|error| trainer.with_way_to_recover(error));
            trained.and(trainer.close_logs())?;
            let (state, timing) = trainer.export()?;
            Ok(report(dir, &state, timing, started, ""))
        }
    }
}

/// Whether a run has been saved in `dir`, finished or not.
pub(crate) fn holds_a_run(dir: &Path) -> Result<bool> {
    Ok(started::Started::in_folder(dir)?.settings.is_some())
}

/// Carries a run of one process to its end, from its newest checkpoint, and writes no finished model.
/// `check_loaded` is called between loading the model and the first step.
pub(crate) fn fit(job: &Job, check_loaded: impl FnOnce() -> Result<()>) -> Result<Fitted> {
    let store = Store::open(job)?;
    let (ResumePoint::Finished(state) | ResumePoint::GoesOnFrom(state)) =
        ResumePoint::of(job, &store, job.stage.initial_state(job)?)?;
    let trainer = Trainer::restore(job, Some(store), state, Instant::now())?;
    check_loaded()?;
    trainer.fit()
}

/// Fails if the job's model does not load or fit. This writes nothing.
pub(crate) fn try_start(job: &Job) -> Result<()> {
    let state = job.stage.initial_state(job)?;
    job.stage.start(job, &state, job.stage.backend(job, &state)?).map(drop)
}

fn report(dir: &Path, state: &State, timing: Timing, started: Instant, status: &str) -> Outcome {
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
