//! What an encoder is trained on. Each task has a folder with its labels, its loss, its metrics and
//! its export.
//!
//! `pretraining/` trains `mlm/`, `pairs/` and `distillation/` on shards. `finetuning/` trains any of [`TASKS`] on the
//! files that `labelled/` reads, and the embedding models and rerankers of `search/`. Both hand the loop of `bert-train` one `Task`.
//!
//! This crate is internal to bertsmith.

#![allow(missing_docs, reason = "an internal crate documents what a name does not say")]

mod classification;
mod distillation;
pub mod finetuning;
pub mod input;
pub mod labelled;
pub mod losses;
pub mod mlm;
mod multi_label;
mod pairs;
pub mod pretraining;
mod regression;
mod search;
pub mod tagging;

/// The tasks of `finetune` on labels, in the order in which its help lists them.
pub static TASKS: &[labelled::TaskType] =
    &[classification::TASK, multi_label::TASK, regression::TASK, tagging::TASK];
