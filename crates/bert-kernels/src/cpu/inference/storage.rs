//! Weights that no longer change. A layer's matrix is kept only in its packed form.

use std::ops::Range;
use std::sync::{Arc, OnceLock, RwLock};

use ndarray::ArrayView2;

use super::factors::Panel;
use super::product::Multiplier;
use crate::flat::{Storage, Usage, places};
use crate::{Flat, Layout, Weight};

const POISONED: &str = "no thread panics while it holds this lock";

/// One slot's tensor.
#[derive(Default)]
pub(super) struct Slot {
    /// Empty if it was never written, or is only ever multiplied.
    pub(super) values: Vec<f32>,
    panels: OnceLock<Vec<Panel>>,
}

impl Slot {
    /// The transpose of this `[out, in]` matrix, packed when it is first asked for. One thread does that: if
    /// it waited for others, it could take up a task that waits for these panels.
    pub(super) fn panels(&self, multiplier: &Multiplier, inputs: usize) -> &[Panel] {
        self.panels.get_or_init(|| {
            let matrix = ArrayView2::from_shape((self.values.len() / inputs, inputs), &self.values);
            let Multiplier { isa, kernel } = *multiplier;
            Panel::of_transpose(isa, kernel.format, matrix.expect("it has whole rows"))
        })
    }
}

pub(super) struct Slots {
    slots: Vec<RwLock<Arc<Slot>>>,
    /// What multiplies the layers' matrices.
    multiplier: Multiplier,
}

impl Slots {
    pub(super) fn new(layout: &Layout, multiplier: Multiplier) -> Self {
        Self { slots: (0..layout.slots()).map(|_| RwLock::default()).collect(), multiplier }
    }

    /// The tensors of which `weight` is made.
    pub(super) fn of(weight: &Weight) -> Vec<Arc<Slot>> {
        let all: &Self = weight.values.storage();
        weight.slots().map(|slot| all.get(slot)).collect()
    }

    fn get(&self, slot: usize) -> Arc<Slot> {
        self.slots[slot].read().expect(POISONED).clone()
    }
}

/// The values of a bias or a norm's weight. Empty if there is none.
pub(super) fn vector(weight: Option<&Weight>) -> Vec<f32> {
    weight.map(|weight| weight.values.read_slots(weight.slots())).unwrap_or_default()
}

impl Storage for Slots {
    fn read(&self, flat: &Flat, slots: Range<usize>) -> Vec<f32> {
        let mut all = vec![0.0; flat.layout().span(slots.clone()).len()];
        for (slot, place) in places(flat.layout(), slots) {
            let Slot { values, panels } = &*self.get(slot);
            assert!(!values.is_empty() || panels.get().is_none(), "a packed matrix is not read");
            all[place][..values.len()].copy_from_slice(values);
        }
        all
    }

    fn write(&self, flat: &Flat, slots: Range<usize>, values: &[f32]) {
        for (slot, place) in places(flat.layout(), slots) {
            self.load(flat, slot, values[place].into(), Usage::Other);
        }
    }

    fn load(&self, flat: &Flat, slot: usize, values: Vec<f32>, usage: Usage) {
        let mut new = Slot { values, panels: OnceLock::new() };
        if usage == Usage::LayerMatrix {
            new.panels(&self.multiplier, flat.layout().shape(slot)[1]);
            new.values = Vec::new();
        }
        *self.slots[slot].write().expect(POISONED) = Arc::new(new);
    }
}
