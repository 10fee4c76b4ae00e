//! Which arrays a row has, and how wide they are.

use std::fmt;
use std::ops::RangeInclusive;

/// The label of a position that is not a target.
pub(crate) const IGNORED: i32 = -100;
/// The most tokens in a row.
pub const MAX_SEQ_LENGTH: usize = 1 << 15;

/// One array of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// The ids, after masking.
    InputIds,
    /// 1 for a token, 0 for padding.
    AttentionMask,
    /// The original ids of the targets.
    Labels,
    /// Where the gathered targets are.
    MaskedLmPositions,
    /// 1 for a gathered slot that is in use.
    MaskedLmMask,
    /// How many later tokens a token's document has.
    AttentionSpan,
    /// How many earlier tokens a token's document has.
    PositionIds,
    /// 0 in the first sentence of a pair, 1 in the second.
    TokenTypeIds,
    /// 1 if the second sentence is a random one.
    NextSentenceLabel,
}

impl Feature {
    /// Cerebras's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::InputIds => "input_ids",
            Self::AttentionMask => "attention_mask",
            Self::Labels => "labels",
            Self::MaskedLmPositions => "masked_lm_positions",
            Self::MaskedLmMask => "masked_lm_mask",
            Self::AttentionSpan => "attention_span",
            Self::PositionIds => "position_ids",
            Self::TokenTypeIds => "token_type_ids",
            Self::NextSentenceLabel => "next_sentence_label",
        }
    }
}

/// What the number that goes with a query and a passage means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PairTask {
    /// The probability that the passage is relevant.
    Relevance,
    /// A score on any scale.
    Ranking,
}

impl PairTask {
    /// Its `training_objective` in `data_params.json`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Relevance => "relevance",
            Self::Ranking => "ranking",
        }
    }

    /// The labels that make sense.
    pub fn labels(self) -> RangeInclusive<f32> {
        match self {
            Self::Relevance => 0.0..=1.0,
            Self::Ranking => f32::MIN..=f32::MAX,
        }
    }
}

/// Whose layout a file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// `data` and `labels`, one sequence a row.
    Cerebras,
    /// `data` and `labels`, with documents that share a row.
    CerebrasVsl,
    /// NVIDIA's and MLPerf's six datasets of sentence pairs.
    Nvidia,
    /// Our own: `data` with a query and a passage, and one `f32` in `labels`.
    Pairs(PairTask),
}

/// The shape of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Whose layout it is.
    pub family: Family,
    /// Tokens and padding in a row.
    pub seq_length: usize,
    /// The slots for gathered targets. `None` where labels lie under their tokens.
    pub gathered: Option<usize>,
}

impl Layout {
    /// The slots that a rate needs, as Cerebras computes them.
    pub fn slots_for(rate: f64, seq_length: usize) -> usize {
        (rate * seq_length as f64).ceil() as usize
    }

    /// The task of rows that have one label instead of targets.
    pub fn pair_task(&self) -> Option<PairTask> {
        if let Family::Pairs(task) = self.family { Some(task) } else { None }
    }

    /// The names of the tasks that such rows have labels for.
    pub fn task_names(&self) -> Vec<&'static str> {
        match self.family {
            Family::Cerebras | Family::CerebrasVsl => vec!["mlm"],
            Family::Nvidia => vec!["mlm", "next_sentence"],
            Family::Pairs(task) => vec![task.name()],
        }
    }

    /// Axis 1 of Cerebras's `data`; for NVIDIA, what stands in for it.
    pub(crate) fn data_features(&self) -> &'static [Feature] {
        use Feature::*;
        match self.family {
            Family::Cerebras => &[InputIds, AttentionMask],
            Family::CerebrasVsl => &[InputIds, AttentionMask, AttentionSpan, PositionIds],
            Family::Nvidia => &[InputIds, AttentionMask, TokenTypeIds, NextSentenceLabel],
            Family::Pairs(_) => &[InputIds, AttentionMask, TokenTypeIds],
        }
    }

    /// Axis 1 of Cerebras's `labels`.
    pub(crate) fn label_features(&self) -> &'static [Feature] {
        match self.gathered {
            Some(_) => &[Feature::Labels, Feature::MaskedLmPositions, Feature::MaskedLmMask],
            None if self.pair_task().is_some() => &[],
            None => &[Feature::Labels],
        }
    }

    /// All features, in the order in which Cerebras lists them.
    pub fn features(&self) -> impl Iterator<Item = Feature> + use<> {
        let (first, last) = self.data_features().split_at(2);
        first.iter().chain(self.label_features()).chain(last).copied()
    }

    /// Their names, and that of a pair's label.
    pub fn feature_names(&self) -> Vec<&'static str> {
        self.features().map(Feature::name).chain(self.pair_task().map(|_| "pair_labels")).collect()
    }

    /// The number of values that a row has of `feature`.
    pub fn width(&self, feature: Feature) -> usize {
        match feature {
            Feature::NextSentenceLabel => 1,
            _ if self.label_features().contains(&feature) => {
                self.gathered.unwrap_or(self.seq_length)
            }
            _ => self.seq_length,
        }
    }

    /// The size of a row in a shard of ours, before compression.
    pub fn row_bytes(&self) -> usize {
        let values: usize = self.features().map(|feature| self.width(feature)).sum();
        (values + usize::from(self.pair_task().is_some())) * size_of::<i32>()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let family = match self.family {
            Family::Cerebras => "Cerebras",
            Family::CerebrasVsl => "Cerebras VSL",
            Family::Nvidia => "NVIDIA/MLPerf",
            Family::Pairs(task) => {
                return write!(f, "{} pairs of up to {} tokens", task.name(), self.seq_length);
            }
        };
        write!(f, "{family} rows of {} tokens", self.seq_length)?;
        match self.gathered {
            Some(slots) => write!(f, " with {slots} gathered labels"),
            None => write!(f, " with plain labels"),
        }
    }
}
