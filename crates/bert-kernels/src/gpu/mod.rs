//! The operations for a GPU, in CubeCL. Matrix products are burn's.
//!
//! A kernel's type `F` is that of the activations. Its arithmetic and its sums are in f32.

pub(crate) mod adamw;
pub(crate) mod attention;
pub(crate) mod bins;
pub(crate) mod decoder;
pub(crate) mod dropout;
mod launch;
pub(crate) mod length;
pub(crate) mod linear;
pub(crate) mod norm;
#[cfg(feature = "cuda")]
pub(crate) mod nvrtc;
pub(crate) mod product;
pub(crate) mod rows;
mod team;

use burn::backend::tensor::FloatTensor;
use burn::tensor::Tensor;
use burn_cubecl::Cube;

use crate::record::Value;

type Backward<const N: usize> = crate::record::Backward<Tensor<2>, N>;

impl Value for Tensor<2> {
    type Backend = Cube;

    fn from_primitive(primitive: FloatTensor<Cube>) -> Self {
        Tensor::from_primitive::<Cube>(primitive)
    }

    fn into_primitive(self) -> FloatTensor<Cube> {
        launch::floats(&self)
    }
}

/// At most an eighth more, so that few sizes occur and autotuning comes to an end.
pub(crate) fn rounded(count: usize) -> usize {
    count.next_multiple_of((count.next_power_of_two() / 16).max(16))
}

#[cfg(test)]
mod tests {
    #[test]
    fn rounding_leaves_few_sizes_and_wastes_little() {
        let mut sizes = Vec::from_iter((4097..=8192).map(super::rounded));
        assert!(sizes.iter().zip(4097..).all(|(&size, n)| size >= n && size <= n + n / 8));
        sizes.dedup();
        assert_eq!(sizes.len(), 8);
    }
}
