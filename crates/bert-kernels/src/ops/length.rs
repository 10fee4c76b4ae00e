//! The length of a gradient, for clipping and for Muon.

use burn::tensor::Tensor;
use rayon::prelude::*;

use crate::cpu::isa::vectorized;
use crate::cpu::{Matrix, math};
use crate::{Isa, Kernels, tensor};

const VALUES_PER_TASK: usize = 1 << 14;

impl Kernels {
    /// The root of the sum of all their squares, as `[1, 1]`.
    pub fn length(self, tensors: &[&Tensor<2>]) -> Tensor<2> {
        match self {
            Self::Plain => {
                let sums = tensors.iter().map(|&x| x.clone().square().sum());
                sums.reduce(|a, b| a + b).expect("there is a tensor").sqrt().reshape([1, 1])
            }
            #[cfg(feature = "_gpu")]
            Self::Gpu => crate::gpu::length::length(tensors),
            Self::Cpu(isa) => {
                let sum: f64 = tensors.iter().map(|x| sum_of_squares(isa, x)).sum();
                tensor(vec![sum.sqrt() as f32], [1, 1], &tensors[0].device())
            }
        }
    }
}

fn sum_of_squares(isa: Isa, x: &Tensor<2>) -> f64 {
    let x = Matrix::from_tensor(x.clone());
    let parts =
        x.values().par_chunks(VALUES_PER_TASK).map(|part| vectorized!(isa, math::dot(part, part)));
    parts.map(f64::from).collect::<Vec<_>>().iter().sum()
}
