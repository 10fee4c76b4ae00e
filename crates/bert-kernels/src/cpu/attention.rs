//! Multi-head self-attention, `[T, 3H]` to `[T, H]`. There is no padding: each sequence and head
//! is a small problem of its own. A long one is taken a block of queries at a time, each with only
//! the keys that it sees, and memory grows no faster than the sequence.
//!
//! ```text
//! P = softmax(Q Kᵀ × scale)        O = dropout(P) V
//! dP = dropout(dO Vᵀ)              dS = P × (dP - Σ over keys of P × dP)
//! dV = dropout(P)ᵀ dO              dQ = dS K × scale        dK = dSᵀ Q × scale
//! ```

use std::ops::Range;

use burn_tensor::Tensor;
use ndarray::{ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use super::isa::vectorized;
use super::matmul::{Matmul, Multiplier};
use super::{Matrix, math, rope, zeros};
use crate::autodiff::record;
use crate::{Activations, Attention, Dropout};

/// With more keys, the backward pass computes a block's `P` again.
const MAX_KEPT_KEYS: usize = 512;
/// A block in a window also computes the corners that its queries do not see, so it is lower.
const WINDOW_BLOCK_ROWS: usize = 64;
const BLOCK_ROWS: usize = 128;

/// `dropout(softmax(Q Kᵀ / √head_size)) V` for each sequence and head. `qkv` is `[T, 3H]`, and the
/// result `[T, H]`.
pub(super) fn attention(
    multiplier: Multiplier,
    qkv: Activations,
    attention: &Attention,
) -> Activations {
    record([qkv], |[qkv], is_tracked| {
        let mut qkv = Matrix::from(qkv);
        if let Some(rope) = &attention.rope {
            rope::rotate(multiplier.isa, &mut qkv, rope, rope::FORWARDS);
        }
        let attention = attention.clone();
        let tokens = qkv.rows;
        let width = qkv.columns / 3;
        let mut context = zeros(tokens * width);
        let [parts] = parts_of(&mut context, width, &attention);
        let weights = parts.into_par_iter().with_max_len(1).enumerate().map(|(task, context)| {
            Head::new(multiplier, &attention, width, task).forward(&qkv, context, is_tracked)
        });
        let weights: Vec<Kept> = weights.collect();
        let backward = move |dcontext: Tensor<2>, _: &mut _| {
            let dcontext = Matrix::from(dcontext);
            let mut dqkv = zeros(tokens * 3 * width);
            let [dq, dk, dv] = parts_of(&mut dqkv, width, &attention);
            (dq, dk, dv, weights).into_par_iter().with_max_len(1).enumerate().for_each(
                |(task, (dq, dk, dv, weights))| {
                    let head = Head::new(multiplier, &attention, width, task);
                    head.backward(&qkv, weights, &dcontext, [dq, dk, dv]);
                },
            );
            let mut dqkv = Matrix::new(dqkv, 3 * width);
            if let Some(rope) = &attention.rope {
                rope::rotate(multiplier.isa, &mut dqkv, rope, rope::BACKWARDS);
            }
            [dqkv.into()]
        };
        (Matrix::new(context, width).into(), Box::new(backward))
    })
}

/// Cuts a `[T, N × width]` buffer into `N` lists, each with a part for each sequence and head.
fn parts_of<'a, const N: usize>(
    values: &'a mut [f32],
    width: usize,
    attention: &Attention,
) -> [Vec<ArrayViewMut2<'a, f32>>; N] {
    let shape = (values.len() / (N * width), N * width);
    let mut rest = ArrayViewMut2::from_shape(shape, values).expect("whole rows");
    let mut lists = [(); N].map(|()| Vec::new());
    for span in attention.sequences.spans() {
        let mut sequence;
        (sequence, rest) = rest.split_at(Axis(0), span.len());
        for list in &mut lists {
            for _ in 0..attention.heads {
                let part;
                (part, sequence) = sequence.split_at(Axis(1), width / attention.heads);
                list.push(part);
            }
        }
    }
    lists
}

/// For each block of a head, its `P` if that was kept.
type Kept = Vec<Option<Vec<f32>>>;

/// Some queries of a sequence, and all keys that they see, by their positions.
struct Block {
    queries: Range<usize>,
    keys: Range<usize>,
}

impl Block {
    fn view<'v>(&self, values: &'v [f32]) -> ArrayView2<'v, f32> {
        ArrayView2::from_shape((self.queries.len(), self.keys.len()), values)
            .expect("a row for each query")
    }
}

fn rows<'v>(matrix: ArrayView2<'v, f32>, rows: &Range<usize>) -> ArrayView2<'v, f32> {
    matrix.slice_move(s![rows.clone(), ..])
}

/// One head of one sequence.
struct Head<'a> {
    attention: &'a Attention,
    multiplier: Multiplier,
    span: Range<usize>,
    head: usize,
    head_size: usize,
}

impl<'p> Head<'p> {
    fn new(multiplier: Multiplier, attention: &'p Attention, width: usize, task: usize) -> Self {
        Self {
            attention,
            multiplier,
            span: attention.sequences.span(task / attention.heads),
            head: task % attention.heads,
            head_size: width / attention.heads,
        }
    }

    fn scale(&self) -> f32 {
        1.0 / (self.head_size as f32).sqrt()
    }

    /// This head's part of the queries, keys or values, which are thirds of a matrix's columns.
    fn part<'m>(&self, matrix: &'m Matrix, third: usize) -> ArrayView2<'m, f32> {
        let first = (third * self.attention.heads + self.head) * self.head_size;
        matrix.view().slice_move(s![self.span.clone(), first..first + self.head_size])
    }

    fn matmul<'a, 'x: 'a, 'y: 'a>(
        &self,
        a: ArrayView2<'x, f32>,
        b: ArrayView2<'y, f32>,
    ) -> Matmul<'a> {
        self.multiplier.matmul(a, b).on_this_thread()
    }

    fn dropout_scale(&self) -> f32 {
        self.attention.dropout.as_ref().map_or(1.0, Dropout::scale)
    }

    fn blocks(&self) -> impl Iterator<Item = Block> {
        let length = self.span.len();
        let reach = move |position| self.attention.reach(position, length);
        let height = match length {
            _ if reach(length / 2).len() < length => WINDOW_BLOCK_ROWS,
            ..=MAX_KEPT_KEYS => length,
            _ => BLOCK_ROWS,
        };
        (0..length).step_by(height).map(move |first| {
            let end = length.min(first + height);
            Block { queries: first..end, keys: reach(first).start..reach(end - 1).end }
        })
    }

    /// A block's `P = softmax(Q Kᵀ × scale)`, whose dropped weights are negated so that the sign
    /// stores the mask. With dropout, also `P` with zeros in their place.
    fn weights(&self, qkv: &Matrix, block: &Block) -> (Vec<f32>, Option<Vec<f32>>) {
        let Block { queries, keys } = block;
        let q = rows(self.part(qkv, 0), queries);
        let k = rows(self.part(qkv, 1), keys);
        let dropout = &self.attention.dropout;
        let mut weights = self.matmul(q, k.t()).scaled(self.scale()).into_vec();
        let mut kept = Vec::with_capacity(if dropout.is_some() { weights.len() } else { 0 });
        vectorized!(
            self.multiplier.isa,
            for (row, position) in weights.chunks_exact_mut(keys.len()).zip(queries.clone()) {
                let reach = self.attention.reach(position, self.span.len());
                let reach = reach.start - keys.start..reach.end - keys.start;
                row[..reach.start].fill(0.0);
                row[reach.end..].fill(0.0);
                let inverse = 1.0 / math::exponentiate(&mut row[reach]).1;
                let Some(dropout) = dropout else {
                    math::scale(row, inverse);
                    continue;
                };
                let mask = dropout.mask(self.span.start + position, self.head);
                let start = kept.len();
                let first_key = keys.start as u32;
                kept.extend_from_slice(row);
                for (at, (weight, kept)) in row.iter_mut().zip(&mut kept[start..]).enumerate() {
                    let size = *weight * inverse;
                    (*weight, *kept) =
                        if mask.keeps(first_key + at as u32) { (size, size) } else { (-size, 0.0) };
                }
            }
        );
        (weights, dropout.is_some().then_some(kept))
    }

    /// Writes `O = dropout(P) V` to `context`, `[length, head_size]`.
    fn forward(&self, qkv: &Matrix, mut context: ArrayViewMut2<f32>, is_tracked: bool) -> Kept {
        let each = self.blocks().map(|block| {
            let (weights, kept) = self.weights(qkv, &block);
            let kept = block.view(kept.as_ref().unwrap_or(&weights));
            self.matmul(kept, rows(self.part(qkv, 2), &block.keys))
                .scaled(self.dropout_scale())
                .write_to(context.slice_mut(s![block.queries, ..]));
            (is_tracked && block.keys.len() <= MAX_KEPT_KEYS).then_some(weights)
        });
        each.collect()
    }

    /// Fills `dq`, `dk` and `dv`, which are `[length, head_size]` and start as zeros. `dcontext` is
    /// `dO` for all heads, `[T, H]`.
    ///
    /// ```text
    /// dP = dropout(dO Vᵀ)        dS = P × (dP - Σ over keys of P × dP)
    /// dV = dropout(P)ᵀ dO        dQ = dS K × scale        dK = dSᵀ Q × scale
    /// ```
    fn backward(
        &self,
        qkv: &Matrix,
        saved: Kept,
        dcontext: &Matrix,
        [mut dq, mut dk, mut dv]: [ArrayViewMut2<f32>; 3],
    ) {
        for (block, weights) in self.blocks().zip(saved) {
            let Block { queries, keys } = &block;
            let mut weights = weights.unwrap_or_else(|| self.weights(qkv, &block).0);
            let [q, dcontext] = [qkv, dcontext].map(|all| rows(self.part(all, 0), queries));
            let [k, v] = [1, 2].map(|third| rows(self.part(qkv, third), keys));
            let mut dscores = self.matmul(dcontext, v.t()).scaled(self.dropout_scale()).into_vec();
            vectorized!(
                self.multiplier.isa,
                softmax_backward(&mut dscores, &mut weights, keys.len())
            );
            let kept = block.view(&weights);
            let dscores = block.view(&dscores);
            self.matmul(kept.t(), dcontext)
                .scaled(self.dropout_scale())
                .add_to(dv.slice_mut(s![keys.clone(), ..]));
            self.matmul(dscores, k)
                .scaled(self.scale())
                .write_to(dq.slice_mut(s![queries.clone(), ..]));
            self.matmul(dscores.t(), q)
                .scaled(self.scale())
                .add_to(dk.slice_mut(s![keys.clone(), ..]));
        }
    }
}

/// Turns `dO Vᵀ` into `dS`, and the dropped `weights` into zeros. Both have rows of `width`.
#[inline(always)]
fn softmax_backward(dscores: &mut [f32], weights: &mut [f32], width: usize) {
    for (row, weights) in dscores.chunks_exact_mut(width).zip(weights.chunks_exact_mut(width)) {
        for (value, weight) in row.iter_mut().zip(&*weights) {
            *value = if *weight < 0.0 { 0.0 } else { *value };
        }
        let mean = math::dot(row, weights);
        for (value, weight) in row.iter_mut().zip(weights) {
            *value = (*value - mean) * weight.abs();
            *weight = if *weight < 0.0 { 0.0 } else { *weight };
        }
    }
}
