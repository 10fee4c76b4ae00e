//! Documents on their way through the steps.

use std::ops::Range;
use std::path::Path;

use corpus_reader::ReadCounts;
use serde::{Deserialize, Serialize};

use crate::steps::Reason;

/// What a document takes while it is worked on, beside its text.
pub(crate) const DOCUMENT_BYTES: usize = 256;

/// Documents that follow each other in one file.
#[derive(Serialize, Deserialize)]
pub(crate) struct Batch {
    pub(crate) source: String,
    /// The number of its first document in the whole corpus, from 0.
    pub(crate) first: u64,
    pub(crate) documents: Vec<Document>,
    /// The reader's counts so far; in the last batch, for the whole corpus.
    #[serde(skip)]
    pub(crate) read: ReadCounts,
    /// How much of the files has been read.
    pub(crate) position: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Document {
    pub(crate) place: u64,
    /// As JSON, so that a number stays one.
    pub(crate) id: Option<String>,
    pub(crate) text: String,
    pub(crate) removal: Option<Box<Removal>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Removal {
    pub(crate) reason: Reason,
    /// The similarity to the twin, or the likeness to the sample.
    pub(crate) score: Option<f64>,
    /// The twin, or the row of a test set.
    pub(crate) other: Option<Origin>,
}

/// Where a document or a row is.
#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) source: String,
    pub(crate) place: u64,
    pub(crate) id: Option<String>,
}

impl Batch {
    pub(crate) fn new(source: &Path, first: u64) -> Self {
        let source = source.to_string_lossy().into();
        Self { source, first, documents: Vec::new(), read: ReadCounts::default(), position: 0 }
    }

    pub(crate) fn numbers(&self) -> Range<u64> {
        self.first..self.first + self.documents.len() as u64
    }

    pub(crate) fn weight(&self) -> usize {
        self.documents.iter().map(Document::weight).sum()
    }
}

impl Document {
    pub(crate) fn weight(&self) -> usize {
        self.text.len() + self.id.as_ref().map_or(0, String::len) + DOCUMENT_BYTES
    }

    pub(crate) fn origin(&self, source: &str) -> Origin {
        Origin { source: source.into(), place: self.place, id: self.id.clone() }
    }

    pub(crate) fn remove(&mut self, removal: impl Into<Removal>) {
        self.removal = Some(Box::new(removal.into()));
    }
}

impl From<Reason> for Removal {
    fn from(reason: Reason) -> Self {
        Self { reason, score: None, other: None }
    }
}
