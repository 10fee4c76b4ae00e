//! What all bertsmith tools do alike: the command line and its recipe file, errors and exit
//! codes, progress, atomic output with manifests, seeded randomness and the Hugging Face Hub.
//!
//! This crate is internal to bertsmith. Only [`Error`] is part of the tools' public interfaces.
//!
//! A whole tool, with `--config`, `--json`, `--quiet` and the exit statuses:
//!
//! ```no_run
//! use toolkit::{Digest, Outcome};
//!
//! #[derive(clap::Parser)]
//! struct Cli {
//!     file: std::path::PathBuf,
//! }
//!
//! let status = toolkit::main(|cli: Cli, _| {
//!     let digest = Digest::of_file(&cli.file)?;
//!     Ok(Outcome::new(&digest, &digest.blake3))
//! });
//! ```

pub mod advice;
mod checkpoints;
mod cli;
pub mod console;
mod error;
pub mod files;
pub mod flags;
mod format;
#[cfg(feature = "hub")]
mod hub;
mod in_use;
mod ledger;
mod manifest;
mod output;
mod parallel;
pub mod parse;
mod permissions;
mod progress;
pub mod random;
mod recipe;
mod repository;

pub use checkpoints::{CHECKPOINT_PREFIX, checkpoint_step, newest_checkpoint};
pub use cli::{Given, Outcome, Threads, command, completions, main};
pub use error::{At, Error, Result};
pub use format::Format;
pub use in_use::InUse;
pub use ledger::{is_being_written, lock_folder};
pub use manifest::{Digest, Input, Manifest, differences};
pub use output::{OutputDir, holds_only_output, is_output_dir, require_finished};
pub use parallel::ordered_map;
pub use progress::Progress;
pub use recipe::{Recipe, closest};
pub use repository::{Commits, Repository};
