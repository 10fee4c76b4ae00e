//! AdamW's step, in one kernel.

use burn_tensor::Tensor;
use cubecl::prelude::*;

use super::launch::{Grid, floats, launch};
use crate::optimizer::AdamW;

pub(super) fn adamw(
    [weight, exp_avg, exp_avg_sq]: [Tensor<2>; 3],
    gradient: Tensor<2>,
    clip: &Tensor<2>,
    AdamW { betas, one_minus_betas, step_size, unbias, shrink, epsilon }: AdamW,
) -> [Tensor<2>; 3] {
    let size = weight.shape().num_elements();
    launch(
        Grid::Elements(size),
        [&weight, &gradient, clip, &exp_avg, &exp_avg_sq].map(floats),
        [weight.dims(); 3],
        move |on, count, dim, [weight, gradient, scale, exp_avg, exp_avg_sq], [a, b, c]| {
            let factors = StepLaunch::new(
                betas[0],
                betas[1],
                one_minus_betas[0],
                one_minus_betas[1],
                step_size,
                unbias,
                shrink,
                epsilon,
            );
            update::launch(
                on, count, dim, weight, gradient, scale, exp_avg, exp_avg_sq, a, b, c, size,
                factors,
            );
        },
    )
}

#[derive(CubeLaunch, CubeType)]
struct Step {
    beta1: f32,
    beta2: f32,
    one_minus_beta1: f32,
    one_minus_beta2: f32,
    size: f32,
    unbias: f32,
    shrink: f32,
    epsilon: f32,
}

/// A step of [`AdamW`]. `gradient_scale` is the clipping factor, `[1]`, and all other buffers are
/// `[size]`.
///
/// ```text
/// g = gradient × gradient_scale
/// exp_avg = β₁ exp_avg + (1 - β₁) g        exp_avg_sq = β₂ exp_avg_sq + (1 - β₂) g²
/// weight = weight × shrink - exp_avg / (√exp_avg_sq × unbias + epsilon) × step.size
/// ```
#[cube(launch)]
fn update(
    weight: &[f32],
    gradient: &[f32],
    gradient_scale: &[f32],
    exp_avg: &[f32],
    exp_avg_sq: &[f32],
    new_weight: &mut [f32],
    new_exp_avg: &mut [f32],
    new_exp_avg_sq: &mut [f32],
    size: usize,
    step: &Step,
) {
    let at = ABSOLUTE_POS;
    if at < size {
        let clipped = gradient[at] * gradient_scale[0];
        let mean = exp_avg[at] * step.beta1 + clipped * step.one_minus_beta1;
        let square = exp_avg_sq[at] * step.beta2 + clipped * clipped * step.one_minus_beta2;
        let change = mean / (square.sqrt() * step.unbias + step.epsilon) * step.size;
        new_weight[at] = weight[at] * step.shrink - change;
        new_exp_avg[at] = mean;
        new_exp_avg_sq[at] = square;
    }
}
