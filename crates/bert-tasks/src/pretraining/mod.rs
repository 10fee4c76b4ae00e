//! Training on shards, of a new model or a pretrained one, as the loop's [`Task`].

mod card;
mod config;
mod inputs;
mod mixture;
mod pretrained;
pub mod shards;
mod size;
pub mod sizing;
mod summary;
mod taught;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bert_infer::digest_of;
use bert_kernels::Backend;
use bert_model::{Config, Head, Init, Model};
use bert_train::{
    Examples, ExtraFiles, HeldOut, Job, Length, Ranks, RunConfig, State, Sums, Task, TaskKeys,
    heads_of,
};
use shard_format::TokenCounts;
use toolkit::{Digest, Error, Format, Repository, Result, console, files};

pub use self::config::{InitKind, MaskingKind, PretrainingConfig, PretrainingState};
pub use self::inputs::{InputPaths, Inputs};
use self::mixture::Mixture;
use self::pretrained::Pretrained;
pub use self::pretrained::{mlm_on_embedding_model, special_ids};
pub use self::size::{ModelType, Size, SizeOrAuto};
use self::sizing::RunLength;
use crate::distillation::{Cache, TeachersStates};
use crate::mlm::MaskedLanguageModel;
use crate::mlm::plateau::Plateau;
use crate::mlm::sampler::Sampler;
use crate::mlm::unigram::Unigram;
use crate::pairs::pretrained_heads;

pub struct Pretraining {
    pub inputs: Inputs,
    model_config: Config,
    config: PretrainingConfig,
    train: Mixture,
    /// The training tokens' counts. They are made, or loaded from a checkpoint, together with the model.
    unigram: Option<Unigram>,
    plateau: Plateau,
    /// A dry run writes nothing, so it keeps no teacher's states.
    pub is_dry_run: bool,
}

impl Pretraining {
    /// `allows_mlm` lets an embedding model be trained on masked text.
    pub fn new(
        inputs: Inputs,
        model_config: Config,
        run: &RunConfig,
        allows_mlm: bool,
        ranks: &Ranks,
    ) -> Result<Self> {
        let config: PretrainingConfig = run.task.parse()?;
        let mut train = Mixture::new(
            inputs.paths.train_data.clone(),
            inputs.train.clone(),
            run,
            &config,
            ranks,
        )?;
        if let Some((teacher, weight)) = inputs.teacher.as_ref().zip(config.teacher_weight) {
            let width = teacher.checkpoint.config.hidden_size;
            train.teachers_states = Some(Arc::new(TeachersStates::new(width, weight)));
        }
        let task = Self {
            inputs,
            model_config,
            config,
            train,
            unigram: None,
            plateau: Plateau::default(),
            is_dry_run: false,
        };
        if let Some(pretrained) = &task.inputs.pretrained {
            pretrained.guard_embeddings(task.trains_mlm(), allows_mlm)?;
        }
        if !run.no_shuffle {
            task.train.warn_if_slow_to_shuffle();
        }
        Ok(task)
    }

    /// Advice on the teacher, or on a new model's size for its data and `length`. The model must have been made first.
    pub fn advice_for(&self, length: Option<RunLength>) -> Vec<String> {
        match (&self.train.teaching, &self.inputs.pretrained) {
            (Some(teaching), _) => Vec::from_iter(teaching.borrow().doubt.clone()),
            (None, None) => sizing::advice(&self.model_config, self.unigram().tokens(), length),
            (None, Some(_)) => Vec::new(),
        }
    }

    /// Deletes what a teacher's states were kept in, once the run in `dir` has ended.
    pub fn clean_up(&self, dir: &Path) -> Result<()> {
        Cache::remove_all(dir, None)
    }

    /// Those that the model has room for.
    fn heads(&self) -> Vec<Head> {
        let for_teacher =
            self.train.teachers_states.iter().map(|objective| objective.head().clone());
        shards::all_heads().into_iter().chain(for_teacher).collect()
    }

    fn trains_mlm(&self) -> bool {
        self.train.objectives().iter().any(|objective| objective.head().is_language_model())
    }

    fn unigram(&self) -> &Unigram {
        self.unigram.as_ref().expect("the model has been made or loaded")
    }

    /// Checks that the held-out data has targets, and counts the training tokens. Pairs alone train
    /// no masked token, so they leave a pretrained model's counts as they are.
    fn survey_data(&self) -> Result<Unigram> {
        let Inputs { train, eval, tokenizer, pretrained, .. } = &self.inputs;
        shards::require_targets(eval)?;
        if let Some(pretrained) = pretrained
            && !self.config.swap_vocabulary
            && !train.iter().any(shards::is_masked)
            && let Some(saved) = Unigram::saved_with(&pretrained.repository, tokenizer)?
        {
            return Ok(saved);
        }
        shards::count_tokens(train, tokenizer)
    }

    fn continued_model(
        &self,
        job: &Job,
        pretrained: &Pretrained,
        unigram: &Unigram,
        backend: Arc<dyn Backend>,
    ) -> Result<Model> {
        let origin = pretrained.repository.name();
        let swaps = self.config.swap_vocabulary;
        let mut model = pretrained.load(
            job,
            &self.model_config,
            swaps,
            self.trains_mlm(),
            unigram,
            (&self.heads(), backend),
        )?;
        let loaded = digest_of(&pretrained.repository)?;
        if job.run.manifest.inputs.iter().all(|input| input.digest != loaded) {
            return Err(Error::at(origin, "has changed while it was being read").help(
                "wait until whatever writes it has finished, then run the same command again",
            ));
        }
        let trained = self.train.objectives();
        let evaluated = shards::objectives_of(
            self.inputs.eval.iter().map(|data| data.layout()),
            &self.train.mlm,
        );
        pretrained_heads::load_or_reuse(
            &mut model,
            &heads_of(&trained),
            &heads_of(&evaluated),
            origin,
        )?;
        Ok(model)
    }

    fn random_model(
        &self,
        job: &Job,
        unigram: &Unigram,
        backend: Arc<dyn Backend>,
    ) -> Result<Model> {
        let log_frequencies = unigram.log_probabilities();
        let init = match self.config.init {
            Some(InitKind::Transfer) => Init::Transfer(&log_frequencies),
            Some(InitKind::Normal) | None => Init::Normal,
            Some(InitKind::Fast) => {
                return Err(Error::at(
                    &job.output_dir,
                    "its run cannot start again, since --init fast is gone",
                )
                .help("start a new one with --overwrite-output-dir, or in another --output-dir"));
            }
        };
        let seed = job.config().seed;
        let mut model = Model::new(self.model_config.clone(), &self.heads(), init, seed, backend);
        // Whatever it is trained on, the export is a stock language model.
        model.add_head(&Head::LANGUAGE_MODEL, init, seed, &job.output_dir)?;
        if let Some((teacher, teaching)) =
            self.inputs.teacher.as_ref().zip(self.train.teaching.as_ref())
        {
            let sources = teacher.checkpoint.tokenizer.spell_tokens_of(&self.inputs.tokenizer)?;
            model.take_embeddings(&teaching.borrow().model, &sources, init);
        }
        Ok(model)
    }

    /// Gives the model the heads that are trained or evaluated and any modules of sentence-transformers,
    /// and gives the objective its token counts. `origin` is for messages.
    fn complete(
        &mut self,
        job: &Job,
        mut model: Model,
        unigram: Unigram,
        origin: &Path,
    ) -> Result<Model> {
        let seed = job.config().seed;
        model.sentence_modules = self.extra_files().sentence_modules;
        for objective in self.train.objectives() {
            model.add_head(objective.head(), Init::Normal, seed, origin)?;
        }
        shards::load_heads(&mut model, origin, &self.inputs.paths.eval_data, &self.inputs.eval)?;
        self.train.mlm = MaskedLanguageModel::new(&unigram);
        self.train.sampler = self.config.softmax_samples.map(|samples| {
            Arc::new(Sampler::new(
                &unigram.log_probabilities(),
                model.config.vocab_size,
                samples,
                seed,
            ))
        });
        self.unigram = Some(unigram);
        Ok(model)
    }
}

impl Task for Pretraining {
    fn examples(&self) -> &dyn Examples {
        &self.train
    }

    fn model_config(&self) -> Config {
        self.model_config.clone()
    }

    fn new_model(&mut self, job: &Job, backend: Arc<dyn Backend>) -> Result<Model> {
        let unigram = job.ranks.on_rank_0(|| self.survey_data())?;
        self.load_teacher(job)?;
        let (model, origin) = match &self.inputs.pretrained {
            Some(pretrained) => (
                self.continued_model(job, pretrained, &unigram, backend)?,
                pretrained.repository.name().into(),
            ),
            None => (self.random_model(job, &unigram, backend)?, job.output_dir.clone()),
        };
        self.complete(job, model, unigram, &origin)
    }

    fn load_model(&mut self, job: &Job, dir: &Path, backend: Arc<dyn Backend>) -> Result<Model> {
        let unigram = Format::MODEL.read(&dir.join(TokenCounts::FILE))?;
        self.load_teacher(job)?;
        let mut model = Model::load(&Repository::open(dir)?, &self.heads(), backend)?;
        model.require_head(&Head::LANGUAGE_MODEL, dir)?;
        // The file's rates of dropout need not be the run's.
        model.config = Config { vocab_size: model.config.vocab_size, ..self.model_config() };
        self.complete(job, model, unigram, dir)
    }

    fn save_model(&self, model: &Model, dir: &Path) -> Result<BTreeMap<String, Digest>> {
        let mut written = model.save(dir)?;
        let counts =
            files::write(&dir.join(TokenCounts::FILE), self.unigram().0.to_json().as_bytes())?;
        written.insert(TokenCounts::FILE.into(), counts);
        Ok(written)
    }

    fn extra_files(&self) -> ExtraFiles {
        let heads = self.train.objectives().into_iter().map(|objective| objective.head().clone());
        ExtraFiles {
            files: &[TokenCounts::FILE],
            sentence_modules: self
                .inputs
                .pretrained
                .as_ref()
                .and_then(|model| model.sentence_modules.clone()),
            exported_heads: heads.filter(|head| head.export().is_some()).collect(),
        }
    }

    fn held_out(&self) -> Vec<Box<dyn HeldOut + '_>> {
        shards::held_out(&self.inputs.eval, &self.train.mlm)
    }

    fn evaluates_before_training(&self) -> bool {
        self.inputs.pretrained.is_some()
    }

    /// Under `--init transfer` a stored model has its embeddings scaled down, since it then finetunes better.
    fn before_saving(&self, model: &Model, task_state: &mut TaskKeys) -> Result<()> {
        if self.config.init == Some(InitKind::Transfer) {
            let embedding_scale = model.embedding_scale_for_finetuning();
            embedding_scale.inspect(|&scale| model.scale_embeddings(scale));
            *task_state =
                TaskKeys::of(&PretrainingState { embedding_scale, ..task_state.parse()? });
        }
        Ok(())
    }

    fn before_training(&self, model: &Model, task_state: &mut TaskKeys) -> Result<()> {
        let mut state: PretrainingState = task_state.parse()?;
        if let Some(scale) = state.embedding_scale.take() {
            model.scale_embeddings(1.0 / scale);
        }
        *task_state = TaskKeys::of(&state);
        Ok(())
    }

    fn before_export(&self, model: &mut Model) {
        self.train.teachers_states.iter().for_each(|objective| model.remove_head(objective.head()));
    }

    fn summarize(&self, job: &Job, model: &Model) {
        summary::print(job, model, &self.train, self.unigram(), self.config.softmax_samples);
    }

    fn advice(&self, job: &Job) -> Vec<String> {
        let Length::MaxSteps(steps) = job.run.length else { return self.advice_for(None) };
        let epochs = steps as f64 / self.train.epoch_steps() as f64;
        self.advice_for(Some(RunLength {
            steps,
            tokens: epochs * self.unigram().tokens() as f64,
            is_timed: false,
        }))
    }

    fn observe_step(&mut self, sums: &Sums, learning_rate: f64) {
        if let Some(warning) = self.plateau.observe(sums, learning_rate) {
            console::warn(warning);
        }
    }

    fn model_card(&self, model: &Model, state: &State) -> Option<String> {
        Some(card::text(model, state, &self.inputs))
    }
}
