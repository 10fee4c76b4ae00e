//! `check-model`: for the justfile, refuses what a later step could not load, before any work.

use std::path::PathBuf;

use bert_model::Config;
use clap::Args;
use toolkit::{Outcome, Repository, Result};
use wordpiece::Tokenizer;

#[derive(Args)]
pub(crate) struct Flags {
    /// A model, of which only the config is read
    #[arg(long, value_name = "MODEL")]
    model_name_or_path: Option<PathBuf>,

    /// A tokenizer
    #[arg(long, value_name = "TOKENIZER")]
    tokenizer: Option<PathBuf>,
}

pub(crate) fn run(flags: &Flags) -> Result<Outcome> {
    if let Some(name) = &flags.model_name_or_path {
        Config::load(&Repository::open(name)?)?;
    }
    flags.tokenizer.as_deref().map(Tokenizer::load).transpose()?;
    Ok(Outcome::printed())
}
