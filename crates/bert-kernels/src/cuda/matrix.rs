//! A dense row-major matrix in one of burn-cuda's buffers.

use std::ops::Range;

use burn_backend::TensorMetadata;
use burn_cubecl::Cube;
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::tensor::CubeTensor;
use burn_tensor::{DType, Shape, Tensor};
use cubecl::bytes::Bytes;
use cubecl::server::Handle;
use half::{bf16, f16};

use super::Card;

/// Clones and views share the memory, which kernels change in place.
#[derive(Clone)]
pub(super) struct Matrix {
    /// Covers just this matrix.
    pub(super) buffer: Handle,
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) dtype: DType,
}

impl From<Tensor<2>> for Matrix {
    fn from(tensor: Tensor<2>) -> Self {
        let tensor =
            tensor.without_autodiff().try_into_primitive::<Cube>().expect("it is on the card");
        // Our own tensors are dense already; burn pads the rows of those that it makes.
        let tensor = into_contiguous(tensor);
        let [rows, columns] = tensor.shape().dims();
        Self { buffer: tensor.handle, rows, columns, dtype: tensor.dtype }
    }
}

pub(super) fn is_same_memory(a: &Handle, b: &Handle) -> bool {
    a.memory.descriptor().id == b.memory.descriptor().id
}

impl Matrix {
    /// Whether both start at the same place in the same buffer.
    pub(super) fn starts_like(&self, other: &Self) -> bool {
        self.buffer.offset_start == other.buffer.offset_start
            && is_same_memory(&self.buffer, &other.buffer)
    }

    pub(super) fn shape(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    pub(super) fn size(&self) -> usize {
        self.rows * self.columns
    }

    pub(super) fn bytes(&self) -> usize {
        self.size() * self.dtype.size()
    }

    /// The values from `start` on, in another shape.
    pub(super) fn view(&self, start: usize, [rows, columns]: [usize; 2]) -> Self {
        let end = start + rows * columns;
        assert!(end <= self.size(), "a view lies inside its matrix");
        let bytes = |values: usize| (values * self.dtype.size()) as u64;
        let spare = self.buffer.size_in_used() - bytes(end);
        let buffer = self.buffer.clone().offset_start(bytes(start)).offset_end(spare);
        Self { buffer, rows, columns, dtype: self.dtype }
    }

    pub(super) fn view_rows(&self, rows: Range<usize>) -> Self {
        self.view(rows.start * self.columns, [rows.len(), self.columns])
    }
}

impl Card {
    /// With whatever values its memory held.
    pub(super) fn empty(&self, [rows, columns]: [usize; 2], dtype: DType) -> Matrix {
        Matrix { buffer: self.buffer(rows * columns * dtype.size()), rows, columns, dtype }
    }

    pub(super) fn upload(&self, values: Vec<f32>, shape: [usize; 2]) -> Matrix {
        let matrix = self.empty(shape, DType::F32);
        assert_eq!(values.len(), matrix.size());
        self.stream.write(&matrix.buffer, Bytes::from_elems(values));
        matrix
    }

    /// A table of numbers for a kernel, as one row.
    pub(super) fn upload_words(&self, words: Vec<u32>) -> Matrix {
        let matrix = self.empty([1, words.len()], DType::U32);
        self.stream.write(&matrix.buffer, Bytes::from_elems(words));
        matrix
    }

    /// Replaces its values, rounded to its type.
    pub(super) fn write(&self, matrix: &Matrix, values: &[f32]) {
        assert_eq!(values.len(), matrix.size());
        let halves = |round: fn(f32) -> u16| {
            Bytes::from_elems(Vec::from_iter(values.iter().copied().map(round)))
        };
        let bytes = match matrix.dtype {
            DType::BF16 => halves(|value| bf16::from_f32(value).to_bits()),
            DType::F16 => halves(|value| f16::from_f32(value).to_bits()),
            _ => Bytes::from_elems(values.to_vec()),
        };
        self.stream.write(&matrix.buffer, bytes);
    }

    /// This waits for the card, and reports any failure up to here.
    pub(super) fn read(&self, matrix: &Matrix) -> Vec<f32> {
        let bytes = self.stream.read(matrix.buffer.clone());
        let bytes = &bytes[..matrix.bytes()];
        let halves = || bytes.as_chunks().0.iter().copied();
        match matrix.dtype {
            DType::BF16 => halves().map(|two| bf16::from_le_bytes(two).into()).collect(),
            DType::F16 => halves().map(|two| f16::from_le_bytes(two).into()).collect(),
            _ => bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
        }
    }

    pub(super) fn tensor(&self, matrix: Matrix) -> Tensor<2> {
        let client = self.stream.client.clone();
        let device = self.stream.device.clone();
        let shape = Shape::new(matrix.shape());
        Tensor::from_primitive::<Cube>(CubeTensor::new_contiguous(
            client,
            device,
            shape,
            matrix.buffer,
            matrix.dtype,
        ))
    }
}
