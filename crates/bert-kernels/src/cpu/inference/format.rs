//! The number formats of a factor. In each, a row is cut into lines of 16 words of 32 bits, and one
//! instruction multiplies the values in two words and adds up the products.

use super::functions::extremes;
use crate::cpu::math;
use crate::cpu::matmul::square::{PAIRS, row_by_row};

pub(super) const WORDS: usize = PAIRS;

/// Word `n` holds the values `n`, `n + 16` and so on, so that filling a line moves nothing between lanes.
pub(super) type Line = [u32; WORDS];

/// An int8 value is within ±127. With -128, AVX2's sums of two products could overflow.
const LARGEST: f32 = 127.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    F32,
    Bf16,
    Int8,
}

impl Format {
    pub(super) fn values_per_line(self) -> usize {
        WORDS
            * match self {
                Self::F32 => 1,
                Self::Bf16 => 2,
                Self::Int8 => 4,
            }
    }

    /// The number of lines in a row of so many values.
    pub(super) fn lines(self, values: usize) -> usize {
        values.div_ceil(self.values_per_line())
    }

    /// Fills `lines` with `row`, and its last line up with zeros. Only int8 needs the `quantization`.
    #[inline(always)]
    pub(super) fn encode<'a>(
        self,
        row: &[f32],
        quantization: Quantization,
        lines: impl Iterator<Item = &'a mut Line>,
    ) {
        match self {
            Self::F32 => encode_with(
                row,
                lines,
                #[inline(always)]
                |[value]| value.to_bits(),
            ),
            Self::Bf16 => encode_with(
                row,
                lines,
                #[inline(always)]
                |[low, high]| pair(low, high),
            ),
            Self::Int8 => encode_with(
                row,
                lines,
                #[inline(always)]
                |[a, b, c, d]| {
                    let byte = |value| quantization.apply(value).cast_unsigned() & 0xff;
                    byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24
                },
            ),
        }
    }
}

/// Two values in bf16, as a word. Rounding ties away from zero takes a third of the instructions of rounding them
/// to even, and keeps every NaN that arithmetic can make.
#[inline(always)]
pub(super) fn pair(low: f32, high: f32) -> u32 {
    let rounded = |value: f32| value.to_bits().wrapping_add(0x8000);
    rounded(low) >> 16 | rounded(high) & 0xffff_0000
}

#[inline(always)]
fn encode_with<'a, const N: usize>(
    row: &[f32],
    mut lines: impl Iterator<Item = &'a mut Line>,
    word: impl Fn([f32; N]) -> u32,
) {
    let (whole, rest) = row.split_at(row.len() - row.len() % (N * WORDS));
    for (parts, line) in whole.as_chunks().0.as_chunks().0.iter().zip(&mut lines) {
        row_by_row();
        *line = line_of(parts, &word);
    }
    if let Some(line) = lines.next().filter(|_| !rest.is_empty()) {
        let mut parts = [[0.0; WORDS]; N];
        parts.as_flattened_mut()[..rest.len()].copy_from_slice(rest);
        *line = line_of(&parts, &word);
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices let it be vectorized")]
fn line_of<const N: usize>(parts: &[[f32; WORDS]; N], word: &impl Fn([f32; N]) -> u32) -> Line {
    let mut line = [0; WORDS];
    for at in 0..WORDS {
        let mut values = [0.0; N];
        for part in 0..N {
            values[part] = parts[part][at];
        }
        line[at] = word(values);
    }
    line
}

/// How one row becomes integers: `value ≈ scale × (integer - zero_point)`.
#[derive(Clone, Copy)]
pub(super) struct Quantization {
    pub(super) scale: f32,
    pub(super) zero_point: i32,
    inverse: f32,
}

impl Quantization {
    /// For the formats that need none.
    pub(super) const NONE: Self = Self { scale: 1.0, zero_point: 0, inverse: 1.0 };

    #[inline(always)]
    fn with_scale(scale: f32) -> Self {
        let scale = scale.max(f32::MIN_POSITIVE);
        Self { scale, zero_point: 0, inverse: scale.recip() }
    }

    /// For a row of weights.
    #[inline(always)]
    pub(super) fn symmetric(row: &[f32]) -> Self {
        let (least, most) = extremes(row);
        Self::with_scale(most.max(-least) / LARGEST)
    }

    /// For a token's activations, which often lie to one side of zero. Zero stays exact, and the
    /// integers are within ±127 of `middle`.
    #[inline(always)]
    pub(super) fn asymmetric(row: &[f32], middle: i32) -> Self {
        let (least, most) = extremes(row);
        // Rounding the zero point up may use one more step.
        let scaled = Self::with_scale((most - least) / (2.0 * LARGEST - 1.0));
        let zero_point = ((-least * scaled.inverse).ceil() - LARGEST) as i32;
        Self { zero_point: zero_point.wrapping_add(middle), ..scaled }
    }

    #[inline(always)]
    pub(super) fn apply(self, value: f32) -> i32 {
        let shifted = value * self.inverse + math::ROUNDER;
        let offset = self.zero_point.wrapping_sub(math::ROUNDER.to_bits().cast_signed());
        shifted.to_bits().cast_signed().wrapping_add(offset)
    }
}

#[test]
fn a_quantized_row_fits_a_byte_and_is_within_half_a_step() {
    for (seed, shift) in (0..200).zip([0.0, 9.0, -9.0, 2.0].into_iter().cycle()) {
        let row = Vec::from_iter(crate::check::normal(seed, 77, 1.0).iter().map(|x| x + shift));
        for quantization in [Quantization::symmetric(&row), Quantization::asymmetric(&row, 0)] {
            let Quantization { scale, zero_point, .. } = quantization;
            assert_eq!(quantization.apply(0.0), zero_point);
            for &value in &row {
                let integer = quantization.apply(value);
                assert!(integer.abs() <= 127);
                assert!((scale * (integer - zero_point) as f32 - value).abs() <= 0.5001 * scale);
            }
        }
    }
}
