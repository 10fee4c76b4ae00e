//! Trains, finetunes, evaluates and runs masked language models of BERT's kind.
//!
//! The interface is the `burn-bert-mlm` command. This library exists for its `main` and for the
//! generated reference.

mod check_device;
mod check_model;
mod compare;
mod compute;
mod evaluate;
mod examples;
mod fill_mask;
mod finetune;
mod labelled;
#[doc(hidden)]
pub mod memory;
mod model_args;
mod predict;
mod ranks;
mod remedies;
mod score;
mod sequences;
mod shards;
mod size;
mod table;
mod texts;
mod totals;
mod train;
mod unigram;

use clap::{Parser, Subcommand};
use schemars::{Schema, schema_for};
use toolkit::{Given, Outcome, Result};

use crate::ranks::{RankFlags, Ranks};
use crate::remedies::Running;

/// Train, finetune, evaluate and run masked language models: BERT, RoBERTa, DistilBERT, ModernBERT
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
    /// Give each text's pseudo-log-likelihood, judge minimal pairs, or pick among candidates
    #[command(
        after_help = "Example:\n  burn-bert-mlm score --model-name-or-path work/model < sentences.txt"
    )]
    Score(score::Flags),
    /// Train a classifier, regressor or tagger at several rates and seeds, and export the best
    #[command(after_help = "Example:\n  burn-bert-mlm finetune --model-name-or-path work/model \
                            --train-file train.csv --validation-file dev.csv --output-dir intents")]
    Finetune(Box<finetune::Flags>),
    /// Run a finetuned model on texts or a file
    #[command(after_help = "Example:\n  burn-bert-mlm predict --model-name-or-path intents \
                            'My card has not arrived.'")]
    Predict(predict::Flags),
    /// Measure several models on held-out text, minimal pairs and tasks, beside random weights
    #[command(after_help = "Example:\n  burn-bert-mlm compare work/model \
                            google-bert/bert-base-uncased --text work/split/validation.txt --tasks tasks")]
    Compare(compare::Flags),
    /// Compare a device's results with the CPU's, and time its kernels
    #[command(after_help = "Example:\n  burn-bert-mlm check-device --device cuda")]
    CheckDevice(check_device::Flags),
    /// For the justfile: fail if a model or a tokenizer is of a kind that cannot be loaded
    #[command(hide = true)]
    CheckModel(check_model::Flags),
}

impl Command {
    fn running(&self) -> Running {
        match self {
            Self::Train(_) => Running::Train,
            Self::Eval(_) => Running::Eval,
            Self::Finetune(_) => Running::Finetune,
            Self::Compare(flags) => Running::Compare { keeps_runs: flags.keeps_runs() },
            Self::Predict(_) => Running::Predict,
            Self::CheckDevice(_) => Running::CheckDevice,
            Self::FillMask(_) | Self::Score(_) | Self::CheckModel(_) => Running::Other,
        }
    }
}

#[doc(hidden)]
pub fn run(cli: Cli, given: &Given) -> Result<Outcome> {
    cli.command.running().set();
    match cli.command {
        Command::Train(flags) => {
            let plan = flags.ranks.plan(|| flags.compute.cuda_cards())?;
            flags.compute.run_as_one_of(plan.local_ranks(), |hardware| {
                Ranks::run(plan, |ranks| train::run(&flags, given, ranks, hardware))
            })
        }
        Command::Eval(flags) => {
            let plan = RankFlags::default().plan(|| 1)?;
            flags.model.run(|loaded| Ranks::run(plan, |ranks| evaluate::run(&flags, loaded, ranks)))
        }
        Command::FillMask(flags) => flags.model.run(|loaded| fill_mask::run(&flags, &loaded)),
        Command::Score(flags) => flags.model.run(|loaded| score::run(&flags, given, &loaded)),
        Command::Finetune(flags) => {
            flags.model.compute.run(|hardware| finetune::run(&flags, hardware))
        }
        Command::Predict(flags) => {
            flags.model.compute.run(|hardware| predict::run(&flags, given, hardware))
        }
        Command::Compare(flags) => flags.compute.run(|hardware| compare::run(&flags, hardware)),
        Command::CheckModel(flags) => check_model::run(&flags),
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
        ("burn-bert-mlm-train-dry-run", schema_for!(train::Estimate)),
        ("eval_results", schema_for!(evaluate::Evaluation)),
        ("token_counts", schema_for!(shard_format::TokenCounts)),
        ("burn-bert-mlm-fill-mask", schema_for!(Vec<Vec<fill_mask::Candidate>>)),
        ("burn-bert-mlm-check-device", schema_for!(check_device::Report)),
        ("burn-bert-mlm-score", schema_for!(Vec<score::Scored>)),
        ("burn-bert-mlm-score-lines", schema_for!(Vec<score::Line>)),
        ("burn-bert-mlm-score-pairs", schema_for!(score::pairs::Report)),
        ("burn-bert-mlm-score-candidates", schema_for!(Vec<score::candidates::Choice>)),
        ("burn-bert-mlm-predict", schema_for!(Vec<predict::Prediction>)),
        ("burn-bert-mlm-compare", schema_for!(Vec<compare::Entry>)),
        ("compare", schema_for!(compare::Stored)),
        ("finetune", schema_for!(finetune::Journal)),
        ("burn-bert-mlm-finetune", schema_for!(finetune::Report)),
    ]
}
