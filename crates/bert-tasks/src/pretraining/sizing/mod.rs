//! Plans a run for its text and its budget: what it starts from, its batch and its length.

mod advice;
#[cfg(test)]
mod published_runs;
mod route;
pub mod rules;
mod speed;

use bert_model::Config;
use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::{self, count};

pub use self::advice::RunLength;
pub(super) use self::advice::advice;
pub use self::route::Route;
use self::rules::{has_enough_text, tokens_per_weight, weights};
pub use self::speed::{StepPlan, most_flops, speed};
use super::size::Size;

/// More epochs gain next to nothing, for a new model and for a pretrained one.
pub const MOST_EPOCHS: [f64; 2] = [500.0, 100.0];

/// No rule changes a default in a run of fewer tokens.
const SHORT_RUN_TOKENS: f64 = 4e6;

/// What a plan has settled. A resumed run keeps it.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Choice {
    /// Only for a new model under `--model-size auto`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    /// The default of `--per-device-train-batch-size`.
    pub batch_size: usize,
    /// The run's length, if its time is far more than the text can use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epochs: Option<f64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Plan {
    pub choice: Choice,
    /// Only if the run starts from its teacher's layers.
    pub route: Option<Route>,
    /// About what the run will see, and what its text has.
    pub tokens: f64,
    pub text_tokens: u64,
}

#[derive(Clone, Copy)]
pub enum Budget {
    Seconds(f64),
    Tokens(f64),
}

/// All that a plan goes by.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    /// A model's step, if the batch has these rows by default.
    pub step_of: &'a dyn Fn(&Config, usize) -> StepPlan,
    /// All ranks' tokens in a second. `None` if the model does not fit.
    pub speed_of: &'a dyn Fn(&Config, StepPlan) -> Option<f64>,
    /// The tokens of one epoch.
    pub text_tokens: u64,
    pub row_length: usize,
    pub budget: Budget,
    /// The batch of a short run.
    pub fewest_rows: usize,
    /// Those outside the embeddings, or 0 without a teacher.
    pub teacher_weights: usize,
    pub most_epochs: f64,
    /// The batches that make a step. `None` if the batch is not to grow with the run.
    pub batches_in_step: Option<usize>,
}

impl Planner<'_> {
    /// For a model that the flags describe. Timing a large one takes long, and is left out if even `most_flops`
    /// would make the run a short one.
    pub fn for_model(&self, config: &Config, most_flops: f64) -> Plan {
        let is_short = matches!(self.budget, Budget::Seconds(seconds)
            if seconds * most_flops < SHORT_RUN_TOKENS * 6.0 * weights(config));
        let tokens = if is_short { None } else { self.tokens_of(config) };
        self.announce(self.plan(tokens.unwrap_or(0.0)))
    }

    /// For a new model, which `config_of` gives at each size. Prints the reason for the size.
    pub fn with_best_size(&self, config_of: &dyn Fn(Size) -> Config) -> Plan {
        let (size, tokens, reason) = self.climb(config_of);
        let mut plan = self.plan(tokens);
        plan.choice.size = Some(size);
        console::note(format_args!("size:  {size}, for {}; {reason}", plan.amounts()));
        self.announce(plan)
    }

    fn announce(&self, plan: Plan) -> Plan {
        if let Some(epochs) = plan.choice.epochs {
            console::note(format_args!(
                "plan:  the time is far more than this text can use, so the run ends early, after {epochs} epochs"
            ));
        }
        plan
    }

    /// The tokens that the budget allows a model, or `None` if it does not fit. Its speed depends on its step, which
    /// grows with those tokens, so it is timed again until the two agree.
    fn tokens_of(&self, config: &Config) -> Option<f64> {
        let seconds = match self.budget {
            Budget::Tokens(tokens) => return Some(tokens),
            Budget::Seconds(seconds) => seconds,
        };
        let mut timed = Vec::new();
        let mut step = (self.step_of)(config, self.fewest_rows);
        loop {
            let tokens = self.beside_teacher(seconds * (self.speed_of)(config, step)?, config);
            timed.push(step);
            step = (self.step_of)(config, self.plan(tokens).choice.batch_size);
            if timed.contains(&step) {
                return Some(tokens);
            }
        }
    }

    /// What is left of a student's `tokens` once its teacher has read the text, which it does only once. Its pass
    /// costs about a sixth of training as many weights, and a student's costs as much as a million weights more.
    fn beside_teacher(&self, tokens: f64, student: &Config) -> f64 {
        let cost = self.teacher_weights as f64 / (6.0 * (weights(student) + 1e6));
        (tokens - cost * self.text_tokens as f64).max(tokens / (1.0 + cost))
    }

    /// The plan for a budget that allows so many `tokens`.
    fn plan(&self, tokens: f64) -> Plan {
        let most = self.most_epochs * self.text_tokens as f64;
        // The margin keeps a run within its time even if the speed was overrated.
        let ends_early = matches!(self.budget, Budget::Seconds(_)) && tokens > 2.0 * most;
        let tokens = if ends_early { most } else { tokens };
        let epochs = ends_early.then_some(self.most_epochs);
        let choice = Choice { size: None, batch_size: self.batch_size(tokens), epochs };
        Plan { choice, route: None, tokens, text_tokens: self.text_tokens }
    }

    /// Goes up the sizes while that brings the tokens per weight nearer to the aim. Returns the size, the tokens that
    /// the budget allows it, and why the next one lost.
    fn climb(&self, config_of: &dyn Fn(Size) -> Config) -> (Size, f64, String) {
        let mut size = Size::Tiny;
        let mut config = config_of(size);
        let mut tokens = self.tokens_of(&config).unwrap_or(0.0);
        // A deep size has about the weights of `small`, and learns more with them.
        for &next in Size::value_variants()[1..].iter().filter(|size| !matches!(size, Size::Small))
        {
            let larger = config_of(next);
            let is_nearer = |own_tokens: f64| {
                (tokens / weights(&config)) * (own_tokens / weights(&larger))
                    > tokens_per_weight(&config) * tokens_per_weight(&larger)
            };
            let stop = |reason: &str| (size, tokens, format!("{next} {reason}"));
            let too_short = "would need a longer run to be better";
            if !has_enough_text(&larger, self.text_tokens) {
                return stop("has over two weights for each token of the text");
            }
            // A larger model is no faster, so this often spares timing it.
            if !is_nearer(tokens) {
                return stop(too_short);
            }
            let Some(own_tokens) = self.tokens_of(&larger) else {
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
        let Some(batches) = self.batches_in_step else { return self.fewest_rows };
        let rows = rules::step_tokens(tokens) / (self.row_length * batches) as f64;
        (1 << rows.log2().round().clamp(0.0, 16.0) as u32).max(self.fewest_rows)
    }
}

impl Plan {
    fn amounts(&self) -> String {
        let (text, millions) = (count(self.text_tokens), self.tokens / 1e6);
        format!("{text} tokens of text and a run of about {millions:.1} million tokens")
    }
}
