//! Opens and checks everything that a run is made from, before anything is written.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_kernels::Backend;
use bert_model::{Batch, Config, Init, Model, tasks};
use hdf5_loader::Dataset;
use toolkit::{Commits, Digest, Error, Given, Input, Repository, Result};
use wordpiece::Tokenizer;

use super::flags::Flags;
use super::mixture::Mixture;
use super::options::Options;
use super::pretrained::Pretrained;
use super::resolve;
use super::schedule::Length;
use super::settings::{InitName, Settings};
use super::state::State;
use super::store::{MODEL_FILES, Started};
use crate::compute::{Hardware, Purpose};
use crate::examples::{Examples, HeldOut};
use crate::ranks::Ranks;
use crate::unigram::Unigram;
use crate::{memory, shards};

pub(super) struct Job<'a> {
    pub(super) ranks: &'a Ranks,
    pub(super) hardware: &'a Hardware,
    pub(super) settings: Settings,
    pub(super) options: Options,
    pub(super) length: Length,
    pub(super) tokenizer: Arc<Tokenizer>,
    pub(super) train: Mixture,
    eval: Vec<Dataset>,
    eval_dirs: Vec<PathBuf>,
    /// The files and folders that the run reads.
    pub(super) input_paths: Vec<PathBuf>,
    config: Config,
    pretrained: Option<Pretrained>,
    /// Of the model and the tokenizer, where those come from the Hub.
    commits: Commits,
}

impl<'a> Job<'a> {
    pub(super) fn open(
        flags: &Flags,
        given: &Given,
        ranks: &'a Ranks,
        hardware: &'a Hardware,
    ) -> Result<Self> {
        let train = flags.train_data.iter().map(Dataset::open).collect::<Result<Vec<_>>>()?;
        let started = ranks.on_rank_0(|| earlier_start(flags))?;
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
            commits_of([named.as_ref(), pretrained.as_ref().map(|model| &model.repository)]);

        let tokenizer = match &named {
            Some(named) => Arc::new(named_tokenizer(named, &started)?),
            None => tokenizer_at_hand(&train, pretrained.as_ref())?,
        };
        let train = train.into_iter().map(|data| data.with_loaded_tokenizer(&tokenizer));
        let train = train.collect::<Result<Vec<_>>>()?;
        let eval = shards::open(&flags.eval_data, &tokenizer)?;

        let positions = train.iter().chain(&eval).map(Dataset::max_seq_length).max().unwrap_or(0);
        let config = model_config(flags, pretrained.as_ref(), &tokenizer, positions)?;
        shards::require_fit(&flags.train_data, &train, &config)?;
        shards::require_fit(&flags.eval_data, &eval, &config)?;

        let settings = resolve::settings(flags, &config, &train, ranks.count);
        let micro_batch_size = resolve::micro_batch_size(flags, &settings, ranks.count);
        let train =
            Mixture::new(flags.train_data.clone(), train, &settings, micro_batch_size, ranks)?;
        let options = resolve::options(flags, train.epoch_steps());
        if eval.is_empty() && options.intervals.load_best_model_at_end {
            return Err(Error::new("--load-best-model-at-end needs --eval-data"));
        }
        resolve::warn_of_idle_flags(flags, given, &settings, &options);
        if !settings.no_shuffle {
            train.warn_if_slow_to_shuffle();
        }
        Ok(Self {
            ranks,
            hardware,
            settings,
            options,
            length: resolve::length(&flags.length, train.epoch_steps()),
            tokenizer,
            train,
            eval,
            eval_dirs: flags.eval_data.clone(),
            input_paths: input_paths(flags),
            config,
            pretrained,
            commits,
        })
    }

    pub(super) fn examples(&self) -> &dyn Examples {
        &self.train
    }

    pub(super) fn held_out(&self) -> Vec<&dyn HeldOut> {
        shards::held_out(&self.eval)
    }

    /// Checks that the held-out data has targets, and counts the training tokens. Pairs alone train
    /// no masked token, so they leave a pretrained model's counts as they are.
    pub(super) fn survey_data(&self) -> Result<Unigram> {
        shards::require_targets(&self.eval)?;
        if let Some(pretrained) = &self.pretrained
            && !self.train.datasets.iter().any(shards::is_masked)
            && let Some(saved) = Unigram::saved_with(&pretrained.repository, &self.tokenizer)?
        {
            return Ok(saved);
        }
        Unigram::count(&self.train.datasets, &self.tokenizer)
    }

    /// What the model is to be put on. A GPU is checked first.
    pub(super) fn backend(&self) -> Result<Arc<dyn Backend>> {
        if !self.hardware.is_gpu {
            let first_step = self.train.steps_after(0).next().expect("the stream is endless")?;
            let tokens = first_step.micro_batches.first().map_or(0, Batch::tokens);
            memory::require_room_to_train(
                &self.config,
                tokens,
                self.options.gradient_checkpointing,
            )?;
        }
        self.hardware.verified(&self.config, Purpose::Training)
    }

    pub(super) fn is_pretrained(&self) -> bool {
        self.pretrained.is_some()
    }

    /// The Hub id of the model that is continued.
    pub(super) fn base_model(&self) -> Option<&str> {
        Some(self.pretrained.as_ref()?.repository.hub_commit()?.0)
    }

    /// The state before the first step.
    pub(super) fn initial_state(&self) -> Result<State> {
        let input =
            |name: &str, digest: &Digest| Input { name: name.into(), digest: digest.clone() };
        let mut inputs = vec![input("tokenizer", &self.tokenizer.digest())];
        inputs.extend(self.train.datasets.iter().map(|data| input("train-data", data.identity())));
        inputs.extend(self.eval.iter().map(|data| input("eval-data", data.identity())));
        if let Some(pretrained) = &self.pretrained {
            inputs.push(input("model-name-or-path", &pretrained.digest()?));
        }
        Ok(State {
            hub_commits: self.commits.clone(),
            ..State::new(self.settings.clone(), inputs, self.length)
        })
    }

    /// The model before the first step.
    pub(super) fn initial_model(
        &self,
        state: &State,
        unigram: &Unigram,
        backend: Arc<dyn Backend>,
    ) -> Result<Model> {
        let Some(pretrained) = &self.pretrained else { return self.new_model(unigram, backend) };
        let origin = pretrained.repository.name();
        let model = pretrained.load(&self.config, &self.tokenizer, backend)?;
        let loaded = pretrained.digest()?;
        if state.manifest.inputs.iter().all(|input| input.digest != loaded) {
            return Err(Error::at(origin, "has changed while it was being read").help(
                "wait until whatever writes it has finished, then run the same command again",
            ));
        }
        self.with_heads(model, origin)
    }

    fn new_model(&self, unigram: &Unigram, backend: Arc<dyn Backend>) -> Result<Model> {
        let log_frequencies = unigram.log_probabilities();
        let init = match self.settings.init {
            Some(InitName::Fast) => Init::Fast(&log_frequencies),
            _ => Init::Normal,
        };
        let seed = self.settings.seed;
        let mut model = Model::new(self.config.clone(), &tasks::all(), init, seed, backend);
        // Whatever it is trained on, the export is a stock language model.
        model.add_head(&tasks::language_model(), init, seed, &self.options.output_dir)?;
        self.with_heads(model, &self.options.output_dir)
    }

    /// The model in one of this run's checkpoints.
    pub(super) fn saved_model(&self, dir: &Path, backend: Arc<dyn Backend>) -> Result<Model> {
        let mut model = Model::load(&Repository::open(dir)?, &tasks::all(), backend)?;
        model.require_head(&tasks::language_model(), dir)?;
        // The file's rates of dropout need not be the run's.
        model.config = Config { vocab_size: model.config.vocab_size, ..self.config.clone() };
        self.with_heads(model, dir)
    }

    /// Adds the heads that are trained, and loads those that are only evaluated.
    fn with_heads(&self, mut model: Model, origin: &Path) -> Result<Model> {
        for task in self.train.tasks() {
            model.add_head(&task, Init::Normal, self.settings.seed, origin)?;
        }
        shards::load_heads(&mut model, origin, &self.eval_dirs, &self.eval)?;
        Ok(model)
    }
}

/// What a resumed run must take its model and tokenizer to be.
fn earlier_start(flags: &Flags) -> Result<Started> {
    let names_any = flags.model.model_name_or_path.is_some() || flags.model.tokenizer.is_some();
    if names_any && !flags.overwrite_output_dir {
        return Started::in_folder(&flags.output_dir);
    }
    Ok(Started::default())
}

/// A run that the first release started goes on with the tokenizer as that release understood it.
fn named_tokenizer(named: &Repository, started: &Started) -> Result<Tokenizer> {
    let is_recorded = |tokenizer: &Tokenizer| {
        let digest = tokenizer.digest();
        started.inputs.iter().any(|input| input.digest == digest)
    };
    let tokenizer = Tokenizer::from_repository(named)?;
    if started.inputs.is_empty() || is_recorded(&tokenizer) {
        return Ok(tokenizer);
    }
    Ok(Tokenizer::as_in_first_release(named)?.filter(is_recorded).unwrap_or(tokenizer))
}

fn commits_of(repositories: [Option<&Repository>; 2]) -> Commits {
    let commit = |repository: &Repository| {
        Some((repository.name().to_str()?.into(), repository.hub_commit()?.1.into()))
    };
    repositories.into_iter().flatten().filter_map(commit).collect()
}

/// The shards', or else the model's.
fn tokenizer_at_hand(train: &[Dataset], pretrained: Option<&Pretrained>) -> Result<Arc<Tokenizer>> {
    let of_shards = train.iter().find_map(|data| data.tokenizer().ok());
    match of_shards.or(pretrained.and_then(|model| model.tokenizer.as_ref())) {
        Some(found) => Ok(found.clone()),
        None => train[0].tokenizer().cloned(),
    }
}

fn model_config(
    flags: &Flags,
    pretrained: Option<&Pretrained>,
    tokenizer: &Tokenizer,
    positions: usize,
) -> Result<Config> {
    let mut config = match pretrained {
        Some(pretrained) => pretrained.config.clone(),
        None => resolve::new_config(&flags.model, tokenizer, positions),
    };
    if let Some(rate) = flags.model.dropout {
        config.set_dropout(rate);
    }
    if config.lacks_pad_token_id {
        config.pad_token_id = Some(tokenizer.special().pad);
    }
    config.check().map_err(|cause| Error::new(cause).help("change the model's size flags"))?;
    if let Some(pretrained) = pretrained {
        pretrained.require_fit(tokenizer, &config)?;
    }
    Ok(config)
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
