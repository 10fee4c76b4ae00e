//! How large a model and a step should be for some text and a budget. docs/planning.md gives the
//! evidence.

use std::sync::Arc;
use std::time::Instant;

use bert_infer::{Hardware, Purpose, if_it_fits};
use bert_kernels::Backend;
use bert_model::{Config, SyntheticTraining};
use bert_train::require_room_to_train;
use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::{self, count};

use super::size::Size;
use crate::mlm::sampler::Sampler;

/// Tokens to train on for each weight outside the embeddings.
const TOKENS_PER_WEIGHT: f64 = 30.0;
pub const USUAL_BATCH_SIZE: usize = 32;
/// A run of this many tokens is best at 4,096 tokens a step. The step grows with the run's root.
const TOKENS_FOR_USUAL_STEP: f64 = 28e6;
/// A run whose time would allow several times this many epochs ends after them.
const MOST_EPOCHS: f64 = 100.0;
/// With fewer steps a new model has hardly left its warmup.
const FEWEST_STEPS: u64 = 300;

/// What `--model-size auto` chose. A resumed run keeps it.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct AutoSize {
    pub size: Size,
    /// The default of `--per-device-train-batch-size`.
    pub batch_size: usize,
    /// The run's length, if its time is far more than the text can use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epochs: Option<f64>,
}

#[derive(Clone, Copy)]
pub enum Budget {
    Seconds(f64),
    Tokens(f64),
}

/// What one rank does in a step.
#[derive(Clone, Copy, PartialEq)]
pub struct StepPlan {
    pub pass_rows: usize,
    pub passes: usize,
    pub uses_muon: bool,
}

/// All that `--model-size auto` goes by.
pub struct SizeSearch<'a> {
    pub config_of: &'a dyn Fn(Size) -> Config,
    /// The tokens that a model's softmax would be sampled over, if not all.
    pub samples_of: &'a dyn Fn(&Config) -> Option<usize>,
    /// A model's step, if the batch has these rows by default.
    pub step_of: &'a dyn Fn(&Config, usize) -> StepPlan,
    /// The tokens of one epoch.
    pub text_tokens: u64,
    pub row_length: usize,
    pub budget: Budget,
    pub ranks: usize,
    /// The batches that make a step. `None` if the batch is not to grow with the run.
    pub batches_in_step: Option<usize>,
}

fn weights(config: &Config) -> f64 {
    config.non_embedding_parameters() as f64
}

/// Whether a model has no more weights than its text has tokens.
fn has_enough_text(config: &Config, text_tokens: u64) -> bool {
    weights(config) <= text_tokens as f64
}

impl SizeSearch<'_> {
    /// Chooses the size and the batch, and prints the reason.
    pub fn choose(&self, hardware: &Hardware) -> AutoSize {
        let (size, tokens, reason) = self.climb(|config| match self.budget {
            Budget::Tokens(tokens) => Some(tokens),
            Budget::Seconds(seconds) => self.tokens_in(seconds, config, |step| {
                speed(config, (self.samples_of)(config), self.row_length, step, hardware)
            }),
        });
        console::note(format_args!(
            "size:  {size}, for {} tokens of text and a run of about {:.1} million tokens; {reason}",
            count(self.text_tokens),
            tokens / 1e6,
        ));
        let choice = self.with_size(size, tokens);
        if let Some(epochs) = choice.epochs {
            console::note(format_args!(
                "       that is too many times the text, so the run ends early, after {epochs} epochs"
            ));
        }
        choice
    }

    /// The tokens that a model would see. Its speed depends on its step, which grows with those tokens,
    /// so it is timed again until the two agree.
    fn tokens_in(
        &self,
        seconds: f64,
        config: &Config,
        speed: impl Fn(StepPlan) -> Option<f64>,
    ) -> Option<f64> {
        let mut timed = Vec::new();
        let mut step = (self.step_of)(config, USUAL_BATCH_SIZE);
        loop {
            let tokens = seconds * self.ranks as f64 * speed(step)?;
            timed.push(step);
            step = (self.step_of)(config, self.with_size(Size::Tiny, tokens).batch_size);
            if timed.contains(&step) {
                return Some(tokens);
            }
        }
    }

    fn with_size(&self, size: Size, tokens: f64) -> AutoSize {
        let most = MOST_EPOCHS * self.text_tokens as f64;
        // The margin keeps a run within its time even if the speed was overrated.
        let ends_early = matches!(self.budget, Budget::Seconds(_)) && tokens > 2.0 * most;
        let batch_size = self.batch_size(if ends_early { most } else { tokens });
        AutoSize { size, batch_size, epochs: ends_early.then_some(MOST_EPOCHS) }
    }

    /// Goes up the sizes while that brings the tokens per weight nearer to the aim. `tokens_of` is
    /// what a model would see, or `None` if it does not fit. Returns the size, its tokens, and why
    /// the next one lost.
    fn climb(&self, tokens_of: impl Fn(&Config) -> Option<f64>) -> (Size, f64, String) {
        let mut size = Size::Tiny;
        let mut config = (self.config_of)(size);
        let mut tokens = tokens_of(&config).unwrap_or(0.0);
        for &next in &Size::value_variants()[1..] {
            let larger = (self.config_of)(next);
            let is_nearer = |own_tokens: f64| {
                (tokens / weights(&config)) * (own_tokens / weights(&larger))
                    > TOKENS_PER_WEIGHT.powi(2)
            };
            let stop = |reason: &str| (size, tokens, format!("{next} {reason}"));
            let too_short = "would need a longer run to be better";
            if !has_enough_text(&larger, self.text_tokens) {
                return stop("has more weights than the text has tokens");
            }
            // A larger model is no faster, so this often spares timing it.
            if !is_nearer(tokens) {
                return stop(too_short);
            }
            let Some(own_tokens) = tokens_of(&larger) else {
                return stop("does not fit into the memory");
            };
            if !is_nearer(own_tokens) {
                return stop(too_short);
            }
            (size, config, tokens) = (next, larger, own_tokens);
        }
        (size, tokens, "there is no larger one".into())
    }

    fn batch_size(&self, tokens: f64) -> usize {
        let Some(batches) = self.batches_in_step else { return USUAL_BATCH_SIZE };
        let step_tokens = 4096.0 * (tokens / TOKENS_FOR_USUAL_STEP).sqrt();
        let rows = step_tokens / (self.row_length * batches) as f64;
        (1 << rows.log2().round().clamp(0.0, 16.0) as u32).max(USUAL_BATCH_SIZE)
    }
}

/// Tokens a second in such steps, from a few on made-up rows. `None` if the model does not fit.
fn speed(
    config: &Config,
    samples: Option<usize>,
    row_length: usize,
    step: StepPlan,
    hardware: &Hardware,
) -> Option<f64> {
    // A CPU's time grows evenly with the rows, so a few tell it. A GPU cuts a pass that does not fit.
    let mut rows = if hardware.is_gpu {
        step.pass_rows
    } else {
        2048_usize.div_ceil(row_length).min(step.pass_rows)
    };
    if !hardware.is_gpu {
        require_room_to_train(config, rows * row_length, false).ok()?;
    }
    let backend: Arc<dyn Backend> = hardware.backend(Purpose::NewRun);
    let repeats = if hardware.is_gpu { 10 } else { 2 };
    let time = |rows: usize| {
        let mut training =
            SyntheticTraining::new(config.clone(), backend.clone(), rows, row_length);
        if let Some(samples) = samples {
            training.sample_softmax(Sampler::new(&[], config.vocab_size, samples, 0).draw(0));
        }
        if step.uses_muon {
            training.use_muon();
        }
        training.run(1);
        let mut seconds_of = |work: fn(&mut SyntheticTraining, usize)| {
            let started = Instant::now();
            work(&mut training, repeats);
            started.elapsed().as_secs_f64() / repeats as f64
        };
        let with_one_pass = seconds_of(SyntheticTraining::run);
        let step_rows = step.pass_rows * step.passes;
        let more_passes = (step_rows - rows) as f64 / rows as f64;
        let more = if step_rows > rows {
            more_passes * seconds_of(SyntheticTraining::run_passes)
        } else {
            0.0
        };
        (step_rows * row_length) as f64 / (with_one_pass + more)
    };
    loop {
        let speed = if_it_fits(&*backend, || time(rows));
        if speed.is_some() || rows == 1 {
            return speed;
        }
        rows /= 2;
    }
}

/// How long a run will be.
#[derive(Clone, Copy)]
pub struct RunLength {
    pub steps: u64,
    pub tokens: f64,
    /// Whether the clock ends it. `--model-size auto` may end a run of `--max-time` by its epochs.
    pub is_timed: bool,
}

/// What is out of proportion in a new model's run. Under `--max-time` only a dry run knows `length`.
pub fn advice(config: &Config, text_tokens: u64, length: Option<RunLength>) -> Vec<String> {
    let mut advice = Vec::new();
    let is_above_tiny = weights(config) > 500_000.0;
    let shown = count(config.non_embedding_parameters());
    if is_above_tiny && !has_enough_text(config, text_tokens) {
        advice.push(format!(
            "the model is too large for the text: it has {shown} weights beside its embeddings, and \
             the text {} tokens. Try --model-size auto",
            count(text_tokens)
        ));
    }
    if config.vocab_size as u64 > text_tokens / 50 {
        advice.push(format!(
            "the vocabulary is too large for the text, in which its tokens occur {} times on \
             average. Try vocab-train's --vocab-size auto",
            text_tokens / config.vocab_size as u64
        ));
    }
    let Some(RunLength { steps, tokens, is_timed }) = length else { return advice };
    if steps < FEWEST_STEPS {
        let more = if is_timed { "--max-time" } else { "--num-train-epochs, as the only length" };
        advice.push(format!(
            "the run is too short: a new model needs some thousand steps, and this has {steps}. \
             Give more {more}"
        ));
    } else if tokens < 2.0 * weights(config) {
        let smaller = if is_above_tiny { ", or try --model-size auto" } else { "" };
        advice.push(format!(
            "the run is too short for the model: it sees {} tokens for {shown} weights, and \
             {TOKENS_PER_WEIGHT} for each would be in proportion. Train for longer{smaller}",
            count(tokens as u64)
        ));
    }
    advice
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pretraining::ModelType;

    /// The size and the rows of 128 tokens in a step, on a device that reaches `flops`.
    fn chosen(text_tokens: f64, hours: f64, flops: f64) -> String {
        let task = SizeSearch {
            config_of: &|size| size.config(ModelType::Modernbert),
            samples_of: &|_| None,
            step_of: &|_, _| unreachable!("nothing is timed"),
            text_tokens: text_tokens as u64,
            row_length: 128,
            budget: Budget::Seconds(3600.0 * hours),
            ranks: 1,
            batches_in_step: Some(1),
        };
        let (size, tokens, _) =
            task.climb(|config| Some(3600.0 * hours * flops / (6.0 * weights(config))));
        format!("{size} {}", task.with_size(size, tokens).batch_size)
    }

    /// These are the rows of the table in docs/planning.md.
    #[test]
    fn the_size_grows_with_the_text_and_the_time() {
        assert_eq!(chosen(4e6, 0.05, 1e11), "tiny 32");
        assert_eq!(chosen(4e6, 1.0, 1e11), "mini 32");
        assert_eq!(chosen(1e6, 24.0, 1e11), "tiny 64");
        assert_eq!(chosen(13e6, 1.0, 5e13), "small 256");
        assert_eq!(chosen(130e6, 8.0, 5e13), "base 256");
        assert_eq!(chosen(4e9, 24.0, 3e13), "base 512");
        assert_eq!(chosen(4e10, 9.0, 1.5e14), "base 512");
        assert_eq!(chosen(4e9, 192.0, 3e13), "large 512");
    }
}
