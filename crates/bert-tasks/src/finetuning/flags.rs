//! The flags that describe a task and its training, for `finetune` and for a `task.toml` of `compare`.

use std::path::PathBuf;
use std::sync::LazyLock;

use bert_infer::MIN_LENGTH;
use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};
use corpus_reader::rows::RowReading;
use toolkit::parse::within;

use crate::labelled::TaskType;
use crate::labelled::meaning::LabelFlags;
use crate::search::{Goal, SearchFlags};

// All that does not depend on the model.
#[derive(Args)]
pub struct TaskFlags {
    /// The labelled rows to train on; for embedding and reranking also pairs, texts alone, or a folder of
    /// documents or in BEIR's layout
    #[arg(long, value_name = "FILE", required = true)]
    pub train_file: Option<PathBuf>,

    /// The rows that choose the learning rate and the run to export [default: a part of the training
    /// file]
    #[arg(long, value_name = "FILE")]
    pub(crate) validation_file: Option<PathBuf>,

    /// Rows that are scored, and choose nothing
    #[arg(long, value_name = "FILE")]
    pub(crate) test_file: Option<PathBuf>,

    /// What to predict [default: by the training file]
    #[arg(long, value_enum)]
    pub task: Option<TaskChoice>,

    /// The column of the text or the words, or two for a pair; an index counts from 0 [default: by
    /// the usual names]
    #[arg(long, value_name = "NAME[,NAME]", value_delimiter = ',')]
    pub text_column: Vec<String>,

    /// The column of the labels, or a column of 0 and 1 for each label [default: by the usual names; in
    /// CoNLL-U upos, in CoNLL the last]
    #[arg(long, value_name = "NAME[,NAME]...")]
    pub(crate) label_column: Option<String>,

    #[command(flatten)]
    pub(crate) labels: LabelFlags,

    #[command(flatten)]
    pub training: TrainingFlags,

    #[command(flatten)]
    pub reading: RowReading,
}

/// A value of `--task`.
#[derive(Clone, Copy)]
pub enum TaskChoice {
    Labels(TaskType),
    Search(Goal),
}

impl TaskFlags {
    pub(super) fn task_on_labels(&self) -> Option<TaskType> {
        match self.task? {
            TaskChoice::Labels(task) => Some(task),
            TaskChoice::Search(_) => None,
        }
    }
}

impl ValueEnum for TaskChoice {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<TaskChoice>> = LazyLock::new(|| {
            let on_labels = crate::TASKS.iter().copied().map(TaskChoice::Labels);
            on_labels.chain(Goal::ALL.map(TaskChoice::Search)).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Labels(task) => PossibleValue::new(task.name).help(task.about),
            Self::Search(goal) => PossibleValue::new(goal.name()).help(goal.about()),
        })
    }
}

// Those that decide the weights are optional, since a resumed job takes them from its journal.
#[derive(Args)]
#[command(next_help_heading = "Training")]
pub struct TrainingFlags {
    /// The peak rates to try [default: three, by the model's width; for embedding and reranking one]
    #[arg(long, value_name = "F,...", value_delimiter = ',')]
    #[arg(value_parser = within(0.0, f64::from(f32::MAX)))]
    pub learning_rate: Vec<f64>,

    /// Train the token embeddings at this multiple of the rate [default: 1; for an embedding model on passages 20]
    #[arg(long, value_name = "F", value_parser = within(0.0, 1e3))]
    pub embedding_rate_factor: Option<f64>,

    /// Runs at each rate [default: 3; for embedding and reranking 1]
    #[arg(long, value_name = "N", value_parser = within(1_u64, 1000))]
    pub seeds: Option<u64>,

    /// The first run's seed, from which the others count up [default: 42]
    #[arg(long, value_name = "N", value_parser = within(0, u64::MAX >> 1))]
    pub seed: Option<u64>,

    /// Passes over the data [default: 5 up to a width of 256, else 3; for few rows more, of which
    /// the best is kept; for embedding and reranking 1 to 10]
    #[arg(long, value_name = "F", value_parser = within(1e-9, 1e6))]
    pub num_train_epochs: Option<f64>,

    /// Optimizer steps in a run
    #[arg(long, value_name = "N", value_parser = within(1_u64, 1 << 40))]
    #[arg(conflicts_with = "num_train_epochs")]
    pub max_steps: Option<u64>,

    /// Rows in one pass through the model [default: 32; for reranking 8; for an embedding model on passages 128]
    #[arg(long, value_name = "N", value_parser = within(1_usize, 1 << 16))]
    pub per_device_train_batch_size: Option<usize>,

    /// Passes whose gradients make one step [default: 1]
    #[arg(long, value_name = "N", value_parser = within(1_usize, 1 << 16))]
    pub gradient_accumulation_steps: Option<usize>,

    /// Start from only N layers of the model: its first ones, or for an embedding model some from all depths
    #[arg(long, value_name = "N", value_parser = within(1_usize, 1024))]
    pub keep_layers: Option<usize>,

    /// Compute each layer twice, to keep less in memory
    #[arg(long)]
    pub gradient_checkpointing: bool,

    /// The most tokens in a sequence; a longer text is cut, and a longer sentence of words is read
    /// in parts [default: the model's positions; with RoPE the longest row, up to 2048; for
    /// embedding the model's own length, and for reranking at most 512]
    #[arg(long, value_name = "N", value_parser = within(MIN_LENGTH, 1 << 23))]
    pub max_seq_length: Option<usize>,

    /// Decay of all weights but biases, norms and the tokens that training never sees [default: 0]
    #[arg(long, value_name = "F", value_parser = within(0.0, 1000.0))]
    pub weight_decay: Option<f64>,

    /// The share of a run over which the rate rises; it then falls to 0 [default: 0.1]
    #[arg(long, value_name = "F", value_parser = within(0.0, 1.0))]
    pub warmup_ratio: Option<f64>,

    /// The dropout rate [default: the model's; for an embedding model on passages 0]
    #[arg(long, value_name = "P", value_parser = within(0.0, 0.99))]
    pub dropout: Option<f64>,

    /// Give rare labels no extra weight, and tune no thresholds, so that scores are plain probabilities
    #[arg(long)]
    pub no_balancing: bool,

    /// Keep the file's order
    #[arg(long)]
    pub no_shuffle: bool,

    /// Steps between lines of a run's metrics.csv [default: a twentieth of the run]
    #[arg(long, value_name = "N", value_parser = within(1_u64, 1 << 40))]
    pub logging_steps: Option<u64>,

    /// Steps between a run's checkpoints, which are deleted when it ends
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = within(1_u64, 1 << 40))]
    pub save_steps: u64,

    #[command(flatten)]
    pub(crate) search: SearchFlags,
}
