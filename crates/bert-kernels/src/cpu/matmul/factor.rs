//! A matmul's factors in either precision, and making one ready for several products at once.

use std::sync::Arc;

use burn_tensor::DType;
use ndarray::{ArrayBase, ArrayView2, Ix2, ViewRepr};

use super::bf16::{Packed, pack};
use crate::Isa;
use crate::cpu::Matrix;

/// How matmuls are computed.
#[derive(Clone, Copy)]
pub(crate) struct Multiplier {
    pub(crate) isa: Isa,
    /// Of the factors. Sums and results are f32.
    pub(crate) precision: DType,
}

/// Where a row-major matrix stands in a product.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Left,
    LeftTransposed,
    Right,
    RightTransposed,
}

impl Role {
    pub(super) fn is_left(self) -> bool {
        matches!(self, Self::Left | Self::LeftTransposed)
    }

    pub(crate) fn view(self, matrix: ArrayView2<f32>) -> ArrayView2<f32> {
        if matches!(self, Self::Left | Self::Right) { matrix } else { matrix.reversed_axes() }
    }
}

#[derive(Clone)]
pub(crate) enum Factor<'a> {
    /// Row-major or the transpose of such a matrix. It may be part of a larger one.
    Borrowed(View<'a>),
    Owned(Matrix, Role),
    Packed(Arc<Packed>),
}

/// An `ArrayView2` with its element type spelled out, which lets its lifetime be shortened.
type View<'a> = ArrayBase<ViewRepr<&'a f32>, Ix2, f32>;

impl<'a> From<View<'a>> for Factor<'a> {
    fn from(view: View<'a>) -> Self {
        Self::Borrowed(view)
    }
}

impl Factor<'_> {
    pub(super) fn dim(&self) -> (usize, usize) {
        match self {
            Self::Packed(packed) => packed.dim(),
            _ => self.values().dim(),
        }
    }

    pub(super) fn values(&self) -> ArrayView2<'_, f32> {
        match self {
            Self::Borrowed(view) => view.view(),
            Self::Owned(matrix, role) => role.view(matrix.view()),
            Self::Packed(_) => unreachable!("a factor is packed only for a matmul in bf16"),
        }
    }

    /// For the `side` that is [`Role::Left`] or [`Role::Right`].
    pub(super) fn packed(&self, isa: Isa, side: Role, parallel: bool) -> Arc<Packed> {
        if let Self::Packed(packed) = self {
            return packed.clone();
        }
        let values = self.values();
        let role = match side {
            _ if is_row_major(&values) => side,
            Role::Left => Role::LeftTransposed,
            _ => Role::RightTransposed,
        };
        let ([packed], _) = pack(isa, role.view(values), [role], false, parallel);
        Arc::new(packed)
    }
}

impl From<Packed> for Factor<'_> {
    fn from(packed: Packed) -> Self {
        Self::Packed(Arc::new(packed))
    }
}

#[inline(always)]
pub(super) fn is_row_major(view: &ArrayView2<f32>) -> bool {
    view.ncols() == 1 || view.strides()[1] == 1
}

/// A view's row as a slice. Its values must be adjacent.
#[inline(always)]
pub(crate) fn line<'a>(view: &ArrayView2<'a, f32>, index: usize) -> &'a [f32] {
    assert!(index < view.nrows() && is_row_major(view));
    // SAFETY: the row exists, and its values are adjacent.
    unsafe {
        std::slice::from_raw_parts(
            view.as_ptr().offset(index as isize * view.strides()[0]),
            view.ncols(),
        )
    }
}

impl Multiplier {
    pub(crate) fn is_bf16(self) -> bool {
        self.precision == DType::BF16
    }

    /// `matrix` in each of the roles. In bf16 it is read once for them all, and can then be freed.
    pub(crate) fn factors<const N: usize>(
        self,
        matrix: &Matrix,
        roles: [Role; N],
    ) -> [Factor<'static>; N] {
        self.factors_and_sums(matrix, roles, false).0
    }

    /// [`Multiplier::factors`] and, if `with_sums`, the sums of the matrix's columns.
    pub(crate) fn factors_and_sums<const N: usize>(
        self,
        matrix: &Matrix,
        roles: [Role; N],
        with_sums: bool,
    ) -> ([Factor<'static>; N], Vec<f32>) {
        if self.is_bf16() {
            let (all, sums) = pack(self.isa, matrix.view(), roles, with_sums, true);
            return (all.map(Factor::from), sums);
        }
        let sums = if with_sums { matrix.column_sums(self.isa) } else { Vec::new() };
        (roles.map(|role| Factor::Owned(matrix.clone(), role)), sums)
    }

    pub(crate) fn packed<const N: usize>(
        self,
        matrix: ArrayView2<f32>,
        roles: [Role; N],
    ) -> [Factor<'static>; N] {
        pack(self.isa, matrix, roles, false, true).0.map(Factor::from)
    }
}
