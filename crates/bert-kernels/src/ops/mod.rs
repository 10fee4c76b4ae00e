//! One file for each operation: the method on [`Kernels`](crate::Kernels), whose `Plain` arm is
//! the twin, and then the fused code.

pub(crate) mod adamw;
mod attention;
pub(crate) mod decoder;
mod linear;
pub(crate) mod muon;
pub(crate) mod norm;
