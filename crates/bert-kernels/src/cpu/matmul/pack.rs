//! Copies blocks of the factors into the order in which the innermost loop reads them.

use ndarray::ArrayView2;

use super::factor::{is_row_major, line};
use super::lanes::transpose;
use crate::cpu::isa::prefetch;

const LINE_VALUES: usize = 16;
/// How many rows ahead of its copying `panels` asks for memory.
const ROWS_AHEAD: isize = 6;

/// Asks for a block a little at a time. The processor does not foresee reads at such strides.
pub(super) struct Prefetcher {
    row: *const f32,
    stride: isize,
    rows_left: usize,
    length: usize,
}

impl Prefetcher {
    #[inline(always)]
    pub(super) fn new(block: ArrayView2<f32>) -> Self {
        let block = if is_row_major(&block) { block } else { block.reversed_axes() };
        let (rows_left, length) = block.dim();
        Self { row: block.as_ptr(), stride: block.strides()[0], rows_left, length }
    }

    /// Asks for whole rows, until that is at least `lines` cache lines.
    #[inline(always)]
    pub(super) fn advance(&mut self, lines: usize) {
        let mut asked = 0;
        while asked < lines && self.rows_left > 0 {
            for at in (0..self.length).step_by(LINE_VALUES) {
                prefetch(self.row.wrapping_add(at));
                asked += 1;
            }
            (self.row, self.rows_left) =
                (self.row.wrapping_offset(self.stride), self.rows_left - 1);
        }
    }
}

/// Copies each row to its own `stride` values of `out`.
#[inline(always)]
pub(super) fn rows(block: ArrayView2<f32>, stride: usize, out: &mut [f32]) {
    for (row, out) in out.chunks_exact_mut(stride).take(block.nrows()).enumerate() {
        out[..block.ncols()].copy_from_slice(line(&block, row));
    }
}

/// Cuts `block` into panels of `width` columns, and stores each row-major, one after the other.
/// The last panel's missing columns are zero.
///
/// # Safety
/// Needs AVX.
#[inline(always)]
pub(super) unsafe fn panels(block: ArrayView2<f32>, width: usize, out: &mut [f32]) {
    let (depth, columns) = block.dim();
    let whole = columns / width;
    let out = &mut out[..columns.next_multiple_of(width) * depth];
    out[whole * width * depth..].fill(0.0);
    if is_row_major(&block) {
        for step in 0..depth {
            let row = line(&block, step);
            let out = &mut out[step * width..];
            let ahead = row.as_ptr().wrapping_offset(ROWS_AHEAD * block.strides()[0]);
            (0..columns.div_ceil(LINE_VALUES))
                .for_each(|line| prefetch(ahead.wrapping_add(line * LINE_VALUES)));
            for panel in 0..whole {
                out[panel * width * depth..][..width]
                    .copy_from_slice(&row[panel * width..][..width]);
            }
            for (at, &value) in row[whole * width..].iter().enumerate() {
                out[whole * width * depth + at] = value;
            }
        }
        return;
    }
    let block = block.reversed_axes();
    let place =
        |column: usize, step: usize| (column / width * depth + step) * width + column % width;
    let in_eights = if width.is_multiple_of(8) { columns / 8 * 8 } else { 0 };
    for column in (0..in_eights).step_by(8) {
        assert!(is_row_major(&block) && block.strides()[0] > 0);
        let stride = block.strides()[0] as usize;
        for step in (0..depth / 8 * 8).step_by(8) {
            // SAFETY: these 8 columns and 8 steps are in the block and in one panel of `out`.
            unsafe {
                transpose(
                    block.as_ptr().add(column * stride + step),
                    stride,
                    out.as_mut_ptr().add(place(column, step)),
                    width,
                )
            };
        }
    }
    for column in 0..columns {
        let done = if column < in_eights { depth / 8 * 8 } else { 0 };
        for (step, &value) in line(&block, column).iter().enumerate().skip(done) {
            out[place(column, step)] = value;
        }
    }
}
