//! The model and tokenizer that a command is given.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_kernels::Backend;
use bert_model::{CONFIG_FILE, Config, HEADS_FILE, Model, WeightFiles, tasks};
use clap::Args;
use toolkit::{Commits, Digest, Error, Input, Outcome, Repository, Result};
use wordpiece::Tokenizer;
use wordpiece::stored::Files;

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
    pub(crate) compute: Compute,
}

/// A stored model whose weights have not been read.
pub(crate) struct Checkpoint {
    pub(crate) repository: Repository,
    pub(crate) config: Config,
    pub(crate) tokenizer: Arc<Tokenizer>,
}

/// A masked language model on its device.
pub(crate) struct Loaded {
    pub(crate) repository: Repository,
    pub(crate) model: Model,
    pub(crate) tokenizer: Arc<Tokenizer>,
}

impl ModelArgs {
    /// A Hub id among `commits` stands for that commit.
    pub(crate) fn open(&self, commits: &Commits) -> Result<Checkpoint> {
        Checkpoint::open(&self.model_name_or_path, self.tokenizer.as_deref(), commits)
    }

    /// Gives `checkpoint` its tokenizer as an earlier release understood it, if a job that is to be
    /// resumed has recorded that one among its `inputs`.
    pub(crate) fn use_recorded_tokenizer(
        &self,
        checkpoint: &mut Checkpoint,
        inputs: &[Input],
    ) -> Result<()> {
        let named = self.tokenizer.as_deref().map(Repository::open).transpose()?;
        let source = named.unwrap_or_else(|| checkpoint.repository.folder());
        if let Some(recorded) = checkpoint.tokenizer.as_recorded(&source, inputs)? {
            checkpoint.tokenizer = Arc::new(recorded);
        }
        Ok(())
    }

    /// Runs `job` on the masked language model.
    pub(crate) fn run(
        &self,
        job: impl FnOnce(Loaded) -> Result<Outcome> + Send,
    ) -> Result<Outcome> {
        self.compute.run(|hardware| {
            let checkpoint = self.open(&Commits::new())?;
            let backend = hardware.verified(&checkpoint.config, Purpose::Inference)?;
            let mut loaded = checkpoint.load(backend)?;
            loaded.model.require_head(&tasks::language_model(), loaded.repository.name())?;
            job(loaded)
        })
    }
}

impl Checkpoint {
    pub(crate) fn open(name: &Path, tokenizer: Option<&Path>, commits: &Commits) -> Result<Self> {
        let repository = Repository::open_pinned(name, commits)?;
        let config = Config::load(&repository)?;
        let given = tokenizer.map(Tokenizer::load).transpose()?;
        let own = tokenizer_of(&repository)?;
        if let Some(difference) =
            own.as_ref().zip(given.as_ref()).and_then(|(own, given)| own.conflict(given))
        {
            let cause = format!("was trained with another tokenizer: {difference}");
            return Err(Error::at(name, cause).help("leave out --tokenizer"));
        }
        let tokenizer = given.or(own).ok_or_else(|| {
            no_tokenizer(
                &repository,
                Error::at(name, "brings no tokenizer").help("name it with --tokenizer"),
            )
        })?;
        require_rows_for(&tokenizer, &config, name)?;
        Ok(Self { repository, config, tokenizer: Arc::new(tokenizer) })
    }

    /// Its encoder, with room for the heads of pretraining.
    pub(crate) fn load(&self, backend: Arc<dyn Backend>) -> Result<Loaded> {
        Ok(self.with_model(Model::load(&self.repository, &tasks::all(), backend)?))
    }

    pub(crate) fn with_model(&self, model: Model) -> Loaded {
        Loaded { repository: self.repository.clone(), model, tokenizer: self.tokenizer.clone() }
    }
}

/// The digest of a model's weights and config. It omits the tokenizer and any embedding modules.
pub(crate) fn digest_of(model: &Repository) -> Result<Digest> {
    let weights = WeightFiles::find(model)?;
    let parts = weights.paths().iter().map(|path| Ok(("weights", Digest::of_file(path)?)));
    let mut parts = parts.collect::<Result<Vec<_>>>()?;
    for name in [CONFIG_FILE, HEADS_FILE] {
        if let Some(path) = model.get(name)? {
            parts.push((name, Digest::of_file(&path)?));
        }
    }
    Ok(Digest::combined(parts.iter().map(|(name, digest)| (*name, digest))))
}

/// For those of `repositories` that are on the Hub, the commits that they stand for.
pub(crate) fn commits_of<'a>(repositories: impl IntoIterator<Item = &'a Repository>) -> Commits {
    let commit = |repository: &Repository| {
        Some((repository.name().to_str()?.into(), repository.hub_commit()?.1.into()))
    };
    repositories.into_iter().filter_map(commit).collect()
}

/// The tokenizer that is stored with a model.
pub(crate) fn tokenizer_of(model: &Repository) -> Result<Option<Tokenizer>> {
    // A model may be named by its weights file, which is not the vocabulary.
    Files::find(&model.folder())?.as_ref().map(Tokenizer::from_files).transpose()
}

/// Why [`tokenizer_of`] found none: `otherwise`, unless one is there in a form that we do not read.
pub(crate) fn no_tokenizer(model: &Repository, otherwise: Error) -> Error {
    Files::refuse_unsupported(&model.folder()).err().unwrap_or(otherwise)
}

/// The refusal to train the embedding model `name` on masked text.
pub(crate) fn mlm_on_embedding_model(name: &Path) -> Error {
    let cause = "is a sentence-transformers embedding model, and masked language modelling makes \
                 its embeddings worse even while the perplexity falls";
    Error::at(name, cause).help(
        "for better search, train a reranker from it on pairs (`shard-writer --task relevance`, \
         then `train`), or train its embeddings on pairs with sentence-transformers; for a \
         classifier, `finetune` it as it is. To go ahead anyway, add \
         --allow-mlm-on-embedding-model (in a recipe, `allow-mlm-on-embedding-model = true` under \
         [burn-bert-mlm])",
    )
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
