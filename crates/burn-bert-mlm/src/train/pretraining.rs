//! Training on shards: opens and checks everything that such a run is made from, before anything
//! is written.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_kernels::Backend;
use bert_model::{Config, Init, Model, SentenceModules, tasks};
use hdf5_loader::Dataset;
use shard_format::TokenCounts;
use toolkit::{Commits, Digest, Error, Format, Given, Input, Repository, Result, console};
use wordpiece::Tokenizer;
use wordpiece::stored::Files;

use super::defaults::Edition;
use super::flags::Flags;
use super::job::{Job, Stage, Trainee};
use super::mixture::Mixture;
use super::parts::MODEL_FILES;
use super::pretrained::Pretrained;
use super::settings::InitName;
use super::sizing::{self, Choice};
use super::started::Started;
use super::state::State;
use super::steering::SteeringFlags;
use super::{pair_heads, resolve, summary};
use crate::compute::{Hardware, Precision, Purpose};
use crate::evaluate::batch_size;
use crate::examples::{Examples, HeldOut};
use crate::model_args::{commits_of, digest_of};
use crate::ranks::Ranks;
use crate::shards;
use crate::size::{Size, SizeOrAuto};
use crate::unigram::Unigram;

pub(super) struct Pretraining {
    train: Mixture,
    eval: Vec<Dataset>,
    eval_dirs: Vec<PathBuf>,
    config: Config,
    pretrained: Option<Pretrained>,
    /// Of the model and the tokenizer, where those come from the Hub.
    commits: Commits,
    edition: Edition,
    choice: Option<Choice>,
}

impl Pretraining {
    pub(super) fn open<'a>(
        flags: &Flags,
        given: &Given,
        ranks: &'a Ranks,
        hardware: &'a Hardware,
    ) -> Result<Job<'a>> {
        let train = flags.train_data.iter().map(Dataset::open).collect::<Result<Vec<_>>>()?;
        let mut started = ranks.on_rank_0(|| earlier_start(flags))?;
        let pinned = &started.hub_commits;
        let pretrained = flags.model.model_name_or_path.as_ref();
        let pretrained =
            pretrained.map(|name| Pretrained::open(name, &flags.output_dir, pinned)).transpose()?;
        let named = flags
            .model
            .tokenizer
            .as_ref()
            .map(|name| Repository::open_pinned(name, pinned))
            .transpose()?;
        let commits =
            commits_of(named.iter().chain(pretrained.as_ref().map(|model| &model.repository)));

        let tokenizer = match &named {
            Some(named) => Arc::new(named_tokenizer(named, &started)?),
            None => tokenizer_at_hand(&train, pretrained.as_ref())?,
        };
        let train = train.into_iter().map(|data| data.with_loaded_tokenizer(&tokenizer));
        let train = train.collect::<Result<Vec<_>>>()?;
        let eval = shards::open(&flags.eval_data, &tokenizer)?;

        let positions = train.iter().chain(&eval).map(Dataset::max_seq_length).max().unwrap_or(0);
        let edition = started.defaults;
        let config_of =
            |size| resolve::new_config(&flags.model, size, edition, &tokenizer, positions);
        started.choice.take_if(|_| !matches!(flags.model.model_size, Some(SizeOrAuto::Auto)));
        let size = match flags.model.model_size {
            Some(SizeOrAuto::Auto) => {
                let choose = || {
                    resolve::choose_size(
                        flags,
                        &config_of,
                        &train,
                        &tokenizer,
                        ranks.count,
                        hardware,
                    )
                };
                let choice = started.choice.map_or_else(|| ranks.on_rank_0(choose), Ok)?;
                started.choice.insert(choice).size
            }
            Some(SizeOrAuto::Named(size)) => size,
            None => Size::Tiny,
        };
        let config = model_config(flags, pretrained.as_ref(), &tokenizer, || config_of(size))?;
        shards::require_fit(&flags.train_data, &train, &config)?;
        shards::require_fit(&flags.eval_data, &eval, &config)?;

        let settings =
            resolve::settings(flags, &started, &config, &train, ranks.count, hardware.is_gpu);
        let micro_batch_size = resolve::micro_batch_size(flags, &settings, ranks.count, positions);
        let train =
            Mixture::new(flags.train_data.clone(), train, &settings, micro_batch_size, ranks)?;
        if let Some(pretrained) = &pretrained {
            let is_under_way = started.settings.is_some();
            let allows_mlm = flags.model.allow_mlm_on_embedding_model || is_under_way;
            pretrained.guard_embeddings(&train.tasks(), allows_mlm)?;
        }
        let held_out_rows: u64 = eval.iter().map(Dataset::rows).sum();
        let held_out_steps = held_out_rows as f64 / settings.global_batch_size as f64;
        let length = resolve::length(&flags.length, started.choice, train.epoch_steps());
        let backend = hardware.backend(Purpose::Inference);
        let eval_rows = batch_size(flags.data.per_device_eval_batch_size, &*backend, &eval, ranks)?;
        let options = resolve::options(
            flags,
            edition,
            length,
            train.epoch_steps(),
            held_out_steps,
            eval_rows,
        );
        if eval.is_empty() && options.intervals.load_best_model_at_end {
            let stops_early = options.intervals.early_stopping_patience.is_some();
            let flag =
                if stops_early { "early-stopping-patience" } else { "load-best-model-at-end" };
            return Err(Error::new(format!("--{flag} needs --eval-data")));
        }
        resolve::warn_of_idle_flags(flags, given, &settings, &options);
        if !settings.no_shuffle {
            train.warn_if_slow_to_shuffle();
        }
        let hub_commit = pretrained.as_ref().and_then(|model| model.repository.hub_commit());
        let eval_dirs = flags.eval_data.clone();
        Ok(Job {
            ranks,
            hardware,
            settings,
            options,
            length,
            wishes: SteeringFlags {
                finish_in: flags.length.finish_in,
                recovery_learning_rate: flags.optimizer.recovery_learning_rate,
            },
            tokenizer,
            base_model: hub_commit.map(|(id, _)| id.into()),
            input_paths: input_paths(flags),
            stage: Box::new(Self {
                train,
                eval,
                eval_dirs,
                config,
                pretrained,
                commits,
                edition,
                choice: started.choice,
            }),
        })
    }

    /// Checks that the held-out data has targets, and counts the training tokens. Pairs alone train
    /// no masked token, so they leave a pretrained model's counts as they are.
    fn survey_data(&self, job: &Job) -> Result<Unigram> {
        let tokenizer = &job.tokenizer;
        shards::require_targets(&self.eval)?;
        if let Some(pretrained) = &self.pretrained
            && !job.settings.swap_vocabulary
            && !self.train.datasets.iter().any(shards::is_masked)
            && let Some(saved) = Unigram::saved_with(&pretrained.repository, tokenizer)?
        {
            return Ok(saved);
        }
        Unigram::count(&self.train.datasets, tokenizer)
    }

    fn continued_model(
        &self,
        job: &Job,
        pretrained: &Pretrained,
        state: &State,
        unigram: &Unigram,
        backend: Arc<dyn Backend>,
    ) -> Result<Model> {
        let origin = pretrained.repository.name();
        let mut model = pretrained.load(job, &self.config, unigram, backend)?;
        let loaded = digest_of(&pretrained.repository)?;
        if state.manifest.inputs.iter().all(|input| input.digest != loaded) {
            return Err(Error::at(origin, "has changed while it was being read").help(
                "wait until whatever writes it has finished, then run the same command again",
            ));
        }
        let evaluated = self.eval.iter().flat_map(|data| shards::tasks_of(data.layout()));
        let evaluated = Vec::from_iter(evaluated);
        pair_heads::prepare(&mut model, &self.train.tasks(), &evaluated, origin)?;
        self.with_heads(job, model, origin)
    }

    fn new_model(&self, job: &Job, unigram: &Unigram, backend: Arc<dyn Backend>) -> Result<Model> {
        let log_frequencies = unigram.log_probabilities();
        let init = match job.settings.init {
            Some(InitName::Fast) => Init::Fast(&log_frequencies),
            Some(InitName::Transfer) => Init::Transfer(&log_frequencies),
            Some(InitName::Normal) | None => Init::Normal,
        };
        let seed = job.settings.seed;
        let mut model = Model::new(self.config.clone(), &tasks::all(), init, seed, backend);
        // Whatever it is trained on, the export is a stock language model.
        model.add_head(&tasks::language_model(), init, seed, &job.options.output_dir)?;
        self.with_heads(job, model, &job.options.output_dir)
    }

    /// Adds the heads that are trained, loads those that are only evaluated, and gives an embedding
    /// model its modules.
    fn with_heads(&self, job: &Job, mut model: Model, origin: &Path) -> Result<Model> {
        model.sentence_modules = self.sentence_modules().cloned();
        for task in self.train.tasks() {
            model.add_head(&task, Init::Normal, job.settings.seed, origin)?;
        }
        shards::load_heads(&mut model, origin, &self.eval_dirs, &self.eval)?;
        Ok(model)
    }
}

impl Stage for Pretraining {
    fn examples(&self) -> &dyn Examples {
        &self.train
    }

    fn held_out(&self) -> Vec<&dyn HeldOut> {
        shards::held_out(&self.eval)
    }

    fn evaluates_before_training(&self) -> bool {
        self.pretrained.is_some()
    }

    fn sentence_modules(&self) -> Option<&Arc<SentenceModules>> {
        self.pretrained.as_ref()?.sentence_modules.as_ref()
    }

    fn initial_state(&self, job: &Job) -> Result<State> {
        let input =
            |name: &str, digest: &Digest| Input { name: name.into(), digest: digest.clone() };
        let mut inputs = vec![input("tokenizer", &job.tokenizer.digest())];
        inputs.extend(self.train.datasets.iter().map(|data| input("train-data", data.identity())));
        inputs.extend(self.eval.iter().map(|data| input("eval-data", data.identity())));
        if let Some(pretrained) = &self.pretrained {
            inputs.push(input("model-name-or-path", &digest_of(&pretrained.repository)?));
        }
        Ok(State {
            hub_commits: self.commits.clone(),
            defaults: self.edition,
            choice: self.choice,
            ..State::new(job.settings.clone(), inputs, job.length)
        })
    }

    fn backend(&self, job: &Job, state: &State) -> Result<Arc<dyn Backend>> {
        job.require_room(&self.config)?;
        let own = job.hardware.verified(&self.config, state.purpose())?;
        let precision = Precision::of(&*own);
        let of_rank_0 = job.ranks.on_rank_0(|| Ok(precision))?;
        if job.ranks.any(precision != of_rank_0) && precision != Precision::F32 {
            return job.hardware.verified(&self.config, Purpose::RunInF32);
        }
        Ok(own)
    }

    fn start(&self, job: &Job, state: &State, backend: Arc<dyn Backend>) -> Result<Trainee> {
        let unigram = job.ranks.on_rank_0(|| self.survey_data(job))?;
        let model = match &self.pretrained {
            Some(pretrained) => self.continued_model(job, pretrained, state, &unigram, backend)?,
            None => self.new_model(job, &unigram, backend)?,
        };
        Ok(Trainee { model, unigram: Some(unigram) })
    }

    fn restore(&self, job: &Job, dir: &Path, backend: Arc<dyn Backend>) -> Result<Trainee> {
        let unigram = Format::MODEL.read(&dir.join(TokenCounts::FILE))?;
        let mut model = Model::load(&Repository::open(dir)?, &tasks::all(), backend)?;
        model.require_head(&tasks::language_model(), dir)?;
        // The file's rates of dropout need not be the run's.
        model.config = Config { vocab_size: model.config.vocab_size, ..self.config.clone() };
        Ok(Trainee { model: self.with_heads(job, model, dir)?, unigram: Some(unigram) })
    }

    fn summarize(&self, job: &Job, trainee: &Trainee) {
        summary::summarize(job, &self.train, trainee);
    }

    fn advice(
        &self,
        Trainee { unigram, .. }: &Trainee,
        length: Option<sizing::RunLength>,
    ) -> Vec<String> {
        match unigram.as_ref().filter(|_| self.pretrained.is_none()) {
            Some(unigram) => sizing::advice(&self.config, unigram.tokens(), length),
            None => Vec::new(),
        }
    }
}

/// What a resumed run must take its model, its tokenizer and its defaults to be.
fn earlier_start(flags: &Flags) -> Result<Started> {
    if flags.overwrite_output_dir {
        Ok(Started::anew())
    } else {
        Started::in_folder(&flags.output_dir)
    }
}

/// A run that an earlier release started goes on with the tokenizer as that release understood it.
fn named_tokenizer(named: &Repository, started: &Started) -> Result<Tokenizer> {
    let tokenizer = Tokenizer::from_repository(named)?;
    Ok(tokenizer.as_recorded(named, &started.inputs)?.unwrap_or(tokenizer))
}

/// The shards', or else the model's.
fn tokenizer_at_hand(train: &[Dataset], pretrained: Option<&Pretrained>) -> Result<Arc<Tokenizer>> {
    let of_shards = train.iter().find_map(|data| data.tokenizer().ok());
    let of_model = pretrained.and_then(|model| model.tokenizer.as_ref());
    // Where both are the same, only the model's is sure to know its class in Transformers.
    let is_the_models =
        |own: &&Arc<Tokenizer>| of_model.is_some_and(|of_model| of_model.digest() == own.digest());
    match of_shards.filter(|own| !is_the_models(own)).or(of_model) {
        Some(found) => Ok(found.clone()),
        None => {
            pretrained
                .map(|model| Files::refuse_unsupported(&model.repository.folder()))
                .transpose()?;
            train[0].tokenizer().cloned()
        }
    }
}

fn model_config(
    flags: &Flags,
    pretrained: Option<&Pretrained>,
    tokenizer: &Tokenizer,
    new_config: impl FnOnce() -> Config,
) -> Result<Config> {
    let swaps = flags.model.swap_vocabulary;
    let mut config = match pretrained {
        Some(pretrained) if swaps => pretrained.swapped_config(tokenizer)?,
        Some(pretrained) => pretrained.config.clone(),
        None if swaps => return Err(Error::new("--swap-vocabulary needs --model-name-or-path")),
        None => new_config(),
    };
    if let Some(rate) = flags.model.dropout {
        config.set_dropout(rate);
    }
    correct_pad_id(&mut config, tokenizer.special().pad);
    config.check().map_err(|cause| Error::new(cause).help("change the model's size flags"))?;
    if let Some(pretrained) = pretrained.filter(|_| !swaps) {
        pretrained.require_fit(tokenizer, &config)?;
    }
    Ok(config)
}

/// PyTorch never trains the embedding at `pad_token_id`, so a saved model gets the true id. Where
/// the positions follow it, the weights were trained with the stated one, right or wrong.
fn correct_pad_id(config: &mut Config, pad: u32) {
    let stated = config.pad_token_id.filter(|_| !config.positions_follow_padding());
    let Some(stated) = stated.filter(|&stated| stated != pad) else { return };
    if !config.lacks_pad_token_id {
        console::note(format_args!(
            "model: pad_token_id is {stated}, and is saved as {pad}, the padding token's id"
        ));
    }
    config.pad_token_id = Some(pad);
}

fn input_paths(flags: &Flags) -> Vec<PathBuf> {
    let mut paths = [&flags.train_data[..], &flags.eval_data].concat();
    for named in [&flags.model.model_name_or_path, &flags.model.tokenizer].into_iter().flatten() {
        paths.push(named.clone());
        // A model's other files are read from beside the one that is named.
        if named.is_file() {
            paths.extend(MODEL_FILES.map(|name| named.with_file_name(name)));
        }
    }
    paths
}
