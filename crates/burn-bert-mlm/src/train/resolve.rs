//! From the flags, the data and the defaults to a run's settings and options. Past this point and
//! `Pretraining::open`, nothing looks at a flag.

use bert_model::Config;
use hdf5_loader::Dataset;
use toolkit::{Given, console};
use wordpiece::Tokenizer;

use super::defaults::{Defaults, EPOCHS_WITHOUT_DROPOUT, Edition};
use super::flags::{EvalStrategy, Flags, LengthFlags, ModelFlags};
use super::options::{Intervals, Options};
use super::pretrained::special_ids;
use super::schedule::{Length, Shape};
use super::settings::{MaskingName, Settings};
use crate::size::{ModelType, Size};

pub(super) fn settings(
    flags @ Flags { model, data, optimizer, seed, .. }: &Flags,
    edition: Edition,
    config: &Config,
    train: &[Dataset],
    ranks: usize,
) -> Settings {
    let are_unlike = train.iter().any(|data| data.layout() != train[0].layout());
    let is_new = model.model_name_or_path.is_none();
    let defaults = if is_new {
        Defaults::new_model(edition, config, flags, train, ranks)
    } else {
        Defaults::PRETRAINED
    };
    let batch_size = data.per_device_train_batch_size.unwrap_or(defaults.batch_size);
    let has_default_dropout = is_new && model.dropout.is_none() && edition.dropout() > 0.0;
    let dropout_after_epochs =
        model.dropout_after_epochs.or(has_default_dropout.then_some(EPOCHS_WITHOUT_DROPOUT));
    Settings {
        model_type: model.model_type.filter(|&own| own != ModelType::Bert),
        swap_vocabulary: model.swap_vocabulary,
        hidden_size: config.hidden_size,
        num_hidden_layers: config.num_hidden_layers,
        num_attention_heads: config.num_attention_heads,
        intermediate_size: config.intermediate_size,
        max_position_embeddings: config.max_position_embeddings,
        dropout: [config.hidden_dropout_prob, config.attention_probs_dropout_prob],
        dropout_after_epochs: dropout_after_epochs.filter(|&epochs| epochs > 0.0),
        init: is_new.then(|| model.init.unwrap_or(edition.init())),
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
    if settings.dropout == [0.0; 2] {
        given.warn_if_any("dropout-after-epochs", "the dropout rate is 0");
    }
    if settings.lr_scheduler_type == Shape::Constant {
        given.warn_if_any("warmup-steps warmup-ratio", "use the scheduler constant-with-warmup");
    }
}

/// A new model for `tokenizer`, by default with these `positions`.
pub(super) fn new_config(
    flags: &ModelFlags,
    edition: Edition,
    tokenizer: &Tokenizer,
    positions: usize,
) -> Config {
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
    config.set_unsaved_dropout(edition.dropout());
    config
}
