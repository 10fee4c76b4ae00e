//! What the fused operations are made of.

pub(crate) mod isa;
pub(crate) mod math;
pub(crate) mod matmul;
mod matrix;
pub mod memory;

pub(crate) use matrix::{Matrix, ROWS_PER_TASK, sum_in_order};

pub(crate) type Backward<const N: usize> = crate::record::Backward<Matrix, N>;
