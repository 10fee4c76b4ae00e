//! What may change when a run resumes, since it does not decide the weights at any step.

use std::path::PathBuf;

use serde::Serialize;

/// Named after their flags.
pub(super) struct Options {
    pub(super) output_dir: PathBuf,
    pub(super) overwrite_output_dir: bool,
    pub(super) gradient_checkpointing: bool,
    pub(super) save_total_limit: Option<usize>,
    pub(super) intervals: Intervals,
}

/// These decide when the ranks talk, so all must have the same.
#[derive(Serialize)]
pub(super) struct Intervals {
    pub(super) logging_steps: u64,
    /// `None` if there is no evaluation before the end.
    pub(super) eval_steps: Option<u64>,
    pub(super) save_steps: u64,
    pub(super) load_best_model_at_end: bool,
    pub(super) eval_batch_size: usize,
}
