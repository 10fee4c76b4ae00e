//! Files of texts or words, with or without labels, as `finetune` and `predict` read them, and what
//! the tasks on such files share.

pub mod classes;
pub mod columns;
pub mod scores;
mod task;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use corpus_reader::rows::{Cell, Content, Row, RowFile, RowReading};
use toolkit::console::{self, count};
use toolkit::{Digest, Error, Result};

use self::columns::Wanted;
pub use self::task::{KeptHead, LabelShape, LabelledTask, TaskType, TrainingRow};

/// A text, a pair, or a sentence of words.
pub struct Record {
    /// The record's line, or its row in Parquet, from 1.
    pub place: u64,
    /// The one or two texts, or the words.
    pub texts: Vec<String>,
    /// One label, a label for each word, or a list of labels. Empty where labels are not read.
    pub labels: Vec<String>,
    /// The words' lines, where each has its own.
    word_places: Vec<u64>,
}

impl Record {
    pub fn unlabelled(place: u64, texts: Vec<String>) -> Self {
        Self { place, texts, labels: Vec::new(), word_places: Vec::new() }
    }

    /// The line of the label with this index.
    pub(crate) fn place_of(&self, label: usize) -> u64 {
        self.word_places.get(label).copied().unwrap_or(self.place)
    }
}

pub struct RecordFile {
    pub path: PathBuf,
    pub records: Vec<Record>,
    /// Whether the records are sentences of words.
    pub has_words: bool,
    pub(crate) has_header: bool,
    /// The number of all its columns, where they have an order.
    width: Option<usize>,
    /// The columns that were read, by name or else by index. The label's comes last.
    pub columns: Vec<String>,
}

impl RecordFile {
    pub fn read(path: &Path, wanted: &Wanted, reading: &RowReading) -> Result<Self> {
        let sheet = RowFile::open(path, reading, &wanted.expected())?;
        let found = wanted.find(&sheet)?;
        let has_header = !sheet.header.names.is_empty();
        let width = sheet.header.width;
        let name = |&at: &usize| sheet.header.names.get(at).cloned().unwrap_or(at.to_string());
        let columns = found.indices.iter().map(name).collect();
        let mut has_words = found.has_words;
        let mut records = sheet.read(&found.indices, |row| {
            // Unless the flags or the names tell, the first row does.
            let has_words = *has_words.get_or_insert(matches!(row.cells[0], Cell::List(_)));
            let place = row.place;
            record(row, has_words, wanted).map_err(|cause| {
                let error = Error::at(path, cause).line(place);
                let task = if wanted.content == Content::Unlabelled { "" } else { "--task and " };
                error
                    .help(format!("check {task}the columns, or drop such rows with --skip-invalid"))
            })
        })?;
        if wanted.content != Content::Unlabelled {
            drop_unlabelled(&mut records, path, wanted.has_label_lists)?;
        }
        let has_words = has_words == Some(true);
        Ok(Self { path: path.into(), records, has_words, has_header, width, columns })
    }

    /// Each label with its line.
    pub fn labels(&self) -> impl Iterator<Item = (&str, u64)> {
        self.records.iter().flat_map(|record| {
            let labels = record.labels.iter().enumerate();
            labels.map(|(index, label)| (label.as_str(), record.place_of(index)))
        })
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

fn record(row: Row, has_words: bool, wanted: &Wanted) -> Result<Record, String> {
    let Row { place, mut cells, word_places } = row;
    let label = cells.pop_if(|_| wanted.content != Content::Unlabelled);
    let mut record = Record { place, texts: Vec::new(), labels: Vec::new(), word_places };
    for cell in cells {
        match cell {
            Cell::List(words) if has_words => record.texts = words,
            Cell::Text(text) if has_words => record.texts = items(&text)?,
            Cell::Text(text) => record.texts.push(text),
            Cell::List(_) => return Err("a list of words, where a text is expected".into()),
        }
    }
    record.labels =
        match label {
            None => return Ok(record),
            Some(Cell::List(labels)) if has_words || wanted.has_label_lists => labels,
            Some(Cell::Text(tags)) if has_words => items(&tags)?,
            Some(Cell::Text(list)) if wanted.has_label_lists && !list.trim().is_empty() => {
                json_list(&list)
                    .ok_or("the labels are no list in JSON, such as [\"first\", \"second\"]")?
            }
            Some(Cell::Text(label)) => vec![label],
            Some(Cell::List(_)) => return Err(
                "a list of labels, and a text can have only one; lists are for --task multi-label"
                    .into(),
            ),
        };
    for label in &mut record.labels {
        *label = label.trim().into();
    }
    if has_words && record.labels.len() != record.texts.len() {
        return Err(format!("{} word(s), but {} tag(s)", record.texts.len(), record.labels.len()));
    }
    Ok(record)
}

fn json_list(cell: &str) -> Option<Vec<String>> {
    let items: Vec<serde_json::Value> = serde_json::from_str(cell).ok()?;
    let spell = |item: serde_json::Value| item.as_str().map_or(item.to_string(), Into::into);
    Some(items.into_iter().map(spell).collect())
}

/// A table's cell as a list: in JSON, or else parted by spaces.
fn items(cell: &str) -> Result<Vec<String>, String> {
    if let Some(items) = json_list(cell) {
        return Ok(items);
    }
    if cell.trim_start().starts_with("['") {
        return Err("a list as Python prints it; save the table as JSON Lines or Parquet".into());
    }
    Ok(cell.split_ascii_whitespace().map(Into::into).collect())
}

/// An empty list of labels is an answer if the file has lists, and an empty cell is none.
fn drop_unlabelled(records: &mut Vec<Record>, path: &Path, has_lists: bool) -> Result<()> {
    let is_unlabelled = |record: &mut Record| {
        (record.labels.is_empty() && !has_lists) || record.labels.iter().any(String::is_empty)
    };
    let dropped = Vec::from_iter(records.extract_if(.., is_unlabelled));
    if records.is_empty() {
        return Err(Error::at(path, "no row has a label")
            .help("check --label-column; `predict` runs a model on texts without labels"));
    }
    if let Some(first) = dropped.first() {
        console::warn(format_args!(
            "{}:{}: this row lacks a label, and is left out; {} row(s) do in all",
            path.display(),
            first.place,
            count(dropped.len())
        ));
    }
    Ok(())
}
