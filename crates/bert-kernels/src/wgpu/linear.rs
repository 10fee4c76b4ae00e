//! A linear layer, alone or with GELU. burn's own GELU is no use here: on a GPU its backward pass
//! is that of the tanh approximation.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::Backward;
use super::launch::{Grid, floats, launch};
use super::rows::{PIECE, column_sums, sum_all};

/// The normal density at 0.
const PEAK: f32 = 0.5 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI;

pub(super) fn linear([x, weight, bias]: [Tensor<2>; 3]) -> (Tensor<2>, Backward<3>) {
    let y = x.clone().matmul(weight.clone().transpose()) + bias;
    (y, Box::new(move |dy| gradients(x, weight, column_sums(&dy), dy)))
}

fn gradients(x: Tensor<2>, weight: Tensor<2>, dbias: Tensor<2>, dy: Tensor<2>) -> [Tensor<2>; 3] {
    [dy.clone().matmul(weight), dy.transpose().matmul(x), dbias]
}

pub(super) fn linear_gelu([x, weight, bias]: [Tensor<2>; 3]) -> (Tensor<2>, Backward<3>) {
    let products = x.clone().matmul(weight.clone().transpose());
    let [rows, width] = products.dims();
    let [y] = launch(
        Grid::Elements(rows * width),
        [floats(&products), floats(&bias)],
        [[rows, width]],
        move |on, count, dim, [product, bias], [y]| {
            gelu::launch(on, count, dim, product, bias, y, rows * width, width);
        },
    );
    let backward = move |dy: Tensor<2>| {
        let pieces = rows.div_ceil(PIECE);
        let [dproduct, sums] = launch(
            Grid::Elements(pieces * width),
            [floats(&products), floats(&bias), floats(&dy)],
            [[rows, width], [pieces, width]],
            move |on, count, dim, [product, bias, dy], [dx, sums]| {
                gelu_back::launch(on, count, dim, product, bias, dy, dx, sums, rows, width);
            },
        );
        gradients(x, weight, sum_all(&sums), dproduct)
    };
    (y, Box::new(backward))
}

/// The normal distribution's share below `z`.
#[cube]
fn share_below(z: f32) -> f32 {
    0.5f32 + 0.5f32 * Erf::erf(z * FRAC_1_SQRT_2)
}

#[cube(launch)]
fn gelu(product: &[f32], bias: &[f32], y: &mut [f32], size: usize, width: usize) {
    if ABSOLUTE_POS < size {
        let z = product[ABSOLUTE_POS] + bias[ABSOLUTE_POS % width];
        y[ABSOLUTE_POS] = z * share_below(z);
    }
}

/// A thread takes a piece of one column, and so also has its part of the bias's gradient.
#[cube(launch)]
fn gelu_back(
    product: &[f32],
    bias: &[f32],
    dy: &[f32],
    dproduct: &mut [f32],
    sums: &mut [f32],
    rows: usize,
    width: usize,
) {
    let first = ABSOLUTE_POS / width * PIECE;
    if first < rows {
        let column = ABSOLUTE_POS % width;
        let mut sum = 0.0f32;
        for row in first..clamp_max(first + PIECE, rows) {
            let at = row * width + column;
            let z = product[at] + bias[column];
            let slope = share_below(z) + z * PEAK * (z * z * -0.5f32).exp();
            let gradient = dy[at] * slope;
            dproduct[at] = gradient;
            sum += gradient;
        }
        sums[ABSOLUTE_POS] = sum;
    }
}
