//! What is known of the batches that fit into a GPU's memory.

use bert_kernels::binned_scores;
use bert_model::Batch;
use toolkit::console::{self, count};

/// What a pass's memory grows with.
#[derive(Clone, Copy)]
pub struct PassSize {
    tokens: f64,
    /// One long sequence among short ones makes this large.
    attention_scores: f64,
}

impl PassSize {
    pub fn of(batch: &Batch) -> Self {
        let attention_scores = binned_scores(batch.sequence_lengths()) as f64;
        Self { tokens: batch.tokens() as f64, attention_scores }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { tokens: self.tokens * factor, attention_scores: self.attention_scores * factor }
    }

    pub fn is_within(self, other: Self) -> bool {
        self.tokens <= other.tokens && self.attention_scores <= other.attention_scores
    }
}

/// The passes that have not fitted.
pub struct TooLarge(Vec<PassSize>);

impl TooLarge {
    pub const NONE: Self = Self(Vec::new());

    /// Sizes a little below a failure are not worth a try of their own.
    const MARGIN: f64 = 0.8;

    pub fn includes(&self, size: PassSize) -> bool {
        self.0.iter().any(|failed| failed.times(Self::MARGIN).is_within(size))
    }

    /// The first time, this says so, and that `remedy` is taken.
    pub fn add(&mut self, batch: &Batch, remedy: &str) {
        if self.0.is_empty() {
            let longest = batch.sequence_lengths().iter().copied().max().unwrap_or(0);
            console::note(format_args!(
                "{} tokens, in sequences of up to {}, do not fit into the GPU's memory, so {remedy}",
                count(batch.tokens()),
                count(longest),
            ));
        }
        self.0.push(PassSize::of(batch));
    }
}
