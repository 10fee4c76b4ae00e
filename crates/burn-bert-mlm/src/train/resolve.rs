//! From the flags, the data and the defaults to a run's settings and options. The loop reads those,
//! and never a flag.

use bert_model::{Config, Sampler};
use hdf5_loader::Dataset;
use toolkit::{Error, Given, Result, console};
use wordpiece::Tokenizer;

use super::defaults::{Defaults, EPOCHS_WITHOUT_DROPOUT, Edition, default_optimizer};
use super::flags::{DataFlags, EvalStrategy, Flags, LengthFlags, ModelFlags};
use super::intervals::{Every, Interval};
use super::options::{Intervals, Options, SAVE_TIME};
use super::pretrained::special_ids;
use super::schedule::{Length, Shape};
use super::settings::{MaskingName, OptimizerName, Settings};
use super::sizing::{Budget, Choice, Problem, Step, USUAL_BATCH_SIZE};
use super::started::Started;
use crate::compute::Hardware;
use crate::size::{ModelType, Size};
use crate::unigram::Unigram;

/// A batch that `--model-size auto` has made larger than this is taken in several passes.
const PASS_TOKENS: usize = 16_384;

pub(super) fn settings(
    flags @ Flags { model, data, optimizer, seed, .. }: &Flags,
    started: &Started,
    config: &Config,
    train: &[Dataset],
    ranks: usize,
    is_gpu: bool,
) -> Settings {
    let edition = started.defaults;
    let are_unlike = train.iter().any(|data| data.layout() != train[0].layout());
    let is_new = model.model_name_or_path.is_none();
    let defaults = if is_new {
        Defaults::new_model(started, config, flags, train, ranks)
    } else {
        Defaults::PRETRAINED
    };
    let batch_size = data.per_device_train_batch_size.unwrap_or(defaults.batch_size);
    let has_default_dropout = is_new && model.dropout.is_none() && edition.dropout() > 0.0;
    let dropout_after_epochs =
        model.dropout_after_epochs.or(has_default_dropout.then_some(EPOCHS_WITHOUT_DROPOUT));
    // Under `--max-time`, the further steps that a sampled softmax allows outweigh its noise.
    let samples_by_default = match &started.settings {
        Some(so_far) => so_far.softmax_samples,
        None if is_new && !is_gpu && flags.length.max_time.is_some() => {
            Sampler::worthwhile_samples(config)
        }
        None => None,
    };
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
        softmax_samples: data
            .softmax_samples
            .or(samples_by_default)
            .filter(|samples| (1..config.vocab_size).contains(samples)),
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

pub(super) fn length(flags: &LengthFlags, choice: Option<Choice>, epoch_steps: u64) -> Length {
    let steps_in = |epochs: f64| (epochs * epoch_steps as f64).ceil() as u64;
    let by_epochs = steps_in(flags.num_train_epochs);
    if let Some(epochs) = flags.max_time.and(choice).and_then(|choice| choice.epochs) {
        return Length::MaxSteps(steps_in(epochs));
    }
    match flags.max_time {
        Some(time) => Length::MaxSeconds(time.as_secs_f64()),
        None => Length::MaxSteps(flags.max_steps.unwrap_or(by_epochs)),
    }
}

/// Rows in one pass through the model.
pub(super) fn micro_batch_size(
    flags: &Flags,
    settings: &Settings,
    ranks: usize,
    row_length: usize,
) -> usize {
    let rows = settings.global_batch_size / (flags.data.gradient_accumulation_steps * ranks);
    pass_rows(&flags.data, rows, row_length)
}

/// How many of a batch's `rows` go through the model together.
fn pass_rows(data: &DataFlags, rows: usize, row_length: usize) -> usize {
    let by_default = rows.min((PASS_TOKENS / row_length).max(USUAL_BATCH_SIZE));
    data.per_device_train_batch_size.unwrap_or(by_default)
}

/// The held-out rows would fill `held_out_steps` steps.
pub(super) fn options(
    flags: &Flags,
    edition: Edition,
    length: Length,
    epoch_steps: u64,
    held_out_steps: f64,
    eval_batch_size: usize,
) -> Options {
    let given = &flags.intervals;
    let patience = flags.length.early_stopping_patience;
    let interval = |given: Option<Every>, by_length: Interval| match given {
        Some(every) => every.in_run(length),
        None if edition.is_first() => Interval::Steps(500),
        None => by_length,
    };
    let evaluating = |given| interval(given, Interval::for_evaluation(length, held_out_steps));
    let evaluates_unasked =
        !flags.eval_data.is_empty() && (!edition.is_first() || patience.is_some());
    let eval = match given.eval_strategy {
        None => {
            (given.eval_steps.is_some() || evaluates_unasked).then(|| evaluating(given.eval_steps))
        }
        Some(EvalStrategy::No) => None,
        Some(EvalStrategy::Steps) => Some(evaluating(given.eval_steps.or(given.logging_steps))),
        Some(EvalStrategy::Epoch) => Some(Interval::Steps(epoch_steps)),
    };
    Options {
        output_dir: flags.output_dir.clone(),
        overwrite_output_dir: flags.overwrite_output_dir,
        gradient_checkpointing: flags.model.gradient_checkpointing,
        save_total_limit: given.save_total_limit,
        saves_last_step: true,
        intervals: Intervals {
            logging: interval(given.logging_steps, Interval::for_logging(length)),
            eval,
            save: interval(given.save_steps, Interval::for_saving(length)),
            save_time: given.save_time.unwrap_or(SAVE_TIME),
            early_stopping_patience: patience,
            load_best_model_at_end: given.load_best_model_at_end || patience.is_some(),
            eval_batch_size,
        },
    }
}

pub(super) fn warn_of_idle_flags(
    flags: &Flags,
    given: &Given,
    settings: &Settings,
    options: &Options,
) {
    if flags.eval_data.is_empty() && options.intervals.eval.is_some() {
        console::warn("without --eval-data nothing is evaluated");
    }
    if options.intervals.eval.is_none() {
        given.warn_if_any("early-stopping-patience", "nothing is evaluated before the end");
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

/// Carries out `--model-size auto`.
pub(super) fn choose_size(
    Flags { model, data, length, optimizer, .. }: &Flags,
    config_of: &dyn Fn(Size) -> Config,
    train: &[Dataset],
    tokenizer: &Tokenizer,
    ranks: usize,
    hardware: &Hardware,
) -> Result<Choice> {
    let shape = [
        model.hidden_size,
        model.num_hidden_layers,
        model.num_attention_heads,
        model.intermediate_size,
    ];
    if shape.iter().any(Option::is_some) {
        return Err(Error::new("--model-size auto chooses the widths, the layers and the heads")
            .help("leave out the flags that set those, or name a size"));
    }
    config_of(Size::Tiny).check().map_err(Error::new)?;
    let text_tokens = Unigram::count(train, tokenizer)?.tokens();
    let row_length = train.iter().map(Dataset::max_seq_length).max().expect("there is a source");
    let batches_in_step = data.gradient_accumulation_steps * ranks;
    let step_rows = data.per_device_train_batch_size.unwrap_or(USUAL_BATCH_SIZE) * batches_in_step;
    let budget = match (length.max_time, length.max_steps) {
        (Some(time), _) => Budget::Seconds(time.as_secs_f64()),
        (None, Some(steps)) => Budget::Tokens(steps as f64 * (step_rows * row_length) as f64),
        (None, None) => Budget::Tokens(length.num_train_epochs * text_tokens as f64),
    };
    let batches_in_step = length.max_steps.is_none().then_some(batches_in_step);
    let samples_of = &|config: &Config| {
        let samples = Sampler::worthwhile_samples(config).filter(|_| !hardware.is_gpu);
        data.softmax_samples.or(samples).filter(|samples| (1..config.vocab_size).contains(samples))
    };
    let step_of = &|config: &Config, usual_rows: usize| {
        let rows = data.per_device_train_batch_size.unwrap_or(usual_rows);
        let step_tokens = rows * data.gradient_accumulation_steps * ranks * row_length;
        let optim = optimizer.optim.unwrap_or(default_optimizer(config, step_tokens as f64));
        let pass_rows = pass_rows(data, rows, row_length);
        let passes = rows.div_ceil(pass_rows) * data.gradient_accumulation_steps;
        Step { pass_rows, passes, uses_muon: optim == OptimizerName::Muon }
    };
    Ok(Problem {
        config_of,
        samples_of,
        step_of,
        text_tokens,
        row_length,
        budget,
        ranks,
        batches_in_step,
    }
    .choose(hardware))
}

/// A new model for `tokenizer`, by default with these `positions`.
pub(super) fn new_config(
    flags: &ModelFlags,
    size: Size,
    edition: Edition,
    tokenizer: &Tokenizer,
    positions: usize,
) -> Config {
    let model_type = flags.model_type.unwrap_or(ModelType::Bert);
    let sized = size.config(model_type);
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
