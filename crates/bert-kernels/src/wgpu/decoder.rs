//! The vocabulary head and its cross-entropy, a block of targets at a time.

use burn_tensor::Tensor;
use cubecl::prelude::*;

use super::launch::{Grid, floats, ints, launch};
use super::reduce::{LOWEST, THREADS_PER_ROW, own_row, row_max, row_sum};
use super::rows::column_sums;
use crate::{Activations, Indices, Linear, Loss, Score, values};

/// 128 MiB, which is the largest buffer that every Vulkan device can bind.
const BLOCK_LOGITS: usize = 1 << 25;

/// The cross-entropy of `x Wᵀ + b`, `[N, 1]`, and in a tracked pass all gradients. `x` is `[N, H]`,
/// and `W` is `[V, H]`.
///
/// ```text
/// dx = dlogits W        dW += dlogitsᵀ x        db += Σ rows of dlogits
/// ```
pub(super) fn loss(x: Activations, layer: &Linear, labels: &Indices, scale: f32) -> Loss {
    let decoder = Decoder::new(&x, layer, labels);
    let mut losses = Vec::new();
    let mut dx = Vec::new();
    for (first, states) in decoder.blocks() {
        let scale = layer.weight.is_tracked().then_some(scale);
        let [scores, dlogits] = decoder.cross_entropy(first, &states, scale);
        losses.push(scores.narrow(1, 0, 1));
        if scale.is_some() {
            dx.push(dlogits.clone().matmul(decoder.weight.clone()));
            layer.decoder_bias().add_gradient(column_sums(&dlogits));
            layer.weight.add_gradient(dlogits.transpose().matmul(states));
        }
    }
    let root = (!dx.is_empty()).then(|| x.with_gradient(Tensor::cat(dx, 0)));
    Loss { terms: Tensor::cat(losses, 0), root }
}

pub(super) fn scores(x: &Activations, layer: &Linear, labels: &Indices) -> Vec<Score> {
    let decoder = Decoder::new(x, layer, labels);
    let blocks = decoder.blocks().map(|(first, x)| {
        let [scores, _] = decoder.cross_entropy(first, &x, None);
        scores
    });
    let all = values(&Tensor::cat(blocks.collect(), 0));
    all.chunks(2).map(|score| Score { loss: score[0], is_top: score[1] > 0.0 }).collect()
}

struct Decoder<'a> {
    x: Tensor<2>,
    weight: Tensor<2>,
    bias: Tensor<2>,
    labels: &'a Indices,
}

impl<'a> Decoder<'a> {
    fn new(x: &Activations, layer: &Linear, labels: &'a Indices) -> Self {
        labels.assert_below(layer.weight.shape[0]);
        let x = x.exact().clone().without_autodiff();
        Self { x, weight: layer.weight.untracked(), bias: layer.decoder_bias().untracked(), labels }
    }

    /// Each block's first target, and its states.
    fn blocks(&self) -> impl Iterator<Item = (usize, Tensor<2>)> {
        let rows = 1 << (BLOCK_LOGITS / self.weight.dims()[0]).max(16).ilog2();
        let x = self.x.clone();
        let all = self.labels.len();
        let block = move |first| (first, x.clone().narrow(0, first, usize::min(rows, all - first)));
        (0..all).step_by(rows).map(block)
    }

    /// Each target's loss and whether it is the top token, `[N, 2]`. With a `scale`, also the
    /// logits' gradient.
    fn cross_entropy(&self, first: usize, x: &Tensor<2>, scale: Option<f32>) -> [Tensor<2>; 2] {
        let logits = x.clone().matmul(self.weight.clone().transpose());
        let [rows, width] = logits.dims();
        launch(
            Grid::Rows(rows),
            [floats(&logits), floats(&self.bias), ints(self.labels)],
            [[rows, 2], scale.map_or([1, 4], |_| [rows, width])],
            move |on, count, dim, [logits, bias, labels], [scores, dlogits]| {
                let wanted = scale.is_some();
                let scale = scale.unwrap_or(0.0);
                cross_entropy::launch(
                    on, count, dim, logits, bias, labels, scores, dlogits, first, rows, width,
                    scale, wanted,
                );
            },
        )
    }
}

/// `logits` and `dlogits` are `[rows, width]`, `bias` is `[width]`, and `scores` is `[rows, 2]`. A
/// row's label is `labels[first + row]`.
///
/// ```text
/// z = logits + bias        scores = [log Σ exp(z) - z[label], z[label] ≥ max(z)]
/// dlogits = (softmax(z) - one_hot(label)) × scale
/// ```
#[cube(launch)]
fn cross_entropy(
    logits: &[f32],
    bias: &[f32],
    labels: &[u32],
    scores: &mut [f32],
    dlogits: &mut [f32],
    first: usize,
    rows: usize,
    width: usize,
    scale: f32,
    #[comptime] wants_gradient: bool,
) {
    let row = own_row(rows);
    let start = row * width;
    let label = labels[first + row];
    let mut thread_max = f32::new(LOWEST);
    for token in range_stepped(UNIT_POS_X as usize, width, THREADS_PER_ROW) {
        thread_max = clamp_min(thread_max, logits[start + token] + bias[token]);
    }
    let max_logit = row_max(thread_max);
    let mut sum = 0.0f32;
    for token in range_stepped(UNIT_POS_X as usize, width, THREADS_PER_ROW) {
        sum += (logits[start + token] + bias[token] - max_logit).exp();
    }
    let total = row_sum(sum);
    if UNIT_POS_X == 0 {
        let label_logit = logits[start + label as usize] + bias[label as usize];
        scores[2 * row] = max_logit - label_logit + total.ln();
        scores[2 * row + 1] = select(label_logit >= max_logit, 1.0f32, 0.0f32);
    }
    if wants_gradient {
        for token in range_stepped(UNIT_POS_X as usize, width, THREADS_PER_ROW) {
            let logit = logits[start + token] + bias[token];
            let one_hot = select(token == label as usize, 1.0f32, 0.0f32);
            dlogits[start + token] = ((logit - max_logit).exp() / total - one_hot) * scale;
        }
    }
}
