//! `trainer_state.json`: the manifest of a checkpoint and of the finished model.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolkit::{Commits, Digest, Error, Format, Input, Manifest, Result};

use super::defaults::Edition;
use super::record::{Measured, Record};
use super::schedule::{Length, Schedule};
use super::settings::Settings;
use super::sizing::Choice;
use super::steering::Steering;
use crate::compute::{Precision, Purpose};
use crate::evaluate::Evaluation;
use crate::totals::Totals;

pub(super) const FILE: &str = Format::MODEL.manifest;

/// With the weights and the optimizer's state, all that a run needs to go on.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct State {
    /// Optimizer steps taken.
    pub(super) global_step: u64,
    /// The length that the schedule was made for.
    pub(super) length: Length,
    /// Under `--max-time`, how much of it is used.
    pub(super) seconds: Option<f64>,
    /// Under `--max-time`, how much of it was used before the first step. The schedule starts there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) start_up_seconds: Option<f64>,
    #[serde(flatten)]
    pub(super) steering: Steering,
    /// In the finished model: the step whose weights it holds.
    pub(super) exported_step: Option<u64>,
    #[serde(flatten)]
    pub(super) manifest: Manifest<Settings, Seen>,
    /// What has been trained on since the last logged loss.
    pub(super) unlogged: Totals,
    /// For each weight that some steps' tasks did not use, how many those were.
    pub(super) steps_without_gradient: BTreeMap<String, u64>,
    /// For the Hub ids among the inputs, the commits that the run started with.
    #[serde(default, skip_serializing_if = "Commits::is_empty")]
    pub(super) hub_commits: Commits,
    /// Those that fill in the flags which the run's command leaves out.
    #[serde(default, skip_serializing_if = "Edition::is_first")]
    pub(super) defaults: Edition,
    /// What `--model-size auto` chose.
    #[serde(default, rename = "auto", skip_serializing_if = "Option::is_none")]
    pub(super) choice: Option<Choice>,
    /// The checkpoints that no interval asked for, which later ones replace.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) interim_checkpoints: BTreeSet<u64>,
    /// That of the latest steps, which `--precision auto` keeps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) precision: Option<Precision>,
    /// In fp16, the loss scale of the next step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) loss_scale: Option<LossScale>,
    /// The steps that changed no weight, since their gradients overflowed in fp16.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) skipped_steps: u64,
    /// In a checkpoint: what its embeddings were multiplied by. Resuming undoes that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) embedding_scale: Option<f32>,
    /// The step since which every loss has been far worse than guessing, if the last one was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) blown_up_at: Option<u64>,
    /// In a checkpoint whose `log_history` is shortened: the start of the run's `log_history.jsonl`
    /// that holds the whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) whole_log: Option<Digest>,
    pub(super) log_history: Vec<Record>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// What the loss is multiplied by, to keep small gradients from vanishing.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub(super) struct LossScale {
    scale: f32,
    /// The scale doubles after this many more steps without an overflow.
    steps_to_growth: u32,
}

impl From<LossScale> for bert_kernels::LossScale {
    fn from(LossScale { scale, steps_to_growth }: LossScale) -> Self {
        Self { scale, steps_to_growth }
    }
}

impl From<bert_kernels::LossScale> for LossScale {
    fn from(own: bert_kernels::LossScale) -> Self {
        Self { scale: own.scale, steps_to_growth: own.steps_to_growth }
    }
}

/// What has been trained on.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub(super) struct Seen {
    pub(super) rows: u64,
    /// Without padding.
    pub(super) tokens: u64,
    pub(super) targets: u64,
}

impl std::ops::AddAssign for Seen {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.tokens += other.tokens;
        self.targets += other.targets;
    }
}

impl State {
    pub(crate) fn new(settings: Settings, inputs: Vec<Input>, length: Length) -> Self {
        Self {
            global_step: 0,
            length,
            seconds: None,
            start_up_seconds: None,
            steering: Steering::default(),
            exported_step: None,
            manifest: Manifest {
                format_version: Format::MODEL.version,
                settings,
                counts: Seen::default(),
                inputs,
                outputs: BTreeMap::new(),
            },
            unlogged: Totals::default(),
            steps_without_gradient: BTreeMap::new(),
            hub_commits: Commits::new(),
            defaults: Edition::default(),
            choice: None,
            interim_checkpoints: BTreeSet::new(),
            precision: None,
            loss_scale: None,
            skipped_steps: 0,
            embedding_scale: None,
            blown_up_at: None,
            whole_log: None,
            log_history: Vec::new(),
        }
    }

    pub(super) fn purpose(&self) -> Purpose {
        if self.global_step == 0 { Purpose::NewRun } else { Purpose::ResumedRun(self.precision) }
    }

    /// The length that the run will have: the planned one, or that of an early finish.
    pub(super) fn course(&self) -> Length {
        self.steering.finish.map_or(self.length, |finish| Length::MaxSteps(finish.last_step()))
    }

    /// How much of that is done, and how much there is, in steps or in seconds.
    pub(super) fn position(&self) -> (f64, f64) {
        self.course().position(self.global_step, self.seconds.unwrap_or(0.0))
    }

    pub(super) fn has_reached_its_length(&self) -> bool {
        let (done, total) = self.position();
        self.global_step > 0 && done >= total
    }

    /// Whether `patience` evaluations have followed the best one.
    pub(super) fn is_out_of_patience(&self, patience: Option<usize>) -> bool {
        let Some(patience) = patience else { return false };
        let Some(best) = self.best_step(|step| step > 0) else { return false };
        self.evaluations().filter(|(step, _)| *step > best).count() >= patience
    }

    pub(super) fn is_over(&self, patience: Option<usize>) -> bool {
        self.has_reached_its_length() || self.is_out_of_patience(patience)
    }

    pub(super) fn peak_learning_rate(&self) -> f64 {
        self.steering.recovery_learning_rate.unwrap_or(self.manifest.settings.learning_rate)
    }

    /// The next step's rate, as a share of the peak.
    pub(super) fn learning_rate_share(&self) -> f64 {
        if let Some(finish) = self.steering.finish {
            return finish.share_after(self.global_step);
        }
        let (schedule, seconds) = self.schedule();
        schedule.share_of_peak(self.global_step, seconds)
    }

    /// The planned schedule, and the seconds that it has run. Starting up could otherwise use up a short
    /// run's warmup, without which a deep BERT learns nothing.
    pub(super) fn schedule(&self) -> (Schedule, f64) {
        let start = self.start_up_seconds.unwrap_or(0.0);
        let length = match self.length {
            Length::MaxSeconds(seconds) => Length::MaxSeconds(seconds - start),
            in_steps @ Length::MaxSteps(_) => in_steps,
        };
        (self.manifest.settings.schedule(length), self.seconds.map_or(0.0, |now| now - start))
    }

    pub(super) fn evaluations(&self) -> impl DoubleEndedIterator<Item = (u64, &Evaluation)> {
        self.log_history.iter().filter_map(|record| match &record.measured {
            Measured::Evaluation(evaluation) => Some((record.step, evaluation)),
            Measured::Training { .. } => None,
        })
    }

    pub(super) fn evaluation_at(&self, step: u64) -> Option<&Evaluation> {
        self.evaluations()
            .rfind(|(at, _)| *at <= step)
            .filter(|(at, _)| *at == step)
            .map(|found| found.1)
    }

    /// Of the steps that pass `is_eligible`, the one with the lowest evaluation loss.
    pub(super) fn best_step(&self, is_eligible: impl Fn(u64) -> bool) -> Option<u64> {
        let eligible = self.evaluations().filter(|(step, _)| is_eligible(*step));
        eligible
            .min_by(|a, b| a.1.validation_loss.total_cmp(&b.1.validation_loss))
            .map(|(step, _)| step)
    }

    /// The step whose weights the finished model gets, given the steps that have a checkpoint.
    pub(super) fn step_to_export(&self, saved: &BTreeSet<u64>, wants_best: bool) -> u64 {
        self.best_step(|step| wants_best && saved.contains(&step)).unwrap_or(self.global_step)
    }

    /// Fails, naming every difference, unless `wanted` is this run or a longer one.
    pub(super) fn require_continued_by(&self, wanted: &Self, dir: &Path) -> Result<()> {
        let old = &self.manifest;
        let new = &wanted.manifest;
        let old_settings = json!(old.settings);
        let new_settings = json!(new.settings);
        let show =
            |value: &Value| if value.is_null() { "not set".into() } else { value.to_string() };
        // A setting that is not used may be left out of either.
        let keys = [&old_settings, &new_settings].into_iter().filter_map(Value::as_object);
        let keys = BTreeSet::from_iter(keys.flat_map(|all| all.keys()));
        let changed = keys.into_iter().filter(|&key| old_settings[key] != new_settings[key]);
        let mut changes = Vec::from_iter(changed.map(|key| {
            let [was, is] = [&old_settings[key], &new_settings[key]].map(show);
            format!("{} was {was} and is {is}", key.replace('_', "-"))
        }));
        for name in ["train-data", "eval-data", "tokenizer", "model-name-or-path"] {
            let [old, new] = [old, new]
                .map(|run| Vec::from_iter(run.inputs.iter().filter(|input| input.name == name)));
            changes.extend((old != new).then(|| format!("{name} has changed")));
        }
        let is_no_shorter = match (self.length, wanted.length) {
            (Length::MaxSteps(old), Length::MaxSteps(new)) => new >= old,
            (Length::MaxSeconds(old), Length::MaxSeconds(new)) => new >= old,
            _ => false,
        };
        let is_only_shorter = !is_no_shorter && changes.is_empty();
        if is_only_shorter {
            changes.push(format!("the length was {} and is {}", self.length, wanted.length));
        }
        if changes.is_empty() {
            return Ok(());
        }
        let rows = old.settings.global_batch_size;
        let safe_way = if is_only_shorter {
            "to end it sooner, keep its length and add --finish-in STEPS".into()
        } else if rows != new.settings.global_batch_size {
            format!("to resume, make ranks × batch size × accumulation steps {rows}")
        } else {
            "to resume, give the settings and data that it started with".into()
        };
        let help = format!("{safe_way}; or {START_AGAIN}");
        Err(Error::at(dir, format!("holds another run: {}", changes.join("; "))).help(help))
    }
}

pub(super) const START_AGAIN: &str = "choose another --output-dir (or `out=`); or, to delete that run with \
    its checkpoints and start again, add --overwrite-output-dir (or `overwrite=1`)";
