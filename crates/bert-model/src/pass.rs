//! One batch on its way through a model: all that a layer needs beside its own weights.

use std::cell::RefCell;
use std::ops::Range;

use bert_kernels::{
    Activations, Backend, Dropout, Flat, Gradients, Indices, Rope, Sequences, Weight,
};

use crate::parameters::Slot;
use crate::tasks::Pooling;
use crate::{Batch, Config, Model, Targets};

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
    /// For each task, its part of `targets`.
    parts: Vec<Part>,
    /// Those that a layer has asked for, by their θ.
    ropes: RefCell<Vec<(f32, Rope)>>,
}

struct Part {
    rows: Range<usize>,
    /// If its head reads means: how many of the rows each target has.
    pooled: Option<Vec<usize>>,
}

impl Part {
    /// Appends the places of the tokens that the head of `targets` reads.
    fn new(targets: &Targets, batch: &Batch, model: &Model, places: &mut Vec<u32>) -> Self {
        let start = places.len();
        let pooling = || model.network.head(&targets.task).readout().map(|own| own.pooling);
        if targets.tokens.is_empty() || pooling() != Some(Pooling::Mean) {
            places.extend(&targets.tokens);
            return Self { rows: start..places.len(), pooled: None };
        }
        let sequences = targets.tokens.iter().map(|&at| batch.sequence_around(at));
        places.extend(sequences.clone().flatten());
        Self { rows: start..places.len(), pooled: Some(sequences.map(|own| own.len()).collect()) }
    }
}

impl<'a> Inputs<'a> {
    pub(crate) fn new(batch: &'a Batch, model: &Model) -> Self {
        let backend = model.backend();
        let ids = match &model.narrowed {
            Some(narrowed) => batch.ids.iter().map(|&id| narrowed.row_of(id)).collect(),
            None => batch.ids.clone(),
        };
        let config = &model.config;
        let type_ids =
            if config.has_token_types() { batch.type_ids.clone() } else { vec![0; batch.tokens()] };
        let first_position = config.first_position() as u32;
        let mut targets = Vec::new();
        let parts = batch.targets().iter().map(|own| Part::new(own, batch, model, &mut targets));
        Self {
            batch,
            parts: parts.collect(),
            ids: backend.indices(ids),
            type_ids: backend.indices(type_ids),
            positions: backend
                .indices(batch.positions.iter().map(|own| first_position + own).collect()),
            sequences: backend.sequences(&batch.sequences),
            dropout_keys: backend.indices(batch.dropout_keys.clone()),
            target_dropout_keys: backend.indices(batch.dropout_keys_of(&targets)),
            targets: backend.indices(targets),
            ropes: RefCell::default(),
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
            _ if self.inputs.batch.skips_dropout => None,
            Mode::Untracked | Mode::Tracked(_) => Dropout::new(rate as f32, site as u32, keys),
        }
    }

    /// The batch's positions under this θ, which are worked out once for all layers.
    pub(crate) fn rope(&self, theta: f32) -> Rope {
        let mut ropes = self.inputs.ropes.borrow_mut();
        if let Some((_, known)) = ropes.iter().find(|(own, _)| *own == theta) {
            return known.clone();
        }
        let head_size = self.config.hidden_size / self.config.num_attention_heads;
        let rope = Rope::new(self.backend, &self.inputs.positions, head_size, theta);
        ropes.push((theta, rope.clone()));
        rope
    }

    /// The rows of the tokens that some head reads.
    pub(crate) fn keep_targets(&self, x: Activations) -> Activations {
        self.backend.pick_rows(x, &self.inputs.targets)
    }

    /// From those rows to one for each target of the batch's task with this index, `[N, H]`.
    pub(crate) fn states_of(&self, index: usize, kept: &Activations) -> Activations {
        let Part { rows, pooled } = &self.inputs.parts[index];
        let mut states = kept.clone();
        if rows.len() < self.inputs.targets.len() {
            let rows = self.backend.indices(rows.clone().map(|row| row as u32).collect());
            states = self.backend.pick_rows(states, &rows);
        }
        match pooled {
            Some(lengths) => self.backend.mean_rows(states, lengths),
            None => states,
        }
    }
}
