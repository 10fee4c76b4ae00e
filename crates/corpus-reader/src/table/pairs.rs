//! Tables of labelled pairs: a query, a passage and a number in each row.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use toolkit::{Error, Result};

use super::Table;
use super::layout::Layout;
use super::pair_columns::{Columns, number};
use crate::counts::Fate;
use crate::lines::Lines;
use crate::reading::Format;
use crate::{Corpus, ReadCounts};

/// One row. Its texts hold no line breaks.
pub struct Pair {
    /// The first text.
    pub query: String,
    /// The second text.
    pub passage: String,
    /// The number to predict.
    pub label: f32,
}

/// The rows of every table in a [`Corpus`].
pub struct Pairs {
    corpus: Corpus,
    columns: Columns,
    labels: RangeInclusive<f32>,
    /// The file being read, or the next to open.
    index: usize,
    file: Option<(Table, Layout, [usize; 3])>,
    position: Arc<AtomicU64>,
    /// The counts so far.
    pub counts: ReadCounts,
}

impl Corpus {
    /// Reads the files as tables of pairs, whose labels must be in `labels`.
    pub fn pairs(&self, columns: Columns, labels: RangeInclusive<f32>) -> Pairs {
        let (position, counts) = Default::default();
        Pairs { corpus: self.clone(), columns, labels, index: 0, file: None, position, counts }
    }
}

impl Pairs {
    /// How much of [`Corpus::bytes`] has been read.
    pub fn position(&self) -> u64 {
        self.position.load(Ordering::Relaxed)
    }

    /// The next pair, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<Pair>> {
        while self.index < self.corpus.sources.len() {
            if self.file.is_none() {
                self.file = Some(self.open()?);
            }
            let (table, layout, at) = self.file.as_mut().expect("opened above");
            let Some((number, row)) = table.next_row(*layout, &mut self.counts)? else {
                self.corpus.sources[self.index].require_unchanged()?;
                (self.file, self.index) = (None, self.index + 1);
                self.counts.files += 1;
                continue;
            };
            match row.and_then(|row| pair(table, &row, *layout, *at, &self.labels, number)) {
                Ok(None) => self.counts.record(Fate::Blank),
                Ok(Some(pair)) if pair.query.is_empty() || pair.passage.is_empty() => {
                    self.counts.record(Fate::WithoutText);
                }
                Ok(Some(pair)) => {
                    self.counts.record(Fate::Kept);
                    self.counts.documents += 1;
                    return Ok(Some(pair));
                }
                Err(_) if self.corpus.reading.skip_invalid => self.counts.record(Fate::Invalid),
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    fn open(&mut self) -> Result<(Table, Layout, [usize; 3])> {
        let (source, reading) = (&self.corpus.sources[self.index], &self.corpus.reading);
        let format = match source.format {
            Format::Csv => Format::Csv,
            Format::Tsv | Format::Text => Format::Tsv,
            _ => {
                return Err(Error::at(&source.path, "pairs are read from CSV and TSV only")
                    .help("save the query, passage and label as a table"));
            }
        };
        let lines = Lines::new(&source.path, source.open(self.position.clone())?, reading)?;
        let (mut table, mut at) = (Table::new(lines, format, reading), [0; 3]);
        let find = |first: &[&[u8]], table: &Table| {
            let layout;
            (layout, at) = self.columns.find(first, table)?;
            Ok(layout)
        };
        let layout = table.find_layout(&mut self.counts, find)?.ok_or_else(|| {
            Error::at(&source.path, "is empty").help("check the path, or leave this input out")
        })?;
        Ok((table, layout, at))
    }
}

/// Whether the comma in a number could also group thousands, as in `1,250`.
pub fn may_group_thousands(number: &str) -> bool {
    number.split_once(',').is_some_and(|(whole, fraction)| {
        fraction.len() == 3 && whole.trim_start_matches('-') != "0"
    })
}

/// `None` for a row of empty cells.
fn pair(
    table: &mut Table,
    row: &[u8],
    layout: Layout,
    at: [usize; 3],
    labels: &RangeInclusive<f32>,
    line: u64,
) -> Result<Option<Pair>> {
    let Some(cells) = table.cells(row, layout, line)? else { return Ok(None) };
    let needed = at.into_iter().fold(layout.columns, |needed, at| needed.max(at + 1));
    if at.iter().any(|&at| at >= cells.len()) {
        let cause = format!("too few columns: {} of {needed}", cells.len());
        return Err(table.lines.error(line, cause).help(
            "--columns counts from 0; check it and --delimiter, or drop such rows with --skip-invalid",
        ));
    }
    let [query, passage, label] =
        at.map(|at| String::from_utf8_lossy(&cells[at]).trim().replace(['\n', '\r'], " "));
    let Some(value) = number(&label) else {
        let shown: String = label.chars().take(40).collect();
        let cause = format!("the label \"{shown}\" in column {} is not a number", at[2]);
        return Err(table.lines.error(line, cause).help(
            "--columns takes the query's, passage's and label's indices from 0, or their names \
             if there is a header; --skip-invalid drops such rows",
        ));
    };
    if may_group_thousands(&label) {
        let cause = format!("the comma in the label {label} may group thousands or mark decimals");
        return Err(table.lines.error(line, cause).help("use a decimal point, and no grouping"));
    }
    if !labels.contains(&value) {
        let cause = format!("the label {label} is not from {} to {}", labels.start(), labels.end());
        return Err(table.lines.error(line, cause).help("--task ranking takes any number"));
    }
    table.doubt_width(cells.len(), layout, line);
    Ok(Some(Pair { query, passage, label: value }))
}
