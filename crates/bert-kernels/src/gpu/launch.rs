//! Queues a kernel of ours among burn's fused ones.

use burn::backend::fusion::custom::{
    CustomOpIr, HandleContainer, OperationFn, OperationIr, StreamId, TensorIr,
};
use burn::backend::tensor::FloatTensor;
use burn::tensor::{DType, Device, Shape, Tensor};
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::ops::numeric::empty_device_contiguous_dtype;
use burn_cubecl::tensor::CubeTensor;
use burn_cubecl::{Cube, CubeBackend};
use cubecl::calculate_cube_count_elemwise;
use cubecl::prelude::*;

pub(super) use burn::backend::cubecl::dtype_to_storage_type as element;

use super::team::{TEAM, TEAMS};
use crate::Indices;

/// A tensor of any kind and rank.
pub(super) type Operand = FloatTensor<Cube>;

pub(super) fn floats<const D: usize>(tensor: &Tensor<D>) -> Operand {
    tensor.clone().without_autodiff().try_into_primitive::<Cube>().expect("it is on a GPU")
}

pub(super) fn ints(indices: &Indices, device: &Device) -> Operand {
    indices.uploaded(device).without_autodiff().try_into_primitive::<Cube>().expect("it is a GPU")
}

/// Stands for an input that the kernel will not read.
pub(super) fn unread(dtype: DType, device: &Device) -> Operand {
    floats(&Tensor::<1>::empty([4], (device, dtype)))
}

/// How threads are given their work.
#[derive(Clone, Copy)]
pub(super) enum Grid {
    /// One thread for each, which is `ABSOLUTE_POS`.
    Elements(usize),
    /// A [team](super::team) for each.
    Rows(usize),
}

impl Grid {
    fn cubes(self, client: &Client) -> (CubeCount, CubeDim) {
        let (threads, dim) = match self {
            Self::Elements(count) => (count, CubeDim::new_1d((TEAM * TEAMS) as u32)),
            Self::Rows(count) => (count * TEAM, CubeDim::new_2d(TEAM as u32, TEAMS as u32)),
        };
        (calculate_cube_count_elemwise(client, threads, dim), dim)
    }
}

/// Calls `kernel` when its turn comes, with dense inputs and with new buffers for the outputs.
pub(super) fn launch<const N: usize, const M: usize, const D: usize>(
    name: &'static str,
    grid: Grid,
    inputs: [Operand; N],
    outputs: [([usize; D], DType); M],
    kernel: impl Fn(&Client, CubeCount, CubeDim, [BufferArg; N], [BufferArg; M]) + Send + Sync + 'static,
) -> [Tensor<D>; M] {
    enqueue(name, inputs, outputs, move |read| {
        let read = read.map(into_contiguous);
        let (client, device) = (read[0].client.clone(), read[0].device.clone());
        let written = outputs.map(|(shape, dtype)| {
            empty_device_contiguous_dtype(client.clone(), device.clone(), Shape::new(shape), dtype)
        });
        let (count, dim) = grid.cubes(&client);
        let buffers = written.clone().map(CubeTensor::into_buffer_arg);
        kernel(&client, count, dim, read.map(CubeTensor::into_buffer_arg), buffers);
        written
    })
}

/// Calls `operation` when its turn comes. It must return tensors like `outputs`.
pub(super) fn enqueue<const N: usize, const M: usize, const D: usize>(
    name: &'static str,
    inputs: [Operand; N],
    outputs: [([usize; D], DType); M],
    operation: impl Fn([CubeTensor; N]) -> [CubeTensor; M] + Send + Sync + 'static,
) -> [Tensor<D>; M] {
    let queue = inputs[0].client.clone();
    let inputs = inputs.map(Operand::into_ir);
    let outputs = outputs.map(|(shape, dtype)| {
        TensorIr::uninit(queue.create_empty_handle(), Shape::new(shape), dtype)
    });
    let description = OperationIr::Custom(CustomOpIr::new(name, &inputs, &outputs));
    let operation = OperationFn(move |handles: &mut HandleContainer<_>| {
        let read = inputs.each_ref().map(|input| match input.dtype.is_float() {
            true => handles.get_float_tensor::<CubeBackend>(input),
            false => handles.get_int_tensor::<CubeBackend>(input),
        });
        for (output, tensor) in outputs.iter().zip(operation(read)) {
            handles.register_float_tensor::<CubeBackend>(&output.id, tensor);
        }
        Ok(())
    });
    let mut results = queue.register(StreamId::current(), description, operation).into_iter();
    [(); M].map(|()| Tensor::from_primitive::<Cube>(results.next().expect("one for each output")))
}
