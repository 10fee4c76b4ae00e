//! The vocabulary head and its cross-entropy. It takes the targets a block at a time and finishes
//! each block's gradients at once, so the `[N, V]` logits never exist whole.
//!
//! ```text
//! logits = x Wᵀ + b        dlogits = (softmax(logits) - one_hot(label)) × scale
//! ```

use ndarray::{ArrayView2, Axis};
use rayon::prelude::*;

use super::isa::vectorized;
use super::matmul::{Multiplier, Role};
use super::storage::{Borrowed, add_gradient, write_gradient};
use super::{Matrix, math};
use crate::{Activations, Isa, Linear, Loss, Score};

const BLOCK_LOGITS: usize = 8 << 20;
/// With fewer, reading the weights again for each block would cost more than the arithmetic.
const MIN_BLOCK_ROWS: usize = 128;

/// How many of the targets to take at once, if each has `columns` logits.
pub(super) fn block_rows(targets: usize, columns: usize) -> usize {
    targets.div_ceil(targets.div_ceil((BLOCK_LOGITS / columns).max(MIN_BLOCK_ROWS)))
}

/// Each target's loss, and whether its label has the largest logit. `x` is `[N, H]`, and the
/// decoder's weight `[V, H]`.
pub(super) fn scores(
    multiplier: Multiplier,
    x: Activations,
    decoder: &Linear,
    labels: &[u32],
) -> Vec<Score> {
    for_blocks(multiplier, &x.into(), decoder, labels, None, |_, _| {})
}

/// The losses, `[N, 1]`, and in a tracked pass all gradients. `x` is `[N, H]`, and `W` is `[V, H]`.
///
/// ```text
/// loss = log Σ exp(logits) - logits[label]
/// dx = dlogits W        dW += dlogitsᵀ x        db += Σ rows of dlogits
/// ```
pub(super) fn loss(
    multiplier: Multiplier,
    x: Activations,
    decoder: &Linear,
    labels: &[u32],
    scale: f32,
) -> Loss {
    let terms =
        |scores: Vec<Score>| Matrix::new(scores.iter().map(|score| score.loss).collect(), 1);
    if !decoder.weight.is_tracked() {
        return Loss { terms: terms(scores(multiplier, x, decoder, labels)).into(), root: None };
    }
    let states = Matrix::from(x.clone());
    let mut dx = Vec::new();
    let scores = for_blocks(multiplier, &states, decoder, labels, Some(scale), |x, dlogits| {
        let weight = Borrowed::new(&decoder.weight);
        let ([left, transposed], sums) =
            multiplier.factors_and_sums(&dlogits, [Role::Left, Role::LeftTransposed], true);
        dx.extend(multiplier.matmul(left, weight.factor(multiplier, Role::Right)).into_vec());
        write_gradient(&decoder.weight, |gradient, accumulates| {
            multiplier.matmul(transposed, x).store(gradient, accumulates);
        });
        add_gradient(decoder.decoder_bias(), &sums);
    });
    let root = x.with_gradient(Matrix::new(dx, states.columns).into());
    Loss { terms: terms(scores).into(), root: Some(root) }
}

/// Scores the targets. `finish` is given each block's rows of `x`, `[rows, H]`, and a `[rows, V]`
/// matrix, which is `dlogits` if there is a `scale`.
fn for_blocks(
    multiplier: Multiplier,
    x: &Matrix,
    decoder: &Linear,
    labels: &[u32],
    scale: Option<f32>,
    mut finish: impl FnMut(ArrayView2<f32>, Matrix),
) -> Vec<Score> {
    let weight = Borrowed::new(&decoder.weight);
    let bias = Borrowed::new(decoder.decoder_bias());
    let vocabulary = decoder.weight.shape[0];
    let rows = block_rows(labels.len(), vocabulary);
    let mut scores = Vec::new();
    for (x, labels) in x.view().axis_chunks_iter(Axis(0), rows).zip(labels.chunks(rows)) {
        let weight = weight.factor(multiplier, Role::RightTransposed);
        let mut logits = multiplier.matmul(x, weight).with_bias(bias.values()).into_matrix();
        scores.extend(score_rows(multiplier.isa, logits.values_mut(), labels, scale));
        finish(x, logits);
    }
    scores
}

/// Scores each row of `logits`. With a `scale`, it turns them into `dlogits`.
pub(super) fn score_rows(
    isa: Isa,
    logits: &mut [f32],
    labels: &[u32],
    scale: Option<f32>,
) -> Vec<Score> {
    let rows = logits.par_chunks_mut(logits.len() / labels.len()).zip(labels);
    let scores = rows.map(|(row, &label)| {
        vectorized!(isa, {
            let label_logit = row[label as usize];
            let (max, sum) = math::exponentiate(row);
            if let Some(scale) = scale {
                math::scale(row, scale / sum);
                row[label as usize] -= scale;
            }
            Score { loss: (max - label_logit) + sum.ln(), is_top: label_logit >= max }
        })
    });
    scores.collect()
}
