//! A loss that compares a step's targets with each other, such as a contrastive one, and so is no sum over
//! micro-batches.
//!
//! A step of several micro-batches first runs them all forward. That gives the loss, and its gradient for each
//! output. Each micro-batch is then run again with the same dropout, and starts its backward pass from its part
//! of that gradient. This is GradCache (Gao, Zhang, Han and Callan, 2021). It works in one process only.

use std::sync::OnceLock;

use bert_infer::MicroBatch;
use bert_kernels::Loss;
use bert_model::{Head, HeadOutput, Model, Targets};

use crate::objective::{Label, Objective, Prediction};

/// From the outputs of all targets, `[N, outputs]` in row-major order, to the loss and its gradient.
type Differentiate = dyn Fn(&[f32]) -> (f32, Vec<f32>) + Send + Sync;

/// The objective of one step. The label of each target is its index in the step, as a [`Label::Class`].
pub struct WholeStep {
    head: Head,
    targets: usize,
    differentiate: Box<Differentiate>,
    result: OnceLock<(f32, Vec<f32>)>,
}

impl WholeStep {
    pub fn new(head: Head, targets: usize, differentiate: Box<Differentiate>) -> Self {
        Self { head, targets, differentiate, result: OnceLock::new() }
    }
}

impl Objective for WholeStep {
    fn head(&self) -> &Head {
        &self.head
    }

    fn before_step(&self, model: &Model, passes: &[MicroBatch<Label>], index: usize) {
        if passes.len() > 1 {
            let outputs = passes.iter().flat_map(|pass| {
                let targets = Targets { head: &self.head, tokens: &pass.targets[index].tokens };
                model.logits_with_dropout(&pass.batch, targets)
            });
            self.result.get_or_init(|| (self.differentiate)(&Vec::from_iter(outputs)));
        }
    }

    /// Each target has the whole loss as its term, so that their mean is that loss.
    fn loss(&self, output: HeadOutput, labels: &[Label], scale: f32) -> Loss {
        Loss::by_hand(output.logits(), |outputs| {
            let alone = (labels.len() == self.targets).then(|| (self.differentiate)(outputs));
            // Without either, a GPU is only trying whether this part of the step fits.
            let Some((loss, gradient)) = alone.as_ref().or(self.result.get()) else {
                outputs.fill(0.0);
                return vec![0.0; labels.len()];
            };
            let (width, factor) = (outputs.len() / labels.len(), scale * self.targets as f32);
            for (row, label) in outputs.chunks_mut(width).zip(labels) {
                let of_target = &gradient[label.class() as usize * width..];
                row.iter_mut().zip(of_target).for_each(|(output, slope)| *output = factor * slope);
            }
            vec![*loss; labels.len()]
        })
    }

    /// A target has no loss of its own. The sum of its outputs stands in, which shows whether they are finite.
    fn predict(&self, output: HeadOutput, labels: &[Label]) -> Vec<Prediction> {
        let outputs = bert_kernels::values(&output.logits());
        let rows = outputs.chunks(outputs.len() / labels.len());
        rows.map(|row| Prediction { loss: row.iter().sum(), is_right: false, output: 0.0 })
            .collect()
    }
}
