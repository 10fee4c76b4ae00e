//! `hdf5-loader inspect`: what a folder holds.

use std::fmt::Write;
use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::{self, count, percent};
use toolkit::{Given, Outcome, Progress, Result};

use super::Flags;
use crate::{LastBatch, Loader, Rows, Settings};

const BARS: usize = 8;

#[derive(Serialize, JsonSchema)]
pub(super) struct Report {
    /// Rows in all folders.
    n_examples: u64,
    /// The longest row of any folder, with padding.
    max_seq_length: usize,
    folders: Vec<Folder>,
}

#[derive(Serialize, JsonSchema)]
struct Folder {
    path: String,
    /// The layout, in words.
    layout: String,
    features: Vec<&'static str>,
    shards: usize,
    /// Rows, counted in the shards.
    n_examples: u64,
    /// Rows according to `data_params.json`. Null with `--data-subset`.
    recorded_n_examples: Option<u64>,
    max_seq_length: usize,
    vocab_size: Option<usize>,
    /// The rows that the following figures describe: all, or `--num-samples`.
    rows_read: u64,
    /// Tokens that are not padding, with `[CLS]` and `[SEP]`.
    tokens: u64,
    targets: u64,
    /// The share of slots that hold a token.
    fill: f64,
    unit_lengths: Vec<Bar>,
}

/// How many sequences have `from` to `to` tokens.
#[derive(Serialize, JsonSchema)]
struct Bar {
    from: usize,
    to: usize,
    units: u64,
}

pub(super) fn run(flags: &Flags, given: &Given) -> Result<Outcome> {
    given.warn_if_any("weights start", "each folder is read on its own, from its start");
    let folders = flags.dirs.iter().map(|dir| inspect(dir, flags)).collect::<Result<Vec<_>>>()?;
    let text: String = folders.iter().map(Folder::to_string).collect();
    let n_examples = folders.iter().map(|folder| folder.n_examples).sum();
    let max_seq_length = folders.iter().map(|folder| folder.max_seq_length).max().unwrap_or(0);
    Ok(Outcome::new(&Report { n_examples, max_seq_length, folders }, text))
}

fn inspect(dir: &Path, flags: &Flags) -> Result<Folder> {
    let dataset = flags.dataset(dir)?;
    let (layout, rows) = (dataset.layout(), dataset.rows());
    let (width, rows_read) =
        (layout.seq_length.div_ceil(BARS), flags.num_samples.map_or(rows, |n| n.min(rows)));
    let bar = |from: usize| Bar { from, to: layout.seq_length.min(from + width - 1), units: 0 };
    let mut folder = Folder {
        path: dir.to_string_lossy().into(),
        layout: layout.to_string(),
        features: layout.feature_names(),
        shards: dataset.shards.len(),
        n_examples: rows,
        recorded_n_examples: (dataset.params.as_ref())
            .and_then(|params| params.n_examples.filter(|_| flags.data_subset.is_none())),
        max_seq_length: layout.seq_length,
        vocab_size: dataset.vocab_size(),
        rows_read,
        tokens: 0,
        targets: 0,
        fill: 0.0,
        unit_lengths: (1..=layout.seq_length).step_by(width).map(bar).collect(),
    };
    let settings = Settings {
        shuffle: rows_read < rows && !flags.no_shuffle,
        num_samples: Some(rows_read),
        weights: None,
        last_batch: LastBatch::Short,
        ..flags.settings()
    };
    let summarize = |Rows { position, rows, .. }: Rows| {
        let units: Vec<usize> = rows.iter().flat_map(|row| &row.sequences).copied().collect();
        (
            position + rows.len() as u64,
            units,
            rows.iter().map(|row| row.targets.len() as u64).sum::<u64>(),
        )
    };
    let mut progress = Progress::new("reading", 0, rows_read);
    let batches = rows_read.div_ceil(flags.batch_size as u64) as usize;
    for batch in Loader::new(vec![dataset], settings)?.map_rows(summarize).take(batches) {
        let (done, units, targets) = batch?;
        folder.targets += targets;
        for length in units {
            folder.tokens += length as u64;
            folder.unit_lengths[(length - 1) / width].units += 1;
        }
        progress.update(done, || format!("{} rows", count(done)));
    }
    folder.fill = folder.tokens as f64 / (rows_read as f64 * layout.seq_length as f64);
    Ok(folder)
}

impl std::fmt::Display for Folder {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        writeln!(f, "{}", console::escape(&self.path))?;
        writeln!(f, "  layout    {}", self.layout)?;
        writeln!(f, "  features  {}", self.features.join(", "))?;
        write!(f, "  rows      {} in {} shard(s)", count(self.n_examples), count(self.shards))?;
        if let Some(recorded) =
            self.recorded_n_examples.filter(|&recorded| recorded != self.n_examples)
        {
            write!(f, "; data_params.json says {}", count(recorded))?;
        }
        if self.rows_read < self.n_examples {
            write!(f, "; what follows describes {} of them", count(self.rows_read))?;
        }
        f.write_char('\n')?;
        writeln!(
            f,
            "  tokens    {}, filling {:.1}% of the slots",
            count(self.tokens),
            100.0 * self.fill
        )?;
        let share = percent(self.targets, self.tokens);
        writeln!(f, "  targets   {}, {share:.1}% of the tokens", count(self.targets))?;
        writeln!(f, "  sequences by length")?;
        let tallest = self.unit_lengths.iter().map(|bar| bar.units).max().unwrap_or(0).max(1);
        self.unit_lengths.iter().try_for_each(|Bar { from, to, units }| {
            let bar = "#".repeat((30 * units).div_ceil(tallest) as usize);
            writeln!(f, "  {from:>5}-{to:<5} {bar:<30} {}", count(*units))
        })
    }
}
