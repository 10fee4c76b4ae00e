//! Finds a table's header, delimiter and text column from its first lines.

use toolkit::{Error, Result};

use super::fields::{self, Fields, Split};
use crate::Reading;
use crate::lines::Lines;
use crate::source::Format;

/// How far down a header is looked for.
pub(super) const FIRST_LINES: usize = 100;
const DELIMITERS: [u8; 3] = *b",;\t";
/// Text never holds a NUL, so with this delimiter a row is one field.
const NO_DELIMITER: u8 = 0;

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
        Err(_) => by_name(first, file, reading, &delimiters),
    }
}

/// The ways in which the line with this index names the text column.
fn headers(line: &[u8], index: usize, reading: &Reading, delimiters: &[u8]) -> Vec<Layout> {
    let layouts = delimiters.iter().flat_map(|&delimiter| {
        let cells = cells(line, delimiter);
        let columns = cells.len();
        // Under a lone header a comma is text: whoever saved it had no reason to quote one.
        let delimiter = if columns == 1 { NO_DELIMITER } else { delimiter };
        let named = cells
            .into_iter()
            .enumerate()
            .filter(|(_, cell)| reading.names_text_column(&String::from_utf8_lossy(cell)));
        named.map(move |(text_column, _)| Layout {
            header_lines: index + 1,
            delimiter,
            columns,
            text_column,
        })
    });
    let mut layouts: Vec<Layout> = layouts.collect();
    layouts.dedup_by_key(|layout| (layout.delimiter, layout.text_column));
    layouts
}

/// Whether `title` only happens to start with the column's name, and `next` is the header. The
/// name also occurs in rows of data, so everything about `next` must fit.
fn is_title_above(first: &[&[u8]], title: Layout, next: Layout) -> bool {
    let filled = |line: &[u8], delimiter| {
        let cells = cells(line, delimiter).into_iter().map(|cell| cell.trim_ascii().to_vec());
        Vec::from_iter(cells.filter(|cell| !cell.is_empty()))
    };
    let Some(between) = first.get(title.header_lines..next.header_lines - 1) else { return false };
    let [above, names] = [title, next].map(|at| filled(first[at.header_lines - 1], at.delimiter));
    let is_name =
        |cell: &Vec<u8>| cell.split(|&byte| byte == b' ').count() <= 3 && !cell.ends_with(b".");
    let mut rows = first[next.header_lines..].iter().filter(|line| !line.trim_ascii().is_empty());
    let fits = |line: &&[u8]| {
        matches!(fields::quoted(line, next.delimiter), Split::Open)
            || cells(line, next.delimiter).len() == next.columns
    };
    title.text_column == 0
        && [NO_DELIMITER, next.delimiter].contains(&title.delimiter)
        && (above.len() == 1 || next.columns > title.columns)
        && names.len() > above.len()
        && names.iter().all(is_name)
        && between.iter().all(|line| filled(line, next.delimiter).len() <= 1)
        && rows.next().is_some_and(fits)
}

fn by_name(first: &[&[u8]], file: &Lines, reading: &Reading, delimiters: &[u8]) -> Result<Layout> {
    let first_number = file.number + 1 - first.len() as u64;
    let mut headers = first
        .iter()
        .enumerate()
        .flat_map(|(index, line)| headers(line, index, reading, delimiters))
        .peekable();
    if let Some(mut layout) = headers.next() {
        if let Some(next) = headers.next_if(|&next| is_title_above(first, layout, next)) {
            let title = first_number + layout.header_lines as u64 - 1;
            file.warn(
                title,
                "this line is taken as a title, since a later one looks like the header",
            );
            layout = next;
        }
        let (above, number) =
            (&first[..layout.header_lines - 1], first_number + layout.header_lines as u64 - 1);
        if headers.next().is_some_and(|next| next.header_lines == layout.header_lines) {
            let cause = format!("the header names \"{}\" more than once", reading.text_column);
            return Err(file.error(number, cause).help("rename one of the columns"));
        }
        let is_full_row = |line: &&&[u8]| {
            let cells = cells(line, layout.delimiter);
            cells.len() > 1
                && cells.len() == layout.columns
                && cells.iter().all(|cell| !cell.trim_ascii().is_empty())
        };
        match above.iter().rev().take_while(is_full_row).count() {
            0 => return Ok(layout),
            1 => {
                file.warn(
                    number,
                    "this line is taken as the header, though a full row is above it",
                );
                return Ok(layout);
            }
            // It is a row of data, one of whose cells happens to be the name.
            _ => {}
        }
    }
    for (line, number) in first.iter().zip(first_number..) {
        file.text(line, number)?;
    }
    let rows = first.iter().take(10).flat_map(|line| delimiters.iter().map(|&d| cells(line, d)));
    let widest = rows.rev().max_by_key(Vec::len).unwrap_or_default();
    let names =
        widest.iter().take(30).map(|cell| String::from_utf8_lossy(cell).chars().take(40).collect());
    let names = names.collect::<Vec<String>>().join(", ");
    let cause = format!("no column is named \"{}\"; the columns are: {names}", reading.text_column);
    Err(Error::at(file.path(), cause).help(
        "choose one with --text-column NAME, or by its index from 0 if there is no header; \
               a separator other than , ; and tab needs --delimiter",
    ))
}

/// Without a header, the delimiter is the one that gives every row the same number of fields.
fn by_index(
    first: &[&[u8]],
    file: &Lines,
    format: Format,
    delimiters: &[u8],
    text_column: usize,
) -> Result<Layout> {
    let mut text = first.join(&b'\n');
    text.push(b'\n');
    let widths = |delimiter: u8| {
        let mut reader = csv::ReaderBuilder::new();
        reader
            .has_headers(false)
            .flexible(true)
            .delimiter(delimiter)
            .quoting(format == Format::Csv);
        let rows = reader.from_reader(&text[..]).into_byte_records().flatten();
        let rows = rows.filter(|row| !row.as_slice().trim_ascii().is_empty());
        let mut widths: Vec<usize> = rows.map(|row| row.len()).collect();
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
        return Err(Error::at(file.path(), cause).help("--text-column counts from 0"));
    }
    Ok(Layout { header_lines: 0, delimiter, columns, text_column })
}
