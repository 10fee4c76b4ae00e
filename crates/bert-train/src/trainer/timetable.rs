//! When one run logs, evaluates and saves, from its config and the size of its data.

use crate::config::EvalStrategy;
use crate::job::Job;
use crate::schedule::intervals::{Every, Interval};
use crate::task::Task;

/// The most work that a crash costs, by default.
const SAVE_SECONDS: f64 = 30.0 * 60.0;

pub(crate) struct Timetable {
    pub logging: Interval,
    /// `None` if there is no evaluation before the end.
    pub eval: Option<Interval>,
    pub save: Interval,
    /// A checkpoint is also due once this long has passed without one.
    pub save_seconds: f64,
}

impl Timetable {
    pub(crate) fn new(job: &Job, task: &dyn Task) -> Self {
        let execution = job.execution();
        let length = job.run.length;
        let interval =
            |given: Option<Every>, default| given.map_or(default, |every| every.in_run(length));
        let held_out = task.held_out();
        let held_out_rows: u64 = held_out.iter().map(|source| source.rows()).sum();
        let held_out_steps = held_out_rows as f64 / job.config().global_batch_size as f64;
        let evaluating =
            |given| Some(interval(given, Interval::for_evaluation(length, held_out_steps)));
        let eval = match execution.eval_strategy {
            _ if held_out.is_empty() => None,
            Some(EvalStrategy::No) => None,
            None => evaluating(execution.eval_steps),
            Some(EvalStrategy::Steps) => {
                evaluating(execution.eval_steps.or(execution.logging_steps))
            }
            Some(EvalStrategy::Epoch) => Some(Interval::Steps(task.examples().epoch_steps())),
        };
        Self {
            logging: interval(execution.logging_steps, Interval::for_logging(length)),
            eval,
            save: interval(execution.save_steps, Interval::for_saving(length)),
            save_seconds: execution.save_seconds.unwrap_or(SAVE_SECONDS),
        }
    }
}
