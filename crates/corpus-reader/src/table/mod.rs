//! CSV and TSV: a document is one row's text cell.

mod fields;
mod header;
mod layout;
pub(crate) mod pair_columns;
pub(crate) mod pairs;
pub(crate) mod rows;

use std::collections::VecDeque;

use toolkit::{Error, Result};

use self::fields::{Fields, MAX_FIELDS, Split};
use self::layout::{FIRST_LINES, Layout};
use crate::assembler::{Assembler, Records};
use crate::counts::Fate;
use crate::lines::{Lines, MAX_ROW_BYTES};
use crate::reading::Format;
use crate::{ReadCounts, Reading};

pub(crate) struct Table {
    lines: Lines,
    format: Format,
    reading: Reading,
    layout: Option<Layout>,
    /// Lines that were looked at and not yet used.
    ahead: VecDeque<Vec<u8>>,
    /// The header's names, which joined files repeat.
    header: Vec<Vec<u8>>,
    /// No longer line can repeat them.
    header_bytes: usize,
    /// The first row whose quotes no writer needed, and whether any row has no quote at all.
    needless_quotes: Option<u64>,
    has_bare_row: bool,
    /// Each kind of doubt is voiced once a file.
    doubts: Vec<&'static str>,
}

impl Table {
    pub(crate) fn new(lines: Lines, format: Format, reading: &Reading) -> Self {
        Self {
            lines,
            format,
            reading: reading.clone(),
            layout: None,
            ahead: VecDeque::new(),
            header: Vec::new(),
            header_bytes: 0,
            needless_quotes: None,
            has_bare_row: false,
            doubts: Vec::new(),
        }
    }

    pub(crate) fn without_quoting(mut self) -> Self {
        self.reading.no_quoting = true;
        self
    }

    /// Reads on until `ahead[index]` exists. False at the end of the file.
    fn look_ahead(&mut self, index: usize) -> Result<bool> {
        while self.ahead.len() <= index {
            let Some(line) = self.lines.row()? else { return Ok(false) };
            self.ahead.push_back(line);
        }
        Ok(true)
    }

    /// Lets `find` look at the first lines, and passes the header. `None` for a blank file.
    fn find_layout(
        &mut self,
        counts: &mut ReadCounts,
        find: impl FnOnce(&[&[u8]], &Self) -> Result<Layout>,
    ) -> Result<Option<Layout>> {
        while self.look_ahead(0)? && self.ahead[0].trim_ascii().is_empty() {
            self.ahead.pop_front();
            counts.record(Fate::Blank);
        }
        let mut bytes = 0;
        while self.ahead.len() < FIRST_LINES
            && bytes < 1 << 20
            && self.look_ahead(self.ahead.len())?
        {
            bytes += self.ahead.back().map_or(0, Vec::len);
        }
        if self.ahead.is_empty() {
            return Ok(None);
        }
        let first: Vec<&[u8]> = self.ahead.iter().map(Vec::as_slice).collect();
        let layout = find(&first, self)?;
        if layout.columns > MAX_FIELDS {
            let first_number = self.lines.number + 1 - first.len() as u64;
            return Err(self.too_wide(first_number + layout.header_lines.saturating_sub(1) as u64));
        }
        let header = first[..layout.header_lines].last().filter(|_| layout.columns > 1);
        self.header = header.map(|line| names(line, layout)).unwrap_or_default();
        // With room for quotes and spaces around each name.
        self.header_bytes = header.map_or(0, |line| line.len() + 4 * layout.columns);
        self.ahead.drain(..layout.header_lines).for_each(|_| counts.record(Fate::Header));
        Ok(Some(layout))
    }

    /// The row that starts with an open quote on the first line ahead, and how many lines it has.
    /// `None` if the quote is never closed properly.
    fn spanning_row(&mut self, delimiter: u8) -> Result<Option<(Vec<u8>, usize)>> {
        let (mut row, mut lines) = (self.ahead[0].clone(), 1);
        while row.len() + lines * size_of::<Vec<u8>>() < MAX_ROW_BYTES && self.look_ahead(lines)? {
            let line = &self.ahead[lines];
            row.push(b'\n');
            row.extend_from_slice(line);
            lines += 1;
            if fields::closing_quote(line).is_some() {
                match fields::quoted(&row, delimiter) {
                    Split::Fields(_) => return Ok(Some((row, lines))),
                    Split::Open => {}
                    Split::Malformed => break,
                }
            }
        }
        Ok(None)
    }

    /// Takes the next row's lines. The inner error is for a row that `--skip-invalid` may drop.
    fn take_row(&mut self, layout: Layout, number: u64) -> Result<Result<Vec<u8>>> {
        if self.reading.no_quoting {
            return Ok(Ok(self.ahead.pop_front().unwrap_or_default()));
        }
        self.doubt_quotes(layout, number);
        if let Split::Open = fields::quoted(&self.ahead[0], layout.delimiter) {
            let row = self.spanning_row(layout.delimiter)?;
            // Most TSV has no quoting: there, lines that are each a whole row are read as such.
            let is_whole = |line: &Vec<u8>| {
                line.is_empty() || fields::literal(line, layout.delimiter).len() == layout.columns
            };
            let span = row.as_ref().map_or(1, |(_, lines)| *lines);
            let unquoted = self.may_be_unquoted(layout)
                && (layout.columns > 1 || row.is_none())
                && self.ahead.iter().take(span).all(is_whole);
            if span > 1 && self.may_be_unquoted(layout) {
                let doubt = if unquoted {
                    "a quote opens here and closes on a later line; as each line is a whole row, quotes are read as text"
                } else {
                    "a quote opens here and closes on a later line; the lines are read as one quoted field, unless you give --no-quoting"
                };
                self.doubt(number, doubt);
            }
            if !unquoted {
                self.ahead.drain(..span);
                return Ok(row.map(|(row, _)| row).ok_or_else(|| {
                    self.malformed(number, "a quote opens a field here and is not closed")
                }));
            }
        }
        Ok(Ok(self.ahead.pop_front().unwrap_or_default()))
    }

    /// Writers of TSV quote every field, or those that need it. Other quotes around the first line
    /// ahead's fields are probably part of their text.
    fn doubt_quotes(&mut self, layout: Layout, number: u64) {
        if !self.may_be_unquoted(layout) {
            return;
        }
        let line = &self.ahead[0];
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
            let has_any =
                fields::literal(line, layout.delimiter).iter().any(|field| is_needless(field));
            self.needless_quotes = has_any.then_some(number);
        }
        if let Some(line) = self.needless_quotes.filter(|_| self.has_bare_row) {
            self.doubt(line, "the quotation marks around a field are dropped, though other rows have none; if they are text, give --no-quoting");
        }
    }

    /// Whether the first line ahead repeats the header. In another order that is an error.
    fn is_header_again(&self, layout: Layout, number: u64) -> Result<bool> {
        let line = self.ahead[0].strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.ahead[0]);
        if line.len() >= self.header_bytes {
            return Ok(false);
        }
        let (found, header) = (names(line, layout), &self.header);
        let has_all = found.len() == header.len() && header.iter().all(|name| found.contains(name));
        if has_all && found != *header {
            let cause = "the header comes again, with its columns in another order";
            return Err(self.lines.error(number, cause).help("give the joined files one by one"));
        }
        Ok(has_all)
    }

    /// The next row and its line's number, or `None` at the end of the file.
    fn next_row(
        &mut self,
        layout: Layout,
        counts: &mut ReadCounts,
    ) -> Result<Option<(u64, Result<Vec<u8>>)>> {
        while self.look_ahead(0)? {
            let number = self.lines.number + 1 - self.ahead.len() as u64;
            if !self.is_header_again(layout, number)? {
                return Ok(Some((number, self.take_row(layout, number)?)));
            }
            self.ahead.pop_front();
            counts.record(Fate::Header);
        }
        Ok(None)
    }

    /// `None` for a row of empty cells.
    fn cells<'a>(&self, row: &'a [u8], layout: Layout, number: u64) -> Result<Option<Fields<'a>>> {
        self.lines.text(row, number)?;
        let may_be_unquoted = self.may_be_unquoted(layout);
        let cells = match fields::quoted(row, layout.delimiter) {
            _ if self.reading.no_quoting => fields::literal(row, layout.delimiter),
            Split::Fields(cells) if cells.len() >= layout.columns || !may_be_unquoted => cells,
            _ if may_be_unquoted || layout.columns == 1 => fields::literal(row, layout.delimiter),
            _ => return Err(self.malformed(number, "text follows a closing quote")),
        };
        if cells.len() > MAX_FIELDS {
            return Err(self.too_wide(number));
        }
        let Some(last) = cells.iter().rposition(|cell| !cell.trim_ascii().is_empty()) else {
            return Ok(None);
        };
        if last >= layout.columns {
            let (cells, columns) = (cells.len(), layout.columns);
            let cause = format!("{cells} fields in a table of {columns} columns");
            return Err(self.malformed(number, &cause));
        }
        Ok(Some(cells))
    }

    fn doubt_width(&mut self, cells: usize, layout: Layout, number: u64) {
        if cells != layout.columns {
            self.doubt(number, "this row has another number of fields than the first; if an unquoted delimiter or line break is why, text is lost");
        }
    }

    fn add(
        &mut self,
        row: &[u8],
        layout: Layout,
        number: u64,
        assembler: &mut Assembler,
    ) -> Result<()> {
        let Some(cells) = self.cells(row, layout, number)? else {
            assembler.counts.record(Fate::Blank);
            return Ok(());
        };
        self.doubt_width(cells.len(), layout, number);
        let cell = |column: usize| cells.get(column).map(|cell| String::from_utf8_lossy(cell));
        let id = self.header.iter().position(|name| name == b"id").and_then(cell);
        assembler.row(number, id.as_deref(), &cell(layout.text_column).unwrap_or_default());
        Ok(())
    }

    fn may_be_unquoted(&self, layout: Layout) -> bool {
        layout.delimiter == b'\t' || (layout.columns == 1 && self.format == Format::Tsv)
    }

    fn doubt(&mut self, number: u64, doubt: &'static str) {
        if !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
            self.lines.warn(number, doubt);
        }
    }

    fn too_wide(&self, number: u64) -> Error {
        let limit = toolkit::console::count(MAX_FIELDS);
        let error =
            self.lines.error(number, format!("a row has more than the limit of {limit} fields"));
        error.help("check --delimiter, and that the file is a table")
    }

    fn malformed(&self, number: u64, cause: &str) -> Error {
        self.lines.error(number, cause).help(
            "a field that holds the delimiter or a quote must be quoted, with its own quotes \
             doubled; --skip-invalid drops such rows",
        )
    }
}

fn names(line: &[u8], layout: Layout) -> Vec<Vec<u8>> {
    let cells = layout::cells(line, layout.delimiter);
    cells.iter().map(|cell| cell.trim_ascii().to_ascii_lowercase()).collect()
}

impl Records for Table {
    fn read(&mut self, assembler: &mut Assembler) -> Result<bool> {
        if self.layout.is_none() {
            self.layout = self.find_layout(&mut assembler.counts, |first, table| {
                layout::find(first, &table.lines, table.format, &table.reading)
            })?;
        }
        let Some(layout) = self.layout else { return Ok(false) };
        let Some((number, row)) = self.next_row(layout, &mut assembler.counts)? else {
            return Ok(false);
        };
        let added = row.and_then(|row| self.add(&row, layout, number, assembler));
        added.or_else(|error| assembler.invalid(error))?;
        Ok(true)
    }
}
