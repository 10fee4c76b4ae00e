//! The operations of a BERT training step. Each comes twice, in one file: fused for the CPU with
//! a hand-written backward pass, and as a plain burn twin that serves other devices and checks
//! the fused one.
//!
//! Every tensor has two dimensions; a vector is one row. Dimension names: `T` tokens, `H` hidden
//! size, `V` vocabulary, `N` targets.
//!
//! This crate is internal to bertsmith.

mod cpu;
mod dropout;
mod ops;

use burn::tensor::{Device, Int, Tensor, TensorData};

pub use crate::cpu::isa::Isa;
pub use crate::cpu::memory;
pub use crate::dropout::Dropout;
pub use crate::ops::adamw::{AdamW, Moments};
pub use crate::ops::decoder::Score;
pub use crate::ops::muon::Muon;
pub use crate::ops::norm::Norm;

/// Which implementation runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernels {
    /// Ours. The tensors must be on the CPU.
    Fused(Isa),
    /// Plain burn operations, on any device.
    Plain,
}

impl Kernels {
    /// The fastest for `device`.
    pub fn for_device(device: &Device) -> Self {
        match device.clone().without_autodiff() == Device::flex() {
            true => Self::Fused(Isa::best()),
            false => Self::Plain,
        }
    }
}

/// A tensor from values in row-major order.
pub fn tensor(values: Vec<f32>, shape: [usize; 2], device: &Device) -> Tensor<2> {
    Tensor::from_data(TensorData::new(values, shape), device)
}

/// A tensor's values in row-major order.
pub fn values(tensor: &Tensor<2>) -> Vec<f32> {
    tensor.to_data().try_into_vec_as().expect("a float tensor converts to f32")
}

/// Changes a tensor's values: on the CPU in place, unless a clone is alive.
pub fn edit_values(own: Tensor<2>, edit: impl FnOnce(&mut [f32])) -> Tensor<2> {
    if Kernels::for_device(&own.device()) == Kernels::Plain {
        let mut copy = values(&own);
        edit(&mut copy);
        return tensor(copy, own.dims(), &own.device());
    }
    let mut matrix = cpu::Matrix::from_tensor(own);
    edit(matrix.values_mut());
    matrix.into_tensor()
}

/// Row numbers, as `select` takes them.
pub fn indices(rows: &[u32], device: &Device) -> Tensor<1, Int> {
    let rows: Vec<i32> = rows.iter().map(|&row| row as i32).collect();
    let shape = [rows.len()];
    Tensor::from_data(TensorData::new(rows, shape), device)
}
