//! Finds the header among a table's first lines, by the names that the caller looks for.
//!
//! Titles above the header and rows below it can hold those names too. So the header is the first
//! line with such a name that is neither a row of data nor a title above a better line.

use std::collections::BTreeSet;

use toolkit::{Error, Result};

use super::layout::{FirstLines, Layout};
use crate::records::is_same_name;

/// Text never holds a NUL, so with this delimiter a row is one field.
const NO_DELIMITER: u8 = 0;
/// Shares of the rows, in percent.
const HALF: usize = 50;
const NEARLY_ALL: usize = 90;

/// A line with a wanted name, cut at one delimiter.
struct Candidate {
    index: usize,
    layout: Layout,
    /// How many different wanted names it has.
    known: usize,
    starts_with_known: bool,
}

impl Candidate {
    fn filled(&self) -> impl Iterator<Item = &String> {
        self.layout.names.iter().filter(|name| !name.is_empty())
    }
}

impl FirstLines<'_> {
    /// The layout under the header, if a line that `accepts` allows has one of `names`.
    pub(crate) fn header(
        &self,
        names: &[impl AsRef<str>],
        accepts: impl Fn(&Layout) -> bool,
    ) -> Option<Layout> {
        let names = BTreeSet::from_iter(names.iter().map(|n| n.as_ref().trim().to_lowercase()));
        let mut header: Option<Candidate> = None;
        // Once the rows have begun, one wanted name in a line is chance, even after a gap.
        let mut is_among_rows = false;
        for index in 0..self.lines.len() {
            let Some(next) = self.candidate(index, &names, &accepts) else { continue };
            if self.is_row(&next, names.len()) || (is_among_rows && next.known == 1) {
                is_among_rows |= next.layout.columns > 1;
                continue;
            }
            match &header {
                Some(top) if !self.may_be_title_above(top, &next) => continue,
                Some(top) if may_be_sentence_below(top, &next) => {
                    self.file.warn(
                        self.number(index),
                        "this line looks like a header, but is read as a row, since an earlier \
                         one names the column; delete that one if it is a title",
                    );
                    break;
                }
                Some(top) if next.known <= top.known => self.file.warn(
                    self.number(top.index),
                    "this line is taken as a title, since a later one looks like the header",
                ),
                _ => {}
            }
            header = Some(next);
        }
        let header = header?;
        if self.full_rows_above(&header) > 0 {
            let warning = "this line is taken as the header, though a full row is above it";
            self.file.warn(self.number(header.index), warning);
        }
        Some(header.layout)
    }

    /// The layout under a header that has each of `names` once.
    pub(crate) fn header_with_all(&self, names: &[&str], help: &str) -> Result<Layout> {
        let missing = |name: &str| {
            let found = self.widest_row()?;
            let cause = format!("no column is named \"{name}\"; the columns are: {found}");
            Err(Error::at(self.file.path(), cause).help(help))
        };
        let Some(layout) = self.header(names, |_| true) else { return missing(names[0]) };
        for name in names {
            match layout.names.iter().filter(|found| is_same_name(found, name)).count() {
                0 => return missing(name),
                1 => {}
                _ => {
                    let cause = format!("the header names \"{name}\" more than once");
                    let error = self.file.error(self.number(layout.header_lines - 1), cause);
                    return Err(error.help("rename one of the columns"));
                }
            }
        }
        Ok(layout)
    }

    /// The line with this index as a header, cut at the delimiter that suits it best.
    fn candidate(
        &self,
        index: usize,
        wanted: &BTreeSet<String>,
        accepts: impl Fn(&Layout) -> bool,
    ) -> Option<Candidate> {
        let candidates = self.delimiters.iter().filter_map(|&delimiter| {
            let names = self.cells(index, delimiter);
            let known = names.iter().filter_map(|name| wanted.get(&name.to_lowercase()));
            let known = BTreeSet::from_iter(known).len();
            let starts_with_known = wanted.contains(&names[0].to_lowercase());
            // Under a lone header a comma is text: whoever saved it had no reason to quote one.
            let delimiter = if names.len() == 1 { NO_DELIMITER } else { delimiter };
            let layout = Layout { header_lines: index + 1, delimiter, columns: names.len(), names };
            let is_candidate = known > 0 && accepts(&layout);
            is_candidate.then_some(Candidate { index, layout, known, starts_with_known })
        });
        // Several columns go first, since trimming takes a tab from beside a lone name.
        let merit =
            |c: &Candidate| (c.layout.columns > 1, self.fits(c, HALF), c.known, c.filled().count());
        candidates.reduce(|best, next| if merit(&next) > merit(&best) { next } else { best })
    }

    /// Whether the line is data, whose text or label only happens to be a wanted name. Two such
    /// names, or the only one that is looked for, outweigh a single full row above them.
    fn is_row(&self, line: &Candidate, wanted: usize) -> bool {
        let has_enough_names = line.known >= wanted.min(2);
        if line.layout.columns == 1 {
            let is_below_title = line.index == 2 && self.lines[1].trim_ascii().is_empty();
            return !(has_enough_names || line.index == 0 || is_below_title);
        }
        let is_number = |cell: &String| cell.bytes().all(|byte| byte.is_ascii_digit());
        match self.full_rows_above(line) {
            0 => false,
            1 => !has_enough_names || line.filled().next().is_some_and(is_number),
            _ => true,
        }
    }

    /// Whether `top` may be a title, and `next` the header below it. Either `next` has more of the
    /// wanted names, or it suits the rows better and no whole row lies between the two.
    fn may_be_title_above(&self, top: &Candidate, next: &Candidate) -> bool {
        let Layout { delimiter, columns, .. } = next.layout;
        let has_same_delimiter = [NO_DELIMITER, delimiter].contains(&top.layout.delimiter);
        if next.known > top.known {
            return (has_same_delimiter || !self.fits(top, NEARLY_ALL)) && self.fits(next, HALF);
        }
        let says_less = columns > top.layout.columns
            || (top.filled().count() == 1 && next.filled().count() > 1);
        let is_like_title = top.starts_with_known && has_same_delimiter && says_less;
        (top.index + 1..next.index).all(|between| self.filled(between, delimiter) < columns)
            && (is_like_title || !self.fits(top, HALF))
            && self.lines[next.index + 1..].iter().any(|line| !line.trim_ascii().is_empty())
            && self.fits(next, NEARLY_ALL)
    }

    /// Whether this percentage of the rows below the line have its number of fields, when read
    /// either with quoting or without.
    fn fits(&self, line: &Candidate, percent: usize) -> bool {
        [true, false].into_iter().any(|quoting| {
            let widths = self.widths(line.index + 1, line.layout.delimiter, quoting);
            let fitting = widths.iter().filter(|&&width| width == line.layout.columns).count();
            100 * fitting >= percent * widths.len()
        })
    }

    /// How many rows without an empty cell stand right above the line, up to two. The first of
    /// several cells may be empty, since pandas leaves its index unnamed.
    fn full_rows_above(&self, line: &Candidate) -> usize {
        let Layout { delimiter, columns, .. } = line.layout;
        let is_full = |&index: &usize| {
            let (cells, unnamed) = (self.cells(index, delimiter), usize::from(columns > 2));
            cells.len() == columns && cells[unnamed..].iter().all(|cell| !cell.is_empty())
        };
        (0..line.index).rev().take_while(is_full).take(2).count()
    }
}

/// Under a lone name, `next` may be a sentence with commas, unless all its cells look like names.
fn may_be_sentence_below(top: &Candidate, next: &Candidate) -> bool {
    let is_name = |cell: &String| cell.split(' ').count() <= 3 && !cell.ends_with('.');
    top.layout.columns == 1 && !next.filled().all(is_name)
}
