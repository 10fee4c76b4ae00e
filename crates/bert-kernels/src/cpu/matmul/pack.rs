//! Copies blocks of the factors into the order in which the innermost loop reads them.

use ndarray::ArrayView2;

use super::lanes::transpose;

/// A view's row as a slice. Its values must be adjacent.
#[inline(always)]
fn line<'a>(view: &ArrayView2<'a, f32>, index: usize) -> &'a [f32] {
    assert!(index < view.nrows() && is_row_major(view));
    // SAFETY: the row exists, and its values are adjacent.
    unsafe {
        std::slice::from_raw_parts(
            view.as_ptr().offset(index as isize * view.strides()[0]),
            view.ncols(),
        )
    }
}

#[inline(always)]
pub(super) fn is_row_major(view: &ArrayView2<f32>) -> bool {
    view.ncols() == 1 || view.strides()[1] == 1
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
    let (whole, out) = (columns / width, &mut out[..columns.next_multiple_of(width) * depth]);
    out[whole * width * depth..].fill(0.0);
    if is_row_major(&block) {
        for step in 0..depth {
            let (row, out) = (line(&block, step), &mut out[step * width..]);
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
