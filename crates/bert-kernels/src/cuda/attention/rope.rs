//! RoPE, in place: `kernels/rope.cu`.

use std::ops::Range;

use crate::Rope;
use crate::cuda::launch::{Grid, Kernel, arguments, c_type, vector_size};
use crate::cuda::{Cuda, Matrix};

pub(super) const FORWARDS: f32 = 1.0;
pub(super) const BACKWARDS: f32 = -1.0;
/// Thirds of `qkv`.
pub(super) const QUERIES_AND_KEYS: Range<usize> = 0..2;
pub(super) const KEYS: Range<usize> = 1..2;

/// Turns these thirds of `qkv`, `[T, 3H]`, or of its gradient.
pub(super) fn rotate(cuda: &Cuda, qkv: &Matrix, thirds: Range<usize>, rope: &Rope, direction: f32) {
    let table = Matrix::from(rope.table.clone());
    let width = qkv.columns / 3;
    let (first, count) = (thirds.start * width, thirds.len() * width);
    let half = table.columns / 2;
    let vector = vector_size(half);
    let defines = format!("T={} VEC={vector}", c_type(qkv.dtype));
    let positions = rope.positions.prepared::<Matrix>();
    cuda.launch(
        Kernel { file: "rope.cu", name: "rotate", defines },
        Grid::of_vectors(qkv.rows * count / 2 / vector),
        arguments![qkv, &table, positions, qkv.rows, width, first, count, half, direction],
    );
}
