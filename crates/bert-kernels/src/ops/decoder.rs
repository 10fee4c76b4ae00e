//! The vocabulary head and its cross-entropy. The fused form takes the targets a block at a time
//! and finishes each block's gradients at once, so the `[N, V]` logits never exist whole.

use burn::tensor::{Tensor, activation};
use ndarray::{ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::linear::{self, column_sums};
use crate::cpu::isa::vectorized;
use crate::cpu::matmul::Product;
use crate::cpu::{Backward, Matrix, math};
use crate::record::record;
use crate::{Indices, Isa, Kernels, values};

const BLOCK_LOGITS: usize = 8 << 20;
/// With fewer, reading the weights again for each block would cost more than the arithmetic.
const MIN_BLOCK_ROWS: usize = 128;

/// The label of a [filler](Kernels::rounded) target.
pub const NO_LABEL: u32 = u32::MAX;

/// How well one target was predicted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// The negative log of the label's probability.
    pub loss: f32,
    /// Whether no token is likelier than the label.
    pub is_top: bool,
}

impl Kernels {
    /// `scale` times the sum of the targets' losses, as `[1, 1]`. The inputs are the targets'
    /// states `[N, H]`, the weight `[V, H]` and the bias `[1, V]`.
    pub fn decoder_loss(self, inputs: [Tensor<2>; 3], labels: &Indices, scale: f32) -> Tensor<2> {
        match self {
            Self::Plain => plain(inputs, labels).0.sum_dim(0) * -scale,
            #[cfg(feature = "_gpu")]
            Self::Gpu => {
                record(inputs, |inputs, _| crate::gpu::decoder::loss(inputs, labels, scale))
            }
            Self::Cpu(isa) => record(inputs, |inputs, _| fused_loss(isa, &inputs, labels, scale)),
        }
    }

    /// Each target's score, from the same inputs, without gradients.
    pub fn decoder_scores(self, inputs: [Tensor<2>; 3], labels: &Indices) -> Vec<Score> {
        match self {
            Self::Plain => {
                let (own, all) = plain(inputs, labels);
                let scores = values(&own).into_iter().zip(values(&all.max_dim(1)));
                scores.map(|(own, best)| Score { loss: -own, is_top: own >= best }).collect()
            }
            #[cfg(feature = "_gpu")]
            Self::Gpu => crate::gpu::decoder::scores(inputs, labels),
            Self::Cpu(isa) => {
                for_blocks(isa, &inputs.map(Matrix::from_tensor), labels, None, |_, _| {})
            }
        }
    }
}

/// The log-probabilities of the labels, `[N, 1]`, and of all tokens.
fn plain([x, weight, bias]: [Tensor<2>; 3], labels: &Indices) -> (Tensor<2>, Tensor<2>) {
    let all = activation::log_softmax(linear::plain(x, weight, bias), 1);
    (all.clone().gather(1, labels.tensor(&all.device()).reshape([labels.len(), 1])), all)
}

/// Scores the targets. With a `scale`, `finish` is given each block's states and the gradient of
/// its logits.
fn for_blocks(
    isa: Isa,
    [x, weight, bias]: &[Matrix; 3],
    labels: &[u32],
    scale: Option<f32>,
    mut finish: impl FnMut(ArrayView2<f32>, Matrix),
) -> Vec<Score> {
    let blocks = labels.len().div_ceil((BLOCK_LOGITS / weight.rows).max(MIN_BLOCK_ROWS));
    let (rows, mut scores) = (labels.len().div_ceil(blocks), Vec::new());
    for (x, labels) in x.view().axis_chunks_iter(Axis(0), rows).zip(labels.chunks(rows)) {
        let mut logits =
            Product::new(isa, x, weight.view().t()).with_bias(bias.values()).into_matrix();
        scores.par_extend(logits.values_mut().par_chunks_mut(weight.rows).zip(labels).map(
            |(row, &label)| {
                vectorized!(isa, {
                    let own = row[label as usize];
                    let (max, sum) = math::exponentiate(row);
                    if let Some(scale) = scale {
                        math::scale(row, scale / sum);
                        row[label as usize] -= scale;
                    }
                    Score { loss: (max - own) + sum.ln(), is_top: own >= max }
                })
            },
        ));
        finish(x, logits);
    }
    scores
}

fn fused_loss(isa: Isa, inputs: &[Matrix; 3], labels: &[u32], scale: f32) -> (Matrix, Backward<3>) {
    let weight = &inputs[1];
    let (mut dx, mut dweight, mut dbias) = (Vec::new(), Vec::new(), vec![0.0; weight.rows]);
    let scores = for_blocks(isa, inputs, labels, Some(scale), |x, dlogits| {
        dx.extend(Product::new(isa, dlogits.view(), weight.view()).into_vec());
        let share = Product::new(isa, dlogits.view().reversed_axes(), x);
        match ArrayViewMut2::from_shape(weight.view().dim(), &mut dweight) {
            Ok(sum) => share.add_to(sum),
            Err(_) => dweight = share.into_vec(),
        }
        math::add(&mut dbias, &column_sums(isa, dlogits.values(), weight.rows));
    });
    let loss = scores.iter().map(|score| f64::from(score.loss)).sum::<f64>() * f64::from(scale);
    let mut gradients = [
        Matrix::new(dx, weight.columns),
        Matrix::new(dweight, weight.columns),
        Matrix::new(dbias, weight.rows),
    ];
    let backward = move |dloss: Matrix| {
        if dloss.values() != [1.0] {
            gradients
                .iter_mut()
                .for_each(|gradient| math::scale(gradient.values_mut(), dloss.values()[0]));
        }
        gradients
    };
    (Matrix::new(vec![loss as f32], 1), Box::new(backward))
}
