//! AdamW's step, in one kernel.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::launch::{Grid, floats, launch};
use crate::optimizer::AdamW;

pub(super) fn adamw(
    [weight, first, second]: [Tensor<2>; 3],
    gradient: Tensor<2>,
    clip: &Tensor<2>,
    AdamW { keep, take, step_size, unbias, shrink, epsilon }: AdamW,
) -> [Tensor<2>; 3] {
    let size = weight.shape().num_elements();
    launch(
        Grid::Elements(size),
        [&weight, &gradient, clip, &first, &second].map(floats),
        [weight.dims(); 3],
        move |on, count, dim, [weight, gradient, scale, first, second], [a, b, c]| {
            let factors = StepLaunch::new(
                keep[0], keep[1], take[0], take[1], step_size, unbias, shrink, epsilon,
            );
            update::launch(
                on, count, dim, weight, gradient, scale, first, second, a, b, c, size, factors,
            );
        },
    )
}

#[derive(CubeLaunch, CubeType)]
struct Step {
    keep_first: f32,
    keep_second: f32,
    take_first: f32,
    take_second: f32,
    size: f32,
    unbias: f32,
    shrink: f32,
    epsilon: f32,
}

#[cube(launch)]
fn update(
    weight: &[f32],
    gradient: &[f32],
    gradient_scale: &[f32],
    first: &[f32],
    second: &[f32],
    new_weight: &mut [f32],
    new_first: &mut [f32],
    new_second: &mut [f32],
    size: usize,
    step: &Step,
) {
    let at = ABSOLUTE_POS;
    if at < size {
        let clipped = gradient[at] * gradient_scale[0];
        let mean = first[at] * step.keep_first + clipped * step.take_first;
        let square = second[at] * step.keep_second + clipped * clipped * step.take_second;
        let change = mean / (square.sqrt() * step.unbias + step.epsilon) * step.size;
        new_weight[at] = weight[at] * step.shrink - change;
        new_first[at] = mean;
        new_second[at] = square;
    }
}
