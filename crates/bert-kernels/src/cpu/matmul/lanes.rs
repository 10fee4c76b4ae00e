//! The four vector instructions that the matmul needs, for each instruction set.

use std::arch::x86_64::*;

/// A vector register of `f32`.
///
/// # Safety
/// Each method needs its instruction set, and `load` and `store` need `WIDTH` valid values.
pub(super) trait Lanes: Copy {
    const WIDTH: usize;
    unsafe fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// `self × factor + addend`, rounded once.
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self;
}

macro_rules! lanes {
    ($name:ident, $register:ty, $splat:ident, $load:ident, $store:ident, $mul_add:ident) => {
        #[derive(Clone, Copy)]
        pub(super) struct $name($register);

        #[allow(
            unsafe_op_in_unsafe_fn,
            reason = "each body is the one call that the trait describes"
        )]
        impl Lanes for $name {
            const WIDTH: usize = size_of::<$register>() / size_of::<f32>();

            #[inline(always)]
            unsafe fn splat(value: f32) -> Self {
                Self($splat(value))
            }

            #[inline(always)]
            unsafe fn load(from: *const f32) -> Self {
                Self($load(from))
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut f32) {
                $store(to, self.0)
            }

            #[inline(always)]
            unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
                Self($mul_add(self.0, factor.0, addend.0))
            }
        }
    };
}

lanes!(Avx2, __m256, _mm256_set1_ps, _mm256_loadu_ps, _mm256_storeu_ps, _mm256_fmadd_ps);
lanes!(Avx512, __m512, _mm512_set1_ps, _mm512_loadu_ps, _mm512_storeu_ps, _mm512_fmadd_ps);

/// Writes the transpose of the 8 × 8 values at `from` to `to`.
///
/// # Safety
/// Needs AVX, and 8 rows of 8 valid values at each pointer and stride.
#[inline(always)]
pub(super) unsafe fn transpose(
    from: *const f32,
    from_stride: usize,
    to: *mut f32,
    to_stride: usize,
) {
    for half in [0, 4] {
        // SAFETY: every offset is below 8 rows and 8 columns.
        unsafe {
            // Rows `n` and `n + 4` share a register, so two 4 × 4 transposes happen at once.
            let mut rows = [_mm256_setzero_ps(); 4];
            for (n, row) in rows.iter_mut().enumerate() {
                *row = _mm256_loadu2_m128(
                    from.add((n + 4) * from_stride + half),
                    from.add(n * from_stride + half),
                );
            }
            let low = [_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3])];
            let high = [_mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])];
            for (n, [upper, lower]) in [(half, low), (half + 2, high)] {
                _mm256_storeu_ps(to.add(n * to_stride), _mm256_shuffle_ps::<0x44>(upper, lower));
                _mm256_storeu_ps(
                    to.add((n + 1) * to_stride),
                    _mm256_shuffle_ps::<0xee>(upper, lower),
                );
            }
        }
    }
}
