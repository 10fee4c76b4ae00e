//! The microkernels: up to 12 rows of the left factor times 32 columns of the right one. All formats and
//! instruction sets share one loop and one layout, and differ in the instruction that multiplies words.

#![allow(unsafe_code, reason = "vector instructions")]

use super::format::{Format, Line, WORDS};
use crate::Isa;
use crate::cpu::isa::{Level, prefetch};
use crate::cpu::matmul::square::{SIDE, Square, lower, upper};

pub(super) const ROWS: usize = 12;

/// One line of each of 12 rows.
#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct Strip(pub(super) [Line; ROWS]);

/// The bits of `f32` or, for int8, of `i32`.
#[derive(Clone)]
#[repr(C, align(64))]
pub(super) struct Sums(pub(super) [[u32; SIDE]; ROWS]);

impl Sums {
    pub(super) const ZEROS: Self = Self([[0; SIDE]; ROWS]);
}

/// `sums[row, column] = Σ left[row, step] × right[step, column]`, for at least `rows` rows.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub(super) left: &'a [Strip],
    pub(super) rows: usize,
    /// Each is `[word, column]`.
    pub(super) right: &'a [Square],
    /// Memory to ask for meanwhile, [`PREFETCH_BYTES`] with each square. Any address will do.
    pub(super) upcoming: *const u8,
}

pub(super) const PREFETCH_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Kernel {
    pub(super) format: Format,
    /// The middle of the integers that it takes on the left: 128 for unsigned bytes.
    pub(super) middle: i32,
    run: unsafe fn(Operands, &mut Sums),
}

impl Kernel {
    /// Those that `isa` can run on this processor, the fastest last.
    pub(super) fn available(isa: Isa, format: Format) -> Vec<Self> {
        let mut all = Vec::new();
        let mut offer = |own: Format, can_run: bool, middle, run| {
            all.extend((own == format && can_run).then_some(Self { format, middle, run }));
        };
        offer(Format::F32, true, 0, portable::f32 as _);
        offer(Format::Bf16, true, 0, portable::bf16 as _);
        offer(Format::Int8, true, 0, portable::int8 as _);
        #[cfg(target_arch = "aarch64")]
        offer(Format::F32, isa.level() == Level::Portable, 0, neon::f32 as _);
        #[cfg(target_arch = "x86_64")]
        {
            use std::is_x86_feature_detected as has;
            let avx2 = isa.level() != Level::Portable;
            let avx512 = matches!(isa.level(), Level::Avx512 { .. });
            offer(Format::F32, avx2, 0, x86::avx2_f32 as _);
            offer(Format::F32, avx512, 0, x86::avx512_f32 as _);
            offer(Format::Bf16, avx2, 0, x86::avx2_bf16 as _);
            offer(Format::Bf16, isa.has_bf16(), 0, x86::avx512_bf16 as _);
            offer(Format::Int8, avx2, 0, x86::avx2_int8 as _);
            offer(Format::Int8, avx2 && has!("avxvnni"), 128, x86::avx_vnni as _);
            offer(Format::Int8, avx512 && has!("avx512vnni"), 128, x86::avx512_vnni as _);
        }
        all
    }

    pub(super) fn best(isa: Isa, format: Format) -> Self {
        Self::available(isa, format).pop().expect("every format has a portable kernel")
    }

    #[inline(always)]
    pub(super) fn run(&self, operands: Operands, sums: &mut Sums) {
        assert!(operands.left.len() == operands.right.len() && !operands.left.is_empty());
        // SAFETY: `available` has offered it for this processor.
        unsafe { (self.run)(operands, sums) }
    }
}

/// Squares of the right factor that stay in the first-level cache while the parts of a tile read them.
const TURN: usize = 8;

/// Defines a kernel that keeps `rows` rows of `vectors` registers, of `lanes` words each. If that is less
/// than a tile, the tile is computed in parts. `dot` adds the products of two registers to a third.
macro_rules! kernel {
    (
        $(#[$attribute:meta])*
        fn $name:ident: $rows:literal rows, $vectors:literal vectors, $lanes:literal lanes of $register:ty,
        |$sum:ident, $left:ident, $right:ident| $dot:expr
    ) => {
        $(#[$attribute])*
        pub(super) fn $name(operands: Operands, out: &mut Sums) {
            $(#[$attribute])*
            #[inline]
            fn part<const HEIGHT: usize>(
                Operands { left, right, mut upcoming, .. }: Operands,
                [first_row, first_vector]: [usize; 2],
                accumulates: bool,
                out: &mut Sums,
            ) {
                type Words = [u32; $lanes];
                assert!(first_row + HEIGHT <= ROWS && (first_vector + $vectors) * $lanes <= SIDE);
                // SAFETY: a register is so many words, and any bits are valid in both.
                let load = |words| unsafe { std::mem::transmute::<Words, $register>(words) };
                // SAFETY: as above.
                let words = |register| unsafe { std::mem::transmute::<$register, Words>(register) };
                let mut sums = [[load([0; _]); $vectors]; HEIGHT];
                if accumulates {
                    for row in 0..HEIGHT {
                        for vector in 0..$vectors {
                            let earlier = out.0[first_row + row].as_chunks().0;
                            sums[row][vector] = load(earlier[first_vector + vector]);
                        }
                    }
                }
                for (strip, square) in left.iter().zip(right) {
                    prefetch(upcoming);
                    prefetch(upcoming.wrapping_add(PREFETCH_BYTES / 2));
                    upcoming = upcoming.wrapping_add(PREFETCH_BYTES);
                    for word in 0..WORDS {
                        let columns = square.0.as_chunks::<SIDE>().0[word].as_chunks().0;
                        for row in 0..HEIGHT {
                            let $left = load([strip.0[first_row + row][word]; _]);
                            for vector in 0..$vectors {
                                let $right = load(columns[first_vector + vector]);
                                let $sum = sums[row][vector];
                                sums[row][vector] = $dot;
                            }
                        }
                    }
                }
                for row in 0..HEIGHT {
                    for vector in 0..$vectors {
                        let results = out.0[first_row + row].as_chunks_mut().0;
                        results[first_vector + vector] = words(sums[row][vector]);
                    }
                }
            }

            if $rows == ROWS && $vectors * $lanes == SIDE {
                return match operands.rows {
                    ..=6 => part::<6>(operands, [0, 0], false, out),
                    _ => part::<ROWS>(operands, [0, 0], false, out),
                };
            }
            let turns = operands.left.chunks(TURN).zip(operands.right.chunks(TURN));
            for (turn, (left, right)) in turns.enumerate() {
                let upcoming = operands.upcoming.wrapping_add(turn * TURN * PREFETCH_BYTES);
                for row in (0..operands.rows).step_by($rows) {
                    for vector in (0..SIDE / $lanes).step_by($vectors) {
                        let operands = Operands { left, right, upcoming, ..operands };
                        part::<$rows>(operands, [row, vector], turn > 0, out);
                    }
                }
            }
        }
    };
}

#[allow(clippy::useless_transmute, reason = "a register is its words here")]
mod portable {
    use super::*;

    #[inline(always)]
    fn each(
        sums: [u32; 4],
        a: [u32; 4],
        b: [u32; 4],
        dot: impl Fn(u32, u32, u32) -> u32,
    ) -> [u32; 4] {
        std::array::from_fn(|lane| dot(sums[lane], a[lane], b[lane]))
    }

    kernel!(fn f32: 3 rows, 4 vectors, 4 lanes of [u32; 4], |sums, a, b| each(sums, a, b, |sum, a, b| {
        (f32::from_bits(sum) + f32::from_bits(a) * f32::from_bits(b)).to_bits()
    }));
    kernel!(fn bf16: 3 rows, 2 vectors, 4 lanes of [u32; 4], |sums, a, b| each(sums, a, b, |sum, a, b| {
        ((f32::from_bits(sum) + upper(a) * upper(b)) + lower(a) * lower(b)).to_bits()
    }));
    kernel!(fn int8: 3 rows, 2 vectors, 4 lanes of [u32; 4], |sums, a, b| each(sums, a, b, |sum, a, b| {
        let byte = |word: u32, at: u32| (word << (8 * at)).cast_signed() >> 24;
        (0..4).fold(sum, |sum, at| sum.wrapping_add_signed(byte(a, at) * byte(b, at)))
    }));
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::{float32x4_t, vfmaq_f32};

    use super::*;

    kernel!(
        #[target_feature(enable = "neon")]
        fn f32: 6 rows, 4 vectors, 4 lanes of float32x4_t, |sum, a, b| vfmaq_f32(sum, a, b)
    );
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::*;

    kernel!(
        #[target_feature(enable = "avx2,fma")]
        fn avx2_f32: 6 rows, 2 vectors, 8 lanes of __m256, |sum, a, b| _mm256_fmadd_ps(a, b, sum)
    );
    kernel!(
        #[target_feature(enable = "avx2,fma")]
        fn avx2_bf16: 4 rows, 2 vectors, 8 lanes of __m256, |sum, a, b| {
            let upper = |x| _mm256_and_ps(x, _mm256_castsi256_ps(_mm256_set1_epi32(!0xffff)));
            let lower = |x| _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_castps_si256(x)));
            _mm256_fmadd_ps(lower(a), lower(b), _mm256_fmadd_ps(upper(a), upper(b), sum))
        }
    );
    kernel!(
        #[target_feature(enable = "avx2")]
        fn avx2_int8: 4 rows, 2 vectors, 8 lanes of __m256i, |sum, a, b| {
            // The first factor is unsigned, so it hands its signs to the second.
            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(b), _mm256_sign_epi8(a, b));
            _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        }
    );
    kernel!(
        #[target_feature(enable = "avx2,avxvnni")]
        fn avx_vnni: 6 rows, 2 vectors, 8 lanes of __m256i,
        |sum, a, b| _mm256_dpbusd_avx_epi32(sum, a, b)
    );
    kernel!(
        #[target_feature(enable = "avx512f")]
        fn avx512_f32: 12 rows, 2 vectors, 16 lanes of __m512, |sum, a, b| _mm512_fmadd_ps(a, b, sum)
    );
    kernel!(
        #[target_feature(enable = "avx512f,avx512bf16")]
        fn avx512_bf16: 12 rows, 2 vectors, 16 lanes of __m512, |sum, a, b| {
            // SAFETY: any bits are a vector of bf16.
            let halves = |x| unsafe { std::mem::transmute::<__m512, __m512bh>(x) };
            _mm512_dpbf16_ps(sum, halves(a), halves(b))
        }
    );
    kernel!(
        #[target_feature(enable = "avx512f,avx512vnni")]
        fn avx512_vnni: 12 rows, 2 vectors, 16 lanes of __m512i,
        |sum, a, b| _mm512_dpbusd_epi32(sum, a, b)
    );
}
