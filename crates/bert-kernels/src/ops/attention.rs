//! Multi-head self-attention in which a token sees only its own unit. There is no mask and no
//! padding: each unit and head is a small problem of its own.

use std::ops::Range;

use burn::tensor::{DType, Tensor, activation};
use ndarray::{ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;

use crate::cpu::isa::vectorized;
use crate::cpu::matmul::Product;
use crate::cpu::{Backward, Matrix, math};
use crate::record::record;
use crate::{Dropout, Isa, Kernels};

/// The lengths of a batch's units.
pub struct Units {
    pub(crate) lengths: Vec<usize>,
    /// Made once, for all layers.
    #[cfg(feature = "_gpu")]
    pub(crate) bins: std::sync::OnceLock<std::sync::Arc<crate::gpu::bins::Bins>>,
}

impl From<&[usize]> for Units {
    fn from(lengths: &[usize]) -> Self {
        Self {
            lengths: lengths.into(),
            #[cfg(feature = "_gpu")]
            bins: Default::default(),
        }
    }
}

impl Kernels {
    /// `qkv` are the queries, keys and values, each `[T, H]`; `units` add up to `T`, less any
    /// [filler](Kernels::rounded). `dropout` applies to the attention weights.
    pub fn attention(
        self,
        qkv: [Tensor<2>; 3],
        units: &Units,
        heads: usize,
        dropout: Option<Dropout>,
    ) -> Tensor<2> {
        let spans = units
            .lengths
            .iter()
            .scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end));
        let plan =
            Plan { spans: spans.collect(), heads, head_size: qkv[0].dims()[1] / heads, dropout };
        match self {
            Self::Plain => {
                Tensor::cat(plan.spans.iter().map(|span| plan.plain_unit(&qkv, span)).collect(), 0)
            }
            #[cfg(feature = "_gpu")]
            Self::Gpu => crate::gpu::attention::attention(qkv, units, heads, plan.dropout),
            Self::Cpu(isa) => record(qkv, |qkv, tracked| plan.fused(isa, qkv, tracked)),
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
        let scores = q.matmul(k.swap_dims(1, 2)).cast(DType::F32);
        let mut weights = activation::softmax(scores * self.scale(), 2);
        if let Some(dropout) = &self.dropout {
            let rows = (0..heads).flat_map(|head| span.clone().map(move |token| (token, head)));
            weights = weights
                * dropout.factors(rows, length, &v.device()).reshape([heads, length, length]);
        }
        weights.cast(v.dtype()).matmul(v).swap_dims(0, 1).reshape([length, heads * self.head_size])
    }

    fn fused(self, isa: Isa, qkv: [Matrix; 3], tracked: bool) -> (Matrix, Backward<3>) {
        let (tokens, width) = (qkv[0].rows, qkv[0].columns);
        let mut context = vec![0.0; tokens * width];
        let tasks = self.blocks(&mut context).into_par_iter().with_max_len(1).enumerate();
        let weights = tasks.map(|(task, context)| {
            let weights = self.head(isa, task).forward(&qkv, context);
            tracked.then_some(weights)
        });
        let weights: Vec<Option<Vec<f32>>> = weights.collect();
        let backward = move |dcontext: Matrix| {
            let mut gradients = [(); 3].map(|()| vec![0.0; tokens * width]);
            let [dq, dk, dv] = gradients.each_mut().map(|gradient| self.blocks(gradient));
            (dq, dk, dv, weights).into_par_iter().with_max_len(1).enumerate().for_each(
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

    fn square<'v>(&self, values: &'v [f32]) -> ArrayView2<'v, f32> {
        ArrayView2::from_shape((self.span.len(), self.span.len()), values)
            .expect("a row for each token")
    }

    fn dropout_scale(&self) -> f32 {
        self.plan.dropout.as_ref().map_or(1.0, Dropout::scale)
    }

    /// Returns the attention weights, with the dropped ones negated: the backward pass needs both
    /// their size and their fate.
    fn forward(&self, qkv: &[Matrix; 3], context: ArrayViewMut2<f32>) -> Vec<f32> {
        let ([q, k, v], dropout) = (qkv.each_ref().map(|all| self.part(all)), &self.plan.dropout);
        let mut weights = self.product(q, k.t()).scaled(self.plan.scale()).into_vec();
        let mut kept = Vec::with_capacity(if dropout.is_some() { weights.len() } else { 0 });
        vectorized!(
            self.isa,
            for (row, token) in weights.chunks_exact_mut(self.span.len()).zip(self.span.clone()) {
                let inverse = 1.0 / math::exponentiate(row).1;
                let Some(dropout) = dropout else {
                    math::scale(row, inverse);
                    continue;
                };
                let (mask, start) = (dropout.mask(token, self.head), kept.len());
                kept.extend_from_slice(row);
                for (at, (weight, kept)) in row.iter_mut().zip(&mut kept[start..]).enumerate() {
                    let size = *weight * inverse;
                    (*weight, *kept) =
                        if mask.keeps(at as u32) { (size, size) } else { (-size, 0.0) };
                }
            }
        );
        let kept = self.square(if dropout.is_some() { &kept } else { &weights });
        self.product(kept, v).scaled(self.dropout_scale()).write_to(context);
        weights
    }

    fn backward(
        &self,
        qkv: &[Matrix; 3],
        mut weights: Vec<f32>,
        dcontext: &Matrix,
        [dq, dk, dv]: [ArrayViewMut2<f32>; 3],
    ) {
        let ([q, k, v], dcontext) = (qkv.each_ref().map(|all| self.part(all)), self.part(dcontext));
        let mut dscores = self.product(dcontext, v.t()).scaled(self.dropout_scale()).into_vec();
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
        let (kept, dscores) = (self.square(&weights), self.square(&dscores));
        self.product(kept.t(), dcontext).scaled(self.dropout_scale()).write_to(dv);
        self.product(dscores, k).scaled(self.plan.scale()).write_to(dq);
        self.product(dscores.t(), q).scaled(self.plan.scale()).write_to(dk);
    }
}
