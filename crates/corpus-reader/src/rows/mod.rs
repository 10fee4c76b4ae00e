//! One file of rows with several columns, such as texts and their labels. The caller looks at the
//! columns' names, and then reads those that it wants.

mod open;
mod texts;

use std::path::Path;

use toolkit::{At, Error, Result, console};

pub use self::open::RowReading;
pub use self::texts::Texts;
use crate::ReadCounts;
pub use crate::records::fasttext::LABEL_MARKER;
pub use crate::records::{Content, Expected, Header, RowSource};
use crate::records::{Record, RecordReader, Value, empty, is_same_name};
use crate::source::Source;

/// A row's value in one column. A null is empty text.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    /// A text, or a number or boolean as it is spelled.
    Text(String),
    /// A list of texts or numbers, such as a sentence's words.
    List(Vec<String>),
    /// An object, or a list with lists or objects in it, such as entities with their offsets.
    Nested(serde_json::Value),
}

impl Cell {
    /// `None` if the value is missing or binary.
    fn new(value: Value) -> Option<Self> {
        match value {
            Value::Text(text) | Value::Number(text) => Some(Self::Text(text)),
            Value::List(items) if items.iter().all(|item| item.scalar().is_some()) => {
                Some(Self::List(items.iter().filter_map(Value::scalar).map(Into::into).collect()))
            }
            Value::List(_) | Value::Object(_) => Some(Self::Nested(value.into_json())),
            _ => None,
        }
    }
}

/// A row of a table, or a sentence of CoNLL.
pub struct Row {
    /// Where it starts, from 1: the line, or in Parquet and a worksheet the row.
    pub place: u64,
    /// One cell for each column that was asked for.
    pub cells: Vec<Cell>,
    /// One cell for each of [`RowFile::other_columns`]. It is empty if the row has none there.
    pub others: Vec<Cell>,
    /// In CoNLL, the line of each word.
    pub word_places: Vec<u64>,
    /// Its own text, in the formats that have more in it than the cells.
    pub source: RowSource,
}

/// Passes over malformed rows under `--skip-invalid`, and warns of them at the end.
#[derive(Default)]
pub struct Skipping {
    is_on: bool,
    has_rows: bool,
    skipped: u64,
    first_error: Option<Error>,
}

impl Skipping {
    /// `None` for a row that is skipped.
    pub fn admit<T>(&mut self, row: Result<T>) -> Result<Option<T>> {
        match row {
            Err(error) if self.is_on => {
                self.skipped += 1;
                self.first_error.get_or_insert(error);
                Ok(None)
            }
            row => {
                self.has_rows = true;
                row.map(Some)
            }
        }
    }

    /// Fails if every row was skipped.
    pub fn finish(&mut self) -> Result<()> {
        let Some(error) = self.first_error.take() else { return Ok(()) };
        if !self.has_rows {
            return Err(error);
        }
        let (skipped, first) = (console::count(self.skipped), error.first_line());
        console::warn(format_args!("skipped {skipped} malformed row(s); the first is {first}"));
        Ok(())
    }
}

/// A file whose header has been read.
pub struct RowFile {
    /// Its columns.
    pub header: Header,
    source: Source,
    is_pipe: bool,
    skipping: Skipping,
    reader: Box<dyn RecordReader>,
}

impl RowFile {
    /// Opens a file in any format and compression. Rows without labels may also come from a pipe.
    pub fn open(path: &Path, flags: &RowReading, expected: &Expected) -> Result<Self> {
        let found = path.metadata().at(path).map_err(|error| error.help("check the path"))?;
        if found.is_dir() {
            return Err(Error::at(path, "is a folder").help("name one file in it"));
        }
        let is_pipe = !found.is_file();
        if is_pipe && expected.content != Content::Unlabelled {
            return Err(Error::at(path, "is a pipe or a device").help("save the rows to a file"));
        }
        toolkit::require_finished(path)?;
        let source = Source::new(0, path.into(), None)?;
        let (header, reader) = open::reader(&source, is_pipe, flags, expected)?;
        Ok(Self { header, source, is_pipe, skipping: flags.skipping(), reader })
    }

    /// The column with this name, in any letter case.
    pub fn named(&self, name: &str) -> Result<Option<usize>> {
        let names = &self.header.names;
        let mut found =
            Vec::from_iter((0..names.len()).filter(|&at| is_same_name(&names[at], name)));
        if found.iter().any(|&at| names[at].trim() == name) {
            found.retain(|&at| names[at].trim() == name);
        }
        if found.len() > 1 {
            let cause = format!("the header names \"{name}\" more than once");
            return Err(Error::at(self.path(), cause).help("rename one of the columns"));
        }
        Ok(found.pop())
    }

    /// A column's name, or else its index.
    pub fn name_of(&self, column: usize) -> String {
        self.header.names.get(column).cloned().unwrap_or(column.to_string())
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.source.path
    }

    /// Whether its rows arrive over time.
    pub fn is_pipe(&self) -> bool {
        self.is_pipe
    }

    /// All columns but `columns`.
    pub fn other_columns(&self, columns: &[usize]) -> Vec<usize> {
        let all = 0..self.header.width.unwrap_or(self.header.names.len());
        all.filter(|column| !columns.contains(column)).collect()
    }

    /// Streams the rows with their cells in `columns`, as `convert` makes them. Under `--skip-invalid` a
    /// row that is malformed, or that `convert` refuses, is dropped with a warning.
    pub fn rows<T, F: FnMut(Row) -> Result<T>>(
        mut self,
        columns: &[usize],
        mut convert: F,
    ) -> impl Iterator<Item = Result<T>> + use<T, F> {
        self.reader.keep_whole_rows();
        let (path, width) = (self.path().to_owned(), self.header.width);
        let names = Vec::from_iter(columns.iter().map(|&column| self.name_of(column)));
        let all = [columns, &self.other_columns(columns)].concat();
        self.records(all, move |Record { place, mut values, word_places, source }| {
            let found = values.iter().filter(|value| !matches!(value, Value::Missing)).count();
            let others = values.split_off(names.len()).into_iter();
            let others = others.map(|value| Cell::new(value).unwrap_or(Cell::Text(String::new())));
            let cells = values.into_iter().zip(&names).map(|(value, name)| {
                let is_missing = matches!(value, Value::Missing);
                Cell::new(value).ok_or_else(|| {
                    let cause = match width {
                        _ if !is_missing => "is not text".into(),
                        Some(width) => format!("is missing: the row has {found} field(s) of {width}"),
                        None => "is missing".into(),
                    };
                    Error::at(&path, format!("\"{name}\" {cause}")).line(place).help(
                        "check the columns and any --delimiter, or drop such rows with --skip-invalid",
                    )
                })
            });
            let cells = cells.collect::<Result<_>>()?;
            convert(Row { place, cells, others: others.collect(), word_places, source })
        })
    }

    /// All of [`Self::rows`] at once. A file without any is an error.
    pub fn read<T>(
        self,
        columns: &[usize],
        convert: impl FnMut(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let error = empty(self.path());
        let rows: Vec<T> = self.rows(columns, convert).collect::<Result<_>>()?;
        if rows.is_empty() { Err(error) } else { Ok(rows) }
    }

    /// The stream behind [`Self::rows`]. It ends after its first error.
    fn records<T>(
        mut self,
        columns: Vec<usize>,
        mut convert: impl FnMut(Record) -> Result<T>,
    ) -> impl Iterator<Item = Result<T>> {
        let mut next = move || {
            while let Some(record) = self.reader.next(&columns, &mut ReadCounts::default())? {
                if let Some(row) = self.skipping.admit(record.and_then(&mut convert))? {
                    return Ok(Some(row));
                }
            }
            if !self.is_pipe {
                self.source.require_unchanged()?;
            }
            self.skipping.finish().map(|()| None)
        };
        let mut has_ended = false;
        std::iter::from_fn(move || {
            let row = if has_ended { None } else { next().transpose() };
            has_ended = !matches!(row, Some(Ok(_)));
            row
        })
    }
}
