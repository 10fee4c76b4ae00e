//! The vocabulary head and its cross-entropy, a block of targets at a time.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::launch::{Grid, floats, ints, launch};
use super::rows::column_sums;
use super::team::{LOWEST, TEAM, own_row, team_max, team_sum};
use crate::{Activations, Indices, Linear, Loss, Score, values};

/// 128 MiB, which is the largest buffer that every Vulkan device can bind.
const BLOCK_LOGITS: usize = 1 << 25;

pub(super) fn loss(x: Activations, layer: &Linear, labels: &Indices, scale: f32) -> Loss {
    let decoder = Decoder::new(&x, layer, labels);
    let (mut losses, mut dx) = (Vec::new(), Vec::new());
    for (first, states) in decoder.blocks() {
        let scale = layer.weight.is_tracked().then_some(scale);
        let [scores, dlogits] = decoder.cross_entropy(first, &states, scale);
        losses.push(scores.narrow(1, 0, 1));
        if scale.is_some() {
            dx.push(dlogits.clone().matmul(decoder.weight.clone()));
            layer.bias.add_gradient(column_sums(&dlogits));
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
        Self { x, weight: layer.weight.untracked(), bias: layer.bias.untracked(), labels }
    }

    /// Each block's first target, and its states.
    fn blocks(&self) -> impl Iterator<Item = (usize, Tensor<2>)> {
        let rows = 1 << (BLOCK_LOGITS / self.weight.dims()[0]).max(16).ilog2();
        let (x, all) = (self.x.clone(), self.labels.len());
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
                let (wanted, scale) = (scale.is_some(), scale.unwrap_or(0.0));
                cross_entropy::launch(
                    on, count, dim, logits, bias, labels, scores, dlogits, first, rows, width,
                    scale, wanted,
                );
            },
        )
    }
}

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
    let mut most = f32::new(LOWEST);
    for token in range_stepped(UNIT_POS_X as usize, width, TEAM) {
        most = clamp_min(most, logits[start + token] + bias[token]);
    }
    let top = team_max(most);
    let mut sum = 0.0f32;
    for token in range_stepped(UNIT_POS_X as usize, width, TEAM) {
        sum += (logits[start + token] + bias[token] - top).exp();
    }
    let total = team_sum(sum);
    if UNIT_POS_X == 0 {
        let own = logits[start + label as usize] + bias[label as usize];
        scores[2 * row] = top - own + total.ln();
        scores[2 * row + 1] = select(own >= top, 1.0f32, 0.0f32);
    }
    if wants_gradient {
        for token in range_stepped(UNIT_POS_X as usize, width, TEAM) {
            let logit = logits[start + token] + bias[token];
            let truth = select(token == label as usize, 1.0f32, 0.0f32);
            dlogits[start + token] = ((logit - top).exp() / total - truth) * scale;
        }
    }
}
