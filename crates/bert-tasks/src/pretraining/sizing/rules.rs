//! How a run's batch and optimizer follow its model, its text and its length. docs/planning.md says which of these
//! rules were measured, and which follow published runs.

use bert_model::Config;
use bert_train::{OptimizerConfig, OptimizerKind, Scheduler};

/// A new model's step in a short run.
const USUAL_STEP_TOKENS: usize = 4096;
/// The run for which that step is best.
const TOKENS_FOR_USUAL_STEP: f64 = 28e6;
const USUAL_ROWS: usize = 32;
/// A pretrained model's batch in a short run, as in Transformers' `Trainer`.
pub const PRETRAINED_ROWS: usize = 8;
/// Fewer tokens in a pass leave a GPU waiting for its host.
const GPU_PASS_TOKENS: usize = 32_768;

const WITH_WARMUP_AND_DECAY: OptimizerConfig = OptimizerConfig {
    adam_beta2: 0.98,
    lr_scheduler_type: Scheduler::WarmupStableDecay,
    warmup_ratio: 0.06,
    ..OptimizerConfig::TRANSFORMERS
};

/// The size of a run, as far as it is known before it starts.
#[derive(Clone, Copy)]
pub struct RunSize {
    pub step_tokens: f64,
    pub tokens: f64,
    pub epochs: f64,
}

/// Those outside the embeddings.
pub(super) fn weights(config: &Config) -> f64 {
    config.non_embedding_parameters() as f64
}

/// The tokens to train on for each weight. Published encoders of 100 million weights had about 200, and small ones
/// do better on tasks with far fewer.
pub(super) fn tokens_per_weight(config: &Config) -> f64 {
    (20.0 * (weights(config) / 1e6).sqrt()).min(200.0)
}

/// Whether a model has at most two weights for each token of its text.
pub(super) fn has_enough_text(config: &Config, text_tokens: u64) -> bool {
    weights(config) <= 2.0 * text_tokens as f64
}

/// The best step for a run of so many `tokens`.
pub(super) fn step_tokens(tokens: f64) -> f64 {
    USUAL_STEP_TOKENS as f64 * (tokens / TOKENS_FOR_USUAL_STEP).powf(0.65)
}

/// A new model's optimizer. Muon's work for each step grows with the cube of the width, whatever the batch, so it
/// pays only where a step has many tokens.
pub fn optimizer_kind(model: &Config, step_tokens: f64) -> OptimizerKind {
    let width = model.hidden_size as f64;
    let muon_pays = step_tokens >= width * if width <= 512.0 { 8.0 } else { 32.0 };
    if muon_pays { OptimizerKind::Muon } else { OptimizerKind::Adamw }
}

/// A wider model or a smaller step needs a lower rate, or its first updates wipe out the attention that
/// `--init transfer` sets up.
pub fn for_new_model(
    optim: Option<OptimizerKind>,
    model: &Config,
    run: RunSize,
) -> OptimizerConfig {
    let optim = optim.unwrap_or(optimizer_kind(model, run.step_tokens));
    let narrowness = (128.0 / model.hidden_size as f64).min(1.0);
    let for_width = match optim {
        OptimizerKind::Muon => 6e-3 * narrowness,
        OptimizerKind::Adamw => {
            let for_large_steps = (run.step_tokens / 65_536.0).max(1.0).sqrt();
            (3e-3 * narrowness.powf(1.5) * for_large_steps).min(4.7e-3 * narrowness)
        }
    };
    OptimizerConfig {
        optim,
        learning_rate: for_width * (run.step_tokens / USUAL_STEP_TOKENS as f64).min(1.0).sqrt(),
        weight_decay: weight_decay(run),
        ..WITH_WARMUP_AND_DECAY
    }
}

/// Decay adds up over the steps, so a long run needs less of it, unless it could learn its text by heart.
fn weight_decay(RunSize { step_tokens, tokens, epochs }: RunSize) -> f64 {
    let share_of_most = (5000.0 * step_tokens / tokens).max(epochs / 100.0).clamp(0.1, 1.0);
    (30.0 * share_of_most).round() / 100.0
}

/// The `untaught` model's rate and decay would erase much of what the teacher's embeddings bring. With little decay the
/// weights grow with the root of the steps, until finetuning hardly moves them, so a longer run takes a lower rate.
pub fn for_student(untaught: OptimizerConfig, run: RunSize) -> OptimizerConfig {
    let for_length = (1000.0 * run.step_tokens / run.tokens).sqrt().clamp(0.25, 1.0);
    let learning_rate = untaught.learning_rate / 3.0 * for_length;
    OptimizerConfig { learning_rate, weight_decay: 0.01, ..untaught }
}

/// Pretrained layers that have a teacher, or that were a teacher's, must move further than `Trainer`'s rate would
/// take them.
pub fn for_teachers_layers(model: &Config) -> OptimizerConfig {
    let learning_rate = 5e-4 * (384.0 / model.hidden_size as f64);
    OptimizerConfig { learning_rate, weight_decay: 0.01, ..WITH_WARMUP_AND_DECAY }
}

/// A pretrained model's `rate` for a short run, in a planned batch of so many `rows`.
pub fn rate_for_batch(rate: f64, rows: usize, model: &Config) -> f64 {
    let grown = rate * (rows as f64 / PRETRAINED_ROWS as f64).sqrt();
    grown.min(0.4 / model.hidden_size as f64).max(rate)
}

/// A new model's batch in a short run. Rows that `are_cut` into short sequences count by their tokens.
pub fn usual_rows(row_length: usize, are_cut: bool) -> usize {
    if are_cut { (USUAL_STEP_TOKENS / row_length).clamp(1, USUAL_ROWS) } else { USUAL_ROWS }
}

/// How many of a planned batch's `rows` go through the model together.
pub fn pass_rows(rows: usize, row_length: usize, is_on_gpu: bool) -> usize {
    let pass_tokens = if is_on_gpu { GPU_PASS_TOKENS } else { USUAL_STEP_TOKENS };
    rows.min((pass_tokens / row_length).max(USUAL_ROWS))
}
