//! Dropout, the residual connection and layer normalization in one kernel.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::dropout::{Dropping, Rule, factor, key_of};
use super::launch::{Grid, floats, launch, unread};
use super::record;
use super::rows::{PIECE, sum_all};
use super::team::{TEAM, own_row, team_sum};
use crate::{Dropout, Norm};

pub(super) fn layer_norm(x: Tensor<2>, norm: &Norm) -> Tensor<2> {
    record([x, norm.weight.tensor(), norm.bias.tensor()], |[x, weight, bias]| {
        let (y, saved) = forward(&x, None, None, [weight, bias], norm.epsilon);
        let backward = move |dy| {
            let [_, dsum, dweight, dbias] = saved.backward(&dy);
            [dsum, dweight, dbias]
        };
        (y, Box::new(backward))
    })
}

pub(super) fn residual_norm(
    x: Tensor<2>,
    dropout: Option<Dropout>,
    residual: Tensor<2>,
    norm: &Norm,
) -> Tensor<2> {
    let inputs = [x, residual, norm.weight.tensor(), norm.bias.tensor()];
    record(inputs, |[x, residual, weight, bias]| {
        let (y, saved) = forward(&x, dropout, Some(&residual), [weight, bias], norm.epsilon);
        (y, Box::new(move |dy| saved.backward(&dy)))
    })
}

struct Saved {
    standardized: Tensor<2>,
    inverse_deviations: Tensor<2>,
    weight: Tensor<2>,
    dropout: Option<Dropout>,
}

fn forward(
    x: &Tensor<2>,
    dropout: Option<Dropout>,
    residual: Option<&Tensor<2>>,
    [weight, bias]: [Tensor<2>; 2],
    epsilon: f32,
) -> (Tensor<2>, Saved) {
    let ([rows, width], device) = (x.dims(), x.device());
    let ((rule, keys), has_residual) = (Rule::of(dropout.as_ref(), &device), residual.is_some());
    let residual = residual.map_or_else(|| unread(&device), floats);
    let [y, standardized, inverse_deviations] = launch(
        Grid::Rows(rows),
        [floats(x), keys, residual, floats(&weight), floats(&bias)],
        [[rows, width], [rows, width], [rows, 1]],
        move |on, count, dim, [x, keys, residual, weight, bias], [y, z, inverses]| {
            let dropping = rule.with(keys);
            normalize::launch(
                on,
                count,
                dim,
                x,
                dropping,
                residual,
                weight,
                bias,
                y,
                z,
                inverses,
                rows,
                width,
                epsilon,
                has_residual,
            );
        },
    );
    (y, Saved { standardized, inverse_deviations, weight, dropout })
}

impl Saved {
    /// The gradients of the input, the residual, the weight and the bias.
    fn backward(&self, dy: &Tensor<2>) -> [Tensor<2>; 4] {
        let [rows, width] = dy.dims();
        let (rule, keys) = Rule::of(self.dropout.as_ref(), &dy.device());
        let [z, inverses, weight] =
            [&self.standardized, &self.inverse_deviations, &self.weight].map(floats);
        let dx_shape = if self.dropout.is_some() { [rows, width] } else { [1, 4] };
        let [dsum, dx] = launch(
            Grid::Rows(rows),
            [floats(dy), z.clone(), inverses, weight, keys],
            [[rows, width], dx_shape],
            move |on, count, dim, [dy, z, inverses, weight, keys], [dsum, dx]| {
                let dropping = rule.with(keys);
                normalize_back::launch(
                    on, count, dim, dy, z, inverses, weight, dropping, dsum, dx, rows, width,
                );
            },
        );
        let pieces = rows.div_ceil(PIECE);
        let [dweight, dbias] = launch(
            Grid::Elements(pieces * width),
            [floats(dy), z],
            [[pieces, width]; 2],
            move |on, count, dim, [dy, z], [dweight, dbias]| {
                parameter_sums::launch(on, count, dim, dy, z, dweight, dbias, rows, width);
            },
        );
        let dx = if self.dropout.is_some() { dx } else { dsum.clone() };
        [dx, dsum, sum_all(&dweight), sum_all(&dbias)]
    }
}

#[cube]
fn summed(
    x: &[f32],
    kept: f32,
    residual: &[f32],
    at: usize,
    #[comptime] has_residual: bool,
) -> f32 {
    let mut value = x[at] * kept;
    if has_residual {
        value += residual[at];
    }
    value
}

#[cube(launch)]
fn normalize(
    x: &[f32],
    dropping: &Dropping,
    residual: &[f32],
    weight: &[f32],
    bias: &[f32],
    y: &mut [f32],
    standardized: &mut [f32],
    inverse_deviations: &mut [f32],
    rows: usize,
    width: usize,
    epsilon: f32,
    #[comptime] has_residual: bool,
) {
    let row = own_row(rows);
    let start = row * width;
    let key = key_of(dropping, row, 0usize);
    let mut sum = 0.0f32;
    for column in range_stepped(UNIT_POS_X as usize, width, TEAM) {
        let kept = factor(dropping, key, column);
        sum += summed(x, kept, residual, start + column, has_residual);
    }
    let mean = team_sum(sum) / width as f32;
    let mut squares = 0.0f32;
    for column in range_stepped(UNIT_POS_X as usize, width, TEAM) {
        let kept = factor(dropping, key, column);
        let centred = summed(x, kept, residual, start + column, has_residual) - mean;
        squares += centred * centred;
    }
    let inverse = 1.0f32 / (team_sum(squares) / width as f32 + epsilon).sqrt();
    for column in range_stepped(UNIT_POS_X as usize, width, TEAM) {
        let kept = factor(dropping, key, column);
        let z = (summed(x, kept, residual, start + column, has_residual) - mean) * inverse;
        standardized[start + column] = z;
        y[start + column] = z * weight[column] + bias[column];
    }
    if UNIT_POS_X == 0 {
        inverse_deviations[row] = inverse;
    }
}

/// Without dropout `dx` equals `dsum`, and is not written.
#[cube(launch)]
fn normalize_back(
    dy: &[f32],
    standardized: &[f32],
    inverse_deviations: &[f32],
    weight: &[f32],
    dropping: &Dropping,
    dsum: &mut [f32],
    dx: &mut [f32],
    rows: usize,
    width: usize,
) {
    let row = own_row(rows);
    let start = row * width;
    let mut sum = 0.0f32;
    let mut dot = 0.0f32;
    for column in range_stepped(UNIT_POS_X as usize, width, TEAM) {
        let dz = dy[start + column] * weight[column];
        sum += dz;
        dot += dz * standardized[start + column];
    }
    let mean = team_sum(sum) / width as f32;
    let slope = team_sum(dot) / width as f32;
    let key = key_of(dropping, row, 0usize);
    for column in range_stepped(UNIT_POS_X as usize, width, TEAM) {
        let at = start + column;
        let dz = dy[at] * weight[column];
        let z = standardized[at];
        let gradient = (dz - mean - z * slope) * inverse_deviations[row];
        dsum[at] = gradient;
        if dropping.threshold > 0 {
            dx[at] = gradient * factor(dropping, key, column);
        }
    }
}

#[cube(launch)]
fn parameter_sums(
    dy: &[f32],
    standardized: &[f32],
    dweight: &mut [f32],
    dbias: &mut [f32],
    rows: usize,
    width: usize,
) {
    let first = ABSOLUTE_POS / width * PIECE;
    if first < rows {
        let mut sum = 0.0f32;
        let mut dot = 0.0f32;
        for row in first..clamp_max(first + PIECE, rows) {
            let at = row * width + ABSOLUTE_POS % width;
            sum += dy[at];
            dot += dy[at] * standardized[at];
        }
        dweight[ABSOLUTE_POS] = dot;
        dbias[ABSOLUTE_POS] = sum;
    }
}
