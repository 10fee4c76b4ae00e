//! A linear layer, alone or with GELU.

use std::f32::consts::FRAC_1_SQRT_2;

use burn::tensor::{DType, Tensor};
use rayon::prelude::*;

use crate::cpu::isa::vectorized;
use crate::cpu::matmul::Product;
use crate::cpu::{Backward, Matrix, ROWS_PER_TASK, math, sum_in_order};
use crate::record::record;
use crate::{Isa, Kernels};

impl Kernels {
    /// `x × weightᵀ + bias`. As in PyTorch, `weight` is `[out, in]`.
    pub fn linear(self, x: Tensor<2>, weight: Tensor<2>, bias: Tensor<2>) -> Tensor<2> {
        match self {
            Self::Plain => {
                let dtype = x.dtype();
                plain(x, weight, bias).cast(dtype)
            }
            #[cfg(feature = "_gpu")]
            Self::Gpu => record([x, weight, bias], crate::gpu::linear::linear),
            Self::Cpu(isa) => record([x, weight, bias], |inputs, _| linear(isa, inputs)),
        }
    }

    /// The exact GELU of [`Kernels::linear`].
    pub fn linear_gelu(self, x: Tensor<2>, weight: Tensor<2>, bias: Tensor<2>) -> Tensor<2> {
        match self {
            Self::Plain => {
                let (dtype, z) = (x.dtype(), plain(x, weight, bias));
                (((z.clone() * FRAC_1_SQRT_2).erf() + 1.0) * z * 0.5).cast(dtype)
            }
            #[cfg(feature = "_gpu")]
            Self::Gpu => record([x, weight, bias], crate::gpu::linear::linear_gelu),
            Self::Cpu(isa) => {
                record([x, weight, bias], |inputs, tracked| linear_gelu(isa, inputs, tracked))
            }
        }
    }
}

/// The product is in the precision of `x`, and the result in f32.
pub(super) fn plain(x: Tensor<2>, weight: Tensor<2>, bias: Tensor<2>) -> Tensor<2> {
    let weight = weight.cast(x.dtype());
    x.matmul(weight.transpose()).cast(DType::F32) + bias
}

fn affine<'a>(isa: Isa, x: &'a Matrix, weight: &'a Matrix, bias: &'a Matrix) -> Product<'a> {
    Product::new(isa, x.view(), weight.view().reversed_axes()).with_bias(bias.values())
}

fn linear(isa: Isa, [x, weight, bias]: [Matrix; 3]) -> (Matrix, Backward<3>) {
    let y = affine(isa, &x, &weight, &bias).into_matrix();
    let backward = move |dy: Matrix| {
        gradients(isa, &x, &weight, &dy, column_sums(isa, dy.values(), dy.columns))
    };
    (y, Box::new(backward))
}

fn linear_gelu(isa: Isa, [x, weight, bias]: [Matrix; 3], tracked: bool) -> (Matrix, Backward<3>) {
    let ((y, slopes), width) = (affine(isa, &x, &weight, &bias).into_gelu(tracked), weight.rows);
    let backward = move |mut dy: Matrix| {
        let task = ROWS_PER_TASK * width;
        let tasks = dy.values_mut().par_chunks_mut(task).zip(slopes.par_chunks(task));
        let sums = tasks.map(|(rows, slopes)| {
            let mut sums = vec![0.0; width];
            vectorized!(
                isa,
                for (row, slopes) in rows.chunks_exact_mut(width).zip(slopes.chunks_exact(width)) {
                    for ((value, slope), sum) in row.iter_mut().zip(slopes).zip(&mut sums) {
                        *value *= slope;
                        *sum += *value;
                    }
                }
            );
            sums
        });
        let dbias = sum_in_order(sums.collect());
        drop(slopes);
        gradients(isa, &x, &weight, &dy, dbias)
    };
    (y, Box::new(backward))
}

fn gradients(isa: Isa, x: &Matrix, weight: &Matrix, dy: &Matrix, dbias: Vec<f32>) -> [Matrix; 3] {
    let dx = Product::new(isa, dy.view(), weight.view()).into_matrix();
    let dweight = Product::new(isa, dy.view().t(), x.view()).into_matrix();
    [dx, dweight, Matrix::new(dbias, dy.columns)]
}

pub(super) fn column_sums(isa: Isa, values: &[f32], width: usize) -> Vec<f32> {
    let sums = values.par_chunks(ROWS_PER_TASK * width).map(|rows| {
        let mut sums = vec![0.0; width];
        vectorized!(
            isa,
            for row in rows.chunks_exact(width) {
                math::add(&mut sums, row);
            }
        );
        sums
    });
    sum_in_order(sums.collect())
}
