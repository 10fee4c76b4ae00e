//! The model that a run continues.

use std::path::Path;
use std::sync::Arc;

use bert_infer::{Checkpoint, no_tokenizer, require_rows_for, tokenizer_of};
use bert_kernels::Backend;
use bert_model::{Config, Head, Init, Model, SentenceModules, SpecialIds};
use bert_train::Job;
use tokenizer::{Special, Tokenizer};
use toolkit::console::{self, count};
use toolkit::{Commits, Error, Repository, Result};

use crate::distillation::Teacher;
use crate::mlm::unigram::Unigram;

pub fn special_ids(tokenizer: &Tokenizer) -> SpecialIds {
    let Special { pad, cls, sep, mask, .. } = tokenizer.special();
    SpecialIds { pad, cls, sep, mask }
}

pub struct Pretrained {
    pub repository: Repository,
    pub config: Config,
    pub tokenizer: Option<Arc<Tokenizer>>,
    /// The pooling and other modules, if it is an embedding model.
    pub(crate) sentence_modules: Option<Arc<SentenceModules>>,
}

impl Pretrained {
    pub fn open(name: &Path, commits: &Commits) -> Result<Self> {
        let repository = Repository::open_pinned(name, commits)?;
        let config = Config::load(&repository)?;
        let tokenizer = tokenizer_of(&repository)?.map(Arc::new);
        let sentence_modules = SentenceModules::load(&repository, &config)?.map(Arc::new);
        Ok(Self { repository, config, tokenizer, sentence_modules })
    }

    /// A student that is made from a teacher's layers is a language model, whatever the teacher was.
    pub(crate) fn of_teacher(Teacher { checkpoint, .. }: &Teacher) -> Self {
        let Checkpoint { repository, config, tokenizer } = checkpoint;
        let (repository, config) = (repository.clone(), config.clone());
        Self { repository, config, tokenizer: Some(tokenizer.clone()), sentence_modules: None }
    }

    pub(crate) fn with_first_layers(mut self, kept: Option<usize>) -> Result<Self> {
        let layers = self.config.num_hidden_layers;
        if kept.is_some_and(|kept| kept > layers) {
            return Err(Error::at(self.repository.name(), format!("has {layers} layers"))
                .help("lower --keep-layers"));
        }
        self.config.num_hidden_layers = kept.unwrap_or(layers);
        Ok(self)
    }

    /// The model's config after its vocabulary is swapped for `tokenizer`'s.
    pub(crate) fn swapped_config(&self, tokenizer: &Tokenizer) -> Result<Config> {
        let name = self.repository.name();
        let old = self.tokenizer.as_deref().ok_or_else(|| {
            let cause =
                "brings no tokenizer, so --swap-vocabulary cannot tell what its rows stand for";
            no_tokenizer(
                &self.repository,
                Error::at(name, cause).help("put its tokenizer's files beside it"),
            )
        })?;
        require_rows_for(old, &self.config, name)?;
        Ok(self.config.with_vocabulary(tokenizer.tokens().len(), special_ids(tokenizer)))
    }

    /// Without a swap, the data's tokenizer must be the model's, or that with more tokens at its end.
    pub fn require_fit(&self, tokenizer: &Tokenizer, config: &Config) -> Result<()> {
        let name = self.repository.name();
        let known = self.tokenizer.as_deref().unwrap_or(tokenizer);
        require_rows_for(known, config, name)?;
        let old = known.tokens().len();
        let new = tokenizer.tokens().len();
        let difference = (known.conflict(tokenizer))
            .or_else(|| (new < old).then(|| format!("{old} tokens against {new}")));
        if let Some(difference) = difference {
            return Err(Error::at(name, format!("has another tokenizer than the shards: {difference}"))
                .help("write the shards with the model's tokenizer, or with one from `vocab-train --extend`; or add --swap-vocabulary"));
        }
        Ok(())
    }

    /// Says what training does to an embedding model, and refuses masked language modelling on one
    /// unless `allows_mlm`.
    pub(crate) fn guard_embeddings(&self, trains_mlm: bool, allows_mlm: bool) -> Result<()> {
        if self.sentence_modules.is_none() {
            return Ok(());
        }
        let name = self.repository.name();
        if trains_mlm && !allows_mlm {
            return Err(mlm_on_embedding_model(name));
        }
        let trained = if trains_mlm { "masked language modelling" } else { "a cross-encoder" };
        console::warn(format_args!(
            "{}: is an embedding model, and this run trains {trained}. The result keeps its \
             modules, but its embeddings may be worse: measure them before you use them",
            name.display()
        ));
        Ok(())
    }

    /// Loads the model with `config`, a head for masked tokens, and the job's vocabulary. `trains_mlm` is
    /// for a warning.
    pub fn load(
        &self,
        job: &Job,
        config: &Config,
        swaps_vocabulary: bool,
        trains_mlm: bool,
        unigram: &Unigram,
        (heads, backend): (&[Head], Arc<dyn Backend>),
    ) -> Result<Model> {
        let name = self.repository.name();
        let head = &Head::LANGUAGE_MODEL;
        let layers = Vec::from_iter(0..config.num_hidden_layers);
        let mut model = Model::load_layers(&self.repository, Some(&layers), heads, backend)?;
        let has_head = model.load_head(head, name)?;
        if !has_head {
            let consequence = if trains_mlm {
                "a new one is trained, and the first losses say little"
            } else {
                "it gets a new one, which pairs do not train: the result cannot fill masks or score text"
            };
            console::warn(format_args!(
                "{}: has no {} head, so {consequence}",
                name.display(),
                head.description()
            ));
            model.add_head(head, Init::Normal, job.config().seed, name)?;
        }
        let size = job.tokenizer.tokens().len();
        match self.tokenizer.as_ref().filter(|old| swaps_vocabulary || old.tokens().len() < size) {
            Some(old) => change_vocabulary(&mut model, old, &job.tokenizer, config)?,
            None => model.config = config.clone(),
        }
        if !has_head {
            model.set_decoder_bias(&unigram.log_probabilities());
        }
        Ok(model)
    }
}

fn change_vocabulary(
    model: &mut Model,
    old: &Tokenizer,
    new: &Tokenizer,
    config: &Config,
) -> Result<()> {
    let mut sources = old.spell_tokens_of(new)?;
    let is_shared = |(pieces, id): (&Vec<u32>, u32)| {
        pieces.len() == 1 && (pieces[0] != old.special().unk || id == new.special().unk)
    };
    let shared = sources.iter().zip(0..).filter(|&token| is_shared(token)).count();
    console::note(format_args!(
        "{} tokens keep their rows, and {} new tokens start as the mean of their old pieces",
        count(shared),
        count(sources.len() - shared)
    ));
    // A table that is larger than its vocabulary keeps its spare rows.
    sources.extend((sources.len()..config.vocab_size).map(|id| vec![id as u32]));
    model.change_vocabulary(Config { vocab_size: sources.len(), ..config.clone() }, &sources);
    Ok(())
}

/// The refusal to train the embedding model `name` on masked text.
pub fn mlm_on_embedding_model(name: &Path) -> Error {
    let cause = "is a sentence-transformers embedding model, and masked language modelling makes \
                 its embeddings worse even while the perplexity falls";
    Error::at(name, cause).help(
        "for better search, use `finetune --task embedding`, or `recipe=search` in the chain; for a \
         classifier, `finetune` it as it is. To go ahead anyway, add \
         --allow-mlm-on-embedding-model",
    )
}
