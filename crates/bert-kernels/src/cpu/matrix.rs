//! A tensor's memory on the CPU.

use burn::backend::tensor::FloatTensor;
use burn::backend::{Flex, TensorMetadata};
use burn::tensor::{Tensor, TensorData};
use ndarray::ArrayView2;

use crate::Activations;

/// The rows in one piece of parallel work. Being fixed, it makes sums over rows independent of
/// the number of threads.
pub(crate) const ROWS_PER_TASK: usize = 32;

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
}

/// Adds up the tasks' partial sums, in an order that does not depend on who finished first.
pub(crate) fn sum_in_order(parts: Vec<Vec<f32>>) -> Vec<f32> {
    let add = |mut sum: Vec<f32>, part: Vec<f32>| {
        super::math::add(&mut sum, &part);
        sum
    };
    parts.into_iter().reduce(add).unwrap_or_default()
}
