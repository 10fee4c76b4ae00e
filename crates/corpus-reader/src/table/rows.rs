//! CSV and TSV as a sheet. Its header is the line with the most names that the caller expects.

use std::cmp::Reverse;

use toolkit::{Error, Result};

use super::layout::{self, Layout};
use super::{Table, header};
use crate::lines::Lines;
use crate::reading::Format;
use crate::sheet::{Cell, Content, Expected, Header, Opened, Row, Rows, empty};
use crate::{ReadCounts, Reading};

pub(crate) struct TableRows {
    table: Table,
    layout: Layout,
    /// In a single column of texts, a blank line is a text too.
    keeps_blank_rows: bool,
}

fn names(line: &[u8], delimiter: u8) -> Vec<String> {
    let cells = layout::cells(line, delimiter).into_iter();
    cells.map(|cell| String::from_utf8_lossy(&cell).trim().into()).collect()
}

fn find_header(first: &[&[u8]], table: &Table, expected: &Expected) -> Option<Layout> {
    let mut candidates = Vec::new();
    for (index, line) in first.iter().enumerate() {
        for delimiter in layout::delimiters(&table.reading) {
            let names = names(line, delimiter);
            let columns = names.len();
            let known = names.iter().filter(|name| expected.names.contains(&name.to_lowercase()));
            let known = known.count();
            let filled = names.iter().filter(|name| !name.is_empty()).count();
            if known == 0 {
                continue;
            }
            let delimiter = if columns == 1 { header::NO_DELIMITER } else { delimiter };
            let layout = Layout { header_lines: index + 1, delimiter, columns, text_column: 0 };
            // Below full rows, a name is a row's text or label.
            let may_be_header = if columns > 1 {
                header::full_rows_above(first, layout) < known.min(2)
            } else {
                let is_below_title = index == 2 && first[1].trim_ascii().is_empty();
                expected.content == Content::Unlabelled && (index == 0 || is_below_title)
            };
            if may_be_header {
                let widths = layout::widths(&first[index + 1..], delimiter, table.format);
                let fits =
                    2 * widths.iter().filter(|&&width| width == columns).count() >= widths.len();
                candidates.push(((fits, known, filled > 1, Reverse(index), filled), layout));
            }
        }
    }
    candidates.into_iter().max_by_key(|(merit, _)| *merit).map(|(_, layout)| layout)
}

fn find_layout(first: &[&[u8]], table: &Table, expected: &Expected) -> Result<Layout> {
    if let Some(layout) = find_header(first, table, expected) {
        return Ok(layout);
    }
    let delimiters = layout::delimiters(&table.reading);
    let top = header::widest_row(first, &table.lines, &delimiters)?;
    if expected.has_indices {
        // A second column shows that the delimiter is not the text's own punctuation.
        let last_needed = usize::from(expected.content != Content::Unlabelled);
        return layout::by_index(first, &table.lines, table.format, &delimiters, last_needed);
    }
    let cause = format!("has no header with a column that is looked for; it starts with: {top}");
    Err(Error::at(table.lines.path(), cause).help(
        "name the columns with the flags that end in -column or, if there is no header, give \
         their indices from 0; a separator other than , ; and tab needs --delimiter",
    ))
}

impl TableRows {
    pub(crate) fn open(
        lines: Lines,
        format: Format,
        reading: &Reading,
        expected: &Expected,
    ) -> Result<Opened> {
        let mut table = Table::new(lines, format, reading);
        let mut header = Header::default();
        let layout = table.find_layout(&mut ReadCounts::default(), |first, table| {
            let layout = find_layout(first, table, expected)?;
            if let Some(line) = first[..layout.header_lines].last() {
                header.names = names(line, layout.delimiter);
            }
            Ok(layout)
        })?;
        let layout = layout.ok_or_else(|| empty(table.lines.path()))?;
        header.width = Some(layout.columns);
        let keeps_blank_rows = layout.columns == 1 && expected.content == Content::Unlabelled;
        Ok((header, Box::new(Self { table, layout, keeps_blank_rows })))
    }

    /// `None` for a row of empty cells.
    fn row(&mut self, row: &[u8], number: u64, columns: &[usize]) -> Result<Option<Row>> {
        let Some(cells) = self.table.cells(row, self.layout, number)? else {
            let blank = || Row::new(number, vec![Cell::Text(String::new()); columns.len()]);
            return Ok(self.keeps_blank_rows.then(blank));
        };
        if columns.iter().any(|&column| column >= cells.len()) {
            let cause =
                format!("{} field(s) in a table of {} columns", cells.len(), self.layout.columns);
            return Err(self.table.malformed(number, &cause));
        }
        self.table.doubt_width(cells.len(), self.layout, number);
        let cell = |&column: &usize| Cell::Text(String::from_utf8_lossy(&cells[column]).into());
        Ok(Some(Row::new(number, columns.iter().map(cell).collect())))
    }
}

impl Rows for TableRows {
    fn next(&mut self, columns: &[usize]) -> Result<Option<Result<Row>>> {
        let mut counts = ReadCounts::default();
        while let Some((number, row)) = self.table.next_row(self.layout, &mut counts)? {
            if let Some(row) = row.and_then(|row| self.row(&row, number, columns)).transpose() {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}
