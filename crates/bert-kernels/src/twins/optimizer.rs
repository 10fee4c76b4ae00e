//! An optimizer step, a tensor at a time.

use burn::tensor::Tensor;

use crate::optimizer::{AdamW, CLIP_EPSILON, Factors, Muon};
use crate::{Update, tensor};

/// The root of the sum of all their squares, `[1, 1]`.
pub(crate) type L2Norm = fn(&[Tensor<2>]) -> Tensor<2>;

/// From a weight and its two moments, its gradient and the clipping factor, to the first three.
pub(crate) type AdamWStep = fn([Tensor<2>; 3], Tensor<2>, &Tensor<2>, AdamW) -> [Tensor<2>; 3];

/// A backend that keeps a tensor for each slot may bring its own two kernels.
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
        let (weight, first) = (weights.tensor(slot), first_moments.tensor(slot));
        let [weight, first] = match factors {
            Factors::AdamW(factors) => {
                let old = [weight, first, second_moments.tensor(slot)];
                let [weight, first, second] = adamw(old, gradient, &clip, factors);
                second_moments.set_tensor(slot, second);
                [weight, first]
            }
            Factors::Muon(factors) => {
                muon([weight, first], gradient * clip.clone(), factors, l2_norm)
            }
        };
        weights.set_tensor(slot, weight);
        first_moments.set_tensor(slot, first);
    }
    grad_norm
}

pub(crate) fn l2_norm(tensors: &[Tensor<2>]) -> Tensor<2> {
    let sums = tensors.iter().map(|x| x.clone().square().sum());
    sums.reduce(|a, b| a + b).expect("there is a tensor").sqrt().reshape([1, 1])
}

pub(crate) fn adamw(
    [weight, first, second]: [Tensor<2>; 3],
    gradient: Tensor<2>,
    clip: &Tensor<2>,
    AdamW { keep, take, step_size, unbias, shrink, epsilon }: AdamW,
) -> [Tensor<2>; 3] {
    let gradient = gradient * clip.clone();
    let first = first * keep[0] + gradient.clone() * take[0];
    let second = second * keep[1] + gradient.clone() * gradient * take[1];
    let change = first.clone() / (second.clone().sqrt() * unbias + epsilon);
    [weight * shrink - change * step_size, first, second]
}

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
