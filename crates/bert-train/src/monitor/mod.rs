//! What a person watches while a model trains: the progress bar, the logs and the plot.

mod csv_log;
pub(crate) mod overfitting;
pub(crate) mod plot;
pub(crate) mod tensorboard;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use toolkit::console::{self, count};
use toolkit::{OutputDir, Progress, Result, files};

use self::csv_log::CsvLog;
use self::tensorboard::Events;
use crate::objective::Objective;
use crate::record::{Measured, Record};
use crate::schedule::Length;
use crate::state::State;
use crate::task::Task;
use crate::totals::{SourceTask, Totals};

pub(crate) const RUNS: &str = "runs";
pub(crate) const METRICS: &str = "metrics.csv";
pub(crate) const PLOT: &str = "loss.svg";

/// The plot is redrawn for a new training loss only this often.
const PLOT_INTERVAL: Duration = Duration::from_secs(30);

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

pub(crate) struct Monitor {
    progress: Progress,
    /// The loss, smoothed over about ten steps.
    recent_loss: Option<f64>,
    /// The objectives that are trained.
    objectives: Vec<Arc<dyn Objective>>,
    /// The figures that are logged.
    columns: Vec<String>,
    metrics: CsvLog,
    events: Events,
    plot: PathBuf,
    last_plotted: Option<Instant>,
    epoch_rows: u64,
    /// Whether a rising held-out loss is still to be warned of.
    warns_of_overfitting: bool,
}

/// In steps, or under `--max-time` in thousandths of a second.
fn progress_units(state: &State) -> (u64, u64) {
    let scale = if let Length::MaxSteps(_) = state.effective_length() { 1.0 } else { 1000.0 };
    let (done, total) = state.progress();
    ((done * scale) as u64, (total * scale) as u64)
}

impl Monitor {
    /// Cuts the logs back to `state`.
    pub(crate) fn start(task: &dyn Task, state: &State, output: &mut OutputDir) -> Result<Self> {
        let (done, total) = progress_units(state);
        let columns = columns(task);
        Ok(Self {
            metrics: CsvLog::create(output.reserve(METRICS)?, &columns, &state.log_history)?,
            events: Events::create(&output.reserve(RUNS)?, state.global_step)?,
            plot: output.reserve(PLOT)?,
            progress: Progress::new("training", done, total),
            recent_loss: None,
            objectives: task.examples().objectives(),
            columns,
            last_plotted: None,
            epoch_rows: task.examples().epoch_rows(),
            warns_of_overfitting: state.config().execution.early_stopping_patience.is_none(),
        })
    }

    pub(crate) fn step(
        &mut self,
        state: &State,
        totals: &Totals,
        tokens_per_second: f64,
        memory: impl FnOnce() -> u64,
    ) {
        if let Some(loss) = totals.reported_loss(&self.objectives) {
            self.recent_loss =
                Some(self.recent_loss.map_or(loss, |recent| 0.9 * recent + 0.1 * loss));
        }

        let (done, total) = progress_units(state);
        self.progress.update(done, || {
            let of = if let Length::MaxSteps(_) = state.effective_length() {
                format!("/{total}")
            } else {
                String::new()
            };
            let loss = self.recent_loss.unwrap_or(0.0);
            let speed = count(tokens_per_second as u64);
            let epoch = state.manifest.counts.rows as f64 / self.epoch_rows as f64;
            let memory = console::size(memory());
            format!(
                "step {}{of}, epoch {epoch:.2}, loss {loss:.3}, {speed} tokens/s, {memory}",
                state.global_step
            )
        });
    }

    /// `record` is the last one in `state`.
    pub(crate) fn record(&mut self, record: &Record, state: &State) -> Result<()> {
        self.metrics.append(record, &self.columns)?;
        self.events.append(record, &self.columns)?;
        let is_evaluation = matches!(record.measured, Measured::Evaluation(_));
        let is_watched =
            is_evaluation && self.warns_of_overfitting && !state.has_reached_its_length();
        if let Some(warning) = is_watched.then(|| overfitting::rise(state)).flatten() {
            console::warn(warning);
            self.warns_of_overfitting = false;
        }
        if is_evaluation || self.last_plotted.is_none_or(|last| last.elapsed() > PLOT_INTERVAL) {
            self.plot(state)?;
        }
        Ok(())
    }

    /// Writes nothing while there is no loss to show.
    pub(crate) fn plot(&mut self, state: &State) -> Result<()> {
        let Some(svg) = plot::draw(state, &self.objectives) else { return Ok(()) };
        self.last_plotted = Some(Instant::now());
        files::write(&self.plot, svg.as_bytes()).map(drop)
    }
}

/// Sources and objectives have columns of their own, unless the primary objective on one source is all.
fn columns(task: &dyn Task) -> Vec<String> {
    let mut columns = Vec::from(FIGURES.map(String::from));
    let trained = task.examples().logged_losses();
    if trained.len() > 1 {
        for (source, objective) in &trained {
            columns.push(SourceTask::new(*source, &**objective).column("train", "loss"));
        }
    }
    let mut evaluated = Vec::new();
    for (index, source) in task.held_out().into_iter().enumerate() {
        evaluated.extend(source.objectives().into_iter().map(|objective| (index, objective)));
    }
    if evaluated.len() > 1 || evaluated.iter().any(|(_, objective)| !objective.is_primary()) {
        for (source, objective) in &evaluated {
            let key = SourceTask::new(Some(*source), &**objective);
            columns.extend(
                ["loss", objective.metric().name()].map(|figure| key.column("eval", figure)),
            );
        }
    }
    columns
}
