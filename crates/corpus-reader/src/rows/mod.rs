//! One file of rows with several columns, such as texts and their labels. The caller looks at the
//! columns' names, and then reads those that it wants.

mod texts;

use std::path::Path;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use toolkit::{Error, Result, console};

pub use self::texts::Texts;
use crate::lines::Lines;
use crate::reading::{Format, delimiter, encoding};
use crate::records::conll::{self, Conll};
use crate::records::jsonl::{self, JsonLines};
use crate::records::plain::PlainLines;
use crate::records::table::{FirstLines, Layout, Table};
pub use crate::records::{Content, Expected, Header};
use crate::records::{Record, RecordReader, Value, empty, is_same_name};
use crate::source::Source;
use crate::{Corpus, ReadCounts, Reading};

/// How to read a file of rows.
#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub struct RowReading {
    /// What the files are, whatever they are called [default: by their extensions]
    #[arg(long, value_enum, value_name = "FORMAT")]
    input_format: Option<SheetFormat>,

    /// A table's separator, or "tab" [default: the one of , ; and tab that fits]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<char>,

    /// Take a table's quotation marks as text, as in TSV that was written without quoting
    #[arg(long)]
    no_quoting: bool,

    /// The encoding of files without a byte order mark, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<String>,

    /// Drop and count rows that are malformed, instead of stopping
    #[arg(long)]
    skip_invalid: bool,
}

impl From<&Reading> for RowReading {
    /// Every flag but `--input-format`, whose values differ for a corpus.
    fn from(reading: &Reading) -> Self {
        let Reading { delimiter, no_quoting, ref encoding, skip_invalid, .. } = *reading;
        Self { input_format: None, delimiter, no_quoting, encoding: encoding.clone(), skip_invalid }
    }
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum SheetFormat {
    /// A text on each line
    Text,
    /// A table with commas or semicolons
    Csv,
    /// A table with tabs
    Tsv,
    /// A JSON object on each line
    Jsonl,
    /// A Parquet table
    Parquet,
    /// A word on each line and a blank line after each sentence, as in CoNLL-U
    #[value(alias = "conllu")]
    Conll,
}

/// A row's value in one column. A null is empty text.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    /// A text, or a number or boolean as it is spelled.
    Text(String),
    /// A list of texts or numbers, such as a sentence's words.
    List(Vec<String>),
}

impl Cell {
    /// Gives the value back if it is missing, binary or nested too deeply for a cell.
    fn new(value: Value) -> Result<Self, Value> {
        match value {
            Value::Text(text) | Value::Number(text) => Ok(Self::Text(text)),
            Value::List(items) if items.iter().all(|item| item.scalar().is_some()) => {
                Ok(Self::List(items.iter().filter_map(Value::scalar).map(Into::into).collect()))
            }
            other => Err(other),
        }
    }
}

/// A row of a table, or a sentence of CoNLL.
pub struct Row {
    /// Where it starts, from 1: the line, or in Parquet the row.
    pub place: u64,
    /// One cell for each column that was asked for.
    pub cells: Vec<Cell>,
    /// In CoNLL, the line of each word.
    pub word_places: Vec<u64>,
}

/// A file whose header has been read.
pub struct RowFile {
    /// Its columns.
    pub header: Header,
    corpus: Corpus,
    reader: Box<dyn RecordReader>,
}

impl RowFile {
    /// Opens a file in any format and compression.
    pub fn open(path: &Path, flags: &RowReading, expected: &Expected) -> Result<Self> {
        if path.is_dir() {
            return Err(Error::at(path, "is a folder").help("name one file in it"));
        }
        let reading = Reading {
            delimiter: flags.delimiter,
            no_quoting: flags.no_quoting,
            encoding: flags.encoding.clone(),
            skip_invalid: flags.skip_invalid,
            ..Reading::default()
        };
        let corpus = Corpus::open(&[path.into()], &reading, None)?;
        let source = &corpus.sources[0];
        let (header, reader) = open_reader(source, flags.input_format, &reading, expected)?;
        Ok(Self { header, corpus, reader })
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

    /// The file.
    pub fn path(&self) -> &Path {
        &self.corpus.sources[0].path
    }

    /// Streams each row's cells in `columns`, as `convert` makes them. Under `--skip-invalid` a row
    /// that is malformed, or that `convert` refuses, is dropped with a warning.
    pub fn rows<T>(
        self,
        columns: &[usize],
        mut convert: impl FnMut(Row) -> Result<T>,
    ) -> impl Iterator<Item = Result<T>> {
        let (path, names) = (self.path().to_owned(), self.header.names.clone());
        self.records(columns, move |Record { place, values, word_places }| {
            let cells = values.into_iter().zip(columns).map(|(value, &column)| {
                Cell::new(value).map_err(|value| {
                    let cause = match value {
                        Value::Missing => "is missing",
                        _ => "is not a text, a number or a list of those",
                    };
                    let error = Error::at(&path, format!("\"{}\" {cause}", names[column]));
                    error
                        .line(place)
                        .help("choose another column, or drop such rows with --skip-invalid")
                })
            });
            convert(Row { place, cells: cells.collect::<Result<_>>()?, word_places })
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
        columns: &[usize],
        mut convert: impl FnMut(Record) -> Result<T>,
    ) -> impl Iterator<Item = Result<T>> {
        let (mut has_rows, mut skipped, mut first_error) = (false, 0_u64, None);
        let mut next = move || {
            while let Some(record) = self.reader.next(columns, &mut ReadCounts::default())? {
                match record.and_then(&mut convert) {
                    Err(error) if self.corpus.reading.skip_invalid => {
                        skipped += 1;
                        first_error.get_or_insert(error);
                    }
                    row => {
                        has_rows = true;
                        return row.map(Some);
                    }
                }
            }
            self.corpus.sources[0].require_unchanged()?;
            let Some(error) = first_error.take() else { return Ok(None) };
            if !has_rows {
                return Err(error);
            }
            let (skipped, first) = (console::count(skipped), error.first_line());
            console::warn(format_args!("skipped {skipped} malformed row(s); the first is {first}"));
            Ok(None)
        };
        let mut has_ended = false;
        std::iter::from_fn(move || {
            let row = if has_ended { None } else { next().transpose() };
            has_ended = !matches!(row, Some(Ok(_)));
            row
        })
    }
}

fn open_reader(
    source: &Source,
    named: Option<SheetFormat>,
    reading: &Reading,
    expected: &Expected,
) -> Result<(Header, Box<dyn RecordReader>)> {
    if named.map_or(source.format == Format::Parquet, |format| format == SheetFormat::Parquet) {
        #[cfg(not(feature = "parquet"))]
        return Err(crate::source::no_parquet(&source.path));
        #[cfg(feature = "parquet")]
        {
            let parquet = crate::records::parquet::Parquet::open(source, Arc::default())?;
            let names = parquet.names();
            return Ok((Header::ordered(names.len(), names), Box::new(parquet)));
        }
    }
    let mut lines = Lines::new(&source.path, source.open(Arc::default())?, reading)?;
    let format = match named {
        Some(format) => format,
        None => find_format(source, &mut lines, reading, expected)?,
    };
    Ok(match format {
        SheetFormat::Text => (Header::ordered(1, vec!["text".into()]), Box::new(PlainLines(lines))),
        SheetFormat::Jsonl => {
            let names = jsonl::field_names(&mut lines)?;
            let reader = JsonLines::new(lines, names.clone());
            (Header { names, ..Header::default() }, Box::new(reader))
        }
        SheetFormat::Conll => {
            let (header, reader) = Conll::open(lines)?;
            (header, Box::new(reader))
        }
        _ => {
            let format = if format == SheetFormat::Csv { Format::Csv } else { Format::Tsv };
            let counts = &mut ReadCounts::default();
            let table =
                Table::open(lines, format, reading, counts, |first| layout(first, expected))?;
            let mut table = table.ok_or_else(|| empty(&source.path))?;
            let Layout { columns, ref names, .. } = table.layout;
            // In a single column of texts, a blank line is a text too.
            table.keeps_blank_rows = columns == 1 && expected.content == Content::Unlabelled;
            (Header::ordered(columns, names.clone()), Box::new(table))
        }
    })
}

/// A table's layout: that of its header or, if the columns are given by index, of its rows.
fn layout(first: &FirstLines, expected: &Expected) -> Result<Layout> {
    let min_columns = if expected.content == Content::Unlabelled { 1 } else { 2 };
    if let Some(layout) = first.header(&expected.names, |line| line.columns >= min_columns) {
        return Ok(layout);
    }
    let top = first.widest_row()?;
    if expected.has_indices {
        return first.without_header(min_columns - 1);
    }
    let cause = format!("has no header with a column that is looked for; it starts with: {top}");
    Err(Error::at(first.file.path(), cause).help(
        "name the columns with the flags that end in -column or, if there is no header, give \
         their indices from 0; a separator other than , ; and tab needs --delimiter",
    ))
}

/// By the extension and, where that allows both a table and CoNLL, by the first lines.
fn find_format(
    source: &Source,
    lines: &mut Lines,
    reading: &Reading,
    expected: &Expected,
) -> Result<SheetFormat> {
    match source.format {
        Format::Csv => return Ok(SheetFormat::Csv),
        Format::Jsonl => return Ok(SheetFormat::Jsonl),
        _ if source.is_named_conll => return Ok(SheetFormat::Conll),
        _ => {}
    }
    let first = lines.sample()?;
    let is_tabbed = first.iter().all(|line| line.trim().is_empty() || line.contains('\t'));
    let may_be_plain = expected.content == Content::Unlabelled
        && source.format == Format::Text
        && reading.delimiter.is_none();
    Ok(if conll::is_likely(&first, expected) {
        SheetFormat::Conll
    } else if may_be_plain && !is_tabbed {
        SheetFormat::Text
    } else if source.format == Format::Tsv || first.iter().any(|line| line.contains('\t')) {
        SheetFormat::Tsv
    } else {
        SheetFormat::Csv
    })
}
