//! CSV and TSV.

mod fields;
mod header;
mod layout;

use toolkit::{Error, Result};

use self::fields::{Fields, MAX_FIELDS, Split};
use self::layout::FIRST_LINES;
pub(crate) use self::layout::{FirstLines, Layout};
use super::{NextRecord, Record, RecordReader, Value};
use crate::counts::Fate;
use crate::lines::{Lines, MAX_ROW_BYTES};
use crate::reading::Format;
use crate::{ReadCounts, Reading};

const DELIMITERS: [u8; 3] = *b",;\t";

pub(crate) struct Table {
    lines: Lines,
    pub(crate) layout: Layout,
    /// Whether a row that ends before a wanted column gives [`Value::Missing`], not an error.
    pub(crate) allows_short_rows: bool,
    /// Whether a blank row is a record of empty texts, and not skipped. Blank lines at the end of a
    /// table with several columns are skipped even so.
    pub(crate) keeps_blank_rows: bool,
    no_quoting: bool,
    /// Most TSV is written without quoting, so there a quote may be text.
    may_be_unquoted: bool,
    /// The header line, which concatenated files repeat. Empty for a single column.
    header: Vec<u8>,
    /// The first row whose quotes no writer needed, and whether any row has no quote at all.
    needless_quotes: Option<u64>,
    has_bare_row: bool,
    /// The warnings given so far. Each is given once a file.
    warnings: Vec<&'static str>,
}

impl Table {
    /// Lets `find_layout` look at the first lines, and skips the header. `None` for a blank file.
    pub(crate) fn open(
        mut lines: Lines,
        format: Format,
        reading: &Reading,
        counts: &mut ReadCounts,
        find_layout: impl FnOnce(&FirstLines) -> Result<Layout>,
    ) -> Result<Option<Self>> {
        while lines.peek(0)?.is_some_and(|line| line.trim_ascii().is_empty()) {
            lines.row()?;
            counts.record(Fate::Blank);
        }
        lines.read_ahead(FIRST_LINES)?;
        let first = FirstLines {
            lines: lines.ahead().take(FIRST_LINES).collect(),
            file: &lines,
            format,
            delimiters: reading.delimiter.map_or(DELIMITERS.into(), |given| vec![given as u8]),
        };
        if first.lines.is_empty() {
            return Ok(None);
        }
        let layout = find_layout(&first)?;
        if layout.columns > MAX_FIELDS {
            return Err(too_wide(&lines, first.number(layout.header_lines.saturating_sub(1))));
        }
        let mut header = None;
        for _ in 0..layout.header_lines {
            header = lines.row()?.filter(|_| layout.columns > 1);
            counts.record(Fate::Header);
        }
        Ok(Some(Self {
            allows_short_rows: false,
            keeps_blank_rows: false,
            no_quoting: reading.no_quoting,
            may_be_unquoted: layout.delimiter == b'\t'
                || (layout.columns == 1 && format == Format::Tsv),
            header: header.unwrap_or_default(),
            needless_quotes: None,
            has_bare_row: false,
            warnings: Vec::new(),
            lines,
            layout,
        }))
    }

    /// Whether the line repeats the header. In another order that is an error.
    fn is_header_again(&self, line: &[u8], number: u64) -> Result<bool> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        // The limit leaves room for quotes and spaces around each name.
        if self.header.is_empty() || line.len() >= self.header.len() + 4 * self.layout.columns {
            return Ok(false);
        }
        let [found, header] =
            [line, &self.header].map(|l| fields::lenient(l, self.layout.delimiter));
        let is_same = |a: &[u8], b: &[u8]| a.trim_ascii().eq_ignore_ascii_case(b.trim_ascii());
        let has_all = found.len() == header.len()
            && header.iter().all(|name| found.iter().any(|cell| is_same(cell, name)));
        if has_all && !found.iter().zip(&header).all(|(cell, name)| is_same(cell, name)) {
            let cause = "the header comes again, with its columns in another order";
            return Err(self.lines.error(number, cause).help("give the joined files one by one"));
        }
        Ok(has_all)
    }

    /// The row that starts with `line`, and goes on over later lines if a quote stays open. The
    /// inner error is a malformed row.
    fn whole_row(&mut self, line: Vec<u8>, number: u64) -> Result<Result<Vec<u8>>> {
        let Layout { delimiter, columns, .. } = self.layout;
        if self.no_quoting {
            return Ok(Ok(line));
        }
        self.warn_of_needless_quotes(&line, number);
        if !line.contains(&b'"') || !matches!(fields::quoted(&line, delimiter), Split::Open) {
            return Ok(Ok(line));
        }
        let row = self.spanning_row(&line)?;
        let later_lines = row.as_ref().map_or(0, |(_, lines)| *lines);
        let is_whole =
            |line: &[u8]| line.is_empty() || fields::literal(line, delimiter).len() == columns;
        let is_quote_text = self.may_be_unquoted
            && (columns > 1 || row.is_none())
            && is_whole(&line)
            && self.lines.ahead().take(later_lines).all(is_whole);
        if later_lines > 0 && self.may_be_unquoted {
            let warning = if is_quote_text {
                "a quote opens here and closes on a later line; as each line is a whole row, quotes are read as text"
            } else {
                "a quote opens here and closes on a later line; the lines are read as one quoted field, unless you give --no-quoting"
            };
            self.warn_once(number, warning);
        }
        if is_quote_text {
            return Ok(Ok(line));
        }
        self.lines.skip_rest_of_row(later_lines);
        let unclosed = || self.malformed(number, "a quote opens a field here and is not closed");
        Ok(row.map(|(row, _)| row).ok_or_else(unclosed))
    }

    /// Joins `first`, which has an open quote, with the lines ahead until that closes. Gives the
    /// row and the number of lines added, or `None` if the quote is never closed properly.
    fn spanning_row(&mut self, first: &[u8]) -> Result<Option<(Vec<u8>, usize)>> {
        let (mut row, mut added) = (first.to_vec(), 0);
        while row.len() + added * size_of::<Vec<u8>>() < MAX_ROW_BYTES
            && let Some(line) = self.lines.peek(added)?
        {
            row.push(b'\n');
            row.extend_from_slice(line);
            added += 1;
            if fields::closing_quote(line).is_some() {
                match fields::quoted(&row, self.layout.delimiter) {
                    Split::Fields(_) => return Ok(Some((row, added))),
                    Split::Open => {}
                    Split::Malformed => break,
                }
            }
        }
        Ok(None)
    }

    /// Writers of TSV quote every field, or those that need it. Any other quotes around a field
    /// are probably part of its text.
    fn warn_of_needless_quotes(&mut self, line: &[u8], number: u64) {
        if !self.may_be_unquoted {
            return;
        }
        if !line.contains(&b'"') {
            self.has_bare_row |= !line.trim_ascii().is_empty();
        } else if self.needless_quotes.is_none() {
            // Excel also quotes a field with a comma.
            let is_needless = |field: &[u8]| match field {
                [b'"', inside @ .., b'"'] => {
                    !inside.is_empty() && !inside.iter().any(|byte| b"\",".contains(byte))
                }
                _ => false,
            };
            let fields = fields::literal(line, self.layout.delimiter);
            self.needless_quotes = fields.iter().any(|field| is_needless(field)).then_some(number);
        }
        if let Some(line) = self.needless_quotes.filter(|_| self.has_bare_row) {
            self.warn_once(line, "the quotation marks around a field are dropped, though other rows have none; if they are text, give --no-quoting");
        }
    }

    fn split<'a>(&self, row: &'a [u8], number: u64) -> Result<Fields<'a>> {
        let Layout { delimiter, columns, .. } = self.layout;
        self.lines.text(row, number)?;
        let cells = match fields::quoted(row, delimiter) {
            _ if self.no_quoting => fields::literal(row, delimiter),
            Split::Fields(cells) if cells.len() >= columns || !self.may_be_unquoted => cells,
            _ if self.may_be_unquoted || columns == 1 => fields::literal(row, delimiter),
            _ => return Err(self.malformed(number, "text follows a closing quote")),
        };
        if cells.len() > MAX_FIELDS {
            return Err(too_wide(&self.lines, number));
        }
        Ok(cells)
    }

    /// `None` for a row of empty cells that is skipped.
    fn record(&mut self, row: &[u8], number: u64, columns: &[usize]) -> Result<Option<Record>> {
        let cells = self.split(row, number)?;
        let (found, width) = (cells.len(), self.layout.columns);
        let Some(last_filled) = cells.iter().rposition(|cell| !cell.trim_ascii().is_empty()) else {
            let blank = || Record::new(number, columns.iter().map(|_| Value::NULL).collect());
            return Ok(self.keeps_blank_rows.then(blank));
        };
        if last_filled >= width {
            let cause = format!("{found} fields in a table of {width} columns");
            return Err(self.malformed(number, &cause));
        }
        let needed = columns.iter().max().map_or(0, |last| last + 1);
        if found < needed && !self.allows_short_rows {
            let cause = format!("too few columns: {found} of {}", needed.max(width));
            return Err(self.lines.error(number, cause).help(format!(
                "the row has only {found} field(s); check --delimiter and the columns, whose \
                 indices count from 0, or drop such rows with --skip-invalid"
            )));
        }
        if found != width {
            self.warn_once(number, "this row has another number of fields than the first; if an unquoted delimiter or line break is why, text is lost");
        }
        let value = |&column: &usize| match cells.get(column).map(|cell| str::from_utf8(cell)) {
            Some(text) => Value::Text(text.expect("`split` checked the row").into()),
            None => Value::Missing,
        };
        Ok(Some(Record::new(number, columns.iter().map(value).collect())))
    }

    fn warn_once(&mut self, number: u64, warning: &'static str) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
            self.lines.warn(number, warning);
        }
    }

    fn malformed(&self, number: u64, cause: &str) -> Error {
        self.lines.error(number, cause).help(
            "a field that holds the delimiter or a quote must be quoted, with its own quotes \
             doubled; --skip-invalid drops such rows",
        )
    }
}

fn too_wide(lines: &Lines, number: u64) -> Error {
    let limit = toolkit::console::count(MAX_FIELDS);
    let error = lines.error(number, format!("a row has more than the limit of {limit} fields"));
    error.help("check --delimiter, and that the file is a table")
}

impl RecordReader for Table {
    fn next(&mut self, columns: &[usize], counts: &mut ReadCounts) -> Result<NextRecord> {
        while let Some(line) = self.lines.row()? {
            let number = self.lines.number;
            if self.is_header_again(&line, number)? {
                counts.record(Fate::Header);
                continue;
            }
            let may_be_padding =
                self.keeps_blank_rows && self.layout.columns > 1 && line.is_empty();
            if may_be_padding && !self.lines.has_more_text()? {
                break;
            }
            let row = self.whole_row(line, number)?;
            match row.and_then(|row| self.record(&row, number, columns)).transpose() {
                None => counts.record(Fate::Blank),
                record => return Ok(record),
            }
        }
        Ok(None)
    }

    fn keep_whole_rows(&mut self) {
        self.allows_short_rows = true;
    }
}
