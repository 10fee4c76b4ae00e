//! Opens and checks everything that a run is made from, before anything is written.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_kernels::Backend;
use bert_model::{Config, Head, Init, Model};
use hdf5_loader::{Dataset, LastBatch, Loader, Masking, Rows};
use toolkit::{Commits, Digest, Error, Input, Repository, Result, console, warn_if_given};
use wordpiece::Tokenizer;

use super::flags::{EvalStrategy, Flags, InitName};
use super::pretrained::Pretrained;
use super::schedule::{Length, Shape};
use super::settings::{Settings, new_config};
use super::state::State;
use super::store::recorded_commits;
use crate::compute::{Hardware, Purpose};
use crate::ranks::Ranks;
use crate::tally::Subject;
use crate::unigram::Unigram;
use crate::{data, memory};

pub(super) struct Job<'a> {
    pub(super) flags: &'a Flags,
    pub(super) ranks: &'a Ranks,
    pub(super) hardware: &'a Hardware,
    pub(super) settings: Settings,
    pub(super) tokenizer: Arc<Tokenizer>,
    pub(super) train: Vec<Dataset>,
    pub(super) eval: Vec<Dataset>,
    pub(super) loader: Loader,
    pub(super) length: Length,
    config: Config,
    pretrained: Option<Pretrained>,
    /// Of the model and the tokenizer, where those come from the Hub.
    commits: Commits,
}

impl<'a> Job<'a> {
    pub(super) fn open(flags: &'a Flags, ranks: &'a Ranks, hardware: &'a Hardware) -> Result<Self> {
        let train = flags.train_data.iter().map(Dataset::open).collect::<Result<Vec<_>>>()?;
        let pinned = ranks.lead(|| recorded_commits(flags))?;
        let pretrained = Pretrained::open(flags, &pinned)?;
        let named = flags
            .model
            .tokenizer
            .as_ref()
            .map(|name| Repository::open_pinned(name, &pinned))
            .transpose()?;
        let repositories =
            named.iter().chain(pretrained.iter().map(|(model, _)| &model.repository));
        let commits = Commits::from_iter(repositories.filter_map(|repository| {
            Some((repository.name().to_str()?.into(), repository.hub_commit()?.1.into()))
        }));
        let own = pretrained.as_ref().and_then(|(pretrained, _)| pretrained.tokenizer.as_ref());
        let tokenizer = match (&named, train.iter().find_map(|data| data.tokenizer().ok()).or(own))
        {
            (Some(named), _) => Arc::new(Tokenizer::from_repository(named)?),
            (None, Some(found)) => found.clone(),
            (None, None) => train[0].tokenizer()?.clone(),
        };
        let train = train.into_iter().map(|data| data.with_loaded_tokenizer(&tokenizer));
        let (train, eval) =
            (train.collect::<Result<Vec<_>>>()?, data::open(&flags.eval_data, &tokenizer)?);

        let (pretrained, config) = pretrained.unzip();
        let positions = train.iter().chain(&eval).map(Dataset::max_seq_length).max().unwrap_or(0);
        let mut config = config.unwrap_or_else(|| new_config(&flags.model, &tokenizer, positions));
        if let Some(rate) = flags.model.dropout {
            config.set_dropout(rate);
        }
        if config.lacks_pad_token_id {
            config.pad_token_id = Some(tokenizer.special().pad);
        }
        config.check().map_err(|cause| Error::new(cause).help("change the model's size flags"))?;
        pretrained.iter().try_for_each(|pretrained| pretrained.require_fit(&tokenizer, &config))?;
        data::require_fit(&flags.train_data, &train, &config)?;
        data::require_fit(&flags.eval_data, &eval, &config)?;

        let settings = Settings::resolve(flags, &config, &train, ranks.count);
        let loader = loader(&train, &settings, ranks)?;
        let mut job = Self {
            flags,
            ranks,
            hardware,
            settings,
            tokenizer,
            train,
            eval,
            loader,
            length: Length::MaxSteps(0),
            config,
            pretrained,
            commits,
        };
        let by_epochs =
            (flags.length.num_train_epochs * job.loader.epoch_steps() as f64).ceil() as u64;
        job.length = match flags.length.max_time {
            Some(time) => Length::MaxSeconds(time.as_secs_f64()),
            None => Length::MaxSteps(flags.length.max_steps.unwrap_or(by_epochs)),
        };
        if job.eval.is_empty() && flags.intervals.load_best_model_at_end {
            return Err(Error::new("--load-best-model-at-end needs --eval-data"));
        }
        job.warn_of_idle_flags();
        if !job.settings.no_shuffle {
            job.sources().for_each(Dataset::warn_if_slow_to_shuffle);
        }
        Ok(job)
    }

    fn warn_of_idle_flags(&self) {
        if self.eval.is_empty() && self.eval_interval().is_some() {
            console::warn("without --eval-data nothing is evaluated");
        }
        if self.flags.intervals.eval_strategy.is_some_and(|when| when != EvalStrategy::Steps) {
            warn_if_given("eval-steps", "--eval-strategy is not steps");
        }
        if self.settings.mlm_probability.is_none() {
            warn_if_given("mlm-probability", "the stored masks are used");
        }
        if matches!(self.settings.lr_scheduler_type, Shape::Constant) {
            warn_if_given("warmup-steps warmup-ratio", "use the scheduler constant-with-warmup");
        }
    }

    /// The indices of the training folders that are drawn from.
    fn drawn(&self) -> impl Iterator<Item = usize> {
        let weights = self.settings.weights.as_ref();
        (0..self.train.len()).filter(move |&at| weights.is_none_or(|all| all[at] > 0.0))
    }

    fn sources(&self) -> impl Iterator<Item = &Dataset> {
        self.drawn().map(|at| &self.train[at])
    }

    pub(super) fn warn_of_missed_sources(&self, steps: u64) {
        for at in self.drawn().filter(|&at| self.loader.misses(at, steps)) {
            console::warn(format_args!(
                "no step drew from {}: train for longer, or lower --refresh-bucket-size",
                self.flags.train_data[at].display()
            ));
        }
    }

    /// Pairs alone train no masked token, so they leave a pretrained model's counts as they are.
    pub(super) fn unigram(&self) -> Result<Unigram> {
        let kept = self.pretrained.as_ref().filter(|_| !self.train.iter().any(data::is_masked));
        let kept = kept.map(|model| Unigram::saved_with(&model.repository, &self.tokenizer));
        kept.transpose()?.flatten().map_or_else(|| Unigram::count(&self.train, &self.tokenizer), Ok)
    }

    pub(super) fn has_mlm(&self) -> bool {
        self.sources().any(data::is_masked)
    }

    /// The heads that are trained beside the masked language model's.
    pub(super) fn heads(&self) -> BTreeSet<Head> {
        self.sources().filter_map(|data| data::head_of(data.layout())).collect()
    }

    /// What the training loss is told apart by.
    pub(super) fn subjects(&self) -> Vec<Subject> {
        match self.settings.refresh_bucket_size.is_some() || self.train.len() == 1 {
            true => data::all_subjects(&self.train),
            false => data::subjects(self.train[0].layout(), None).collect(),
        }
    }

    /// What the model is to be put on. A GPU is checked first.
    pub(super) fn backend(&self) -> Result<Arc<dyn Backend>> {
        if !self.hardware.is_gpu {
            let checkpointing = self.flags.model.gradient_checkpointing;
            memory::require_room_to_train(
                &self.config,
                self.tokens_in_first_pass()?,
                checkpointing,
            )?;
        }
        self.hardware.verified(&self.config, Purpose::Training)
    }

    /// Rows in one pass through the model.
    pub(super) fn batch_size(&self) -> usize {
        self.settings.global_batch_size
            / (self.flags.data.gradient_accumulation_steps * self.ranks.count)
    }

    fn tokens_in_first_pass(&self) -> Result<usize> {
        let size = self.batch_size();
        let count = move |rows: Rows| rows.rows.iter().take(size).map(|row| row.ids.len()).sum();
        self.loader.map_rows(count).next().expect("the stream is endless")
    }

    /// The files and folders that the run reads.
    pub(super) fn input_paths(&self) -> impl Iterator<Item = PathBuf> {
        let Flags { model, train_data, eval_data, .. } = self.flags;
        let named = model.model_name_or_path.iter().chain(&model.tokenizer);
        // The files beside a named one are read too.
        let beside =
            named.clone().filter(|path| path.is_file()).map(|file| file.with_file_name("."));
        named.chain(train_data).chain(eval_data).cloned().chain(beside)
    }

    /// The Hub id of the model that is continued.
    pub(super) fn base_model(&self) -> Option<&str> {
        Some(self.pretrained.as_ref()?.repository.hub_commit()?.0)
    }

    /// The model in one of this run's checkpoints.
    pub(super) fn saved_model(&self, dir: &Path, backend: Arc<dyn Backend>) -> Result<Model> {
        let mut model = Model::load(&Repository::open(dir)?, backend)?;
        // The file's rates of dropout need not be the run's.
        model.config = Config { vocab_size: model.config.vocab_size, ..self.config.clone() };
        self.with_heads(model, dir)
    }

    fn with_heads(&self, mut model: Model, origin: &Path) -> Result<Model> {
        for head in self.heads() {
            model.add_head(head, self.settings.seed, origin)?;
        }
        data::load_heads(&mut model, origin, &self.flags.eval_data, &self.eval)?;
        Ok(model)
    }

    pub(super) fn is_pretrained(&self) -> bool {
        self.pretrained.is_some()
    }

    /// The steps between evaluations, if there are any before the end.
    pub(super) fn eval_interval(&self) -> Option<u64> {
        let intervals = &self.flags.intervals;
        match intervals.eval_strategy {
            None => intervals.eval_steps,
            Some(EvalStrategy::No) => None,
            Some(EvalStrategy::Steps) => intervals.eval_steps.or(Some(intervals.logging_steps)),
            Some(EvalStrategy::Epoch) => Some(self.loader.epoch_steps()),
        }
    }

    /// The state before the first step.
    pub(super) fn initial_state(&self) -> Result<State> {
        let input =
            |name: &str, digest: &Digest| Input { name: name.into(), digest: digest.clone() };
        let mut inputs = vec![input("tokenizer", &self.tokenizer.digest())];
        inputs.extend(self.train.iter().map(|data| input("train-data", data.identity())));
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
        let Some(pretrained) = &self.pretrained else {
            let frequencies = unigram.log_probabilities();
            let init = if self.settings.init == Some(InitName::Fast) {
                Init::Fast(&frequencies)
            } else {
                Init::Normal
            };
            let model = Model::new(self.config.clone(), init, self.settings.seed, backend);
            return self.with_heads(model, &self.flags.output_dir);
        };
        let model = pretrained.load(&self.config, &self.tokenizer, backend)?;
        let loaded = pretrained.digest()?;
        if state.manifest.inputs.iter().all(|input| input.digest != loaded) {
            return Err(Error::at(
                pretrained.repository.name(),
                "has changed while it was being read",
            )
            .help("wait until whatever writes it has finished, then run the same command again"));
        }
        self.with_heads(model, pretrained.repository.name())
    }
}

fn loader(train: &[Dataset], settings: &Settings, ranks: &Ranks) -> Result<Loader> {
    let mut loading = hdf5_loader::Settings::new(settings.global_batch_size / ranks.count);
    (loading.rank, loading.world_size) = (ranks.rank, ranks.count);
    loading.shuffle = !settings.no_shuffle;
    loading.seed = settings.seed;
    loading.weights.clone_from(&settings.weights);
    // The last step of an epoch may have fewer rows, as in Transformers.
    loading.last_batch = LastBatch::Short;
    loading.masking = settings.mlm_probability.map_or(Masking::Stored, Masking::Dynamic);
    match settings.refresh_bucket_size {
        Some(steps) => Loader::by_source(train.to_vec(), loading, steps),
        None => Loader::new(train.to_vec(), loading),
    }
}
