//! A matmul in blocks that fit the caches, after Goto and van de Geijn.
//!
//! A task owns a block of the output. It packs a block of `b` for the second-level cache, and
//! sweeps a few rows of `a`, held in the first level, across it. A tile of `ROWS` rows and two
//! vectors stays in registers. Each value is summed in one order however the tasks are cut, so
//! the result does not depend on the number of threads.

use std::cell::RefCell;
use std::ops::Range;

use ndarray::s;
use rayon::prelude::*;

use super::factor::is_row_major;
use super::lanes::Lanes;
use super::{Matmul, Output, pack};
use crate::cpu::isa::{prefetch, vectorized};

/// Steps of the inner dimension in a block.
const DEPTH: usize = 256;
/// Values in a block of `b` for each lane of a vector: 256 kB with AVX2, and 512 kB with AVX-512,
/// whose processors have larger second-level caches.
const B_VALUES_PER_LANE: usize = 1 << 13;
/// Rows in a block of `a`; a multiple of every tile's.
const A_ROWS: usize = 48;
const MAX_TILE_COLUMNS: usize = 32;
const LINES_PER_TILE: usize = 12;

#[repr(C, align(64))]
struct Buffers {
    b: [f32; B_VALUES_PER_LANE * MAX_TILE_COLUMNS / 2],
    a: [f32; A_ROWS * DEPTH],
}

thread_local! {
    static BUFFERS: RefCell<Box<Buffers>> = RefCell::new(Box::new(Buffers { b: [0.0; _], a: [0.0; _] }));
}

/// # Safety
/// `V`'s instructions must be those of `matmul.isa`. `out` must be valid for the matmul's
/// shape, and initialized if it accumulates.
pub(super) unsafe fn run<V: Lanes, const ROWS: usize>(matmul: &Matmul, out: Output) {
    let (rows, inner) = matmul.a.dim();
    let columns = matmul.dim().1;
    let depth = inner.div_ceil(inner.div_ceil(DEPTH));
    let widest = B_VALUES_PER_LANE * V::WIDTH / depth.max(64) / MAX_TILE_COLUMNS * MAX_TILE_COLUMNS;
    let width = columns.div_ceil(columns.div_ceil(widest)).next_multiple_of(2 * V::WIDTH);
    let across = columns.div_ceil(width);
    // Cutting the rows makes several tasks pack the same `b`, so it is done only as far as it
    // takes to keep every thread equally busy.
    let threads = if matmul.parallel { rayon::current_num_threads() } else { 1 };
    let is_balanced =
        |down: &usize| (down * across).is_multiple_of(threads) || down * across >= 8 * threads;
    let height =
        rows.div_ceil((1..threads).find(is_balanced).unwrap_or(threads)).next_multiple_of(ROWS);

    let task = |index: usize| {
        let (row, column) = (index / across * height, index % across * width);
        let (rows, columns) = (row..rows.min(row + height), column..columns.min(column + width));
        BUFFERS.with_borrow_mut(|buffers| {
            // SAFETY: each index gives another block of the output, so no other task uses this one.
            // The caller guarantees that `V` suits `matmul.isa` and that `out` is valid.
            vectorized!(matmul.isa(), unsafe {
                block::<V, ROWS>(matmul, &out, rows, columns, depth, buffers)
            });
        });
    };
    match across * rows.div_ceil(height) {
        tasks if threads == 1 => (0..tasks).for_each(task),
        tasks => (0..tasks).into_par_iter().with_max_len(1).for_each(task),
    }
}

/// Computes these `rows` and `columns` of the output, `depth` steps of the inner dimension at a
/// time.
///
/// # Safety
/// The processor must have `V`'s instructions. `out` must be valid for the matmul's shape, and
/// initialized if it accumulates. Nothing else may use this block of it.
#[inline(always)]
unsafe fn block<V: Lanes, const ROWS: usize>(
    Matmul { a, b, scale, bias, gelu, .. }: &Matmul,
    out: &Output,
    rows: Range<usize>,
    columns: Range<usize>,
    depth: usize,
    buffers: &mut Buffers,
) {
    let tile_columns = 2 * V::WIDTH;
    let (a, b) = (a.values(), b.values());
    let a_in_rows = is_row_major(&a);
    for first_step in (0..a.ncols()).step_by(depth) {
        let steps = first_step..a.ncols().min(first_step + depth);
        // SAFETY: `panels` needs AVX, which every `V`'s instruction set includes.
        unsafe {
            pack::panels(b.slice(s![steps.clone(), columns.clone()]), tile_columns, &mut buffers.b)
        };
        for first_row in rows.clone().step_by(A_ROWS) {
            let end_row = rows.end.min(first_row + A_ROWS);
            // The next block of `a` arrives a little with each tile, while the arithmetic goes on.
            let mut upcoming = pack::Prefetcher::new(
                a.slice(s![end_row..rows.end.min(end_row + A_ROWS), steps.clone()]),
            );
            let a = a.slice(s![first_row..end_row, steps.clone()]);
            match a_in_rows {
                true => pack::rows(a, DEPTH, &mut buffers.a),
                // SAFETY: `panels` needs AVX, which every `V`'s instruction set includes.
                false => unsafe { pack::panels(a.t(), ROWS, &mut buffers.a) },
            }
            for row in (first_row..end_row).step_by(ROWS) {
                let a = buffers.a
                    [(row - first_row) * if a_in_rows { DEPTH } else { steps.len() }..]
                    .as_ptr();
                for column in columns.clone().step_by(tile_columns) {
                    upcoming.advance(LINES_PER_TILE);
                    let b = buffers.b[(column - columns.start) * steps.len()..].as_ptr();
                    let size = (ROWS.min(end_row - row), tile_columns.min(columns.end - column));
                    // SAFETY: the packed panels hold `steps` of a whole tile, and `size` keeps
                    // within the output and the bias.
                    unsafe {
                        let to = (out.start.add(row * out.stride + column), out.stride);
                        let addend = match bias {
                            _ if first_step > 0 || out.accumulates => {
                                Some((to.0.cast_const(), to.1))
                            }
                            Some(bias) => Some((bias.as_ptr().add(column), 0)),
                            None => None,
                        };
                        for line in 0..size.0 {
                            prefetch(to.0.add(line * to.1 + size.1 - 1));
                        }
                        let sums = match a_in_rows {
                            true => tile::<V, ROWS>(a, (DEPTH, 1), b, steps.len()),
                            false => tile::<V, ROWS>(a, (1, ROWS), b, steps.len()),
                        };
                        match size == (ROWS, tile_columns) {
                            true => store(sums, *scale, addend, to),
                            false => store_part(sums, *scale, addend, to, size),
                        }
                    }
                }
            }
            if let Some(gelu) = gelu.filter(|_| steps.end == b.nrows()) {
                // SAFETY: these rows of the block are complete, and the derivatives have its shape.
                unsafe { gelu.apply(out, first_row..end_row, columns.clone()) };
            }
        }
    }
}

/// The microkernel: `sums[row, column] = Σ a[row, step] × b[step, column]`, for `ROWS` rows and two
/// vectors of columns. `strides` are those of `a`'s rows and steps.
///
/// # Safety
/// `a` and `b` must hold `steps` of a whole tile.
#[inline(always)]
unsafe fn tile<V: Lanes, const ROWS: usize>(
    a: *const f32,
    strides: (usize, usize),
    b: *const f32,
    steps: usize,
) -> [[V; 2]; ROWS] {
    // SAFETY: the caller guarantees that `a` and `b` hold `steps` of a whole tile, and every offset
    // has a row below `ROWS` and a step below `steps`.
    unsafe {
        let mut sums = [[V::splat(0.0); 2]; ROWS];
        macro_rules! step {
            ($step:expr) => {{
                let b = b.add($step * 2 * V::WIDTH);
                let (left, right) = (V::load(b), V::load(b.add(V::WIDTH)));
                for (row, sums) in sums.iter_mut().enumerate() {
                    let a = V::splat(*a.add(row * strides.0 + $step * strides.1));
                    *sums = [a.mul_add(left, sums[0]), a.mul_add(right, sums[1])];
                }
            }};
        }
        for four in 0..steps / 4 {
            step!(4 * four);
            step!(4 * four + 1);
            step!(4 * four + 2);
            step!(4 * four + 3);
        }
        for last in steps / 4 * 4..steps {
            step!(last);
        }
        sums
    }
}

/// Writes `scale × sums + addend`. Each pointer comes with its stride between rows.
///
/// # Safety
/// `addend` and `to` must be valid for a whole tile.
#[inline(always)]
unsafe fn store<V: Lanes, const ROWS: usize>(
    sums: [[V; 2]; ROWS],
    scale: f32,
    addend: Option<(*const f32, usize)>,
    to: (*mut f32, usize),
) {
    static ZEROS: [f32; MAX_TILE_COLUMNS] = [0.0; _];
    let addend = addend.unwrap_or((ZEROS.as_ptr(), 0));
    for (row, sums) in sums.iter().enumerate() {
        for (half, sum) in sums.iter().enumerate() {
            // SAFETY: the caller guarantees that both pointers are valid for a whole tile, which is
            // `ROWS` rows of two vectors. `ZEROS` is as wide as any tile, and has a stride of 0.
            unsafe {
                let addend = V::load(addend.0.add(row * addend.1 + half * V::WIDTH));
                sum.mul_add(V::splat(scale), addend).store(to.0.add(row * to.1 + half * V::WIDTH));
            }
        }
    }
}

/// [`store`] for a tile at the edge, with the same rounding.
///
/// # Safety
/// Both pointers must be valid for `size` rows and columns.
#[inline(always)]
unsafe fn store_part<V: Lanes, const ROWS: usize>(
    sums: [[V; 2]; ROWS],
    scale: f32,
    addend: Option<(*const f32, usize)>,
    to: (*mut f32, usize),
    size: (usize, usize),
) {
    let mut whole = [[0.0_f32; MAX_TILE_COLUMNS]; ROWS];
    // SAFETY: `whole` has room for any tile. `addend` and `to` are used only within `size`, for
    // which the caller guarantees them.
    unsafe {
        store(sums, 1.0, None, (whole.as_mut_ptr().cast(), MAX_TILE_COLUMNS));
        for (row, sums) in whole.iter().enumerate().take(size.0) {
            for (column, sum) in sums.iter().enumerate().take(size.1) {
                let addend =
                    addend.map_or(0.0, |(start, stride)| *start.add(row * stride + column));
                to.0.add(row * to.1 + column).write(sum.mul_add(scale, addend));
            }
        }
    }
}
