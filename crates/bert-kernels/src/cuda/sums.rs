//! Sums over rows into the gradients of vectors: `kernels/sums.cu`.

use burn_tensor::DType;

use super::launch::{Argument, Grid, Kernel, WARP, arguments, c_type, vector_size};
use super::storage::Gradient;
use super::{Cuda, Matrix};
use crate::Weight;

const ROW_LANES: usize = 16;

/// How a kernel that sums over rows shares them out.
#[derive(Clone, Copy)]
pub(super) struct RowBlocks {
    pub(super) count: usize,
    pub(super) rows_each: usize,
}

impl RowBlocks {
    /// Enough blocks to fill a card, and no more, since each writes a row of partial sums.
    pub(super) fn new(rows: usize, width: usize) -> Self {
        const THREADS_WANTED: usize = 128 << 10;
        let most = (THREADS_WANTED * vector_size(width) / width).clamp(1, 512);
        let rows_each = rows.div_ceil(most).max(4);
        Self { count: rows.div_ceil(rows_each), rows_each }
    }
}

fn kernel(name: &'static str, dtype: DType, vector: usize) -> Kernel {
    Kernel { file: "sums.cu", name, defines: format!("T={} VEC={vector}", c_type(dtype)) }
}

impl Cuda {
    /// Adds the column sums of `x` to a bias's gradient, leaving out any columns beyond the bias.
    pub(super) fn sum_rows_into(&self, x: &Matrix, bias: &Weight) {
        let blocks = RowBlocks::new(x.rows, x.columns);
        let partial_sums = self.card.empty([blocks.count, x.columns], DType::F32);
        self.launch(
            kernel("sum_rows", x.dtype, vector_size(x.columns)),
            Grid::across_rows(blocks.count, x.columns),
            arguments![x, &partial_sums, x.rows, blocks.rows_each, x.columns],
        );
        self.finish_sums(&partial_sums, &[Some(bias)]);
    }

    /// Adds up `partial_sums`, which has as many rows for each of up to three vectors of one
    /// width, into their gradients. The sums of a vector that the layer lacks are not read.
    pub(super) fn finish_sums(&self, partial_sums: &Matrix, vectors: &[Option<&Weight>]) {
        let [first, second, third] = [0, 1, 2].map(|index| match vectors.get(index) {
            Some(Some(vector)) => {
                let gradient = Gradient::of(vector, vector.shape);
                Argument::structure(Some(&gradient.matrix), &[gradient.accumulates.into()])
            }
            _ => Argument::structure(None, &[]),
        });
        let rows = partial_sums.rows / vectors.len();
        let width = vectors[0].expect("there is a first").shape[1];
        self.launch(
            // This kernel uses neither macro, so it takes those that are compiled anyway.
            kernel("finish_sums", self.precision, 8),
            Grid { blocks: [width.div_ceil(WARP), vectors.len()], threads: [WARP, ROW_LANES] },
            arguments![partial_sums, first, second, third, rows, partial_sums.columns, width],
        );
    }
}
