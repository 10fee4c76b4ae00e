//! AdamW as PyTorch defines it, with gradient clipping folded into the same pass.

use burn::tensor::Tensor;
use rayon::prelude::*;

use crate::cpu::isa::vectorized;
use crate::cpu::{Matrix, math};
use crate::{Kernels, values};

const VALUES_PER_TASK: usize = 1 << 14;

/// The settings of one step.
#[derive(Clone, Copy, Debug)]
pub struct AdamW {
    /// The learning rate of this step.
    pub learning_rate: f64,
    /// The decay of the two moments.
    pub betas: (f64, f64),
    /// Added to the root of the second moment.
    pub epsilon: f64,
    /// Decoupled decay, per unit of learning rate.
    pub weight_decay: f64,
    /// The step's number, from 1.
    pub step: u64,
    /// Multiplies the gradient first; this is how it is clipped.
    pub gradient_scale: f32,
}

/// The running means of a gradient and of its square.
#[derive(Clone)]
pub struct Moments {
    /// PyTorch's `exp_avg`.
    pub first: Tensor<2>,
    /// PyTorch's `exp_avg_sq`.
    pub second: Tensor<2>,
}

/// A moment whose gradient stays zero would decay into subnormal numbers, which are slow.
#[inline(always)]
pub(super) fn flush_tiny(value: f32) -> f32 {
    if value.abs() < 1e-32 { 0.0 } else { value }
}

impl Kernels {
    /// The sum of the squares.
    pub fn squared_norm(self, x: &Tensor<2>) -> f64 {
        let Self::Fused(isa) = self else {
            return values(&(x.clone() * x.clone()).sum().reshape([1, 1]))[0].into();
        };
        let x = Matrix::from_tensor(x.clone());
        let parts = x
            .values()
            .par_chunks(VALUES_PER_TASK)
            .map(|part| vectorized!(isa, math::dot(part, part)));
        parts.map(f64::from).collect::<Vec<_>>().iter().sum()
    }

    /// Returns the new weight and moments. They are updated in place unless a clone is alive.
    pub fn adamw(
        self,
        weight: Tensor<2>,
        gradient: Tensor<2>,
        moments: Moments,
        settings: &AdamW,
    ) -> (Tensor<2>, Moments) {
        let AdamW { learning_rate, betas: (beta1, beta2), gradient_scale, .. } = *settings;
        let correction = |beta: f64| 1.0 - beta.powf(settings.step as f64);
        let [keep1, take1, keep2, take2] =
            [beta1, 1.0 - beta1, beta2, 1.0 - beta2].map(|x| x as f32);
        let (step_size, unbias) =
            ((learning_rate / correction(beta1)) as f32, correction(beta2).powf(-0.5) as f32);
        let (shrink, epsilon) =
            ((1.0 - learning_rate * settings.weight_decay) as f32, settings.epsilon as f32);
        let Self::Fused(isa) = self else {
            let gradient = gradient * gradient_scale;
            let first = moments.first * keep1 + gradient.clone() * take1;
            let second = moments.second * keep2 + gradient.clone() * gradient * take2;
            let update = first.clone() / (second.clone().sqrt() * unbias + epsilon);
            return (weight * shrink - update * step_size, Moments { first, second });
        };
        let [mut weight, gradient, mut first, mut second] =
            [weight, gradient, moments.first, moments.second].map(Matrix::from_tensor);
        let [weights, firsts, seconds] = [&mut weight, &mut first, &mut second]
            .map(|all| all.values_mut().par_chunks_mut(VALUES_PER_TASK));
        let tasks = (weights, gradient.values().par_chunks(VALUES_PER_TASK), firsts, seconds);
        tasks.into_par_iter().for_each(|(weight, gradient, first, second)| {
            vectorized!(isa, {
                // Copies, which the compiler knows that the writes below cannot change.
                let constants = [
                    gradient_scale,
                    keep1,
                    take1,
                    keep2,
                    take2,
                    step_size,
                    unbias,
                    shrink,
                    epsilon,
                ];
                let [
                    gradient_scale,
                    keep1,
                    take1,
                    keep2,
                    take2,
                    step_size,
                    unbias,
                    shrink,
                    epsilon,
                ] = constants;
                for (((weight, gradient), first), second) in
                    weight.iter_mut().zip(gradient).zip(first).zip(second)
                {
                    let gradient = gradient * gradient_scale;
                    *first = flush_tiny(*first * keep1 + gradient * take1);
                    *second = flush_tiny(*second * keep2 + gradient * gradient * take2);
                    *weight =
                        *weight * shrink - *first / (second.sqrt() * unbias + epsilon) * step_size;
                }
            });
        });
        (weight.into_tensor(), Moments { first: first.into_tensor(), second: second.into_tensor() })
    }
}
