//! An optimizer step, a tensor at a time.

use burn_tensor::Tensor;

use crate::optimizer::{AdamW, CLIP_EPSILON, Factors, Muon};
use crate::{Update, tensor};

/// Computes the L2 norm of some tensors taken as one vector, `[1, 1]`.
pub(crate) type L2Norm = fn(&[Tensor<2>]) -> Tensor<2>;

/// Takes a weight with its two moments, its gradient and the clipping factor. Returns the new
/// weight and moments.
pub(crate) type AdamWStep = fn([Tensor<2>; 3], Tensor<2>, &Tensor<2>, AdamW) -> [Tensor<2>; 3];

/// Clips the gradients and updates each weight. Returns `grad_norm`, `[1, 1]`.
///
/// ```text
/// grad_norm = l2_norm(gradients)        clip = min(1, max_grad_norm / (grad_norm + 1e-6))
/// ```
///
/// A backend that keeps a tensor for each slot may pass its own kernels as `l2_norm` and `adamw`.
pub(crate) fn update(update: &Update, l2_norm: L2Norm, adamw: AdamWStep) -> Tensor<2> {
    let Update { weights, first_moments, second_moments, .. } = *update;
    let gradient = |slot| update.gradients.flat().tensor(slot);
    let gradients = Vec::from_iter(update.slots.iter().map(|own| gradient(own.slot)));
    if gradients.is_empty() {
        return tensor(vec![0.0], [1, 1], &weights.tensor(0).device());
    }
    let grad_norm = l2_norm(&gradients);
    let clip = match update.max_grad_norm {
        0.0 => grad_norm.ones_like(),
        limit => ((grad_norm.clone() + CLIP_EPSILON).recip() * limit).clamp_max(1.0),
    };
    for ((slot, factors), gradient) in update.factors().zip(gradients) {
        let weight = weights.tensor(slot);
        let first_moment = first_moments.tensor(slot);
        let [weight, first_moment] = match factors {
            Factors::AdamW(factors) => {
                let old = [weight, first_moment, second_moments.tensor(slot)];
                let [weight, first_moment, second_moment] = adamw(old, gradient, &clip, factors);
                second_moments.set_tensor(slot, second_moment);
                [weight, first_moment]
            }
            Factors::OnOtherRank => continue,
            Factors::Muon(factors) => {
                muon([weight, first_moment], gradient * clip.clone(), factors, l2_norm)
            }
        };
        weights.set_tensor(slot, weight);
        first_moments.set_tensor(slot, first_moment);
    }
    grad_norm
}

/// `√(Σ x²)` over all values of all the tensors, `[1, 1]`.
pub(crate) fn l2_norm(tensors: &[Tensor<2>]) -> Tensor<2> {
    let sums = tensors.iter().map(|x| x.clone().square().sum());
    sums.reduce(|a, b| a + b).expect("there is a tensor").sqrt().reshape([1, 1])
}

/// A step of [`AdamW`]. `clip` is `[1, 1]`, and all other tensors have the weight's shape.
///
/// ```text
/// g = gradient × clip        m = β₁ m + (1 - β₁) g        v = β₂ v + (1 - β₂) g²
/// weight = weight × shrink - m / (√v × unbias + epsilon) × step_size
/// ```
pub(crate) fn adamw(
    [weight, first_moment, second_moment]: [Tensor<2>; 3],
    gradient: Tensor<2>,
    clip: &Tensor<2>,
    AdamW { betas, one_minus_betas, step_size, unbias, shrink, epsilon }: AdamW,
) -> [Tensor<2>; 3] {
    let gradient = gradient * clip.clone();
    let first_moment = first_moment * betas[0] + gradient.clone() * one_minus_betas[0];
    let second_moment = second_moment * betas[1] + gradient.clone() * gradient * one_minus_betas[1];
    let change = first_moment.clone() / (second_moment.clone().sqrt() * unbias + epsilon);
    [weight * shrink - change * step_size, first_moment, second_moment]
}

/// A step of [`Muon`] with the clipped gradient `g`. All tensors have the weight's shape.
///
/// ```text
/// momentum = μ momentum + (1 - μ) g        update = μ momentum + (1 - μ) g
/// X = update / ‖update‖, and then STEPS times X = A X + (B X Xᵀ + C (X Xᵀ)²) X
/// weight = weight × shrink - X × step_size
/// ```
fn muon(
    [weight, momentum]: [Tensor<2>; 2],
    gradient: Tensor<2>,
    Muon { step_size, shrink }: Muon,
    l2_norm: L2Norm,
) -> [Tensor<2>; 2] {
    let fresh = gradient * (1.0 - Muon::MOMENTUM);
    let momentum = momentum * Muon::MOMENTUM + fresh.clone();
    let update = momentum.clone() * Muon::MOMENTUM + fresh;
    let norm = l2_norm(std::slice::from_ref(&update)).clamp_min(Muon::MIN_NORM);
    let [rows, columns] = weight.dims();
    let wide = |x: Tensor<2>| if rows > columns { x.transpose() } else { x };
    let mut x = wide(update / norm);
    for _ in 0..Muon::STEPS {
        let gram = x.clone().matmul(x.clone().transpose());
        let polynomial = gram.clone() * Muon::B + gram.clone().matmul(gram) * Muon::C;
        x = polynomial.matmul(x.clone()) + x * Muon::A;
    }
    [weight * shrink - wide(x) * step_size, momentum]
}
