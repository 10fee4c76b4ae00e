//! Muon's step. PyTorch always iterates in bf16, and this in the backend's precision.

use ndarray::{ArrayView2, ArrayViewMut2};

use super::adamw::flush_tiny;
use super::isa::vectorized;
use super::matmul::Multiplier;
use super::{Matrix, math};
use crate::optimizer::Muon;

/// A step of [`Muon`] in place, on three `[rows, columns]` matrices. `update` comes as the
/// gradient, and is overwritten.
///
/// ```text
/// g = gradient × clip
/// momentum = μ momentum + (1 - μ) g        update = μ momentum + (1 - μ) g
/// weight = weight × shrink - newton_schulz(update / ‖update‖) × step_size
/// ```
pub(super) fn muon(
    multiplier: Multiplier,
    [weight, momentum, update]: [&mut [f32]; 3],
    shape @ [rows, columns]: [usize; 2],
    clip: f32,
    Muon { step_size, shrink }: Muon,
) {
    let isa = multiplier.isa;
    let take = (1.0 - Muon::MOMENTUM) * clip;
    vectorized!(isa, {
        for (update, momentum) in update.iter_mut().zip(momentum) {
            let fresh = *update * take;
            *momentum = flush_tiny(*momentum * Muon::MOMENTUM + fresh);
            *update = *momentum * Muon::MOMENTUM + fresh;
        }
        let norm = math::dot(update, update).sqrt().max(Muon::MIN_NORM);
        math::scale(update, 1.0 / norm);
    });
    // More steps on one Gram matrix would let its rounding errors grow too far, and in bf16 two do.
    let shares_steps = rows.max(columns) >= 2 * rows.min(columns) && !multiplier.is_bf16();
    let runs: &[usize] = if shares_steps { &[2, Muon::STEPS - 2] } else { &[1; Muon::STEPS] };
    let start = ArrayView2::from_shape(shape, update).expect("a gradient is dense");
    let mut update = newton_schulz(multiplier, start, runs[0]);
    for &steps in &runs[1..] {
        update = newton_schulz(multiplier, update.view(), steps);
    }
    vectorized!(
        isa,
        for (weight, update) in weight.iter_mut().zip(update.values()) {
            *weight = *weight * shrink - update * step_size;
        }
    );
}

/// Takes `steps` Newton–Schulz steps, which keep the shape of `x`.
///
/// ```text
/// x = (A + B gram + C gram²) x        gram = x xᵀ
/// ```
///
/// A tall `x` uses the smaller `gram = xᵀ x`, and is multiplied from the right. The next Gram
/// matrix follows from the last one and its polynomial, so all steps are applied to `x` in one
/// matmul.
fn newton_schulz(multiplier: Multiplier, x: ArrayView2<f32>, steps: usize) -> Matrix {
    let matmul = |a: ArrayView2<f32>, b: ArrayView2<f32>| multiplier.matmul(a, b).into_matrix();
    let is_tall = x.nrows() > x.ncols();
    let mut gram = if is_tall { matmul(x.t(), x) } else { matmul(x, x.t()) };
    let mut last = polynomial(multiplier, &gram);
    let mut all = last.clone();
    for _ in 1..steps {
        gram = matmul(matmul(last.view(), gram.view()).view(), last.view());
        last = polynomial(multiplier, &gram);
        all =
            if is_tall { matmul(all.view(), last.view()) } else { matmul(last.view(), all.view()) };
    }
    if is_tall { matmul(x, all.view()) } else { matmul(all.view(), x) }
}

/// `A + B gram + C gram²`.
fn polynomial(multiplier: Multiplier, gram: &Matrix) -> Matrix {
    let mut values: Vec<f32> = gram.values().iter().map(|value| value * Muon::B).collect();
    let mut sum = ArrayViewMut2::from_shape(gram.view().dim(), &mut values).expect("a copy of it");
    sum.diag_mut().map_inplace(|value| *value += Muon::A);
    multiplier.matmul(gram.view(), gram.view()).scaled(Muon::C).add_to(sum);
    Matrix::new(values, gram.columns)
}
