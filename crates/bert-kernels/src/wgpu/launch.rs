//! Launches a kernel of ours on burn's tensors.

use burn_cubecl::Cube;
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::ops::numeric::empty_device_contiguous_dtype;
use burn_cubecl::tensor::CubeTensor;
use burn_tensor::{DType, Device, Shape, Tensor};
use cubecl::calculate_cube_count_elemwise;
use cubecl::prelude::*;

use super::reduce::{ROWS_PER_CUBE, THREADS_PER_ROW};
use crate::Indices;
use crate::indices::int_tensor;

/// A tensor of any kind and rank.
pub(super) type Operand = CubeTensor;

pub(super) fn floats<const D: usize>(tensor: &Tensor<D>) -> Operand {
    tensor.clone().without_autodiff().try_into_primitive::<Cube>().expect("it is on a GPU")
}

pub(super) fn upload_ints(values: &[u32], device: &Device) -> Operand {
    int_tensor(values, device).without_autodiff().try_into_primitive::<Cube>().expect("it is a GPU")
}

pub(super) fn ints(indices: &Indices) -> Operand {
    indices.prepared::<Operand>().clone()
}

/// Stands for an input that the kernel will not read.
pub(super) fn unread(device: &Device) -> Operand {
    floats(&Tensor::<1>::empty([4], (device, DType::F32)))
}

/// How threads are given their work.
#[derive(Clone, Copy)]
pub(super) enum Grid {
    /// One thread for each element, whose number is `ABSOLUTE_POS`.
    Elements(usize),
    /// [`THREADS_PER_ROW`] threads for each row.
    Rows(usize),
}

impl Grid {
    fn cubes(self, client: &Client) -> (CubeCount, CubeDim) {
        let (threads, dim) = match self {
            Self::Elements(count) => {
                (count, CubeDim::new_1d((THREADS_PER_ROW * ROWS_PER_CUBE) as u32))
            }
            Self::Rows(count) => (
                count * THREADS_PER_ROW,
                CubeDim::new_2d(THREADS_PER_ROW as u32, ROWS_PER_CUBE as u32),
            ),
        };
        (calculate_cube_count_elemwise(client, threads, dim), dim)
    }
}

/// Calls `kernel` with dense inputs, and with new f32 buffers of these shapes for the outputs.
pub(super) fn launch<const N: usize, const M: usize, const D: usize>(
    grid: Grid,
    inputs: [Operand; N],
    outputs: [[usize; D]; M],
    kernel: impl FnOnce(&Client, CubeCount, CubeDim, [BufferArg; N], [BufferArg; M]),
) -> [Tensor<D>; M] {
    let inputs = inputs.map(into_contiguous);
    let client = inputs[0].client.clone();
    let device = inputs[0].device.clone();
    let outputs = outputs.map(|shape| {
        empty_device_contiguous_dtype(client.clone(), device.clone(), Shape::new(shape), DType::F32)
    });
    let (count, dim) = grid.cubes(&client);
    let buffers = outputs.clone().map(CubeTensor::into_buffer_arg);
    kernel(&client, count, dim, inputs.map(CubeTensor::into_buffer_arg), buffers);
    outputs.map(Tensor::from_primitive::<Cube>)
}
