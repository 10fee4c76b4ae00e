//! The `hdf5-loader` command.

mod bench;
mod dump;
mod inspect;
mod verify;

use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};
use schemars::{Schema, schema_for};
use toolkit::{Given, Outcome, Result, Threads, parse};

use crate::{Dataset, Loader, Masking, Settings, State};

/// Inspect, verify, print and time BERT shards in the Cerebras, NVIDIA and MLPerf layouts
#[derive(Parser)]
#[command(name = "hdf5-loader", version, propagate_version = true)]
#[command(after_help = "Example:\n  hdf5-loader dump work/shards/train --num-samples 3")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show each folder's layout, counts, fill and sequence lengths
    #[command(after_help = "Example:\n  hdf5-loader inspect work/shards/train")]
    Inspect(Flags),
    /// Check checksums, shapes, ids, masks and spans; exit 1 on a fault
    #[command(
        after_help = "Example:\n  hdf5-loader verify work/shards/train work/shards/validation"
    )]
    Verify(Flags),
    /// Print an epoch's rows as text with the targets marked, or as JSON
    #[command(after_help = "Example:\n  hdf5-loader dump work/shards/train --num-samples 3")]
    Dump(Flags),
    /// Time the reading of an epoch
    #[command(after_help = "Example:\n  hdf5-loader bench work/shards/train --num-samples 100000")]
    Bench(Flags),
}

#[derive(Args)]
struct Flags {
    /// Folders of shards
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,

    /// The tokenizer of shards that bring none
    #[arg(long, value_name = "TOKENIZER")]
    tokenizer: Option<PathBuf>,

    /// Rows in a batch
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = parse::within(1_usize, 1 << 16))]
    batch_size: usize,

    /// Each folder's share of the rows [default: their sizes]
    #[arg(long, value_name = "W,...", value_delimiter = ',', allow_hyphen_values = true)]
    weights: Vec<f64>,

    /// Use only these fractions of each folder, such as 0.1-0.3,0.7-1.0
    #[arg(long, value_name = "RANGES")]
    data_subset: Option<String>,

    /// Keep the stored order
    #[arg(long)]
    no_shuffle: bool,

    /// Decides the order, and dynamic masks
    #[arg(long, value_name = "N", default_value_t = 42)]
    seed: u64,

    /// The rows in an epoch [default: all]
    #[arg(long, value_name = "N")]
    num_samples: Option<u64>,

    /// Begin this many rows into the stream
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = parse::within(0, u64::MAX / 2))]
    start: u64,

    /// Mask each row afresh at this rate [default: the stored masks]
    #[arg(long, value_name = "F", value_parser = parse::rate)]
    mlm_probability: Option<f64>,

    /// Threads that read ahead [default: --threads]
    #[arg(long, value_name = "N")]
    num_workers: Option<usize>,

    /// Batches that each worker may hold ready
    #[arg(long, value_name = "N", default_value_t = 10)]
    prefetch_factor: usize,

    #[command(flatten)]
    threads: Threads,
}

impl Flags {
    fn narrow(&self, mut dataset: Dataset) -> Result<Dataset> {
        if let Some(fractions) = &self.data_subset {
            dataset = dataset.with_subset(fractions)?;
        }
        self.tokenizer.iter().try_fold(dataset, Dataset::with_tokenizer)
    }

    fn dataset(&self, dir: &Path) -> Result<Dataset> {
        self.narrow(Dataset::open(dir)?)
    }

    fn datasets(&self) -> Result<Vec<Dataset>> {
        self.dirs.iter().map(|dir| self.dataset(dir)).collect()
    }

    fn workers(&self) -> usize {
        self.num_workers.unwrap_or(self.threads.count())
    }

    fn settings(&self) -> Settings {
        Settings {
            shuffle: !self.no_shuffle,
            seed: self.seed,
            num_samples: self.num_samples,
            weights: Some(self.weights.clone()).filter(|weights| !weights.is_empty()),
            masking: self.mlm_probability.map_or(Masking::Stored, Masking::Dynamic),
            num_workers: self.workers(),
            prefetch_factor: self.prefetch_factor,
            ..Settings::new(self.batch_size)
        }
    }

    fn loader(&self, datasets: Vec<Dataset>) -> Result<Loader> {
        Ok(Loader::new(datasets, self.settings())?.seek(self.start))
    }
}

#[doc(hidden)]
pub fn run(cli: Cli, given: &Given) -> Result<Outcome> {
    match cli.command {
        Command::Inspect(flags) => inspect::run(&flags, given),
        Command::Verify(flags) => verify::run(&flags, given),
        Command::Dump(flags) => dump::run(&flags, given),
        Command::Bench(flags) => bench::run(&flags),
    }
}

#[doc(hidden)]
pub fn schemas() -> Vec<(&'static str, Schema)> {
    vec![
        ("hdf5-loader-inspect", schema_for!(inspect::Report)),
        ("hdf5-loader-verify", schema_for!(verify::Report)),
        ("hdf5-loader-dump", schema_for!(Vec<dump::Dumped>)),
        ("hdf5-loader-bench", schema_for!(bench::Report)),
        ("hdf5-loader-state", schema_for!(State)),
    ]
}
