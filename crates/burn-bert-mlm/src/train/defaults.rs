//! What a new run does where no flag says otherwise. A resumed run has its own values stored, so these
//! may change from release to release. docs/benchmarks.md has the evidence for them.

use bert_infer::Hardware;
use bert_model::Config;
use bert_tasks::mlm::sampler::Sampler;
use bert_tasks::pretraining::sizing::{AutoSize, USUAL_BATCH_SIZE};
use bert_tasks::pretraining::{InitKind, Inputs, MaskingKind, ModelType, PretrainingConfig};
use bert_train::{
    Execution, ModelShape, OptimizerConfig, OptimizerKind, RunConfig, Scheduler, TaskKeys,
};
use hdf5_loader::Dataset;

use super::flags::Flags;

pub(super) const EPOCHS: f64 = 3.0;
/// A new model's dropout rate.
pub(super) const DROPOUT: f64 = 0.1;
/// Dropout slows a new model down, and pays only once it could learn its text by heart.
const EPOCHS_WITHOUT_DROPOUT: f64 = 4.0;
/// A batch that `--model-size auto` has made larger than this is taken in several passes.
const PASS_TOKENS: usize = 16_384;
const TEACHER_WEIGHT: f64 = 100.0;
/// A student imitates its teacher better with more and smaller heads than a tiny model's two.
pub(super) const MIN_STUDENT_HEADS: usize = 4;

/// A new model's family, unless that is BERT.
pub(super) fn model_type(inputs: &Inputs) -> Option<ModelType> {
    (inputs.teacher.is_some() && inputs.pretrained.is_none()).then_some(ModelType::Modernbert)
}

/// The default config. A pretrained model gets the defaults of Transformers' `Trainer` and
/// `run_mlm.py`. Some of a new model's depend on other flags.
pub(super) fn config(
    flags: &Flags,
    inputs: &Inputs,
    model: &Config,
    global_batch_size: usize,
    hardware: &Hardware,
) -> (RunConfig, PretrainingConfig) {
    let (is_new, is_taught) = (inputs.pretrained.is_none(), inputs.teacher.is_some());
    let row_length =
        inputs.train.iter().map(Dataset::max_seq_length).min().expect("there is a source");
    let step_tokens = (global_batch_size * row_length) as f64;
    let run = RunConfig {
        model: ModelShape::of(model),
        dropout_after_epochs: ((is_new || is_taught) && flags.model.dropout.is_none())
            .then_some(EPOCHS_WITHOUT_DROPOUT),
        seed: 42,
        global_batch_size,
        no_shuffle: false,
        optimizer: match (is_new, is_taught) {
            (true, false) => for_new_model(flags.optimizer.optim, model, step_tokens),
            (true, true) => for_student(for_new_model(flags.optimizer.optim, model, step_tokens)),
            (false, true) => for_taught_layers(model),
            (false, false) => OptimizerConfig::TRANSFORMERS,
        },
        execution: Execution::default(),
        task: TaskKeys::default(),
    };
    // Under `--max-time`, the further steps that a sampled softmax allows outweigh its noise. Beside a teacher,
    // masked tokens are the lesser loss.
    let samples = !hardware.is_gpu && (is_taught || (is_new && flags.length.max_time.is_some()));
    let are_unlike = inputs.train.iter().any(|data| data.layout() != inputs.train[0].layout());
    let task = PretrainingConfig {
        model_type: model_type(inputs),
        swap_vocabulary: false,
        keep_layers: None,
        teacher_layer: None,
        teacher_weight: Some(TEACHER_WEIGHT),
        init: Some(InitKind::Transfer),
        masking: MaskingKind::Dynamic,
        mlm_probability: Some(if is_new && !is_taught { 0.3 } else { 0.15 }),
        softmax_samples: Sampler::worthwhile_samples(model).filter(|_| samples),
        weights: None,
        refresh_bucket_size: are_unlike.then_some(1),
    };
    (run, task)
}

/// A wider model or a smaller step needs a lower rate, or its first updates wipe out the attention
/// that `--init transfer` sets up.
fn for_new_model(
    optim: Option<OptimizerKind>,
    model: &Config,
    step_tokens: f64,
) -> OptimizerConfig {
    let optim = optim.unwrap_or(optimizer(model, step_tokens));
    let narrowness = (128.0 / model.hidden_size as f64).min(1.0);
    let for_width = match optim {
        OptimizerKind::Muon => 6e-3 * narrowness,
        OptimizerKind::Adamw => 3e-3 * narrowness.powf(1.5),
    };
    OptimizerConfig {
        optim,
        learning_rate: for_width * (step_tokens / 4096.0).min(1.0).sqrt(),
        weight_decay: 0.3,
        adam_beta2: 0.98,
        lr_scheduler_type: Scheduler::WarmupStableDecay,
        warmup_ratio: 0.06,
        ..OptimizerConfig::TRANSFORMERS
    }
}

/// The `untaught` model's rate and decay would erase much of what the teacher's embeddings bring.
fn for_student(untaught: OptimizerConfig) -> OptimizerConfig {
    OptimizerConfig { learning_rate: untaught.learning_rate / 3.0, weight_decay: 0.01, ..untaught }
}

/// A pretrained model that has a teacher must move further than `Trainer`'s rate would take it.
fn for_taught_layers(model: &Config) -> OptimizerConfig {
    OptimizerConfig {
        learning_rate: 5e-4 * (384.0 / model.hidden_size as f64),
        weight_decay: 0.01,
        adam_beta2: 0.98,
        lr_scheduler_type: Scheduler::WarmupStableDecay,
        warmup_ratio: 0.06,
        ..OptimizerConfig::TRANSFORMERS
    }
}

/// A new model's optimizer. Muon's work for each step grows with the cube of the width, whatever
/// the batch, so it pays only where a step has many tokens.
pub(super) fn optimizer(config: &Config, step_tokens: f64) -> OptimizerKind {
    let width = config.hidden_size as f64;
    let muon_pays = width <= 512.0 && step_tokens >= 8.0 * width;
    if muon_pays { OptimizerKind::Muon } else { OptimizerKind::Adamw }
}

/// The default of `--per-device-train-batch-size`.
pub(super) fn batch_size(is_new: bool, auto: Option<AutoSize>) -> usize {
    if is_new { auto.map_or(USUAL_BATCH_SIZE, |auto| auto.batch_size) } else { 8 }
}

/// How many of a batch's `rows` go through the model together, if no flag gave their number.
pub(super) fn micro_batch_size(rows: usize, row_length: usize) -> usize {
    rows.min((PASS_TOKENS / row_length).max(USUAL_BATCH_SIZE))
}
