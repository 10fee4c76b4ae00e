//! The training loop, for any [`Task`].
//!
//! A [`Job`] says what to run, with one [`RunConfig`]. A [`Task`] brings the model and its
//! [`Examples`], and each [`Objective`] turns a head's output and its labels into a loss. [`train`]
//! finds the checkpoint to resume from, if any, and `trainer/mod.rs` takes the remaining steps.
//! `docs/architecture.md` follows a step and a resume through these files.
//!
//! This crate is internal to bertsmith.

#![allow(missing_docs, reason = "an internal crate documents what a name does not say")]

mod checkpoint;
mod config;
mod distributed;
mod estimate;
mod evaluation;
mod examples;
mod host_memory;
mod job;
mod metrics;
mod migrations;
mod monitor;
mod objective;
mod optimizer;
mod record;
mod run;
mod schedule;
mod signals;
mod state;
mod steering;
mod task;
mod totals;
mod trainer;
mod whole_step;

pub use crate::checkpoint::resume::require_same_run;
pub use crate::checkpoint::store::remove_run;
pub use crate::checkpoint::{MODEL_FILES, card, stored_run};
pub use crate::config::{
    BatchSplit, EvalStrategy, Execution, ModelShape, OptimizerConfig, OptimizerKind, RunConfig,
    TaskKeys,
};
pub use crate::distributed::Ranks;
pub use crate::distributed::launcher::local_rank;
pub use crate::distributed::plan::{DdpBackend, Plan, RankCount, Timeouts};
pub use crate::estimate::Estimate;
pub use crate::evaluation::{Evaluation, eval_batch_size, evaluate};
pub use crate::examples::{Examples, HeldOut, LocalBatch, Position, Stream, dropout_random};
pub use crate::host_memory::require_room_to_train;
pub use crate::job::Job;
pub use crate::metrics::{EvalMetric, pearson};
pub use crate::monitor::plot::Curves;
pub use crate::objective::{Label, Objective, Prediction, backward, heads_of};
pub use crate::run::{Trained, check_start, dry_run, fit, train};
pub use crate::schedule::intervals::Every;
pub use crate::schedule::{Length, MAX_STEPS, Scheduler};
pub use crate::state::State;
pub use crate::steering::SteeringRequest;
pub use crate::task::{ExtraFiles, Task};
pub use crate::totals::{Sums, TaskResult};
pub use crate::trainer::saving::Fitted;
pub use crate::trainer::timing::Timing;
pub use crate::whole_step::WholeStep;
