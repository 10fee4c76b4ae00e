//! The four kinds of work that go to the card: kernels, matmuls, zeroing and copies.

use std::ffi::c_void;

use burn_tensor::DType;
use cubecl::server::Handle;
use cudarc::driver::result as driver;
use cudarc::driver::sys;

use super::cublas::{Gemm, Operand, Places};
use super::stream::from_driver;
use super::{Cuda, Matrix};
use crate::Dropout;

pub(super) const WARP: usize = 32;

/// A kernel in a file of `kernels/`, with the macros that the file asks for, like `T=float VEC=8`.
pub(super) struct Kernel {
    pub(super) file: &'static str,
    pub(super) name: &'static str,
    pub(super) defines: String,
}

/// The name of a number format in the kernels.
pub(super) fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::BF16 => "bf16",
        DType::F16 => "f16",
        _ => "float",
    }
}

/// How many adjacent values a thread takes at once, in rows of this width.
pub(super) fn vector_size(width: usize) -> usize {
    if width.is_multiple_of(8) { 8 } else { 1 }
}

#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub(super) blocks: [usize; 2],
    pub(super) threads: [usize; 2],
}

impl Grid {
    /// Blocks of one dimension.
    pub(super) fn new(blocks: [usize; 2], threads: usize) -> Self {
        Self { blocks, threads: [threads, 1] }
    }

    /// A thread for each of so many vectors.
    pub(super) fn of_vectors(count: usize) -> Self {
        const THREADS: usize = 256;
        assert!(count < 1 << 31, "a kernel counts its vectors in 32 bits");
        Self::new([count.div_ceil(THREADS), 1], THREADS)
    }

    /// `count` blocks along x, each as many times along y as it takes to give a thread to each
    /// [vector](vector_size) of a row.
    pub(super) fn across_rows(count: usize, width: usize) -> Self {
        let vectors = width / vector_size(width);
        let threads = vectors.div_ceil(vectors.div_ceil(192)).next_multiple_of(WARP);
        Self::new([count, vectors.div_ceil(threads)], threads)
    }
}

/// One parameter of a kernel: a number, a pointer, or a struct.
#[derive(Default)]
pub(super) struct Argument {
    words: Vec<u32>,
    /// Each buffer with the first of the two words that get its address.
    buffers: Vec<(usize, Handle)>,
}

impl Argument {
    /// A struct that starts with its pointers, or an array of such structs.
    pub(super) fn structure(fields: impl IntoIterator<Item = Self>) -> Self {
        let mut all = Self::default();
        for Self { words, buffers } in fields {
            all.buffers
                .extend(buffers.into_iter().map(|(at, buffer)| (all.words.len() + at, buffer)));
            all.words.extend(words);
        }
        all.padded(2)
    }

    /// With zeros up to a multiple of this many words.
    pub(super) fn padded(mut self, words: usize) -> Self {
        self.words.resize(self.words.len().next_multiple_of(words), 0);
        self
    }

    fn number(bits: u32) -> Self {
        Self { words: vec![bits], buffers: Vec::new() }
    }
}

impl From<&Matrix> for Argument {
    fn from(matrix: &Matrix) -> Self {
        Some(matrix).into()
    }
}

/// `None` is the null pointer.
impl From<Option<&Matrix>> for Argument {
    fn from(matrix: Option<&Matrix>) -> Self {
        Self {
            words: vec![0; 2],
            buffers: Vec::from_iter(matrix.map(|own| (0, own.buffer.clone()))),
        }
    }
}

/// A count is passed as a `u32`.
impl From<usize> for Argument {
    fn from(number: usize) -> Self {
        Self::number(number.try_into().expect("a count is below 2³²"))
    }
}

/// A flag is passed as a `u32`.
impl From<bool> for Argument {
    fn from(flag: bool) -> Self {
        Self::number(flag.into())
    }
}

impl From<f32> for Argument {
    fn from(number: f32) -> Self {
        Self::number(number.to_bits())
    }
}

/// A dropout is passed as the struct `Dropout` of `common.cuh`.
impl From<Option<&Dropout>> for Argument {
    fn from(dropout: Option<&Dropout>) -> Self {
        let keys = dropout.map(|own| own.keys.prepared::<Matrix>());
        let (site, threshold, scale) =
            dropout.map_or((0, 0, 1.0), |own| (own.site, own.threshold(), own.scale()));
        Self::structure([keys.into(), Self::number(site), Self::number(threshold), scale.into()])
    }
}

/// A kernel's arguments, in its order.
macro_rules! arguments {
    ($($value:expr),* $(,)?) => { vec![$($crate::cuda::launch::Argument::from($value)),*] };
}
pub(super) use arguments;

/// A matmul `scale × a × b` that is yet to be computed.
pub(super) struct Matmul<'a> {
    factors: [Factor<'a>; 2],
    scale: f32,
    batch: usize,
}

/// A matrix as it enters a matmul.
#[derive(Clone, Copy)]
pub(super) struct Factor<'a> {
    matrix: &'a Matrix,
    is_transposed: bool,
}

impl<'a> From<&'a Matrix> for Factor<'a> {
    fn from(matrix: &'a Matrix) -> Self {
        Self { matrix, is_transposed: false }
    }
}

impl Matrix {
    pub(super) fn t(&self) -> Factor<'_> {
        Factor { matrix: self, is_transposed: true }
    }
}

impl<'a> Matmul<'a> {
    pub(super) fn new(a: impl Into<Factor<'a>>, b: impl Into<Factor<'a>>) -> Self {
        Self { factors: [a.into(), b.into()], scale: 1.0, batch: 1 }
    }

    pub(super) fn scaled(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Takes each matrix as this many, one below the other.
    pub(super) fn batched(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    fn operand(&self, Factor { matrix, is_transposed }: Factor) -> Operand {
        Operand {
            rows: matrix.rows / self.batch,
            columns: matrix.columns,
            dtype: matrix.dtype,
            is_transposed,
        }
    }
}

impl Cuda {
    pub(super) fn launch(&self, kernel: Kernel, grid: Grid, arguments: Vec<Argument>) {
        self.launch_with_shared_memory(kernel, grid, 0, arguments);
    }

    /// A kernel always takes the same number of bytes of dynamic shared memory.
    pub(super) fn launch_with_shared_memory(
        &self,
        kernel: Kernel,
        grid: Grid,
        shared_bytes: usize,
        arguments: Vec<Argument>,
    ) {
        let Kernel { file, name, defines } = kernel;
        let function = self.card.function((file, defines), name, shared_bytes);
        let starts_early = self.card.starts_kernels_early();
        // All parameters lie in one block, each on a multiple of eight bytes.
        let sizes = Vec::from_iter(arguments.iter().map(|own| own.words.len().next_multiple_of(2)));
        let Argument { mut words, buffers } =
            Argument::structure(arguments.into_iter().map(|own| own.padded(2)));
        let (pointers, buffers): (Vec<_>, _) = buffers.into_iter().unzip();
        self.card.stream.submit(
            move || name.into(),
            buffers,
            move |stream, addresses| {
                for (at, &address) in pointers.into_iter().zip(addresses) {
                    words[at..at + 2].copy_from_slice(&[address as u32, (address >> 32) as u32]);
                }
                let mut places =
                    Vec::from_iter(sizes.iter().scan(words.as_mut_ptr(), |next, &size| {
                        Some(std::mem::replace(next, next.wrapping_add(size)).cast::<c_void>())
                    }));
                let mut early = sys::CUlaunchAttribute {
                    id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                    pad: [0; 4],
                    value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
                };
                let config = sys::CUlaunchConfig {
                    gridDimX: grid.blocks[0] as u32,
                    gridDimY: grid.blocks[1] as u32,
                    gridDimZ: 1,
                    blockDimX: grid.threads[0] as u32,
                    blockDimY: grid.threads[1] as u32,
                    blockDimZ: 1,
                    sharedMemBytes: shared_bytes as u32,
                    hStream: stream,
                    attrs: &raw mut early,
                    numAttrs: starts_early.into(),
                };
                // SAFETY: each caller lists its kernel's parameters with buffers of the sizes that
                // the kernel states. The stand-in of `just test-cuda` checks every access against
                // them.
                unsafe { sys::cuLaunchKernelEx(&raw const config, { function }.0, places.as_mut_ptr(), std::ptr::null_mut()) }
                    .result()
                    .map_err(from_driver)
            },
        );
    }

    /// The matmul, in a new matrix of this type.
    pub(super) fn matmul(&self, matmul: Matmul, dtype: DType) -> Matrix {
        let [a, b] = matmul.factors.map(|factor| matmul.operand(factor).shape());
        let out = self.card.empty([matmul.batch * a[0], b[1]], dtype);
        self.matmul_into(matmul, &out, 0.0);
        out
    }

    /// `out = matmul + beta × out`. With `beta` 0, `out` is not read.
    pub(super) fn matmul_into(&self, matmul: Matmul, out: &Matrix, beta: f32) {
        self.matmuls_into(&[(matmul, out)], beta);
    }

    /// The same for several matmuls of one shape and scale, in one call.
    pub(super) fn matmuls_into(&self, all: &[(Matmul, &Matrix)], beta: f32) {
        let (first, out) = &all[0];
        let operands @ [a, b, c] =
            [first.factors[0], first.factors[1], (*out).into()].map(|factor| first.operand(factor));
        let ([m, k], [inner, n]) = (a.shape(), b.shape());
        assert!(k == inner && c.shape() == [m, n] && a.dtype == b.dtype, "the factors do not fit");
        assert!(all.len() == 1 || first.batch == 1, "a batch is of single matmuls");
        let count = all.len();
        let gemm = Gemm { operands, alpha: first.scale, beta, batch: first.batch * count };
        let name = move || {
            let layout =
                String::from_iter([a, b].map(|own| if own.is_transposed { 'T' } else { 'N' }));
            let batch = if gemm.batch > 1 { format!("{} of ", gemm.batch) } else { String::new() };
            format!("matmul {batch}{m}×{k}×{n} {layout} to {}", c.dtype.name())
        };
        let factors = [0, 1]
            .into_iter()
            .flat_map(|side| all.iter().map(move |own| own.0.factors[side].matrix));
        let lists = (count > 1).then(|| self.card.empty([3, count], DType::U64));
        let matrices = factors.chain(all.iter().map(|own| own.1)).chain(&lists);
        let buffers = matrices.map(|matrix| matrix.buffer.clone()).collect();
        let card = self.card.clone();
        self.card.stream.submit(name, buffers, move |stream, addresses| {
            let places = match addresses.split_at(3 * count) {
                (&[a, b, c], []) => Places::Matrices([a, b, c]),
                (matrices, lists) => {
                    // SAFETY: the lists have room for these addresses. The driver has read pageable memory
                    // by the time that it returns.
                    unsafe { driver::memcpy_htod_async(lists[0], matrices, stream) }
                        .map_err(from_driver)?;
                    Places::Lists(
                        [0, 1, 2].map(|list| lists[0] + (list * count * size_of::<u64>()) as u64),
                    )
                }
            };
            // SAFETY: `submit` makes the context current and holds the buffers, and each operand was
            // derived from the matrices at these places.
            unsafe { card.cublas.run(&gemm, places) }
        });
    }

    pub(super) fn fill_with_zeros(&self, matrix: &Matrix) {
        let bytes = matrix.bytes();
        self.card.stream.submit(
            || "memset".into(),
            vec![matrix.buffer.clone()],
            move |stream, addresses| {
                // SAFETY: the address is that of the matrix, which has `bytes` bytes and whose
                // buffer `submit` holds.
                unsafe { driver::memset_d8_async(addresses[0], 0, bytes, stream) }
                    .map_err(from_driver)
            },
        );
    }

    pub(super) fn copy(&self, from: &Matrix) -> Matrix {
        let to = self.card.empty(from.shape(), from.dtype);
        let bytes = from.bytes();
        self.card.stream.submit(
            || "memcpy".into(),
            vec![to.buffer.clone(), from.buffer.clone()],
            move |stream, addresses| {
                // SAFETY: both matrices have `bytes` bytes, and `submit` holds their buffers. The
                // destination is new, so they do not overlap.
                unsafe { driver::memcpy_dtod_async(addresses[0], addresses[1], bytes, stream) }
                    .map_err(from_driver)
            },
        );
        to
    }
}
