//! The model and tokenizer that `eval`, `fill-mask` and `score` use.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_model::{Config, Model, tasks};
use clap::Args;
use toolkit::{Error, Outcome, Repository, Result};
use wordpiece::Tokenizer;
use wordpiece::stored::{TOKENIZER_JSON, VOCAB_TXT};

use crate::compute::{Compute, Purpose};

#[derive(Args)]
pub(crate) struct ModelArgs {
    /// A model's folder or Hub id
    #[arg(long, value_name = "MODEL", help_heading = "Model")]
    model_name_or_path: PathBuf,

    /// The tokenizer [default: the model's]
    #[arg(long, value_name = "TOKENIZER", help_heading = "Model")]
    tokenizer: Option<PathBuf>,

    #[command(flatten)]
    compute: Compute,
}

pub(crate) struct Loaded {
    pub(crate) repository: Repository,
    pub(crate) model: Model,
    pub(crate) tokenizer: Arc<Tokenizer>,
}

impl ModelArgs {
    pub(crate) fn run(
        &self,
        job: impl FnOnce(Loaded) -> Result<Outcome> + Send,
    ) -> Result<Outcome> {
        self.compute.run(|hardware| {
            let repository = Repository::open(&self.model_name_or_path)?;
            let config = Config::load(&repository)?;
            let given = self.tokenizer.as_deref().map(Tokenizer::load).transpose()?;
            let own = tokenizer_of(&repository)?;
            if let Some(difference) =
                own.as_ref().zip(given.as_ref()).and_then(|(own, given)| own.conflict(given))
            {
                return Err(Error::at(
                    repository.name(),
                    format!("was trained with another tokenizer: {difference}"),
                )
                .help("leave out --tokenizer"));
            }
            let tokenizer = given.or(own).ok_or_else(|| {
                Error::at(repository.name(), "brings no tokenizer").help("name it with --tokenizer")
            })?;
            require_rows_for(&tokenizer, &config, repository.name())?;
            let backend = hardware.verified(&config, Purpose::Inference)?;
            let mut model = Model::load(&repository, &tasks::all(), backend)?;
            model.require_head(&tasks::language_model(), repository.name())?;
            job(Loaded { repository, model, tokenizer: Arc::new(tokenizer) })
        })
    }
}

/// The tokenizer that is stored with a model.
pub(crate) fn tokenizer_of(model: &Repository) -> Result<Option<Tokenizer>> {
    if model.get(TOKENIZER_JSON)?.is_none() && model.get(VOCAB_TXT)?.is_none() {
        return Ok(None);
    }
    // A model may be named by its weights file, which is not the vocabulary.
    Tokenizer::from_repository(&model.folder()).map(Some)
}

pub(crate) fn require_rows_for(tokenizer: &Tokenizer, config: &Config, model: &Path) -> Result<()> {
    let tokens = tokenizer.tokens().len();
    let rows = config.vocab_size;
    if tokens <= rows {
        return Ok(());
    }
    Err(Error::at(
        model,
        format!("the tokenizer has {tokens} tokens, but the model's vocab_size is {rows}"),
    )
    .help("`vocab-check` on the model's folder says which file is wrong"))
}
