//! What may change when a run resumes, since it does not decide the weights at any step.

use std::path::PathBuf;

use serde::Serialize;

/// Named after their flags.
pub(crate) struct Options {
    pub(crate) output_dir: PathBuf,
    pub(crate) overwrite_output_dir: bool,
    pub(crate) gradient_checkpointing: bool,
    pub(crate) save_total_limit: Option<usize>,
    /// Whether the last step gets a checkpoint, from which a longer run can go on.
    pub(crate) saves_last_step: bool,
    pub(crate) intervals: Intervals,
}

/// These decide when the ranks talk, so all must have the same.
#[derive(Serialize)]
pub(crate) struct Intervals {
    pub(crate) logging_steps: u64,
    /// `None` if there is no evaluation before the end.
    pub(crate) eval_steps: Option<u64>,
    pub(crate) save_steps: u64,
    pub(crate) load_best_model_at_end: bool,
    pub(crate) eval_batch_size: usize,
}
