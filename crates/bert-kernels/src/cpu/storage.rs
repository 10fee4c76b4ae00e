//! A flat buffer in the host's memory.

use std::ops::Range;
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use ndarray::ArrayView2;

use super::math;
use crate::flat::{Destination, Storage};
use crate::{Flat, Layout, Weight};

const POISONED: &str = "no thread panics while it holds this lock";

pub(super) struct Values(RwLock<Vec<f32>>);

impl Values {
    pub(super) fn zeros(layout: &Layout) -> Self {
        Self(RwLock::new(vec![0.0; layout.size()]))
    }

    pub(super) fn of(flat: &Flat) -> &Self {
        flat.storage()
    }

    pub(super) fn write(&self) -> RwLockWriteGuard<'_, Vec<f32>> {
        self.0.write().expect(POISONED)
    }
}

impl Storage for Values {
    fn read(&self, flat: &Flat, slots: Range<usize>) -> Vec<f32> {
        self.0.read().expect(POISONED)[flat.layout().span(slots)].into()
    }

    fn write(&self, flat: &Flat, slots: Range<usize>, values: &[f32]) {
        self.edit(flat, slots, &mut |own| own.copy_from_slice(values));
    }

    fn edit(&self, flat: &Flat, slots: Range<usize>, edit: &mut dyn FnMut(&mut [f32])) {
        edit(&mut Self::write(self)[flat.layout().span(slots)]);
    }
}

/// A weight's values, borrowed from its buffer.
pub(super) struct Borrowed<'a> {
    all: RwLockReadGuard<'a, Vec<f32>>,
    weight: &'a Weight,
}

impl<'a> Borrowed<'a> {
    pub(super) fn new(weight: &'a Weight) -> Self {
        Self { all: Values::of(&weight.values).0.read().expect(POISONED), weight }
    }

    pub(super) fn values(&self) -> &[f32] {
        &self.all[self.weight.span()]
    }

    pub(super) fn view(&self) -> ArrayView2<'_, f32> {
        ArrayView2::from_shape(self.weight.shape, self.values()).expect("a weight is dense")
    }
}

/// Lets `write` fill a weight's gradient or, if its second argument is true, add to it.
pub(super) fn write_gradient(weight: &Weight, write: impl FnOnce(&mut [f32], bool)) {
    let Destination { flat, span, accumulates } = weight.gradient();
    write(&mut Values::of(flat).write()[span], accumulates);
}

pub(super) fn add_gradient(weight: &Weight, part: &[f32]) {
    write_gradient(weight, |gradient, accumulates| {
        if accumulates { math::add(gradient, part) } else { gradient.copy_from_slice(part) }
    });
}
