//! One batch on its way through a model: all that a layer needs beside its own weights.

use bert_kernels::{Activations, Backend, Dropout, Flat, Gradients, Indices, Sequences, Weight};

use crate::parameters::Slot;
use crate::{Batch, Config};

/// A batch as a backend takes it. Each list has a number for each token.
pub(crate) struct Inputs<'a> {
    pub(crate) batch: &'a Batch,
    pub(crate) ids: Indices,
    pub(crate) type_ids: Indices,
    pub(crate) positions: Indices,
    pub(crate) sequences: Sequences,
    pub(crate) dropout_keys: Indices,
    /// The places of the tokens that some head reads, task after task, and their dropout keys.
    pub(crate) targets: Indices,
    pub(crate) target_dropout_keys: Indices,
}

impl<'a> Inputs<'a> {
    pub(crate) fn new(batch: &'a Batch, backend: &dyn Backend) -> Self {
        let targets = Vec::from_iter(batch.targets().iter().flat_map(|own| &own.tokens).copied());
        Self {
            batch,
            ids: backend.indices(batch.ids.clone()),
            type_ids: backend.indices(batch.type_ids.clone()),
            positions: backend.indices(batch.positions.clone()),
            sequences: backend.sequences(&batch.sequences),
            dropout_keys: backend.indices(batch.dropout_keys.clone()),
            target_dropout_keys: backend.indices(batch.dropout_keys_of(&targets)),
            targets: backend.indices(targets),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Mode<'a> {
    /// Without dropout.
    Inference,
    /// With dropout but no autodiff, as in the first pass of gradient checkpointing.
    Untracked,
    /// With dropout, and autodiff that adds to these gradients.
    Tracked(&'a Gradients),
}

/// What the layers and heads of a forward pass share.
pub struct Pass<'a> {
    pub(crate) config: &'a Config,
    pub(crate) backend: &'a dyn Backend,
    pub(crate) inputs: &'a Inputs<'a>,
    pub(crate) weights: &'a Flat,
    pub(crate) mode: Mode<'a>,
}

impl Pass<'_> {
    /// The weights in `count` slots from `first` on, one below the other.
    pub(crate) fn weight(&self, first: Slot, count: usize) -> Weight {
        let gradients = match self.mode {
            Mode::Tracked(gradients) => Some(gradients),
            Mode::Inference | Mode::Untracked => None,
        };
        self.weights.weight(first..first + count, gradients)
    }

    /// Dropout for the tokens with these `keys`, unless there is none. Each place in the network
    /// that drops has a `site` number of its own, so that its mask is its own.
    pub(crate) fn dropout(&self, rate: f64, site: usize, keys: &Indices) -> Option<Dropout> {
        match self.mode {
            Mode::Inference => None,
            Mode::Untracked | Mode::Tracked(_) => Dropout::new(rate as f32, site as u32, keys),
        }
    }

    /// The rows of the tokens that some head reads: `[T, H]` to `[N, H]`.
    pub(crate) fn keep_targets(&self, x: Activations) -> Activations {
        self.backend.pick_rows(x, &self.inputs.targets)
    }
}
