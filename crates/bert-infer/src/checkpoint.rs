//! A stored model with its tokenizer: opening it, loading it, and telling it from others.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bert_kernels::Backend;
use bert_model::{CONFIG_FILE, Config, HEADS_FILE, Head, Model, WeightFiles};
use serde_json::Value;
use tokenizer::stored::{Files, TOKENIZER_CONFIG};
use tokenizer::{ModelInputs, Tokenizer};
use toolkit::{Commits, Digest, Error, Repository, Result, files};

/// A stored model whose weights have not been read.
pub struct Checkpoint {
    pub repository: Repository,
    pub config: Config,
    pub tokenizer: Arc<Tokenizer>,
}

/// A model on its device.
pub struct Loaded {
    pub repository: Repository,
    pub model: Model,
    pub tokenizer: Arc<Tokenizer>,
}

impl Checkpoint {
    /// `tokenizer` names another than the model's own. A Hub id among `commits` stands for that commit.
    pub fn open(name: &Path, tokenizer: Option<&Path>, commits: &Commits) -> Result<Self> {
        let repository = Repository::open_pinned(name, commits)?;
        let config = Config::load(&repository)?;
        let given = tokenizer.map(Tokenizer::load).transpose()?;
        let stored = tokenizer_of(&repository)?;
        if let Some(difference) =
            stored.as_ref().zip(given.as_ref()).and_then(|(stored, given)| stored.conflict(given))
        {
            let cause = format!("was trained with another tokenizer: {difference}");
            return Err(Error::at(name, cause).help("leave out --tokenizer"));
        }
        let tokenizer = given.or(stored).ok_or_else(|| {
            no_tokenizer(
                &repository,
                Error::at(name, "brings no tokenizer").help("name it with --tokenizer"),
            )
        })?;
        require_rows_for(&tokenizer, &config, name)?;
        Ok(Self { repository, config, tokenizer: Arc::new(tokenizer) })
    }

    /// The length to which `pipeline` truncates, if that is within the model's positions.
    pub fn stored_max_length(&self) -> Result<Option<usize>> {
        let Some(path) = self.repository.get(TOKENIZER_CONFIG)? else { return Ok(None) };
        let stored = files::read_json::<Value>(&path)?["model_max_length"].as_u64();
        Ok(stored
            .map(|length| length as usize)
            .filter(|&length| length <= self.config.max_length()))
    }

    /// Loads the encoder, and allocates the weights of `heads`.
    pub fn load(&self, heads: &[Head], backend: Arc<dyn Backend>) -> Result<Loaded> {
        Ok(self.with_model(Model::load(&self.repository, heads, backend)?))
    }

    pub fn with_model(&self, model: Model) -> Loaded {
        Loaded { repository: self.repository.clone(), model, tokenizer: self.tokenizer.clone() }
    }
}

/// The digest of a model's weights and config. It omits the tokenizer and any embedding modules.
pub fn digest_of(model: &Repository) -> Result<Digest> {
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

/// The Hub commit of each of `repositories` that comes from the Hub.
pub fn commits_of<'a>(repositories: impl IntoIterator<Item = &'a Repository>) -> Commits {
    let commit = |repository: &Repository| {
        Some((repository.name().to_str()?.into(), repository.hub_commit()?.1.into()))
    };
    repositories.into_iter().filter_map(commit).collect()
}

/// The tokenizer that is stored with a model.
pub fn tokenizer_of(model: &Repository) -> Result<Option<Tokenizer>> {
    // A model may be named by its weights file, which is not the vocabulary.
    Files::find(&model.folder())?.as_ref().map(Tokenizer::from_files).transpose()
}

/// Why [`tokenizer_of`] found none: `otherwise`, unless one is there in a form that we do not read.
pub fn no_tokenizer(model: &Repository, otherwise: Error) -> Error {
    Files::refuse_unsupported(&model.folder()).err().unwrap_or(otherwise)
}

/// Fails if the embedding table of `model` has fewer rows than the tokenizer has tokens.
pub fn require_rows_for(tokenizer: &Tokenizer, config: &Config, model: &Path) -> Result<()> {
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

/// Writes `tokenizer` beside a model of `config`, for sequences of up to `max_length` tokens.
pub fn save_tokenizer(
    tokenizer: &Tokenizer,
    config: &Config,
    max_length: usize,
    dir: &Path,
) -> Result<BTreeMap<String, Digest>> {
    let inputs = ModelInputs { max_length, has_token_types: config.has_token_types() };
    let write = |(name, text): (&str, String)| {
        Ok((name.into(), files::write(&dir.join(name), text.as_bytes())?))
    };
    tokenizer.files(Some(inputs)).into_iter().map(write).collect()
}
