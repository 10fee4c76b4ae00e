//! Functions on rows, written so that they vectorize: no calls, no branches, and sums kept in
//! separate lanes. None uses a fused multiply-add, so every instruction set gives the same bits.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use crate::Activation;
use crate::layers::GELU_FACTORS;

const LANES: usize = 32;
/// Adding 1.5 × 2²³ rounds to an integer, which is then in the low bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// `e^x` for `x ≤ 0`, to about one unit in the last place. It stops falling at `e^-50`, which
/// keeps the products that follow away from slow subnormal numbers.
#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    let x = if x < -50.0 { -50.0 } else { x };
    let shifted = x * LOG2_E + ROUNDER;
    let twos = shifted - ROUNDER;
    let rest = x - twos * LN_2_HIGH - twos * LN_2_LOW;
    // Taylor's series, in pairs so that the multiplications need not wait for each other.
    let square = rest * rest;
    let tail = (1.0 / 24.0 + rest * (1.0 / 120.0)) + square * (1.0 / 720.0);
    let series = (1.0 + rest) + square * ((0.5 + rest * (1.0 / 6.0)) + square * tail);
    f32::from_bits(series.to_bits().wrapping_add(shifted.to_bits() << 23))
}

/// GELU, `x Φ(x)`, and its derivative, `Φ(x) + x φ(x)`. The normal tail is formula 7.1.26 of
/// Abramowitz and Stegun, whose error is below 1.5e-7.
#[inline(always)]
pub(crate) fn gelu(x: f32) -> (f32, f32) {
    const INVERSE_SQRT_TAU: f32 = 0.398_942_3;
    let gaussian = exp(-0.5 * x * x);
    let t = 1.0 / (1.0 + (0.327_591_1 * FRAC_1_SQRT_2) * x.abs());
    let series = 0.254_829_6
        + t * (-0.284_496_72 + t * (1.421_413_8 + t * (-1.453_152_1 + t * 1.061_405_4)));
    let tail = 0.5 * t * series * gaussian;
    let cdf = if x > 0.0 { 1.0 - tail } else { tail };
    (x * cdf, cdf + x * gaussian * INVERSE_SQRT_TAU)
}

/// `1 / (1 + e^-x)`, and its derivative.
#[inline(always)]
fn sigmoid(x: f32) -> (f32, f32) {
    let small = exp(-x.abs());
    let upper = 1.0 / (1.0 + small);
    (if x < 0.0 { small * upper } else { upper }, small * upper * upper)
}

/// Evaluates `$each!(z => …)` with the activation of `z` and its derivative, so that the loop in `$each` has no
/// branch.
macro_rules! with_activation {
    ($activation:expr, $each:ident) => {
        match $activation {
            Activation::Identity => $each!(z => (z, 1.0)),
            Activation::Gelu => $each!(z => gelu(z)),
            Activation::ApproximateGelu => $each!(z => {
                let [linear, cubic] = GELU_FACTORS;
                let (share, slope) = sigmoid(z * (linear + cubic * z * z));
                (z * share, share + z * slope * (linear + 3.0 * cubic * z * z))
            }),
            Activation::Relu => $each!(z => if z <= 0.0 { (0.0, 0.0) } else { (z, 1.0) }),
            Activation::Silu => $each!(z => {
                let (share, slope) = sigmoid(z);
                (z * share, share + z * slope)
            }),
            Activation::Tanh => $each!(z => {
                let (share, slope) = sigmoid(2.0 * z);
                (2.0 * share - 1.0, 4.0 * slope)
            }),
        }
    };
}

/// Replaces each value by its activation, and writes the derivatives.
#[inline(always)]
pub(crate) fn activate(activation: Activation, values: &mut [f32], derivatives: &mut [f32]) {
    macro_rules! each {
        ($z:ident => $result:expr) => {
            for (value, derivative) in values.iter_mut().zip(derivatives) {
                let $z = *value;
                (*value, *derivative) = $result;
            }
        };
    }
    with_activation!(activation, each);
}

/// Replaces each value by its activation.
#[inline(always)]
pub(crate) fn apply(activation: Activation, values: &mut [f32]) {
    macro_rules! each {
        ($z:ident => $result:expr) => {
            for value in values {
                let $z = *value;
                *value = $result.0;
            }
        };
    }
    with_activation!(activation, each);
}

/// Folds `term(a[i], b[i])` with `combine`, starting every lane at `start`.
#[inline(always)]
fn reduce(
    a: &[f32],
    b: &[f32],
    start: f32,
    term: impl Fn(f32, f32) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut lanes = [start; LANES];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], term(a[lane], b[lane]));
        }
    }
    // If the compiler saw how the lanes are combined, it would keep them in registers of two.
    let lanes = std::hint::black_box(lanes);
    let mut eight = [start; 8];
    for chunk in lanes.as_chunks::<8>().0 {
        for lane in 0..8 {
            eight[lane] = combine(eight[lane], chunk[lane]);
        }
    }
    let mut result = start;
    for value in eight {
        result = combine(result, value);
    }
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        result = combine(result, term(a, b));
    }
    result
}

#[inline(always)]
pub(crate) fn sum(row: &[f32]) -> f32 {
    reduce(row, row, 0.0, |a, _| a, |a, b| a + b)
}

#[inline(always)]
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    reduce(a, b, 0.0, |a, b| a * b, |a, b| a + b)
}

#[inline(always)]
pub(crate) fn max(row: &[f32]) -> f32 {
    reduce(row, row, f32::MIN, |a, _| a, |a, b| if a > b { a } else { b })
}

/// Subtracts a row's mean from it, and returns `1 / √(variance + epsilon)`.
#[inline(always)]
pub(crate) fn centre(row: &mut [f32], epsilon: f32) -> f32 {
    let mean = sum(row) / row.len() as f32;
    for value in row.iter_mut() {
        *value -= mean;
    }
    1.0 / (dot(row, row) / row.len() as f32 + epsilon).sqrt()
}

#[inline(always)]
pub(crate) fn add(row: &mut [f32], other: &[f32]) {
    for (value, other) in row.iter_mut().zip(other) {
        *value += other;
    }
}

#[inline(always)]
pub(crate) fn multiply(row: &mut [f32], other: &[f32]) {
    for (value, other) in row.iter_mut().zip(other) {
        *value *= other;
    }
}

#[inline(always)]
pub(crate) fn scale(row: &mut [f32], factor: f32) {
    for value in row {
        *value *= factor;
    }
}

/// Replaces each value by `e^(value - max)`, and returns the maximum and the new sum.
#[inline(always)]
pub(crate) fn exponentiate(row: &mut [f32]) -> (f32, f32) {
    let max = max(row);
    for value in row.iter_mut() {
        *value = exp(*value - max);
    }
    (max, sum(row))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_follows_the_standard_library_and_passes_nan_on() {
        for x in (0..50_000).map(|step| step as f32 / -1000.0) {
            assert!((exp(x) / x.exp() - 1.0).abs() < 4e-7, "{x}");
        }
        assert!(exp(f32::NAN).is_nan() && exp(f32::MIN) < 1e-21);
    }
}
