//! The operations of an encoder's training step, behind one interface, [`Backend`].
//!
//! The interface's default methods are the twins: plain burn operations that define each result.
//! [`Plain`] runs them as they are. [`Cpu`] and the GPU backends override them with fused kernels
//! that have hand-written backward passes. [`CpuInference`] has only the forward ones.
//!
//! Activations are burn tensors of two dimensions, and burn's autodiff carries their gradients.
//! Weights lie side by side in a [`Flat`] buffer, and an operation adds their gradients straight
//! into another, [`Gradients`].
//!
//! Dimension names: `T` tokens, `H` hidden size, `V` vocabulary, `N` targets.
//!
//! This crate is internal to bertsmith.
//!
//! ```
//! use bert_kernels::{Activation, Backend, Cpu, Layout, Linear, Plain};
//!
//! for backend in [&Cpu::best() as &dyn Backend, &Plain::f32()] {
//!     let weights = backend.allocate_weights(Layout::new([vec![[1, 2]], vec![[1, 1]]]));
//!     weights.write(0, &[3.0, 4.0]);
//!     weights.write(1, &[0.5]);
//!     let layer = Linear::new(weights.weight(0..1, None), weights.weight(1..2, None));
//!     let x = backend.upload(vec![1.0, 2.0], [1, 2]);
//!     let y = backend.linear(x.into(), &layer, Activation::Identity);
//!     assert_eq!(backend.values(y.exact()), [11.5]);
//! }
//! ```

mod autodiff;
mod backend;
#[cfg_attr(not(feature = "_gpu"), allow(dead_code, reason = "only a GPU fills the bins"))]
mod bins;
pub mod check;
mod collectives;
mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod disk_cache;
mod dropout;
mod failure;
mod flat;
mod indices;
mod layers;
mod loss_scale;
mod optimizer;
mod twins;
#[cfg(feature = "wgpu")]
mod wgpu;

pub use burn_tensor::activation::log_sigmoid;
pub use burn_tensor::{DType, Tensor};
use burn_tensor::{Device, TensorData};

pub use crate::autodiff::{Activations, Caught, Loss, Root};
pub use crate::backend::{Backend, KernelTime};
pub use crate::bins::binned_scores;
pub use crate::collectives::{Collectives, SetupError};
pub use crate::cpu::inference::CpuInference;
pub use crate::cpu::isa::Isa;
pub use crate::cpu::{Cpu, memory};
pub use crate::disk_cache::CacheEntry;
pub use crate::dropout::Dropout;
pub use crate::failure::Failure;
pub use crate::flat::{Flat, Gradients, Layout, Usage, Weight, Written};
pub use crate::indices::{Indices, Sequences};
pub use crate::layers::{Activation, Attention, Linear, Lookup, Norm, Rope, Sample, Score};
pub use crate::loss_scale::LossScale;
pub use crate::optimizer::{Rule, SlotUpdate, Update};
pub use crate::twins::Plain;
#[cfg(feature = "wgpu")]
pub use crate::wgpu::Wgpu;

/// A tensor from values in row-major order.
pub fn tensor(values: Vec<f32>, shape: [usize; 2], device: &Device) -> Tensor<2> {
    Tensor::from_data(TensorData::new(values, shape), device)
}

/// A tensor's values in row-major order. For a tensor on a GPU, call [`Backend::values`], which
/// also reports the device's failures.
pub fn values(tensor: &Tensor<2>) -> Vec<f32> {
    tensor.to_data().try_into_vec_as().expect("a float tensor converts to f32")
}
