//! Where a product in bf16 goes: into an f32 matrix or, without ever being one, into the factors of
//! the next products.

use super::pack::{Packed, Packer};
use super::square::{PAIRS, SIDE, Values};
use super::tile::ROWS;
use super::{Part, Sink, multiply};
use crate::Activation;
use crate::cpu::isa::prefetch;
use crate::cpu::math;
use crate::cpu::matmul::{Matmul, Output, Role};

struct Store<'a> {
    matmul: &'a Matmul<'a>,
    dim: (usize, usize),
    out: Output,
}

impl Store<'_> {
    #[inline(always)]
    fn place(&self, row: usize, column: usize) -> *mut f32 {
        self.out.start.wrapping_add(row * self.out.stride + column)
    }
}

impl Sink for Store<'_> {
    const TAKES_PARTS: bool = true;

    #[inline(always)]
    fn expect(&self, row: usize, column: usize) {
        for row in row..row + ROWS {
            prefetch(self.place(row, column));
            prefetch(self.place(row, column + PAIRS));
        }
    }

    #[inline(always)]
    unsafe fn take(&self, row: usize, column: usize, sums: &mut Values, part: Part) {
        static ZEROS: [f32; SIDE] = [0.0; _];
        let &Matmul { scale, bias, gelu, .. } = self.matmul;
        let rows = row..self.dim.0.min(row + SIDE);
        let width = SIDE.min(self.dim.1 - column);
        let accumulates = self.out.accumulates || !part.is_first;
        let start = bias.map_or(ZEROS.as_ptr(), |bias| bias[column..].as_ptr());
        for (row, sums) in rows.clone().zip(&sums.0) {
            let to = self.place(row, column);
            let addend = if accumulates { to.cast_const() } else { start };
            // SAFETY: `width` values of this row are in the output, and in the bias.
            unsafe { scale_and_add(sums, scale, addend, to, width) };
        }
        if let Some(gelu) = gelu.filter(|_| part.is_last) {
            // SAFETY: the square is complete, and the derivatives have the output's shape.
            unsafe { gelu.apply(&self.out, rows, column..column + width) };
        }
    }
}

/// Writes the first `width` values of `scale × sums + addend`.
///
/// # Safety
/// Both pointers must be valid for `width` values. They may be the same.
#[inline(always)]
unsafe fn scale_and_add(
    sums: &[f32; SIDE],
    scale: f32,
    addend: *const f32,
    to: *mut f32,
    width: usize,
) {
    // SAFETY: only `width` values are read and written.
    unsafe {
        if width == SIDE {
            let mut values = addend.cast::<[f32; SIDE]>().read();
            for (value, sum) in values.iter_mut().zip(sums) {
                *value += sum * scale;
            }
            return to.cast::<[f32; SIDE]>().write(values);
        }
        for (at, sum) in sums.iter().enumerate().take(width) {
            to.add(at).write(addend.add(at).read() + sum * scale);
        }
    }
}

struct Activate<'a, const N: usize> {
    bias: Option<&'a [f32]>,
    activation: Activation,
    values: Packer<N>,
    derivatives: Option<Packer<1>>,
}

impl<const N: usize> Sink for Activate<'_, N> {
    #[inline(always)]
    unsafe fn take(&self, row: usize, column: usize, sums: &mut Values, _: Part) {
        if let Some(bias) = self.bias {
            sums.add_bias(&bias[column..]);
        }
        let mut derivatives = Values::ZEROS;
        math::activate(
            self.activation,
            sums.0.as_flattened_mut(),
            derivatives.0.as_flattened_mut(),
        );
        // SAFETY: the caller guarantees that the square is this thread's, and ends the streaming.
        unsafe {
            self.values.put(row, column, sums);
            if let Some(packer) = &self.derivatives {
                packer.put(row, column, &mut derivatives);
            }
        }
    }
}

struct Times<'a, const N: usize> {
    derivatives: &'a Packed,
    values: Packer<N>,
}

impl<const N: usize> Sink for Times<'_, N> {
    #[inline(always)]
    fn expect(&self, row: usize, column: usize) {
        let square = &self.derivatives.panel(row)[column / SIDE];
        square.0.as_chunks::<PAIRS>().0[row % SIDE..][..ROWS].iter().for_each(|row| prefetch(row));
    }

    #[inline(always)]
    unsafe fn take(&self, row: usize, column: usize, sums: &mut Values, _: Part) {
        sums.multiply(&self.derivatives.panel(row)[column / SIDE]);
        // SAFETY: the caller guarantees that the square is this thread's, and ends the streaming.
        unsafe { self.values.put(row, column, sums) };
    }
}

impl Matmul<'_> {
    fn run_into(&self, sink: &impl Sink) {
        let [a, b] = [(&self.a, Role::Left), (&self.b, Role::Right)]
            .map(|(factor, side)| factor.packed(self.isa(), side, self.parallel));
        multiply(self.isa(), [&a, &b], self.parallel, sink);
    }

    /// # Safety
    /// `out` must be valid for the product's shape, and initialized if it accumulates.
    pub(in crate::cpu::matmul) unsafe fn run_bf16(&self, out: Output) {
        self.run_into(&Store { matmul: self, dim: self.dim(), out });
    }

    /// Its activation in each of the roles and, if `with_derivatives`, the derivatives for
    /// [`Matmul::into_times`].
    pub(crate) fn into_activated<const N: usize>(
        self,
        activation: Activation,
        roles: [Role; N],
        with_derivatives: bool,
    ) -> ([Packed; N], Option<Packed>) {
        assert!(self.multiplier.is_bf16() && self.scale == 1.0);
        let (isa, dim) = (self.isa(), self.dim());
        let sink = Activate {
            bias: self.bias,
            activation,
            values: Packer::new(isa, dim, roles, false),
            derivatives: with_derivatives.then(|| Packer::new(isa, dim, [Role::Left], false)),
        };
        self.run_into(&sink);
        // SAFETY: the sink has put every square in both.
        unsafe {
            let derivatives = sink.derivatives.map(|packer| packer.finish().0);
            (sink.values.finish().0, derivatives.map(|[only]| only))
        }
    }

    /// Each value times its derivative, in each of the roles, and the sums of those columns.
    pub(crate) fn into_times<const N: usize>(
        self,
        derivatives: &Packed,
        roles: [Role; N],
    ) -> ([Packed; N], Vec<f32>) {
        assert!(self.multiplier.is_bf16() && self.scale == 1.0 && self.bias.is_none());
        assert!(derivatives.role == Role::Left && derivatives.dim() == self.dim());
        let sink = Times { derivatives, values: Packer::new(self.isa(), self.dim(), roles, true) };
        self.run_into(&sink);
        // SAFETY: the sink has put every square.
        unsafe { sink.values.finish() }
    }
}
