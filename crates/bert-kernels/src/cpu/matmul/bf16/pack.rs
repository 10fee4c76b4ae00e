//! A factor as squares of bf16, with zeros beyond its edges, in the order in which a tile reads them.

use ndarray::ArrayView2;
use rayon::prelude::*;

use super::square::{SIDE, Square, Values, end_streaming};
use crate::Isa;
use crate::cpu::isa::vectorized;
use crate::cpu::math;
use crate::cpu::matmul::{Role, line};

/// With fewer, handing a task to a thread costs more than the task.
const MIN_TASK_SQUARES: usize = 16;
/// A smaller matrix is still in the second-level cache when it is multiplied.
const MIN_STREAMED_SQUARES: usize = 1024;

/// A matrix, rounded and ordered for one [`Role`].
pub(crate) struct Packed {
    /// For each panel of 32 lines, its squares along the inner dimension.
    squares: Vec<Square>,
    pub(super) role: Role,
    pub(super) lines: usize,
    pub(super) steps: usize,
}

impl Packed {
    /// The factor's rows and columns.
    pub(crate) fn dim(&self) -> (usize, usize) {
        if self.role.is_left() { (self.lines, self.steps) } else { (self.steps, self.lines) }
    }

    /// The squares of the panel that holds `line`.
    #[inline(always)]
    pub(super) fn panel(&self, line: usize) -> &[Square] {
        let length = self.steps.div_ceil(SIDE);
        &self.squares[line / SIDE * length..][..length]
    }
}

/// Whether a matrix's rows are the lines of the factor, and not its steps.
fn rows_are_lines(role: Role) -> bool {
    matches!(role, Role::Left | Role::RightTransposed)
}

/// Takes a matrix a square at a time, from any thread, and packs it for each of some roles.
pub(super) struct Packer<const N: usize> {
    isa: Isa,
    rows: usize,
    columns: usize,
    all: [Packed; N],
    starts: [*mut Square; N],
    streams: bool,
    /// If they are wanted, each square's sums over its rows.
    sums: Vec<[f32; SIDE]>,
    sums_start: *mut [f32; SIDE],
}

// SAFETY: the threads that share it put different squares.
unsafe impl<const N: usize> Sync for Packer<N> {}

impl<const N: usize> Packer<N> {
    pub(super) fn new(
        isa: Isa,
        (rows, columns): (usize, usize),
        roles: [Role; N],
        with_sums: bool,
    ) -> Self {
        let count = rows.div_ceil(SIDE) * columns.div_ceil(SIDE);
        let mut all = roles.map(|role| {
            let (lines, steps) =
                if rows_are_lines(role) { (rows, columns) } else { (columns, rows) };
            Packed { squares: Vec::with_capacity(count), role, lines, steps }
        });
        let mut sums = vec![[0.0; SIDE]; if with_sums { count } else { 0 }];
        Self {
            isa,
            rows,
            columns,
            starts: all.each_mut().map(|packed| packed.squares.as_mut_ptr()),
            streams: count >= MIN_STREAMED_SQUARES,
            all,
            sums_start: sums.as_mut_ptr(),
            sums,
        }
    }

    /// Rounds the `values` that start at this row and column, and stores them.
    ///
    /// # Safety
    /// No other thread may put the same square, and this one must call [`end_streaming`] afterwards.
    #[inline(always)]
    pub(super) unsafe fn put(&self, row: usize, column: usize, values: &mut Values) {
        let (height, width) = (SIDE.min(self.rows - row), SIDE.min(self.columns - column));
        if (height, width) != (SIDE, SIDE) {
            for (index, row) in values.0.iter_mut().enumerate() {
                row[if index < height { width } else { 0 }..].fill(0.0);
            }
        }
        let by_rows = row / SIDE * self.columns.div_ceil(SIDE) + column / SIDE;
        let by_columns = column / SIDE * self.rows.div_ceil(SIDE) + row / SIDE;
        if !self.sums.is_empty() {
            let mut sums = [0.0; SIDE];
            for row in &values.0 {
                math::add(&mut sums, row);
            }
            // SAFETY: there is a place for each square, and this one is the caller's.
            unsafe { self.sums_start.add(by_rows).write(sums) };
        }
        values.round();
        for (packed, start) in self.all.iter().zip(self.starts) {
            let (at, square) = match packed.role {
                Role::Left => (by_rows, values.pair_columns()),
                Role::RightTransposed => (by_rows, values.pair_columns().transposed(self.isa)),
                Role::LeftTransposed | Role::Right => (by_columns, values.pair_rows()),
            };
            // SAFETY: there is room for each square, and this one is the caller's.
            unsafe {
                if self.streams {
                    square.stream(start.add(at))
                } else {
                    start.add(at).write(square)
                }
            }
        }
    }

    /// The matrix in each role and, if they were wanted, the sums of its columns before rounding.
    ///
    /// # Safety
    /// Every square must have been put.
    pub(super) unsafe fn finish(self) -> ([Packed; N], Vec<f32>) {
        let Self { rows, columns, mut all, sums, .. } = self;
        let across = columns.div_ceil(SIDE);
        for packed in &mut all {
            // SAFETY: the caller guarantees that they are all written.
            unsafe { packed.squares.set_len(rows.div_ceil(SIDE) * across) };
        }
        let mut total = vec![0.0; if sums.is_empty() { 0 } else { columns }];
        for band in sums.chunks_exact(across) {
            math::add(&mut total, band.as_flattened());
        }
        (all, total)
    }
}

/// Packs a row-major `matrix` for each of the roles and, if `with_sums`, sums its columns. It is read
/// once.
pub(crate) fn pack<const N: usize>(
    isa: Isa,
    matrix: ArrayView2<f32>,
    roles: [Role; N],
    with_sums: bool,
    parallel: bool,
) -> ([Packed; N], Vec<f32>) {
    let packer = Packer::new(isa, matrix.dim(), roles, with_sums);
    // SAFETY: each band is packed by one task.
    let task = |band| vectorized!(isa, unsafe { pack_band(&matrix, band * SIDE, &packer) });
    let bands = 0..matrix.nrows().div_ceil(SIDE);
    if parallel {
        let least = MIN_TASK_SQUARES.div_ceil(matrix.ncols().div_ceil(SIDE));
        bands.into_par_iter().with_min_len(least).for_each(task);
    } else {
        bands.for_each(task);
    }
    // SAFETY: the bands cover the matrix.
    unsafe { packer.finish() }
}

/// # Safety
/// No other thread may pack the 32 rows from `first_row` on.
#[inline(always)]
unsafe fn pack_band<const N: usize>(
    matrix: &ArrayView2<f32>,
    first_row: usize,
    packer: &Packer<N>,
) {
    let rows = first_row..matrix.nrows().min(first_row + SIDE);
    let mut values = Values::ZEROS;
    for column in (0..matrix.ncols()).step_by(SIDE) {
        for (row, values) in rows.clone().zip(&mut values.0) {
            let rest = &line(matrix, row)[column..];
            match rest.first_chunk() {
                Some(whole) => *values = *whole,
                None => values[..rest.len()].copy_from_slice(rest),
            }
        }
        // SAFETY: the caller guarantees the band.
        unsafe { packer.put(first_row, column, &mut values) };
    }
    end_streaming();
}
