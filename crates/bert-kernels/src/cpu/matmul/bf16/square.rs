//! The unit of a matmul in bf16: 32 × 32 values.
//!
//! A factor's line is a row of the left one or a column of the right one, and its steps go along the
//! inner dimension. The processor multiplies two steps at once, so steps `n` and `n + 16` share a word.

use crate::Isa;
use crate::cpu::math;

pub(crate) const SIDE: usize = 32;
pub(crate) const PAIRS: usize = SIDE / 2;

/// Rows of values in f32.
#[repr(C, align(64))]
pub(crate) struct Values(pub(crate) [[f32; SIDE]; SIDE]);

/// Pairs of values in bf16.
#[derive(Clone)]
#[repr(C, align(64))]
pub(crate) struct Square(pub(crate) [u32; SIDE * PAIRS]);

/// To the nearest bf16, with ties to even, in the upper half of the word.
#[inline(always)]
fn round(value: f32) -> u32 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() { f32::NAN.to_bits() } else { rounded }) & 0xffff_0000
}

#[inline(always)]
pub(crate) fn lower(word: u32) -> f32 {
    f32::from_bits(word << 16)
}

#[inline(always)]
pub(crate) fn upper(word: u32) -> f32 {
    f32::from_bits(word & 0xffff_0000)
}

/// Keeps the compiler from vectorizing a loop over rows, which it would do with slow gathers. It then
/// vectorizes each row.
#[inline(always)]
pub(crate) fn row_by_row() {
    std::hint::black_box(());
}

impl Values {
    pub(crate) const ZEROS: Self = Self([[0.0; SIDE]; SIDE]);

    #[inline(always)]
    pub(super) fn round(&mut self) {
        for value in self.0.as_flattened_mut() {
            *value = f32::from_bits(round(*value));
        }
    }

    /// Rounded values as `[row, pair of columns]`.
    #[inline(always)]
    pub(super) fn pair_columns(&self) -> Square {
        let mut square = Square([0; _]);
        for (words, row) in square.0.as_chunks_mut::<PAIRS>().0.iter_mut().zip(&self.0) {
            row_by_row();
            for pair in 0..PAIRS {
                words[pair] = row[pair + PAIRS].to_bits() | row[pair].to_bits() >> 16;
            }
        }
        square
    }

    /// Rounded values as `[pair of rows, column]`.
    #[inline(always)]
    pub(super) fn pair_rows(&self) -> Square {
        let mut square = Square([0; _]);
        let (first, second) = self.0.as_flattened().split_at(SIDE * PAIRS);
        for ((word, first), second) in square.0.iter_mut().zip(first).zip(second) {
            *word = second.to_bits() | first.to_bits() >> 16;
        }
        square
    }

    /// Adds the start of `bias` to each row.
    #[inline(always)]
    pub(super) fn add_bias(&mut self, bias: &[f32]) {
        let mut padded = [0.0; SIDE];
        math::add(&mut padded, bias);
        for row in &mut self.0 {
            row_by_row();
            math::add(row, &padded);
        }
    }

    /// Multiplies each value by its like in a square that [`Values::pair_columns`] made.
    #[inline(always)]
    pub(super) fn multiply(&mut self, factors: &Square) {
        for (row, words) in self.0.iter_mut().zip(factors.0.as_chunks::<PAIRS>().0) {
            row_by_row();
            let words = *words;
            for pair in 0..PAIRS {
                row[pair] *= lower(words[pair]);
                row[pair + PAIRS] *= upper(words[pair]);
            }
        }
    }
}

impl Square {
    /// From `[line, pair]` to `[pair, line]`.
    #[inline(always)]
    pub(crate) fn transposed(&self, isa: Isa) -> Self {
        let mut to = Self([0; _]);
        if isa == Isa::PORTABLE {
            for (at, &word) in self.0.iter().enumerate() {
                to.0[at % PAIRS * SIDE + at / PAIRS] = word;
            }
            return to;
        }
        #[cfg(target_arch = "x86_64")]
        for line in (0..SIDE).step_by(8) {
            for pair in (0..PAIRS).step_by(8) {
                let from = self.0[line * PAIRS + pair..].as_ptr().cast();
                let to = to.0[pair * SIDE + line..].as_mut_ptr().cast();
                // SAFETY: the other instruction sets include AVX, and 8 × 8 words follow in both.
                unsafe { crate::cpu::matmul::lanes::transpose(from, PAIRS, to, SIDE) };
            }
        }
        to
    }

    /// Writes it past the caches, which saves reading the memory that it replaces.
    ///
    /// # Safety
    /// `to` must be valid for writing, and this thread must call [`end_streaming`] before it is read.
    #[inline(always)]
    pub(super) unsafe fn stream(self, to: *mut Self) {
        #[cfg(target_arch = "x86_64")]
        for (at, &words) in self.0.as_chunks::<4>().0.iter().enumerate() {
            use std::arch::x86_64::{__m128i, _mm_stream_si128};
            // SAFETY: both are vectors within a square, and aligned as it is.
            unsafe {
                let vector = std::mem::transmute::<[u32; 4], __m128i>(words);
                _mm_stream_si128(to.cast::<__m128i>().add(at), vector);
            }
        }
        // SAFETY: the caller guarantees `to`.
        #[cfg(not(target_arch = "x86_64"))]
        unsafe {
            to.write(self);
        }
    }
}

pub(super) fn end_streaming() {
    // SAFETY: every x86-64 processor has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

#[test]
fn rounding_is_that_of_the_half_crate() {
    let ties = (0..=u32::from(u16::MAX))
        .flat_map(|upper| [0, 0x7fff, 0x8000, 0x8001, 0xffff].map(|lower| upper << 16 | lower));
    for value in ties.map(f32::from_bits) {
        let found = f32::from_bits(round(value));
        let expected = burn_tensor::bf16::from_f32(value).to_f32();
        assert!(found.to_bits() == expected.to_bits() || (found.is_nan() && value.is_nan()));
    }
}
