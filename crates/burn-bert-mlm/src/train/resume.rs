//! Where the output folder leaves a run. Nothing is written before this is known.

use bert_model::WEIGHTS_FILE;
use serde::{Deserialize, Serialize};
use toolkit::{Digest, Error, Result, files};

use super::history;
use super::options::Options;
use super::state::{START_AGAIN, State};
use super::store::Store;

#[derive(Serialize, Deserialize)]
pub(super) enum ResumePoint {
    Finished(State),
    GoesOnFrom(State),
}

impl ResumePoint {
    /// `wanted` is the run that the command asks for, before its first step.
    pub(super) fn of(options: &Options, store: &Store, wanted: State) -> Result<Self> {
        let dir = &options.output_dir;
        if options.overwrite_output_dir {
            return Ok(Self::GoesOnFrom(wanted));
        }
        let finished = store.finished()?;
        let steps = store.steps()?;
        if let Some(state) = &finished {
            state.require_continued_by(&wanted, dir)?;
            let at_hand = steps.iter().copied().chain(state.exported_step).collect();
            let to_export =
                state.step_to_export(&at_hand, options.intervals.load_best_model_at_end);
            let is_same_export = state.exported_step == Some(to_export) || steps.is_empty();
            if state.length == wanted.length && is_same_export && state.manifest.is_intact(dir)? {
                return Ok(Self::Finished(state.clone()));
            }
        }
        let Some(mut state) = store.newest_whole()? else {
            if finished.is_some() || files::exists(&dir.join(WEIGHTS_FILE))? {
                return Err(Error::at(
                    dir,
                    "holds a finished model, but no checkpoint to go on from",
                )
                .help(START_AGAIN));
            }
            return Ok(Self::GoesOnFrom(wanted));
        };
        state.require_continued_by(&wanted, dir)?;
        history::restore(&mut state, dir)?;
        if let Some(best) = exported_best_step(finished.as_ref(), &state, options) {
            require_copy_of_best(best, store)?;
        }
        state.hub_commits = wanted.hub_commits;
        Ok(Self::GoesOnFrom(state))
    }
}

/// The step of the folder's finished model, if that is an earlier one than its run's last.
fn exported_best_step(finished: Option<&State>, resumed: &State, options: &Options) -> Option<u64> {
    match finished {
        Some(finished) => finished.exported_step.filter(|&step| step != finished.global_step),
        // A run that is being made longer has no manifest, but still has its earlier export.
        None => resumed.best_step(|step| step > 0 && options.intervals.load_best_model_at_end),
    }
}

/// Going on would not come to those weights again.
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
