//! Finds a table's delimiter and text column from its first lines.

use toolkit::{Error, Result};

use super::fields::{self, Fields, MAX_FIELDS, Split};
use super::header;
use crate::Reading;
use crate::lines::Lines;
use crate::reading::Format;

/// How far down a header is looked for.
pub(super) const FIRST_LINES: usize = 100;
const DELIMITERS: [u8; 3] = *b",;\t";

#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// The header and the lines above it.
    pub(super) header_lines: usize,
    pub(super) delimiter: u8,
    pub(super) columns: usize,
    pub(super) text_column: usize,
}

/// The delimiters that a table may have.
pub(super) fn delimiters(reading: &Reading) -> Vec<u8> {
    reading.delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given as u8])
}

pub(super) fn cells(line: &[u8], delimiter: u8) -> Fields<'_> {
    match fields::quoted(line, delimiter) {
        Split::Fields(fields) => fields,
        Split::Open | Split::Malformed => fields::literal(line, delimiter),
    }
}

pub(super) fn find(
    first: &[&[u8]],
    file: &Lines,
    format: Format,
    reading: &Reading,
) -> Result<Layout> {
    let delimiters = delimiters(reading);
    match reading.text_column.parse() {
        Ok(index) => by_index(first, file, format, &delimiters, index),
        Err(_) => header::find(first, file, format, reading, &delimiters),
    }
}

/// The number of fields in each row that is not blank.
pub(super) fn widths(lines: &[&[u8]], delimiter: u8, format: Format) -> Vec<usize> {
    // The `csv` crate would keep a number for each field.
    if lines.iter().any(|line| line.len() > MAX_FIELDS && cells(line, delimiter).len() > MAX_FIELDS)
    {
        return vec![MAX_FIELDS + 1];
    }
    let text = lines.join(&b'\n');
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true).delimiter(delimiter).quoting(format == Format::Csv);
    let rows = reader.from_reader(&text[..]).into_byte_records().flatten();
    rows.filter(|row| !row.as_slice().trim_ascii().is_empty()).map(|row| row.len()).collect()
}

/// Without a header, the delimiter is the one that gives every row the same number of fields.
pub(super) fn by_index(
    first: &[&[u8]],
    file: &Lines,
    format: Format,
    delimiters: &[u8],
    text_column: usize,
) -> Result<Layout> {
    let mut text = first.join(&b'\n');
    text.push(b'\n');
    let widths = |delimiter: u8| {
        let mut widths = widths(first, delimiter, format);
        if first.len() == FIRST_LINES && widths.len() > 1 {
            widths.pop(); // It may be cut short.
        }
        widths
    };
    let fits = |&delimiter: &u8| {
        let widths = widths(delimiter);
        widths.iter().all(|&width| width > 1 && width == widths[0])
    };
    let fitting: Vec<u8> = delimiters.iter().copied().filter(fits).collect();
    let delimiter = match (delimiters, &fitting[..]) {
        (&[given], _) => given,
        _ if format == Format::Tsv => b'\t',
        // A delimiter that is always followed by a space may be the punctuation of one column.
        (_, &[only])
            if text_column > 0
                || text.windows(2).any(|pair| pair[0] == only && pair[1] != b' ') =>
        {
            only
        }
        (_, []) if delimiters.iter().all(|&d| widths(d).iter().all(|&width| width == 1)) => b',',
        _ => {
            return Err(Error::at(file.path(), "without a header, the delimiter is not clear")
                .help("give it with --delimiter; for a single column, --delimiter tab"));
        }
    };
    let columns = widths(delimiter).first().copied().unwrap_or(1);
    if text_column >= columns {
        let cause = format!("there is no column {text_column}: the first row has {columns}");
        return Err(
            Error::at(file.path(), cause).help("columns count from 0; check --delimiter too")
        );
    }
    Ok(Layout { header_lines: 0, delimiter, columns, text_column })
}
