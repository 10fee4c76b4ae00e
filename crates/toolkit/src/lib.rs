//! What all bertsmith tools do alike: the command line and its recipe file, errors and exit
//! codes, progress, atomic output with manifests, seeded randomness and the Hugging Face Hub.
//!
//! This crate is internal to bertsmith. Only [`Error`] is part of the tools' public interfaces.

mod cli;
pub mod console;
mod error;
pub mod files;
#[cfg(feature = "hub")]
mod hub;
mod manifest;
mod output;
mod parallel;
pub mod parse;
mod progress;
pub mod random;
mod recipe;
mod repository;

pub use cli::{Outcome, Threads, command, main};
pub use error::{At, Error, Result};
pub use manifest::{Digest, Input, Manifest, read_versioned};
pub use output::{OutputDir, holds_only_output, is_output_dir, require_finished};
pub use parallel::ordered_map;
pub use progress::Progress;
pub use recipe::closest;
pub use repository::Repository;
