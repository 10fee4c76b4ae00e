//! What a new run does where no flag says otherwise. A resumed run has its own values stored, so these
//! may change from release to release. docs/benchmarks.md has the evidence for them.

use bert_infer::Hardware;
use bert_model::Config;
use bert_tasks::mlm::sampler::Sampler;
use bert_tasks::pretraining::sizing::Plan;
use bert_tasks::pretraining::sizing::rules::{self, RunSize};
use bert_tasks::pretraining::{InitKind, Inputs, MaskingKind, ModelType, PretrainingConfig};
use bert_train::{Execution, ModelShape, OptimizerConfig, RunConfig, TaskKeys};
use hdf5_loader::Dataset;

use super::flags::Flags;

pub(super) const EPOCHS: f64 = 3.0;
/// A new model's dropout rate.
pub(super) const DROPOUT: f64 = 0.1;
/// Dropout slows a new model down, and pays only once it could learn its text by heart.
const EPOCHS_WITHOUT_DROPOUT: f64 = 4.0;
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
    plan: Option<Plan>,
    hardware: &Hardware,
) -> (RunConfig, PretrainingConfig) {
    let (is_new, is_taught) = (inputs.pretrained.is_none(), inputs.teacher.is_some());
    let row_length =
        inputs.train.iter().map(Dataset::max_seq_length).min().expect("there is a source");
    let step_tokens = (global_batch_size * row_length) as f64;
    let (tokens, text_tokens) = plan.map_or((0.0, 1), |plan| (plan.tokens, plan.text_tokens));
    let size = RunSize { step_tokens, tokens, epochs: tokens / text_tokens as f64 };
    let untaught = rules::for_new_model(flags.optimizer.optim, model, size);
    let learns_states = plan.and_then(|plan| plan.route).is_none_or(|route| route.is_taught);
    let run = RunConfig {
        model: ModelShape::of(model),
        dropout_after_epochs: ((is_new || is_taught) && flags.model.dropout.is_none())
            .then_some(EPOCHS_WITHOUT_DROPOUT),
        first_seq_length: flags.data.first_seq_length,
        seed: 42,
        global_batch_size,
        no_shuffle: false,
        optimizer: match (is_new, is_taught) {
            (true, false) => untaught,
            (true, true) => rules::for_student(untaught, size),
            (false, true) => rules::for_teachers_layers(model),
            (false, false)
                if plan.is_some_and(|plan| plan.choice.batch_size > rules::PRETRAINED_ROWS) =>
            {
                OptimizerConfig {
                    warmup_ratio: untaught.warmup_ratio,
                    ..OptimizerConfig::TRANSFORMERS
                }
            }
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
        teacher_weight: learns_states.then_some(TEACHER_WEIGHT),
        init: Some(InitKind::Transfer),
        masking: MaskingKind::Dynamic,
        mlm_probability: Some(if (is_new && !is_taught) || !learns_states { 0.3 } else { 0.15 }),
        softmax_samples: Sampler::worthwhile_samples(model).filter(|_| samples),
        weights: None,
        refresh_bucket_size: are_unlike.then_some(1),
    };
    (run, task)
}

/// The default of `--per-device-train-batch-size` in a short run.
pub(super) fn batch_size(flags: &Flags, inputs: &Inputs) -> usize {
    if inputs.pretrained.is_some() && inputs.teacher.is_none() {
        return rules::PRETRAINED_ROWS;
    }
    rules::usual_rows(inputs.longest_row(), flags.data.first_seq_length.is_some())
}
