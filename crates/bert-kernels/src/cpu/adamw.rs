//! AdamW's step with clipping folded into the same pass, and the sum for the gradient's norm.

use rayon::prelude::*;

use super::isa::vectorized;
use super::math;
use crate::Isa;
use crate::optimizer::AdamW;

const VALUES_PER_TASK: usize = 1 << 14;

/// A moment whose gradient stays zero would decay into subnormal numbers, which are slow.
#[inline(always)]
pub(super) fn flush_tiny(value: f32) -> f32 {
    if value.abs() < 1e-32 { 0.0 } else { value }
}

/// `Σ values²`, which is one tensor's part of the squared `grad_norm`.
pub(super) fn sum_of_squares(isa: Isa, values: &[f32]) -> f64 {
    let parts =
        values.par_chunks(VALUES_PER_TASK).map(|part| vectorized!(isa, math::dot(part, part)));
    parts.map(f64::from).collect::<Vec<_>>().iter().sum()
}

/// A step of [`AdamW`] in place. `state` is the weight, `exp_avg` and `exp_avg_sq`, each as long as
/// the gradient.
///
/// ```text
/// g = gradient × clip
/// exp_avg = β₁ exp_avg + (1 - β₁) g        exp_avg_sq = β₂ exp_avg_sq + (1 - β₂) g²
/// weight = weight × shrink - exp_avg / (√exp_avg_sq × unbias + epsilon) × step_size
/// ```
pub(super) fn adamw(isa: Isa, state: [&mut [f32]; 3], gradient: &[f32], clip: f32, factors: AdamW) {
    let [weights, exp_avgs, exp_avg_sqs] = state.map(|all| all.par_chunks_mut(VALUES_PER_TASK));
    let tasks = (weights, gradient.par_chunks(VALUES_PER_TASK), exp_avgs, exp_avg_sqs);
    tasks.into_par_iter().for_each(|(weight, gradient, exp_avg, exp_avg_sq)| {
        vectorized!(isa, {
            // Copies, which the compiler knows that the writes below cannot change.
            let (AdamW { betas, one_minus_betas, step_size, unbias, shrink, epsilon }, clip) =
                (factors, clip);
            for (((weight, gradient), exp_avg), exp_avg_sq) in
                weight.iter_mut().zip(gradient).zip(exp_avg).zip(exp_avg_sq)
            {
                let gradient = gradient * clip;
                *exp_avg = flush_tiny(*exp_avg * betas[0] + gradient * one_minus_betas[0]);
                *exp_avg_sq =
                    flush_tiny(*exp_avg_sq * betas[1] + gradient * gradient * one_minus_betas[1]);
                *weight = *weight * shrink
                    - *exp_avg / (exp_avg_sq.sqrt() * unbias + epsilon) * step_size;
            }
        });
    });
}
