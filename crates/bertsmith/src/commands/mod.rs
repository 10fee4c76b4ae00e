//! The commands: their names and help here, and their steps in a file each.

pub(crate) mod check;
pub(crate) mod compare;
pub(crate) mod finetune;
pub(crate) mod prep;
pub(crate) mod status;
pub(crate) mod train;

use crate::settings::Table;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Command {
    Prep,
    DryRun,
    Train,
    Status,
    Compare,
    Finetune,
    Predict,
    Embed,
    FillMask,
    ShowRecipe,
    Check,
}

impl Command {
    pub(crate) const ALL: [Self; 11] = [
        Self::Prep,
        Self::DryRun,
        Self::Train,
        Self::Status,
        Self::Compare,
        Self::Finetune,
        Self::Predict,
        Self::Embed,
        Self::FillMask,
        Self::ShowRecipe,
        Self::Check,
    ];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|command| command.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Prep => "prep",
            Self::DryRun => "dry-run",
            Self::Train => "train",
            Self::Status => "status",
            Self::Compare => "compare",
            Self::Finetune => "finetune",
            Self::Predict => "predict",
            Self::Embed => "embed",
            Self::FillMask => "fill-mask",
            Self::ShowRecipe => "show-recipe",
            Self::Check => "check",
        }
    }

    pub(crate) fn about(self) -> &'static str {
        match self {
            Self::Prep => "Split the corpus, train and check a vocabulary, and write the shards",
            Self::DryRun => "Say what training would cost in time, memory and disk, after prep",
            Self::Train => "Train the model, or resume; Ctrl-C saves it",
            Self::Status => "Say what the folder holds, how far a run is, and what to do next",
            Self::Compare => "Score the model beside its base, any others, and random weights",
            Self::Finetune => {
                "Make the model a classifier, regressor, tagger, embedding model or reranker"
            }
            Self::Predict => "Run the finetuned model on texts or a file",
            Self::Embed => "Give each text's vector under the embedding model",
            Self::FillMask => "Suggest tokens for each [MASK]",
            Self::ShowRecipe => "Print the recipe's file, to start one of your own from it",
            Self::Check => "Run each tool alone on small fixtures, to test the installation",
        }
    }

    /// How its usage line shows its arguments, if it takes any.
    pub(crate) fn arguments(self) -> Option<&'static str> {
        match self {
            Self::Compare => Some("[MODEL]..."),
            Self::Finetune => Some("[TRAIN_FILE [VALIDATION_FILE [TEST_FILE]]]"),
            Self::Predict | Self::Embed | Self::FillMask => Some("[TEXT]..."),
            _ => None,
        }
    }

    /// Whether every word after it is a text, even one that names a command.
    pub(crate) fn takes_texts(self) -> bool {
        matches!(self, Self::Predict | Self::Embed | Self::FillMask)
    }

    /// Whether the folder remembers the settings that are given with it.
    pub(crate) fn remembers(self) -> bool {
        matches!(self, Self::Prep | Self::Train | Self::Compare | Self::Finetune)
    }

    /// The tables whose settings are meant for it. `prep` and `train` share theirs, as each leads to the other.
    pub(crate) fn tables(self) -> &'static [Table] {
        match self {
            Self::Prep | Self::DryRun | Self::Train => &Table::PRETRAINING,
            Self::Compare => &[Table::Compare],
            Self::Finetune => &[Table::Finetune],
            Self::Predict => &[Table::Predict],
            Self::Embed => &[Table::Embed],
            Self::FillMask => &[Table::FillMask],
            Self::Status | Self::ShowRecipe | Self::Check => &[],
        }
    }

    pub(crate) fn examples(self) -> &'static [&'static str] {
        match self {
            Self::Prep => &[
                "corpus=my-language/ recipe=auto hours=8 out=mine prep",
                "corpus=reports.csv text-column=body recipe=continue prep",
                "corpus=crawl/ clean=1 vocab-size=16000 cased=true prep",
            ],
            Self::DryRun => &["out=mine dry-run", "out=mine hours=24 dry-run"],
            Self::Train => &[
                "out=mine train",
                "out=mine learning-rate=1e-3 overwrite=1 train",
                "out=second from=mine learning-rate=1e-3 train",
                "out=mine finish=300 train",
            ],
            Self::Status => &["out=mine status", "out=mine status --json"],
            Self::Compare => &["out=mine tasks=tasks/ compare second/model"],
            Self::Finetune => &[
                "out=mine finetune train.csv",
                "out=mine finetune tickets.xlsx text-column=body label-column=queue",
                "model=google-bert/bert-base-uncased finetune train.csv dev.csv",
                "out=mine finetune pairs.csv task=embedding",
            ],
            Self::Predict => &[
                "out=mine predict 'My card has not arrived.'",
                "out=mine predict input=new.csv output=answers.csv",
            ],
            Self::Embed => &[
                "out=mine embed input=passages.jsonl output=vectors.npy",
                "out=mine embed prompt-name=query 'Where do owls live?'",
            ],
            Self::FillMask => &["out=mine fill-mask 'The owl lives in the [MASK].'"],
            Self::ShowRecipe => &["recipe=auto show-recipe > mine.toml"],
            Self::Check => &["check"],
        }
    }
}
