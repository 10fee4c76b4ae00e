//! Sums over rows into the gradients of vectors: `kernels/sums.cu`.

use burn_tensor::DType;

use super::launch::{Argument, Grid, Kernel, WARP, arguments, c_type, vector_size};
use super::storage::Gradient;
use super::{Cuda, Matrix};
use crate::Weight;

const ROW_LANES: usize = 16;
/// The vectors of one launch, whose descriptions must fit into 4 KiB of parameters.
const MAX_SUMS: usize = 100;
/// The size of the kernel's `VectorSum`.
const SUM_WORDS: usize = 10;

/// The column sums of an f32 matrix go to `gradient`, which may have fewer values than it has columns.
pub(super) struct VectorSum {
    pub(super) partial_sums: Matrix,
    pub(super) gradient: Gradient,
}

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
    Kernel {
        file: "sums.cu",
        name,
        defines: format!("T={} VEC={vector} MAX_SUMS={MAX_SUMS}", c_type(dtype)),
    }
}

impl Cuda {
    /// Adds the column sums of `x` to a bias's gradient, leaving out any columns beyond the bias.
    pub(super) fn sum_rows_into(&self, x: &Matrix, bias: &Weight) {
        self.add_vector_gradients([(bias, self.partial_sums(x))]);
    }

    /// A few rows in f32 that have the column sums of `x`.
    pub(super) fn partial_sums(&self, x: &Matrix) -> Matrix {
        let blocks = RowBlocks::new(x.rows, x.columns);
        let partial_sums = self.card.empty([blocks.count, x.columns], DType::F32);
        self.launch(
            kernel("sum_rows", x.dtype, vector_size(x.columns)),
            Grid::across_rows(blocks.count, x.columns),
            arguments![x, &partial_sums, x.rows, blocks.rows_each, x.columns],
        );
        partial_sums
    }

    pub(super) fn finish_sums(&self, sums: &[VectorSum]) {
        for sums in sums.chunks(MAX_SUMS) {
            let mut blocks = 0;
            let described = sums.iter().map(|VectorSum { partial_sums, gradient }| {
                let [rows, stride] = partial_sums.shape();
                let (width, first_block) = (gradient.matrix.size(), blocks);
                blocks += width.div_ceil(WARP);
                Argument::structure(arguments![
                    partial_sums,
                    &gradient.matrix,
                    rows,
                    stride,
                    width,
                    gradient.accumulates,
                    first_block
                ])
            });
            let described = Argument::structure(described).padded(MAX_SUMS * SUM_WORDS);
            self.launch(
                // This kernel uses neither T nor VEC, so it takes those that are compiled anyway.
                kernel("finish_sums", self.precision, 8),
                Grid { blocks: [blocks, 1], threads: [WARP, ROW_LANES] },
                arguments![described, sums.len()],
            );
        }
    }
}
