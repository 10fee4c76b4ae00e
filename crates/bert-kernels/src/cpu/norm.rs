//! Layer normalization of `[T, H]`, with the dropout and the residual connection before it.
//!
//! ```text
//! z = (x - mean(x)) / deviation(x)        y = z × weight + bias
//! dz = dy × weight                        dx = (dz - mean(dz) - z × mean(dz × z)) / deviation(x)
//! ```

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::isa::vectorized;
use super::storage::{Borrowed, add_gradient};
use super::{Matrix, ROWS_PER_TASK, math, sum_in_order};
use crate::autodiff::record;
use crate::{Activations, Dropout, Isa, Norm};

pub(super) fn dropout(isa: Isa, x: Activations, dropout: &Dropout) -> Activations {
    record([x], |[x], _| {
        let (y, dropout) = (dropped(isa, x.into(), dropout), dropout.clone());
        (y.into(), Box::new(move |dy, _| [dropped(isa, dy.into(), &dropout).into()]))
    })
}

pub(super) fn layer_norm(isa: Isa, x: Activations, norm: &Norm) -> Activations {
    record([x], |[x], _| {
        let (y, backward) = normalize(isa, x.into(), norm, |_, _| {});
        (y.into(), Box::new(move |dy, _| [backward(dy).into()]))
    })
}

/// `layer_norm(dropout(x) + residual)`.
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
            let dsum = backward(dy);
            let dx = match &dropout {
                Some(dropout) => dropped(isa, dsum.clone(), dropout),
                None => dsum.clone(),
            };
            [dx.into(), dsum.into()]
        };
        (y.into(), Box::new(backward))
    })
}

fn dropped(isa: Isa, mut x: Matrix, dropout: &Dropout) -> Matrix {
    let width = x.columns;
    x.values_mut().par_chunks_mut(width).with_min_len(ROWS_PER_TASK).enumerate().for_each(
        |(token, row)| {
            vectorized!(isa, dropout.mask(token, 0).apply(row));
        },
    );
    x
}

/// `prepare` may change each row first, while it is in the cache. Also returns the backward pass.
fn normalize<Prepare: Fn(usize, &mut [f32]) + Sync>(
    isa: Isa,
    mut x: Matrix,
    norm: &Norm,
    prepare: Prepare,
) -> (Matrix, Box<dyn FnOnce(Tensor<2>) -> Matrix + Send>) {
    let (width, epsilon) = (x.columns, norm.epsilon);
    let borrowed = [&norm.weight, &norm.bias].map(Borrowed::new);
    let [weight, bias] = borrowed.each_ref().map(Borrowed::values);
    let mut y = vec![0.0; x.rows * width];
    // `x` is left holding the standardized values, which is all that the backward pass needs.
    let rows = x.values_mut().par_chunks_mut(width).zip(y.par_chunks_mut(width));
    let inverse_deviations =
        rows.with_min_len(ROWS_PER_TASK).enumerate().map(|(token, (row, y))| {
            vectorized!(isa, {
                prepare(token, row);
                let mean = math::sum(row) / width as f32;
                for value in row.iter_mut() {
                    *value -= mean;
                }
                let inverse = 1.0 / (math::dot(row, row) / width as f32 + epsilon).sqrt();
                for (((value, y), weight), bias) in row.iter_mut().zip(y).zip(weight).zip(bias) {
                    *value *= inverse;
                    *y = *value * weight + bias;
                }
                inverse
            })
        });
    let inverse_deviations: Vec<f32> = inverse_deviations.collect();
    let norm = norm.clone();
    (
        Matrix::new(y, width),
        Box::new(move |dy| backward(isa, dy.into(), &x, &inverse_deviations, &norm)),
    )
}

fn backward(
    isa: Isa,
    mut dy: Matrix,
    standardized: &Matrix,
    inverse_deviations: &[f32],
    norm: &Norm,
) -> Matrix {
    let borrowed = Borrowed::new(&norm.weight);
    let weight = borrowed.values();
    let (width, task) = (dy.columns, ROWS_PER_TASK * dy.columns);
    let tasks = (dy.values_mut().par_chunks_mut(task).zip(standardized.values().par_chunks(task)))
        .zip(inverse_deviations.par_chunks(ROWS_PER_TASK));
    let sums = tasks.map(|((rows, standardized), inverses)| {
        let (mut dweight, mut dbias) = (vec![0.0; width], vec![0.0; width]);
        let rows = rows.chunks_exact_mut(width).zip(standardized.chunks_exact(width)).zip(inverses);
        vectorized!(
            isa,
            for ((row, standardized), &inverse) in rows {
                math::add(&mut dbias, row);
                for (((value, z), dweight), weight) in
                    row.iter_mut().zip(standardized).zip(&mut dweight).zip(weight)
                {
                    *dweight += *value * z;
                    *value *= weight;
                }
                let (mean, slope) =
                    (math::sum(row) / width as f32, math::dot(row, standardized) / width as f32);
                for (value, z) in row.iter_mut().zip(standardized) {
                    *value = (*value - mean - z * slope) * inverse;
                }
            }
        );
        (dweight, dbias)
    });
    let (dweight, dbias) = sums.unzip();
    add_gradient(&norm.weight, &sum_in_order(dweight));
    add_gradient(&norm.bias, &sum_in_order(dbias));
    dy
}
