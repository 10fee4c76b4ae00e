//! One batch on its way through a model: all that a layer needs beside its own weights.

use std::cell::RefCell;
use std::ops::Range;

use bert_kernels::{
    Activations, Attention, Backend, Dropout, Flat, Gradients, Indices, Linear, Rope, Sequences,
    Weight,
};

use crate::batch::Batch;
use crate::config::Config;
use crate::families::Pooling;
use crate::parameters::Slot;

/// A batch as a backend takes it. Each list has a number for each token.
pub(crate) struct Inputs<'a> {
    pub(crate) batch: &'a Batch,
    pub(crate) ids: Indices,
    pub(crate) type_ids: Indices,
    pub(crate) positions: Indices,
    pub(crate) sequences: Sequences,
    pub(crate) dropout_keys: Indices,
    /// The places of the tokens that some head reads, head after head, and their dropout keys.
    pub(crate) targets: Indices,
    pub(crate) target_dropout_keys: Indices,
    /// For each head, its part of `targets`.
    parts: Vec<Part>,
    /// The RoPE tables that a layer has asked for, by their θ.
    ropes: RefCell<Vec<(f32, Rope)>>,
}

struct Part {
    rows: Range<usize>,
    /// If its head reads means: how many of the rows each target has.
    pooled: Option<Vec<usize>>,
}

impl Part {
    /// Appends to `read` the indices of the tokens whose states stand for `tokens`.
    fn new(tokens: &[u32], pooling: Pooling, batch: &Batch, read: &mut Vec<u32>) -> Self {
        let start = read.len();
        if pooling == Pooling::Cls {
            read.extend(tokens);
            return Self { rows: start..read.len(), pooled: None };
        }
        let sequences = tokens.iter().map(|&at| batch.sequence_around(at));
        read.extend(sequences.clone().flatten());
        Self { rows: start..read.len(), pooled: Some(sequences.map(|range| range.len()).collect()) }
    }
}

impl<'a> Inputs<'a> {
    /// `ids` are the tokens' rows in the embedding table, and `by_head` has each head's targets.
    pub(crate) fn new<'t>(
        batch: &'a Batch,
        ids: Vec<u32>,
        by_head: impl Iterator<Item = (&'t [u32], Pooling)>,
        config: &Config,
        backend: &dyn Backend,
    ) -> Self {
        let type_ids =
            if config.has_token_types() { batch.type_ids.clone() } else { vec![0; batch.tokens()] };
        let first_position = config.first_position() as u32;
        let mut targets = Vec::new();
        let parts =
            by_head.map(|(tokens, pooling)| Part::new(tokens, pooling, batch, &mut targets));
        Self {
            batch,
            parts: parts.collect(),
            ids: backend.indices(ids),
            type_ids: backend.indices(type_ids),
            positions: backend.indices(
                batch.positions.iter().map(|position| first_position + position).collect(),
            ),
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
pub(crate) struct Pass<'a> {
    pub(crate) config: &'a Config,
    pub(crate) backend: &'a dyn Backend,
    pub(crate) inputs: &'a Inputs<'a>,
    pub(crate) weights: &'a Flat,
    pub(crate) mode: Mode<'a>,
}

impl<'a> Pass<'a> {
    pub(crate) fn gradients(&self) -> Option<&'a Gradients> {
        match self.mode {
            Mode::Tracked(gradients) => Some(gradients),
            Mode::Inference | Mode::Untracked => None,
        }
    }

    /// The weights in `count` slots from `first` on, one below the other.
    pub(crate) fn weight(&self, first: Slot, count: usize) -> Weight {
        self.weights.weight(first..first + count, self.gradients())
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
        if let Some((_, known)) = ropes.iter().find(|(known, _)| *known == theta) {
            return known.clone();
        }
        let head_size = self.config.hidden_size / self.config.num_attention_heads;
        let rope = Rope::new(self.backend, &self.inputs.positions, head_size, theta);
        ropes.push((theta, rope.clone()));
        rope
    }

    /// A layer's attention. After the last no token looks at another, so it gives only the targets' rows.
    pub(crate) fn attend(
        &self,
        x: Activations,
        qkv: &Linear,
        attention: &Attention,
        is_last: bool,
    ) -> Activations {
        if is_last {
            self.backend.attention_of_rows(x, qkv, attention, &self.inputs.targets)
        } else {
            self.backend.self_attention(x, qkv, attention)
        }
    }

    /// The rows of the tokens that some head reads.
    pub(crate) fn keep_targets(&self, x: Activations) -> Activations {
        self.backend.pick_rows(x, &self.inputs.targets)
    }

    /// From those rows to one for each target of the head with this index, `[N, H]`.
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
