//! A flat buffer on the card.

use std::ops::Range;
use std::sync::Arc;

use burn_tensor::DType;

use super::{Card, Cuda, Matrix};
use crate::flat::Storage;
use crate::{Flat, Layout, Weight};

pub(super) struct Buffers {
    card: Arc<Card>,
    /// One row, in f32.
    pub(super) values: Matrix,
    /// The weights in half precision, which the optimizer writes beside them.
    pub(super) rounded: Option<Matrix>,
}

impl Buffers {
    pub(super) fn of(flat: &Flat) -> &Self {
        flat.storage()
    }
}

fn part(all: &Matrix, span: Range<usize>) -> Matrix {
    all.view(span.start, [1, span.len()])
}

impl Storage for Buffers {
    fn read(&self, flat: &Flat, slots: Range<usize>) -> Vec<f32> {
        self.card.read(&part(&self.values, flat.layout().span(slots)))
    }

    fn write(&self, flat: &Flat, slots: Range<usize>, values: &[f32]) {
        for all in [&self.values].into_iter().chain(&self.rounded) {
            self.card.write(&part(all, flat.layout().span(slots.clone())), values);
        }
    }
}

/// Where a kernel puts its part of a weight's gradient.
pub(super) struct Gradient {
    pub(super) matrix: Matrix,
    pub(super) accumulates: bool,
}

impl Gradient {
    /// GEMM's `beta` for a matmul into this gradient: 1 adds to it, and 0 replaces it.
    pub(super) fn beta(&self) -> f32 {
        f32::from(self.accumulates)
    }
}

/// A weight in f32.
pub(super) fn exact(weight: &Weight) -> Matrix {
    Buffers::of(&weight.values).values.view(weight.span().start, weight.shape)
}

/// A weight in the backend's precision. `shape` may take in the rows of zeros that follow it.
pub(super) fn rounded(weight: &Weight, shape: [usize; 2]) -> Matrix {
    let Buffers { values, rounded, .. } = Buffers::of(&weight.values);
    rounded.as_ref().unwrap_or(values).view(weight.span().start, shape)
}

/// The two numbers of the loss scale that a weight's gradient is under, if there is one.
pub(super) fn loss_scale(weight: &Weight) -> Option<&Matrix> {
    loss_scale_of(weight.gradients.as_ref()?)
}

pub(super) fn loss_scale_of(gradients: &crate::Gradients) -> Option<&Matrix> {
    Some(&Buffers::of(gradients.loss_scale.as_ref()?).values)
}

impl Cuda {
    pub(super) fn allocate_flat(&self, layout: Arc<Layout>, with_rounded: bool) -> Flat {
        let zeros = |dtype: DType| {
            let columns = layout.size().max(1);
            let buffer = self.card.lasting_buffer(columns * dtype.size());
            let all = Matrix { buffer, rows: 1, columns, dtype };
            self.fill_with_zeros(&all);
            all
        };
        let rounded = with_rounded.then(|| zeros(self.precision));
        let buffers = Buffers { card: self.card.clone(), values: zeros(DType::F32), rounded };
        Flat::new(layout, &self.card.device, buffers)
    }
}
