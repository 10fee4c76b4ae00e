//! The loop's entry points: a whole run, one run of a sweep, and a dry run.

use std::time::Instant;

use toolkit::{Result, advice};

use crate::checkpoint::resume::ResumePoint;
use crate::checkpoint::store::Store;
use crate::estimate::Estimate;
use crate::host_memory::require_room_for_first_step;
use crate::job::Job;
use crate::state::State;
use crate::task::Task;
use crate::trainer::Trainer;
use crate::trainer::saving::Fitted;
use crate::trainer::timing::Timing;

/// A run that has ended, and whose model is in the output folder.
pub struct Trained {
    pub state: State,
    pub timing: Timing,
    /// Whether this command found nothing to do.
    pub was_up_to_date: bool,
}

/// Trains to the end, from the newest checkpoint if there is one, and exports the model.
/// `--max-time` counts from `started`.
pub fn train(job: &Job, task: &mut dyn Task, started: Instant) -> Result<Trained> {
    // Only rank 0 opens the folder. It broadcasts the state to resume from.
    let mut store = None;
    let find = || ResumePoint::find(job, store.insert(Store::open(job, task.extra_files())?));
    let state = match job.ranks.on_rank_0(find)? {
        ResumePoint::Finished(state) => {
            return Ok(Trained { state, timing: Timing::default(), was_up_to_date: true });
        }
        ResumePoint::GoesOnFrom(state) => state,
    };
    let mut trainer = Trainer::restore(job, task, store, state, started)?;
    if job.overwrite {
        advice::note_overwritten();
    }
    let trained = trainer.train().map_err(|error| trainer.with_way_to_recover(error));
    trained.and(trainer.close_logs())?;
    let (state, timing) = trainer.export()?;
    Ok(Trained { state, timing, was_up_to_date: false })
}

/// Trains one run of a sweep in one process, and returns the model instead of exporting it.
/// `check_loaded` is called between loading the model and the first step.
pub fn fit(
    job: &Job,
    task: &mut dyn Task,
    check_loaded: impl FnOnce() -> Result<()>,
) -> Result<Fitted> {
    let store = Store::open(job, task.extra_files())?;
    let (ResumePoint::Finished(state) | ResumePoint::GoesOnFrom(state)) =
        ResumePoint::find(job, &store)?;
    let trainer = Trainer::restore(job, task, Some(store), state, Instant::now())?;
    check_loaded()?;
    trainer.fit()
}

/// Times a few real steps, and says what the whole run would take. This writes nothing.
pub fn dry_run(job: &Job, task: &mut dyn Task, started: Instant) -> Result<Estimate> {
    let timings =
        Trainer::restore(job, task, None, job.run.clone(), started)?.time_first_steps()?;
    Ok(Estimate::new(job, task, &timings))
}

/// Fails if the job's model does not load or fit. This writes nothing.
pub fn check_start(job: &Job, task: &mut dyn Task) -> Result<()> {
    require_room_for_first_step(job, task)?;
    let backend = job.backend_for(&task.model_config(), &job.run)?;
    task.new_model(job, backend).map(drop)
}
