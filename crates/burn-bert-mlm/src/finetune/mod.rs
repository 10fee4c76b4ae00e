//! `finetune`: a job of several runs on labelled files, of which the best is exported.

mod base;
mod data;
mod examples;
mod flags;
mod head;
mod journal;
mod metrics;
mod problem;
mod report;
mod settings;
mod trial;

use std::path::Path;

use serde_json::json;
use toolkit::console::{self, count};
use toolkit::{Commits, Digest, Input, Outcome, Repository, Result, advice};

pub(crate) use self::base::{Hashed, Start};
pub(crate) use self::data::Data;
pub(crate) use self::flags::{Flags, TaskFlags};
pub(crate) use self::journal::Journal;
use self::journal::{Best, Folder, Run};
use self::problem::Problem;
pub(crate) use self::report::Report;
use self::settings::Settings;
use self::trial::{Shared, Trial};
use crate::compute::{Hardware, Precision, Purpose};
use crate::model_args::{Checkpoint, commits_of};
use crate::ranks::Ranks;
use crate::{sequences, train};

/// Every run of one model on one task.
pub(crate) struct Sweep<'a> {
    start: Start<'a>,
    data: &'a Data,
    flags: &'a TaskFlags,
    /// As it is before the first run.
    journal: Journal,
}

/// Where a sweep writes, and what.
pub(crate) struct Destination<'a> {
    pub(crate) dir: &'a Path,
    pub(crate) overwrite: bool,
    /// Without it, only the scores and logs are kept.
    pub(crate) exports_model: bool,
}

pub(crate) fn run(flags: &Flags, hardware: &Hardware) -> Result<Outcome> {
    let dir = &flags.output_dir;
    let overwrite = flags.overwrite_output_dir;
    let data = Data::read(&flags.task)?;
    data.summarize("task");
    let earlier = if overwrite { None } else { Journal::find(dir)? };
    let pinned = earlier.as_ref().map_or_else(Commits::new, |journal| journal.hub_commits.clone());
    let mut checkpoint = flags.model.open(&pinned)?;
    if let Some(earlier) = &earlier {
        flags.model.use_recorded_tokenizer(&mut checkpoint, &earlier.manifest.inputs)?;
    }
    let hashed = Hashed::new(&checkpoint)?;
    let start = Start { checkpoint: &checkpoint, hashed: &hashed, has_random_weights: false };
    let destination = Destination { dir, overwrite, exports_model: true };
    let report = Sweep::new(start, &data, &flags.task)?.run(&destination, hardware)?;
    report.advise();
    Ok(Outcome::new(&report, report.text(dir)))
}

/// Whether a model that `finetune` exported was trained on pairs.
pub(crate) fn was_trained_on_pairs(model: &Repository) -> Option<bool> {
    let journal = Journal::find(model.folder().name()).ok().flatten();
    journal.map(|journal| journal.manifest.settings.pairs)
}

impl<'a> Sweep<'a> {
    pub(crate) fn new(start: Start<'a>, data: &'a Data, flags: &'a TaskFlags) -> Result<Self> {
        let Checkpoint { repository, config, tokenizer } = start.checkpoint;
        sequences::max_length(flags.training.max_seq_length, config)?;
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
        let settings = Settings::new(&flags.training, data, config);
        let journal = Journal::new(settings, inputs.collect(), commits_of([repository]));
        Ok(Self { start, data, flags, journal })
    }

    /// Differs between any two sweeps that may have different results.
    pub(crate) fn digest(&self) -> Digest {
        let manifest = &self.journal.manifest;
        Digest::of(json!((&manifest.inputs, manifest.settings.given())).to_string().as_bytes())
    }

    /// Takes the runs that the folder does not have yet.
    pub(crate) fn run(self, destination: &Destination, hardware: &Hardware) -> Result<Report> {
        let Self { start, data, flags, mut journal } = self;
        journal.precision = Some(Precision::of(&*hardware.backend(Purpose::NewRun)));
        let files = [&flags.train_file, &flags.validation_file].into_iter().chain(&flags.test_file);
        let inputs = files.map(AsRef::as_ref).chain([start.checkpoint.repository.name()]);
        let mut folder = Folder::claim(destination.dir, inputs)?;
        let earlier = if destination.overwrite { None } else { folder.resume(&journal)? };
        let is_new = earlier.is_none();
        let mut journal = earlier.unwrap_or(journal);
        if let Some(first) = journal.next_trial() {
            let settings = journal.manifest.settings.clone();
            let problem = Problem::new(data, &start, &settings)?;
            let mut config = start.checkpoint.config.clone();
            if let Some(rate) = settings.dropout {
                config.set_dropout(rate);
            }
            let shared = Shared {
                start: &start,
                problem: &problem,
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
                train::try_start(&shared.job(first, destination.dir.into()))?;
                folder.clear()?;
            }
            if destination.overwrite {
                advice::note_overwritten();
            }
            summarize(&shared, &journal);
            journal.precision = Some(Precision::of(&*shared.backend));
            journal.manifest.counts = problem.counts.clone();
            folder.save(&journal)?;
            while let Some(trial) = journal.next_trial() {
                let run = run_trial(trial, &shared, &mut journal, &mut folder, destination)?;
                let name = format!("rate {:e}, seed {}", trial.learning_rate, trial.seed);
                let metric = data.metric;
                match run.score.map(|score| metric.show(score)) {
                    Some(score) => console::note(format_args!("{name}: {} {score}", metric.name())),
                    None => console::warn(format_args!("the run at {name} diverged")),
                }
            }
        } else {
            console::note(format_args!("{}: up to date", destination.dir.display()));
        }
        let report = Report::new(&journal, data)?;
        folder.finish(&journal)?;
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
) -> Result<Run> {
    let problem = shared.problem;
    let job = shared.job(trial, folder.trial_dir(trial)?);
    let mut fitted = train::fit(&job, || shared.start.require_unchanged())?;
    let mut run = Run { trial, score: None, test_score: None };
    if let Some(model) = &mut fitted.model {
        model.set_backend(shared.hardware.for_scores(&shared.backend));
        problem.finish(model);
        let (validation, test) = problem.scores(model)?;
        run.score = Some(validation.score);
        run.test_score = test.as_ref().map(|test| test.score);
        journal.record(run);
        if journal.best_trial() == Some(trial) {
            journal.best = Some(Best { trial, validation, test });
            if destination.exports_model {
                folder.export(model, &problem.task, &shared.start.checkpoint.tokenizer, journal)?;
            }
        }
    } else {
        journal.record(run);
    }
    folder.save(journal)?;
    fitted.remove_checkpoints()?;
    Ok(run)
}
