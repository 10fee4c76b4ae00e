//! Where the output folder leaves a run. Nothing is written before this is known.

use bert_model::WEIGHTS_FILE;
use serde::{Deserialize, Serialize};
use toolkit::{Error, Result, files};

use super::flags::Flags;
use super::history;
use super::state::{START_AGAIN, State};
use super::store::Store;

#[derive(Serialize, Deserialize)]
pub(super) enum Standing {
    Finished(State),
    GoesOnFrom(State),
}

impl Standing {
    /// `wanted` is the run that the command asks for, before its first step.
    pub(super) fn of(flags: &Flags, store: &Store, wanted: State) -> Result<Self> {
        let dir = &flags.output_dir;
        if flags.overwrite_output_dir {
            return Ok(Self::GoesOnFrom(wanted));
        }
        let (finished, steps) = (store.finished()?, store.steps()?);
        if let Some(state) = &finished {
            state.require_continued_by(&wanted, dir)?;
            let at_hand = steps.iter().copied().chain(state.exported_step).collect();
            let to_export = state.step_to_export(&at_hand, flags.intervals.load_best_model_at_end);
            let is_same_export = state.exported_step == Some(to_export) || steps.is_empty();
            if state.length == wanted.length && is_same_export && state.manifest.is_intact(dir)? {
                return Ok(Self::Finished(state.clone()));
            }
            if !steps.is_empty() {
                require_copy_of_best(state, store)?;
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
        state.hub_commits = wanted.hub_commits;
        Ok(Self::GoesOnFrom(state))
    }
}

/// The last step's weights would come again on the way; an earlier one's would not.
fn require_copy_of_best(finished: &State, store: &Store) -> Result<()> {
    let dir = store.output.path();
    if let Some(best) = finished.exported_step.filter(|&step| step != finished.global_step)
        && files::exists(&dir.join(WEIGHTS_FILE))?
        && store.whole(best)?.is_none()
    {
        return Err(Error::at(
            dir,
            format!("holds the only copy of the best weights, from step {best}"),
        )
        .help(format!("going on would replace them: move {WEIGHTS_FILE} elsewhere first")));
    }
    Ok(())
}
