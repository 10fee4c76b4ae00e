//! The flags for a file of rows, and finding its format and its header.

use std::sync::Arc;

use clap::{Args, ValueEnum};
use toolkit::{Error, Result};

use super::Skipping;
use crate::lines::Lines;
use crate::reading::{Format, Unit, delimiter, encoding};
use crate::records::conll::{self, Conll};
use crate::records::fasttext::{FastText, LABEL_MARKER};
use crate::records::jsonl::{self, JsonLines};
use crate::records::plain::PlainLines;
use crate::records::table::{FirstLines, Layout, Table};
use crate::records::{Content, Expected, Header, RecordReader, empty};
use crate::source::Source;
use crate::{ReadCounts, Reading};

/// How to read a file of rows.
#[derive(Args, Clone)]
#[command(next_help_heading = "Reading")]
pub struct RowReading {
    /// What the files are, whatever they are called [default: by their extensions]
    #[arg(long, value_enum, value_name = "FORMAT")]
    input_format: Option<RowFormat>,

    /// The worksheet of an .xlsx file [default: the only one with data]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,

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
        let encoding = encoding.clone();
        Self { input_format: None, sheet: None, delimiter, no_quoting, encoding, skip_invalid }
    }
}

impl RowReading {
    /// For a folder of documents, in which each file of plain text is one. `text_column` is that of its tables.
    pub fn for_documents(&self, text_column: Option<&str>) -> Reading {
        let Self { delimiter, no_quoting, ref encoding, skip_invalid, .. } = *self;
        let (encoding, usual) = (encoding.clone(), Reading::default());
        let text_column = text_column.map_or(usual.text_column, Into::into);
        Reading {
            input_format: None,
            text_column,
            delimiter,
            no_quoting,
            document: Unit::File,
            encoding,
            skip_invalid,
        }
    }

    /// For rows that turn out to be malformed only once the whole file is read.
    pub fn skipping(&self) -> Skipping {
        Skipping { is_on: self.skip_invalid, ..Skipping::default() }
    }
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum RowFormat {
    /// A text on each line
    Text,
    /// A table with commas or semicolons
    Csv,
    /// A table with tabs
    Tsv,
    /// A JSON object on each line, or one array of them
    Jsonl,
    /// A Parquet table
    Parquet,
    /// An Excel workbook
    Xlsx,
    /// A word on each line and a blank line after each sentence, as in CoNLL-U
    #[value(alias = "conllu")]
    Conll,
    /// Labels that start with __label__, and then the text
    Fasttext,
}

/// The formats that are refused by name: each one's extensions, what it is, and the way on.
const OTHER_FORMATS: [(&[&str], &str, &str); 5] = [
    (
        &["xls", "xlsb", "ods", "numbers"],
        "a spreadsheet that is not .xlsx",
        "save it as .xlsx or CSV",
    ),
    (&["ann"], "brat's standoff format", "convert it with brat's anntoconll.py"),
    (&["spacy"], "a DocBin of spaCy", "write each text and its entities' offsets as JSON Lines"),
    (&["arff"], "Weka's ARFF", "save it as CSV"),
    (&["xml", "xmi"], "XML", "export it as CSV, JSON Lines or CoNLL"),
];

type Opened = (Header, Box<dyn RecordReader>);

pub(super) fn reader(
    source: &Source,
    is_pipe: bool,
    flags: &RowReading,
    expected: &Expected,
) -> Result<Opened> {
    let named =
        flags.input_format.map_or_else(|| format_by_name(source), |format| Ok(Some(format)))?;
    if is_pipe && matches!(named, Some(RowFormat::Parquet | RowFormat::Xlsx)) {
        return Err(Error::at(&source.path, "is a pipe, and this format is read from its end")
            .help("save it to a file"));
    }
    let reading = Reading {
        delimiter: flags.delimiter,
        no_quoting: flags.no_quoting,
        encoding: flags.encoding.clone(),
        ..Reading::default()
    };
    let mut lines = match named {
        Some(RowFormat::Parquet) => return parquet(source),
        Some(RowFormat::Xlsx) => {
            let reading = Reading { delimiter: Some(','), ..Reading::default() };
            return table(
                worksheet(source, flags.sheet.as_deref())?,
                Format::Csv,
                &reading,
                expected,
            );
        }
        _ if is_pipe => Lines::new(&source.path, source.open_pipe()?, &reading)?,
        _ => Lines::new(&source.path, source.open(Arc::default())?, &reading)?,
    };
    let format = match named {
        Some(format) => format,
        // What has arrived of a pipe is too little to guess by.
        None if is_pipe && source.format == Format::Tsv => RowFormat::Tsv,
        None if is_pipe => RowFormat::Text,
        None => format_by_content(source, &mut lines, &reading, expected)?,
    };
    lines.is_live = is_pipe && format != RowFormat::Conll;
    Ok(match format {
        RowFormat::Text => (Header::ordered(1, vec!["text".into()]), Box::new(PlainLines(lines))),
        RowFormat::Fasttext => (FastText::header(), Box::new(FastText(lines))),
        RowFormat::Jsonl => {
            let mut lines = jsonl::with_array_as_lines(lines)?;
            let names = jsonl::field_names(&mut lines)?;
            let reader = JsonLines::new(lines, names.clone());
            (Header { names, ..Header::default() }, Box::new(reader))
        }
        RowFormat::Conll => {
            let (header, reader) = Conll::open(lines)?;
            (header, Box::new(reader))
        }
        RowFormat::Csv => table(lines, Format::Csv, &reading, expected)?,
        _ => table(lines, Format::Tsv, &reading, expected)?,
    })
}

#[cfg(feature = "parquet")]
fn parquet(source: &Source) -> Result<Opened> {
    let parquet = crate::records::parquet::Parquet::open(source, Arc::default())?;
    let names = parquet.names();
    let header =
        Header { class_names: parquet.class_names(), ..Header::ordered(names.len(), names) };
    Ok((header, Box::new(parquet)))
}

#[cfg(not(feature = "parquet"))]
fn parquet(source: &Source) -> Result<Opened> {
    Err(crate::source::no_parquet(&source.path))
}

#[cfg(feature = "xlsx")]
fn worksheet(source: &Source, sheet: Option<&str>) -> Result<Lines> {
    crate::records::xlsx::open(&source.path, sheet)
}

#[cfg(not(feature = "xlsx"))]
fn worksheet(source: &Source, _: Option<&str>) -> Result<Lines> {
    Err(Error::at(&source.path, "this build does not read .xlsx")
        .help("build with `--features xlsx`"))
}

fn table(lines: Lines, format: Format, reading: &Reading, expected: &Expected) -> Result<Opened> {
    let error = empty(lines.path());
    let counts = &mut ReadCounts::default();
    let mut table = Table::open(lines, format, reading, counts, |first| layout(first, expected))?
        .ok_or(error)?;
    // A prediction for each row, blank ones too, lines up with the input.
    table.keeps_blank_rows = expected.content == Content::Unlabelled;
    Ok((Header::ordered(table.layout.columns, table.layout.names.clone()), Box::new(table)))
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

/// `None` if the extension allows several formats.
fn format_by_name(source: &Source) -> Result<Option<RowFormat>> {
    let extension = source.extension.as_str();
    if let Some((_, what, help)) = OTHER_FORMATS.iter().find(|(ends, ..)| ends.contains(&extension))
    {
        return Err(Error::at(&source.path, format!("is {what}, which is not read")).help(*help));
    }
    let is_conll = ["conll", "iob", "bio"].iter().any(|start| extension.starts_with(start));
    Ok(match source.format {
        Format::Csv => Some(RowFormat::Csv),
        Format::Jsonl => Some(RowFormat::Jsonl),
        Format::Parquet => Some(RowFormat::Parquet),
        _ if ["xlsx", "xlsm"].contains(&extension) => Some(RowFormat::Xlsx),
        _ => is_conll.then_some(RowFormat::Conll),
    })
}

fn format_by_content(
    source: &Source,
    lines: &mut Lines,
    reading: &Reading,
    expected: &Expected,
) -> Result<RowFormat> {
    let first = lines.sample()?;
    let mut filled = first.iter().filter(|line| !line.trim().is_empty());
    let is_tabbed = filled.clone().all(|line| line.contains('\t'));
    let top = filled.next().map_or("", |line| line);
    if top.starts_with("#FORMAT=WebAnno") {
        return Err(Error::at(
            &source.path,
            "is the TSV of WebAnno and INCEpTION, which is not read",
        )
        .help("export it as CoNLL 2002 or CoNLL-U"));
    }
    let may_be_plain = expected.content == Content::Unlabelled
        && source.format == Format::Text
        && reading.delimiter.is_none();
    Ok(if top.starts_with(LABEL_MARKER) && !(is_tabbed && expected.has_indices) {
        RowFormat::Fasttext
    } else if conll::is_likely(&first, expected) {
        RowFormat::Conll
    } else if may_be_plain && !is_tabbed {
        RowFormat::Text
    } else if source.format == Format::Tsv || first.iter().any(|line| line.contains('\t')) {
        RowFormat::Tsv
    } else {
        RowFormat::Csv
    })
}
