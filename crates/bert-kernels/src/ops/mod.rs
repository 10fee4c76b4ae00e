//! One file for each operation: the method on [`Kernels`](crate::Kernels), whose `Plain` arm is
//! the twin, and then the fused code for the CPU.

pub(crate) mod adamw;
pub(crate) mod attention;
pub(crate) mod decoder;
mod length;
mod linear;
pub(crate) mod muon;
pub(crate) mod norm;
mod rows;
