//! RoPE for attention in bins, in place: `kernels/rope.cu`.

use crate::Rope;
use crate::cuda::launch::{Grid, Kernel, WARP, arguments, c_type, vector_size};
use crate::cuda::{Cuda, Matrix};

pub(super) const FORWARDS: f32 = 1.0;
pub(super) const BACKWARDS: f32 = -1.0;
const MAX_THREADS: usize = 128;

/// Turns Q and K in `qkv`, `[T, 3H]`, or their gradients.
pub(super) fn rotate(cuda: &Cuda, qkv: &Matrix, rope: &Rope, direction: f32) {
    let table = Matrix::from(rope.table.clone());
    let width = qkv.columns / 3;
    let half = table.columns / 2;
    let vector = vector_size(half);
    let vectors = width / vector;
    let threads = vectors.next_multiple_of(WARP).min(MAX_THREADS);
    let defines = format!("T={} VEC={vector}", c_type(qkv.dtype));
    cuda.launch(
        Kernel { file: "rope.cu", name: "rotate", defines },
        Grid::new([qkv.rows, vectors.div_ceil(threads)], threads),
        arguments![qkv, &table, rope.positions.prepared::<Matrix>(), width, half, direction],
    );
}
