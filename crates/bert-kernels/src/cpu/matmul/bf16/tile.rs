//! The microkernel. It comes with AVX-512's `vdpbf16ps`, and with the same arithmetic in plain Rust.

use super::square::{PAIRS, SIDE, Square, lower, upper};
use crate::Isa;
use crate::cpu::matmul::Role;

pub(super) const ROWS: usize = 8;

type Sums = [[f32; SIDE]; ROWS];

/// `sums[row, column] = Σ a[row, step] × b[step, column]`, for 8 rows and a panel of columns.
pub(super) struct Tile<'a> {
    pub(super) a: &'a [Square],
    /// Within the squares of `a`.
    pub(super) first_row: usize,
    pub(super) b: &'a [Square],
    /// Whether it adds to the sums that are there.
    pub(super) accumulates: bool,
}

/// `vdpbf16ps` in one lane. A product of two bf16 is exact in f32, so only the additions round.
/// Unlike the instruction, this does not flush subnormal numbers to zero.
#[inline(always)]
fn dot_add(sum: f32, a: u32, b: u32) -> f32 {
    (sum + upper(a) * upper(b)) + lower(a) * lower(b)
}

impl Tile<'_> {
    /// `role` is that of `a`.
    #[inline(always)]
    pub(super) fn run(&self, isa: Isa, role: Role, sums: &mut Sums) {
        match role {
            Role::Left => self.with_strides::<PAIRS, 1>(isa, sums),
            _ => self.with_strides::<1, SIDE>(isa, sums),
        }
    }

    /// In a square of `a`, the word of a row and a pair of steps is at `row × ROW + pair × PAIR`.
    #[inline(always)]
    fn with_strides<const ROW: usize, const PAIR: usize>(&self, isa: Isa, sums: &mut Sums) {
        match isa.has_bf16() {
            // SAFETY: the processor has the instructions.
            #[cfg(target_arch = "x86_64")]
            true => unsafe { self.avx512::<ROW, PAIR>(sums) },
            _ => self.portable::<ROW, PAIR>(sums),
        }
    }

    #[inline(always)]
    fn portable<const ROW: usize, const PAIR: usize>(&self, all: &mut Sums) {
        for (row, out) in (self.first_row..).zip(all) {
            let mut sums = if self.accumulates { *out } else { [0.0; SIDE] };
            for (a, b) in self.a.iter().zip(self.b) {
                for (pair, b) in b.0.as_chunks::<SIDE>().0.iter().enumerate() {
                    let a = a.0[row * ROW + pair * PAIR];
                    for column in 0..SIDE {
                        sums[column] = dot_add(sums[column], a, b[column]);
                    }
                }
            }
            *out = sums;
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bf16")]
    fn avx512<const ROW: usize, const PAIR: usize>(&self, out: &mut Sums) {
        use std::arch::x86_64::*;
        use std::mem::transmute;

        let mut sums = [[_mm512_setzero_ps(); 2]; ROWS];
        if self.accumulates {
            // SAFETY: a vector is 16 `f32`.
            sums = unsafe { transmute::<Sums, [[__m512; 2]; ROWS]>(*out) };
        }
        for (a, b) in self.a.iter().zip(self.b) {
            // One check of the bounds, in place of one for each word.
            let a = &a.0[self.first_row * ROW..][..=(ROWS - 1) * ROW + (PAIRS - 1) * PAIR];
            for pair in 0..PAIRS {
                let b = b.0.as_chunks::<SIDE>().0[pair];
                // SAFETY: any bits are a vector of bf16.
                let [left, right] = unsafe { transmute::<[u32; SIDE], [__m512bh; 2]>(b) };
                for (row, sums) in sums.iter_mut().enumerate() {
                    let a = _mm512_set1_epi32(a[row * ROW + pair * PAIR].cast_signed());
                    // SAFETY: any bits are a vector of bf16.
                    let a = unsafe { transmute::<__m512i, __m512bh>(a) };
                    *sums =
                        [_mm512_dpbf16_ps(sums[0], a, left), _mm512_dpbf16_ps(sums[1], a, right)];
                }
            }
        }
        // SAFETY: a vector is 16 `f32`.
        *out = unsafe { transmute::<[[__m512; 2]; ROWS], Sums>(sums) };
    }
}
