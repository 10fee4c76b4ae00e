//! One step's losses and gradients, summed over its micro-batches and over the ranks.

use std::time::{Duration, Instant};

use bert_kernels::{Gradients, Loss};
use bert_model::{Batch, Model};

use crate::examples::LocalBatch;
use crate::ranks::Ranks;
use crate::totals::Totals;
use crate::train::state::Seen;

/// For each micro-batch and each of its tasks, the losses of its targets. They stay on the device
/// until they are read.
pub(super) type Losses = Vec<Vec<Option<Loss>>>;

pub(super) struct Backward {
    /// Over all ranks.
    pub(super) seen: Seen,
    pub(super) losses: Losses,
    /// The time that went into summing the gradients, and into waiting for slower ranks.
    pub(super) exchanging: Duration,
}

/// Sets the gradients of the weights that the step's tasks use, and no others.
///
/// Each task's loss is divided by its targets in the whole step, so how that is cut into
/// micro-batches and ranks does not matter.
pub(super) fn backward(
    local: &LocalBatch,
    model: &Model,
    gradients: &Gradients,
    ranks: &Ranks,
    checkpointing: bool,
) -> Backward {
    let counts = Counts::over_ranks(local, ranks);
    gradients.clear();
    let pass = |batch| model.backward(batch, &counts.targets, checkpointing, gradients);
    let losses = local.micro_batches.iter().map(pass).collect();

    let with_counts = || local.tasks.iter().zip(&counts.targets);
    let started = Instant::now();
    if ranks.count > 1 {
        let used = Vec::from_iter(
            with_counts().filter(|(_, count)| **count > 0.0).map(|(task, _)| task.clone()),
        );
        // A rank may have had no rows, or none with a target.
        if !used.is_empty() {
            for parameter in model.parameters_for(&used) {
                gradients.set_to_zero_if_unset(parameter.slot);
            }
        }
        ranks.sum_gradients(gradients);
    }
    let masked: f64 =
        with_counts().filter(|(task, _)| task.predicts_tokens()).map(|(_, count)| count).sum();
    let seen =
        Seen { rows: counts.rows as u64, tokens: counts.tokens as u64, targets: masked as u64 };
    Backward { seen, losses, exchanging: started.elapsed() }
}

/// The size of a whole step.
struct Counts {
    rows: f64,
    tokens: f64,
    /// For each task.
    targets: Vec<f64>,
}

impl Counts {
    fn over_ranks(local: &LocalBatch, ranks: &Ranks) -> Self {
        let batches = &local.micro_batches;
        let mut counts = vec![local.rows, batches.iter().map(Batch::tokens).sum()];
        for task in 0..local.tasks.len() {
            counts.push(batches.iter().map(|batch| batch.targets()[task].labels.len()).sum());
        }
        let mut sums = Vec::from_iter(counts.into_iter().map(|count| count as f64));
        ranks.sum(&mut sums);
        Self { rows: sums[0], tokens: sums[1], targets: sums.split_off(2) }
    }
}

/// Reads the `losses` of [`backward`], which waits for the device, and sums them over the ranks.
pub(super) fn read_losses(
    local: &LocalBatch,
    losses: &Losses,
    model: &Model,
    ranks: &Ranks,
    log_frequencies: &[f32],
) -> Totals {
    let mut totals = Totals::default();
    for (index, task) in local.tasks.iter().enumerate() {
        let sums = totals.of(local.source, task);
        for (batch, losses) in local.micro_batches.iter().zip(losses) {
            let Some(loss) = &losses[index] else { continue };
            let targets = &batch.targets()[index];
            sums.add_targets(targets, log_frequencies);
            sums.loss += loss.terms(model.backend()).into_iter().map(f64::from).sum::<f64>();
            for &label in &targets.labels {
                sums.divergence_threshold += task.divergence_threshold(label, &model.config);
            }
        }
    }
    totals.sum_over(ranks);
    totals
}
