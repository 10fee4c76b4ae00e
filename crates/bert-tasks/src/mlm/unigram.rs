//! The baseline: guessing by token frequency alone.

use serde::{Deserialize, Serialize};
use shard_format::TokenCounts;
use tokenizer::Tokenizer;
use toolkit::{Format, Repository, Result};

/// How often each id occurs in the training data.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Unigram(pub TokenCounts);

impl Unigram {
    /// The counts that were saved with a model, if they are for this tokenizer.
    pub fn saved_with(model: &Repository, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let saved = model
            .get(TokenCounts::FILE)?
            .map(|path| Format::MODEL.read::<Self>(&path))
            .transpose()?;
        Ok(saved.filter(|saved| saved.0.counts.len() == tokenizer.tokens().len()))
    }

    pub fn tokens(&self) -> u64 {
        self.0.counts.iter().sum()
    }

    /// Each id's log-probability, with one added to every count.
    pub(crate) fn log_probabilities(&self) -> Vec<f32> {
        let total: f64 = self.0.counts.iter().map(|&count| count as f64 + 1.0).sum();
        self.0.counts.iter().map(|&count| ((count as f64 + 1.0) / total).ln() as f32).collect()
    }
}
