//! One step's losses and gradients, summed over its micro-batches and over the ranks.

use std::time::{Duration, Instant};

use bert_kernels::{Gradients, Loss};
use bert_model::Model;

use crate::distributed::{Exchange, GradientSum, Ranks, Summed};
use crate::examples::LocalBatch;
use crate::job::Job;
use crate::objective::backward;
use crate::state::Seen;
use crate::totals::Totals;

/// For each micro-batch and each objective, the losses of its targets. They stay on the device until
/// they are read.
pub(super) type Losses = Vec<Vec<Option<Loss>>>;

/// What [`accumulate`] returns beside the gradients.
pub(super) struct Passes {
    /// The step's rows, tokens and targets, over all ranks.
    pub(crate) seen: Seen,
    pub losses: Losses,
    /// The time after the last pass that went into the all-reduce, and into waiting for slower
    /// ranks.
    pub exchanging: Duration,
}

/// Clears `gradients`, runs each micro-batch forward and backward, and all-reduces the result. Only
/// the weights that the step's objectives use get a gradient.
///
/// Each objective's loss is divided by its targets in the whole step, so how the step is cut into
/// micro-batches and ranks does not matter.
pub(crate) fn accumulate(
    local: &LocalBatch,
    model: &Model,
    gradients: &Gradients,
    job: &Job,
    exchange: Option<&Exchange>,
) -> Passes {
    let counts = Counts::over_ranks(local, job.ranks);
    let checkpointing = job.execution().gradient_checkpointing;
    let run = |pass, gradients| {
        backward(model, pass, &local.objectives, &counts.targets, checkpointing, gradients)
    };
    for (index, objective) in local.objectives.iter().enumerate() {
        objective.before_step(model, &local.micro_batches, index);
    }
    gradients.clear();
    let (earlier, last) = local.micro_batches.split_at(local.micro_batches.len().saturating_sub(1));
    let mut losses = Vec::from_iter(earlier.iter().map(|pass| run(pass, gradients)));

    // The all-reduce overlaps the last micro-batch's backward pass, as in PyTorch's DDP.
    let with_counts = || local.objectives.iter().zip(&counts.targets);
    let used = with_counts().filter(|(_, count)| **count > 0.0);
    let used = Vec::from_iter(used.map(|(objective, _)| objective.head()));
    let sum = exchange.filter(|_| !used.is_empty()).map(|exchange| {
        let has_few_rows = 2.0 * counts.last_tokens < model.config.vocab_size as f64;
        let summed = Summed {
            slots: model.parameters_for(&used).iter().map(|parameter| parameter.slot).collect(),
            table: model.table_slot(),
            splits_table: has_few_rows && used.iter().any(|head| head.is_language_model()),
        };
        GradientSum::start(exchange, gradients, summed)
    });
    let watched = sum.as_ref().map_or(gradients, |sum| &sum.watched);
    losses.extend(last.iter().map(|pass| run(pass, watched)));
    let started = Instant::now();
    if let Some(sum) = sum {
        sum.finish();
    }

    let primary = with_counts().find(|(objective, _)| objective.is_primary());
    let targets = primary.map_or(0, |(_, &count)| count as u64);
    let seen = Seen { rows: counts.rows as u64, tokens: counts.tokens as u64, targets };
    Passes { seen, losses, exchanging: started.elapsed() }
}

/// The size of a whole step, summed over the ranks.
struct Counts {
    rows: f64,
    tokens: f64,
    /// The tokens in the ranks' last micro-batches.
    last_tokens: f64,
    /// The number of targets of each objective.
    targets: Vec<f64>,
}

impl Counts {
    fn over_ranks(local: &LocalBatch, ranks: &Ranks) -> Self {
        let passes = &local.micro_batches;
        let tokens = || passes.iter().map(|pass| pass.batch.tokens());
        let mut counts = vec![local.rows, tokens().sum(), tokens().next_back().unwrap_or(0)];
        for index in 0..local.objectives.len() {
            counts.push(passes.iter().map(|pass| pass.targets[index].labels.len()).sum());
        }
        let mut sums = Vec::from_iter(counts.into_iter().map(|count| count as f64));
        ranks.all_reduce(&mut sums);
        Self { rows: sums[0], tokens: sums[1], last_tokens: sums[2], targets: sums.split_off(3) }
    }
}

/// Reads the `losses` of [`accumulate`], which waits for the device, and sums them over the ranks.
pub(crate) fn read_losses(
    local: &LocalBatch,
    losses: &Losses,
    model: &Model,
    ranks: &Ranks,
) -> Totals {
    let mut totals = Totals::default();
    for (index, objective) in local.objectives.iter().enumerate() {
        let sums = totals.of(local.source, &**objective);
        for (pass, losses) in local.micro_batches.iter().zip(losses) {
            let Some(loss) = &losses[index] else { continue };
            let labels = &pass.targets[index].labels;
            sums.add_targets(&**objective, labels);
            sums.loss += loss.terms(model.backend()).into_iter().map(f64::from).sum::<f64>();
            for label in labels {
                sums.divergence_threshold += objective.divergence_threshold(label, &model.config);
            }
        }
    }
    totals.sum_over(ranks);
    totals
}
