//! Finds the header among a table's first lines. Titles and rows of data can hold the text column's
//! name too.

use toolkit::{Error, Result};

use super::layout::{Layout, cells, widths};
use crate::Reading;
use crate::lines::Lines;
use crate::reading::Format;

/// Text never holds a NUL, so with this delimiter a row is one field.
pub(super) const NO_DELIMITER: u8 = 0;

pub(super) fn find(
    first: &[&[u8]],
    file: &Lines,
    format: Format,
    reading: &Reading,
    delimiters: &[u8],
) -> Result<Layout> {
    let first_number = file.number + 1 - first.len() as u64;
    let number = |layout: Layout| first_number + layout.header_lines as u64 - 1;
    let found = first.iter().enumerate().map(|(at, line)| readings(line, at, reading, delimiters));
    let mut found = found.filter(|layouts| !layouts.is_empty());
    if let Some(mut layouts) = found.next() {
        let top = layouts[0];
        match found.find(|later| may_be_title_above(first, format, top, later[0])) {
            Some(later) if is_surely_title_above(first, top, later[0]) => {
                let doubt =
                    "this line is taken as a title, since a later one looks like the header";
                file.warn(number(top), doubt);
                layouts = later;
            }
            Some(later) => file.warn(
                number(later[0]),
                "this line looks like a header, but is read as a row, since an earlier one names \
                 the column; delete that one if it is a title",
            ),
            None => {}
        }
        let &[layout] = &layouts[..] else {
            let cause = format!("the header names \"{}\" more than once", reading.text_column);
            return Err(file.error(number(layouts[0]), cause).help("rename one of the columns"));
        };
        let full_rows = full_rows_above(first, layout);
        let names = filled(first[layout.header_lines - 1], layout.delimiter);
        let starts_with_id = names.first().is_some_and(|cell| cell.iter().all(u8::is_ascii_digit));
        let is_data = layout.columns > 1 && (full_rows > 1 || (full_rows == 1 && starts_with_id));
        if !is_data {
            if full_rows > 0 {
                let doubt = "this line is taken as the header, though a full row is above it";
                file.warn(number(layout), doubt);
            }
            return Ok(layout);
        }
    }
    let names = widest_row(first, file, delimiters)?;
    let cause = format!("no column is named \"{}\"; the columns are: {names}", reading.text_column);
    Err(Error::at(file.path(), cause).help(
        "choose one with --text-column NAME, or by its index from 0 if there is no header; \
               a separator other than , ; and tab needs --delimiter",
    ))
}

/// What may have been meant as the header, for a message. Fails if the lines are not text.
pub(super) fn widest_row(first: &[&[u8]], file: &Lines, delimiters: &[u8]) -> Result<String> {
    let first_number = file.number + 1 - first.len() as u64;
    for (line, number) in first.iter().zip(first_number..) {
        file.text(line, number)?;
    }
    let rows = first.iter().take(10).flat_map(|line| delimiters.iter().map(|&d| cells(line, d)));
    let widest = rows.rev().max_by_key(Vec::len).unwrap_or_default();
    let names =
        widest.iter().take(30).map(|cell| String::from_utf8_lossy(cell).chars().take(40).collect());
    Ok(names.collect::<Vec<String>>().join(", "))
}

/// The ways in which the line with this index names the text column.
fn readings(line: &[u8], index: usize, reading: &Reading, delimiters: &[u8]) -> Vec<Layout> {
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
    // Trimming takes the tab from beside a name, as if the line had one column.
    if layouts.iter().any(|layout| layout.columns > 1) {
        layouts.retain(|layout| layout.columns > 1);
    }
    layouts.dedup_by_key(|layout| (layout.delimiter, layout.text_column));
    layouts
}

/// A line's cells that are not empty, trimmed.
fn filled(line: &[u8], delimiter: u8) -> Vec<Vec<u8>> {
    let cells = cells(line, delimiter).into_iter().map(|cell| cell.trim_ascii().to_vec());
    cells.filter(|cell| !cell.is_empty()).collect()
}

/// Whether `title` may only happen to start with the column's name: `next` says more, no whole row
/// lies between them, and nine in ten rows below have its width.
fn may_be_title_above(first: &[&[u8]], format: Format, title: Layout, next: Layout) -> bool {
    let [above, names] = [title, next].map(|at| filled(first[at.header_lines - 1], at.delimiter));
    let between = &first[title.header_lines..next.header_lines - 1];
    let fits = || {
        let widths = widths(&first[next.header_lines..], next.delimiter, format);
        let misfits = widths.iter().filter(|&&width| width != next.columns).count();
        !widths.is_empty() && misfits * 10 <= widths.len()
    };
    title.text_column == 0
        && [NO_DELIMITER, next.delimiter].contains(&title.delimiter)
        && (next.columns > title.columns || (above.len() == 1 && names.len() > 1))
        && between.iter().all(|line| filled(line, next.delimiter).len() < next.columns)
        && fits()
}

/// Under a lone name, `next` could also be a sentence with commas.
fn is_surely_title_above(first: &[&[u8]], title: Layout, next: Layout) -> bool {
    let is_name =
        |cell: &Vec<u8>| cell.split(|&byte| byte == b' ').count() <= 3 && !cell.ends_with(b".");
    title.columns > 1 || filled(first[next.header_lines - 1], next.delimiter).iter().all(is_name)
}

/// How many rows run up to the header without an empty cell. pandas leaves its index unnamed.
pub(super) fn full_rows_above(first: &[&[u8]], header: Layout) -> usize {
    let is_full = |line: &&&[u8]| {
        let cells = cells(line, header.delimiter);
        let unnamed = usize::from(header.columns > 2);
        cells.len() == header.columns
            && cells.iter().skip(unnamed).all(|cell| !cell.trim_ascii().is_empty())
    };
    first[..header.header_lines - 1].iter().rev().take_while(is_full).count()
}
