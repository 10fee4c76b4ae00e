//! A sweep: runs at several rates and seeds on labelled files, of which the best is exported.

mod card;
mod config;
mod data;
mod encoded;
mod epochs;
mod examples;
mod flags;
mod hold_out;
mod journal;
mod linear;
mod report;
mod selection;
mod start;
mod teacher;
mod trial;

use std::path::Path;

use bert_infer::{Checkpoint, Hardware, Precision, Purpose, commits_of, max_length};
use bert_train::{Ranks, check_start, fit};
use serde_json::json;
use toolkit::console::{self, count};
use toolkit::{Digest, Input, Result, advice};

use self::config::SweepConfig;
pub use self::data::Data;
use self::encoded::{Encoded, default_length};
pub use self::flags::TaskFlags;
use self::journal::Folder;
pub use self::journal::{Best, Columns, Journal, Run};
pub use self::report::{IF_LINEAR_WINS, Report};
pub use self::start::{Hashed, Start};
pub use self::teacher::Teacher;
use self::trial::{Shared, Trial};

/// Every run of one model on one task.
pub struct Sweep<'a> {
    start: Start<'a>,
    data: &'a Data,
    flags: &'a TaskFlags,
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

impl<'a> Sweep<'a> {
    pub fn new(start: Start<'a>, data: &'a Data, flags: &'a TaskFlags) -> Result<Self> {
        let Checkpoint { repository, config, tokenizer } = start.checkpoint;
        max_length(flags.training.max_seq_length, config)?;
        let model = if start.has_random_weights {
            Digest::of(json!(config).to_string().as_bytes())
        } else {
            start.hashed.digest.clone()
        };
        let mut inputs = vec![
            ("model-name-or-path", model),
            ("tokenizer", tokenizer.digest()),
            ("train-file", data.train.digest()),
            ("validation-file", data.validation.file.digest()),
        ];
        inputs.extend(data.test.as_ref().map(|test| ("test-file", test.file.digest())));
        let inputs = inputs.into_iter().map(|(name, digest)| Input { name: name.into(), digest });
        let settings = SweepConfig::new(
            &flags.training,
            None,
            data,
            config,
            default_length(&data.train, start.checkpoint)?,
        );
        let mut commits = commits_of([repository]);
        commits.extend(data.teachers_commits.clone());
        let journal = Journal::new(settings, inputs.collect(), commits, Columns::of(data));
        Ok(Self { start, data, flags, journal })
    }

    /// Differs between any two sweeps that may have different results.
    pub fn digest(&self) -> Digest {
        let manifest = &self.journal.manifest;
        Digest::of(json!((&manifest.inputs, manifest.settings.given())).to_string().as_bytes())
    }

    /// Trains the runs that the folder's journal does not list yet.
    pub fn run(self, destination: &Destination, hardware: &Hardware) -> Result<Report> {
        let Self { start, data, flags, mut journal } = self;
        journal.precision = Some(Precision::of(&*hardware.backend(Purpose::NewRun)));
        let files = flags.train_file.iter().chain(&flags.validation_file).chain(&flags.test_file);
        let files = files.chain(&data.teachers_inputs);
        let inputs = files.map(AsRef::as_ref).chain([start.checkpoint.repository.name()]);
        let mut folder = Folder::claim(destination.dir, inputs)?;
        let stored = if destination.overwrite { None } else { Journal::find(destination.dir)? };
        let is_new = stored.is_none();
        if let Some(stored) = stored {
            let settings = Some(&stored.manifest.settings);
            let (config, length) =
                (&start.checkpoint.config, journal.manifest.settings.max_seq_length);
            journal.manifest.settings =
                SweepConfig::new(&flags.training, settings, data, config, length);
            journal = folder.resume(stored, &journal)?;
        }
        if let Some(first) = journal.next_trial() {
            let settings = journal.manifest.settings.clone();
            let encoded = Encoded::new(data, &start, &settings)?;
            let mut config = start.checkpoint.config.clone();
            config.extend_positions(settings.max_seq_length);
            if let Some(rate) = settings.dropout {
                config.set_dropout(rate);
            }
            let shared = Shared {
                start: &start,
                encoded: &encoded,
                settings,
                flags: &flags.training,
                inputs: journal.manifest.inputs.clone(),
                backend: hardware.verified(&config, Purpose::ResumedRun(journal.precision))?,
                config,
                hardware,
                ranks: Ranks::alone(),
                overwrite: destination.overwrite,
            };
            if is_new {
                // The folder stays as it is until the model is known to load.
                let (job, mut task) = shared.job(first, destination.dir.into());
                check_start(&job, &mut task)?;
                folder.clear()?;
            }
            if destination.overwrite {
                advice::note_overwritten();
            }
            data.linear_baseline();
            summarize(&shared, &journal);
            journal.precision = Some(Precision::of(&*shared.backend));
            journal.manifest.counts = encoded.counts.clone();
            folder.save(&journal)?;
            while let Some(trial) = journal.next_trial() {
                run_trial(trial, &shared, &mut journal, &mut folder, destination)?;
            }
        } else {
            console::note(format_args!("{}: up to date", destination.dir.display()));
        }
        let report = Report::new(&journal, data, destination.if_all_diverge)?;
        folder.finish(
            &journal,
            destination.exports_model.then(|| card::text(&report, data, start.checkpoint)),
        )?;
        Ok(report)
    }
}

fn summarize(shared: &Shared, journal: &Journal) {
    let Shared { settings, hardware, backend, .. } = shared;
    console::note(format_args!(
        "runs:  {} rate(s) with {} seed(s), of which {} have ended; each has {} steps of {} rows, \
         on {}, in {}",
        settings.learning_rate.len(),
        settings.seeds,
        journal.runs.len(),
        count(shared.steps()),
        settings.global_batch_size,
        hardware.name(),
        backend.precision().name(),
    ));
}

/// Trains, scores and records one run, and exports it if it is the best so far.
fn run_trial(
    trial: Trial,
    shared: &Shared,
    journal: &mut Journal,
    folder: &mut Folder,
    destination: &Destination,
) -> Result<()> {
    let encoded = shared.encoded;
    let (job, mut task) = shared.job(trial, folder.trial_dir(trial)?);
    let mut fitted = fit(&job, &mut task, || shared.start.require_unchanged())?;
    let mut run = Run { trial, score: None, test_score: None };
    if let Some(model) = &mut fitted.model {
        let (score, figures) = task.conclude(model, trial)?;
        run.score = Some(score);
        run.test_score = figures.test.as_ref().map(|test| test.score);
        journal.record(run);
        if journal.best_trial() == Some(trial) {
            journal.best = Some(figures);
            if destination.exports_model {
                folder.export(model, task.head(), &shared.start.checkpoint.tokenizer, journal)?;
            }
        }
    } else {
        journal.record(run);
    }
    folder.save(journal)?;
    fitted.remove_checkpoints()?;
    let name = format!("rate {:e}, seed {}", trial.learning_rate, trial.seed);
    let metric = encoded.task.metric();
    match run.score {
        Some(score) => {
            console::note(format_args!("{name}: {} {}", metric.name, metric.show(score)))
        }
        None => console::warn(format_args!("the run at {name} diverged")),
    }
    Ok(())
}
