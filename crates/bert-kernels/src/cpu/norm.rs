//! Layer normalization of `[T, H]`, with the dropout and the residual connection before it.

use burn_tensor::Tensor;
use rayon::prelude::*;

use super::isa::vectorized;
use super::storage::{Borrowed, add_gradient};
use super::{Matrix, ROWS_PER_TASK, math, sum_in_order, zeros};
use crate::autodiff::record;
use crate::{Activations, Dropout, Isa, Norm};

/// `y = x × mask / (1 - rate)` and `dx = dy × mask / (1 - rate)`, all `[T, H]`. The mask is 0 or 1.
pub(super) fn dropout(isa: Isa, x: Activations, dropout: &Dropout) -> Activations {
    record([x], |[x], _| {
        let y = dropped(isa, x.into(), Some(dropout));
        let dropout = dropout.clone();
        (y.into(), Box::new(move |dy, _| [dropped(isa, dy.into(), Some(&dropout)).into()]))
    })
}

/// `y = (x - mean(x)) / √(variance(x) + epsilon) × weight + bias` for each row of `[T, H]`.
pub(super) fn layer_norm(isa: Isa, x: Activations, norm: &Norm) -> Activations {
    record([x], |[x], _| {
        let (y, backward) = normalize(isa, x.into(), norm, |_, _| {});
        (y.into(), Box::new(move |dy, [earlier]| [backward(dy, earlier.take()).into()]))
    })
}

/// `y = layer_norm(dropout(x) + residual)`, all `[T, H]`. With `dsum` the gradient of the norm's
/// input, `dx = dropout(dsum)` and `dresidual = dsum`.
pub(super) fn residual_norm(
    isa: Isa,
    x: Activations,
    dropout: Option<&Dropout>,
    residual: Activations,
    norm: &Norm,
) -> Activations {
    record([x, residual], |[x, residual], _| {
        let residual = Matrix::from(residual);
        let (y, backward) = normalize(
            isa,
            x.into(),
            norm,
            #[inline(always)]
            |token, row| {
                if let Some(dropout) = dropout {
                    dropout.mask(token, 0).apply(row);
                }
                math::add(row, &residual.values()[token * row.len()..]);
            },
        );
        let dropout = dropout.cloned();
        let backward = move |dy, _: &mut _| {
            let dsum = backward(dy, None);
            [dropped_copy(isa, &dsum, dropout.as_ref()).into(), dsum.into()]
        };
        (y.into(), Box::new(backward))
    })
}

pub(super) fn dropped(isa: Isa, mut x: Matrix, dropout: Option<&Dropout>) -> Matrix {
    let Some(dropout) = dropout else { return x };
    let width = x.columns;
    x.values_mut().par_chunks_mut(width).with_min_len(ROWS_PER_TASK).enumerate().for_each(
        |(token, row)| {
            vectorized!(isa, dropout.mask(token, 0).apply(row));
        },
    );
    x
}

pub(super) fn dropped_copy(isa: Isa, x: &Matrix, dropout: Option<&Dropout>) -> Matrix {
    if dropout.is_some() { dropped(isa, x.copy(), dropout) } else { x.clone() }
}

/// From `dy`, and any gradient that `x` has already, to the whole of `dx`.
type Backward = Box<dyn FnOnce(Tensor<2>, Option<Tensor<2>>) -> Matrix + Send>;

/// Returns `y`, `[T, H]` like `x`, and the backward pass. `prepare` may change each row of `x`
/// first, while it is in the cache.
///
/// ```text
/// rstd = 1 / √(variance(x) + epsilon)        z = (x - mean(x)) × rstd
/// y = z × weight + bias
/// ```
fn normalize<Prepare: Fn(usize, &mut [f32]) + Sync>(
    isa: Isa,
    mut x: Matrix,
    norm: &Norm,
    prepare: Prepare,
) -> (Matrix, Backward) {
    let width = x.columns;
    let epsilon = norm.epsilon;
    let borrowed = [Some(&norm.weight), norm.bias.as_ref()].map(|own| own.map(Borrowed::new));
    let no_bias = vec![0.0; width];
    let [weight, bias] =
        borrowed.each_ref().map(|own| own.as_ref().map_or(&*no_bias, Borrowed::values));
    let mut y = zeros(x.rows * width);
    // `x` is left holding the normalized values, which is all that the backward pass needs.
    let rows = x.values_mut().par_chunks_mut(width).zip(y.par_chunks_mut(width));
    let rstds = rows.with_min_len(ROWS_PER_TASK).enumerate().map(|(token, (row, y))| {
        vectorized!(isa, {
            prepare(token, row);
            let rstd = math::centre(row, epsilon);
            for (((value, y), weight), bias) in row.iter_mut().zip(y).zip(weight).zip(bias) {
                *value *= rstd;
                *y = *value * weight + bias;
            }
            rstd
        })
    });
    let rstds: Vec<f32> = rstds.collect();
    let norm = norm.clone();
    let backward = move |dy: Tensor<2>, earlier: Option<Tensor<2>>| {
        backward(isa, dy.into(), earlier.map(Matrix::from), &x, &rstds, &norm)
    };
    (Matrix::new(y, width), Box::new(backward))
}

/// Turns `dy` into `dx + earlier`, and adds to the gradients of the weight and the bias, `[1, H]`. `dy` and
/// `normalized`, which is `z`, are `[T, H]`, and `rstds` is `[T]`.
///
/// ```text
/// dz = dy × weight                    dx = (dz - mean(dz) - z × mean(dz × z)) × rstd
/// dweight += Σ rows of dy × z         dbias += Σ rows of dy
/// ```
fn backward(
    isa: Isa,
    mut dy: Matrix,
    earlier: Option<Matrix>,
    normalized: &Matrix,
    rstds: &[f32],
    norm: &Norm,
) -> Matrix {
    let borrowed = Borrowed::new(&norm.weight);
    let weight = borrowed.values();
    let width = dy.columns;
    let task = ROWS_PER_TASK * dy.columns;
    let tasks = (dy.values_mut().par_chunks_mut(task).zip(normalized.values().par_chunks(task)))
        .zip(rstds.par_chunks(ROWS_PER_TASK));
    let sums = tasks.enumerate().map(|(index, ((dy, normalized), rstds))| {
        let (mut dweight, mut dbias) = (vec![0.0; width], vec![0.0; width]);
        let rows = dy.chunks_exact_mut(width).zip(normalized.chunks_exact(width)).zip(rstds);
        vectorized!(
            isa,
            for ((row, normalized), &rstd) in rows {
                math::add(&mut dbias, row);
                for (((value, z), dweight), weight) in
                    row.iter_mut().zip(normalized).zip(&mut dweight).zip(weight)
                {
                    *dweight += *value * z;
                    *value *= weight;
                }
                let mean = math::sum(row) / width as f32;
                let mean_dz_z = math::dot(row, normalized) / width as f32;
                for (value, z) in row.iter_mut().zip(normalized) {
                    *value = (*value - mean - z * mean_dz_z) * rstd;
                }
            }
        );
        if let Some(earlier) = &earlier {
            vectorized!(isa, math::add(dy, &earlier.values()[index * task..]));
        }
        (dweight, dbias)
    });
    let (dweight, dbias) = sums.unzip();
    add_gradient(&norm.weight, &sum_in_order(dweight));
    if let Some(bias) = &norm.bias {
        add_gradient(bias, &sum_in_order(dbias));
    }
    dy
}
