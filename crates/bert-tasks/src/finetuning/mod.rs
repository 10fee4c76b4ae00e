//! A sweep: runs at several rates and seeds on a task's files, of which the best is exported.

pub(crate) mod card;
pub(crate) mod config;
mod data;
pub(crate) mod encoded;
mod epochs;
pub(crate) mod examples;
mod flags;
pub(crate) mod hold_out;
pub(crate) mod journal;
mod labelled_run;
mod linear;
pub(crate) mod report;
mod selection;
mod start;
pub(crate) mod task;
mod teacher;
pub(crate) mod trial;

use std::path::Path;

use bert_infer::{Checkpoint, Hardware, Precision, Purpose, commits_of, max_length};
use bert_model::{Config, SentenceModules};
use bert_train::{Ranks, check_start, fit};
use serde_json::json;
use toolkit::console::{self, count};
use toolkit::{Digest, Error, Input, Result, advice};

use self::config::{Defaults, SweepConfig};
pub use self::data::Data;
pub use self::flags::{TaskChoice, TaskFlags};
use self::journal::Folder;
pub use self::journal::{Best, Columns, Journal, Run};
pub use self::report::{Baselines, IF_LINEAR_WINS, Report};
pub use self::start::{Hashed, Start};
use self::task::Prepared;
pub use self::task::TaskData;
pub use self::teacher::Teacher;
use self::trial::{Shared, Trial};
pub use crate::search::{Goal, SearchData, is_beir_folder};

/// Every run of one model on one task.
pub struct Sweep<'a> {
    start: Start<'a>,
    data: &'a dyn TaskData,
    flags: &'a TaskFlags,
    defaults: Defaults,
    modules: Option<SentenceModules>,
    /// The journal of a new sweep, before any run.
    journal: Journal,
}

/// Where a sweep writes, and what.
pub struct Destination<'a> {
    pub dir: &'a Path,
    pub overwrite: bool,
    /// Without it, only the scores and logs are kept.
    pub exports_model: bool,
    /// What to tell the user if no run has a score.
    pub if_all_diverge: &'a str,
}

/// The files of a task that has no teacher. A `stored` job's are read as they were when it started.
pub fn read_task(flags: &TaskFlags, stored: Option<&Journal>) -> Result<Box<dyn TaskData>> {
    Ok(match Goal::of(flags, stored) {
        Some(goal) => Box::new(SearchData::read(goal, flags, None, None)?),
        None => Box::new(Data::read(flags, stored)?),
    })
}

/// The model's config as a sweep with these `settings` trains it.
fn config_for(settings: &SweepConfig, checkpoint: &Checkpoint) -> Result<Config> {
    let mut config = checkpoint.config.clone();
    let layers = config.num_hidden_layers;
    if settings.keep_layers.is_some_and(|kept| kept > layers) {
        return Err(Error::at(checkpoint.repository.name(), format!("has {layers} layers"))
            .help("lower --keep-layers"));
    }
    config.num_hidden_layers = settings.keep_layers.unwrap_or(layers);
    config.extend_positions(settings.max_seq_length);
    if let Some(rate) = settings.dropout {
        config.set_dropout(rate);
    }
    Ok(config)
}

/// The indices of the `kept` layers of a model: its first ones or, if they are to be `spread`, its first, its last and
/// others at equal steps between them.
fn kept_layers(whole: &Config, kept: usize, spread: bool) -> Vec<usize> {
    // A ModernBERT's layer attends locally or globally by its place, so it cannot move.
    if !spread || whole.has_rope() || kept == 1 {
        return Vec::from_iter(0..kept);
    }
    Vec::from_iter((0..kept).map(|place| place * (whole.num_hidden_layers - 1) / (kept - 1)))
}

impl<'a> Sweep<'a> {
    pub fn new(start: Start<'a>, data: &'a dyn TaskData, flags: &'a TaskFlags) -> Result<Self> {
        let Checkpoint { repository, config, tokenizer } = start.checkpoint;
        max_length(flags.training.max_seq_length, config)?;
        let model = if start.has_random_weights {
            Digest::of(json!(config).to_string().as_bytes())
        } else {
            start.hashed.digest.clone()
        };
        let inputs = [("model-name-or-path", model), ("tokenizer", tokenizer.digest())]
            .into_iter()
            .chain(data.digests());
        let modules = data.sentence_modules(start.checkpoint)?;
        let inputs = inputs.chain(modules.as_ref().map(|modules| ("modules", modules.digest())));
        let inputs = inputs.map(|(name, digest)| Input { name: name.into(), digest });
        let defaults = data.defaults(start.checkpoint)?;
        let settings = SweepConfig::new(&flags.training, None, &defaults);
        let mut commits = commits_of([repository]);
        commits.extend(data.other_inputs().1.clone());
        let journal = Journal::new(settings, inputs.collect(), commits, data.columns());
        Ok(Self { start, data, flags, defaults, modules, journal })
    }

    /// Differs between any two sweeps that may have different results.
    pub fn digest(&self) -> Digest {
        let manifest = &self.journal.manifest;
        Digest::of(json!((&manifest.inputs, manifest.settings.given())).to_string().as_bytes())
    }

    /// Trains the runs that the folder's journal does not list yet.
    pub fn run(self, destination: &Destination, hardware: &Hardware) -> Result<Report> {
        let Self { start, data, flags, defaults, modules, mut journal } = self;
        journal.precision = Some(Precision::of(&*hardware.backend(Purpose::NewRun)));
        let files = flags.train_file.iter().chain(&flags.validation_file).chain(&flags.test_file);
        let files = files.chain(data.other_inputs().0);
        let inputs = files.map(AsRef::as_ref).chain([start.checkpoint.repository.name()]);
        let mut folder = Folder::claim(destination.dir, inputs, modules.as_ref())?;
        let stored = if destination.overwrite { None } else { Journal::find(destination.dir)? };
        let is_new = stored.is_none();
        if let Some(stored) = stored {
            let settings = Some(&stored.manifest.settings);
            journal.manifest.settings = SweepConfig::new(&flags.training, settings, &defaults);
            journal = folder.resume(stored, &journal)?;
        }
        if let Some(first) = journal.next_trial() {
            let settings = journal.manifest.settings.clone();
            let config = config_for(&settings, start.checkpoint)?;
            let shared = Shared {
                start: &start,
                settings,
                flags: &flags.training,
                inputs: journal.manifest.inputs.clone(),
                backend: hardware.verified(&config, Purpose::ResumedRun(journal.precision))?,
                layers: kept_layers(
                    &start.checkpoint.config,
                    config.num_hidden_layers,
                    defaults.spreads_layers,
                ),
                config,
                hardware,
                ranks: Ranks::alone(),
                overwrite: destination.overwrite,
            };
            let prepared = data.prepare(&shared)?;
            if is_new {
                // The folder stays as it is until the model is known to load.
                let job = shared.job(first, prepared.rows(), destination.dir.into());
                check_start(&job, &mut *prepared.task(&shared, job.config()))?;
            }
            if journal.rivals.is_none() {
                journal.rivals = prepared.rivals(&shared)?;
            }
            if is_new {
                folder.clear()?;
            }
            if destination.overwrite {
                advice::note_overwritten();
            }
            summarize(&shared, prepared.rows(), &journal);
            journal.precision = Some(Precision::of(&*shared.backend));
            journal.manifest.counts = prepared.counts();
            folder.save(&journal)?;
            while let Some(trial) = journal.next_trial() {
                let score =
                    run_trial(trial, &shared, &*prepared, &mut journal, &mut folder, destination)?;
                let (name, metric) =
                    (format!("rate {:e}, seed {}", trial.learning_rate, trial.seed), data.metric());
                match score {
                    Some(score) => console::note(format_args!(
                        "{name}: {} {}",
                        metric.name,
                        metric.show(score)
                    )),
                    None => console::warn(format_args!("the run at {name} diverged")),
                }
            }
        } else {
            console::note(format_args!("{}: up to date", destination.dir.display()));
        }
        let report = Report::new(&journal, data, destination.if_all_diverge)?;
        folder.finish(
            &journal,
            destination.exports_model.then(|| data.card(&report, start.checkpoint)),
        )?;
        Ok(report)
    }
}

fn summarize(shared: &Shared, rows: usize, journal: &Journal) {
    let Shared { settings, hardware, backend, .. } = shared;
    console::note(format_args!(
        "runs:  {} rate(s) with {} seed(s), of which {} have ended; each has {} steps of {} rows, \
         on {}, in {}",
        settings.learning_rate.len(),
        settings.seeds,
        journal.runs.len(),
        count(shared.steps(rows)),
        settings.global_batch_size,
        hardware.name(),
        backend.precision().name(),
    ));
}

/// Trains, scores and records one run, and exports it if it is the best so far. Returns its score, unless it
/// diverged.
fn run_trial(
    trial: Trial,
    shared: &Shared,
    prepared: &dyn Prepared,
    journal: &mut Journal,
    folder: &mut Folder,
    destination: &Destination,
) -> Result<Option<f64>> {
    let job = shared.job(trial, prepared.rows(), folder.trial_dir(trial)?);
    let mut task = prepared.task(shared, job.config());
    let mut fitted = fit(&job, &mut *task, || shared.start.require_unchanged())?;
    let mut run = Run { trial, score: None, test_score: None };
    if let Some(model) = &mut fitted.model {
        let concluded = task.conclude(model, trial, journal.rivals.as_ref())?;
        (run.score, run.test_score) = (Some(concluded.score), concluded.test_score);
        journal.record(run);
        if journal.best_trial() == Some(trial) {
            journal.best = Some(concluded.exported);
            if destination.exports_model {
                folder.export(model, task.head(), &shared.start.checkpoint.tokenizer, journal)?;
            }
        }
    } else {
        journal.record(run);
    }
    folder.save(journal)?;
    fitted.remove_checkpoints()?;
    Ok(run.score)
}
