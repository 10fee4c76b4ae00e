//! Attention in [bins](crate::bins): burn's matmuls around a softmax that keeps to each sequence.

use std::sync::OnceLock;

use burn_tensor::Tensor;
use cubecl::prelude::*;

use super::bins::{Plan, slot_of};
use super::dropout::{DropoutArgs, DropoutScalars, factor, key_of};
use super::launch::{Grid, floats, launch};
use super::record;
use super::reduce::{LOWEST, THREADS_PER_ROW, own_row, row_max, row_sum};
use crate::{Attention, Dropout};

/// `dropout(softmax(Q Kᵀ / √head_size)) V` for each sequence and head. `qkv` is `[T, 3H]`, and the
/// result `[T, H]`.
pub(super) fn attention(qkv: Tensor<2>, attention: &Attention) -> Tensor<2> {
    record([qkv], |[qkv]| {
        let Attention { sequences, heads, .. } = attention.clone();
        let width = qkv.dims()[1] / 3;
        let plan = sequences.prepared::<OnceLock<Plan>>();
        let softmax = Softmax {
            bins: plan.get_or_init(|| Plan::new(&sequences, &qkv.device())).clone(),
            heads,
            scale: ((width / heads) as f32).sqrt().recip(),
            window: attention.window_or_all(),
            dropout: attention.dropout.clone(),
        };
        let [q, k, v] = [0, 1, 2]
            .map(|third| softmax.bins.split(&qkv.clone().narrow(1, third * width, width), heads));
        let [weights, kept] = softmax.forward(&q.clone().matmul(k.clone().transpose()));
        let context = softmax.bins.merge(&kept.matmul(v.clone()));
        let backward = move |dcontext: Tensor<2>| {
            let dcontext = softmax.bins.split(&dcontext, heads);
            let dkept = dcontext.clone().matmul(v.transpose());
            let [dscores, kept] = softmax.backward(weights, &dkept);
            let factors =
                [(dscores.clone(), k), (dscores.transpose(), q), (kept.transpose(), dcontext)];
            [Tensor::cat(factors.map(|(a, b)| softmax.bins.merge(&a.matmul(b))).into(), 1)]
        };
        (context, Box::new(backward))
    })
}

struct Softmax {
    bins: Plan,
    heads: usize,
    scale: f32,
    window: usize,
    dropout: Option<Dropout>,
}

impl Softmax {
    /// Without dropout the kept weights are the weights, and are not written again.
    fn kept_shape(&self, shape: [usize; 3]) -> [usize; 3] {
        if self.dropout.is_some() { shape } else { [1, 1, 4] }
    }

    fn kept(&self, kept: Tensor<3>, weights: &Tensor<3>) -> Tensor<3> {
        if self.dropout.is_some() { kept } else { weights.clone() }
    }

    /// The weights, before and after dropout.
    fn forward(&self, scores: &Tensor<3>) -> [Tensor<3>; 2] {
        let shape @ [blocks, length, _] = scores.dims();
        let rows = blocks * length;
        let heads = self.heads;
        let scale = self.scale;
        let (scalars, keys) = DropoutScalars::of(self.dropout.as_ref(), &scores.device());
        let [weights, kept] = launch(
            Grid::Rows(rows),
            [floats(scores), self.bins.slots.clone(), keys],
            [shape, self.kept_shape(shape)],
            move |on, count, dim, [scores, slots, keys], [weights, kept]| {
                let dropout_args = scalars.with(keys);
                softmax::launch(
                    on,
                    count,
                    dim,
                    scores,
                    slots,
                    dropout_args,
                    weights,
                    kept,
                    rows,
                    length,
                    heads,
                    self.window,
                    scale,
                );
            },
        );
        let kept = self.kept(kept, &weights);
        [weights, kept]
    }

    /// The scores' gradient, and the weights after dropout again.
    fn backward(&self, weights: Tensor<3>, dkept: &Tensor<3>) -> [Tensor<3>; 2] {
        let shape @ [blocks, length, _] = dkept.dims();
        let rows = blocks * length;
        let heads = self.heads;
        let scale = self.scale;
        let (scalars, keys) = DropoutScalars::of(self.dropout.as_ref(), &dkept.device());
        let [dscores, kept] = launch(
            Grid::Rows(rows),
            [floats(&weights), floats(dkept), self.bins.slots.clone(), keys],
            [shape, self.kept_shape(shape)],
            move |on, count, dim, [weights, dkept, slots, keys], [dscores, kept]| {
                let dropout_args = scalars.with(keys);
                softmax_back::launch(
                    on,
                    count,
                    dim,
                    weights,
                    dkept,
                    slots,
                    dropout_args,
                    dscores,
                    kept,
                    rows,
                    length,
                    heads,
                    scale,
                );
            },
        );
        [dscores, self.kept(kept, &weights)]
    }
}

/// What a row of scores may attend to. An empty slot has no columns.
#[derive(CubeType)]
struct Reach {
    first: usize,
    end: usize,
    key: u32,
}

#[cube]
fn reach(
    slots: &[u32],
    dropout_args: &DropoutArgs,
    row: usize,
    length: usize,
    heads: usize,
) -> Reach {
    let at = 3 * slot_of(row, length, heads);
    let end = slots[at + 2] as usize;
    let mut key = 0u32;
    if end > 0 {
        key = key_of(dropout_args, slots[at] as usize, row / length % heads);
    }
    Reach { first: slots[at + 1] as usize, end, key }
}

/// `weights = softmax(scores × scale)` over the keys of a query's sequence and window, and 0 for
/// all other keys. `kept = dropout(weights)` is written only with dropout. All three are
/// `[rows, length]`, where `rows` is `bins × heads × length`.
#[cube(launch)]
fn softmax(
    scores: &[f32],
    slots: &[u32],
    dropout_args: &DropoutArgs,
    weights: &mut [f32],
    kept: &mut [f32],
    rows: usize,
    length: usize,
    heads: usize,
    window: usize,
    scale: f32,
) {
    let row = own_row(rows);
    let start = row * length;
    let sequence = reach(slots, dropout_args, row, length, heads);
    let place = row % length;
    let first = clamp_min(sequence.first, place - clamp_max(place, window));
    let end = clamp_max(sequence.end, place + window + 1);
    let mut thread_max = f32::new(LOWEST);
    for column in range_stepped(first + UNIT_POS_X as usize, end, THREADS_PER_ROW) {
        thread_max = clamp_min(thread_max, scores[start + column]);
    }
    let max_score = row_max(thread_max);
    let mut sum = 0.0f32;
    for column in range_stepped(first + UNIT_POS_X as usize, end, THREADS_PER_ROW) {
        sum += ((scores[start + column] - max_score) * scale).exp();
    }
    let total = row_sum(sum);
    for column in range_stepped(UNIT_POS_X as usize, length, THREADS_PER_ROW) {
        let mut weight = 0.0f32;
        if column >= first && column < end {
            weight = ((scores[start + column] - max_score) * scale).exp() / total;
        }
        weights[start + column] = weight;
        if dropout_args.threshold > 0 {
            let dropout_factor = factor(dropout_args, sequence.key, column - sequence.first);
            kept[start + column] = weight * dropout_factor;
        }
    }
}

/// The backward pass of the softmax and its dropout. `weights`, `dkept`, `dscores` and `kept` are
/// `[rows, length]`. With dropout it also writes `kept = dropout(weights)` again.
///
/// ```text
/// dP = dropout(dkept)        dscores = weights × (dP - Σ over keys of weights × dP) × scale
/// ```
#[cube(launch)]
fn softmax_back(
    weights: &[f32],
    dkept: &[f32],
    slots: &[u32],
    dropout_args: &DropoutArgs,
    dscores: &mut [f32],
    kept: &mut [f32],
    rows: usize,
    length: usize,
    heads: usize,
    scale: f32,
) {
    let row = own_row(rows);
    let start = row * length;
    let sequence = reach(slots, dropout_args, row, length, heads);
    let mut sum = 0.0f32;
    for column in range_stepped(sequence.first + UNIT_POS_X as usize, sequence.end, THREADS_PER_ROW)
    {
        let dropout_factor = factor(dropout_args, sequence.key, column - sequence.first);
        let at = start + column;
        sum += dkept[at] * dropout_factor * weights[at];
    }
    let mean = row_sum(sum);
    for column in range_stepped(UNIT_POS_X as usize, length, THREADS_PER_ROW) {
        let dropout_factor = factor(dropout_args, sequence.key, column - sequence.first);
        let at = start + column;
        let weight = weights[at];
        dscores[at] = (dkept[at] * dropout_factor - mean) * weight * scale;
        if dropout_args.threshold > 0 {
            kept[at] = weight * dropout_factor;
        }
    }
}
