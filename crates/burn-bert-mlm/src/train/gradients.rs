//! One step's losses and gradients, summed over its batches and over the ranks.

use std::time::{Duration, Instant};

use bert_kernels::{Backend, Gradients};
use bert_model::{Batch, Head, Losses, Model};
use hdf5_loader::Rows;
use shard_format::Layout;

use super::state::Seen;
use crate::ranks::Ranks;
use crate::tally::{Subject, Tally, Task};
use crate::{data, unigram};

/// One rank's rows of a step.
pub(super) struct Share {
    source: Option<usize>,
    layout: Layout,
    rows: usize,
    pub(super) batches: Vec<Batch>,
}

/// The same on every rank, but for the losses and the time.
pub(super) struct Summed {
    pub(super) seen: Seen,
    /// One for each of this rank's labelled batches.
    pub(super) losses: Vec<Losses>,
    /// The time that went into summing the gradients, and into waiting for slower ranks.
    pub(super) exchanging: Duration,
}

impl Share {
    pub(super) fn new(rows: Rows, batch_size: usize, seed: u64) -> Self {
        let Rows { source, layout, .. } = rows;
        let count = rows.rows.len();
        let batches = data::batches(rows, batch_size, data::head_of(layout), seed);
        Self { source, layout, rows: count, batches }
    }

    /// Sets the gradients of the weights that the step's tasks use, and no others.
    ///
    /// Each loss is divided by its count in the whole step, so how that is cut into batches and
    /// ranks does not matter.
    pub(super) fn differentiate(
        &self,
        model: &Model,
        gradients: &Gradients,
        ranks: &Ranks,
        checkpointing: bool,
    ) -> Summed {
        let total = |count: fn(&Batch) -> usize| self.batches.iter().map(count).sum::<usize>();
        let (targets, units) = (total(|b| b.labels().len()), total(|b| b.unit_labels().len()));
        let mut counts = [self.rows, total(Batch::tokens), targets, units].map(|n| n as f64);
        ranks.sum(&mut counts);
        let [rows, tokens, targets, units] = counts;

        let head = data::head_of(self.layout);
        gradients.clear();
        let backward = |batch| model.backward(batch, [targets, units], checkpointing, gradients);
        let losses = self.labelled().map(backward).collect();

        let started = Instant::now();
        if ranks.count > 1 {
            // A rank may have had no rows, or none with a target.
            for name in in_use(model, targets > 0.0, head.filter(|_| units > 0.0)) {
                gradients.set_to_zero_if_unset(model.slot(&name));
            }
            ranks.sum_gradients(gradients);
        }
        let seen = Seen { rows: rows as u64, tokens: tokens as u64, targets: targets as u64 };
        Summed { seen, losses, exchanging: started.elapsed() }
    }

    fn labelled(&self) -> impl Iterator<Item = &Batch> {
        self.batches.iter().filter(|batch| batch.is_labelled())
    }

    /// Reads the `losses` of [`Share::differentiate`], and sums them over the ranks.
    pub(super) fn tally(
        &self,
        losses: &[Losses],
        backend: &dyn Backend,
        ranks: &Ranks,
        log_frequencies: &[f32],
    ) -> Tally {
        let mut tally = Tally::new(data::subjects(self.layout, self.source));
        for (batch, losses) in self.labelled().zip(losses) {
            if !batch.labels().is_empty() {
                let sums = tally.of(Subject::new(self.source, Task::Mlm));
                sums.count += batch.labels().len() as f64;
                sums.loss += losses.targets(backend);
                sums.unigram_loss += unigram::loss(log_frequencies, batch.labels());
            }
            if let Some(head) = data::head_of(self.layout) {
                tally.of(Subject::new(self.source, head)).add_units(&losses.units, batch);
            }
        }
        tally.sum_over(ranks);
        tally
    }
}

fn in_use(model: &Model, has_targets: bool, head: Option<Head>) -> impl Iterator<Item = String> {
    let stock = model.config.parameters().into_iter().filter(move |parameter| {
        has_targets || (head.is_some() && parameter.name.starts_with("bert."))
    });
    let own = head.map(|head| head.parameters(&model.config));
    stock.chain(own.into_iter().flatten()).map(|parameter| parameter.name)
}
