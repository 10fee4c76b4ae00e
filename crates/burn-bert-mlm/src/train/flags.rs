//! The flags of `train`. Most are optional here, because `resolve` fills in an absent one: from the run
//! that is resumed, or else from defaults that depend on the model.

use std::path::PathBuf;
use std::time::Duration;

use bert_tasks::pretraining::{InitKind, MaskingKind, ModelType, SizeOrAuto};
use bert_train::{EvalStrategy, Every, MAX_STEPS, OptimizerKind, Scheduler};
use clap::Args;
use toolkit::parse::{self, within};

use crate::shared_flags::{HardwareFlags, RankFlags};

pub(crate) const EXAMPLE: &str = "Example:\n  burn-bert-mlm train --train-data work/shards/train \
    --eval-data work/shards/validation --output-dir work/model";

/// The flags that describe a new model.
const SHAPE_FLAGS: [&str; 8] = [
    "model_type",
    "model_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "max_position_embeddings",
    "init",
];

#[derive(Args)]
pub(crate) struct Flags {
    /// Folders of shards to train on
    #[arg(long, value_name = "DIR", num_args = 1.., required = true)]
    pub(super) train_data: Vec<PathBuf>,

    /// Folders of shards to evaluate on, at the end and as --eval-strategy says
    #[arg(long, value_name = "DIR", num_args = 1..)]
    pub(super) eval_data: Vec<PathBuf>,

    /// Where to write the model, its checkpoints and its metrics
    #[arg(long, value_name = "DIR")]
    pub(super) output_dir: PathBuf,

    /// Start again, deleting what an earlier run wrote there
    #[arg(long)]
    pub(super) overwrite_output_dir: bool,

    /// Time a few steps, say what the whole run would take, and write nothing
    #[arg(long)]
    pub(super) dry_run: bool,

    /// For `bertsmith`: only fail if the run in the output folder could not go on with these flags
    #[arg(long, hide = true)]
    pub(super) check_resume: bool,

    /// Decides the initial weights, the order, the masks and dropout [default: 42]
    #[arg(long, value_name = "N")]
    pub(super) seed: Option<u64>,

    #[command(flatten)]
    pub(super) model: TrainedModelFlags,
    #[command(flatten)]
    pub(super) teacher: TeacherFlags,
    #[command(flatten)]
    pub(super) data: DataFlags,
    #[command(flatten)]
    pub(super) optimizer: OptimizerFlags,
    #[command(flatten)]
    pub(super) length: LengthFlags,
    #[command(flatten)]
    pub(super) intervals: IntervalFlags,
    #[command(flatten)]
    pub(crate) hardware: HardwareFlags,
    #[command(flatten)]
    pub(crate) ranks: RankFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub(super) struct TrainedModelFlags {
    /// A pretrained model to continue: a folder, or a Hub id with an optional @REVISION
    #[arg(long, value_name = "MODEL")]
    #[arg(conflicts_with_all = SHAPE_FLAGS)]
    pub(super) model_name_or_path: Option<PathBuf>,

    /// Move that model to the shards' tokenizer: shared tokens keep their rows, and others start from
    /// their old pieces
    #[arg(long)]
    pub(super) swap_vocabulary: bool,

    /// Train a sentence-transformers model on masked text, although that makes its embeddings worse
    #[arg(long)]
    pub(super) allow_mlm_on_embedding_model: bool,

    /// The family of a new model [default: bert; with a teacher, modernbert]
    #[arg(long, value_enum)]
    pub(super) model_type: Option<ModelType>,

    /// The size of a new model, as hidden/layers/heads [default: tiny]
    #[arg(long, value_enum)]
    pub(super) model_size: Option<SizeOrAuto>,

    /// The tokenizer of shards that bring none
    #[arg(long, value_name = "TOKENIZER")]
    pub(super) tokenizer: Option<PathBuf>,

    /// The width of a new model [default: --model-size's]
    #[arg(long, value_name = "N")]
    pub(super) hidden_size: Option<usize>,

    /// The depth of a new model [default: --model-size's]
    #[arg(long, value_name = "N")]
    pub(super) num_hidden_layers: Option<usize>,

    /// The heads of a new model [default: --model-size's; with a teacher at least 4]
    #[arg(long, value_name = "N")]
    pub(super) num_attention_heads: Option<usize>,

    /// The feed-forward width of a new model [default: --model-size's; with --hidden-size, 4 times
    /// that, and in ModernBERT 1.5 times]
    #[arg(long, value_name = "N")]
    pub(super) intermediate_size: Option<usize>,

    /// The positions of a new model, if it is to read longer rows later [default: the longest row]
    #[arg(long, value_name = "N", value_parser = within(3, shard_format::MAX_SEQ_LENGTH))]
    pub(super) max_position_embeddings: Option<usize>,

    /// The dropout rate [default: 0.1; pretrained: the model's]
    #[arg(long, value_name = "P", value_parser = within(0.0, 0.99))]
    pub(super) dropout: Option<f64>,

    /// Train this many epochs without dropout first [default: 4 for a new model without --dropout;
    /// else 0]
    #[arg(long, value_name = "F", value_parser = within(0.0, 1e6))]
    pub(super) dropout_after_epochs: Option<f64>,

    /// The initial weights of a new model [default: transfer]
    #[arg(long, value_enum)]
    pub(super) init: Option<InitKind>,

    /// Compute each layer twice, to keep less in memory
    #[arg(long)]
    pub(super) gradient_checkpointing: bool,
}

impl TrainedModelFlags {
    pub(super) fn is_size_auto(&self) -> bool {
        matches!(self.model_size, Some(SizeOrAuto::Auto))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Teacher")]
pub(super) struct TeacherFlags {
    /// A model to learn from, beside masked tokens: a folder or a Hub id. A new model starts from its
    /// embeddings
    #[arg(long, value_name = "MODEL")]
    pub(super) teacher: Option<PathBuf>,

    /// Start from the first N layers of the teacher, or of --model-name-or-path
    #[arg(long, value_name = "N", value_parser = within(1_usize, 1024), conflicts_with_all = SHAPE_FLAGS)]
    pub(super) keep_layers: Option<usize>,

    /// The layer whose states are taught, from 1 [default: five sixths up in an embedding model, else two thirds]
    #[arg(long, value_name = "N", value_parser = within(1_usize, 1024))]
    pub(super) teacher_layer: Option<usize>,

    /// The weight of the teacher's loss, beside 1 for masked tokens [default: 100]
    #[arg(long, value_name = "F", value_parser = within(0.0, 1e6))]
    pub(super) teacher_weight: Option<f64>,
}

#[derive(Args)]
#[command(next_help_heading = "Batches")]
pub(super) struct DataFlags {
    /// Which tokens are targets [default: dynamic]
    #[arg(long, value_enum)]
    pub(super) masking: Option<MaskingKind>,

    /// The share of targets under dynamic masking [default: 0.3; when continuing or imitating a model 0.15]
    #[arg(long, value_name = "F", value_parser = parse::rate)]
    pub(super) mlm_probability: Option<f64>,

    /// Train with a softmax over about this many sampled tokens; 0 takes all [default: 0; for a new,
    /// small model on the CPU under --max-time, by its size]
    #[arg(long, value_name = "N", value_parser = softmax_samples)]
    pub(super) softmax_samples: Option<usize>,

    /// Rows in one pass through the model, on each rank [default: 32, and more in a long run; pretrained: 8]
    #[arg(long, value_name = "N", value_parser = within(1_usize, 1 << 16))]
    pub(super) per_device_train_batch_size: Option<usize>,

    /// Let a pretrained model's batch grow with the run's length, and --learning-rate with its root
    #[arg(long)]
    pub(super) auto_batch: bool,

    /// In seven of eight steps, cut sequences to N tokens for 70% of the run, and to 2N until 85%
    #[arg(long, value_name = "N", value_parser = within(1, shard_format::MAX_SEQ_LENGTH))]
    pub(super) first_seq_length: Option<usize>,

    /// Rows in an evaluation batch [default: 8; on CUDA, enough for 8,192 tokens]
    #[arg(long, value_name = "N", value_parser = within(1_usize, 1 << 16))]
    pub(super) per_device_eval_batch_size: Option<usize>,

    /// Passes whose gradients make one step [default: 1]
    #[arg(long, value_name = "N", value_parser = within(1_usize, 1 << 16))]
    pub(super) gradient_accumulation_steps: Option<usize>,

    /// Each training folder's share of the rows [default: their sizes]
    #[arg(long, value_name = "W,...", value_delimiter = ',', allow_hyphen_values = true)]
    pub(super) weights: Vec<f64>,

    /// Draw each step from one folder, for this many steps running [default: 1 if the folders
    /// differ in task or shape; else batches mix them]
    #[arg(long, value_name = "N", value_parser = within(1_u64, 1 << 30))]
    pub(super) refresh_bucket_size: Option<u64>,

    /// Keep the stored order, and let the folders take turns
    #[arg(long)]
    pub(super) no_shuffle: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Optimizer")]
pub(super) struct OptimizerFlags {
    /// The optimizer [default: adamw; muon for a new model with large enough steps]
    #[arg(long, value_enum)]
    pub(super) optim: Option<OptimizerKind>,

    /// The peak learning rate [default: by the model's width and the step's size; pretrained: 5e-5]
    #[arg(long, value_name = "F", value_parser = within(0.0, f64::from(f32::MAX)))]
    pub(super) learning_rate: Option<f64>,

    /// Decay of all weights but biases and norms [default: 0.3, and less in a long run; pretrained: 0]
    #[arg(long, value_name = "F", value_parser = within(0.0, 1000.0))]
    pub(super) weight_decay: Option<f64>,

    /// The decay of AdamW's mean gradient [default: 0.9]
    #[arg(long, value_name = "F", value_parser = within(0.0, 0.999_999))]
    pub(super) adam_beta1: Option<f64>,

    /// The decay of AdamW's mean squared gradient [default: 0.98; pretrained: 0.999]
    #[arg(long, value_name = "F", value_parser = within(0.0, 0.999_999))]
    pub(super) adam_beta2: Option<f64>,

    /// Added to AdamW's denominator [default: 1e-8]
    #[arg(long, value_name = "F", value_parser = within(1e-15, 1.0))]
    pub(super) adam_epsilon: Option<f64>,

    /// After a divergence, go on from the last good checkpoint with this peak rate
    #[arg(long, value_name = "F", value_parser = within(0.0, f64::from(f32::MAX)), conflicts_with = "overwrite_output_dir")]
    pub(super) recovery_learning_rate: Option<f64>,

    /// The course of the learning rate [default: warmup-stable-decay; pretrained: linear]
    #[arg(long, value_enum, value_name = "NAME")]
    pub(super) lr_scheduler_type: Option<Scheduler>,

    /// Steps over which the rate rises from 0
    #[arg(long, value_name = "N", conflicts_with = "warmup_ratio", value_parser = warmup_steps)]
    pub(super) warmup_steps: Option<u64>,

    /// The share of the run over which the rate rises [default: 0.06; pretrained: 0]
    #[arg(long, value_name = "F", value_parser = within(0.0, 1.0))]
    pub(super) warmup_ratio: Option<f64>,

    /// For this many steps, train only the tokens' embeddings and the decoder's bias
    #[arg(long, value_name = "N", value_parser = within(1, MAX_STEPS))]
    pub(super) embeddings_only_steps: Option<u64>,

    /// Clip the whole gradient to this L2 norm; 0 does not clip [default: 1]
    #[arg(long, value_name = "F", value_parser = within(0.0, 1e12))]
    pub(super) max_grad_norm: Option<f64>,
}

fn softmax_samples(text: &str) -> Result<usize, &'static str> {
    let samples = text.parse().ok().filter(|&samples| samples == 0 || samples >= 16);
    samples.ok_or("expected a whole number from 16, or 0 for the whole vocabulary")
}

/// Transformers also takes a share of the run here.
fn warmup_steps(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| "expected a whole number; a share of the run is --warmup-ratio")
}

#[derive(Args)]
#[command(next_help_heading = "Length")]
pub(super) struct LengthFlags {
    /// Passes over the data [default: 3]
    #[arg(long, value_name = "F", value_parser = within(1e-9, 1e6))]
    pub(super) num_train_epochs: Option<f64>,

    /// Optimizer steps
    #[arg(long, value_name = "N", value_parser = within(1, MAX_STEPS), conflicts_with = "num_train_epochs")]
    pub(super) max_steps: Option<u64>,

    /// Fit the whole schedule into a time, such as 90s, 10m or 2h30m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[arg(conflicts_with_all = ["num_train_epochs", "max_steps"])]
    pub(super) max_time: Option<Duration>,

    /// End a run that is under way after this many more steps, at the end of which the rate is 0
    #[arg(long, value_name = "STEPS", value_parser = within(1, MAX_STEPS))]
    #[arg(conflicts_with_all = ["overwrite_output_dir", "dry_run"])]
    pub(super) finish_in: Option<u64>,

    /// Stop after this many evaluations without a new best, and export the best weights
    #[arg(long, value_name = "N", value_parser = within(1_usize, 1 << 30))]
    pub(super) early_stopping_patience: Option<usize>,
}

#[derive(Args)]
#[command(next_help_heading = "Logging and saving")]
pub(super) struct IntervalFlags {
    /// Steps between lines of metrics.csv, or below 1 a share of the run [default: 0.01, and at most
    /// 500 steps]
    #[arg(long, value_name = "N|F", value_parser = Every::parse)]
    pub(super) logging_steps: Option<Every>,

    /// When to evaluate before the end [default: steps]
    #[arg(long, value_enum)]
    pub(super) eval_strategy: Option<EvalStrategy>,

    /// Steps between evaluations, or below 1 a share of the run [default: 0.05, or more if they would take long; with
    /// --eval-strategy steps, a given --logging-steps]
    #[arg(long, value_name = "N|F", value_parser = Every::parse)]
    pub(super) eval_steps: Option<Every>,

    /// Steps between checkpoints, or below 1 a share of the run; there is always one at the end [default: 0.1, and at least 500
    /// steps]
    #[arg(long, value_name = "N|F", value_parser = Every::parse)]
    pub(super) save_steps: Option<Every>,

    /// Also save once this long has passed without a checkpoint; later ones replace these [default: 30m]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub(super) save_time: Option<Duration>,

    /// How many checkpoints to keep; the newest and the best always stay [default: all]
    #[arg(long, value_name = "N", value_parser = within(1_usize, 1 << 30))]
    pub(super) save_total_limit: Option<usize>,

    /// Export the weights with the lowest evaluation loss, not the last
    #[arg(long)]
    pub(super) load_best_model_at_end: bool,
}
