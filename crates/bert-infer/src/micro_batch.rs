//! A batch with the targets of some heads, and its forward pass in as many parts as a GPU needs.

use std::ops::Range;
use std::sync::Mutex;

use bert_model::{Batch, Head, HeadOutput, Model, Targets};
use toolkit::{Error, Result};

use crate::device::failure::if_it_fits;
use crate::device::pass_size::{PassSize, TooLarge};

/// The tokens for which one head gives logits, each with a label of type `L`.
#[derive(Clone)]
pub struct HeadTargets<L> {
    /// Indices into the batch.
    pub tokens: Vec<u32>,
    pub labels: Vec<L>,
}

impl<L: Clone> HeadTargets<L> {
    const EMPTY: Self = Self { tokens: Vec::new(), labels: Vec::new() };

    pub fn push(&mut self, token: u32, label: L) {
        self.tokens.push(token);
        self.labels.push(label);
    }

    /// The targets in the range `tokens`, with indices relative to its start.
    fn within(&self, tokens: &Range<u32>) -> Self {
        let inside = self.tokens.iter().zip(&self.labels).filter(|(at, _)| tokens.contains(at));
        let (tokens, labels) = inside.map(|(at, label)| (at - tokens.start, label.clone())).unzip();
        Self { tokens, labels }
    }
}

/// The input of one pass through a model. Where only logits are wanted, the labels are `()`.
#[derive(Clone)]
pub struct MicroBatch<L> {
    pub batch: Batch,
    /// One for each head that the pass runs.
    pub targets: Vec<HeadTargets<L>>,
}

impl<L: Clone> MicroBatch<L> {
    /// An empty micro-batch, with a list of targets for each of `heads` heads.
    pub fn new(heads: usize) -> Self {
        Self { batch: Batch::default(), targets: vec![HeadTargets::EMPTY; heads] }
    }

    /// The number of the targets of all heads.
    pub fn target_count(&self) -> usize {
        self.targets.iter().map(|targets| targets.tokens.len()).sum()
    }

    /// Two batches of whole sequences, of about the same size. There must be two sequences.
    pub fn halves(&self) -> [Self; 2] {
        self.batch.halves().map(|(batch, tokens)| Self {
            batch,
            targets: self.targets.iter().map(|targets| targets.within(&tokens)).collect(),
        })
    }

    /// The targets as the model takes them.
    pub fn targets_of<'a>(&'a self, heads: &[&'a Head]) -> Vec<Targets<'a>> {
        let paired = heads.iter().zip(&self.targets);
        paired.map(|(head, targets)| Targets { head, tokens: &targets.tokens }).collect()
    }

    /// The logits of the only head's targets, `[N, outputs]` in row-major order.
    pub fn logits(&self, model: &Model, head: &Head) -> Vec<f32> {
        let read = |_, output: HeadOutput, _: &[L]| bert_kernels::values(&output.logits());
        self.forward(model, &[head], read).swap_remove(0)
    }

    /// The last layer's state of every token, `[T, H]` in row-major order.
    pub fn states(&self, model: &Model) -> Vec<f32> {
        self.in_parts(model, &|part| model.states(&part.batch)).concat()
    }

    /// Runs the batch without dropout, and returns for each head what `read` makes of its index,
    /// its output and its labels. A batch that does not fit into a GPU is run in parts, so `read`
    /// may be called several times for a head. `read` must synchronize with the device, so that
    /// running out of memory shows here.
    pub fn forward<T>(
        &self,
        model: &Model,
        heads: &[&Head],
        read: impl Fn(usize, HeadOutput, &[L]) -> Vec<T>,
    ) -> Vec<Vec<T>> {
        let run = |part: &Self| {
            model.forward(&part.batch, &part.targets_of(heads), |index, output| {
                read(index, output, &part.targets[index].labels)
            })
        };
        let mut by_head = Vec::from_iter(heads.iter().map(|_| Vec::new()));
        for part in self.in_parts(model, &run) {
            for (all, results) in by_head.iter_mut().zip(part) {
                all.append(&mut results.unwrap_or_default());
            }
        }
        by_head
    }

    /// The results of `run` for the batch, or for its parts in their order.
    fn in_parts<T>(&self, model: &Model, run: &impl Fn(&Self) -> T) -> Vec<T> {
        static TOO_LARGE: Mutex<TooLarge> = Mutex::new(TooLarge::NONE);
        let too_large = || TOO_LARGE.lock().expect("no thread panics while it holds this lock");
        if !model.backend().is_gpu() || self.batch.sequence_lengths().len() < 2 {
            return vec![run(self)];
        }
        if !too_large().includes(PassSize::of(&self.batch)) {
            match if_it_fits(model.backend(), || run(self)) {
                Some(result) => return vec![result],
                None => too_large().add(&self.batch, "such batches are computed in parts"),
            }
        }
        self.halves().into_iter().flat_map(|half| half.in_parts(model, run)).collect()
    }
}

/// Fails if a model's outputs show that it has diverged.
pub fn require_finite(outputs: impl IntoIterator<Item = f32>) -> Result<()> {
    if outputs.into_iter().all(f32::is_finite) { Ok(()) } else { Err(not_finite()) }
}

pub fn not_finite() -> Error {
    Error::new("the model's output is not finite: its training has diverged")
        .help("use an earlier checkpoint, or train with a lower --learning-rate. On a GPU in fp16, first try --precision f32")
}
