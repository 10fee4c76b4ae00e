//! `trainer_state.json`: the manifest of a checkpoint and of the finished model.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use toolkit::{Error, Input, Manifest, Result};

use super::schedule::Length;
use super::settings::Settings;
use crate::evaluate::Evaluation;

pub(super) const FILE: &str = "trainer_state.json";
pub(super) const FORMAT_VERSION: u32 = 1;

/// With the weights and the optimizer's state, all that a run needs to go on.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct State {
    /// Optimizer steps taken.
    pub(super) global_step: u64,
    /// The length that the schedule was made for.
    pub(super) length: Length,
    /// Under `--max-time`, how much of it is used.
    pub(super) seconds: Option<f64>,
    /// In the finished model: the step whose weights it holds.
    pub(super) exported_step: Option<u64>,
    #[serde(flatten)]
    pub(super) manifest: Manifest<Settings, Seen>,
    /// What has been trained on since the last logged loss.
    pub(super) unlogged: Unlogged,
    pub(super) log_history: Vec<Record>,
}

/// What has been trained on.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(super) struct Seen {
    pub(super) rows: u64,
    /// Without padding.
    pub(super) tokens: u64,
    pub(super) targets: u64,
}

/// Sums over targets.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub(super) struct Unlogged {
    pub(super) targets: u64,
    pub(super) loss: f64,
    pub(super) unigram_loss: f64,
}

impl std::ops::AddAssign for Unlogged {
    fn add_assign(&mut self, other: Self) {
        self.targets += other.targets;
        self.loss += other.loss;
        self.unigram_loss += other.unigram_loss;
    }
}

impl Unlogged {
    /// The model's and the unigram's loss per target.
    pub(super) fn means(&self) -> (f64, f64) {
        let targets = self.targets.max(1) as f64;
        (self.loss / targets, self.unigram_loss / targets)
    }
}

/// What was measured at a step: the training loss, or an evaluation.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub(super) struct Record {
    pub(super) step: u64,
    pub(super) epoch: f64,
    pub(super) tokens: u64,
    #[serde(flatten)]
    pub(super) measured: Measured,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Measured {
    Training {
        /// The mean over the targets since the last such record.
        loss: f64,
        /// The loss of guessing those targets by frequency.
        unigram_loss: f64,
        /// At this step, before clipping.
        grad_norm: f64,
        /// At this step.
        learning_rate: f64,
    },
    Evaluation(Evaluation),
}

impl Measured {
    /// Each figure under its name in `metrics.csv`.
    pub(super) fn figures(self) -> [(&'static str, f64); 4] {
        match self {
            Self::Training { loss, unigram_loss, grad_norm, learning_rate } => [
                ("loss", loss),
                ("unigram_loss", unigram_loss),
                ("grad_norm", grad_norm),
                ("learning_rate", learning_rate),
            ],
            Self::Evaluation(Evaluation {
                eval_loss,
                perplexity,
                eval_accuracy,
                unigram_loss,
                ..
            }) => [
                ("eval_loss", eval_loss),
                ("unigram_loss", unigram_loss),
                ("perplexity", perplexity),
                ("eval_accuracy", eval_accuracy),
            ],
        }
    }
}

impl State {
    pub(super) fn new(settings: Settings, inputs: Vec<Input>, length: Length) -> Self {
        let (counts, outputs) = Default::default();
        Self {
            global_step: 0,
            length,
            seconds: None,
            exported_step: None,
            manifest: Manifest {
                format_version: FORMAT_VERSION,
                settings,
                counts,
                inputs,
                outputs,
            },
            unlogged: Unlogged::default(),
            log_history: Vec::new(),
        }
    }

    pub(super) fn evaluations(&self) -> impl DoubleEndedIterator<Item = (u64, Evaluation)> {
        self.log_history.iter().filter_map(|record| match record.measured {
            Measured::Evaluation(evaluation) => Some((record.step, evaluation)),
            Measured::Training { .. } => None,
        })
    }

    pub(super) fn evaluation_at(&self, step: u64) -> Option<Evaluation> {
        self.evaluations()
            .rfind(|(at, _)| *at <= step)
            .filter(|(at, _)| *at == step)
            .map(|found| found.1)
    }

    /// Of the steps that pass `is_eligible`, the one with the lowest evaluation loss.
    pub(super) fn best_step(&self, is_eligible: impl Fn(u64) -> bool) -> Option<u64> {
        let eligible = self.evaluations().filter(|(step, _)| is_eligible(*step));
        eligible.min_by(|a, b| a.1.eval_loss.total_cmp(&b.1.eval_loss)).map(|(step, _)| step)
    }

    /// Fails, naming every difference, unless `wanted` is this run or a longer one.
    pub(super) fn require_continued_by(&self, wanted: &Self, dir: &Path) -> Result<()> {
        let (old, new) = (&self.manifest, &wanted.manifest);
        let (old_settings, new_settings) = (json!(old.settings), json!(new.settings));
        let show =
            |value: &Value| if value.is_null() { "not set".into() } else { value.to_string() };
        let settings = new_settings
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, now)| old_settings[key] != **now);
        let mut changes: Vec<String> = settings
            .map(|(key, now)| {
                format!(
                    "{} was {} and is {}",
                    key.replace('_', "-"),
                    show(&old_settings[key]),
                    show(now)
                )
            })
            .collect();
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
        if !is_no_shorter && changes.is_empty() {
            changes.push(format!("the length was {} and is {}", self.length, wanted.length));
        }
        if changes.is_empty() {
            return Ok(());
        }
        Err(Error::at(dir, format!("holds another run: {}", changes.join("; "))).help(START_AGAIN))
    }
}

pub(super) const START_AGAIN: &str = "choose another --output-dir, or start again with --overwrite-output-dir (`just overwrite=1 train`)";
