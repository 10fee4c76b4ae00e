//! What a person watches while a model trains.

mod card;
mod metrics;
mod plateau;
mod plot;
mod tensorboard;

use std::path::PathBuf;

use bert_kernels::Kernels;
use bert_model::Model;
use toolkit::console::{self, count};
use toolkit::{OutputDir, Progress, Result, files};

pub(super) use self::card::write_card;
use self::metrics::Metrics;
use self::plateau::Plateau;
use self::tensorboard::Events;
pub(super) use self::tensorboard::is_events_file;
use super::job::Job;
use super::schedule::Length;
use super::state::{Record, State, Unlogged};
use crate::unigram::Unigram;

pub(super) const CARD: &str = "README.md";
pub(super) const RUNS: &str = "runs";
const METRICS: &str = "metrics.csv";
const PLOT: &str = "loss.svg";
pub(super) const FILES: [&str; 4] = [CARD, RUNS, METRICS, PLOT];

pub(super) struct Watch {
    progress: Progress,
    /// The loss, smoothed over about ten steps.
    recent_loss: Option<f64>,
    plateau: Plateau,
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
    /// Prints the summary, and cuts the logs back to `state`.
    pub(super) fn start(
        job: &Job,
        model: &Model,
        unigram: &Unigram,
        state: &State,
        output: &mut OutputDir,
    ) -> Result<Self> {
        summarize(job, model, unigram);
        let (done, total) = progress_units(state);
        Ok(Self {
            metrics: Metrics::create(output.reserve(METRICS)?, &state.log_history)?,
            events: Events::create(&output.reserve(RUNS)?, state.global_step)?,
            plot: output.reserve(PLOT)?,
            progress: Progress::new("training", done, total),
            recent_loss: None,
            plateau: Plateau::default(),
        })
    }

    pub(super) fn step(
        &mut self,
        state: &State,
        sums: Unlogged,
        learning_rate: f64,
        tokens_per_second: f64,
    ) {
        if sums.targets > 0 {
            let (loss, _) = sums.means();
            self.recent_loss =
                Some(self.recent_loss.map_or(loss, |recent| 0.9 * recent + 0.1 * loss));
        }
        self.plateau.observe(sums, learning_rate).into_iter().for_each(console::warn);
        let (done, total) = progress_units(state);
        self.progress.update(done, || {
            let of = if let Length::MaxSteps(_) = state.length {
                format!("/{total}")
            } else {
                String::new()
            };
            let (loss, speed) = (self.recent_loss.unwrap_or(0.0), count(tokens_per_second as u64));
            format!("step {}{of}, loss {loss:.3}, {speed} tokens/s", state.global_step)
        });
    }

    pub(super) fn record(&mut self, record: &Record) -> Result<()> {
        self.metrics.append(record)?;
        self.events.append(record)
    }

    pub(super) fn plot(&self, state: &State) -> Result<()> {
        files::write(&self.plot, plot::draw(&state.log_history).as_bytes()).map(drop)
    }
}

fn summarize(job: &Job, Model { config, kernels, .. }: &Model, unigram: &Unigram) {
    let (settings, rows) = (&job.settings, job.loader.epoch_rows());
    let kernels =
        if let Kernels::Fused(isa) = kernels { isa.to_string() } else { "plain operations".into() };
    console::note(format_args!(
        "model: {} parameters; hidden {}, {} layers, {} heads, {} tokens in the vocabulary",
        count(config.parameter_count()),
        config.hidden_size,
        config.num_hidden_layers,
        config.num_attention_heads,
        count(config.vocab_size),
    ));
    console::note(format_args!(
        "data:  {} tokens in {} rows of {}; {} rows a step, {} steps an epoch",
        count(unigram.tokens()),
        count(rows),
        job.train[0].max_seq_length(),
        settings.global_batch_size,
        count(job.steps_per_epoch()),
    ));
    console::note(format_args!(
        "run:   {} at a peak rate of {:.1e}, on {} CPU threads with {kernels}",
        job.length,
        settings.learning_rate,
        rayon::current_num_threads(),
    ));
}
