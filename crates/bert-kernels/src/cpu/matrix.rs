//! A tensor's memory on the CPU.

use burn_backend::TensorMetadata;
use burn_backend::tensor::FloatTensor;
use burn_flex::Flex;
use burn_tensor::{Tensor, TensorData};
use ndarray::ArrayView2;
use rayon::prelude::*;

use super::isa::vectorized;
use super::math;
use crate::{Activations, Isa};

/// The rows in one piece of parallel work. Being fixed, it makes sums over rows independent of
/// the number of threads.
pub(crate) const ROWS_PER_TASK: usize = 32;

/// A piece of work that only fills or copies memory.
const VALUES_PER_TASK: usize = 1 << 14;

/// `vec![0.0; count]` would keep the other threads waiting.
pub(crate) fn zeros(count: usize) -> Vec<f32> {
    rayon::iter::repeat_n(0.0, count).with_min_len(VALUES_PER_TASK).collect()
}

/// A row-major `f32` tensor. Clones share the memory until one of them is written to.
#[derive(Clone)]
pub(crate) struct Matrix {
    tensor: FloatTensor<Flex>,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl From<Tensor<2>> for Matrix {
    /// Leaves autodiff behind.
    fn from(tensor: Tensor<2>) -> Self {
        let primitive = tensor.without_autodiff().try_into_primitive::<Flex>();
        Self::from_primitive(primitive.expect("the CPU's kernels are given CPU tensors"))
    }
}

impl From<Activations> for Matrix {
    fn from(activations: Activations) -> Self {
        activations.into_tensor().into()
    }
}

impl From<Matrix> for Tensor<2> {
    fn from(matrix: Matrix) -> Self {
        Self::from_primitive::<Flex>(matrix.tensor)
    }
}

impl From<Matrix> for Activations {
    fn from(matrix: Matrix) -> Self {
        Tensor::from(matrix).into()
    }
}

impl Matrix {
    pub(crate) fn new(values: Vec<f32>, columns: usize) -> Self {
        let shape = [values.len() / columns, columns];
        Self::from_primitive(FloatTensor::<Flex>::from_data(TensorData::new(values, shape)))
    }

    fn from_primitive(tensor: FloatTensor<Flex>) -> Self {
        let [rows, columns] = tensor.shape().dims();
        let is_dense =
            tensor.layout().contiguous_offsets() == Some((0, tensor.storage::<f32>().len()));
        let tensor =
            if is_dense { tensor } else { FloatTensor::<Flex>::from_data(tensor.into_data()) };
        Self { tensor, rows, columns }
    }

    /// With memory of its own. A clone would be copied by one thread when it is written to.
    pub(crate) fn copy(&self) -> Self {
        let values = self.values().par_iter().with_min_len(VALUES_PER_TASK).copied();
        Self::new(values.collect(), self.columns)
    }

    pub(crate) fn values(&self) -> &[f32] {
        self.tensor.storage()
    }

    pub(crate) fn values_mut(&mut self) -> &mut [f32] {
        self.tensor.storage_mut()
    }

    pub(crate) fn view(&self) -> ArrayView2<'_, f32> {
        ArrayView2::from_shape((self.rows, self.columns), self.values())
            .expect("the tensor is dense")
    }

    /// `sums[c] = Σ values[r, c]` over the rows `r`.
    pub(crate) fn column_sums(&self, isa: Isa) -> Vec<f32> {
        let width = self.columns;
        let sums = self.values().par_chunks(ROWS_PER_TASK * width).map(|rows| {
            let mut sums = vec![0.0; width];
            vectorized!(
                isa,
                for row in rows.chunks_exact(width) {
                    math::add(&mut sums, row);
                }
            );
            sums
        });
        sum_in_order(sums.collect())
    }
}

/// Adds up the tasks' partial sums, in an order that does not depend on who finished first.
pub(crate) fn sum_in_order(parts: Vec<Vec<f32>>) -> Vec<f32> {
    let add = |mut sum: Vec<f32>, part: Vec<f32>| {
        math::add(&mut sum, &part);
        sum
    };
    parts.into_iter().reduce(add).unwrap_or_default()
}
