//! AdamW as PyTorch defines it, with gradient clipping folded into the same pass.

use burn::tensor::Tensor;
use rayon::prelude::*;

use crate::cpu::Matrix;
use crate::cpu::isa::vectorized;
use crate::{Kernels, values};

const VALUES_PER_TASK: usize = 1 << 14;

/// The settings of one step.
#[derive(Clone, Copy)]
pub struct AdamW<'a> {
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
    /// Multiplies the gradient first; this is how it is clipped. It is `[1, 1]`.
    pub gradient_scale: &'a Tensor<2>,
}

/// The running means of a gradient and of its square.
#[derive(Clone)]
pub struct Moments {
    /// PyTorch's `exp_avg`.
    pub first: Tensor<2>,
    /// PyTorch's `exp_avg_sq`.
    pub second: Tensor<2>,
}

/// What is the same for every value in a step.
#[derive(Clone, Copy)]
pub(crate) struct Factors {
    /// For each moment: the shares of the old and of the new.
    pub(crate) keep: [f32; 2],
    pub(crate) take: [f32; 2],
    pub(crate) step_size: f32,
    pub(crate) unbias: f32,
    pub(crate) shrink: f32,
    pub(crate) epsilon: f32,
}

impl Factors {
    fn new(settings: &AdamW) -> Self {
        let AdamW { learning_rate, betas: (beta1, beta2), .. } = *settings;
        let correction = |beta: f64| 1.0 - beta.powf(settings.step as f64);
        Self {
            keep: [beta1 as f32, beta2 as f32],
            take: [(1.0 - beta1) as f32, (1.0 - beta2) as f32],
            step_size: (learning_rate / correction(beta1)) as f32,
            unbias: correction(beta2).powf(-0.5) as f32,
            shrink: (1.0 - learning_rate * settings.weight_decay) as f32,
            epsilon: settings.epsilon as f32,
        }
    }
}

/// A moment whose gradient stays zero would decay into subnormal numbers, which are slow.
#[inline(always)]
pub(super) fn flush_tiny(value: f32) -> f32 {
    if value.abs() < 1e-32 { 0.0 } else { value }
}

impl Kernels {
    /// Returns the new weight and moments. On the CPU they are updated in place,
    /// unless a clone is alive.
    pub fn adamw(
        self,
        weight: Tensor<2>,
        gradient: Tensor<2>,
        moments: Moments,
        settings: &AdamW,
    ) -> (Tensor<2>, Moments) {
        let factors = Factors::new(settings);
        #[cfg(feature = "_gpu")]
        if self == Self::Gpu {
            let tensors = [&weight, &gradient, settings.gradient_scale];
            return crate::gpu::adamw::adamw(tensors, &moments, factors);
        }
        let Self::Cpu(isa) = self else {
            let Factors { keep, take, step_size, unbias, shrink, epsilon } = factors;
            let gradient = gradient * settings.gradient_scale.clone();
            let first = moments.first * keep[0] + gradient.clone() * take[0];
            let second = moments.second * keep[1] + gradient.clone() * gradient * take[1];
            let update = first.clone() / (second.clone().sqrt() * unbias + epsilon);
            return (weight * shrink - update * step_size, Moments { first, second });
        };
        let gradient_scale = values(settings.gradient_scale)[0];
        let [mut weight, gradient, mut first, mut second] =
            [weight, gradient, moments.first, moments.second].map(Matrix::from_tensor);
        let [weights, firsts, seconds] = [&mut weight, &mut first, &mut second]
            .map(|all| all.values_mut().par_chunks_mut(VALUES_PER_TASK));
        let tasks = (weights, gradient.values().par_chunks(VALUES_PER_TASK), firsts, seconds);
        tasks.into_par_iter().for_each(|(weight, gradient, first, second)| {
            vectorized!(isa, {
                // Copies, which the compiler knows that the writes below cannot change.
                let (Factors { keep, take, step_size, unbias, shrink, epsilon }, scale) =
                    (factors, gradient_scale);
                for (((weight, gradient), first), second) in
                    weight.iter_mut().zip(gradient).zip(first).zip(second)
                {
                    let gradient = gradient * scale;
                    *first = flush_tiny(*first * keep[0] + gradient * take[0]);
                    *second = flush_tiny(*second * keep[1] + gradient * gradient * take[1]);
                    *weight =
                        *weight * shrink - *first / (second.sqrt() * unbias + epsilon) * step_size;
                }
            });
        });
        (weight.into_tensor(), Moments { first: first.into_tensor(), second: second.into_tensor() })
    }
}
