//! Finds the checkpoint that a run resumes from. Nothing is written before this is known.

use std::path::Path;

use bert_model::WEIGHTS_FILE;
use serde::{Deserialize, Serialize};
use toolkit::{Digest, Error, Result, differences, files};

use super::store::Store;
use super::{START_AGAIN, history};
use crate::config::Execution;
use crate::job::Job;
use crate::schedule::Length;
use crate::state::State;

#[derive(Serialize, Deserialize)]
pub(crate) enum ResumePoint {
    /// The folder holds what the job would export.
    Finished(State),
    /// Training resumes from this state's checkpoint, or starts afresh at step 0.
    GoesOnFrom(State),
}

impl ResumePoint {
    /// Fails if the folder holds another run than the job's.
    pub(crate) fn find(job: &Job, store: &Store) -> Result<Self> {
        if job.overwrite {
            return Ok(Self::GoesOnFrom(job.run.clone()));
        }
        let finished = store.finished()?;
        if let Some(state) = &finished {
            require_same_run(state, &job.run, &job.output_dir)?;
            if is_up_to_date(state, job, store)? {
                job.steering.warn_if_too_late(state);
                return Ok(Self::Finished(state.clone()));
            }
        }
        let Some(mut state) = newest_good_checkpoint(job, store, finished.is_some())? else {
            if job.steering.finish_in.is_some() {
                return Err(Error::at(
                    &job.output_dir,
                    "holds no checkpoint for --finish-in to go on from",
                )
                .help(
                    "a new run takes its length from --max-steps, --max-time or --num-train-epochs",
                ));
            }
            let mut state = job.run.clone();
            job.steering.steer(&mut state);
            return Ok(Self::GoesOnFrom(state));
        };
        history::restore(&mut state, &job.output_dir)?;
        if let Some(best) = exported_best_step(finished.as_ref(), &state, job.execution()) {
            require_copy_of_best(best, store)?;
        }
        take_over_changes(job, &mut state);
        Ok(Self::GoesOnFrom(state))
    }
}

/// Fails, naming every difference, unless `wanted` is the `stored` run or a longer one.
pub fn require_same_run(stored: &State, wanted: &State, dir: &Path) -> Result<()> {
    let mut changes = differences(&stored.manifest, &wanted.manifest, &["execution"]);
    let is_no_shorter = match (stored.length, wanted.length) {
        (Length::MaxSteps(old), Length::MaxSteps(new)) => new >= old,
        (Length::MaxSeconds(old), Length::MaxSeconds(new)) => new >= old,
        _ => false,
    };
    let rows = stored.config().global_batch_size;
    let safe_way = if changes.is_empty() {
        if is_no_shorter {
            return Ok(());
        }
        changes.push(format!("the length was {} and is {}", stored.length, wanted.length));
        "to end it sooner, keep its length and add --finish-in STEPS".into()
    } else if rows != wanted.config().global_batch_size {
        format!("to resume, make ranks × batch size × accumulation steps {rows}")
    } else {
        "to resume, give the settings and data that it started with".into()
    };
    let help = format!("{safe_way}; or {START_AGAIN}");
    Err(Error::at(dir, format!("holds another run: {}", changes.join("; "))).help(help))
}

/// The first step of a divergence that the job is to go back before, with a new rate.
fn divergence_to_undo(state: &State, job: &Job) -> Option<u64> {
    state.diverging_since.filter(|_| job.steering.has_new_rate_for(state))
}

/// Whether the `finished` run needs no further step, and its export is the one that the job asks for.
fn is_up_to_date(finished: &State, job: &Job, store: &Store) -> Result<bool> {
    let execution = job.execution();
    let is_at_end =
        finished.length == job.run.length && finished.is_over(execution.early_stopping_patience);
    if !is_at_end || divergence_to_undo(finished, job).is_some() {
        return Ok(false);
    }
    let steps = store.steps()?;
    let at_hand = steps.iter().copied().chain(finished.exported_step).collect();
    let to_export = finished.step_to_export(&at_hand, execution.load_best_model_at_end);
    let is_same_step = finished.exported_step == Some(to_export) || steps.is_empty();
    Ok(is_same_step && finished.manifest.is_intact(&job.output_dir)?)
}

/// The state of the newest checkpoint that is intact and, if the job recovers from a divergence, is
/// from before that.
fn newest_good_checkpoint(job: &Job, store: &Store, is_finished: bool) -> Result<Option<State>> {
    let dir = &job.output_dir;
    let mut steps = store.steps()?;
    let Some(newest) = store.newest_whole(&steps)? else {
        if is_finished || files::exists(&dir.join(WEIGHTS_FILE))? {
            return Err(Error::at(dir, "holds a finished model, but no checkpoint to go on from")
                .help(START_AGAIN));
        }
        return Ok(None);
    };
    require_same_run(&newest, &job.run, dir)?;
    let Some(first_bad) = divergence_to_undo(&newest, job) else { return Ok(Some(newest)) };
    steps.retain(|&step| is_good(step, first_bad));
    store.newest_whole(&steps)
}

/// Copies into a checkpoint's state what a resumed job may change, such as `execution`, a greater
/// length and the steering flags.
fn take_over_changes(job: &Job, state: &mut State) {
    state.manifest.settings.execution = *job.execution();
    state.hub_commits.clone_from(&job.run.hub_commits);
    state.task_state.0.extend(job.run.task_state.0.clone());
    if std::mem::replace(&mut state.length, job.run.length) != job.run.length {
        state.steering.finish = None;
    }
    if state.is_over(job.execution().early_stopping_patience) {
        job.steering.warn_if_too_late(state);
    } else {
        job.steering.steer(state);
    }
}

/// Whether the checkpoint of `step` is from before a divergence. That of `first_bad_step - 1` is
/// not, since its weights gave the first bad loss.
pub(crate) fn is_good(step: u64, first_bad_step: u64) -> bool {
    step + 1 < first_bad_step
}

/// The step of the folder's finished model, if that is an earlier one than its run's last.
fn exported_best_step(
    finished: Option<&State>,
    resumed: &State,
    execution: &Execution,
) -> Option<u64> {
    match finished {
        Some(finished) => finished.exported_step.filter(|&step| step != finished.global_step),
        // A run that is being made longer has no manifest, but still has its earlier export.
        None => resumed.best_step(|step| step > 0 && execution.load_best_model_at_end),
    }
}

/// Fails if the export is the only copy of the `best` step's weights, which resuming would replace.
fn require_copy_of_best(best: u64, store: &Store) -> Result<()> {
    let dir = store.output.path();
    if !files::exists(&dir.join(WEIGHTS_FILE))? || store.whole(best)?.is_some() {
        return Ok(());
    }
    let exported = Digest::of_file(&dir.join(WEIGHTS_FILE))?;
    for step in store.steps()? {
        let whole = store.whole(step)?;
        if whole.is_some_and(|state| state.manifest.outputs.get(WEIGHTS_FILE) == Some(&exported)) {
            return Ok(());
        }
    }
    Err(Error::at(dir, format!("holds the only copy of the best weights, from step {best}"))
        .help(format!("going on would replace them: move {WEIGHTS_FILE} elsewhere first")))
}
