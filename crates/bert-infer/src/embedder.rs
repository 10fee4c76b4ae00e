//! From texts to the vectors that sentence-transformers gives them.

use std::sync::Arc;

use bert_model::embedding::Pipeline;
use bert_model::{Head, Model, Pooling, Tokens};
use ndarray::{Array2, ArrayView2, Axis, Slice};
use tokenizer::{Encoder, Tokenizer};
use toolkit::{Error, Result};

use crate::{
    Checkpoint, MicroBatch, Sequence, Sequences, max_length, require_finite, run_in_batches,
};

/// What a text is in a search.
#[derive(Clone, Copy)]
pub enum Role {
    Query,
    Document,
}

impl Role {
    /// The names under which a model may have its prompt, as `encode_query` and `encode_document` look for them.
    fn prompt_names(self) -> &'static [&'static str] {
        match self {
            Self::Query => &["query"],
            Self::Document => &["document", "passage", "corpus"],
        }
    }
}

/// An embedding model, but for its encoder's weights.
#[derive(Clone)]
pub struct Embedder {
    pub pipeline: Pipeline,
    /// Whether the model's folder has modules of sentence-transformers.
    pub has_modules: bool,
    pub tokenizer: Arc<Tokenizer>,
}

impl Embedder {
    /// `length` is the value of `--max-seq-length`.
    pub fn new(
        Checkpoint { repository, config, tokenizer }: &Checkpoint,
        length: Option<usize>,
    ) -> Result<Self> {
        let (mut pipeline, has_modules) = Pipeline::load(&repository.folder(), config)?;
        pipeline.max_length = max_length(length.or(Some(pipeline.max_length)), config)?;
        Ok(Self { pipeline, has_modules, tokenizer: tokenizer.clone() })
    }

    /// The head that its encoder must have room for.
    pub fn head(&self) -> Head {
        Head::embedding(self.pipeline.pooling_on_device().unwrap_or(Pooling::Mean))
    }

    /// The model's prompt of this `name`, or else its default one.
    fn prompt_named(&self, name: Option<&str>) -> Result<&str> {
        let Pipeline { prompts, default_prompt, .. } = &self.pipeline;
        let Some(name) = name.or(default_prompt.as_deref()) else { return Ok("") };
        prompts.get(name).map(String::as_str).ok_or_else(|| {
            let names = Vec::from_iter(prompts.keys().map(String::as_str)).join(", ");
            let others =
                if names.is_empty() { "it has none".into() } else { format!("it has {names}") };
            Error::new(format!("the model has no prompt named \"{name}\"; {others}"))
                .help("--prompt gives the text itself")
        })
    }

    /// The same, but that `query` and `document` stand for those roles in a model that has prompts.
    pub fn prompt_asked_for(&self, name: Option<&str>) -> Result<&str> {
        match name.filter(|_| !self.pipeline.prompts.is_empty()) {
            Some("query") => self.prompt_for(Role::Query),
            Some("document") => self.prompt_for(Role::Document),
            _ => self.prompt_named(name),
        }
    }

    /// Makes `prompt` the one for this `role`, under the name that is looked for first.
    pub fn set_prompt(&mut self, role: Role, prompt: &str) {
        let prompts = &mut self.pipeline.prompts;
        prompts.retain(|name, _| !role.prompt_names().contains(&name.as_str()));
        prompts.insert(role.prompt_names()[0].into(), prompt.into());
    }

    /// The model's prompt for texts of this `role`.
    pub fn prompt_for(&self, role: Role) -> Result<&str> {
        let prompts = &self.pipeline.prompts;
        // Newer folders have an empty prompt under each usual name that the author left out.
        let is_there = |name: &&str| prompts.get(*name).is_some_and(|prompt| !prompt.is_empty());
        let names = || role.prompt_names().iter().copied();
        self.prompt_named(
            names().find(is_there).or(names().find(|name| prompts.contains_key(*name))),
        )
    }

    /// Each of `texts` after `prompt`, cut to the model's length.
    pub fn sequences<'a>(
        &self,
        prompt: &str,
        texts: impl IntoIterator<Item = &'a str>,
        encoder: &mut Encoder,
    ) -> Result<Sequences> {
        let prepare = |text: &str| match self.pipeline.lowercases {
            true => prompt.chars().chain(text.chars()).flat_map(char::to_lowercase).collect(),
            false => [prompt, text].concat(),
        };
        let texts = Vec::from_iter(texts.into_iter().map(prepare));
        Sequences::with_encoder(
            texts.chunks(1),
            None,
            &self.tokenizer,
            encoder,
            self.pipeline.max_length,
        )
    }

    /// The ids of `[CLS]` and `prompt`.
    pub fn prompt_ids(&self, prompt: &str) -> Result<Vec<u32>> {
        let mut ids =
            self.sequences(prompt, [""], &mut self.tokenizer.encoder())?.all.swap_remove(0).ids;
        ids.pop();
        Ok(ids)
    }

    /// A row for each of `sequences`, which were made with this `prompt`.
    pub fn vectors(
        &self,
        model: &Model,
        sequences: &Sequences,
        prompt: &str,
    ) -> Result<Array2<f32>> {
        let pooled = match self.pipeline.pooling_on_device() {
            Some(_) => sequences.predict_with(model, &self.head(), <[f32]>::to_vec, |_| {})?,
            None => self.pool_on_cpu(model, sequences, prompt)?,
        };
        let Some(first) = pooled.first() else {
            return Ok(Array2::zeros((0, self.pipeline.width())));
        };
        let pooled = Array2::from_shape_vec((pooled.len(), first.len()), pooled.concat());
        Ok(self.pipeline.finish(pooled.expect("the rows have one size")))
    }

    fn pool_on_cpu(
        &self,
        model: &Model,
        sequences: &Sequences,
        prompt: &str,
    ) -> Result<Vec<Vec<f32>>> {
        let prompt_tokens = if prompt.is_empty() { 0 } else { self.prompt_ids(prompt)?.len() };
        let push = |pending: &mut MicroBatch<()>, Sequence { ids, .. }: &Sequence| {
            pending.batch.push(&Tokens::of(ids));
        };
        let run = |batch: MicroBatch<()>| -> Result<Vec<Vec<f32>>> {
            let states = batch.states(model);
            require_finite(states.iter().copied())?;
            let states =
                ArrayView2::from_shape((batch.batch.tokens(), model.config.hidden_size), &states);
            let (states, mut end) = (states.expect("each token has a state"), 0);
            let pooled = batch.batch.sequence_lengths().iter().map(|length| {
                end += length;
                self.pipeline
                    .pool(states.slice_axis(Axis(0), Slice::from(end - length..end)), prompt_tokens)
            });
            Ok(pooled.collect())
        };
        let mut all = Vec::new();
        run_in_batches(model, &sequences.all, push, run, |pooled| {
            pooled.map(|pooled| all.extend(pooled))
        })?;
        Ok(all)
    }

    /// The first so many `dimensions` of `vectors`, at a length of 1 again if the model's vectors have that. Without
    /// a number, they are only cut as the model's own files ask.
    pub fn truncated(&self, vectors: &Array2<f32>, dimensions: Option<usize>) -> Array2<f32> {
        let first = vectors.slice_axis(Axis(1), Slice::from(..self.truncated_width(dimensions)));
        match dimensions {
            Some(_) if self.pipeline.normalizes() => bert_model::embedding::normalized(first),
            _ => first.to_owned(),
        }
    }

    pub fn truncated_width(&self, dimensions: Option<usize>) -> usize {
        dimensions.or(self.pipeline.truncate_dim).unwrap_or(usize::MAX).min(self.pipeline.width())
    }
}
