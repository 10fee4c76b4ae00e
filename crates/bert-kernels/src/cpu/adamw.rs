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

pub(super) fn sum_of_squares(isa: Isa, values: &[f32]) -> f64 {
    let parts =
        values.par_chunks(VALUES_PER_TASK).map(|part| vectorized!(isa, math::dot(part, part)));
    parts.map(f64::from).collect::<Vec<_>>().iter().sum()
}

/// `state` is the weight and its two moments.
pub(super) fn adamw(isa: Isa, state: [&mut [f32]; 3], gradient: &[f32], clip: f32, factors: AdamW) {
    let [weights, firsts, seconds] = state.map(|all| all.par_chunks_mut(VALUES_PER_TASK));
    let tasks = (weights, gradient.par_chunks(VALUES_PER_TASK), firsts, seconds);
    tasks.into_par_iter().for_each(|(weight, gradient, first, second)| {
        vectorized!(isa, {
            // Copies, which the compiler knows that the writes below cannot change.
            let (AdamW { keep, take, step_size, unbias, shrink, epsilon }, clip) = (factors, clip);
            for (((weight, gradient), first), second) in
                weight.iter_mut().zip(gradient).zip(first).zip(second)
            {
                let gradient = gradient * clip;
                *first = flush_tiny(*first * keep[0] + gradient * take[0]);
                *second = flush_tiny(*second * keep[1] + gradient * gradient * take[1]);
                *weight =
                    *weight * shrink - *first / (second.sqrt() * unbias + epsilon) * step_size;
            }
        });
    });
}
