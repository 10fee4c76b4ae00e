//! From the flags, the data and the defaults to a run's settings and options. Past this point and
//! `Pretraining::open`, nothing looks at a flag.

use bert_model::Config;
use hdf5_loader::Dataset;
use toolkit::{Given, console};
use wordpiece::Tokenizer;

use super::flags::{EvalStrategy, Flags, LengthFlags, ModelFlags};
use super::options::{Intervals, Options};
use super::pretrained::special_ids;
use super::schedule::{Length, Shape};
use super::settings::{InitName, MaskingName, OptimizerName, Settings};
use crate::size::{ModelType, Size};

/// What differs between starting a model and continuing one.
struct Defaults {
    mlm_probability: f64,
    batch_size: usize,
    optim: OptimizerName,
    learning_rate: f64,
    weight_decay: f64,
    adam_beta2: f64,
    schedule: Shape,
    warmup_ratio: f64,
}

impl Defaults {
    /// Those of Transformers' `Trainer` and `run_mlm.py`.
    const PRETRAINED: Self = Self {
        mlm_probability: 0.15,
        batch_size: 8,
        optim: OptimizerName::Adamw,
        learning_rate: 5e-5,
        weight_decay: 0.0,
        adam_beta2: 0.999,
        schedule: Shape::Linear,
        warmup_ratio: 0.0,
    };

    /// A wider model or a smaller step needs a lower rate, or its first updates wipe out the fast
    /// init. Muon's work for each step grows with the cube of the width, whatever the batch, so it
    /// pays only where a step has many tokens.
    fn new_model(
        config: &Config,
        Flags { data, optimizer, .. }: &Flags,
        train: &[Dataset],
        ranks: usize,
    ) -> Self {
        let batch_size = data.per_device_train_batch_size.unwrap_or(32);
        let rows = (batch_size * data.gradient_accumulation_steps * ranks) as f64;
        let length = train.iter().map(Dataset::max_seq_length).min().expect("there is a source");
        let tokens = rows * length as f64;
        let width = config.hidden_size as f64;
        let muon_pays = width <= 512.0 && tokens >= 8.0 * width;
        let optim = optimizer.optim.unwrap_or(if muon_pays {
            OptimizerName::Muon
        } else {
            OptimizerName::Adamw
        });
        let narrowness = (128.0 / width).min(1.0);
        let for_width = match optim {
            OptimizerName::Muon => 6e-3 * narrowness,
            OptimizerName::Adamw => 3e-3 * narrowness.powf(1.5),
        };
        Self {
            mlm_probability: 0.3,
            batch_size,
            optim,
            learning_rate: for_width * (tokens / 4096.0).min(1.0).sqrt(),
            weight_decay: 0.01,
            adam_beta2: 0.98,
            schedule: Shape::WarmupStableDecay,
            warmup_ratio: 0.06,
        }
    }
}

pub(super) fn settings(
    flags @ Flags { model, data, optimizer, seed, .. }: &Flags,
    config: &Config,
    train: &[Dataset],
    ranks: usize,
) -> Settings {
    let are_unlike = train.iter().any(|data| data.layout() != train[0].layout());
    let is_new = model.model_name_or_path.is_none();
    let defaults = if is_new {
        Defaults::new_model(config, flags, train, ranks)
    } else {
        Defaults::PRETRAINED
    };
    let batch_size = data.per_device_train_batch_size.unwrap_or(defaults.batch_size);
    Settings {
        model_type: model.model_type.filter(|&own| own != ModelType::Bert),
        swap_vocabulary: model.swap_vocabulary,
        hidden_size: config.hidden_size,
        num_hidden_layers: config.num_hidden_layers,
        num_attention_heads: config.num_attention_heads,
        intermediate_size: config.intermediate_size,
        max_position_embeddings: config.max_position_embeddings,
        dropout: [config.hidden_dropout_prob, config.attention_probs_dropout_prob],
        init: is_new.then(|| model.init.unwrap_or(InitName::Fast)),
        masking: data.masking,
        mlm_probability: (data.masking == MaskingName::Dynamic)
            .then(|| data.mlm_probability.unwrap_or(defaults.mlm_probability)),
        seed: *seed,
        global_batch_size: batch_size * data.gradient_accumulation_steps * ranks,
        weights: Some(data.weights.clone()).filter(|weights| !weights.is_empty()),
        refresh_bucket_size: data.refresh_bucket_size.or(are_unlike.then_some(1)),
        no_shuffle: data.no_shuffle,
        optim: optimizer.optim.unwrap_or(defaults.optim),
        learning_rate: optimizer.learning_rate.unwrap_or(defaults.learning_rate),
        weight_decay: optimizer.weight_decay.unwrap_or(defaults.weight_decay),
        adam_beta1: optimizer.adam_beta1,
        adam_beta2: optimizer.adam_beta2.unwrap_or(defaults.adam_beta2),
        adam_epsilon: optimizer.adam_epsilon,
        lr_scheduler_type: optimizer.lr_scheduler_type.unwrap_or(defaults.schedule),
        warmup_steps: optimizer.warmup_steps,
        warmup_ratio: optimizer.warmup_ratio.unwrap_or(defaults.warmup_ratio),
        embeddings_only_steps: optimizer.embeddings_only_steps,
        max_grad_norm: optimizer.max_grad_norm,
    }
}

pub(super) fn length(flags: &LengthFlags, epoch_steps: u64) -> Length {
    let by_epochs = (flags.num_train_epochs * epoch_steps as f64).ceil() as u64;
    match flags.max_time {
        Some(time) => Length::MaxSeconds(time.as_secs_f64()),
        None => Length::MaxSteps(flags.max_steps.unwrap_or(by_epochs)),
    }
}

/// Rows in one pass through the model.
pub(super) fn micro_batch_size(flags: &Flags, settings: &Settings, ranks: usize) -> usize {
    settings.global_batch_size / (flags.data.gradient_accumulation_steps * ranks)
}

pub(super) fn options(flags: &Flags, epoch_steps: u64) -> Options {
    let given = &flags.intervals;
    let eval_steps = match given.eval_strategy {
        None => given.eval_steps,
        Some(EvalStrategy::No) => None,
        Some(EvalStrategy::Steps) => given.eval_steps.or(Some(given.logging_steps)),
        Some(EvalStrategy::Epoch) => Some(epoch_steps),
    };
    Options {
        output_dir: flags.output_dir.clone(),
        overwrite_output_dir: flags.overwrite_output_dir,
        gradient_checkpointing: flags.model.gradient_checkpointing,
        save_total_limit: given.save_total_limit,
        saves_last_step: true,
        intervals: Intervals {
            logging_steps: given.logging_steps,
            eval_steps,
            save_steps: given.save_steps,
            load_best_model_at_end: given.load_best_model_at_end,
            eval_batch_size: flags.data.per_device_eval_batch_size,
        },
    }
}

pub(super) fn warn_of_idle_flags(
    flags: &Flags,
    given: &Given,
    settings: &Settings,
    options: &Options,
) {
    if flags.eval_data.is_empty() && options.intervals.eval_steps.is_some() {
        console::warn("without --eval-data nothing is evaluated");
    }
    if flags.intervals.eval_strategy.is_some_and(|when| when != EvalStrategy::Steps) {
        given.warn_if_any("eval-steps", "--eval-strategy is not steps");
    }
    if settings.mlm_probability.is_none() {
        given.warn_if_any("mlm-probability", "the stored masks are used");
    }
    if settings.lr_scheduler_type == Shape::Constant {
        given.warn_if_any("warmup-steps warmup-ratio", "use the scheduler constant-with-warmup");
    }
}

/// A new model for `tokenizer`, by default with these `positions`.
pub(super) fn new_config(flags: &ModelFlags, tokenizer: &Tokenizer, positions: usize) -> Config {
    let model_type = flags.model_type.unwrap_or(ModelType::Bert);
    let sized = flags.model_size.unwrap_or(Size::Tiny).config(model_type);
    let for_width = flags.hidden_size.map(|width| model_type.intermediate_size(width));
    let mut config = Config {
        hidden_size: flags.hidden_size.unwrap_or(sized.hidden_size),
        num_hidden_layers: flags.num_hidden_layers.unwrap_or(sized.num_hidden_layers),
        num_attention_heads: flags.num_attention_heads.unwrap_or(sized.num_attention_heads),
        intermediate_size: flags.intermediate_size.or(for_width).unwrap_or(sized.intermediate_size),
        max_position_embeddings: flags.max_position_embeddings.unwrap_or(positions),
        ..sized.with_vocabulary(tokenizer.tokens().len(), special_ids(tokenizer))
    };
    config.set_dropout(0.0);
    config
}
