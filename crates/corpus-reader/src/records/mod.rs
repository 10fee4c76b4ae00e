//! One streaming reader for each format whose records have columns. Corpora, pairs and labelled
//! files differ only in the columns that they ask for, and in what they do with the values.

pub(crate) mod conll;
pub(crate) mod fasttext;
pub(crate) mod jsonl;
#[cfg(feature = "parquet")]
pub(crate) mod parquet;
pub(crate) mod plain;
pub(crate) mod table;
#[cfg(feature = "xlsx")]
pub(crate) mod xlsx;

use std::path::Path;

use toolkit::{Error, Result};

use crate::ReadCounts;

/// A file whose records are read in order.
pub(crate) trait RecordReader: Send {
    /// The next record, with its values in `columns`, which must be the same on every call. The
    /// inner error is a malformed record, after which reading can go on. Blank lines and repeated
    /// headers are skipped, and added to `counts`.
    fn next(&mut self, columns: &[usize], counts: &mut ReadCounts) -> Result<NextRecord>;

    /// Has the later records keep their lines, if a format's values do not say all that those do. A row
    /// that ends early then gives [`Value::Missing`], not an error.
    fn keep_whole_rows(&mut self) {}
}

/// `None` at the end of the file.
pub(crate) type NextRecord = Option<Result<Record>>;

/// A row of a table, a JSON object, or a sentence of CoNLL.
pub(crate) struct Record {
    /// Where it starts, from 1: the line, or in Parquet the row.
    pub(crate) place: u64,
    /// One value for each column that was asked for.
    pub(crate) values: Vec<Value>,
    /// In CoNLL, the line of each word.
    pub(crate) word_places: Vec<u64>,
    pub(crate) source: RowSource,
}

/// A row as its file has it, where that is more than its cells.
#[derive(Default)]
pub enum RowSource {
    /// It was not asked for, or the cells say all.
    #[default]
    Cells,
    /// A JSON object.
    Json(String),
    /// A sentence's lines with their numbers, comments included.
    Conll(Vec<(u64, String)>),
}

impl Record {
    fn new(place: u64, values: Vec<Value>) -> Self {
        Self { place, values, word_places: Vec::new(), source: RowSource::Cells }
    }
}

/// What a record has in one column.
pub(crate) enum Value {
    /// The record lacks the field.
    Missing,
    /// A null is empty text, and a boolean is `true` or `false`.
    Text(String),
    /// A number of JSON or Parquet, written out.
    Number(String),
    List(Vec<Value>),
    /// A nested object's keys and values.
    Object(Vec<(String, Value)>),
    /// Parquet's bytes that are not UTF-8.
    #[cfg(feature = "parquet")]
    Binary,
}

impl Value {
    pub(crate) const NULL: Self = Self::Text(String::new());

    /// The text or number, if it is one.
    pub(crate) fn scalar(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Number(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn into_json(self) -> serde_json::Value {
        match self {
            Self::Text(text) => text.into(),
            Self::Number(text) => text.parse().map_or(text.into(), serde_json::Value::Number),
            Self::List(items) => items.into_iter().map(Self::into_json).collect(),
            Self::Object(fields) => {
                fields.into_iter().map(|(key, value)| (key, value.into_json())).collect()
            }
            _ => serde_json::Value::Null,
        }
    }
}

/// What the caller expects of a file, which settles what its name and first lines leave open.
pub struct Expected {
    /// Names that a header may have, in lower case.
    pub names: Vec<String>,
    /// Whether the columns are given by their indices, so that there need be no header.
    pub has_indices: bool,
    /// What the rows hold.
    pub content: Content,
}

/// What a file's rows hold.
#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// Whole texts, in two columns or more.
    Texts,
    /// Lists of words.
    Words,
    /// Texts or words, as the file shows.
    Unknown,
    /// Texts or words, without labels. Plain text then has a text on each line.
    Unlabelled,
}

/// What a file's start says about its columns.
#[derive(Default)]
pub struct Header {
    /// The columns' names. Empty if they have none.
    pub names: Vec<String>,
    /// The number of columns. `None` where they have no order, as in JSON.
    pub width: Option<usize>,
    /// In CoNLL, the column of the words, and the one that looks like their tags.
    pub words_and_tags: Option<[usize; 2]>,
    /// For each column, the names of its classes in the order of their ids, where the file stores them.
    pub class_names: Vec<Vec<String>>,
}

impl Header {
    pub(crate) fn ordered(width: usize, names: Vec<String>) -> Self {
        Self { names, width: Some(width), ..Self::default() }
    }
}

/// Whether two names of columns are equal but for letter case and the spaces around them.
pub(crate) fn is_same_name(a: &str, b: &str) -> bool {
    let (a, b) = (a.trim(), b.trim());
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    a.to_lowercase() == b.to_lowercase()
}

pub(crate) fn empty(path: &Path) -> Error {
    Error::at(path, "is empty: it holds no row").help("check the path")
}
