//! A linear layer, alone or with GELU. burn's own GELU is no use here: on a GPU its backward pass
//! is that of the tanh approximation.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use burn::tensor::{DType, Tensor};
use cubecl::prelude::*;

use super::Backward;
use super::launch::{Grid, element, floats, launch};
use super::product::product;
use super::rows::{PIECE, column_sums, sum_all};

/// The normal density at 0.
const PEAK: f32 = 0.5 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI;

pub(crate) fn linear([x, weight, bias]: [Tensor<2>; 3], _: bool) -> (Tensor<2>, Backward<3>) {
    let weight = weight.cast(x.dtype());
    let y = product(x.clone(), weight.clone().transpose()) + bias.cast(x.dtype());
    (y, Box::new(move |dy| gradients(x, weight, column_sums(&dy), dy)))
}

fn gradients(x: Tensor<2>, weight: Tensor<2>, dbias: Tensor<2>, dy: Tensor<2>) -> [Tensor<2>; 3] {
    [product(dy.clone(), weight), product(dy.transpose(), x).cast(DType::F32), dbias]
}

pub(crate) fn linear_gelu([x, weight, bias]: [Tensor<2>; 3], _: bool) -> (Tensor<2>, Backward<3>) {
    let weight = weight.cast(x.dtype());
    let products = product(x.clone(), weight.clone().transpose());
    let ([rows, width], dtype) = (products.dims(), products.dtype());
    let [y] = launch(
        "gelu",
        Grid::Elements(rows * width),
        [floats(&products), floats(&bias)],
        [([rows, width], dtype)],
        move |on, count, dim, [product, bias], [y]| {
            gelu::launch(on, count, dim, product, bias, y, rows * width, width, element(dtype));
        },
    );
    let backward = move |dy: Tensor<2>| {
        let pieces = rows.div_ceil(PIECE);
        let [dproduct, sums] = launch(
            "gelu backward",
            Grid::Elements(pieces * width),
            [floats(&products), floats(&bias), floats(&dy)],
            [([rows, width], dtype), ([pieces, width], DType::F32)],
            move |on, count, dim, [product, bias, dy], [dx, sums]| {
                let element = element(dtype);
                gelu_back::launch(
                    on, count, dim, product, bias, dy, dx, sums, rows, width, element,
                );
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
fn gelu<F: Float>(
    product: &[F],
    bias: &[f32],
    y: &mut [F],
    size: usize,
    width: usize,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < size {
        let z = f32::cast_from(product[ABSOLUTE_POS]) + bias[ABSOLUTE_POS % width];
        y[ABSOLUTE_POS] = F::cast_from(z * share_below(z));
    }
}

/// A thread takes a piece of one column, and so also has its part of the bias's gradient.
#[cube(launch)]
fn gelu_back<F: Float>(
    product: &[F],
    bias: &[f32],
    dy: &[F],
    dproduct: &mut [F],
    sums: &mut [f32],
    rows: usize,
    width: usize,
    #[define(F)] _element: ElemType,
) {
    let first = ABSOLUTE_POS / width * PIECE;
    if first < rows {
        let column = ABSOLUTE_POS % width;
        let mut sum = 0.0f32;
        for row in first..clamp_max(first + PIECE, rows) {
            let at = row * width + column;
            let z = f32::cast_from(product[at]) + bias[column];
            let slope = share_below(z) + z * PEAK * (z * z * -0.5f32).exp();
            let gradient = f32::cast_from(dy[at]) * slope;
            dproduct[at] = F::cast_from(gradient);
            sum += gradient;
        }
        sums[ABSOLUTE_POS] = sum;
    }
}
