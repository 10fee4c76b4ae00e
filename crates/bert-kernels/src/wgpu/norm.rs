//! Dropout, the residual connection and layer normalization in one kernel.

use burn_tensor::Tensor;
use cubecl::prelude::*;

use super::dropout::{DropoutArgs, DropoutScalars, factor, key_of};
use super::launch::{Grid, floats, launch, unread};
use super::reduce::{THREADS_PER_ROW, own_row, row_sum};
use super::rows::{PIECE, sum_all};
use super::{bias_or_zeros, record};
use crate::{Dropout, Norm};

fn bias_for(x: &Tensor<2>, norm: &Norm) -> Tensor<2> {
    bias_or_zeros(norm.bias.as_ref(), x.dims()[1], &x.device())
}

pub(super) fn layer_norm(x: Tensor<2>, norm: &Norm) -> Tensor<2> {
    let bias = bias_for(&x, norm);
    record([x, norm.weight.tensor(), bias], |[x, weight, bias]| {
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
    let bias = bias_for(&x, norm);
    let inputs = [x, residual, norm.weight.tensor(), bias];
    record(inputs, |[x, residual, weight, bias]| {
        let (y, saved) = forward(&x, dropout, Some(&residual), [weight, bias], norm.epsilon);
        (y, Box::new(move |dy| saved.backward(&dy)))
    })
}

struct Saved {
    normalized: Tensor<2>,
    rstds: Tensor<2>,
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
    let [rows, width] = x.dims();
    let device = x.device();
    let (scalars, keys) = DropoutScalars::of(dropout.as_ref(), &device);
    let has_residual = residual.is_some();
    let residual = residual.map_or_else(|| unread(&device), floats);
    let [y, normalized, rstds] = launch(
        Grid::Rows(rows),
        [floats(x), keys, residual, floats(&weight), floats(&bias)],
        [[rows, width], [rows, width], [rows, 1]],
        move |on, count, dim, [x, keys, residual, weight, bias], [y, z, rstds]| {
            let dropout_args = scalars.with(keys);
            normalize::launch(
                on,
                count,
                dim,
                x,
                dropout_args,
                residual,
                weight,
                bias,
                y,
                z,
                rstds,
                rows,
                width,
                epsilon,
                has_residual,
            );
        },
    );
    (y, Saved { normalized, rstds, weight, dropout })
}

impl Saved {
    /// The gradients of the input, the residual, the weight and the bias.
    fn backward(&self, dy: &Tensor<2>) -> [Tensor<2>; 4] {
        let [rows, width] = dy.dims();
        let (scalars, keys) = DropoutScalars::of(self.dropout.as_ref(), &dy.device());
        let [z, rstds, weight] = [&self.normalized, &self.rstds, &self.weight].map(floats);
        let dx_shape = if self.dropout.is_some() { [rows, width] } else { [1, 4] };
        let [dsum, dx] = launch(
            Grid::Rows(rows),
            [floats(dy), z.clone(), rstds, weight, keys],
            [[rows, width], dx_shape],
            move |on, count, dim, [dy, z, rstds, weight, keys], [dsum, dx]| {
                let dropout_args = scalars.with(keys);
                normalize_back::launch(
                    on,
                    count,
                    dim,
                    dy,
                    z,
                    rstds,
                    weight,
                    dropout_args,
                    dsum,
                    dx,
                    rows,
                    width,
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
    dropout_factor: f32,
    residual: &[f32],
    at: usize,
    #[comptime] has_residual: bool,
) -> f32 {
    let mut value = x[at] * dropout_factor;
    if has_residual {
        value += residual[at];
    }
    value
}

/// `x`, `residual`, `y` and `normalized`, which is `z`, are `[rows, width]`. `weight` and `bias`
/// are `[width]`, and `rstds` is `[rows]`.
///
/// ```text
/// sum = dropout(x) + residual        rstd = 1 / √(variance(sum) + epsilon)
/// z = (sum - mean(sum)) × rstd       y = z × weight + bias
/// ```
#[cube(launch)]
fn normalize(
    x: &[f32],
    dropout_args: &DropoutArgs,
    residual: &[f32],
    weight: &[f32],
    bias: &[f32],
    y: &mut [f32],
    normalized: &mut [f32],
    rstds: &mut [f32],
    rows: usize,
    width: usize,
    epsilon: f32,
    #[comptime] has_residual: bool,
) {
    let row = own_row(rows);
    let start = row * width;
    let key = key_of(dropout_args, row, 0usize);
    let mut sum = 0.0f32;
    for column in range_stepped(UNIT_POS_X as usize, width, THREADS_PER_ROW) {
        let dropout_factor = factor(dropout_args, key, column);
        sum += summed(x, dropout_factor, residual, start + column, has_residual);
    }
    let mean = row_sum(sum) / width as f32;
    let mut squares = 0.0f32;
    for column in range_stepped(UNIT_POS_X as usize, width, THREADS_PER_ROW) {
        let dropout_factor = factor(dropout_args, key, column);
        let centred = summed(x, dropout_factor, residual, start + column, has_residual) - mean;
        squares += centred * centred;
    }
    let rstd = 1.0f32 / (row_sum(squares) / width as f32 + epsilon).sqrt();
    for column in range_stepped(UNIT_POS_X as usize, width, THREADS_PER_ROW) {
        let dropout_factor = factor(dropout_args, key, column);
        let z = (summed(x, dropout_factor, residual, start + column, has_residual) - mean) * rstd;
        normalized[start + column] = z;
        y[start + column] = z * weight[column] + bias[column];
    }
    if UNIT_POS_X == 0 {
        rstds[row] = rstd;
    }
}

/// `dy`, `normalized` (which is `z`), `dsum` and `dx` are `[rows, width]`. `dsum` is the residual's
/// gradient. Without dropout `dx` equals `dsum`, and is not written.
///
/// ```text
/// dz = dy × weight        dsum = (dz - mean(dz) - z × mean(dz × z)) × rstd
/// dx = dropout(dsum)
/// ```
#[cube(launch)]
fn normalize_back(
    dy: &[f32],
    normalized: &[f32],
    rstds: &[f32],
    weight: &[f32],
    dropout_args: &DropoutArgs,
    dsum: &mut [f32],
    dx: &mut [f32],
    rows: usize,
    width: usize,
) {
    let row = own_row(rows);
    let start = row * width;
    let mut sum = 0.0f32;
    let mut dot = 0.0f32;
    for column in range_stepped(UNIT_POS_X as usize, width, THREADS_PER_ROW) {
        let dz = dy[start + column] * weight[column];
        sum += dz;
        dot += dz * normalized[start + column];
    }
    let mean = row_sum(sum) / width as f32;
    let mean_dz_z = row_sum(dot) / width as f32;
    let key = key_of(dropout_args, row, 0usize);
    for column in range_stepped(UNIT_POS_X as usize, width, THREADS_PER_ROW) {
        let at = start + column;
        let dz = dy[at] * weight[column];
        let z = normalized[at];
        let gradient = (dz - mean - z * mean_dz_z) * rstds[row];
        dsum[at] = gradient;
        if dropout_args.threshold > 0 {
            dx[at] = gradient * factor(dropout_args, key, column);
        }
    }
}

/// `dweight = Σ dy × normalized` and `dbias = Σ dy`, over each `PIECE` rows. The inputs are
/// `[rows, width]`, and the outputs are partial sums, `[⌈rows / PIECE⌉, width]`.
#[cube(launch)]
fn parameter_sums(
    dy: &[f32],
    normalized: &[f32],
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
            dot += dy[at] * normalized[at];
        }
        dweight[ABSOLUTE_POS] = dot;
        dbias[ABSOLUTE_POS] = sum;
    }
}
