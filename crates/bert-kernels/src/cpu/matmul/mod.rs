//! The matrix product: our own on x86, and the `gemm` crate's on other processors.

#![allow(unsafe_code, reason = "products are written through pointers, into new or strided memory")]

#[cfg(target_arch = "x86_64")]
mod blocked;
#[cfg(target_arch = "x86_64")]
mod lanes;
#[cfg(target_arch = "x86_64")]
mod pack;

use gemm::Parallelism;
use ndarray::{ArrayView2, ArrayViewMut2};

use super::Matrix;
use super::isa::Level;
use crate::Isa;

/// A product `scale × a × b + bias` that is yet to be computed. Each factor is row-major or the
/// transpose of such a matrix, and may be part of a larger one.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    isa: Isa,
    a: ArrayView2<'a, f32>,
    b: ArrayView2<'a, f32>,
    scale: f32,
    bias: Option<&'a [f32]>,
    parallel: bool,
}

/// Where a product goes: rows of adjacent values, `stride` apart.
#[derive(Clone, Copy)]
struct Output {
    start: *mut f32,
    stride: usize,
    /// Whether the product is added to what is there.
    accumulates: bool,
}

// SAFETY: the threads that share one write to blocks that do not overlap.
unsafe impl Sync for Output {}

impl Isa {
    /// `a × b` in row-major order, on all threads. It is public for the benchmark.
    pub fn multiply(self, a: ArrayView2<f32>, b: ArrayView2<f32>) -> Vec<f32> {
        Product::new(self, a, b).into_vec()
    }
}

impl<'a> Product<'a> {
    pub(crate) fn new<'x: 'a, 'y: 'a>(
        isa: Isa,
        a: ArrayView2<'x, f32>,
        b: ArrayView2<'y, f32>,
    ) -> Self {
        assert!(a.ncols() == b.nrows() && !a.is_empty() && !b.is_empty());
        Self { isa, a: a.reborrow(), b: b.reborrow(), scale: 1.0, bias: None, parallel: true }
    }

    pub(crate) fn scaled(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Adds `bias` to each row.
    pub(crate) fn with_bias(self, bias: &'a [f32]) -> Self {
        assert_eq!(bias.len(), self.b.ncols());
        Self { bias: Some(bias), ..self }
    }

    /// For a caller that is itself one of many parallel tasks.
    pub(crate) fn on_this_thread(self) -> Self {
        Self { parallel: false, ..self }
    }

    pub(crate) fn into_vec(self) -> Vec<f32> {
        let (rows, columns) = (self.a.nrows(), self.b.ncols());
        let mut values = Vec::with_capacity(rows * columns);
        // SAFETY: the buffer has room for the product, which fills it before reading any of it.
        unsafe {
            self.run(Output { start: values.as_mut_ptr(), stride: columns, accumulates: false });
            values.set_len(rows * columns);
        }
        values
    }

    pub(crate) fn into_matrix(self) -> Matrix {
        Matrix::new(self.into_vec(), self.b.ncols())
    }

    pub(crate) fn write_to(self, out: ArrayViewMut2<f32>) {
        self.run_on(out, false);
    }

    pub(crate) fn add_to(self, out: ArrayViewMut2<f32>) {
        assert!(self.bias.is_none());
        self.run_on(out, true);
    }

    fn run_on(self, mut out: ArrayViewMut2<f32>, accumulates: bool) {
        assert!(
            out.dim() == (self.a.nrows(), self.b.ncols())
                && (out.ncols() < 2 || out.strides()[1] == 1)
        );
        let stride = usize::try_from(out.strides()[0]).expect("rows go forwards");
        // SAFETY: the view is exclusive, initialized and of the product's shape.
        unsafe { self.run(Output { start: out.as_mut_ptr(), stride, accumulates }) }
    }

    /// # Safety
    /// `out` must be valid for the product's shape, and initialized if it accumulates.
    unsafe fn run(self, out: Output) {
        // SAFETY: passed on from the caller; and an `Isa` exists only where its instructions do.
        unsafe {
            match self.isa.level() {
                Level::Portable => self.run_portable(out),
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => blocked::run::<lanes::Avx2, 6>(&self, out),
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => blocked::run::<lanes::Avx512, 12>(&self, out),
            }
        }
    }

    /// # Safety
    /// As for [`Product::run`].
    unsafe fn run_portable(self, out: Output) {
        let Self { a, b, scale, bias, parallel, .. } = self;
        let parallelism = if parallel { Parallelism::Rayon(0) } else { Parallelism::None };
        let ([a_rows, a_columns], [b_rows, b_columns]) =
            ([0, 1].map(|axis| a.strides()[axis]), [0, 1].map(|axis| b.strides()[axis]));
        // SAFETY: the views describe `a` and `b`, the bias is a row long, and the caller vouches
        // for `out`.
        unsafe {
            if let Some(bias) = bias {
                (0..a.nrows()).for_each(|row| {
                    out.start.add(row * out.stride).copy_from(bias.as_ptr(), bias.len())
                });
            }
            #[rustfmt::skip]
            gemm::gemm(
                a.nrows(), b.ncols(), a.ncols(),
                out.start, 1, out.stride as isize, out.accumulates || bias.is_some(),
                a.as_ptr(), a_columns, a_rows,
                b.as_ptr(), b_columns, b_rows,
                1.0, scale, false, false, false, parallelism,
            );
        }
    }
}
