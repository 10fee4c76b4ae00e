//! The command line, whose settings are also what the manifest records.

use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use corpus_reader::{Columns, Reading};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shard_format::{Family, Layout, MAX_SEQ_LENGTH, PairTask};
use toolkit::{Error, Given, Result, Threads, parse};

/// Half a row for the query, three special tokens, and a token of the passage.
const MIN_PAIR_LENGTH: usize = 7;

/// Tokenize, pack and mask text into HDF5 shards in the Cerebras sample format
#[derive(Parser)]
#[command(name = "shard-writer", version)]
#[command(after_help = "Example:\n  shard-writer work/split/train.txt --tokenizer work/vocab \
                        --output-dir work/shards/train")]
pub struct Cli {
    /// Files or folders of text, CSV, TSV, JSON Lines or Parquet, plain or compressed
    #[arg(value_name = "INPUT", required = true)]
    pub(crate) inputs: Vec<PathBuf>,

    /// A vocab.txt, a tokenizer.json, a folder or a Hub id
    #[arg(long, value_name = "TOKENIZER")]
    pub(crate) tokenizer: PathBuf,

    /// Where to write the shards
    #[arg(long, value_name = "DIR")]
    pub(crate) output_dir: PathBuf,

    #[command(flatten)]
    pub(crate) threads: Threads,

    #[command(flatten)]
    pub(crate) settings: Settings,
}

#[derive(Args, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Settings {
    /// What the rows are for; pairs are neither packed nor masked
    #[arg(long, value_enum, default_value = "mlm")]
    pub(crate) task: Task,

    /// For pairs: the query's, passage's and label's columns, by index from 0 or by name
    /// [default: by the header's names, else 0,1,2]
    #[arg(long, value_name = "Q,P,L", value_parser = columns)]
    pub(crate) columns: Option<String>,

    /// Tokens in a row, with [CLS] and [SEP]
    #[arg(long, value_name = "N", default_value_t = 128)]
    #[arg(value_parser = parse::within(3, MAX_SEQ_LENGTH))]
    pub(crate) max_seq_length: usize,

    /// How documents become rows; none of the ways loses a token
    #[arg(long, value_enum, default_value = "documents")]
    pub(crate) packing: Packing,

    /// With --packing pad, how many tokens each window advances [default: no overlap]
    #[arg(long, value_name = "N", value_parser = parse::within(1, MAX_SEQ_LENGTH))]
    pub(crate) stride: Option<usize>,

    /// The share of tokens that are targets in the stored masks
    #[arg(long, value_name = "F", default_value_t = 0.15, value_parser = parse::rate)]
    pub(crate) mlm_probability: f64,

    /// Mask all the pieces of a word together
    #[arg(long)]
    pub(crate) whole_word: bool,

    /// The most targets in a row [default: the rate times the row's length, rounded up]
    #[arg(long, value_name = "N", value_parser = parse::within(1, MAX_SEQ_LENGTH))]
    pub(crate) max_predictions_per_seq: Option<usize>,

    /// Store a label under every token, instead of a short list of targets
    #[arg(long)]
    pub(crate) no_gather: bool,

    /// How rows are stored
    #[arg(long, value_enum, default_value = "none")]
    pub(crate) compression: Compression,

    /// The most megabytes of rows in a shard, before compression
    #[arg(long, value_name = "MB", default_value_t = 64, value_parser = parse::within(1_usize, 4096))]
    pub(crate) max_shard_size: usize,

    /// Gives other masks
    #[arg(long, value_name = "N", default_value_t = 42)]
    pub(crate) seed: u64,

    #[command(flatten)]
    pub(crate) reading: Reading,
}

fn columns(text: &str) -> Result<String, &'static str> {
    text.parse::<Columns>().map(|_| text.into())
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Task {
    /// Masked language modelling, from text
    Mlm,
    /// Whether a passage answers a query, from a table with labels from 0 to 1
    Relevance,
    /// A score for a query and an instance, from a table; <sep> in an instance becomes [SEP]
    Ranking,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Packing {
    /// Whole documents share a row and do not see each other; a longer one is cut into pieces
    Documents,
    /// Documents are joined and cut every row, as run_mlm.py does; the last row is padded
    Concat,
    /// Each document has rows of its own
    Pad,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Compression {
    /// Fastest to write and to read
    None,
    /// About a fifth of the size
    Gzip,
}

impl Settings {
    /// The tokens of text between `[CLS]` and `[SEP]`.
    pub(crate) fn window(&self) -> usize {
        self.max_seq_length - 2
    }

    pub(crate) fn max_targets(&self) -> usize {
        let needed = Layout::slots_for(self.mlm_probability, self.max_seq_length);
        self.max_predictions_per_seq.unwrap_or(needed)
    }

    pub(crate) fn rows_per_shard(&self, layout: &Layout) -> usize {
        (self.max_shard_size * 1_000_000 / layout.row_bytes()).max(1)
    }

    pub(crate) fn warn_of_idle_flags(&self, given: &Given) {
        if self.task == Task::Mlm {
            given.warn_if_any(
                "columns",
                "without --task relevance or ranking the input is read as text",
            );
            return;
        }
        let for_text = "packing stride mlm-probability whole-word max-predictions-per-seq \
                        no-gather seed text-column document";
        given.warn_if_any(for_text, "pairs are rows of a table, and are neither packed nor masked");
    }

    /// The layout that these settings ask for, if they agree with each other.
    pub(crate) fn layout(&self) -> Result<Layout> {
        let (seq_length, slots, window) = (self.max_seq_length, self.max_targets(), self.window());
        let pair_task = match self.task {
            Task::Mlm => None,
            Task::Relevance => Some(PairTask::Relevance),
            Task::Ranking => Some(PairTask::Ranking),
        };
        if let Some(task) = pair_task {
            if seq_length < MIN_PAIR_LENGTH {
                return Err(Error::new(format!("rows of {seq_length} tokens cannot hold a pair"))
                    .help(format!("use --max-seq-length {MIN_PAIR_LENGTH} or more")));
            }
            return Ok(Layout { family: Family::Pairs(task), seq_length, gathered: None });
        }
        if self.stride.is_some() && self.packing != Packing::Pad {
            return Err(
                Error::new("--stride applies to --packing pad only").help("add --packing pad")
            );
        }
        if self.stride.is_some_and(|stride| stride > window) {
            return Err(Error::new(format!(
                "--stride is above {window}, so tokens would be skipped"
            ))
            .help("a window holds --max-seq-length tokens, less [CLS] and [SEP]"));
        }
        if !self.no_gather && slots >= seq_length {
            // Cerebras's model takes labels of the row's width for plain ones.
            return Err(Error::new(format!(
                "{slots} gathered labels do not suit rows of {seq_length}"
            ))
            .help("lower --max-predictions-per-seq, or use --no-gather"));
        }
        let family =
            if self.packing == Packing::Documents { Family::CerebrasVsl } else { Family::Cerebras };
        Ok(Layout { family, seq_length, gathered: (!self.no_gather).then_some(slots) })
    }
}
