//! The memory behind a flat buffer.

use std::any::Any;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

use burn_tensor::{DType, Device, Tensor};

use super::{Flat, Usage};
use crate::{Layout, tensor, values};

/// Each backend may bring its own. The methods get the buffer that holds the storage.
pub(crate) trait Storage: Any + Send + Sync {
    /// The values in a span of slots, with zeros in the gaps.
    fn read(&self, flat: &Flat, slots: Range<usize>) -> Vec<f32>;

    fn write(&self, flat: &Flat, slots: Range<usize>, values: &[f32]);

    fn load(&self, flat: &Flat, slot: usize, values: Vec<f32>, _usage: Usage) {
        self.write(flat, slot..slot + 1, &values);
    }

    /// A slot as the twins take it.
    fn tensor(&self, flat: &Flat, slot: usize) -> Tensor<2> {
        tensor(self.read(flat, slot..slot + 1), flat.layout.shape(slot), &flat.device)
    }

    fn set_tensor(&self, flat: &Flat, slot: usize, tensor: Tensor<2>) {
        self.write(flat, slot..slot + 1, &values(&tensor));
    }
}

/// A burn tensor for each slot. It serves the twins, and wgpu, where one buffer may not be large
/// enough for a model.
pub(crate) struct Tensors(Mutex<Vec<Tensor<2>>>);

impl Tensors {
    pub(crate) fn zeros(layout: &Layout, device: &Device) -> Self {
        // A slot that is not in use has no values, and a device may refuse an empty tensor.
        let shapes = (0..layout.slots()).map(|slot| layout.shape(slot).map(|side| side.max(1)));
        Self(Mutex::new(shapes.map(|shape| Tensor::zeros(shape, (device, DType::F32))).collect()))
    }

    fn all(&self) -> MutexGuard<'_, Vec<Tensor<2>>> {
        self.0.lock().expect("no thread panics while it holds this lock")
    }
}

/// Each slot with its place among the values of the span.
pub(crate) fn places(
    layout: &Layout,
    slots: Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let start = layout.range(slots.start).start;
    slots.map(move |slot| (slot, layout.range(slot).start - start..layout.range(slot).end - start))
}

impl Storage for Tensors {
    fn read(&self, flat: &Flat, slots: Range<usize>) -> Vec<f32> {
        let mut all = vec![0.0; flat.layout.span(slots.clone()).len()];
        for (slot, place) in places(&flat.layout, slots) {
            all[place].copy_from_slice(&values(&self.tensor(flat, slot)));
        }
        all
    }

    fn write(&self, flat: &Flat, slots: Range<usize>, values: &[f32]) {
        for (slot, place) in places(&flat.layout, slots) {
            self.all()[slot] = tensor(values[place].into(), flat.layout.shape(slot), &flat.device);
        }
    }

    fn tensor(&self, _: &Flat, slot: usize) -> Tensor<2> {
        self.all()[slot].clone()
    }

    fn set_tensor(&self, _: &Flat, slot: usize, tensor: Tensor<2>) {
        self.all()[slot] = tensor;
    }
}
