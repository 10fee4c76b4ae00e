//! Muon as PyTorch defines it, with Nesterov momentum and `match_rms_adamw`: a matrix moves along
//! its momentum made nearly orthogonal, by as much as AdamW would move it. PyTorch iterates in
//! bf16, and this in f32.

use burn::tensor::Tensor;
use ndarray::{ArrayView2, ArrayViewMut2};

use super::adamw::flush_tiny;
use crate::cpu::isa::vectorized;
use crate::cpu::matmul::Product;
use crate::cpu::{Matrix, math};
use crate::{Isa, Kernels, values};

const MOMENTUM: f32 = 0.95;
/// Each Newton–Schulz step maps a singular value `s` to `A s + B s³ + C s⁵`.
const A: f32 = 3.4445;
const B: f32 = -4.775;
const C: f32 = 2.0315;
const STEPS: usize = 5;
const MIN_NORM: f32 = 1e-7;

/// The settings of one step.
#[derive(Clone, Copy)]
pub struct Muon<'a> {
    /// The learning rate of this step, on AdamW's scale.
    pub learning_rate: f64,
    /// Decoupled decay, per unit of learning rate.
    pub weight_decay: f64,
    /// Multiplies the gradient first; this is how it is clipped. It is `[1, 1]`.
    pub gradient_scale: &'a Tensor<2>,
}

impl Kernels {
    /// Returns the new weight and momentum.
    pub fn muon(
        self,
        weight: Tensor<2>,
        gradient: Tensor<2>,
        momentum: Tensor<2>,
        settings: &Muon,
    ) -> [Tensor<2>; 2] {
        let [rows, columns] = weight.dims();
        let step_size = (settings.learning_rate * 0.2 * (rows.max(columns) as f64).sqrt()) as f32;
        let shrink = (1.0 - settings.learning_rate * settings.weight_decay) as f32;
        let Self::Cpu(isa) = self else {
            let fresh = gradient * settings.gradient_scale.clone() * (1.0 - MOMENTUM);
            let momentum = momentum * MOMENTUM + fresh.clone();
            let update = momentum.clone() * MOMENTUM + fresh;
            let norm = self.length(&[&update]).clamp_min(MIN_NORM);
            let product = match self {
                #[cfg(feature = "_gpu")]
                Self::Gpu => crate::gpu::product::product,
                _ => Tensor::<2>::matmul,
            };
            let wide = |x: Tensor<2>| if rows > columns { x.transpose() } else { x };
            let update = (0..STEPS).fold(wide(update / norm), |x, _| {
                let gram = product(x.clone(), x.clone().transpose());
                product(gram.clone() * B + product(gram.clone(), gram) * C, x.clone()) + x * A
            });
            return [weight * shrink - wide(update) * step_size, momentum];
        };
        let take = (1.0 - MOMENTUM) * values(settings.gradient_scale)[0];
        let [mut weight, mut update, mut momentum] =
            [weight, gradient, momentum].map(Matrix::from_tensor);
        vectorized!(isa, {
            for (update, momentum) in update.values_mut().iter_mut().zip(momentum.values_mut()) {
                let fresh = *update * take;
                *momentum = flush_tiny(*momentum * MOMENTUM + fresh);
                *update = *momentum * MOMENTUM + fresh;
            }
            let norm = math::dot(update.values(), update.values()).sqrt().max(MIN_NORM);
            math::scale(update.values_mut(), 1.0 / norm);
        });
        // More steps on one Gram matrix would let its rounding errors grow too far.
        let is_oblong = rows.max(columns) >= 2 * rows.min(columns);
        let runs: &[usize] = if is_oblong { &[2, STEPS - 2] } else { &[1; STEPS] };
        let update = runs.iter().fold(update, |x, &steps| newton_schulz(isa, &x, steps));
        vectorized!(
            isa,
            for (weight, update) in weight.values_mut().iter_mut().zip(update.values()) {
                *weight = *weight * shrink - update * step_size;
            }
        );
        [weight.into_tensor(), momentum.into_tensor()]
    }
}

/// A step multiplies `x` by a polynomial of the smaller of its two Gram matrices. The next Gram
/// matrix follows from those two alone, so several steps need only one product with `x` itself.
fn newton_schulz(isa: Isa, x: &Matrix, steps: usize) -> Matrix {
    let multiply = |a: ArrayView2<f32>, b: ArrayView2<f32>| Product::new(isa, a, b).into_matrix();
    let (is_tall, x) = (x.rows > x.columns, x.view());
    let mut gram = if is_tall { multiply(x.t(), x) } else { multiply(x, x.t()) };
    let mut last = polynomial(isa, &gram);
    let mut all = last.clone();
    for _ in 1..steps {
        gram = multiply(multiply(last.view(), gram.view()).view(), last.view());
        last = polynomial(isa, &gram);
        all = if is_tall {
            multiply(all.view(), last.view())
        } else {
            multiply(last.view(), all.view())
        };
    }
    if is_tall { multiply(x, all.view()) } else { multiply(all.view(), x) }
}

/// `A + B gram + C gram²`.
fn polynomial(isa: Isa, gram: &Matrix) -> Matrix {
    let mut values: Vec<f32> = gram.values().iter().map(|value| value * B).collect();
    let mut sum = ArrayViewMut2::from_shape(gram.view().dim(), &mut values).expect("a copy of it");
    sum.diag_mut().map_inplace(|value| *value += A);
    Product::new(isa, gram.view(), gram.view()).scaled(C).add_to(sum);
    Matrix::new(values, gram.columns)
}
