//! Trains, evaluates and runs BERT masked language models.
//!
//! The interface is the `burn-bert-mlm` command. This library exists for its `main` and for the
//! generated reference.

mod check_device;
mod compute;
mod evaluate;
mod examples;
mod fill_mask;
#[doc(hidden)]
pub mod memory;
mod model_args;
mod ranks;
mod score;
mod shards;
mod size;
mod texts;
mod totals;
mod train;
mod unigram;

use clap::{Parser, Subcommand};
use schemars::{Schema, schema_for};
use toolkit::{Given, Outcome, Result};

use crate::ranks::Ranks;

/// Train, evaluate and run BERT masked language models
#[doc(hidden)]
#[derive(Parser)]
#[command(name = "burn-bert-mlm", version, propagate_version = true, long_about = None)]
#[command(after_help = train::EXAMPLE)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Train a new or a pretrained model; the same command again resumes
    #[command(after_help = train::EXAMPLE)]
    Train(Box<train::Flags>),
    /// Measure the loss, perplexity and accuracy on stored masks
    #[command(after_help = "Example:\n  burn-bert-mlm eval --model-name-or-path work/model \
                            --eval-data work/shards/validation")]
    Eval(evaluate::Flags),
    /// Suggest tokens for each [MASK]
    #[command(after_help = "Example:\n  burn-bert-mlm fill-mask --model-name-or-path work/model \
                            'The owl lives in the [MASK].'")]
    FillMask(fill_mask::Flags),
    /// Give each text's pseudo-log-likelihood, by masking every token in turn
    #[command(
        after_help = "Example:\n  burn-bert-mlm score --model-name-or-path work/model < sentences.txt"
    )]
    Score(score::Flags),
    /// Compare a device's results with the CPU's, and time its kernels
    #[command(after_help = "Example:\n  burn-bert-mlm check-device --device cuda")]
    CheckDevice(check_device::Flags),
}

#[doc(hidden)]
pub fn run(cli: Cli, given: &Given) -> Result<Outcome> {
    match cli.command {
        Command::Train(flags) => flags
            .compute
            .run(|hardware| Ranks::run(|ranks| train::run(&flags, given, ranks, hardware))),
        Command::Eval(flags) => {
            flags.model.run(|loaded| Ranks::run(|ranks| evaluate::run(&flags, loaded, ranks)))
        }
        Command::FillMask(flags) => flags.model.run(|loaded| fill_mask::run(&flags, &loaded)),
        Command::Score(flags) => flags.model.run(|loaded| score::run(&flags, &loaded)),
        Command::CheckDevice(flags) => {
            flags.compute.run(|hardware| Ok(check_device::run(&flags, hardware)))
        }
    }
}

#[doc(hidden)]
pub fn schemas() -> Vec<(&'static str, Schema)> {
    vec![
        ("trainer_state", schema_for!(train::State)),
        ("burn-bert-mlm-train", schema_for!(train::Report)),
        ("eval_results", schema_for!(evaluate::Evaluation)),
        ("token_counts", schema_for!(shard_format::TokenCounts)),
        ("burn-bert-mlm-fill-mask", schema_for!(Vec<Vec<fill_mask::Candidate>>)),
        ("burn-bert-mlm-check-device", schema_for!(check_device::Report)),
        ("burn-bert-mlm-score", schema_for!(Vec<score::Scored>)),
        ("burn-bert-mlm-score-lines", schema_for!(Vec<score::Line>)),
    ]
}
