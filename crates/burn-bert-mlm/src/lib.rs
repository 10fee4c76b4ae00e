//! Trains, finetunes, evaluates and runs masked language models of BERT's kind.
//!
//! The interface is the `burn-bert-mlm` command. This crate has its flags, and a module for each
//! subcommand, which hands the work to `bert-tasks`, `bert-train` and `bert-infer`. It is a library only
//! for its `main` and for the generated reference.

#[doc(hidden)]
pub mod allocator;
mod check_device;
mod check_model;
mod compare;
mod embed;
mod eval;
mod fill_mask;
mod finetune;
mod predict;
mod score;
mod shared_flags;
mod table;
mod train;

use bert_infer::recovery::Recovery;
use bert_tasks::finetuning;
use bert_tasks::pretraining::{PretrainingConfig, PretrainingState};
use bert_train::{Estimate, Evaluation, Ranks, State};
use clap::{Parser, Subcommand};
use schemars::{Schema, schema_for};
use toolkit::{Given, Outcome, Result};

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
    Eval(eval::Flags),
    /// Suggest tokens for each [MASK]
    #[command(after_help = "Example:\n  burn-bert-mlm fill-mask --model-name-or-path work/model \
                            'The owl lives in the [MASK].'")]
    FillMask(fill_mask::Flags),
    /// Give each text's pseudo-log-likelihood, judge minimal pairs, or pick among candidates
    #[command(
        after_help = "Example:\n  burn-bert-mlm score --model-name-or-path work/model < sentences.txt"
    )]
    Score(score::Flags),
    /// Train a classifier, regressor, tagger, embedding model or reranker, and export the best run
    #[command(after_help = "Example:\n  burn-bert-mlm finetune --model-name-or-path work/model \
                            --train-file train.csv --output-dir intents")]
    Finetune(Box<finetune::Flags>),
    /// Run a finetuned model on texts or a file
    #[command(after_help = "Example:\n  burn-bert-mlm predict --model-name-or-path intents \
                            'My card has not arrived.'")]
    Predict(predict::Flags),
    /// Give each text's vector under an embedding model
    #[command(
        after_help = "Example:\n  burn-bert-mlm embed --model-name-or-path sentence-transformers/all-MiniLM-L6-v2 \
                            --input passages.jsonl --output vectors.npy"
    )]
    Embed(embed::Flags),
    /// Measure several models on held-out text, minimal pairs and tasks, beside random weights
    #[command(after_help = "Example:\n  burn-bert-mlm compare work/model \
                            google-bert/bert-base-uncased --text work/split/validation.txt --tasks tasks")]
    Compare(compare::Flags),
    /// Compare a device's results with the CPU's, and time its kernels
    #[command(after_help = "Example:\n  burn-bert-mlm check-device --device cuda")]
    CheckDevice(check_device::Flags),
    /// For `bertsmith`: fail if a model or a tokenizer is of a kind that cannot be loaded
    #[command(hide = true)]
    CheckModel(check_model::Flags),
}

impl Command {
    /// What to advise after a failure in code that all commands share.
    fn recovery(&self) -> Recovery {
        let (resumes, for_lack_of_memory) = match self {
            Self::Train(_) => (
                true,
                "lower --per-device-train-batch-size and raise --gradient-accumulation-steps to match, \
                 add --gradient-checkpointing, or lower --per-device-eval-batch-size; if the weights \
                 alone are too large, choose a smaller --model-size",
            ),
            Self::Finetune(_) => (
                true,
                "lower --per-device-train-batch-size and raise --gradient-accumulation-steps to match, \
                 add --gradient-checkpointing, or lower --max-seq-length",
            ),
            Self::Compare(flags) => (
                flags.keeps_runs(),
                "leave out the largest model or, in a task's task.toml, set gradient-checkpointing = \
                 true or a lower max-seq-length",
            ),
            Self::Eval(_) => (false, "lower --per-device-eval-batch-size"),
            Self::Predict(_) | Self::Embed(_) => (false, "lower --max-seq-length"),
            Self::CheckDevice(_) => {
                (false, "lower --per-device-train-batch-size or --max-seq-length")
            }
            Self::FillMask(_) | Self::Score(_) | Self::CheckModel(_) => return Recovery::NONE,
        };
        Recovery { for_lack_of_memory, resumes }
    }
}

#[doc(hidden)]
pub fn run(cli: Cli, given: &Given) -> Result<Outcome> {
    cli.command.recovery().install();
    match cli.command {
        Command::Train(flags) => {
            let plan = flags.ranks.plan(flags.hardware.device)?;
            flags.hardware.run_as_one_of(plan.local_ranks(), |hardware| {
                Ranks::run(plan, |ranks| train::run(&flags, given, ranks, hardware))
            })
        }
        Command::Eval(flags) => {
            let plan = flags.timeout.plan()?;
            flags.model.run(|loaded| Ranks::run(plan, |ranks| eval::run(&flags, loaded, ranks)))
        }
        Command::FillMask(flags) => flags.model.run(|loaded| fill_mask::run(&flags, &loaded)),
        Command::Score(flags) => flags.model.run(|loaded| score::run(&flags, given, &loaded)),
        Command::Finetune(flags) => {
            flags.model.hardware.run(|hardware| finetune::run(&flags, hardware))
        }
        Command::Predict(flags) => {
            flags.model.hardware.infer(|hardware| predict::run(&flags, given, hardware))
        }
        Command::Embed(flags) => {
            flags.model.hardware.infer(|hardware| embed::run(&flags, given, hardware))
        }
        Command::Compare(flags) => flags.hardware.run(|hardware| compare::run(&flags, hardware)),
        Command::CheckModel(flags) => check_model::run(&flags),
        Command::CheckDevice(flags) => {
            flags.hardware.run(|hardware| Ok(check_device::run(&flags, hardware)))
        }
    }
}

#[doc(hidden)]
pub fn schemas() -> Vec<(&'static str, Schema)> {
    vec![
        ("trainer_state", schema_for!(State<PretrainingConfig, PretrainingState>)),
        ("burn-bert-mlm-train", schema_for!(train::Report)),
        ("burn-bert-mlm-train-dry-run", schema_for!(Estimate)),
        ("eval_results", schema_for!(Evaluation)),
        ("token_counts", schema_for!(shard_format::TokenCounts)),
        ("burn-bert-mlm-fill-mask", schema_for!(Vec<Vec<fill_mask::Candidate>>)),
        ("burn-bert-mlm-check-device", schema_for!(check_device::Report)),
        ("burn-bert-mlm-score", schema_for!(Vec<score::Scored>)),
        ("burn-bert-mlm-score-lines", schema_for!(Vec<score::Line>)),
        ("burn-bert-mlm-score-pairs", schema_for!(score::pairs::Report)),
        ("burn-bert-mlm-score-candidates", schema_for!(Vec<score::candidates::Choice>)),
        ("burn-bert-mlm-predict", schema_for!(Vec<predict::Prediction>)),
        ("burn-bert-mlm-embed", schema_for!(Vec<bert_infer::vector_files::Embedded>)),
        ("burn-bert-mlm-compare", schema_for!(Vec<compare::Entry>)),
        ("compare", schema_for!(compare::Stored)),
        ("finetune", schema_for!(finetuning::Journal)),
        ("burn-bert-mlm-finetune", schema_for!(finetuning::Report)),
    ]
}
