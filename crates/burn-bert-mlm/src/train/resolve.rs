//! From the flags to a run's one config. A flag that is absent takes the value of the run that is
//! resumed or, in a new run, its default. The loop reads the config, and never a flag.

use std::time::Duration;

use bert_infer::Hardware;
use bert_model::Config;
use bert_tasks::pretraining::sizing::{Choice, rules};
use bert_tasks::pretraining::{
    Inputs, MaskingKind, ModelType, PretrainingConfig, PretrainingState, Size, SizeOrAuto,
    special_ids,
};
use bert_train::{
    BatchSplit, EvalStrategy, Execution, Length, ModelShape, OptimizerConfig, Ranks, RunConfig,
    Scheduler, State, TaskKeys,
};
use toolkit::{Error, Given, Result, console};

use super::defaults;
use super::flags::{
    DataFlags, Flags, IntervalFlags, LengthFlags, OptimizerFlags, TrainedModelFlags,
};
use super::plan::{Planned, plan};

pub(super) struct Resolved {
    pub(super) model: Config,
    pub(super) config: RunConfig,
    pub(super) task_state: PretrainingState,
}

/// The run in the output folder, with the keys of pretraining parsed.
struct Stored<'a> {
    config: &'a RunConfig,
    task: PretrainingConfig,
    task_state: PretrainingState,
}

impl<'a> Stored<'a> {
    /// `None` for a run of another kind, which the loop then refuses to resume.
    fn parse(state: &'a State) -> Option<Self> {
        let config = state.config();
        Some(Self {
            config,
            task: config.task.parse().ok()?,
            task_state: state.task_state.parse().ok()?,
        })
    }
}

/// It decides which model is opened, so it is resolved before all else.
pub(super) fn keep_layers(flags: &Flags, stored: Option<&State>) -> Option<usize> {
    flags.teacher.keep_layers.or_else(|| Stored::parse(stored?)?.task.keep_layers)
}

pub(super) fn config(
    flags: &Flags,
    inputs: &mut Inputs,
    stored: Option<&State>,
    ranks: &Ranks,
    hardware: &Hardware,
) -> Result<Resolved> {
    let mut keep_layers = keep_layers(flags, stored);
    let stored = stored.and_then(Stored::parse);
    let stored = stored.as_ref();
    let chosen_before = stored.and_then(|stored| stored.task_state.choice());
    let mut planned = None;
    if flags.model.is_size_auto() && chosen_before.is_none() && inputs.pretrained.is_none() {
        let config_of = |size| new_model(&flags.model, Some(size), inputs, stored);
        let choose = || plan(flags, Planned::Chosen(&config_of), inputs, ranks.count, hardware);
        planned = Some(ranks.on_rank_0(choose)?);
    }
    if let Some(route) = planned.and_then(|plan| plan.route) {
        keep_layers = Some(route.layers);
        inputs.keep_teachers_layers(route.layers)?;
    }
    let inputs = &*inputs;
    let size = match flags.model.model_size {
        Some(SizeOrAuto::Named(size)) => Some(size),
        Some(SizeOrAuto::Auto) => {
            planned.map(|plan| plan.choice).or(chosen_before).and_then(|auto| auto.size)
        }
        None => None,
    };
    let swap_vocabulary = flags.model.swap_vocabulary
        || inputs.is_teacher_swapped()
        || stored.is_some_and(|stored| stored.task.swap_vocabulary);
    let dropout = flags.model.dropout.or(stored.and_then(|stored| given_dropout(stored, inputs)));
    let model = inputs.model_config(
        || new_model(&flags.model, size, inputs, stored),
        swap_vocabulary,
        dropout,
    )?;

    let is_new = inputs.pretrained.is_none();
    if planned.is_none()
        && stored.is_none()
        && (is_new || inputs.teacher.is_some() || flags.data.auto_batch)
    {
        let for_model = || plan(flags, Planned::Given(&model), inputs, ranks.count, hardware);
        planned = Some(ranks.on_rank_0(for_model)?);
    }
    let auto = planned.map(|plan| plan.choice).or(chosen_before);
    let default_rows = auto.map_or(defaults::batch_size(flags, inputs), |auto| auto.batch_size);
    let split = batch_split(
        &flags.data,
        stored.map(|stored| stored.config),
        default_rows,
        |rows| rules::pass_rows(rows, inputs.longest_row(), hardware.is_gpu),
        ranks.count,
    );
    let global_batch_size =
        split.per_device_train_batch_size * split.gradient_accumulation_steps * ranks.count;
    let (base, base_task) = match stored {
        Some(stored) => (stored.config.clone(), stored.task.clone()),
        None => defaults::config(flags, inputs, &model, global_batch_size, planned, hardware),
    };
    let teacher = inputs.teacher.as_ref().filter(|_| base_task.teacher_weight.is_some());
    let layer = flags.teacher.teacher_layer.or(base_task.teacher_layer);
    let task = PretrainingConfig {
        swap_vocabulary,
        keep_layers,
        teacher_layer: teacher.map(|teacher| teacher.layer(layer)).transpose()?,
        teacher_weight: teacher.and(flags.teacher.teacher_weight.or(base_task.teacher_weight)),
        ..pretraining(flags, base_task, &model, is_new)
    };
    let dropout_after_epochs = flags.model.dropout_after_epochs.or(base.dropout_after_epochs);
    let grown = auto.filter(|auto| {
        !is_new && inputs.teacher.is_none() && auto.batch_size > rules::PRETRAINED_ROWS
    });
    let mut optimizer = optimizer(&flags.optimizer, base.optimizer);
    // A stored rate has grown already.
    if let Some(grown) =
        grown.filter(|_| stored.is_none() || flags.optimizer.learning_rate.is_some())
    {
        optimizer.learning_rate =
            rules::rate_for_batch(optimizer.learning_rate, grown.batch_size, &model);
    }
    // A run that started with whole rows keeps them, whatever a later release's recipe says.
    let first_seq_length =
        base.first_seq_length.map(|own| flags.data.first_seq_length.unwrap_or(own));
    let config = RunConfig {
        model: ModelShape::of(&model),
        dropout_after_epochs: dropout_after_epochs.filter(|&epochs| epochs > 0.0),
        first_seq_length: first_seq_length.filter(|&length| length < inputs.longest_row()),
        seed: flags.seed.unwrap_or(base.seed),
        global_batch_size,
        no_shuffle: flags.data.no_shuffle || base.no_shuffle,
        optimizer,
        execution: execution(flags, base.execution, split),
        task: TaskKeys::of(&task),
    };
    let auto = auto
        .filter(|auto| flags.model.is_size_auto() || auto.size.is_some() || auto.epochs.is_some())
        .or(grown);
    let task_state = PretrainingState::new(auto, dropout.is_some());
    Ok(Resolved { model, config, task_state })
}

/// The stored run's dropout rate, if a flag set it. Older runs did not record that, so a rate other
/// than the default counts too.
fn given_dropout(stored: &Stored, inputs: &Inputs) -> Option<f64> {
    let rates = stored.config.model.dropout;
    let default = inputs
        .pretrained
        .as_ref()
        .map_or([defaults::DROPOUT; 2], |model| ModelShape::of(&model.config).dropout);
    (stored.task_state.given_dropout || rates != default).then_some(rates[0])
}

/// A new model's config. Its shape comes from the flags, then `size`, then the stored run.
fn new_model(
    flags: &TrainedModelFlags,
    size: Option<Size>,
    inputs: &Inputs,
    stored: Option<&Stored>,
) -> Config {
    let model_type = flags
        .model_type
        .or(stored.map_or(defaults::model_type(inputs), |stored| stored.task.model_type))
        .unwrap_or(ModelType::Bert);
    let mut sized = size.unwrap_or(Size::Tiny).config(model_type);
    if inputs.teacher.is_some() && flags.hidden_size.is_none() {
        sized.num_attention_heads = sized.num_attention_heads.max(defaults::MIN_STUDENT_HEADS);
    }
    let for_width = flags.hidden_size.map(|width| model_type.intermediate_size(width));
    let stored = stored.map(|stored| stored.config.model);
    let base = stored.filter(|_| size.is_none()).unwrap_or(ModelShape {
        intermediate_size: for_width.unwrap_or(sized.intermediate_size),
        ..ModelShape::of(&sized)
    });
    let positions = stored.map_or(inputs.longest_row(), |stored| stored.max_position_embeddings);
    let tokenizer = &inputs.tokenizer;
    let mut config = Config {
        hidden_size: flags.hidden_size.unwrap_or(base.hidden_size),
        num_hidden_layers: flags.num_hidden_layers.unwrap_or(base.num_hidden_layers),
        num_attention_heads: flags.num_attention_heads.unwrap_or(base.num_attention_heads),
        intermediate_size: flags.intermediate_size.unwrap_or(base.intermediate_size),
        max_position_embeddings: flags.max_position_embeddings.unwrap_or(positions),
        ..sized.with_vocabulary(tokenizer.tokens().len(), special_ids(tokenizer))
    };
    config.set_unsaved_dropout(defaults::DROPOUT);
    config
}

/// A resumed run may have other ranks, or be given only one of the two factors. So an absent factor takes
/// its stored value or else its default, whichever keeps the rows in a step. If neither does, the loop
/// names the difference.
fn batch_split(
    flags: &DataFlags,
    stored: Option<&RunConfig>,
    default_rows: usize,
    pass_rows: impl Fn(usize) -> usize,
    ranks: usize,
) -> BatchSplit {
    let stored_split = stored.and_then(|stored| stored.execution.batch_split);
    let given_rows = flags.per_device_train_batch_size;
    let split = |rows: Option<usize>, accumulation: Option<usize>| {
        let per_device_train_batch_size = given_rows.or(rows).unwrap_or(default_rows);
        let unchanged = stored_split
            .filter(|split| split.per_device_train_batch_size == per_device_train_batch_size);
        let micro_batch_size = given_rows.or(unchanged.map(|split| split.micro_batch_size));
        BatchSplit {
            per_device_train_batch_size,
            gradient_accumulation_steps: flags
                .gradient_accumulation_steps
                .or(accumulation)
                .unwrap_or(1),
            micro_batch_size: micro_batch_size.unwrap_or(pass_rows(per_device_train_batch_size)),
        }
    };
    let Some(stored) = stored else { return split(None, None) };
    // A run of 0.1.0 or 0.2.0 stored only `global_batch_size`.
    let quotient =
        stored.global_batch_size / (ranks * flags.gradient_accumulation_steps.unwrap_or(1));
    let rows = Some(stored_split.map_or(quotient, |split| split.per_device_train_batch_size));
    let accumulation = stored_split.map(|split| split.gradient_accumulation_steps);
    let candidates = [
        split(rows, accumulation),
        split(rows, None),
        split(None, accumulation),
        split(None, None),
    ];
    let keeps_rows = |split: &&BatchSplit| {
        let step_rows =
            split.per_device_train_batch_size.checked_mul(split.gradient_accumulation_steps);
        step_rows.and_then(|rows| rows.checked_mul(ranks)) == Some(stored.global_batch_size)
            && split.micro_batch_size > 0
    };
    *candidates.iter().find(keeps_rows).unwrap_or(&candidates[3])
}

fn pretraining(
    Flags { model, data, train_data, .. }: &Flags,
    base: PretrainingConfig,
    config: &Config,
    is_new: bool,
) -> PretrainingConfig {
    let masking = data.masking.unwrap_or(base.masking);
    let softmax_samples = data.softmax_samples.or(base.softmax_samples);
    let weights = Some(data.weights.clone()).filter(|weights| !weights.is_empty());
    PretrainingConfig {
        model_type: model
            .model_type
            .or(base.model_type)
            .filter(|&family| is_new && family != ModelType::Bert),
        init: model.init.or(base.init).filter(|_| is_new),
        masking,
        mlm_probability: data
            .mlm_probability
            .or(base.mlm_probability)
            .filter(|_| masking == MaskingKind::Dynamic),
        softmax_samples: softmax_samples.filter(|samples| (1..config.vocab_size).contains(samples)),
        weights: weights.or(base.weights.filter(|weights| weights.len() == train_data.len())),
        refresh_bucket_size: data.refresh_bucket_size.or(base.refresh_bucket_size),
        ..base
    }
}

fn optimizer(flags: &OptimizerFlags, base: OptimizerConfig) -> OptimizerConfig {
    OptimizerConfig {
        optim: flags.optim.unwrap_or(base.optim),
        learning_rate: flags.learning_rate.unwrap_or(base.learning_rate),
        weight_decay: flags.weight_decay.unwrap_or(base.weight_decay),
        adam_beta1: flags.adam_beta1.unwrap_or(base.adam_beta1),
        adam_beta2: flags.adam_beta2.unwrap_or(base.adam_beta2),
        adam_epsilon: flags.adam_epsilon.unwrap_or(base.adam_epsilon),
        lr_scheduler_type: flags.lr_scheduler_type.unwrap_or(base.lr_scheduler_type),
        warmup_steps: flags
            .warmup_steps
            .or(base.warmup_steps.filter(|_| flags.warmup_ratio.is_none())),
        warmup_ratio: flags.warmup_ratio.unwrap_or(base.warmup_ratio),
        embeddings_only_steps: flags.embeddings_only_steps.or(base.embeddings_only_steps),
        max_grad_norm: flags.max_grad_norm.unwrap_or(base.max_grad_norm),
        ..base
    }
}

/// The last four fields are not inherited from `base`, since no flag could turn them off again.
fn execution(
    Flags { model, data, length, intervals, .. }: &Flags,
    base: Execution,
    split: BatchSplit,
) -> Execution {
    let patience = length.early_stopping_patience;
    let asks_for_evaluations = intervals.eval_steps.is_some() || patience.is_some();
    Execution {
        batch_split: Some(split),
        per_device_eval_batch_size: data
            .per_device_eval_batch_size
            .or(base.per_device_eval_batch_size),
        logging_steps: intervals.logging_steps.or(base.logging_steps),
        eval_strategy: intervals.eval_strategy.or(base.eval_strategy.filter(|&strategy| {
            match strategy {
                EvalStrategy::No => !asks_for_evaluations,
                EvalStrategy::Epoch => intervals.eval_steps.is_none(),
                EvalStrategy::Steps => true,
            }
        })),
        eval_steps: intervals.eval_steps.or(base.eval_steps),
        save_steps: intervals.save_steps.or(base.save_steps),
        save_seconds: intervals.save_time.map(|time| time.as_secs_f64()).or(base.save_seconds),
        gradient_checkpointing: model.gradient_checkpointing,
        save_total_limit: intervals.save_total_limit,
        early_stopping_patience: patience,
        load_best_model_at_end: intervals.load_best_model_at_end || patience.is_some(),
    }
}

pub(super) fn length(
    flags: &LengthFlags,
    stored: Option<&State>,
    auto: Option<Choice>,
    epoch_steps: u64,
) -> Length {
    let of_epochs = |epochs: f64| Length::MaxSteps((epochs * epoch_steps as f64).ceil() as u64);
    let of_time = |time: Duration| {
        auto.and_then(|auto| auto.epochs).map_or(Length::MaxSeconds(time.as_secs_f64()), of_epochs)
    };
    let given = flags
        .max_time
        .map(of_time)
        .or(flags.max_steps.map(Length::MaxSteps))
        .or(flags.num_train_epochs.map(of_epochs));
    given.or(stored.map(|run| run.length)).unwrap_or(of_epochs(defaults::EPOCHS))
}

/// Fails at flags that cannot be followed, and warns of those that have no effect.
pub(super) fn check_flags(flags: &Flags, given: &Given, config: &RunConfig) -> Result<()> {
    let IntervalFlags { eval_strategy, eval_steps, .. } = flags.intervals;
    let execution = &config.execution;
    if flags.eval_data.is_empty() && execution.load_best_model_at_end {
        let stops_early = execution.early_stopping_patience.is_some();
        let flag = if stops_early { "early-stopping-patience" } else { "load-best-model-at-end" };
        return Err(Error::new(format!("--{flag} needs --eval-data")));
    }
    if flags.eval_data.is_empty()
        && eval_strategy.map_or(eval_steps.is_some(), |when| when != EvalStrategy::No)
    {
        console::warn("without --eval-data nothing is evaluated");
    }
    if eval_strategy == Some(EvalStrategy::No) {
        given.warn_if_any("early-stopping-patience", "nothing is evaluated before the end");
    }
    if eval_strategy.is_some_and(|when| when != EvalStrategy::Steps) {
        given.warn_if_any("eval-steps", "--eval-strategy is not steps");
    }
    let task: PretrainingConfig = config.task.parse()?;
    if task.masking == MaskingKind::Stored {
        given.warn_if_any("mlm-probability", "the stored masks are used");
    }
    if task.teacher_weight.is_none() {
        given.warn_if_any("teacher-layer teacher-weight", "no --teacher's states are taught");
    }
    if task.keep_layers.is_some() {
        given.warn_if_any(
            "model-type init max-position-embeddings",
            "the model has the teacher's layers",
        );
    }
    if config.first_seq_length.is_none() {
        given
            .warn_if_any("first-seq-length", "the rows are no longer, or the run began without it");
    }
    if task.init.is_some() || flags.teacher.teacher.is_some() {
        given.warn_if_any("auto-batch", "this batch follows the run's length anyway");
    }
    if config.model.dropout == [0.0; 2] {
        given.warn_if_any("dropout-after-epochs", "the dropout rate is 0");
    }
    if config.optimizer.lr_scheduler_type == Scheduler::Constant {
        given.warn_if_any("warmup-steps warmup-ratio", "use the scheduler constant-with-warmup");
    }
    Ok(())
}
