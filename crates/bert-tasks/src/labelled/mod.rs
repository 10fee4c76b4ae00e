//! Files of texts or words with their labels, as `finetune` reads them, and what the tasks on such files
//! share.

pub mod cells;
pub mod classes;
pub mod columns;
pub mod meaning;
mod read;
pub mod scores;
mod task;
mod unlabelled;

use std::collections::BTreeMap;
use std::path::PathBuf;

use bert_infer::Spacing;
use toolkit::console::{self, count};
use toolkit::{Digest, Error};

pub use self::task::{Answer, Answered, KeptHead, LabelShape, LabelledTask, TaskType, TrainingRow};

/// A text, a pair, or a sentence of words.
#[derive(Clone)]
pub struct Record {
    /// The record's line, or its row in Parquet, from 1.
    pub place: u64,
    /// The one or two texts, or the words.
    pub texts: Vec<String>,
    /// One label, a label for each word, or a list of labels.
    pub labels: Vec<String>,
    /// The words' lines, where each has its own.
    word_places: Vec<u64>,
}

impl Record {
    /// The line of the label with this index.
    pub(crate) fn place_of(&self, label: usize) -> u64 {
        self.word_places.get(label).copied().unwrap_or(self.place)
    }

    /// A hash of its texts, without regard to letter case and spaces.
    pub(crate) fn text_key(&self) -> [u8; 32] {
        let texts = self.texts.iter().map(|text| Vec::from_iter(text.split_whitespace()).join(" "));
        blake3::hash(Vec::from_iter(texts).join("\n").to_lowercase().as_bytes()).into()
    }
}

/// How a file gives its labels.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum LabelForm {
    /// A cell of text in each row.
    #[default]
    Cells,
    Lists,
    /// A column for each label, which says whether a row has it.
    Indicators,
    /// A tag for each word.
    Tags,
    /// Entities with their offsets in a text, which have been turned into words and tags.
    Spans,
}

#[derive(Default)]
pub struct RecordFile {
    pub path: PathBuf,
    pub records: Vec<Record>,
    pub(crate) form: LabelForm,
    pub(crate) has_header: bool,
    /// The number of all its columns, where they have an order.
    width: Option<usize>,
    /// The columns that were read, by name or else by index: those of the texts, then those of the labels.
    pub(crate) columns: Vec<String>,
    pub(crate) text_count: usize,
    /// The labels in the order of their ids, if the file gives them one.
    pub(crate) label_order: Vec<String>,
    /// Whether its labels are taken as they are written.
    pub(crate) is_literal: bool,
}

impl RecordFile {
    /// How its words are spaced. `None` if its records are texts.
    pub(crate) fn spacing(&self) -> Option<Spacing> {
        match self.form {
            LabelForm::Tags => Some(Spacing::Bare),
            LabelForm::Spans => Some(Spacing::AsWritten),
            _ => None,
        }
    }

    /// Whether the records are sentences of words.
    pub(crate) fn has_words(&self) -> bool {
        self.spacing().is_some()
    }

    /// The same file with other records.
    pub(crate) fn with_records(&self, records: Vec<Record>) -> Self {
        let (path, columns, label_order) =
            (self.path.clone(), self.columns.clone(), self.label_order.clone());
        Self { path, columns, label_order, records, ..*self }
    }

    fn targets_of(&self, record: &Record) -> usize {
        if self.has_words() { record.texts.len() } else { 1 }
    }

    /// How many texts, pairs or words get an answer.
    pub(crate) fn targets(&self) -> usize {
        self.records.iter().map(|record| self.targets_of(record)).sum()
    }

    /// Each record with the answers for its targets, which `answers` has in order.
    pub(crate) fn answered<'a>(&'a self, mut answers: &'a [Answer]) -> Vec<Answered<'a>> {
        let each = self.records.iter().map(|record| {
            let answers =
                answers.split_off(..self.targets_of(record)).expect("each target has an answer");
            Answered { labels: &record.labels, answers }
        });
        each.collect()
    }

    /// Each label with its line.
    pub fn labels(&self) -> impl Iterator<Item = (&str, u64)> {
        self.records.iter().flat_map(|record| {
            let labels = record.labels.iter().enumerate();
            labels.map(|(index, label)| (label.as_str(), record.place_of(index)))
        })
    }

    pub(crate) fn labels_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.records.iter_mut().flat_map(|record| &mut record.labels)
    }

    /// How often each label occurs.
    pub(crate) fn label_counts(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for (label, _) in self.labels() {
            *counts.entry(label).or_default() += 1;
        }
        counts
    }

    /// The label that occurs most, or the first of several such by name.
    pub(crate) fn commonest_label(&self) -> &str {
        let commonest = self.label_counts().into_iter().rev().max_by_key(|&(_, times)| times);
        commonest.expect("there is a label").0
    }

    /// Drops some records, and warns of the first. `why` follows "this row".
    pub(crate) fn leave_out(&mut self, is_left_out: impl Fn(&Record) -> bool, why: &str) {
        let dropped = Vec::from_iter(self.records.extract_if(.., |record| is_left_out(record)));
        if let Some(first) = dropped.first().filter(|_| !self.records.is_empty()) {
            let rows = count(dropped.len());
            self.warn(first.place, format_args!("this row {why}; {rows} such row(s) are left out"));
        }
    }

    /// The hash of the parsed texts and labels, so that the file's format does not matter.
    pub fn digest(&self) -> Digest {
        let mut hasher = blake3::Hasher::new();
        for Record { texts, labels, .. } in &self.records {
            serde_json::to_writer(&mut hasher, &(texts, labels)).expect("a hasher takes any bytes");
        }
        Digest::from(&hasher)
    }

    pub fn error(&self, place: u64, cause: impl std::fmt::Display) -> Error {
        Error::at(&self.path, cause).line(place)
    }

    pub fn warn(&self, place: u64, message: impl std::fmt::Display) {
        console::warn(format_args!("{}:{place}: {message}", self.path.display()));
    }
}
