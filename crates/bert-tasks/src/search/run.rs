//! A job for search on one starting model: its lessons as the loop's [`Task`], and the scores of its models.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bert_infer::{Embedder, MicroBatch, Purpose, Role, Sequence};
use bert_kernels::Backend;
use bert_model::embedding::Pipeline;
use bert_model::{
    Classifier, Config, Export, Head, Init, Model, OutputMap, SentenceModules, StockHead, Tokens,
    Unit,
};
use bert_train::{Examples, Job, Label, LocalBatch, RunConfig, Task, WholeStep, dropout_random};
use ndarray::ArrayView2;
use toolkit::console::{self, count};
use toolkit::random::{Random, key};
use toolkit::{At, Digest, Error, Result};

use super::hold_out::HeldOut;
use super::lessons::{Contrastive, Lessons, Reader, Reranking, Scored, StepLoss, Tally, Taught};
use super::scoring::{self, Reranker};
use super::{Goal, Material, SearchData};
use crate::finetuning::encoded::Counts;
use crate::finetuning::examples::ShuffledRows;
use crate::finetuning::journal::{Best, HeldOutScores, Rivals};
use crate::finetuning::task::{Concluded, Prepared, TrialTask};
use crate::finetuning::trial::{Shared, Trial};
use crate::labelled::scores::Scores;

/// Keeps the lessons' random numbers apart from others with the same seed.
const LESSON_STREAM: u64 = u64::from_le_bytes(*b"lessons ");
/// On the CPU, a step whose activations would take more than this is cut into passes. A GPU finds its own limit.
const MAX_PASS_BYTES: usize = 2 << 30;

enum Kind {
    /// With the modules to export.
    Embedder(Embedder, Arc<SentenceModules>),
    /// With how the starting model's head gives a score, if it has such a head.
    Reranker(Reranker, Option<OutputMap>),
}

pub(super) struct Search<'a> {
    data: &'a SearchData,
    kind: Kind,
    head: Head,
    lessons: Rc<dyn Lessons>,
    tally: Tally,
}

/// The starting model's, with the job's length and prompts.
fn embedder(shared: &Shared) -> Result<Embedder> {
    let (checkpoint, flags) = (shared.start.checkpoint, &shared.settings.search);
    let mut embedder = Embedder::new(checkpoint, Some(shared.settings.max_seq_length))?;
    if !embedder.has_modules {
        embedder.pipeline = embedder.pipeline.with_normalization();
    }
    let pipeline = &embedder.pipeline;
    if pipeline.pooling_on_device().is_none() {
        let cause = "has a pooling that cannot be trained here: only the mean of all tokens can, or the first token";
        return Err(Error::at(checkpoint.repository.name(), cause)
            .help("train it with sentence-transformers"));
    }
    if flags.matryoshka_dims.iter().any(|&dimensions| dimensions > pipeline.width()) {
        return Err(Error::new(format!("the model has {} dimensions", pipeline.width()))
            .help("lower --matryoshka-dims"));
    }
    let prompt = |given: &Option<String>, role| {
        given.clone().map_or_else(|| embedder.prompt_for(role).map(Into::into), Ok)
    };
    let query = prompt(&flags.query_prompt, Role::Query)?;
    let document = prompt(&flags.document_prompt, Role::Document)?;
    embedder.set_prompt(Role::Query, &query);
    embedder.set_prompt(Role::Document, &document);
    Ok(embedder)
}

fn reranker(shared: &Shared) -> Result<(Reranker, Option<OutputMap>)> {
    let checkpoint = shared.start.checkpoint;
    let stored = StockHead::of(&checkpoint.config).at(checkpoint.repository.name())?;
    let kept =
        stored.and_then(|head| head.as_one_score()).filter(|_| !shared.start.has_random_weights);
    console::note(match kept {
        Some(_) => "model: it has a head for one score, which training goes on from",
        None => "model: it gets a new head, since it has none for one score",
    });
    let reranker = Reranker {
        head: Head::classifying(
            "reranking",
            Classifier::stock(Unit::Sequence, 1, Export::regression("relevance")),
        ),
        tokenizer: checkpoint.tokenizer.clone(),
        max_length: shared.settings.max_seq_length,
        depth: shared.settings.search.rerank_depth.expect("a reranker's job has a depth"),
    };
    Ok((reranker, kept))
}

impl<'a> Search<'a> {
    pub(super) fn new(data: &'a SearchData, shared: &Shared) -> Result<Self> {
        let flags = &shared.settings.search;
        let (lessons, tally, head, kind): (Rc<dyn Lessons>, _, _, _) =
            match (data.goal, &data.labelled) {
                (Goal::Reranking, Some(Material::Judged(collection))) => {
                    let ((reranker, kept), mut tally) = (reranker(shared)?, Tally::default());
                    let lessons = Reranking::new(
                        collection,
                        flags.hard_negatives.unwrap_or(1),
                        &reranker,
                        &mut tally,
                    )?;
                    (Rc::new(lessons), tally, reranker.head.clone(), Kind::Reranker(reranker, kept))
                }
                (_, labelled) => {
                    let mut embedder = embedder(shared)?;
                    let modules = Arc::new(embedder.pipeline.modules());
                    if data.is_symmetric() {
                        let prompt = embedder.prompt_for(Role::Query)?.to_owned();
                        embedder.set_prompt(Role::Document, &prompt);
                    }
                    let mut reader = Reader::new(&embedder);
                    let lessons: Rc<dyn Lessons> = match (&data.teacher, labelled) {
                        (Some(teacher), _) => {
                            Rc::new(Taught::new(data, teacher, &mut reader, shared)?)
                        }
                        (None, Some(Material::Scored(pairs))) => {
                            Rc::new(Scored::new(pairs, &flags.matryoshka_dims, &mut reader)?)
                        }
                        (None, _) => Rc::new(Contrastive::new(data, &mut reader, shared)?),
                    };
                    (lessons, reader.tally, embedder.head(), Kind::Embedder(embedder, modules))
                }
            };
        if lessons.rows() == 0 {
            return Err(Error::new(
                "no row can be learnt from: no class has two texts, or no query a negative",
            )
            .help("check the columns"));
        }
        if !shared.start.has_random_weights {
            tally.unknown.warning().into_iter().for_each(console::warn);
            if tally.too_long > 0 {
                let (texts, length) = (count(tally.too_long), shared.settings.max_seq_length);
                console::warn(format_args!(
                    "{texts} text(s) have over {length} tokens, and are cut"
                ));
            }
        }
        Ok(Self { data, kind, head, lessons, tally })
    }

    fn first_model(&self, shared: &Shared, seed: u64, backend: Arc<dyn Backend>) -> Result<Model> {
        let origin = shared.start.checkpoint.repository.name();
        let mut model = shared.first_model(&self.head, seed, backend)?;
        let is_kept = match &self.kind {
            Kind::Reranker(_, Some(map)) => model.reuse_classifier(&[&self.head], map, origin)?,
            _ => false,
        };
        if !is_kept {
            model.forget_classifier();
        }
        model.add_head(&self.head, Init::Normal, seed, origin)?;
        Ok(model)
    }

    /// `None` unless `score` has a result for the validation file.
    fn on_held_out(
        &self,
        score: impl Fn(&HeldOut) -> Result<Option<Scores>>,
    ) -> Result<Option<HeldOutScores>> {
        let Some(validation) = score(&self.data.validation)? else { return Ok(None) };
        Ok(Some(HeldOutScores {
            validation,
            test: self.data.test.as_ref().map(score).transpose()?.flatten(),
        }))
    }

    fn scores(&self, model: &Model, shared: &Shared) -> Result<HeldOutScores> {
        let scores = shared.hardware.scoring(model, |model| {
            self.on_held_out(|held_out| match &self.kind {
                Kind::Embedder(embedder, _) => {
                    scoring::of_embedder(held_out, embedder, model).map(Some)
                }
                Kind::Reranker(reranker, _) => {
                    scoring::of_reranker(held_out, reranker, model).map(Some)
                }
            })
        });
        Ok(scores?.expect("a model has a score on any file"))
    }

    fn examples(&self, shared: &Shared, config: &RunConfig) -> ShuffledRows {
        let (lessons, head, seed) = (self.lessons.clone(), self.head.clone(), config.seed);
        let pipeline = match &self.kind {
            Kind::Embedder(embedder, _) => Some(Arc::new(embedder.pipeline.clone())),
            Kind::Reranker(..) => None,
        };
        let Config { hidden_size, intermediate_size, num_hidden_layers, .. } = shared.config;
        let bytes_per_token =
            num_hidden_layers * (8 * hidden_size + 2 * intermediate_size) * size_of::<f32>();
        let most_tokens =
            if shared.hardware.is_gpu { usize::MAX } else { MAX_PASS_BYTES / bytes_per_token };
        let fewest_passes = config.global_batch_size.div_ceil(config.micro_batch_size());
        let for_the_logs =
            Arc::new(WholeStep::new(head.clone(), 0, Box::new(|_| Default::default())));
        ShuffledRows::new(lessons.rows(), config, for_the_logs, move |indices, position| {
            let (sequences, loss) =
                lessons.step(indices, &mut Random::new(&[seed, LESSON_STREAM, position]))?;
            let tokens: usize = sequences.iter().map(|sequence| sequence.ids.len()).sum();
            let pass_tokens = tokens.div_ceil(fewest_passes.max(tokens.div_ceil(most_tokens)));
            Ok(LocalBatch {
                source: Some(0),
                objectives: vec![Arc::new(objective(
                    &head,
                    sequences.len(),
                    pipeline.clone(),
                    loss,
                ))],
                rows: indices.len(),
                micro_batches: passes(&sequences, pass_tokens, |index| {
                    dropout_random(seed, key(&[position, index]))
                }),
                teaching: Duration::ZERO,
            })
        })
    }
}

/// The `loss` of so many `sequences`, whose outputs go through any `pipeline` first.
fn objective(
    head: &Head,
    sequences: usize,
    pipeline: Option<Arc<Pipeline>>,
    loss: StepLoss,
) -> WholeStep {
    let differentiate = move |outputs: &[f32]| {
        let outputs = ArrayView2::from_shape((sequences, outputs.len() / sequences), outputs)
            .expect("a row for each");
        let (value, gradient) = match &pipeline {
            Some(pipeline) => pipeline.differentiate(outputs, &*loss),
            None => loss(outputs),
        };
        (value, gradient.iter().copied().collect())
    };
    WholeStep::new(head.clone(), sequences, Box::new(differentiate))
}

/// `sequences` in passes of about so many `tokens`. `dropout` gives the random numbers for a sequence's index.
fn passes(
    sequences: &[Sequence],
    tokens: usize,
    dropout: impl Fn(u64) -> Random,
) -> Vec<MicroBatch<Label>> {
    let mut passes: Vec<MicroBatch<Label>> = Vec::new();
    for (Sequence { ids, type_ids, .. }, index) in sequences.iter().zip(0..) {
        if passes.last().is_none_or(|pass| pass.batch.tokens() >= tokens) {
            passes.push(MicroBatch::new(1));
        }
        let pass = passes.last_mut().expect("one was just added");
        let start = pass
            .batch
            .push_with_dropout(&Tokens { type_ids, ..Tokens::of(ids) }, dropout(index.into()));
        pass.targets[0].push(start, Label::Class(index));
    }
    passes
}

impl Prepared for Search<'_> {
    fn rows(&self) -> usize {
        self.lessons.rows()
    }

    fn counts(&self) -> Counts {
        let SearchData { validation, test, .. } = self.data;
        Counts::of_rows(
            [self.rows(), self.tally.too_long],
            validation.rows(),
            test.as_ref().map(HeldOut::rows),
        )
    }

    fn rivals(&self, shared: &Shared) -> Result<Option<Rivals>> {
        let before = match self.kind {
            Kind::Reranker(_, None) => None,
            _ => Some(self.scores(
                &self.first_model(shared, shared.settings.seed, shared.backend.clone())?,
                shared,
            )?),
        };
        let teacher = self.data.teacher.as_ref().map(|teacher| -> Result<f64> {
            let embedder = Embedder::new(teacher, None)?;
            let backend = shared.hardware.verified(&teacher.config, Purpose::Inference)?;
            let model = teacher.load(&[embedder.head()], backend)?.model;
            Ok(scoring::of_embedder(&self.data.validation, &embedder, &model)?.score)
        });
        Ok(Some(Rivals {
            before,
            guessing: self.on_held_out(|held_out| scoring::of_guessing(held_out).map(Some))?,
            bm25: self.on_held_out(scoring::of_bm25)?,
            teacher: teacher.transpose()?,
        }))
    }

    fn task<'a>(&'a self, shared: &'a Shared, config: &RunConfig) -> Box<dyn TrialTask + 'a> {
        Box::new(Run { search: self, shared, rows: self.examples(shared, config) })
    }
}

struct Run<'a> {
    search: &'a Search<'a>,
    shared: &'a Shared<'a>,
    rows: ShuffledRows,
}

impl Run<'_> {
    /// The model with only the embeddings that its rows use.
    fn narrowed(&self, mut model: Model) -> Model {
        model.narrow_vocabulary(self.search.tally.ids.iter().copied().collect());
        model
    }
}

impl Task for Run<'_> {
    fn examples(&self) -> &dyn Examples {
        &self.rows
    }

    fn model_config(&self) -> Config {
        Config { vocab_size: self.search.tally.ids.len(), ..self.shared.config.clone() }
    }

    fn new_model(&mut self, job: &Job, backend: Arc<dyn Backend>) -> Result<Model> {
        Ok(self.narrowed(self.search.first_model(self.shared, job.config().seed, backend)?))
    }

    fn load_model(&mut self, _: &Job, dir: &Path, backend: Arc<dyn Backend>) -> Result<Model> {
        Ok(self.narrowed(self.shared.saved_model(dir, self.head(), backend)?))
    }

    fn save_model(&self, model: &Model, dir: &Path) -> Result<BTreeMap<String, Digest>> {
        model.export(dir, self.head())
    }
}

impl TrialTask for Run<'_> {
    fn head(&self) -> &Head {
        &self.search.head
    }

    /// A model that has become worse gives way to the one that it started from.
    fn conclude(
        &self,
        model: &mut Model,
        trial: Trial,
        rivals: Option<&Rivals>,
    ) -> Result<Concluded> {
        let Self { search, shared, .. } = *self;
        model.widen_vocabulary();
        let trained = search.scores(model, shared)?;
        let (score, test_score) =
            (trained.validation.score, trained.test.as_ref().map(|test| test.score));
        let better = rivals
            .and_then(|rivals| rivals.before.clone())
            .filter(|before| before.validation.score > score);
        if better.is_some() {
            *model = search.first_model(shared, shared.settings.seed, shared.backend.clone())?;
            shared.start.require_unchanged()?;
        }
        if let Kind::Embedder(_, modules) = &search.kind {
            model.sentence_modules = Some(modules.clone());
        }
        let step = better.is_some().then_some(0);
        let HeldOutScores { validation, test } = better.unwrap_or(trained);
        Ok(Concluded { score, test_score, exported: Best { trial, step, validation, test } })
    }
}
