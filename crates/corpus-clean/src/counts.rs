//! What each step took.

use std::collections::BTreeMap;

use corpus_reader::ReadCounts;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::steps::{Reason, Step};

const EXAMPLES: usize = 3;
const EXCERPT_CHARACTERS: usize = 70;

/// `read.documents` is `documents` plus every step's, and `bytes_read` is `bytes` plus every step's.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Counts {
    /// The edition of the steps' rules. Version 0.2.0 left it out, which stands for 0.
    #[serde(default)]
    pub(crate) rules: u32,
    pub(crate) read: ReadCounts,
    /// The text of the documents that were read, in UTF-8.
    pub(crate) bytes_read: u64,
    /// Documents in `documents.jsonl`.
    pub(crate) documents: u64,
    /// Their text.
    pub(crate) bytes: u64,
    /// The steps that ran.
    pub(crate) steps: BTreeMap<Step, Taken>,
}

/// What one step took.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Taken {
    /// Documents removed.
    pub(crate) documents: u64,
    /// The same by reason.
    pub(crate) reasons: BTreeMap<Reason, u64>,
    /// Documents whose text it changed.
    pub(crate) changed: u64,
    /// Bytes of both kinds. It is below 0 if NFC made the text longer.
    pub(crate) bytes: i64,
    /// The first few things that it took, shortened.
    pub(crate) examples: Vec<String>,
}

pub(crate) fn excerpt(text: &str) -> String {
    let mut characters = text.chars().map(|c| if c == '\n' { ' ' } else { c });
    let start = String::from_iter(characters.by_ref().take(EXCERPT_CHARACTERS));
    if characters.next().is_some() { start + "…" } else { start }
}

impl Counts {
    pub(crate) fn step(&mut self, step: Step) -> &mut Taken {
        self.steps.entry(step).or_default()
    }

    /// Adds the counts of a later batch. `read` is left alone, since the reader gives running totals.
    pub(crate) fn add(&mut self, later: Self) {
        self.bytes_read += later.bytes_read;
        self.documents += later.documents;
        self.bytes += later.bytes;
        for (step, taken) in later.steps {
            self.step(step).add(taken);
        }
    }
}

impl Taken {
    pub(crate) fn change(&mut self, before: &str, after: &str) {
        self.changed += 1;
        self.bytes += before.len() as i64 - after.len() as i64;
    }

    pub(crate) fn remove(&mut self, reason: Reason, text: &str) {
        self.documents += 1;
        *self.reasons.entry(reason).or_default() += 1;
        self.bytes += text.len() as i64;
        self.offer_example(|| text);
    }

    pub(crate) fn offer_example<'a>(&mut self, text: impl FnOnce() -> &'a str) {
        if self.examples.len() < EXAMPLES {
            let example = excerpt(text());
            if !self.examples.contains(&example) {
                self.examples.push(example);
            }
        }
    }

    fn add(&mut self, later: Self) {
        self.documents += later.documents;
        self.changed += later.changed;
        self.bytes += later.bytes;
        for (reason, documents) in later.reasons {
            *self.reasons.entry(reason).or_default() += documents;
        }
        for example in &later.examples {
            self.offer_example(|| example);
        }
    }
}
