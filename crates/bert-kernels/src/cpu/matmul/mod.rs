//! The matrix product. In f32 it is our own on x86, and the `gemm` crate's on other processors.
//!
//! Ours also add the bias, apply the activation, and in bf16 pack their result for the next product while it is in
//! the cache. A weight is packed once for each step, and any write to the weights drops the packed copies. The bf16
//! kernel has a portable form that gives the same bits, so every machine tests it.

#![allow(unsafe_code, reason = "products are written through pointers, into new or strided memory")]

mod bf16;
#[cfg(target_arch = "x86_64")]
mod blocked;
mod factor;
#[cfg(target_arch = "x86_64")]
mod lanes;
#[cfg(target_arch = "x86_64")]
mod pack;

use std::ops::Range;

use gemm::Parallelism;
use ndarray::{ArrayView2, ArrayViewMut2, Axis};
use rayon::prelude::*;

pub(crate) use self::bf16::square;
pub(crate) use self::factor::{Factor, Multiplier, Role, line};
use super::isa::Level;
use super::{Matrix, math, sum_in_order};
use crate::{Cpu, Isa};

/// A matmul with no more values than this is cut along its inner dimension, if that is long.
const SMALL_OUTPUT: usize = 1 << 16;
const MIN_SPLIT_DEPTH: usize = 512;
const MAX_SPLITS: usize = 16;

/// A matmul `scale × a × b + bias` that is yet to be computed. `a` is `[m, k]`, `b` is `[k, n]`,
/// `bias` is `[n]` and the result `[m, n]`.
pub(crate) struct Matmul<'a> {
    multiplier: Multiplier,
    a: Factor<'a>,
    b: Factor<'a>,
    scale: f32,
    bias: Option<&'a [f32]>,
    gelu: Option<Gelu>,
    parallel: bool,
}

/// Where a matmul goes: rows of adjacent values, `stride` apart.
#[derive(Clone, Copy)]
struct Output {
    start: *mut f32,
    stride: usize,
    /// Whether the matmul is added to what is there.
    accumulates: bool,
}

// SAFETY: the threads that share an `Output` write to blocks of it that do not overlap.
unsafe impl Sync for Output {}

/// Replaces finished values by their GELU while they are still in the cache.
#[derive(Clone, Copy)]
struct Gelu {
    /// Where the derivatives go, if they are wanted.
    derivatives: Option<Output>,
}

impl Gelu {
    /// # Safety
    /// The block must be initialized in `out` and valid in `derivatives`, and nothing else may use
    /// it.
    #[inline(always)]
    unsafe fn apply(self, out: &Output, rows: Range<usize>, columns: Range<usize>) {
        for row in rows {
            let start = |of: &Output| of.start.wrapping_add(row * of.stride + columns.start);
            // SAFETY: the caller guarantees that the block is initialized in `out` and that nothing
            // else uses it. This slice is one row of that block.
            let values = unsafe { std::slice::from_raw_parts_mut(start(out), columns.len()) };
            let Some(derivatives) = self.derivatives.as_ref().map(start) else {
                for value in values {
                    *value = math::gelu(*value).0;
                }
                continue;
            };
            for (at, value) in values.iter_mut().enumerate() {
                let derivative;
                (*value, derivative) = math::gelu(*value);
                // SAFETY: the caller guarantees that the block is valid in `derivatives` and that
                // nothing else uses it. `at` is below the block's width.
                unsafe { derivatives.add(at).write(derivative) };
            }
        }
    }
}

impl Cpu {
    /// `a × b` in row-major order, on all threads.
    pub fn multiply(&self, a: ArrayView2<f32>, b: ArrayView2<f32>) -> Vec<f32> {
        self.multiplier.matmul(a, b).into_vec()
    }
}

impl Multiplier {
    pub(crate) fn matmul<'a, 'x: 'a, 'y: 'a>(
        self,
        a: impl Into<Factor<'x>>,
        b: impl Into<Factor<'y>>,
    ) -> Matmul<'a> {
        let (a, b) = (a.into(), b.into());
        let ((rows, inner), (steps, columns)) = (a.dim(), b.dim());
        assert!(inner == steps && rows > 0 && inner > 0 && columns > 0);
        Matmul { multiplier: self, a, b, scale: 1.0, bias: None, gelu: None, parallel: true }
    }
}

impl<'a> Matmul<'a> {
    fn isa(&self) -> Isa {
        self.multiplier.isa
    }

    /// The result's rows and columns.
    fn dim(&self) -> (usize, usize) {
        (self.a.dim().0, self.b.dim().1)
    }

    pub(crate) fn scaled(self, scale: f32) -> Self {
        Self { scale, ..self }
    }

    /// Adds `bias` to each row.
    pub(crate) fn with_bias(self, bias: &'a [f32]) -> Self {
        assert_eq!(bias.len(), self.dim().1);
        Self { bias: Some(bias), ..self }
    }

    /// For a caller that is itself one of many parallel tasks.
    pub(crate) fn on_this_thread(self) -> Self {
        Self { parallel: false, ..self }
    }

    /// The number of splits along the inner dimension (split-K), if the matmul is better cut so.
    fn splits(&self) -> Option<usize> {
        let (rows, columns) = self.dim();
        let splits = (self.a.dim().1 / MIN_SPLIT_DEPTH).min(MAX_SPLITS);
        // In bf16 each factor is packed once however the output is shared out.
        let gains = rows * columns <= SMALL_OUTPUT && !self.multiplier.is_bf16();
        (splits > 1 && gains && self.parallel && self.gelu.is_none()).then_some(splits)
    }

    pub(crate) fn into_vec(self) -> Vec<f32> {
        match self.splits() {
            Some(splits) => self.split_k(splits),
            None => self.whole(),
        }
    }

    /// Fills the row-major `out`, or adds to it.
    pub(crate) fn store(self, out: &mut [f32], accumulates: bool) {
        assert!(self.bias.is_none());
        match self.splits() {
            Some(splits) if accumulates => math::add(out, &self.split_k(splits)),
            Some(splits) => out.copy_from_slice(&self.split_k(splits)),
            None => {
                let out = ArrayViewMut2::from_shape(self.dim(), out);
                self.run_on(out.expect("it has the product's size"), accumulates);
            }
        }
    }

    /// Cuts the inner dimension into `splits`, and sums their results. Threads that shared out a
    /// small output would each pack the same large factor. The splits do not depend on the number
    /// of threads, so neither does the result.
    fn split_k(self, splits: usize) -> Vec<f32> {
        let (a, b) = (self.a.values(), self.b.values());
        let steps = a.ncols().div_ceil(splits);
        let factors = a.axis_chunks_iter(Axis(1), steps).zip(b.axis_chunks_iter(Axis(0), steps));
        let parallel = splits < rayon::current_num_threads();
        let tasks = Vec::from_iter(factors).into_par_iter().with_max_len(1).enumerate();
        let parts = tasks.map(|(index, (a, b))| {
            let whole = self.multiplier.matmul(a, b);
            let bias = self.bias.filter(|_| index == 0);
            Matmul { scale: self.scale, bias, parallel, ..whole }.whole()
        });
        sum_in_order(parts.collect())
    }

    fn whole(self) -> Vec<f32> {
        let (rows, columns) = self.dim();
        let mut values = Vec::with_capacity(rows * columns);
        // SAFETY: the buffer has room for the matmul, which fills it before reading any of it.
        unsafe {
            self.run(Output { start: values.as_mut_ptr(), stride: columns, accumulates: false });
            values.set_len(rows * columns);
        }
        values
    }

    pub(crate) fn into_matrix(self) -> Matrix {
        let columns = self.dim().1;
        Matrix::new(self.into_vec(), columns)
    }

    /// The matmul's GELU and, if `with_derivatives`, its derivative at each value.
    pub(crate) fn into_gelu(self, with_derivatives: bool) -> (Matrix, Vec<f32>) {
        let (rows, stride) = self.dim();
        let length = if with_derivatives { rows * stride } else { 0 };
        let mut derivatives = Vec::with_capacity(length);
        let place = Output { start: derivatives.as_mut_ptr(), stride, accumulates: false };
        let gelu = Some(Gelu { derivatives: with_derivatives.then_some(place) });
        let values = Self { gelu, ..self }.into_matrix();
        // SAFETY: the capacity is `length`. If that is not 0, `Gelu::apply` has written a
        // derivative for each value of the output.
        unsafe { derivatives.set_len(length) };
        (values, derivatives)
    }

    pub(crate) fn write_to(self, out: ArrayViewMut2<f32>) {
        self.run_on(out, false);
    }

    pub(crate) fn add_to(self, out: ArrayViewMut2<f32>) {
        assert!(self.bias.is_none());
        self.run_on(out, true);
    }

    fn run_on(self, mut out: ArrayViewMut2<f32>, accumulates: bool) {
        assert!(out.dim() == self.dim() && (out.ncols() < 2 || out.strides()[1] == 1));
        let stride = usize::try_from(out.strides()[0]).expect("rows go forwards");
        // SAFETY: the view is exclusive, initialized and of the matmul's shape.
        unsafe { self.run(Output { start: out.as_mut_ptr(), stride, accumulates }) }
    }

    /// # Safety
    /// `out` must be valid for the matmul's shape, and initialized if it accumulates.
    unsafe fn run(self, out: Output) {
        // SAFETY: the caller guarantees that `out` is valid for the matmul's shape, and initialized
        // if it accumulates. Each arm's vector type is that of the `Isa`, which exists only on a
        // processor that has its instructions.
        unsafe {
            match self.isa().level() {
                _ if self.multiplier.is_bf16() => self.run_bf16(out),
                Level::Portable => self.run_portable(out),
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => blocked::run::<lanes::Avx2, 6>(&self, out),
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 { .. } => blocked::run::<lanes::Avx512, 12>(&self, out),
            }
        }
    }

    /// # Safety
    /// `out` must be valid for the matmul's shape, and initialized if it accumulates.
    unsafe fn run_portable(self, out: Output) {
        let Self { scale, bias, parallel, .. } = self;
        let (a, b) = (self.a.values(), self.b.values());
        let parallelism = if parallel { Parallelism::Rayon(0) } else { Parallelism::None };
        let ([a_rows, a_columns], [b_rows, b_columns]) =
            ([0, 1].map(|axis| a.strides()[axis]), [0, 1].map(|axis| b.strides()[axis]));
        // SAFETY: the pointers and strides of `a` and `b` come from live views, and `with_bias`
        // checked that the bias is a row long. The caller guarantees that `out` is valid for the
        // matmul's shape. GELU runs after `gemm` has filled it, with a task for each row.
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

#[cfg(test)]
mod tests;
