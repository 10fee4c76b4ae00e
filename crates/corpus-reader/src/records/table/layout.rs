//! A table's layout, and the first lines from which it is found.

use toolkit::{Error, Result};

use super::fields::{self, MAX_FIELDS};
use crate::lines::Lines;
use crate::reading::Format;
use crate::records::is_same_name;

/// How far down a header is looked for.
pub(super) const FIRST_LINES: usize = 100;

pub(crate) struct Layout {
    /// The number of lines above the first row: the header and any titles.
    pub(crate) header_lines: usize,
    pub(crate) delimiter: u8,
    pub(crate) columns: usize,
    /// The header's names, trimmed. Empty if there is no header.
    pub(crate) names: Vec<String>,
}

impl Layout {
    /// The first column with this name, in any letter case.
    pub(crate) fn column(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|found| is_same_name(found, name))
    }
}

/// The start of a table, from its first line that is not blank.
pub(crate) struct FirstLines<'a> {
    pub(crate) lines: Vec<&'a [u8]>,
    pub(crate) file: &'a Lines,
    pub(crate) format: Format,
    /// The delimiters that the table may have.
    pub(crate) delimiters: Vec<u8>,
}

impl FirstLines<'_> {
    /// The number in the file of the line with this index.
    pub(super) fn number(&self, index: usize) -> u64 {
        self.file.number + 1 + index as u64
    }

    /// The cells of the line with this index, trimmed.
    pub(crate) fn cells(&self, index: usize, delimiter: u8) -> Vec<String> {
        let cells = fields::lenient(self.lines[index], delimiter).into_iter();
        cells.map(|cell| String::from_utf8_lossy(&cell).trim().into()).collect()
    }

    /// The number of cells in the line that are not empty.
    pub(crate) fn filled(&self, index: usize, delimiter: u8) -> usize {
        self.cells(index, delimiter).iter().filter(|cell| !cell.is_empty()).count()
    }

    /// The number of fields in each row that is not blank, from the line with the index `start`.
    pub(super) fn widths(&self, start: usize, delimiter: u8, quoting: bool) -> Vec<usize> {
        let lines = &self.lines[start..];
        let is_too_wide = |line: &&[u8]| {
            line.len() > MAX_FIELDS && fields::lenient(line, delimiter).len() > MAX_FIELDS
        };
        // The `csv` crate would keep a number for each field.
        if lines.iter().any(is_too_wide) {
            return vec![MAX_FIELDS + 1];
        }
        let text = lines.join(&b'\n');
        let mut reader = csv::ReaderBuilder::new();
        reader.has_headers(false).flexible(true);
        reader.delimiter(delimiter).quoting(quoting);
        let rows = reader.from_reader(&text[..]).into_byte_records().flatten();
        rows.filter(|row| !row.as_slice().trim_ascii().is_empty()).map(|row| row.len()).collect()
    }

    /// What may have been meant as the header, for a message. Fails if the lines are not text.
    pub(crate) fn widest_row(&self) -> Result<String> {
        for (index, line) in self.lines.iter().enumerate() {
            self.file.text(line, self.number(index))?;
        }
        // The first row of the width that most rows have, under the delimiter that gives the most such rows.
        let rows = self.delimiters.iter().flat_map(|&delimiter| {
            let rows =
                Vec::from_iter((0..self.lines.len().min(10)).map(|at| self.cells(at, delimiter)));
            let alike =
                |row: &Vec<String>| rows.iter().filter(|other| other.len() == row.len()).count();
            Vec::from_iter(
                rows.iter().map(|row| ((row.len() > 1, alike(row), row.len()), row.clone())),
            )
        });
        let (_, widest) = rows.rev().max_by_key(|(merit, _)| *merit).unwrap_or_default();
        let names = widest.iter().take(30).map(|cell| cell.chars().take(40).collect());
        Ok(names.collect::<Vec<String>>().join(", "))
    }

    /// The layout of a table that has no header, and at least the column `last_needed`. Its
    /// delimiter is the one that gives every row the same number of fields.
    pub(crate) fn without_header(&self, last_needed: usize) -> Result<Layout> {
        let widths = |delimiter: u8| {
            let mut widths = self.widths(0, delimiter, self.format == Format::Csv);
            if self.lines.len() == FIRST_LINES && widths.len() > 1 {
                widths.pop(); // The last row may be cut short.
            }
            widths
        };
        let fits = |&delimiter: &u8| {
            let widths = widths(delimiter);
            widths.iter().all(|&width| width > 1 && width == widths[0])
        };
        // A delimiter that is always followed by a space may be the punctuation of one column.
        let may_be_punctuation = |delimiter: u8| {
            let mut after = self.lines.iter().flat_map(|l| l.split(|&b| b == delimiter).skip(1));
            last_needed == 0 && after.all(|rest| rest.starts_with(b" "))
        };
        let fitting: Vec<u8> = self.delimiters.iter().copied().filter(fits).collect();
        let delimiter = match (&self.delimiters[..], &fitting[..]) {
            (&[given], _) => given,
            _ if self.format == Format::Tsv => b'\t',
            (_, &[only]) if !may_be_punctuation(only) => only,
            (all, []) if all.iter().all(|&d| widths(d).iter().all(|&width| width == 1)) => b',',
            _ => {
                let cause = "without a header, the delimiter is not clear";
                return Err(Error::at(self.file.path(), cause)
                    .help("give it with --delimiter; for a single column, --delimiter tab"));
            }
        };
        let columns = widths(delimiter).first().copied().unwrap_or(1);
        if last_needed >= columns {
            let cause = format!("there is no column {last_needed}: the first row has {columns}");
            let help = "columns count from 0; check --delimiter too";
            return Err(Error::at(self.file.path(), cause).help(help));
        }
        Ok(Layout { header_lines: 0, delimiter, columns, names: Vec::new() })
    }
}
