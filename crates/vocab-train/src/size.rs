//! `--vocab-size`, and the rule behind `auto`. docs/planning.md gives the evidence.

use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokenizer::stored::MAX_TOKENS;
use toolkit::console::{self, count};

/// The words of text that the model will see, for each token of its vocabulary.
const WORDS_PER_TOKEN: f64 = 50.0;
const SMALLEST: usize = 256;
pub(crate) const LARGEST: usize = 32_768;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Size {
    Auto,
    #[serde(untagged)]
    Tokens(usize),
}

impl Size {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        if text == "auto" {
            return Ok(Self::Auto);
        }
        let tokens = toolkit::parse::within(6, MAX_TOKENS)(text);
        tokens.map(Self::Tokens).map_err(|expected| expected + ", or auto")
    }

    pub(crate) fn tokens(self) -> Option<usize> {
        match self {
            Self::Auto => None,
            Self::Tokens(tokens) => Some(tokens),
        }
    }
}

#[derive(Args, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Budget {
    /// For --vocab-size auto: how long the model will train, such as 10m or 8h [default: long enough
    /// to see the whole corpus]
    #[arg(id = "max_time", long = "max-time", value_name = "TIME", value_parser = seconds)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_seconds: Option<f64>,

    /// For --vocab-size auto: what the model will train on [default: gpu]
    #[arg(long, value_enum, value_name = "DEVICE")]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    train_on: Option<Device>,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Device {
    Cpu,
    Gpu,
}

fn seconds(text: &str) -> Result<f64, humantime::DurationError> {
    Ok(humantime::parse_duration(text)?.as_secs_f64())
}

impl Budget {
    /// The speeds are nominal, so that the vocabulary is the same on every machine.
    fn words_in_time(&self) -> Option<u64> {
        let words_per_second = match self.train_on {
            Some(Device::Cpu) => 30_000.0,
            Some(Device::Gpu) | None => 150_000.0,
        };
        Some((self.max_seconds? * words_per_second) as u64)
    }

    /// The size for a corpus of so many `words`, in which the alphabet and any listed words take
    /// `needed` tokens. Also says why.
    pub(crate) fn choose(&self, words: u64, needed: usize) -> usize {
        let in_time = self.words_in_time().filter(|&seen| seen < words);
        let by_words = in_time.unwrap_or(words) as f64 / WORDS_PER_TOKEN;
        let by_words = (by_words.log2().round().exp2() as usize).clamp(SMALLEST, LARGEST);
        let size = by_words.max((needed + needed / 4).next_power_of_two()).min(MAX_TOKENS);
        let reason = match in_time {
            _ if size > by_words => {
                format!("since the characters and any listed words alone take {}", count(needed))
            }
            Some(seen) => {
                format!("for the roughly {} words that a run of this length sees", count(seen))
            }
            None => format!(
                "for a corpus of {} words; in a larger vocabulary many would be too rare to learn",
                count(words)
            ),
        };
        console::note(format_args!("vocabulary size: {} tokens, {reason}", count(size)));
        size
    }
}
