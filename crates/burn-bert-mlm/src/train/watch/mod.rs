//! What a person watches while a model trains.

mod metrics;
mod plateau;
pub(super) mod plot;
mod tensorboard;

use std::path::PathBuf;

use bert_model::tasks::Task;
use toolkit::console::{self, count};
use toolkit::{OutputDir, Progress, Result, files};

use self::metrics::Metrics;
use self::plateau::Plateau;
use self::tensorboard::Events;
pub(super) use self::tensorboard::is_events_file;
use super::history;
use super::job::Job;
use super::schedule::Length;
use super::state::{Record, State};
use crate::totals::{SourceTask, Totals};

pub(super) const CARD: &str = "README.md";
pub(super) const RUNS: &str = "runs";
const METRICS: &str = "metrics.csv";
const PLOT: &str = "loss.svg";
pub(super) const FILES: [&str; 5] = [CARD, RUNS, METRICS, PLOT, history::FILE];

const FIGURES: [&str; 8] = [
    "loss",
    "grad_norm",
    "learning_rate",
    "eval_loss",
    "perplexity",
    "eval_accuracy",
    "unigram_loss",
    "validation_loss",
];

pub(super) struct Watch {
    progress: Progress,
    /// The loss, smoothed over about ten steps.
    recent_loss: Option<f64>,
    /// The tasks that are trained.
    tasks: Vec<Task>,
    plateau: Plateau,
    /// The figures that are logged.
    columns: Vec<String>,
    metrics: Metrics,
    events: Events,
    plot: PathBuf,
}

/// In steps, or under `--max-time` in thousandths of a second.
fn progress_units(state: &State) -> (u64, u64) {
    let scale = if let Length::MaxSteps(_) = state.length { 1.0 } else { 1000.0 };
    let (done, total) = state.length.position(state.global_step, state.seconds.unwrap_or(0.0));
    ((done * scale) as u64, (total * scale) as u64)
}

impl Watch {
    /// Cuts the logs back to `state`.
    pub(super) fn start(job: &Job, state: &State, output: &mut OutputDir) -> Result<Self> {
        let (done, total) = progress_units(state);
        let columns = columns(job);
        Ok(Self {
            metrics: Metrics::create(output.reserve(METRICS)?, &columns, &state.log_history)?,
            events: Events::create(&output.reserve(RUNS)?, state.global_step)?,
            plot: output.reserve(PLOT)?,
            progress: Progress::new("training", done, total),
            recent_loss: None,
            tasks: job.stage.examples().tasks(),
            plateau: Plateau::default(),
            columns,
        })
    }

    pub(super) fn step(
        &mut self,
        state: &State,
        totals: &Totals,
        learning_rate: f64,
        tokens_per_second: f64,
    ) {
        if let Some(loss) = totals.reported_loss(&self.tasks) {
            self.recent_loss =
                Some(self.recent_loss.map_or(loss, |recent| 0.9 * recent + 0.1 * loss));
        }
        if let Some(warning) = self.plateau.observe(&totals.masked(), learning_rate) {
            console::warn(warning);
        }
        let (done, total) = progress_units(state);
        self.progress.update(done, || {
            let of = if let Length::MaxSteps(_) = state.length {
                format!("/{total}")
            } else {
                String::new()
            };
            let loss = self.recent_loss.unwrap_or(0.0);
            let speed = count(tokens_per_second as u64);
            format!("step {}{of}, loss {loss:.3}, {speed} tokens/s", state.global_step)
        });
    }

    pub(super) fn record(&mut self, record: &Record) -> Result<()> {
        self.metrics.append(record, &self.columns)?;
        self.events.append(record, &self.columns)
    }

    pub(super) fn plot(&self, state: &State) -> Result<()> {
        files::write(&self.plot, plot::draw(&state.log_history).as_bytes()).map(drop)
    }
}

/// Sources and tasks have columns of their own only where there are several, or pairs.
fn columns(job: &Job) -> Vec<String> {
    let mut columns = Vec::from(FIGURES.map(String::from));
    let trained = job.stage.examples().sources_and_tasks();
    if trained.len() > 1 {
        for (source, task) in &trained {
            columns.push(SourceTask::new(*source, task).column("train", "loss"));
        }
    }
    let mut evaluated = Vec::new();
    for (index, source) in job.stage.held_out().into_iter().enumerate() {
        evaluated.extend(source.tasks().into_iter().map(|task| (Some(index), task)));
    }
    if evaluated.len() > 1 || evaluated.iter().any(|(_, task)| !task.predicts_tokens()) {
        for (source, task) in &evaluated {
            let key = SourceTask::new(*source, task);
            let figures = ["loss"].iter().chain(task.metric().names());
            columns.extend(figures.map(|figure| key.column("eval", figure)));
        }
    }
    columns
}
