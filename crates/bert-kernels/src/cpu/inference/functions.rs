//! The functions that cost a forward pass most, in half the instructions of those in `math`. They can be
//! shorter since they give no derivative, and need not give the same bits on every instruction set.
//!
//! The polynomials are minimax fits. `FUSED` says whether the processor has a fused multiply-add.

use crate::cpu::math::{self, ROUNDER};
use crate::cpu::matmul::square::{SIDE, row_by_row};
use crate::{Activation, Isa};

#[inline(always)]
fn mul_add<const FUSED: bool>(a: f32, b: f32, c: f32) -> f32 {
    if FUSED { a.mul_add(b, c) } else { a * b + c }
}

/// The coefficients go from the highest power down.
#[inline(always)]
fn polynomial<const FUSED: bool>(x: f32, [first, rest @ ..]: [f32; 6]) -> f32 {
    let mut sum = first;
    for coefficient in rest {
        sum = mul_add::<FUSED>(sum, x, coefficient);
    }
    sum
}

/// `2^x` for `x` up to 127, within 3e-7 of its size. It stops falling at `2^-72`, which keeps the products that
/// follow away from slow subnormal numbers.
#[inline(always)]
pub(super) fn exp2<const FUSED: bool>(x: f32) -> f32 {
    #[allow(clippy::approx_constant, reason = "the fit has moved it from ln 2")]
    const OF_A_FRACTION: [f32; 6] =
        [0.001_326_473_9, 0.009_671_517, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0];
    let x = if x < -72.0 { -72.0 } else { x };
    let shifted = x + ROUNDER;
    let power = polynomial::<FUSED>(x - (shifted - ROUNDER), OF_A_FRACTION);
    f32::from_bits(power.to_bits().wrapping_add(shifted.to_bits() << 23))
}

/// Each value becomes `x Φ(x) = max(x, 0) - |x| Φ(-|x|)`, within 1e-6.
#[inline(always)]
fn gelu<const FUSED: bool>(values: &mut [f32]) {
    const LOG2_OF_THE_TAIL: [f32; 6] =
        [-0.000_491_614_2, 0.007_223_901, -0.052_209_493, -0.459_531_75, -1.151_022_8, -1.0];
    // Each instruction waits for the one before it, and the processor overlaps two short loops better than a long one.
    let mut exponents = [0.0; 256];
    for values in values.chunks_mut(exponents.len()) {
        for (exponent, x) in exponents.iter_mut().zip(&*values) {
            *exponent = polynomial::<FUSED>(x.abs(), LOG2_OF_THE_TAIL);
        }
        for (x, &exponent) in values.iter_mut().zip(&exponents) {
            let positive = if *x > 0.0 { *x } else { 0.0 };
            *x = mul_add::<FUSED>(-x.abs(), exp2::<FUSED>(exponent), positive);
        }
    }
}

/// Replaces each value by its activation.
#[inline(always)]
pub(super) fn activate(isa: Isa, activation: Activation, values: &mut [f32]) {
    if activation == Activation::Gelu && isa.has_fma() {
        gelu::<true>(values);
    } else {
        math::apply(activation, values);
    }
}

/// Combines 32 values pairwise, so that no step waits for more than four others.
#[inline(always)]
pub(super) fn fold(values: &[f32; SIDE], combine: impl Fn(f32, f32) -> f32) -> f32 {
    #[inline(always)]
    fn halve<const N: usize>(values: &[f32], combine: &impl Fn(f32, f32) -> f32) -> [f32; N] {
        let mut half = [0.0; N];
        for at in 0..N {
            half[at] = combine(values[at], values[at + N]);
        }
        half
    }
    // Otherwise the compiler takes the registers apart from the start.
    let sixteen = std::hint::black_box(halve::<16>(values, &combine));
    let [a, b, c, d] = std::hint::black_box(halve(&halve::<8>(&sixteen, &combine), &combine));
    combine(combine(a, c), combine(b, d))
}

/// The least and the largest of a row's values and zero.
#[inline(always)]
pub(super) fn extremes(row: &[f32]) -> (f32, f32) {
    let lower = |a: f32, b: f32| if a < b { a } else { b };
    let higher = |a: f32, b: f32| if a > b { a } else { b };
    let (chunks, rest) = row.as_chunks::<SIDE>();
    let (mut least, mut most) = ([0.0; SIDE], [0.0; SIDE]);
    for chunk in chunks {
        row_by_row();
        for at in 0..SIDE {
            (least[at], most[at]) = (lower(least[at], chunk[at]), higher(most[at], chunk[at]));
        }
    }
    let mut both = (fold(&least, lower), fold(&most, higher));
    for &value in rest {
        both = (lower(both.0, value), higher(both.1, value));
    }
    both
}

#[test]
fn they_follow_the_longer_forms_and_pass_nan_on() {
    let gelu = |x: f32| {
        let mut values = [x];
        gelu::<true>(&mut values);
        values[0]
    };
    for x in (-70_000..10_000).map(|step| step as f32 / 1000.0) {
        for found in [exp2::<true>(x), exp2::<false>(x)] {
            assert!((found / x.exp2() - 1.0).abs() < 3e-7, "{x}");
        }
        assert!((gelu(x) - math::gelu(x).0).abs() < 1.5e-6, "{x}");
    }
    assert!(exp2::<true>(f32::NAN).is_nan() && gelu(f32::NAN).is_nan());
    assert!(gelu(1e9) == 1e9 && gelu(-1e9).abs() < 1e-12);
}
