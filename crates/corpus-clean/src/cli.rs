//! The command line, whose settings are also what the manifest records.

use std::path::PathBuf;

use clap::{Args, Parser};
use corpus_reader::Reading;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::{Given, Threads, parse};

use crate::memory::Memory;
use crate::steps::Step;

/// Remove boilerplate, noise, other languages and copies from scraped text
#[derive(Parser)]
#[command(name = "corpus-clean", version)]
#[command(
    after_help = "Example:\n  corpus-clean crawl/ --output-dir work/clean --like sample.txt --exclude tasks/"
)]
pub struct Cli {
    /// Files or folders of text, CSV, TSV, JSON Lines or Parquet, plain or compressed
    #[arg(value_name = "INPUT", required = true)]
    pub(crate) inputs: Vec<PathBuf>,

    /// Where to write documents.jsonl, removed.jsonl and clean.json
    #[arg(long, value_name = "DIR")]
    pub(crate) output_dir: PathBuf,

    /// Keep only documents in the language of this text; a few pages are enough
    #[arg(long, value_name = "SAMPLE", num_args = 1..)]
    pub(crate) like: Vec<PathBuf>,

    /// Remove documents that share 13 words in a row with these test sets
    #[arg(long, value_name = "PATH", num_args = 1..)]
    pub(crate) exclude: Vec<PathBuf>,

    /// What does not fit into this much memory waits on the output folder's disk
    #[arg(long, value_name = "SIZE", default_value = "2G", value_parser = Memory::parse)]
    pub(crate) max_memory: Memory,

    #[command(flatten)]
    pub(crate) threads: Threads,

    #[command(flatten)]
    pub(crate) settings: Settings,
}

#[derive(Args, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Settings {
    /// The Jaccard similarity from which a document is a copy of an earlier one; 1 removes only
    /// exact copies
    #[arg(long, value_name = "F", default_value_t = minhash::NEAR, value_parser = parse::within(0.5, 1.0))]
    pub(crate) near_duplicates: f64,

    /// A line outside a page's body is boilerplate if at least this many documents have it
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = parse::within(2_usize, 1_000_000))]
    pub(crate) repeated_lines: usize,

    /// Remove repeated lines from the body too; this damages code, dialogue and hard-wrapped text
    #[arg(long)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) repeated_lines_anywhere: bool,

    /// With --like: the likeness that a document needs, where the sample's own is about 1
    #[arg(long, value_name = "F", default_value_t = 0.4, value_parser = parse::within(0.0, 2.0))]
    pub(crate) min_likeness: f64,

    /// Steps to leave out
    #[arg(long, value_enum, value_name = "STEP", value_delimiter = ',')]
    pub(crate) skip: Vec<Step>,

    #[command(flatten)]
    pub(crate) reading: Reading,
}

impl Cli {
    /// Whether `step` is neither skipped nor without its files.
    pub(crate) fn runs(&self, step: Step) -> bool {
        let has_files = match step {
            Step::Language => !self.like.is_empty(),
            Step::Exclude => !self.exclude.is_empty(),
            _ => true,
        };
        has_files && !self.settings.skip.contains(&step)
    }

    pub(crate) fn warn_of_idle_flags(&self, given: &Given) {
        for (step, flags) in [
            (Step::Lines, "repeated-lines repeated-lines-anywhere"),
            (Step::Language, "like min-likeness"),
            (Step::Exclude, "exclude"),
            (Step::Duplicates, "near-duplicates"),
        ] {
            if self.settings.skip.contains(&step) {
                given.warn_if_any(flags, &format!("the step {step} is skipped"));
            } else if !self.runs(step) {
                given.warn_if_any(flags, "there is no --like");
            }
        }
    }
}
