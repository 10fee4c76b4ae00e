//! Multi-head self-attention, `[T, 3H]` to `[T, H]`. There is no padding: each sequence and head
//! is a small problem of its own.
//!
//! ```text
//! P = softmax(Q Kᵀ × scale)        O = dropout(P) V
//! dP = dropout(dO Vᵀ)              dS = P × (dP - Σ over keys of P × dP)
//! dV = dropout(P)ᵀ dO              dQ = dS K × scale        dK = dSᵀ Q × scale
//! ```

use std::ops::Range;

use burn::tensor::Tensor;
use ndarray::{ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use super::isa::vectorized;
use super::matmul::Matmul;
use super::{Matrix, math};
use crate::autodiff::record;
use crate::{Activations, Attention, Dropout, Isa};

/// `dropout(softmax(Q Kᵀ / √head_size)) V` for each sequence and head. `qkv` is `[T, 3H]`, and the
/// result `[T, H]`.
pub(super) fn attention(isa: Isa, qkv: Activations, attention: &Attention) -> Activations {
    record([qkv], |[qkv], is_tracked| {
        let qkv = Matrix::from(qkv);
        let attention = attention.clone();
        let tokens = qkv.rows;
        let width = qkv.columns / 3;
        let mut context = vec![0.0; tokens * width];
        let [blocks] = blocks_of(&mut context, width, &attention);
        let weights = blocks.into_par_iter().with_max_len(1).enumerate().map(|(task, context)| {
            let weights = Head::new(isa, &attention, width, task).forward(&qkv, context);
            is_tracked.then_some(weights)
        });
        let weights: Vec<Option<Vec<f32>>> = weights.collect();
        let backward = move |dcontext: Tensor<2>, _: &mut _| {
            let dcontext = Matrix::from(dcontext);
            let mut dqkv = vec![0.0; tokens * 3 * width];
            let [dq, dk, dv] = blocks_of(&mut dqkv, width, &attention);
            (dq, dk, dv, weights).into_par_iter().with_max_len(1).enumerate().for_each(
                |(task, (dq, dk, dv, weights))| {
                    let weights = weights.expect("kept for a tracked pass");
                    let head = Head::new(isa, &attention, width, task);
                    head.backward(&qkv, weights, &dcontext, [dq, dk, dv]);
                },
            );
            [Matrix::new(dqkv, 3 * width).into()]
        };
        (Matrix::new(context, width).into(), Box::new(backward))
    })
}

/// Cuts a `[T, N × width]` buffer into `N` lists, each with a block for each sequence and head.
fn blocks_of<'a, const N: usize>(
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
                let block;
                (block, sequence) = sequence.split_at(Axis(1), width / attention.heads);
                list.push(block);
            }
        }
    }
    lists
}

/// One head of one sequence.
struct Head<'a> {
    attention: &'a Attention,
    isa: Isa,
    span: Range<usize>,
    head: usize,
    head_size: usize,
}

impl<'p> Head<'p> {
    fn new(isa: Isa, attention: &'p Attention, width: usize, task: usize) -> Self {
        Self {
            attention,
            isa,
            span: attention.sequences.span(task / attention.heads),
            head: task % attention.heads,
            head_size: width / attention.heads,
        }
    }

    fn scale(&self) -> f32 {
        1.0 / (self.head_size as f32).sqrt()
    }

    /// This head's block in the queries, keys or values, which are thirds of a matrix's columns.
    fn part<'m>(&self, matrix: &'m Matrix, third: usize) -> ArrayView2<'m, f32> {
        let first = (third * self.attention.heads + self.head) * self.head_size;
        matrix.view().slice_move(s![self.span.clone(), first..first + self.head_size])
    }

    fn matmul<'a, 'x: 'a, 'y: 'a>(
        &self,
        a: ArrayView2<'x, f32>,
        b: ArrayView2<'y, f32>,
    ) -> Matmul<'a> {
        Matmul::new(self.isa, a, b).on_this_thread()
    }

    fn square<'v>(&self, values: &'v [f32]) -> ArrayView2<'v, f32> {
        ArrayView2::from_shape((self.span.len(), self.span.len()), values)
            .expect("a row for each token")
    }

    fn dropout_scale(&self) -> f32 {
        self.attention.dropout.as_ref().map_or(1.0, Dropout::scale)
    }

    /// Writes `O = dropout(P) V` to `context`, `[length, head_size]`, and returns
    /// `P = softmax(Q Kᵀ × scale)`, `[length, length]`. The dropped weights in `P` are negated, so
    /// that the sign stores the dropout mask for the backward pass.
    fn forward(&self, qkv: &Matrix, context: ArrayViewMut2<f32>) -> Vec<f32> {
        let [q, k, v] = [0, 1, 2].map(|third| self.part(qkv, third));
        let dropout = &self.attention.dropout;
        let mut weights = self.matmul(q, k.t()).scaled(self.scale()).into_vec();
        let mut kept = Vec::with_capacity(if dropout.is_some() { weights.len() } else { 0 });
        vectorized!(
            self.isa,
            for (row, token) in weights.chunks_exact_mut(self.span.len()).zip(self.span.clone()) {
                let reach = self.attention.reach(token - self.span.start, row.len());
                row[..reach.start].fill(0.0);
                row[reach.end..].fill(0.0);
                let inverse = 1.0 / math::exponentiate(&mut row[reach]).1;
                let Some(dropout) = dropout else {
                    math::scale(row, inverse);
                    continue;
                };
                let mask = dropout.mask(token, self.head);
                let start = kept.len();
                kept.extend_from_slice(row);
                for (at, (weight, kept)) in row.iter_mut().zip(&mut kept[start..]).enumerate() {
                    let size = *weight * inverse;
                    (*weight, *kept) =
                        if mask.keeps(at as u32) { (size, size) } else { (-size, 0.0) };
                }
            }
        );
        let kept = self.square(if dropout.is_some() { &kept } else { &weights });
        self.matmul(kept, v).scaled(self.dropout_scale()).write_to(context);
        weights
    }

    /// Writes `dq`, `dk` and `dv`, each `[length, head_size]`. `weights` is `P` as
    /// [`Head::forward`] returned it, and `dcontext` is `dO` for all heads, `[T, H]`.
    ///
    /// ```text
    /// dP = dropout(dO Vᵀ)        dS = P × (dP - Σ over keys of P × dP)
    /// dV = dropout(P)ᵀ dO        dQ = dS K × scale        dK = dSᵀ Q × scale
    /// ```
    fn backward(
        &self,
        qkv: &Matrix,
        mut weights: Vec<f32>,
        dcontext: &Matrix,
        [dq, dk, dv]: [ArrayViewMut2<f32>; 3],
    ) {
        let [q, k, v] = [0, 1, 2].map(|third| self.part(qkv, third));
        let dcontext = self.part(dcontext, 0);
        let mut dscores = self.matmul(dcontext, v.t()).scaled(self.dropout_scale()).into_vec();
        let length = self.span.len();
        vectorized!(
            self.isa,
            for (row, weights) in
                dscores.chunks_exact_mut(length).zip(weights.chunks_exact_mut(length))
            {
                for (value, weight) in row.iter_mut().zip(&*weights) {
                    *value = if *weight < 0.0 { 0.0 } else { *value };
                }
                let mean = math::dot(row, weights);
                for (value, weight) in row.iter_mut().zip(weights) {
                    *value = (*value - mean) * weight.abs();
                    *weight = if *weight < 0.0 { 0.0 } else { *weight };
                }
            }
        );
        let kept = self.square(&weights);
        let dscores = self.square(&dscores);
        self.matmul(kept.t(), dcontext).scaled(self.dropout_scale()).write_to(dv);
        self.matmul(dscores, k).scaled(self.scale()).write_to(dq);
        self.matmul(dscores.t(), q).scaled(self.scale()).write_to(dk);
    }
}
