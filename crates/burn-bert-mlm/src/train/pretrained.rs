//! The model that a run continues.

use std::path::Path;
use std::sync::Arc;

use bert_kernels::Backend;
use bert_model::{CONFIG_FILE, Config, HEADS_FILE, Model, WeightFiles, tasks};
use toolkit::{Commits, Digest, Error, Repository, Result, console};
use wordpiece::{PREFIX, Tokenizer};

use crate::model_args::{require_rows_for, tokenizer_of};

pub(super) struct Pretrained {
    pub(super) repository: Repository,
    pub(super) config: Config,
    pub(super) tokenizer: Option<Arc<Tokenizer>>,
}

impl Pretrained {
    pub(super) fn open(name: &Path, output_dir: &Path, commits: &Commits) -> Result<Self> {
        if let (Ok(model), Ok(output)) = (name.canonicalize(), output_dir.canonicalize())
            && (model == output || model.parent() == Some(&output))
        {
            return Err(Error::at(name, "is in the output folder, where it could be replaced")
                .help("choose another --output-dir; to resume, repeat the first command instead"));
        }
        let repository = Repository::open_pinned(name, commits)?;
        let config = Config::load(&repository)?;
        let tokenizer = tokenizer_of(&repository)?.map(Arc::new);
        Ok(Self { repository, config, tokenizer })
    }

    /// The data's tokenizer must be the model's, or that with more tokens at its end.
    pub(super) fn require_fit(&self, tokenizer: &Tokenizer, config: &Config) -> Result<()> {
        let name = self.repository.name();
        let known = self.tokenizer.as_deref().unwrap_or(tokenizer);
        require_rows_for(known, config, name)?;
        let old = known.tokens().len();
        let new = tokenizer.tokens().len();
        let difference = (known.conflict(tokenizer))
            .or_else(|| (new < old).then(|| format!("{old} tokens against {new}")));
        if let Some(difference) = difference {
            return Err(Error::at(name, format!("has another tokenizer than the shards: {difference}"))
                .help("write the shards with the model's tokenizer, or with one from `vocab-train --extend`"));
        }
        let pad = tokenizer.special().pad;
        match config.pad_token_id.filter(|&stated| stated != pad) {
            Some(stated) => Err(Error::at(
                name,
                format!("pad_token_id is {stated}, but the padding token has the id {pad}"),
            )
            .help("correct config.json")),
            None => Ok(()),
        }
    }

    /// Covers all that a run takes from the model but the tokenizer.
    pub(super) fn digest(&self) -> Result<Digest> {
        let weights = WeightFiles::find(&self.repository)?;
        let parts = weights.paths().iter().map(|path| Ok(("weights", Digest::of_file(path)?)));
        let mut parts = parts.collect::<Result<Vec<_>>>()?;
        for name in [CONFIG_FILE, HEADS_FILE] {
            if let Some(path) = self.repository.get(name)? {
                parts.push((name, Digest::of_file(&path)?));
            }
        }
        Ok(Digest::combined(parts.iter().map(|(name, digest)| (*name, digest))))
    }

    /// Loads the model with `config`, and gives it the tokens that `tokenizer` adds.
    pub(super) fn load(
        &self,
        config: &Config,
        tokenizer: &Tokenizer,
        backend: Arc<dyn Backend>,
    ) -> Result<Model> {
        let mut model = Model::load(&self.repository, &tasks::all(), backend)?;
        model.require_head(&tasks::language_model(), self.repository.name())?;
        model.config = config.clone();
        if let Some(old) =
            self.tokenizer.as_ref().filter(|old| old.tokens().len() < tokenizer.tokens().len())
        {
            let first = old.tokens().len();
            let mut encoder = old.encoder();
            let pieces = tokenizer.tokens()[first..].iter().map(|token| {
                let mut ids = Vec::new();
                if token.starts_with(PREFIX) {
                    old.encode_word(token, &mut ids)
                } else {
                    ids = encoder.encode(token)?.ids
                }
                Ok(if ids.is_empty() { vec![old.special().unk] } else { ids })
            });
            let pieces = pieces.collect::<Result<Vec<_>>>()?;
            console::note(format_args!(
                "{} new tokens start as the mean of their old pieces",
                pieces.len()
            ));
            model.grow_vocabulary(first, &pieces);
        }
        Ok(model)
    }
}
