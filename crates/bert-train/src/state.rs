//! `trainer_state.json`: the manifest of a checkpoint and of the finished model.

use std::collections::{BTreeMap, BTreeSet};

use bert_infer::{Precision, Purpose};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::count;
use toolkit::{Commits, Digest, Format, Input, Manifest};

use crate::config::{RunConfig, TaskKeys};
use crate::evaluation::Evaluation;
use crate::examples::Position;
use crate::record::{Measured, Record};
use crate::schedule::finish::Finish;
use crate::schedule::{Length, Schedule};
use crate::totals::Totals;

pub(crate) const FILE: &str = Format::MODEL.manifest;

/// With the weights and the optimizer's state, all that a run needs to go on. A task's keys have types of
/// their own only in the schema.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "State")]
pub struct State<C = TaskKeys, S = TaskKeys> {
    /// Optimizer steps taken.
    pub global_step: u64,
    /// The length that the schedule was made for.
    pub length: Length,
    /// Under `--max-time`, how much of it is used.
    pub seconds: Option<f64>,
    /// Under `--max-time`, how much of it was used before the first step. The schedule starts there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) start_up_seconds: Option<f64>,
    #[serde(flatten)]
    pub steering: Steering,
    /// In the finished model: the step whose weights it holds.
    pub exported_step: Option<u64>,
    #[serde(flatten)]
    pub manifest: Manifest<RunConfig<C>, Seen>,
    /// What has been trained on since the last logged loss.
    pub(crate) unlogged: Totals,
    /// For each weight that some steps' tasks did not use, how many those were.
    pub(crate) steps_without_gradient: BTreeMap<String, u64>,
    /// For the Hub ids among the inputs, the commits that the run started with.
    #[serde(default, skip_serializing_if = "Commits::is_empty")]
    pub hub_commits: Commits,

    /// The checkpoints that no interval asked for, which later ones replace.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) interim_checkpoints: BTreeSet<u64>,
    /// That of the latest steps, which `--precision auto` keeps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<Precision>,
    /// In fp16, the loss scale of the next step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) loss_scale: Option<LossScale>,
    /// The steps that changed no weight, since their gradients overflowed in fp16.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) skipped_steps: u64,

    /// The step since which every loss has been far worse than guessing, if the last one was.
    #[serde(default, rename = "blown_up_at", skip_serializing_if = "Option::is_none")]
    pub(crate) diverging_since: Option<u64>,
    /// In a checkpoint whose `log_history` is shortened: the start of the run's `log_history.jsonl`
    /// that holds the whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) whole_log: Option<Digest>,
    pub log_history: Vec<Record>,
    /// It comes last, to take the keys that no other field has.
    #[serde(flatten)]
    pub task_state: S,
}

/// Changes of course since the run began.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Steering {
    /// From `--finish-in`. It takes the place of `length` and of the schedule.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish: Option<Finish>,
    /// The peak rate since the run recovered, in place of `learning_rate`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recovery_learning_rate: Option<f64>,
}

impl Steering {
    /// A sentence for each change of course.
    pub fn describe(self) -> Vec<String> {
        let rate =
            self.recovery_learning_rate.map(|rate| format!("the peak rate is changed to {rate:e}"));
        let finish = self.finish.map(|finish| {
            let [from, to] = [finish.from_step, finish.last_step()].map(count);
            let course = if finish.rises() { "rising and then falling" } else { "falling" };
            format!("the run ends at step {to}, with the rate {course} from step {from}")
        });
        rate.into_iter().chain(finish).collect()
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// What the loss is multiplied by, to keep small gradients from vanishing.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct LossScale {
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
    fn from(scaler: bert_kernels::LossScale) -> Self {
        Self { scale: scaler.scale, steps_to_growth: scaler.steps_to_growth }
    }
}

/// What has been trained on.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Seen {
    pub rows: u64,
    /// Without padding.
    pub tokens: u64,
    /// Those of the primary objective.
    pub targets: u64,
}

impl std::ops::AddAssign for Seen {
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.tokens += other.tokens;
        self.targets += other.targets;
    }
}

impl State {
    /// A run before its first step.
    pub fn new(settings: RunConfig, inputs: Vec<Input>, length: Length) -> Self {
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
            task_state: TaskKeys::default(),
            interim_checkpoints: BTreeSet::new(),
            precision: None,
            loss_scale: None,
            skipped_steps: 0,
            diverging_since: None,
            whole_log: None,
            log_history: Vec::new(),
        }
    }

    pub fn config(&self) -> &RunConfig {
        &self.manifest.settings
    }

    /// The position at which the data stream resumes.
    pub(crate) fn data_position(&self) -> Position {
        Position { steps: self.global_step, rows: self.manifest.counts.rows }
    }

    /// Whether the run is new or resumed, which decides its precision under `--precision auto`.
    pub(crate) fn purpose(&self) -> Purpose {
        if self.global_step == 0 { Purpose::NewRun } else { Purpose::ResumedRun(self.precision) }
    }

    /// The length that the run will have: the planned one, or that of an early finish.
    pub(crate) fn effective_length(&self) -> Length {
        self.steering.finish.map_or(self.length, |finish| Length::MaxSteps(finish.last_step()))
    }

    /// The part of the run that is done and its effective length, in steps or in seconds.
    pub fn progress(&self) -> (f64, f64) {
        self.effective_length().position(self.global_step, self.seconds.unwrap_or(0.0))
    }

    /// The most tokens that a sequence of the next step may have, while sequences are still growing. Short ones are
    /// cheaper, and a model that knows them soon learns long ones. Every eighth step has whole rows, so that a
    /// model which is exported early reads those too.
    pub(crate) fn longest_sequence(&self) -> Option<usize> {
        let (first, (done, total)) = (self.config().first_seq_length?, self.progress());
        match done / total {
            _ if self.global_step % 8 == 7 => None,
            ..0.7 => Some(first),
            ..0.85 => Some(2 * first),
            _ => None,
        }
    }

    pub fn has_reached_its_length(&self) -> bool {
        let (done, total) = self.progress();
        self.global_step > 0 && done >= total
    }

    /// Whether `patience` evaluations have followed the best one.
    pub(crate) fn is_out_of_patience(&self, patience: Option<usize>) -> bool {
        let Some(patience) = patience else { return false };
        let Some(best) = self.best_step(|step| step > 0) else { return false };
        self.evaluations().filter(|(step, _)| *step > best).count() >= patience
    }

    pub(crate) fn is_over(&self, patience: Option<usize>) -> bool {
        self.has_reached_its_length() || self.is_out_of_patience(patience)
    }

    pub(crate) fn peak_learning_rate(&self) -> f64 {
        self.steering.recovery_learning_rate.unwrap_or(self.config().optimizer.learning_rate)
    }

    /// The learning rate of the next step.
    pub fn learning_rate(&self) -> f64 {
        self.peak_learning_rate() * self.learning_rate_share()
    }

    /// Makes the next `steps` the run's last.
    pub fn finish_in(&mut self, steps: u64) {
        let step = self.global_step;
        let (plan, seconds) = self.schedule();
        let is_rising = self.steering.finish.and_then(|finish| finish.is_rising_after(step));
        let is_warming_up = is_rising.unwrap_or_else(|| plan.is_warming_up(step, seconds));
        self.steering.finish =
            Some(Finish::new(plan, step, steps, self.learning_rate_share(), is_warming_up));
    }

    /// The next step's rate, as a share of the peak.
    pub(crate) fn learning_rate_share(&self) -> f64 {
        if let Some(finish) = self.steering.finish {
            return finish.share_after(self.global_step);
        }
        let (schedule, seconds) = self.schedule();
        schedule.share_of_peak(self.global_step, seconds)
    }

    /// The planned schedule, and the seconds that it has run. Starting up could otherwise use up a short
    /// run's warmup, without which a deep BERT learns nothing.
    pub fn schedule(&self) -> (Schedule, f64) {
        let start = self.start_up_seconds.unwrap_or(0.0);
        let length = match self.length {
            Length::MaxSeconds(seconds) => Length::MaxSeconds(seconds - start),
            in_steps @ Length::MaxSteps(_) => in_steps,
        };
        (self.config().optimizer.schedule(length), self.seconds.map_or(0.0, |now| now - start))
    }

    pub(crate) fn evaluations(&self) -> impl DoubleEndedIterator<Item = (u64, &Evaluation)> {
        self.log_history.iter().filter_map(|record| match &record.measured {
            Measured::Evaluation(evaluation) => Some((record.step, evaluation)),
            Measured::Training { .. } => None,
        })
    }

    pub fn evaluation_at(&self, step: u64) -> Option<&Evaluation> {
        self.evaluations()
            .rfind(|(at, _)| *at <= step)
            .filter(|(at, _)| *at == step)
            .map(|found| found.1)
    }

    /// Of the steps that pass `is_eligible`, the one with the lowest evaluation loss.
    pub(crate) fn best_step(&self, is_eligible: impl Fn(u64) -> bool) -> Option<u64> {
        let eligible = self.evaluations().filter(|(step, _)| is_eligible(*step));
        eligible
            .min_by(|a, b| a.1.validation_loss.total_cmp(&b.1.validation_loss))
            .map(|(step, _)| step)
    }

    /// The step whose weights the finished model gets, given the steps that have a checkpoint.
    pub(crate) fn step_to_export(&self, saved: &BTreeSet<u64>, wants_best: bool) -> u64 {
        self.best_step(|step| wants_best && saved.contains(&step)).unwrap_or(self.global_step)
    }
}
