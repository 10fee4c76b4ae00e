//! A matmul of bf16 factors with f32 sums.
//!
//! Both factors are packed whole, so that a weight can be packed once for all its products. A task
//! owns a block of the output. Its part of `b` stays in the second-level cache while the panels of
//! `a` pass by. Each value is summed in one order however the tasks are cut.

mod pack;
mod sinks;
pub(crate) mod square;
mod tile;

use std::ops::Range;

use rayon::prelude::*;

pub(crate) use self::pack::Packed;
pub(super) use self::pack::pack;
use self::square::{SIDE, Square, Values, end_streaming};
use self::tile::{ROWS, Tile};
use crate::Isa;
use crate::cpu::isa::{prefetch, vectorized};

/// Squares along the inner dimension in a block.
const DEPTH: usize = 32;
/// Squares in a block of `b`, which makes 512 kB.
const B_SQUARES: usize = 256;
/// So many squares of each factor stay in the first-level cache for the four tiles that read them.
const TILE_DEPTH: usize = 8;
/// With several, a thread that is held up leaves its share to the others.
const TASKS_PER_THREAD: usize = 8;
const LINE_BYTES: usize = 64;

/// Takes a product's squares as they are finished, while they are in the first-level cache.
trait Sink: Sync {
    /// Whether it can add up the parts of a long inner dimension.
    const TAKES_PARTS: bool = false;

    /// Asks for the memory that 8 rows of a square will need.
    #[inline(always)]
    fn expect(&self, _row: usize, _column: usize) {}

    /// Beyond the output's edges, `sums` may hold anything.
    ///
    /// # Safety
    /// A square's parts must come from one thread and in order, and [`end_streaming`] must follow.
    unsafe fn take(&self, row: usize, column: usize, sums: &mut Values, part: Part);
}

#[derive(Clone, Copy)]
struct Part {
    is_first: bool,
    is_last: bool,
}

/// Hands `sink` every square of `a × b`.
fn multiply<S: Sink>(isa: Isa, [a, b]: [&Packed; 2], parallel: bool, sink: &S) {
    assert!(a.role.is_left() && !b.role.is_left() && a.steps == b.steps);
    let even_parts = |total: usize, most: usize| total.div_ceil(total.div_ceil(most.max(1)));
    let depth = even_parts(a.steps.div_ceil(SIDE), if S::TAKES_PARTS { DEPTH } else { usize::MAX });
    let width = SIDE * even_parts(b.lines.div_ceil(SIDE), B_SQUARES / depth);
    let across = b.lines.div_ceil(width);
    let threads = if parallel { rayon::current_num_threads() } else { 1 };
    let down = if threads == 1 { 1 } else { (TASKS_PER_THREAD * threads).div_ceil(across) };
    let height = a.lines.div_ceil(down).next_multiple_of(SIDE);
    let down = a.lines.div_ceil(height);

    let task = |index: usize| {
        let (row, column) = (index % down * height, index / down * width);
        let (rows, columns) = (row..a.lines.min(row + height), column..b.lines.min(column + width));
        // SAFETY: each index gives another block of the output.
        vectorized!(isa, unsafe { block(isa, [a, b], rows, columns, depth, sink) });
    };
    match across * down {
        tasks if threads == 1 => (0..tasks).for_each(task),
        tasks => (0..tasks).into_par_iter().with_max_len(1).for_each(task),
    }
}

/// Computes these `rows` and `columns` of the output, `depth` squares of the inner dimension at a
/// time.
///
/// # Safety
/// No other thread may compute a part of this block.
#[inline(always)]
unsafe fn block(
    isa: Isa,
    [a, b]: [&Packed; 2],
    rows: Range<usize>,
    columns: Range<usize>,
    depth: usize,
    sink: &impl Sink,
) {
    let length = a.steps.div_ceil(SIDE);
    let mut sums = Values::ZEROS;
    for first in (0..length).step_by(depth) {
        let squares = first..length.min(first + depth);
        let part = Part { is_first: first == 0, is_last: squares.end == length };
        let tiles = SIDE / ROWS * columns.len().div_ceil(SIDE) * squares.len().div_ceil(TILE_DEPTH);
        let lines_per_tile = (squares.len() * size_of::<Square>() / LINE_BYTES).div_ceil(tiles);
        for row in rows.clone().step_by(SIDE) {
            let left = &a.panel(row)[squares.clone()];
            // The next panel of `a` arrives a little with each tile, while the arithmetic goes on.
            let mut upcoming = left.as_ptr().wrapping_add(length).cast::<[u8; LINE_BYTES]>();
            for column in columns.clone().step_by(SIDE) {
                let right = &b.panel(column)[squares.clone()];
                let turns = left.chunks(TILE_DEPTH).zip(right.chunks(TILE_DEPTH)).enumerate();
                for (turn, (left, right)) in turns {
                    let first_rows = (0..rows.end - row).step_by(ROWS);
                    for (first_row, sums) in first_rows.zip(sums.0.as_chunks_mut().0) {
                        if turn == 0 {
                            sink.expect(row + first_row, column);
                        }
                        for _ in 0..lines_per_tile {
                            prefetch(upcoming);
                            upcoming = upcoming.wrapping_add(1);
                        }
                        Tile { a: left, first_row, b: right, accumulates: turn > 0 }
                            .run(isa, a.role, sums);
                    }
                }
                // SAFETY: the square is in this thread's block, and its parts come in order.
                unsafe { sink.take(row, column, &mut sums, part) };
            }
        }
    }
    end_streaming();
}
