//! The vocabulary head and its cross-entropy, a block of targets at a time.

use burn::tensor::{DType, Tensor};
use cubecl::prelude::*;

use super::Backward;
use super::launch::{Grid, element, floats, ints, launch};
use super::product::product;
use super::rows::column_sums;
use super::team::{LOWEST, TEAM, own_row, team_max, team_sum};
use crate::{Indices, NO_LABEL, Score, values};

/// 128 MiB in f32, which is the largest buffer that every Vulkan device can bind.
const BLOCK_LOGITS: usize = 1 << 25;
/// Tensor cores and the allocator's row pitch both want a round width.
const VOCABULARY_STEP: usize = 256;

pub(crate) fn loss(
    inputs: [Tensor<2>; 3],
    labels: &Indices,
    scale: f32,
) -> (Tensor<2>, Backward<3>) {
    let (decoder, mut dx, mut sums) = (Decoder::new(inputs, labels), Vec::new(), None);
    for (first, x) in decoder.blocks() {
        let [scores, dlogits] = decoder.cross_entropy(first, &x, Some(scale));
        dx.push(product(dlogits.clone(), decoder.weight.clone()));
        let (loss, dbias) = (column_sums(&scores), column_sums(&dlogits));
        let dweight = product(dlogits.transpose(), x).cast(DType::F32);
        sums = Some(match sums {
            None => (loss, dweight, dbias),
            Some((a, b, c)) => (loss + a, dweight + b, dbias + c),
        });
    }
    let (loss, dweight, dbias) = sums.expect("there is a target");
    let size = decoder.bias.dims()[1];
    let gradients = [Tensor::cat(dx, 0), dweight.narrow(0, 0, size), dbias.narrow(1, 0, size)];
    let backward = move |dloss: Tensor<2>| {
        gradients.map(|gradient| dloss.clone().cast(gradient.dtype()) * gradient)
    };
    (loss.narrow(1, 0, 1) * scale, Box::new(backward))
}

pub(crate) fn scores(inputs: [Tensor<2>; 3], labels: &Indices) -> Vec<Score> {
    let decoder = Decoder::new(inputs, labels);
    let blocks = decoder.blocks().map(|(first, x)| {
        let [scores, _] = decoder.cross_entropy(first, &x, None);
        scores
    });
    let all = values(&Tensor::cat(blocks.collect(), 0));
    let real = all.chunks(2).zip(labels.iter()).filter(|(_, label)| **label != NO_LABEL);
    real.map(|(score, _)| Score { loss: score[0], is_top: score[1] > 0.0 }).collect()
}

struct Decoder<'a> {
    x: Tensor<2>,
    /// In the precision of `x`, with rows of zeros up to a round number.
    weight: Tensor<2>,
    bias: Tensor<2>,
    labels: &'a Indices,
}

impl<'a> Decoder<'a> {
    fn new([x, weight, bias]: [Tensor<2>; 3], labels: &'a Indices) -> Self {
        let ([size, width], dtype) = (weight.dims(), x.dtype());
        let rows = size.next_multiple_of(VOCABULARY_STEP);
        let [weight] = launch(
            "pad",
            Grid::Elements(rows * width),
            [floats(&weight)],
            [([rows, width], dtype)],
            move |on, count, dim, [x], [y]| {
                pad::launch(on, count, dim, x, y, size * width, rows * width, element(dtype));
            },
        );
        Self { x, weight, bias, labels }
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
        let logits = product(x.clone(), self.weight.clone().transpose());
        let ([rows, width], size, dtype) = (logits.dims(), self.bias.dims()[1], x.dtype());
        launch(
            "cross-entropy",
            Grid::Rows(rows),
            [floats(&logits), floats(&self.bias), ints(self.labels, &x.device())],
            [([rows, 2], DType::F32), (scale.map_or([1, 4], |_| [rows, width]), dtype)],
            move |on, count, dim, [logits, bias, labels], [scores, dlogits]| {
                let (wanted, scale, element) =
                    (scale.is_some(), scale.unwrap_or(0.0), element(dtype));
                cross_entropy::launch(
                    on, count, dim, logits, bias, labels, scores, dlogits, first, rows, width,
                    size, scale, wanted, element,
                );
            },
        )
    }
}

#[cube(launch)]
fn pad<F: Float>(
    x: &[f32],
    y: &mut [F],
    filled: usize,
    size: usize,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < filled {
        y[ABSOLUTE_POS] = F::cast_from(x[ABSOLUTE_POS]);
    } else if ABSOLUTE_POS < size {
        y[ABSOLUTE_POS] = F::new(0.0f32);
    }
}

/// Of a row's `width` logits, the first `size` are real.
#[cube(launch)]
fn cross_entropy<F: Float>(
    logits: &[F],
    bias: &[f32],
    labels: &[u32],
    scores: &mut [f32],
    dlogits: &mut [F],
    first: usize,
    rows: usize,
    width: usize,
    size: usize,
    scale: f32,
    #[comptime] wants_gradient: bool,
    #[define(F)] _element: ElemType,
) {
    let row = own_row(rows);
    let start = row * width;
    let label = labels[first + row];
    let mut most = f32::new(LOWEST);
    for token in range_stepped(UNIT_POS_X as usize, size, TEAM) {
        most = clamp_min(most, f32::cast_from(logits[start + token]) + bias[token]);
    }
    let top = team_max(most);
    let mut sum = 0.0f32;
    for token in range_stepped(UNIT_POS_X as usize, size, TEAM) {
        sum += (f32::cast_from(logits[start + token]) + bias[token] - top).exp();
    }
    let total = team_sum(sum);
    if UNIT_POS_X == 0 {
        let mut loss = 0.0f32;
        let mut is_top = 0.0f32;
        if label != NO_LABEL {
            let own = f32::cast_from(logits[start + label as usize]) + bias[label as usize];
            loss = top - own + total.ln();
            is_top = select(own >= top, 1.0f32, 0.0f32);
        }
        scores[2 * row] = loss;
        scores[2 * row + 1] = is_top;
    }
    if wants_gradient {
        for token in range_stepped(UNIT_POS_X as usize, width, TEAM) {
            let mut gradient = 0.0f32;
            if token < size && label != NO_LABEL {
                let logit = f32::cast_from(logits[start + token]) + bias[token];
                let truth = select(token == label as usize, 1.0f32, 0.0f32);
                gradient = ((logit - top).exp() / total - truth) * scale;
            }
            dlogits[start + token] = F::cast_from(gradient);
        }
    }
}
