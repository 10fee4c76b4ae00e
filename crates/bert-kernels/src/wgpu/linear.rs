//! A linear layer, alone or with GELU. burn's own GELU is no use here: on a GPU its backward pass
//! is that of the tanh approximation.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use burn_tensor::Tensor;
use cubecl::prelude::*;

use super::Backward;
use super::launch::{Grid, floats, launch};
use super::rows::{PIECE, column_sums, sum_all};

/// The normal density at 0.
const PEAK: f32 = 0.5 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI;

/// `y = x Wᵀ + b`. `x` is `[T, in]`, `W` is `[out, in]`, `b` is `[1, out]` and `y` is `[T, out]`.
pub(super) fn linear([x, weight, bias]: [Tensor<2>; 3]) -> (Tensor<2>, Backward<3>) {
    let y = x.clone().matmul(weight.clone().transpose()) + bias;
    (y, Box::new(move |dy| gradients(x, weight, column_sums(&dy), dy)))
}

/// `dx = dy W` and `dW = dyᵀ x`, followed by `dbias` as it was given.
fn gradients(x: Tensor<2>, weight: Tensor<2>, dbias: Tensor<2>, dy: Tensor<2>) -> [Tensor<2>; 3] {
    [dy.clone().matmul(weight), dy.transpose().matmul(x), dbias]
}

/// `y = gelu(x Wᵀ + b)`, from `[T, in]` to `[T, out]`.
pub(super) fn linear_gelu([x, weight, bias]: [Tensor<2>; 3]) -> (Tensor<2>, Backward<3>) {
    let matmul_out = x.clone().matmul(weight.clone().transpose());
    let [rows, width] = matmul_out.dims();
    let [y] = launch(
        Grid::Elements(rows * width),
        [floats(&matmul_out), floats(&bias)],
        [[rows, width]],
        move |on, count, dim, [matmul_out, bias], [y]| {
            gelu::launch(on, count, dim, matmul_out, bias, y, rows * width, width);
        },
    );
    let backward = move |dy: Tensor<2>| {
        let pieces = rows.div_ceil(PIECE);
        let [dz, sums] = launch(
            Grid::Elements(pieces * width),
            [floats(&matmul_out), floats(&bias), floats(&dy)],
            [[rows, width], [pieces, width]],
            move |on, count, dim, [matmul_out, bias, dy], [dz, sums]| {
                gelu_back::launch(on, count, dim, matmul_out, bias, dy, dz, sums, rows, width);
            },
        );
        gradients(x, weight, sum_all(&sums), dz)
    };
    (y, Box::new(backward))
}

/// `Φ(z)`, the cumulative distribution function of the standard normal distribution.
#[cube]
fn normal_cdf(z: f32) -> f32 {
    0.5f32 + 0.5f32 * Erf::erf(z * FRAC_1_SQRT_2)
}

/// `y = z Φ(z)` with `z = matmul_out + bias`. `bias` is `[width]`, and the others `[T, width]`.
#[cube(launch)]
fn gelu(matmul_out: &[f32], bias: &[f32], y: &mut [f32], size: usize, width: usize) {
    if ABSOLUTE_POS < size {
        let z = matmul_out[ABSOLUTE_POS] + bias[ABSOLUTE_POS % width];
        y[ABSOLUTE_POS] = z * normal_cdf(z);
    }
}

/// `dz = dy × (Φ(z) + z φ(z))` with `z = matmul_out + bias`, all `[rows, width]` but the bias. A
/// thread takes `PIECE` rows of one column, and writes their sum of `dz` to `sums`,
/// `[⌈rows / PIECE⌉, width]`. Those are the partial sums of the bias's gradient.
#[cube(launch)]
fn gelu_back(
    matmul_out: &[f32],
    bias: &[f32],
    dy: &[f32],
    dz: &mut [f32],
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
            let z = matmul_out[at] + bias[column];
            let derivative = normal_cdf(z) + z * PEAK * (z * z * -0.5f32).exp();
            let gradient = dy[at] * derivative;
            dz[at] = gradient;
            sum += gradient;
        }
        sums[ABSOLUTE_POS] = sum;
    }
}
