//! Sums over rows. Each has two levels and no atomics, so its order is fixed.

use burn_tensor::Tensor;
use cubecl::prelude::*;

use super::launch::{Grid, floats, launch, upload_ints};
use super::record;
use crate::Indices;

/// The most rows that one thread adds up on the first level.
pub(super) const PIECE: usize = 64;

/// `y[n] = table[rows[n]]`, from `[height, W]` to `[rows.len(), W]`, as PyTorch's `index_select`.
/// The backward pass is `dtable[rows[n]] += dy[n]`.
pub(super) fn pick(table: Tensor<2>, rows: &Indices) -> Tensor<2> {
    record([table], |[table]| {
        let height = table.dims()[0];
        let rows = rows.clone();
        rows.assert_below(height);
        let picked = table.clone().select(0, rows.tensor(&table.device()));
        (picked, Box::new(move |dy| [index_add(&dy, &rows, height)]))
    })
}

/// `[height, W]`: for each row number, the sum of the rows of `x` that have it.
fn index_add(x: &Tensor<2>, rows: &[u32], height: usize) -> Tensor<2> {
    let mut order = Vec::from_iter(0..rows.len() as u32);
    order.sort_by_key(|&at| rows[at as usize]);
    let runs = order.chunk_by(|&a, &b| rows[a as usize] == rows[b as usize]);
    let (mut sizes, mut pieces) = (Vec::new(), vec![0; height]);
    for piece in runs.flat_map(|run| run.chunks(PIECE)) {
        sizes.push(piece.len() as u32);
        pieces[rows[piece[0] as usize] as usize] += 1;
    }
    let partial = sum_groups(x, &order, &sizes);
    sum_groups(&partial, &Vec::from_iter(0..sizes.len() as u32), &pieces)
}

/// Takes the rows of `x` in `order`, and sums runs of these `sizes`.
fn sum_groups(x: &Tensor<2>, order: &[u32], sizes: &[u32]) -> Tensor<2> {
    let starts = [0].iter().chain(sizes).scan(0, |end, size| {
        *end += size;
        Some(*end)
    });
    let width = x.dims()[1];
    let device = x.device();
    let size = sizes.len() * width;
    let [sums] = launch(
        Grid::Elements(size),
        [floats(x), upload_ints(order, &device), upload_ints(&Vec::from_iter(starts), &device)],
        [[sizes.len(), width]],
        move |on, count, dim, [x, order, starts], [sums]| {
            add_groups::launch(on, count, dim, x, order, starts, sums, size, width);
        },
    );
    sums
}

/// `sums[group] = Σ x[order[i]]` for `i` in `starts[group]..starts[group + 1]`. `x` is
/// `[rows, width]`, `starts` is `[groups + 1]`, and `sums` is `[groups, width]`.
#[cube(launch)]
fn add_groups(
    x: &[f32],
    order: &[u32],
    starts: &[u32],
    sums: &mut [f32],
    size: usize,
    width: usize,
) {
    if ABSOLUTE_POS < size {
        let group = ABSOLUTE_POS / width;
        let column = ABSOLUTE_POS % width;
        let mut sum = 0.0f32;
        for at in starts[group]..starts[group + 1] {
            sum += x[order[at as usize] as usize * width + column];
        }
        sums[ABSOLUTE_POS] = sum;
    }
}

/// The sum of the rows of `x`, from `[rows, W]` to `[1, W]`.
pub(super) fn column_sums(x: &Tensor<2>) -> Tensor<2> {
    sum_all(&sum_pieces(x, PIECE))
}

/// Adds up partial sums in one launch, from `[pieces, W]` to `[1, W]`.
pub(super) fn sum_all(partial: &Tensor<2>) -> Tensor<2> {
    match partial.dims()[0] {
        1 => partial.clone(),
        rows => sum_pieces(partial, rows),
    }
}

fn sum_pieces(x: &Tensor<2>, piece: usize) -> Tensor<2> {
    let [rows, width] = x.dims();
    let pieces = rows.div_ceil(piece);
    let [sums] = launch(
        Grid::Elements(pieces * width),
        [floats(x)],
        [[pieces, width]],
        move |on, count, dim, [x], [sums]| {
            add_pieces::launch(on, count, dim, x, sums, rows, width, piece);
        },
    );
    sums
}

/// `sums[p] = Σ x[row]` over the `piece` rows from `p × piece` on. `x` is `[rows, width]`, and
/// `sums` is `[⌈rows / piece⌉, width]`.
#[cube(launch)]
fn add_pieces(x: &[f32], sums: &mut [f32], rows: usize, width: usize, piece: usize) {
    let first = ABSOLUTE_POS / width * piece;
    if first < rows {
        let mut sum = 0.0f32;
        for row in first..clamp_max(first + piece, rows) {
            sum += x[row * width + ABSOLUTE_POS % width];
        }
        sums[ABSOLUTE_POS] = sum;
    }
}
