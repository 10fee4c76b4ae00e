//! The operations of a BERT training step. Where it pays, one is fused for the CPU and for a GPU,
//! with a hand-written backward pass. A twin in plain burn operations checks both.
//!
//! An operation's output has the precision of its activations. Weights and their gradients are
//! f32, and so is the arithmetic of norms, softmax and the loss.
//!
//! Every tensor has two dimensions; a vector is one row. Dimension names: `T` tokens, `H` hidden
//! size, `V` vocabulary, `N` targets.
//!
//! This crate is internal to bertsmith.
//!
//! ```
//! use bert_kernels::{Kernels, tensor, values};
//!
//! let device = burn::tensor::Device::flex();
//! for kernels in [Kernels::for_device(&device), Kernels::Plain] {
//!     let row = |numbers: &[f32]| tensor(numbers.into(), [1, numbers.len()], &device);
//!     let (x, weight, bias) = (row(&[1.0, 2.0]), row(&[3.0, 4.0]), row(&[0.5]));
//!     assert_eq!(values(&kernels.linear(x, weight, bias)), [11.5]);
//! }
//! ```

mod cpu;
mod dropout;
#[cfg(feature = "_gpu")]
mod gpu;
mod indices;
mod ops;
mod record;

use burn::tensor::{Device, Tensor, TensorData};

pub use crate::cpu::isa::Isa;
pub use crate::cpu::memory;
pub use crate::dropout::Dropout;
#[cfg(feature = "cuda")]
pub use crate::gpu::nvrtc::missing_for_cuda;
pub use crate::indices::Indices;
pub use crate::ops::adamw::{AdamW, Moments};
pub use crate::ops::attention::Units;
pub use crate::ops::decoder::{NO_LABEL, Score};
pub use crate::ops::muon::Muon;
pub use crate::ops::norm::Norm;

/// Which implementation runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernels {
    /// Ours. The tensors must be on the CPU.
    Cpu(Isa),
    /// Ours. The tensors must be on a GPU.
    #[cfg(feature = "_gpu")]
    Gpu,
    /// Plain burn operations, on any device.
    Plain,
}

impl Kernels {
    /// The fastest for `device`.
    pub fn for_device(device: &Device) -> Self {
        match device.clone().without_autodiff() == Device::flex() {
            #[cfg(feature = "_gpu")]
            false => Self::Gpu,
            _ => Self::Cpu(Isa::best()),
        }
    }

    /// How many tokens or targets to compute for `count` real ones. The rest are filler: tokens
    /// outside every unit, and targets with [`NO_LABEL`].
    pub fn rounded(self, count: usize) -> usize {
        match self {
            #[cfg(feature = "_gpu")]
            Self::Gpu => gpu::rounded(count),
            _ => count,
        }
    }
}

/// A tensor from values in row-major order.
pub fn tensor(values: Vec<f32>, shape: [usize; 2], device: &Device) -> Tensor<2> {
    Tensor::from_data(TensorData::new(values, shape), device)
}

/// A tensor's values in row-major order. This waits for the device.
pub fn values(tensor: &Tensor<2>) -> Vec<f32> {
    tensor.to_data().try_into_vec_as().expect("a float tensor converts to f32")
}

/// Changes a tensor's values: on the CPU in place, unless a clone is alive.
pub fn edit_values(own: Tensor<2>, edit: impl FnOnce(&mut [f32])) -> Tensor<2> {
    if own.device() != Device::flex() {
        let mut copy = values(&own);
        edit(&mut copy);
        return tensor(copy, own.dims(), &own.device());
    }
    let mut matrix = cpu::Matrix::from_tensor(own);
    edit(matrix.values_mut());
    matrix.into_tensor()
}
