//! Tables of labelled pairs: a query, a passage and a number in each row.

mod columns;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use toolkit::{Error, Result};

pub use self::columns::Columns;
use crate::counts::Fate;
use crate::lines::Lines;
use crate::reading::Format;
use crate::records::table::Table;
use crate::records::{Record, RecordReader};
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
    /// That file, and the columns of its query, passage and label.
    file: Option<(Table, [usize; 3])>,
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
            let (table, columns) = self.file.as_mut().expect("opened above");
            let Some(record) = table.next(columns, &mut self.counts)? else {
                self.corpus.sources[self.index].require_unchanged()?;
                (self.file, self.index) = (None, self.index + 1);
                self.counts.files += 1;
                continue;
            };
            let label_column = columns[2];
            match record.and_then(|record| self.pair(&record, label_column)) {
                Ok(pair) if pair.query.is_empty() || pair.passage.is_empty() => {
                    self.counts.record(Fate::WithoutText);
                }
                Ok(pair) => {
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

    fn open(&mut self) -> Result<(Table, [usize; 3])> {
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
        let mut columns = [0; 3];
        let table = Table::open(lines, format, reading, &mut self.counts, |first| {
            let layout;
            (layout, columns) = self.columns.find(first)?;
            Ok(layout)
        })?;
        let empty = Error::at(&source.path, "is empty");
        Ok((table.ok_or(empty.help("check the path, or leave this input out"))?, columns))
    }

    fn pair(&self, record: &Record, label_column: usize) -> Result<Pair> {
        let refuse = |cause: String, help: &str| {
            let error = Error::at(&self.corpus.sources[self.index].path, cause);
            Err(error.line(record.place).help(help))
        };
        let [query, passage, label] = [0, 1, 2].map(|at| {
            record.values[at].scalar().unwrap_or_default().trim().replace(['\n', '\r'], " ")
        });
        let Some(value) = number(&label) else {
            let shown: String = label.chars().take(40).collect();
            return refuse(
                format!("the label \"{shown}\" in column {label_column} is not a number"),
                "--columns takes the query's, passage's and label's indices from 0, or their names \
                 if there is a header; --skip-invalid drops such rows",
            );
        };
        if may_group_thousands(&label) {
            let cause =
                format!("the comma in the label {label} may group thousands or mark decimals");
            return refuse(cause, "use a decimal point, and no grouping");
        }
        if !self.labels.contains(&value) {
            let (least, most) = (self.labels.start(), self.labels.end());
            let cause = format!("the label {label} is not from {least} to {most}");
            return refuse(cause, "--task ranking takes any number");
        }
        Ok(Pair { query, passage, label: value })
    }
}

/// A label's value: with a decimal point or comma, or `true` or `false`.
pub fn number(text: &str) -> Option<f32> {
    let truth = text.to_ascii_lowercase().parse::<bool>().ok().map(f32::from);
    truth.or(text.replace(',', ".").parse().ok()).filter(|value| value.is_finite())
}

/// Whether the comma in a number could also group thousands, as in `1,250`.
pub fn may_group_thousands(number: &str) -> bool {
    number.split_once(',').is_some_and(|(whole, fraction)| {
        fraction.len() == 3 && whole.trim_start_matches('-') != "0"
    })
}
