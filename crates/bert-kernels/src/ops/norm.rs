//! Layer normalization, with the dropout and the residual connection that come before it.

use burn::tensor::{DType, Tensor};
use rayon::prelude::*;

use crate::cpu::isa::vectorized;
use crate::cpu::{Backward, Matrix, ROWS_PER_TASK, math, sum_in_order};
use crate::record::record;
use crate::{Dropout, Isa, Kernels};

/// A `LayerNorm`'s parameters.
pub struct Norm {
    /// `[1, H]`.
    pub weight: Tensor<2>,
    /// `[1, H]`.
    pub bias: Tensor<2>,
    /// Added to the variance.
    pub epsilon: f32,
}

impl Kernels {
    /// Drops elements of `x`, which is `[T, H]`.
    pub fn dropout(self, x: Tensor<2>, dropout: Option<Dropout>) -> Tensor<2> {
        let Some(dropout) = dropout else { return x };
        let ([tokens, width], device) = (x.dims(), x.device());
        match self {
            Self::Plain => {
                let factors = dropout.factors((0..tokens).map(|token| (token, 0)), width, &device);
                let dtype = x.dtype();
                (x.cast(DType::F32) * factors).cast(dtype)
            }
            #[cfg(feature = "_gpu")]
            Self::Gpu => crate::gpu::dropout::dropout(x, dropout),
            Self::Cpu(isa) => record([x], |[x], _| {
                (dropped(isa, x, &dropout), Box::new(move |dy| [dropped(isa, dy, &dropout)]))
            }),
        }
    }

    /// Normalizes each row of `x`.
    pub fn layer_norm(self, x: Tensor<2>, Norm { weight, bias, epsilon }: Norm) -> Tensor<2> {
        match self {
            Self::Plain => {
                let (dtype, x) = (x.dtype(), x.cast(DType::F32));
                let centred = x.clone() - x.mean_dim(1);
                let variance = (centred.clone() * centred.clone()).mean_dim(1);
                (centred / (variance + epsilon).sqrt() * weight + bias).cast(dtype)
            }
            #[cfg(feature = "_gpu")]
            Self::Gpu => crate::gpu::norm::layer_norm(x, Norm { weight, bias, epsilon }),
            Self::Cpu(isa) => {
                record([x, weight, bias], |inputs, _| normalize(isa, inputs, epsilon, |_, _| {}))
            }
        }
    }

    /// `layer_norm(dropout(x) + residual)`.
    pub fn residual_norm(
        self,
        x: Tensor<2>,
        dropout: Option<Dropout>,
        residual: Tensor<2>,
        norm: Norm,
    ) -> Tensor<2> {
        let isa = match self {
            Self::Plain => return self.layer_norm(self.dropout(x, dropout) + residual, norm),
            #[cfg(feature = "_gpu")]
            Self::Gpu => return crate::gpu::norm::residual_norm(x, dropout, residual, norm),
            Self::Cpu(isa) => isa,
        };
        record(
            [x, residual, norm.weight, norm.bias],
            |[x, residual, weight, bias]: [Matrix; 4], _| {
                let (y, backward) = normalize(
                    isa,
                    [x, weight, bias],
                    norm.epsilon,
                    #[inline(always)]
                    |token, row| {
                        if let Some(dropout) = &dropout {
                            dropout.mask(token, 0).apply(row);
                        }
                        math::add(row, &residual.values()[token * row.len()..]);
                    },
                );
                let backward = move |dy| {
                    let [dsum, dweight, dbias] = backward(dy);
                    let dx =
                        dropout.iter().fold(dsum.clone(), |dx, dropout| dropped(isa, dx, dropout));
                    [dx, dsum, dweight, dbias]
                };
                (y, Box::new(backward))
            },
        )
    }
}

fn dropped(isa: Isa, mut x: Matrix, dropout: &Dropout) -> Matrix {
    let width = x.columns;
    x.values_mut().par_chunks_mut(width).with_min_len(ROWS_PER_TASK).enumerate().for_each(
        |(token, row)| {
            vectorized!(isa, dropout.mask(token, 0).apply(row));
        },
    );
    x
}

/// `prepare` may change each row first, while it is in the cache.
fn normalize(
    isa: Isa,
    [mut x, weight, bias]: [Matrix; 3],
    epsilon: f32,
    prepare: impl Fn(usize, &mut [f32]) + Sync,
) -> (Matrix, Backward<3>) {
    let width = x.columns;
    let mut y = vec![0.0; x.rows * width];
    // `x` is left holding the standardized values, which is all that the backward pass needs.
    let rows = x.values_mut().par_chunks_mut(width).zip(y.par_chunks_mut(width));
    let inverse_deviations =
        rows.with_min_len(ROWS_PER_TASK).enumerate().map(|(token, (row, y))| {
            vectorized!(isa, {
                prepare(token, row);
                let mean = math::sum(row) / width as f32;
                for value in row.iter_mut() {
                    *value -= mean;
                }
                let inverse = 1.0 / (math::dot(row, row) / width as f32 + epsilon).sqrt();
                for (((value, y), weight), bias) in
                    row.iter_mut().zip(y).zip(weight.values()).zip(bias.values())
                {
                    *value *= inverse;
                    *y = *value * weight + bias;
                }
                inverse
            })
        });
    let inverse_deviations: Vec<f32> = inverse_deviations.collect();
    (Matrix::new(y, width), Box::new(move |dy| backward(isa, dy, &x, &inverse_deviations, &weight)))
}

fn backward(
    isa: Isa,
    mut dy: Matrix,
    standardized: &Matrix,
    inverse_deviations: &[f32],
    weight: &Matrix,
) -> [Matrix; 3] {
    let (width, task) = (dy.columns, ROWS_PER_TASK * dy.columns);
    let tasks = (dy.values_mut().par_chunks_mut(task).zip(standardized.values().par_chunks(task)))
        .zip(inverse_deviations.par_chunks(ROWS_PER_TASK));
    let sums = tasks.map(|((rows, standardized), inverses)| {
        let (mut dweight, mut dbias) = (vec![0.0; width], vec![0.0; width]);
        let rows = rows.chunks_exact_mut(width).zip(standardized.chunks_exact(width)).zip(inverses);
        vectorized!(
            isa,
            for ((row, standardized), &inverse) in rows {
                math::add(&mut dbias, row);
                for (((value, z), dweight), weight) in
                    row.iter_mut().zip(standardized).zip(&mut dweight).zip(weight.values())
                {
                    *dweight += *value * z;
                    *value *= weight;
                }
                let (mean, slope) =
                    (math::sum(row) / width as f32, math::dot(row, standardized) / width as f32);
                for (value, z) in row.iter_mut().zip(standardized) {
                    *value = (*value - mean - z * slope) * inverse;
                }
            }
        );
        (dweight, dbias)
    });
    let (dweight, dbias) = sums.unzip();
    [dy, Matrix::new(sum_in_order(dweight), width), Matrix::new(sum_in_order(dbias), width)]
}
