//! A linear layer, alone or with what follows it: `[T, in]` to `[T, out]`.
//!
//! ```text
//! z = x Wᵀ + b        dx = dz W        dW = dzᵀ x        db = Σ rows of dz
//! ```

use burn_tensor::Tensor;
use rayon::prelude::*;

use super::isa::vectorized;
use super::matmul::{Factor, Matmul, Multiplier, Role};
use super::norm::{dropped, dropped_copy};
use super::storage::{Borrowed, add_gradient, write_gradient};
use super::{Matrix, ROWS_PER_TASK, math, sum_in_order, zeros};
use crate::autodiff::{Earlier, record};
use crate::{Activation, Activations, Dropout, Isa, Linear};

/// `x` as the left factor of `x Wᵀ` and, in a tracked pass, as the right one of `dzᵀ x`.
pub(super) fn input_factors(
    multiplier: Multiplier,
    x: Activations,
    is_tracked: bool,
) -> (Factor<'static>, Option<Factor<'static>>) {
    if is_tracked {
        let [left, right] = multiplier.factors(&x.into(), [Role::Left, Role::Right]);
        (left, Some(right))
    } else {
        let [left] = multiplier.factors(&x.into(), [Role::Left]);
        (left, None)
    }
}

/// `z = x Wᵀ + b`, with what its backward pass needs.
pub(super) struct Affine {
    pub(super) multiplier: Multiplier,
    pub(super) layer: Linear,
    /// In a tracked pass, `x` in [`Role::Right`].
    pub(super) x: Option<Factor<'static>>,
}

/// The roles of `dz` in the products that give `dx` and `dW`.
pub(super) const GRADIENT_ROLES: [Role; 2] = [Role::Left, Role::LeftTransposed];

/// Hands `finish` the matmul `x Wᵀ + b`, which is not computed yet.
fn affine<T>(
    multiplier: Multiplier,
    x: Activations,
    layer: &Linear,
    is_tracked: bool,
    finish: impl FnOnce(Matmul) -> T,
) -> (T, Affine) {
    let (left, right) = input_factors(multiplier, x, is_tracked);
    let affine = Affine { multiplier, layer: layer.clone(), x: right };
    (affine.forward(left, finish), affine)
}

impl Affine {
    /// `x` is in [`Role::Left`].
    pub(super) fn forward<T>(&self, x: Factor, finish: impl FnOnce(Matmul) -> T) -> T {
        let weight = Borrowed::new(&self.layer.weight);
        let bias = self.layer.bias.as_ref().map(Borrowed::new);
        let matmul =
            self.multiplier.matmul(x, weight.factor(self.multiplier, Role::RightTransposed));
        finish(match &bias {
            Some(bias) => matmul.with_bias(bias.values()),
            None => matmul,
        })
    }

    /// `dz`, `[T, out]`, in the [`GRADIENT_ROLES`], and the sums of its columns if there is a bias.
    pub(super) fn gradient_factors(&self, dz: Matrix) -> ([Factor<'static>; 2], Vec<f32>) {
        self.multiplier.factors_and_sums(&dz, GRADIENT_ROLES, self.layer.bias.is_some())
    }

    /// Adds `dzᵀ x` to the weight's gradient, `[out, in]`, and `sums` to the bias's. Then it hands
    /// `finish` the matmul `dx = dz W`, `[T, in]`.
    pub(super) fn backward_with<T>(
        self,
        ([dz, transposed], sums): ([Factor; 2], Vec<f32>),
        finish: impl FnOnce(Matmul) -> T,
    ) -> T {
        let Self { multiplier, layer, x } = self;
        let x = x.expect("only a tracked pass has a backward one");
        if let Some(bias) = &layer.bias {
            add_gradient(bias, &sums);
        }
        write_gradient(&layer.weight, |gradient, accumulates| {
            multiplier.matmul(transposed, x).store(gradient, accumulates);
        });
        let weight = Borrowed::new(&layer.weight);
        finish(multiplier.matmul(dz, weight.factor(multiplier, Role::Right)))
    }

    /// Adds to the layer's gradients, and returns `dx + earlier`.
    fn backward(self, dz: Matrix, earlier: Option<Tensor<2>>) -> Tensor<2> {
        let factors = self.gradient_factors(dz);
        self.backward_with(factors, |dx| plus(dx, earlier))
    }
}

pub(super) fn plus(matmul: Matmul, earlier: Option<Tensor<2>>) -> Tensor<2> {
    let Some(earlier) = earlier else { return matmul.into_matrix().into() };
    let mut sum = Matrix::from(earlier);
    matmul.store(sum.values_mut(), true);
    sum.into()
}

/// `y = x Wᵀ + b`. `x` is `[T, in]`, `W` is `[out, in]`, `b` is `[1, out]` and `y` is `[T, out]`.
pub(super) fn linear(multiplier: Multiplier, x: Activations, layer: &Linear) -> Activations {
    record([x], |[x], is_tracked| {
        let (y, saved) = affine(multiplier, x, layer, is_tracked, |matmul| matmul.into_matrix());
        let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
            [saved.backward(dy.into(), earlier.take())]
        };
        (y.into(), Box::new(backward))
    })
}

/// `y = f(z)` with `z = x Wᵀ + b`, from `[T, in]` to `[T, out]`. A tracked pass saves `f'(z)`, for
/// `dz = dy × f'(z)`.
pub(super) fn activated(
    multiplier @ Multiplier { isa, .. }: Multiplier,
    x: Activations,
    layer: &Linear,
    activation: Activation,
) -> Activations {
    record([x], |[x], is_tracked| {
        let ((y, derivatives), saved) =
            affine(multiplier, x, layer, is_tracked, |matmul| match activation {
                Activation::Gelu => matmul.into_gelu(is_tracked),
                _ => activate(isa, matmul.into_matrix(), activation),
            });
        let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
            let mut dz = Matrix::from(dy);
            let sums = multiply_and_sum(isa, &mut dz, derivatives);
            let factors = multiplier.factors(&dz, GRADIENT_ROLES);
            [saved.backward_with((factors, sums), |dx| plus(dx, earlier.take()))]
        };
        (y.into(), Box::new(backward))
    })
}

/// `f(z)` and `f'(z)`.
fn activate(isa: Isa, mut z: Matrix, activation: Activation) -> (Matrix, Vec<f32>) {
    let task = ROWS_PER_TASK * z.columns;
    let mut derivatives = zeros(z.values().len());
    let tasks = z.values_mut().par_chunks_mut(task).zip(derivatives.par_chunks_mut(task));
    tasks.for_each(|(values, derivatives)| {
        vectorized!(isa, math::activate(activation, values, derivatives));
    });
    (z, derivatives)
}

/// `y = dropout(f(a) × b)`, `[T, I]`, where `a` and `b` are the halves of `x Wᵀ`, `[T, 2I]`. They are
/// overwritten by `∂y/∂a = f'(a) × b` and `∂y/∂b = f(a)`, and in the backward pass by their gradients.
pub(super) fn gated(
    multiplier @ Multiplier { isa, .. }: Multiplier,
    x: Activations,
    layer: Linear,
    activation: Activation,
    dropout: Option<Dropout>,
) -> Activations {
    record([x], |[x], is_tracked| {
        let (mut halves, saved) =
            affine(multiplier, x, &layer, is_tracked, |matmul| matmul.into_matrix());
        let width = halves.columns / 2;
        let mut y = zeros(halves.rows * width);
        let rows = halves.values_mut().par_chunks_mut(2 * width).zip(y.par_chunks_mut(width));
        rows.with_min_len(ROWS_PER_TASK).enumerate().for_each(|(token, (row, y))| {
            vectorized!(isa, {
                let (a, b) = row.split_at_mut(width);
                y.copy_from_slice(a);
                math::activate(activation, y, a);
                for ((y, a), b) in y.iter_mut().zip(a).zip(b) {
                    (*y, *a, *b) = (*y * *b, *a * *b, *y);
                }
                if let Some(dropout) = &dropout {
                    dropout.mask(token, 0).apply(y);
                }
            });
        });
        let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
            let dy = dropped(isa, dy.into(), dropout.as_ref());
            let rows = halves.values_mut().par_chunks_mut(2 * width);
            rows.zip(dy.values().par_chunks(width)).with_min_len(ROWS_PER_TASK).for_each(
                |(row, dy)| {
                    vectorized!(
                        isa,
                        for half in row.chunks_exact_mut(width) {
                            math::multiply(half, dy);
                        }
                    );
                },
            );
            [saved.backward(halves, earlier.take())]
        };
        (Matrix::new(y, width).into(), Box::new(backward))
    })
}

/// `y = dropout(x Wᵀ) + residual`, so `dresidual = dy`. `x` is `[T, in]`, and the others `[T, out]`.
pub(super) fn with_residual(
    multiplier @ Multiplier { isa, .. }: Multiplier,
    [x, residual]: [Activations; 2],
    layer: Linear,
    dropout: Option<Dropout>,
) -> Activations {
    record([x, residual], |[x, residual], is_tracked| {
        let residual = Matrix::from(residual);
        let width = residual.columns;
        let (mut y, saved) =
            affine(multiplier, x, &layer, is_tracked, |matmul| matmul.into_matrix());
        let rows = y.values_mut().par_chunks_mut(width).zip(residual.values().par_chunks(width));
        rows.with_min_len(ROWS_PER_TASK).enumerate().for_each(|(token, (row, residual))| {
            vectorized!(isa, {
                if let Some(dropout) = &dropout {
                    dropout.mask(token, 0).apply(row);
                }
                math::add(row, residual);
            });
        });
        let backward = move |dy: Tensor<2>, [earlier, _]: &mut Earlier<2>| {
            let dy = Matrix::from(dy);
            let dz = dropped_copy(isa, &dy, dropout.as_ref());
            [saved.backward(dz, earlier.take()), dy.into()]
        };
        (y.into(), Box::new(backward))
    })
}

/// Turns `dy`, `[T, out]`, into `dz = dy × derivatives`. The same pass sums the rows of `dz`, and
/// returns that as the bias's gradient, `[out]`.
fn multiply_and_sum(isa: Isa, dy: &mut Matrix, derivatives: Vec<f32>) -> Vec<f32> {
    let width = dy.columns;
    let task = ROWS_PER_TASK * width;
    let tasks = dy.values_mut().par_chunks_mut(task).zip(derivatives.par_chunks(task));
    let sums = tasks.map(|(rows, derivatives)| {
        let mut sums = vec![0.0; width];
        vectorized!(
            isa,
            for (row, derivatives) in
                rows.chunks_exact_mut(width).zip(derivatives.chunks_exact(width))
            {
                for ((value, derivative), sum) in row.iter_mut().zip(derivatives).zip(&mut sums) {
                    *value *= derivative;
                    *sum += *value;
                }
            }
        );
        sums
    });
    sum_in_order(sums.collect())
}
