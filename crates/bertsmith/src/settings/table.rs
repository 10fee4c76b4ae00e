//! The tables of settings: one for each tool, or subcommand of the trainer, that `bertsmith` runs.

use crate::tool::Tool;

const TRAINER: &str = "burn-bert-mlm";

/// The flags that say how a corpus is read. They are given once, to `corpus-split`.
pub(crate) const READING_KEYS: [&str; 7] = [
    "input-format",
    "text-column",
    "delimiter",
    "document",
    "encoding",
    "no-quoting",
    "skip-invalid",
];

/// In the order in which the tools run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Table {
    /// The settings of `bertsmith` itself, such as `corpus`.
    Own,
    Clean,
    Split,
    Vocabulary,
    Check,
    Shards,
    Train,
    Compare,
    Finetune,
    Predict,
    Embed,
    FillMask,
}

impl Table {
    /// The tools that take raw text to a model, each of which has a table in a recipe.
    pub(crate) const PRETRAINING: [Self; 6] =
        [Self::Clean, Self::Split, Self::Vocabulary, Self::Check, Self::Shards, Self::Train];
    /// The trainer's subcommands that use a trained model.
    pub(crate) const LATER: [Self; 5] =
        [Self::Compare, Self::Finetune, Self::Predict, Self::Embed, Self::FillMask];

    pub(crate) fn of_tools() -> impl Iterator<Item = Self> {
        Self::PRETRAINING.into_iter().chain(Self::LATER)
    }

    /// Its name in the settings file, and before the dot in `tool.key=value`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Own => "bertsmith",
            Self::Clean => "corpus-clean",
            Self::Split => "corpus-split",
            Self::Vocabulary => "vocab-train",
            Self::Check => "vocab-check",
            Self::Shards => "shard-writer",
            Self::Train => TRAINER,
            Self::Compare => "compare",
            Self::Finetune => "finetune",
            Self::Predict => "predict",
            Self::Embed => "embed",
            Self::FillMask => "fill-mask",
        }
    }

    pub(crate) fn program(self) -> &'static str {
        if self >= Self::Train { TRAINER } else { self.name() }
    }

    pub(crate) fn subcommand(self) -> Option<&'static str> {
        match self {
            Self::Train => Some("train"),
            _ => (self > Self::Train).then(|| self.name()),
        }
    }

    /// Its command, without flags.
    pub(crate) fn tool(self) -> Tool {
        self.subcommand().into_iter().fold(Tool::new(self.program()), Tool::word)
    }

    /// The flags that only `bertsmith` sets, since they connect the tools.
    pub(crate) fn reserved_keys(self) -> &'static [&'static str] {
        match self {
            Self::Clean | Self::Split | Self::Vocabulary | Self::Compare => &["output-dir"],
            Self::Check => &["explain", "by-folder"],
            Self::Shards => &["output-dir", "task"],
            Self::Train => {
                &["output-dir", "overwrite-output-dir", "train-data", "eval-data", "dry-run"]
            }
            Self::Finetune => &["overwrite-output-dir"],
            Self::Own | Self::Predict | Self::Embed | Self::FillMask => &[],
        }
    }

    /// The keys that it takes from the trainer's table, whose others are for pretraining.
    pub(crate) fn inherited_keys(self) -> &'static [&'static str] {
        match self {
            Self::Compare => &[
                "text",
                "pairs",
                "tasks",
                "seeds",
                "max-text-bytes",
                "device",
                "precision",
                "threads",
            ],
            Self::Finetune | Self::Predict | Self::Embed | Self::FillMask => &["device"],
            _ => &[],
        }
    }
}
