//! Picking and averaging rows.

use burn_tensor::Tensor;

use super::{Matrix, math, zeros};
use crate::autodiff::{Earlier, record};
use crate::{Activations, Indices};

/// The gradient that other operations have given an input of this shape, or zeros.
fn gradient_so_far([earlier]: &mut Earlier<1>, [rows, width]: [usize; 2]) -> Matrix {
    earlier.take().map_or_else(|| Matrix::new(zeros(rows * width), width), Matrix::from)
}

/// `y[n] = x[rows[n]]`, from `[T, H]` to `[N, H]`.
pub(super) fn pick(x: Activations, rows: &Indices) -> Activations {
    record([x], |[x], _| {
        let x = Matrix::from(x);
        let shape @ [_, width] = [x.rows, x.columns];
        let mut y = Vec::with_capacity(rows.len() * width);
        for &row in rows.iter() {
            y.extend_from_slice(&x.values()[row as usize * width..][..width]);
        }
        let rows = rows.clone();
        let backward = move |dy: Tensor<2>, earlier: &mut Earlier<1>| {
            let mut dx = gradient_so_far(earlier, shape);
            let sums = dx.values_mut();
            for (dy_row, &row) in Matrix::from(dy).values().chunks_exact(width).zip(rows.iter()) {
                math::add(&mut sums[row as usize * width..][..width], dy_row);
            }
            [dx.into()]
        };
        (Matrix::new(y, width).into(), Box::new(backward))
    })
}

/// The mean of each run of rows, which have these `lengths`: `[T, H]` to `[runs, H]`.
pub(super) fn mean(x: Activations, lengths: &[usize]) -> Activations {
    record([x], |[x], _| {
        let x = Matrix::from(x);
        let shape @ [_, width] = [x.rows, x.columns];
        let mut y = vec![0.0; lengths.len() * width];
        let mut rows = x.values().chunks_exact(width);
        for (mean, &length) in y.chunks_exact_mut(width).zip(lengths) {
            rows.by_ref().take(length).for_each(|row| math::add(mean, row));
            math::scale(mean, 1.0 / length as f32);
        }
        let lengths = lengths.to_vec();
        let backward = move |dy: Tensor<2>, earlier: &mut Earlier<1>| {
            let (mut dy, mut dx) = (Matrix::from(dy), gradient_so_far(earlier, shape));
            let mut rows = dx.values_mut().chunks_exact_mut(width);
            for (share, length) in dy.values_mut().chunks_exact_mut(width).zip(lengths) {
                math::scale(share, 1.0 / length as f32);
                rows.by_ref().take(length).for_each(|row| math::add(row, share));
            }
            [dx.into()]
        };
        (Matrix::new(y, width).into(), Box::new(backward))
    })
}
