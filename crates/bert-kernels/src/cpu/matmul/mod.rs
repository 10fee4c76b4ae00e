//! The matrix product: our own on x86, and the `gemm` crate's on other processors.

#![allow(unsafe_code, reason = "products are written through pointers, into new or strided memory")]

#[cfg(target_arch = "x86_64")]
mod blocked;
#[cfg(target_arch = "x86_64")]
mod lanes;
#[cfg(target_arch = "x86_64")]
mod pack;

use std::ops::Range;

use gemm::Parallelism;
use ndarray::{ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::isa::Level;
use super::{Matrix, math, sum_in_order};
use crate::Isa;

/// A product with no more values than this is cut along its inner dimension, if that is long.
const SMALL_OUTPUT: usize = 1 << 16;
const MIN_PIECE: usize = 512;
const MAX_PIECES: usize = 16;

/// A product `scale × a × b + bias` that is yet to be computed. Each factor is row-major or the
/// transpose of such a matrix, and may be part of a larger one.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    isa: Isa,
    a: ArrayView2<'a, f32>,
    b: ArrayView2<'a, f32>,
    scale: f32,
    bias: Option<&'a [f32]>,
    gelu: Option<Gelu>,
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

/// Replaces finished values by their GELU while they are still in the cache.
#[derive(Clone, Copy)]
struct Gelu {
    /// Where the derivatives go, if they are wanted.
    slopes: Option<Output>,
}

impl Gelu {
    /// # Safety
    /// The block must be initialized in `out` and valid in `slopes`, and be the caller's alone.
    #[inline(always)]
    unsafe fn apply(self, out: &Output, rows: Range<usize>, columns: Range<usize>) {
        for row in rows {
            let start = |of: &Output| of.start.wrapping_add(row * of.stride + columns.start);
            // SAFETY: the caller's word.
            let values = unsafe { std::slice::from_raw_parts_mut(start(out), columns.len()) };
            let Some(slopes) = self.slopes.as_ref().map(start) else {
                for value in values {
                    *value = math::gelu(*value).0;
                }
                continue;
            };
            for (at, value) in values.iter_mut().enumerate() {
                let slope;
                (*value, slope) = math::gelu(*value);
                // SAFETY: as above.
                unsafe { slopes.add(at).write(slope) };
            }
        }
    }
}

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
        Self {
            isa,
            a: a.reborrow(),
            b: b.reborrow(),
            scale: 1.0,
            bias: None,
            gelu: None,
            parallel: true,
        }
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

    /// The number of pieces along the inner dimension, if the product is better cut that way.
    fn pieces(&self) -> Option<usize> {
        let pieces = (self.a.ncols() / MIN_PIECE).min(MAX_PIECES);
        let is_small = self.a.nrows() * self.b.ncols() <= SMALL_OUTPUT;
        (pieces > 1 && is_small && self.parallel && self.gelu.is_none()).then_some(pieces)
    }

    pub(crate) fn into_vec(self) -> Vec<f32> {
        match self.pieces() {
            Some(pieces) => self.in_pieces(pieces),
            None => self.whole(),
        }
    }

    /// Fills the row-major `out`, or adds to it.
    pub(crate) fn store(self, out: &mut [f32], accumulates: bool) {
        assert!(self.bias.is_none());
        match self.pieces() {
            Some(pieces) if accumulates => math::add(out, &self.in_pieces(pieces)),
            Some(pieces) => out.copy_from_slice(&self.in_pieces(pieces)),
            None => {
                let out = ArrayViewMut2::from_shape((self.a.nrows(), self.b.ncols()), out);
                self.run_on(out.expect("it has the product's size"), accumulates);
            }
        }
    }

    /// Threads that shared out a small output would each pack the same large factor. The pieces do
    /// not depend on the number of threads, so neither does the result.
    fn in_pieces(self, pieces: usize) -> Vec<f32> {
        let (Self { a, b, .. }, steps) = (self, self.a.ncols().div_ceil(pieces));
        let factors = a.axis_chunks_iter(Axis(1), steps).zip(b.axis_chunks_iter(Axis(0), steps));
        let parallel = pieces < rayon::current_num_threads();
        let tasks = Vec::from_iter(factors).into_par_iter().with_max_len(1).enumerate();
        let parts = tasks.map(|(index, (a, b))| {
            let (whole, bias) = (Product::new(self.isa, a, b), self.bias.filter(|_| index == 0));
            Product { scale: self.scale, bias, parallel, ..whole }.whole()
        });
        sum_in_order(parts.collect())
    }

    fn whole(self) -> Vec<f32> {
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

    /// The product's GELU and, if `with_slopes`, its derivative at each value.
    pub(crate) fn into_gelu(self, with_slopes: bool) -> (Matrix, Vec<f32>) {
        let (stride, count) = (self.b.ncols(), self.a.nrows() * self.b.ncols());
        let length = if with_slopes { count } else { 0 };
        let mut slopes = Vec::with_capacity(length);
        let place = Output { start: slopes.as_mut_ptr(), stride, accumulates: false };
        let gelu = Some(Gelu { slopes: with_slopes.then_some(place) });
        let values = Self { gelu, ..self }.into_matrix();
        // SAFETY: a slope has been written for each value.
        unsafe { slopes.set_len(length) };
        (values, slopes)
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
            if let Some(gelu) = &self.gelu {
                let finish = |row| gelu.apply(&out, row..row + 1, 0..b.ncols());
                (0..a.nrows()).into_par_iter().for_each(finish);
            }
        }
    }
}
