//! The matrix product.

#![allow(unsafe_code, reason = "gemm takes raw pointers")]

use gemm::Parallelism;
use ndarray::{ArrayView2, ArrayViewMut2};

use super::Matrix;
use crate::Isa;

/// A product `scale × a × b` that is yet to be computed. The factors may have any strides.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    a: ArrayView2<'a, f32>,
    b: ArrayView2<'a, f32>,
    scale: f32,
    parallel: bool,
}

impl<'a> Product<'a> {
    pub(crate) fn new<'x: 'a, 'y: 'a>(
        _: Isa,
        a: ArrayView2<'x, f32>,
        b: ArrayView2<'y, f32>,
    ) -> Self {
        assert_eq!(a.ncols(), b.nrows());
        Self { a: a.reborrow(), b: b.reborrow(), scale: 1.0, parallel: true }
    }

    pub(crate) fn scaled(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// For a caller that is itself one of many parallel tasks.
    pub(crate) fn on_this_thread(self) -> Self {
        Self { parallel: false, ..self }
    }

    pub(crate) fn into_vec(self) -> Vec<f32> {
        let (rows, columns) = (self.a.nrows(), self.b.ncols());
        let mut values = Vec::with_capacity(rows * columns);
        // SAFETY: the buffer has room for the product, and all of it is written without being read.
        unsafe {
            self.run(values.as_mut_ptr(), columns as isize, false);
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
        self.run_on(out, true);
    }

    fn run_on(self, mut out: ArrayViewMut2<f32>, add: bool) {
        assert!(
            out.dim() == (self.a.nrows(), self.b.ncols())
                && (out.ncols() < 2 || out.strides()[1] == 1)
        );
        // SAFETY: the view is exclusive, initialized and of the product's shape.
        unsafe { self.run(out.as_mut_ptr(), out.strides()[0], add) }
    }

    /// # Safety
    /// `out` must be valid for the product's rows at `stride`, and initialized if `add` is set.
    unsafe fn run(self, out: *mut f32, stride: isize, add: bool) {
        let Self { a, b, scale, parallel } = self;
        let parallelism = if parallel { Parallelism::Rayon(0) } else { Parallelism::None };
        // SAFETY: the views describe `a` and `b`, and the caller vouches for `out`.
        unsafe {
            gemm::gemm(
                a.nrows(),
                b.ncols(),
                a.ncols(),
                out,
                1,
                stride,
                add,
                a.as_ptr(),
                a.strides()[1],
                a.strides()[0],
                b.as_ptr(),
                b.strides()[1],
                b.strides()[0],
                1.0,
                scale,
                false,
                false,
                false,
                parallelism,
            );
        }
    }
}
