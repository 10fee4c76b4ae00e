//! Attention in [`Bins`]: burn's products around a softmax that keeps to each unit.

use std::sync::Arc;

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::bins::{Bins, slot_of};
use super::dropout::{Dropping, Rule, factor, key_of};
use super::launch::{Grid, element, floats, ints, launch};
use super::product::product;
use super::team::{LOWEST, TEAM, own_row, team_max, team_sum};
use crate::record::record;
use crate::{Dropout, Units};

pub(crate) fn attention(
    qkv: [Tensor<2>; 3],
    units: &Units,
    heads: usize,
    dropout: Option<Dropout>,
) -> Tensor<2> {
    let [tokens, width] = qkv[0].dims();
    let bins = units.bins.get_or_init(|| Arc::new(Bins::new(&units.lengths, tokens))).clone();
    let softmax = Softmax { bins, heads, scale: ((width / heads) as f32).sqrt().recip(), dropout };
    record(qkv, |qkv: [Tensor<2>; 3], _| {
        let [q, k, v] = qkv.map(|all| softmax.bins.split(&all, heads));
        let [weights, kept] = softmax.forward(&product(q.clone(), k.clone().transpose()));
        let context = softmax.bins.merge(&product(kept, v.clone()));
        let backward = move |dcontext: Tensor<2>| {
            let dcontext = softmax.bins.split(&dcontext, heads);
            let dkept = product(dcontext.clone(), v.transpose());
            let [dscores, kept] = softmax.backward(weights, &dkept);
            [(dscores.clone(), k), (dscores.transpose(), q), (kept.transpose(), dcontext)]
                .map(|(a, b)| softmax.bins.merge(&product(a, b)))
        };
        (context, Box::new(backward))
    })
}

struct Softmax {
    bins: Arc<Bins>,
    heads: usize,
    scale: f32,
    dropout: Option<Dropout>,
}

impl Softmax {
    /// Without dropout the kept weights are the weights, and are not written again.
    fn kept_shape(&self, shape: [usize; 3]) -> [usize; 3] {
        if self.dropout.is_some() { shape } else { [1, 1, 4] }
    }

    fn kept(&self, kept: Tensor<3>, weights: &Tensor<3>) -> Tensor<3> {
        if self.dropout.is_some() { kept } else { weights.clone() }
    }

    /// The weights, before and after dropout.
    fn forward(&self, scores: &Tensor<3>) -> [Tensor<3>; 2] {
        let (shape @ [blocks, length, _], dtype) = (scores.dims(), scores.dtype());
        let (rows, heads, scale) = (blocks * length, self.heads, self.scale);
        let (rule, keys) = Rule::of(self.dropout.as_ref(), &scores.device());
        let [weights, kept] = launch(
            "softmax",
            Grid::Rows(rows),
            [floats(scores), ints(&self.bins.slots, &scores.device()), keys],
            [(shape, dtype), (self.kept_shape(shape), dtype)],
            move |on, count, dim, [scores, slots, keys], [weights, kept]| {
                let (dropping, element) = (rule.with(keys), element(dtype));
                softmax::launch(
                    on, count, dim, scores, slots, dropping, weights, kept, rows, length, heads,
                    scale, element,
                );
            },
        );
        let kept = self.kept(kept, &weights);
        [weights, kept]
    }

    /// The scores' gradient, and the weights after dropout again.
    fn backward(&self, weights: Tensor<3>, dkept: &Tensor<3>) -> [Tensor<3>; 2] {
        let (shape @ [blocks, length, _], dtype) = (dkept.dims(), dkept.dtype());
        let (rows, heads, scale) = (blocks * length, self.heads, self.scale);
        let (rule, keys) = Rule::of(self.dropout.as_ref(), &dkept.device());
        let [dscores, kept] = launch(
            "softmax backward",
            Grid::Rows(rows),
            [floats(&weights), floats(dkept), ints(&self.bins.slots, &dkept.device()), keys],
            [(shape, dtype), (self.kept_shape(shape), dtype)],
            move |on, count, dim, [weights, dkept, slots, keys], [dscores, kept]| {
                let (dropping, element) = (rule.with(keys), element(dtype));
                softmax_back::launch(
                    on, count, dim, weights, dkept, slots, dropping, dscores, kept, rows, length,
                    heads, scale, element,
                );
            },
        );
        [dscores, self.kept(kept, &weights)]
    }
}

/// What a row of scores may attend to. An empty slot has no columns.
#[derive(CubeType)]
struct Reach {
    first: usize,
    end: usize,
    key: u32,
}

#[cube]
fn reach(slots: &[u32], dropping: &Dropping, row: usize, length: usize, heads: usize) -> Reach {
    let at = 3 * slot_of(row, length, heads);
    let end = slots[at + 2] as usize;
    let mut key = 0u32;
    if end > 0 {
        key = key_of(dropping, slots[at] as usize, row / length % heads);
    }
    Reach { first: slots[at + 1] as usize, end, key }
}

#[cube(launch)]
fn softmax<F: Float>(
    scores: &[F],
    slots: &[u32],
    dropping: &Dropping,
    weights: &mut [F],
    kept: &mut [F],
    rows: usize,
    length: usize,
    heads: usize,
    scale: f32,
    #[define(F)] _element: ElemType,
) {
    let row = own_row(rows);
    let start = row * length;
    let unit = reach(slots, dropping, row, length, heads);
    let mut most = f32::new(LOWEST);
    for column in range_stepped(unit.first + UNIT_POS_X as usize, unit.end, TEAM) {
        most = clamp_min(most, f32::cast_from(scores[start + column]));
    }
    let top = team_max(most);
    let mut sum = 0.0f32;
    for column in range_stepped(unit.first + UNIT_POS_X as usize, unit.end, TEAM) {
        sum += ((f32::cast_from(scores[start + column]) - top) * scale).exp();
    }
    let total = team_sum(sum);
    for column in range_stepped(UNIT_POS_X as usize, length, TEAM) {
        let mut weight = 0.0f32;
        if column >= unit.first && column < unit.end {
            weight = ((f32::cast_from(scores[start + column]) - top) * scale).exp() / total;
        }
        weights[start + column] = F::cast_from(weight);
        if dropping.threshold > 0 {
            let share = factor(dropping, unit.key, column - unit.first);
            kept[start + column] = F::cast_from(weight * share);
        }
    }
}

#[cube(launch)]
fn softmax_back<F: Float>(
    weights: &[F],
    dkept: &[F],
    slots: &[u32],
    dropping: &Dropping,
    dscores: &mut [F],
    kept: &mut [F],
    rows: usize,
    length: usize,
    heads: usize,
    scale: f32,
    #[define(F)] _element: ElemType,
) {
    let row = own_row(rows);
    let start = row * length;
    let unit = reach(slots, dropping, row, length, heads);
    let mut sum = 0.0f32;
    for column in range_stepped(unit.first + UNIT_POS_X as usize, unit.end, TEAM) {
        let share = factor(dropping, unit.key, column - unit.first);
        let at = start + column;
        sum += f32::cast_from(dkept[at]) * share * f32::cast_from(weights[at]);
    }
    let mean = team_sum(sum);
    for column in range_stepped(UNIT_POS_X as usize, length, TEAM) {
        let share = factor(dropping, unit.key, column - unit.first);
        let at = start + column;
        let weight = f32::cast_from(weights[at]);
        dscores[at] = F::cast_from((f32::cast_from(dkept[at]) * share - mean) * weight * scale);
        if dropping.threshold > 0 {
            kept[at] = F::cast_from(weight * share);
        }
    }
}
