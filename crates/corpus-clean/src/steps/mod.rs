//! The steps, and their reasons for removing a document.

mod body;
pub(crate) mod duplicates;
pub(crate) mod exclude;
pub(crate) mod language;
pub(crate) mod lines;
pub(crate) mod normalize;
pub(crate) mod quality;

use std::fmt;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// In the order in which they run. Copies are sought last, so that a twin is always kept.
#[derive(
    ValueEnum, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Step {
    /// NFC, stray control characters and HTML entities
    Normalize,
    /// Menus and footers that many documents repeat
    Lines,
    /// Documents that are mostly symbols, repetition or mojibake
    Quality,
    /// Documents that are not like --like
    Language,
    /// Documents that overlap --exclude
    Exclude,
    /// Exact and near copies of an earlier document
    Duplicates,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Reason {
    /// It has nothing but spaces and control characters.
    Empty,
    /// All its lines are repeated ones.
    Boilerplate,
    /// It is mostly symbols, or has few letters.
    Symbols,
    /// It mostly repeats itself.
    Repetition,
    /// It was decoded in the wrong encoding.
    Mojibake,
    /// It is not like the sample.
    Language,
    /// It overlaps a test set.
    Excluded,
    /// Its text equals its twin's.
    Duplicate,
    /// Its text is nearly its twin's.
    NearDuplicate,
}

impl Reason {
    pub(crate) fn step(self) -> Step {
        match self {
            Self::Empty => Step::Normalize,
            Self::Boilerplate => Step::Lines,
            Self::Symbols | Self::Repetition | Self::Mojibake => Step::Quality,
            Self::Language => Step::Language,
            Self::Excluded => Step::Exclude,
            Self::Duplicate | Self::NearDuplicate => Step::Duplicates,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
