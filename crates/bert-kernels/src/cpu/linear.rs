//! A linear layer, alone or with GELU: `[T, in]` to `[T, out]`.
//!
//! ```text
//! z = x Wᵀ + b        dx = dz W        dW = dzᵀ x        db = Σ rows of dz
//! ```

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::isa::vectorized;
use super::matmul::Matmul;
use super::storage::{Borrowed, add_gradient, write_gradient};
use super::{Matrix, ROWS_PER_TASK, math, sum_in_order};
use crate::autodiff::{Earlier, record};
use crate::{Activations, Isa, Linear};

/// Hands `finish` the matmul `x Wᵀ + b`, which is not computed yet.
fn affine<T>(isa: Isa, x: &Matrix, layer: &Linear, finish: impl FnOnce(Matmul) -> T) -> T {
    let weight = Borrowed::new(&layer.weight);
    let bias = Borrowed::new(&layer.bias);
    finish(Matmul::new(isa, x.view(), weight.view().reversed_axes()).with_bias(bias.values()))
}

/// `y = x Wᵀ + b`. `x` is `[T, in]`, `W` is `[out, in]`, `b` is `[1, out]` and `y` is `[T, out]`.
pub(super) fn linear(isa: Isa, x: Activations, layer: &Linear) -> Activations {
    record([x], |[x], _| {
        let x = Matrix::from(x);
        let layer = layer.clone();
        let y = affine(isa, &x, &layer, |matmul| matmul.into_matrix());
        let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
            let dy = Matrix::from(dy);
            add_gradient(&layer.bias, &column_sums(isa, dy.values(), dy.columns));
            [matmul_backward(isa, &x, &layer, &dy, earlier.take())]
        };
        (y.into(), Box::new(backward))
    })
}

/// `y = gelu(z)` with `z = x Wᵀ + b`, from `[T, in]` to `[T, out]`. A tracked pass saves
/// `gelu'(z)`, for `dz = dy × gelu'(z)`.
pub(super) fn linear_gelu(isa: Isa, x: Activations, layer: &Linear) -> Activations {
    record([x], |[x], is_tracked| {
        let x = Matrix::from(x);
        let layer = layer.clone();
        let (y, derivatives) = affine(isa, &x, &layer, |matmul| matmul.into_gelu(is_tracked));
        let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
            let mut dz = Matrix::from(dy);
            add_gradient(&layer.bias, &multiply_and_sum(isa, &mut dz, derivatives));
            [matmul_backward(isa, &x, &layer, &dz, earlier.take())]
        };
        (y.into(), Box::new(backward))
    })
}

/// Turns `dy`, `[T, out]`, into `dz = dy × derivatives`. The same pass sums the rows of `dz`, and
/// returns that as the bias's gradient, `[out]`.
fn multiply_and_sum(isa: Isa, dy: &mut Matrix, derivatives: Vec<f32>) -> Vec<f32> {
    let width = dy.columns;
    let task = ROWS_PER_TASK * width;
    let tasks = dy.values_mut().par_chunks_mut(task).zip(derivatives.par_chunks(task));
    let sums = tasks.map(|(rows, derivatives)| {
        let mut sums = vec![0.0; width];
        vectorized!(
            isa,
            for (row, derivatives) in
                rows.chunks_exact_mut(width).zip(derivatives.chunks_exact(width))
            {
                for ((value, derivative), sum) in row.iter_mut().zip(derivatives).zip(&mut sums) {
                    *value *= derivative;
                    *sum += *value;
                }
            }
        );
        sums
    });
    sum_in_order(sums.collect())
}

/// Adds `dzᵀ x` to the weight's gradient, `[out, in]`, and returns `dx = dz W + earlier`,
/// `[T, in]`. `dz` is `[T, out]`.
fn matmul_backward(
    isa: Isa,
    x: &Matrix,
    layer: &Linear,
    dz: &Matrix,
    earlier: Option<Tensor<2>>,
) -> Tensor<2> {
    write_gradient(&layer.weight, |gradient, accumulates| {
        Matmul::new(isa, dz.view().reversed_axes(), x.view()).store(gradient, accumulates);
    });
    let weight = Borrowed::new(&layer.weight);
    let matmul = Matmul::new(isa, dz.view(), weight.view());
    let Some(earlier) = earlier else { return matmul.into_matrix().into() };
    let mut sum = Matrix::from(earlier);
    matmul.store(sum.values_mut(), true);
    sum.into()
}

/// `sums[c] = Σ values[r, c]` over the rows `r`, from `[rows, width]` to `[width]`.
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
