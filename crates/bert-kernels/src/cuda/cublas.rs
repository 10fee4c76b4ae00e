//! Matrix products in cuBLAS.
//!
//! cudarc has these bindings, but loads a library only by its own search.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use burn_tensor::DType;
use cudarc::cublas::sys::{
    cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t,
    cudaDataType, libraryPropertyType,
};
use cudarc::driver::sys::CUstream;

use super::libraries::Found;
use crate::Failure;

/// `cublasStatus_t`, as a number, since a newer library may know more of them.
type Status = c_int;
const ALLOC_FAILED: Status = 3;

#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int, *const f32,
    *const c_void, cudaDataType, c_int,
    *const c_void, cudaDataType, c_int, *const f32,
    *mut c_void, cudaDataType, c_int,
    cublasComputeType_t, cublasGemmAlgo_t,
) -> Status;

#[rustfmt::skip]
type GemmStridedBatchedEx = unsafe extern "C" fn(
    cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int, *const f32,
    *const c_void, cudaDataType, c_int, i64,
    *const c_void, cudaDataType, c_int, i64, *const f32,
    *mut c_void, cudaDataType, c_int, i64,
    c_int, cublasComputeType_t, cublasGemmAlgo_t,
) -> Status;

#[rustfmt::skip]
type GemmBatchedEx = unsafe extern "C" fn(
    cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int, *const f32,
    *const c_void, cudaDataType, c_int,
    *const c_void, cudaDataType, c_int, *const f32,
    *mut c_void, cudaDataType, c_int,
    c_int, cublasComputeType_t, cublasGemmAlgo_t,
) -> Status;

/// Where a matmul's three operands are on the card.
#[derive(Clone, Copy)]
pub(super) enum Places {
    /// The matrices themselves. Those of a batch lie end to end.
    Matrices([u64; 3]),
    /// A list of addresses for each operand, with one for each matmul of the batch.
    Lists([u64; 3]),
}

/// One dense row-major matrix of a matmul, as it is stored.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) dtype: DType,
    pub(super) is_transposed: bool,
}

impl Operand {
    /// Its shape in the matmul.
    pub(super) fn shape(self) -> [usize; 2] {
        if self.is_transposed { [self.columns, self.rows] } else { [self.rows, self.columns] }
    }

    fn operation(self) -> cublasOperation_t {
        match self.is_transposed {
            true => cublasOperation_t::CUBLAS_OP_T,
            false => cublasOperation_t::CUBLAS_OP_N,
        }
    }

    fn data_type(self) -> cudaDataType {
        match self.dtype {
            DType::BF16 => cudaDataType::CUDA_R_16BF,
            DType::F16 => cudaDataType::CUDA_R_16F,
            _ => cudaDataType::CUDA_R_32F,
        }
    }

    fn leading_dimension(self) -> c_int {
        int(self.columns)
    }

    fn stride(self) -> i64 {
        (self.rows * self.columns) as i64
    }
}

fn int(size: usize) -> c_int {
    size.try_into().expect("a matrix's side is below 2³¹")
}

/// `c = alpha × a × b + beta × c`, for each of `batch` triples.
#[derive(Clone, Copy)]
pub(super) struct Gemm {
    pub(super) operands: [Operand; 3],
    pub(super) alpha: f32,
    pub(super) beta: f32,
    pub(super) batch: usize,
}

pub(super) struct Cublas {
    handle: cublasHandle_t,
    gemm: GemmEx,
    strided_gemm: GemmStridedBatchedEx,
    listed_gemm: GemmBatchedEx,
    /// Its version and path.
    pub(super) description: String,
    _found: Found,
}

// SAFETY: the handle is used only on CubeCL's one thread for the device.
unsafe impl Send for Cublas {}
// SAFETY: only CubeCL's one thread for the device uses the handle. Other threads read only the
// description, which never changes.
unsafe impl Sync for Cublas {}

impl Cublas {
    /// Fails unless it serves a card of this compute capability.
    ///
    /// # Safety
    /// The card's context must be current, and `stream` must be one of its streams for good.
    pub(super) unsafe fn new(
        found: Found,
        capability: u32,
        stream: CUstream,
    ) -> Result<Self, String> {
        type GetProperty = unsafe extern "C" fn(libraryPropertyType, *mut c_int) -> Status;
        type Create = unsafe extern "C" fn(*mut cublasHandle_t) -> Status;
        type SetStream = unsafe extern "C" fn(cublasHandle_t, CUstream) -> Status;
        type SetMathMode = unsafe extern "C" fn(cublasHandle_t, cublasMath_t) -> Status;
        // SAFETY: the functions' types are those of `cublas_api.h`. The caller guarantees that the
        // context is current and that `stream` outlives the handle.
        unsafe {
            let get = found.function::<GetProperty>("cublasGetProperty")?;
            let mut major = 0;
            let mut minor = 0;
            get(libraryPropertyType::MAJOR_VERSION, &mut major);
            get(libraryPropertyType::MINOR_VERSION, &mut minor);
            let description = format!("cuBLAS {major}.{minor} at {}", found.path.display());
            // Blackwell came with 12.8, and 13 has dropped the cards before Turing.
            if (capability >= 100 && (major, minor) < (12, 8)) || (capability < 75 && major >= 13) {
                return Err(format!("{description} has no sm_{capability}"));
            }
            let check = |status| match status {
                0 => Ok(()),
                _ => Err(format!("{description} does not start (status {status})")),
            };
            let mut handle = null_mut();
            check(found.function::<Create>("cublasCreate_v2")?(&mut handle))?;
            check(found.function::<SetStream>("cublasSetStream_v2")?(handle, stream))?;
            // The default mode has no TF32, but would sum the parts of a split matmul in half precision.
            let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
            check(found.function::<SetMathMode>("cublasSetMathMode")?(handle, mode))?;
            Ok(Self {
                handle,
                gemm: found.function("cublasGemmEx")?,
                strided_gemm: found.function("cublasGemmStridedBatchedEx")?,
                listed_gemm: found.function("cublasGemmBatchedEx")?,
                description,
                _found: found,
            })
        }
    }

    /// Queues the matmul, with its sums in f32.
    ///
    /// # Safety
    /// The card's context must be current, and the places must hold the batch of operands.
    pub(super) unsafe fn run(&self, gemm: &Gemm, places: Places) -> Result<(), Failure> {
        // cuBLAS is column-major, and so sees each matrix transposed. It is asked for cᵀ = bᵀ × aᵀ.
        let Gemm { operands: [a, b, c], alpha, beta, batch } = *gemm;
        let (Places::Matrices(addresses) | Places::Lists(addresses)) = places;
        let [a_address, b_address, c_address] = addresses.map(|address| address as *mut c_void);
        let (m, n, k) = (int(c.columns), int(c.rows), int(a.shape()[1]));
        let compute = cublasComputeType_t::CUBLAS_COMPUTE_32F;
        let algorithm = cublasGemmAlgo_t::CUBLAS_GEMM_DFALT;
        #[rustfmt::skip]
        // SAFETY: the caller guarantees that the context is current and that the places hold the
        // batch of operands. cuBLAS reads `alpha` and `beta` before the call returns.
        let status = unsafe {
            match places {
                Places::Lists(_) => (self.listed_gemm)(
                    self.handle, b.operation(), a.operation(), m, n, k, &alpha,
                    b_address, b.data_type(), b.leading_dimension(),
                    a_address, a.data_type(), a.leading_dimension(), &beta,
                    c_address, c.data_type(), c.leading_dimension(),
                    int(batch), compute, algorithm,
                ),
                Places::Matrices(_) if batch == 1 => (self.gemm)(
                    self.handle, b.operation(), a.operation(), m, n, k, &alpha,
                    b_address, b.data_type(), b.leading_dimension(),
                    a_address, a.data_type(), a.leading_dimension(), &beta,
                    c_address, c.data_type(), c.leading_dimension(),
                    compute, algorithm,
                ),
                Places::Matrices(_) => (self.strided_gemm)(
                    self.handle, b.operation(), a.operation(), m, n, k, &alpha,
                    b_address, b.data_type(), b.leading_dimension(), b.stride(),
                    a_address, a.data_type(), a.leading_dimension(), a.stride(), &beta,
                    c_address, c.data_type(), c.leading_dimension(), c.stride(),
                    int(batch), compute, algorithm,
                ),
            }
        };
        match status {
            0 => Ok(()),
            ALLOC_FAILED => Err(Failure::OutOfMemory),
            _ => Err(Failure::Other(format!("cuBLAS gave status {status}"))),
        }
    }
}
