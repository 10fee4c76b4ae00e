//! `check-model`: for `bertsmith`, refuses what a later step could not load, before any work.

use std::path::PathBuf;

use bert_model::{Config, SentenceModules};
use bert_tasks::pretraining::mlm_on_embedding_model;
use bert_train::stored_run;
use clap::Args;
use tokenizer::Tokenizer;
use toolkit::{Outcome, Repository, Result};

#[derive(Args)]
pub(crate) struct Flags {
    /// A model, whose weights are not read
    #[arg(long, value_name = "MODEL")]
    model_name_or_path: Option<PathBuf>,

    /// The output folder of a run that will train that model on masked text
    #[arg(long, value_name = "DIR")]
    mlm_output_dir: Option<PathBuf>,

    /// A tokenizer
    #[arg(long, value_name = "TOKENIZER")]
    tokenizer: Option<PathBuf>,
}

pub(crate) fn run(flags: &Flags) -> Result<Outcome> {
    if let Some(name) = &flags.model_name_or_path {
        let repository = Repository::open(name)?;
        let config = Config::load(&repository)?;
        if let Some(dir) = &flags.mlm_output_dir
            && stored_run(dir)?.is_none()
            && SentenceModules::load(&repository, &config)?.is_some()
        {
            return Err(mlm_on_embedding_model(name));
        }
    }
    flags.tokenizer.as_deref().map(Tokenizer::load).transpose()?;
    Ok(Outcome::printed())
}
