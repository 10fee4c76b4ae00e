//! The norm of a gradient. It stays on the device, so the host never learns how far it is clipped.

use burn_tensor::{DType, Tensor};
use cubecl::prelude::*;

use super::launch::{Grid, floats, launch};
use super::rows::column_sums;

/// The running sums of squares are a square of this side.
const SIDE: usize = 256;
const SUMS: usize = SIDE * SIDE;

/// `√(Σ x²)` over all values of all the tensors, `[1, 1]`.
pub(super) fn l2_norm(tensors: &[Tensor<2>]) -> Tensor<2> {
    let zeros = Tensor::zeros([SIDE, SIDE], (&tensors[0].device(), DType::F32));
    let sums = tensors.iter().fold(zeros, |sums, x| {
        let size = x.shape().num_elements();
        let [sums] = launch(
            Grid::Elements(SUMS),
            [floats(x), floats(&sums)],
            [[SIDE, SIDE]],
            move |on, count, dim, [x, old], [new]| {
                add_squares::launch(on, count, dim, x, old, new, size);
            },
        );
        sums
    });
    column_sums(&column_sums(&sums).reshape([SIDE, 1])).sqrt()
}

/// `new[i] = old[i] + Σ x[i + k × SUMS]²` over `k`. `x` is `[size]`; `old` and `new` are `[SUMS]`.
#[cube(launch)]
fn add_squares(x: &[f32], old: &[f32], new: &mut [f32], size: usize) {
    if ABSOLUTE_POS < SUMS {
        let mut sum = old[ABSOLUTE_POS];
        for at in range_stepped(ABSOLUTE_POS, size, SUMS) {
            sum += x[at] * x[at];
        }
        new[ABSOLUTE_POS] = sum;
    }
}
