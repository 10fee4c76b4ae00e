//! What is out of proportion in a new model's run.

use bert_model::Config;
use toolkit::console::count;

use super::rules::{has_enough_text, tokens_per_weight, weights};

/// With fewer steps a new model has hardly left its warmup.
const FEWEST_STEPS: u64 = 300;
/// A vocabulary whose tokens occur less often than this, on average, is too large for its text.
const FEWEST_USES_OF_TOKEN: u64 = 25;

/// How long a run will be.
#[derive(Clone, Copy)]
pub struct RunLength {
    pub steps: u64,
    pub tokens: f64,
    /// Whether the clock ends it. A plan may end a run of `--max-time` by its epochs.
    pub is_timed: bool,
}

/// Under `--max-time` only a dry run knows `length`.
pub(crate) fn advice(config: &Config, text_tokens: u64, length: Option<RunLength>) -> Vec<String> {
    let mut advice = Vec::new();
    let is_above_tiny = weights(config) > 500_000.0;
    let shown = count(config.non_embedding_parameters());
    if is_above_tiny && !has_enough_text(config, text_tokens) {
        advice.push(format!(
            "the model is too large for the text: it has {shown} weights beside its embeddings, and \
             the text only {} tokens. Try --model-size auto",
            count(text_tokens)
        ));
    }
    if config.vocab_size as u64 > text_tokens / FEWEST_USES_OF_TOKEN {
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
             {:.0} for each would be in proportion. Train for longer{smaller}",
            count(tokens as u64),
            tokens_per_weight(config)
        ));
    }
    advice
}
