//! Multi-head self-attention in which a token sees only its own unit. There is no mask and no
//! padding: each unit and head is a small problem of its own.

use std::ops::Range;

use burn::tensor::{Tensor, activation};
use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use crate::cpu::isa::vectorized;
use crate::cpu::matmul::Product;
use crate::cpu::{Backward, Matrix, math, record};
use crate::{Dropout, Isa, Kernels};

impl Kernels {
    /// `qkv` are the queries, keys and values, each `[T, H]`; `units` are lengths that add up to
    /// `T`. `dropout` applies to the attention weights.
    pub fn attention(
        self,
        qkv: [Tensor<2>; 3],
        units: &[usize],
        heads: usize,
        dropout: Option<Dropout>,
    ) -> Tensor<2> {
        let spans =
            units.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end));
        let plan =
            Plan { spans: spans.collect(), heads, head_size: qkv[0].dims()[1] / heads, dropout };
        match self {
            Self::Plain => {
                Tensor::cat(plan.spans.iter().map(|span| plan.plain_unit(&qkv, span)).collect(), 0)
            }
            Self::Fused(isa) => record(qkv, |qkv, tracked| plan.fused(isa, qkv, tracked)),
        }
    }
}

struct Plan {
    spans: Vec<Range<usize>>,
    heads: usize,
    head_size: usize,
    dropout: Option<Dropout>,
}

impl Plan {
    fn scale(&self) -> f32 {
        1.0 / (self.head_size as f32).sqrt()
    }

    fn plain_unit(&self, qkv: &[Tensor<2>; 3], span: &Range<usize>) -> Tensor<2> {
        let (length, heads) = (span.len(), self.heads);
        let [q, k, v] = qkv.clone().map(|all| {
            all.narrow(0, span.start, length)
                .reshape([length, heads, self.head_size])
                .swap_dims(0, 1)
        });
        let mut weights = activation::softmax(q.matmul(k.swap_dims(1, 2)) * self.scale(), 2);
        if let Some(dropout) = &self.dropout {
            let rows = (0..heads).flat_map(|head| span.clone().map(move |token| (token, head)));
            weights = weights
                * dropout.factors(rows, length, &v.device()).reshape([heads, length, length]);
        }
        weights.matmul(v).swap_dims(0, 1).reshape([length, heads * self.head_size])
    }

    fn fused(self, isa: Isa, qkv: [Matrix; 3], tracked: bool) -> (Matrix, Backward<3>) {
        let (tokens, width) = (qkv[0].rows, qkv[0].columns);
        let mut context = vec![0.0; tokens * width];
        let tasks = self.blocks(&mut context).into_par_iter().enumerate();
        let weights = tasks.map(|(task, context)| {
            let weights = self.head(isa, task).forward(&qkv, context);
            tracked.then_some(weights)
        });
        let weights: Vec<Option<Array2<f32>>> = weights.collect();
        let backward = move |dcontext: Matrix| {
            let mut gradients = [(); 3].map(|()| vec![0.0; tokens * width]);
            let [dq, dk, dv] = gradients.each_mut().map(|gradient| self.blocks(gradient));
            (dq, dk, dv, weights).into_par_iter().enumerate().for_each(
                |(task, (dq, dk, dv, weights))| {
                    let weights = weights.expect("kept for a tracked pass");
                    self.head(isa, task).backward(&qkv, weights, &dcontext, [dq, dk, dv]);
                },
            );
            gradients.map(|gradient| Matrix::new(gradient, width))
        };
        (Matrix::new(context, width), Box::new(backward))
    }

    /// The part of a `[T, H]` buffer that belongs to each unit and head, in the order of the tasks.
    fn blocks<'a>(&self, values: &'a mut [f32]) -> Vec<ArrayViewMut2<'a, f32>> {
        let width = self.heads * self.head_size;
        let mut rest =
            ArrayViewMut2::from_shape((values.len() / width, width), values).expect("whole rows");
        let mut blocks = Vec::with_capacity(self.spans.len() * self.heads);
        for span in &self.spans {
            let mut unit;
            (unit, rest) = rest.split_at(Axis(0), span.len());
            for _ in 0..self.heads {
                let block;
                (block, unit) = unit.split_at(Axis(1), self.head_size);
                blocks.push(block);
            }
        }
        blocks
    }

    fn head(&self, isa: Isa, task: usize) -> Head<'_> {
        Head {
            plan: self,
            isa,
            span: self.spans[task / self.heads].clone(),
            head: task % self.heads,
        }
    }
}

/// One head of one unit.
struct Head<'a> {
    plan: &'a Plan,
    isa: Isa,
    span: Range<usize>,
    head: usize,
}

impl Head<'_> {
    fn part<'m>(&self, matrix: &'m Matrix) -> ArrayView2<'m, f32> {
        let size = self.plan.head_size;
        matrix.view().slice_move(s![self.span.clone(), self.head * size..(self.head + 1) * size])
    }

    fn product<'a, 'x: 'a, 'y: 'a>(
        &self,
        a: ArrayView2<'x, f32>,
        b: ArrayView2<'y, f32>,
    ) -> Product<'a> {
        Product::new(self.isa, a, b).on_this_thread()
    }

    fn square(&self, values: Vec<f32>) -> Array2<f32> {
        Array2::from_shape_vec((self.span.len(), self.span.len()), values)
            .expect("a row for each token")
    }

    fn drop_out(&self, values: &mut [f32]) {
        let Some(dropout) = &self.plan.dropout else { return };
        vectorized!(
            self.isa,
            for (row, token) in values.chunks_exact_mut(self.span.len()).zip(self.span.clone()) {
                dropout.mask(token, self.head).apply(row);
            }
        );
    }

    /// The weights after dropout, if that changes them.
    fn dropped(&self, weights: &Array2<f32>) -> Option<Array2<f32>> {
        let mut dropped = self.plan.dropout.as_ref().map(|_| weights.clone())?;
        self.drop_out(dropped.as_slice_mut()?);
        Some(dropped)
    }

    /// Returns the attention weights before dropout.
    fn forward(&self, qkv: &[Matrix; 3], context: ArrayViewMut2<f32>) -> Array2<f32> {
        let [q, k, v] = qkv.each_ref().map(|all| self.part(all));
        let mut scores = self.product(q, k.t()).scaled(self.plan.scale()).into_vec();
        vectorized!(
            self.isa,
            for row in scores.chunks_exact_mut(self.span.len()) {
                let (_, sum) = math::exponentiate(row);
                math::scale(row, 1.0 / sum);
            }
        );
        let weights = self.square(scores);
        self.product(self.dropped(&weights).as_ref().unwrap_or(&weights).view(), v)
            .write_to(context);
        weights
    }

    fn backward(
        &self,
        qkv: &[Matrix; 3],
        weights: Array2<f32>,
        dcontext: &Matrix,
        [dq, dk, dv]: [ArrayViewMut2<f32>; 3],
    ) {
        let ([q, k, v], dcontext) = (qkv.each_ref().map(|all| self.part(all)), self.part(dcontext));
        self.product(self.dropped(&weights).as_ref().unwrap_or(&weights).t(), dcontext)
            .write_to(dv);
        let mut dscores = self.product(dcontext, v.t()).into_vec();
        self.drop_out(&mut dscores);
        let (length, weights) = (self.span.len(), weights.as_slice().expect("row-major"));
        vectorized!(
            self.isa,
            for (row, weights) in dscores.chunks_exact_mut(length).zip(weights.chunks_exact(length))
            {
                let mean = math::dot(row, weights);
                for (value, weight) in row.iter_mut().zip(weights) {
                    *value = (*value - mean) * weight;
                }
            }
        );
        let dscores = self.square(dscores);
        self.product(dscores.view(), k).scaled(self.plan.scale()).write_to(dq);
        self.product(dscores.t(), q).scaled(self.plan.scale()).write_to(dk);
    }
}
