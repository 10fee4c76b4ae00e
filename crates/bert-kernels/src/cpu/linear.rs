//! A linear layer, alone or with GELU: `[T, in]` to `[T, out]`.
//!
//! ```text
//! z = x Wᵀ + b        dx = dz W        dW = dzᵀ x        db = Σ rows of dz
//! ```

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::isa::vectorized;
use super::matmul::Product;
use super::storage::{Borrowed, add_gradient, write_gradient};
use super::{Matrix, ROWS_PER_TASK, math, sum_in_order};
use crate::autodiff::{Earlier, record};
use crate::{Activations, Isa, Linear};

fn affine<T>(isa: Isa, x: &Matrix, layer: &Linear, finish: impl FnOnce(Product) -> T) -> T {
    let (weight, bias) = (Borrowed::new(&layer.weight), Borrowed::new(&layer.bias));
    finish(Product::new(isa, x.view(), weight.view().reversed_axes()).with_bias(bias.values()))
}

pub(super) fn linear(isa: Isa, x: Activations, layer: &Linear) -> Activations {
    record([x], |[x], _| {
        let (x, layer) = (Matrix::from(x), layer.clone());
        let y = affine(isa, &x, &layer, |product| product.into_matrix());
        let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
            let dy = Matrix::from(dy);
            add_gradient(&layer.bias, &column_sums(isa, dy.values(), dy.columns));
            [product_backward(isa, &x, &layer, &dy, earlier.take())]
        };
        (y.into(), Box::new(backward))
    })
}

pub(super) fn linear_gelu(isa: Isa, x: Activations, layer: &Linear) -> Activations {
    record([x], |[x], is_tracked| {
        let (x, layer) = (Matrix::from(x), layer.clone());
        let (y, slopes) = affine(isa, &x, &layer, |product| product.into_gelu(is_tracked));
        let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
            let mut dz = Matrix::from(dy);
            add_gradient(&layer.bias, &multiply_and_sum(isa, &mut dz, slopes));
            [product_backward(isa, &x, &layer, &dz, earlier.take())]
        };
        (y.into(), Box::new(backward))
    })
}

/// Multiplies `dy` by the slopes, and returns its column sums from the same pass.
fn multiply_and_sum(isa: Isa, dy: &mut Matrix, slopes: Vec<f32>) -> Vec<f32> {
    let width = dy.columns;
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
    sum_in_order(sums.collect())
}

/// Adds to the weight's gradient, and returns the input's plus `earlier`.
fn product_backward(
    isa: Isa,
    x: &Matrix,
    layer: &Linear,
    dz: &Matrix,
    earlier: Option<Tensor<2>>,
) -> Tensor<2> {
    write_gradient(&layer.weight, |gradient, accumulates| {
        Product::new(isa, dz.view().reversed_axes(), x.view()).store(gradient, accumulates);
    });
    let weight = Borrowed::new(&layer.weight);
    let product = Product::new(isa, dz.view(), weight.view());
    let Some(earlier) = earlier else { return product.into_matrix().into() };
    let mut sum = Matrix::from(earlier);
    product.store(sum.values_mut(), true);
    sum.into()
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
