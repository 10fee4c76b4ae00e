//! Cuts a training batch that does not fit into a GPU's memory into several passes. Their gradients add
//! up to the whole batch's.

use std::sync::Arc;

use bert_infer::{MicroBatch, PassSize, TooLarge, if_it_fits};
use bert_kernels::{Gradients, Layout};
use bert_model::Model;

use crate::objective::{Label, Objective, backward};

/// The driver may take memory in pieces of up to this size, so a small pass can seem to need none.
const GRANULE: u64 = 64 << 20;

/// What is known of the batches that one pass can take.
pub(super) struct MicroBatchLimit {
    /// A batch within any of these fits.
    proven: Vec<PassSize>,
    too_large: TooLarge,
    checkpointing: bool,
}

impl MicroBatchLimit {
    pub(super) fn new(checkpointing: bool) -> Self {
        Self { proven: Vec::new(), too_large: TooLarge::NONE, checkpointing }
    }

    fn is_proven(&self, size: PassSize) -> bool {
        self.proven.iter().any(|&proven| size.is_within(proven))
    }

    /// Halves the batches that are known not to fit, and returns the index of the first untried
    /// one. A single sequence cannot be cut, so if it is too large the step itself fails.
    pub(super) fn cut(&self, batches: &mut Vec<MicroBatch<Label>>) -> Option<usize> {
        let mut at = 0;
        while let Some(pass @ MicroBatch { batch, .. }) = batches.get(at) {
            let size = PassSize::of(batch);
            if self.is_proven(size) || batch.sequence_lengths().len() < 2 {
                at += 1;
            } else if self.too_large.includes(size) {
                let halves = pass.halves();
                batches.splice(at..=at, halves);
            } else {
                return Some(at);
            }
        }
        None
    }

    /// A GPU reports a lack of memory only steps later, when the optimizer has gone on. So a batch
    /// that may need more than any before it is tried first. That overwrites `gradients`.
    pub(crate) fn try_out(
        &mut self,
        pass: &MicroBatch<Label>,
        objectives: &[Arc<dyn Objective>],
        model: &Model,
        gradients: &Gradients,
    ) {
        let batch = &pass.batch;
        let backend = model.backend();
        backend.release_memory();
        let free_before = backend.free_memory();
        let trial = || {
            // About a tenth of the pass's activations, for batches with more targets.
            let layers = if self.checkpointing { 1 } else { model.config.num_hidden_layers };
            let states = vec![[batch.tokens(), model.config.hidden_size]];
            let _ballast = backend.allocate(Layout::new(vec![states; layers]));
            gradients.clear();
            let divisors = vec![1.0; objectives.len()];
            backward(model, pass, objectives, &divisors, self.checkpointing, gradients);
            backend.values(&backend.upload(vec![0.0], [1, 1]));
            backend.free_memory()
        };
        let Some(free) = if_it_fits(backend, trial) else {
            return self.too_large.add(batch, "a step accumulates smaller passes");
        };
        // Assume that a larger batch fits too: larger by 1/32, which the ballast covered, and by as
        // much as would fill half of the memory that stayed free.
        let used =
            free_before.zip(free).map(|(before, after)| before.saturating_sub(after) + GRANULE);
        let spare = free.zip(used).map_or(0.0, |(free, used)| 0.5 * free as f64 / used as f64);
        self.proven.push(PassSize::of(batch).times(33.0 / 32.0 + spare));
    }
}
