//! Muon as PyTorch defines it, with Nesterov momentum and `match_rms_adamw`: a matrix moves along
//! its momentum made nearly orthogonal, by as much as AdamW would move it. PyTorch iterates in
//! bf16, and this in f32.

use burn::tensor::Tensor;
use ndarray::ArrayViewMut2;

use super::adamw::flush_tiny;
use crate::cpu::isa::vectorized;
use crate::cpu::matmul::Product;
use crate::cpu::{Matrix, math};
use crate::{Isa, Kernels};

const MOMENTUM: f32 = 0.95;
/// Each Newton–Schulz step maps a singular value `s` to `A s + B s³ + C s⁵`.
const A: f32 = 3.4445;
const B: f32 = -4.775;
const C: f32 = 2.0315;
const STEPS: usize = 5;
const MIN_NORM: f32 = 1e-7;

/// The settings of one step.
#[derive(Clone, Copy, Debug)]
pub struct Muon {
    /// The learning rate of this step, on AdamW's scale.
    pub learning_rate: f64,
    /// Decoupled decay, per unit of learning rate.
    pub weight_decay: f64,
    /// Multiplies the gradient first; this is how it is clipped.
    pub gradient_scale: f32,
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
        let ([rows, columns], take) = (weight.dims(), (1.0 - MOMENTUM) * settings.gradient_scale);
        let step_size = (settings.learning_rate * 0.2 * (rows.max(columns) as f64).sqrt()) as f32;
        let shrink = (1.0 - settings.learning_rate * settings.weight_decay) as f32;
        let Self::Fused(isa) = self else {
            let momentum = momentum * MOMENTUM + gradient.clone() * take;
            let update = momentum.clone() * MOMENTUM + gradient * take;
            let norm = (update.clone() * update.clone()).sum().sqrt().clamp_min(MIN_NORM);
            let wide = |x: Tensor<2>| if rows > columns { x.transpose() } else { x };
            let update = (0..STEPS).fold(wide(update / norm.reshape([1, 1])), |x, _| {
                let gram = x.clone().matmul(x.clone().transpose());
                (gram.clone() * B + gram.clone().matmul(gram) * C).matmul(x.clone()) + x * A
            });
            return [weight * shrink - wide(update) * step_size, momentum];
        };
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
        let update = (0..STEPS).fold(update, |x, _| newton_schulz(isa, &x));
        vectorized!(
            isa,
            for (weight, update) in weight.values_mut().iter_mut().zip(update.values()) {
                *weight = *weight * shrink - update * step_size;
            }
        );
        [weight.into_tensor(), momentum.into_tensor()]
    }
}

/// The polynomial is built on the smaller of the two Gram matrices.
fn newton_schulz(isa: Isa, x: &Matrix) -> Matrix {
    let (is_tall, x) = (x.rows > x.columns, x.view());
    let gram = if is_tall { Product::new(isa, x.t(), x) } else { Product::new(isa, x, x.t()) }
        .into_matrix();
    let mut values: Vec<f32> = gram.values().iter().map(|value| value * B).collect();
    let mut polynomial =
        ArrayViewMut2::from_shape(gram.view().dim(), &mut values).expect("a copy of it");
    polynomial.diag_mut().map_inplace(|value| *value += A);
    Product::new(isa, gram.view(), gram.view()).scaled(C).add_to(polynomial.view_mut());
    let polynomial = polynomial.view();
    if is_tall { Product::new(isa, x, polynomial) } else { Product::new(isa, polynomial, x) }
        .into_matrix()
}
