//! A network's weights. Each is declared once, and is from then on known by its slot.

use std::collections::HashMap;
use std::sync::Arc;

use bert_kernels::{Layout, Usage};

/// A weight's place in the flat buffers of the weights, the gradients and the optimizer.
pub type Slot = usize;

/// What a parameter is for, which decides how it starts and how it is optimized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A table with a row for each token, position or segment.
    Embedding,
    /// The matrix of a linear layer, `[out, in]`.
    Linear,
    /// A head's last matrix, with a row for each class.
    Classifier,
    /// A vector that is added.
    Bias,
    /// A `LayerNorm`'s weight.
    Gain,
}

/// One tensor of the model.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// Its name in a checkpoint.
    pub name: String,
    /// Its shape here.
    pub shape: [usize; 2],
    /// What it is for.
    pub role: Role,
    /// Where it lies.
    pub slot: Slot,
}

impl Parameter {
    /// Whether it is a matrix, and so starts at random and decays.
    pub fn is_matrix(&self) -> bool {
        !matches!(self.role, Role::Bias | Role::Gain)
    }

    /// What a backend may do with it, if it is one of the encoder's.
    pub(crate) fn usage_in_encoder(&self) -> Usage {
        if self.role == Role::Linear { Usage::LayerMatrix } else { Usage::Other }
    }

    /// The number of its values.
    pub fn size(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    /// Its shape in a file, where a vector has one dimension.
    pub(crate) fn stored_shape(&self) -> &[usize] {
        if self.is_matrix() { &self.shape } else { &self.shape[1..] }
    }
}

/// The weights that have been declared, as `VarBuilder` collects them in candle. Layers declare
/// them in the order of the forward pass, so the backward pass fills the gradients from the end.
#[derive(Default)]
pub(crate) struct Parameters {
    /// In PyTorch's order, on which a seed's random weights and the optimizer's sums depend.
    declared: Vec<Parameter>,
    /// Each name's place in `declared`.
    places: HashMap<String, usize>,
    /// The shapes of the slots, in groups that lie side by side in the buffer.
    groups: Vec<Vec<[usize; 2]>>,
    slots: usize,
}

impl Parameters {
    /// Declares one weight. A name that is there already gives the same slot, so that heads can
    /// share a layer.
    pub(crate) fn declare(&mut self, name: String, shape: [usize; 2], role: Role) -> Slot {
        if let Some(known) = self.named(&name) {
            return known.slot;
        }
        let slot = self.reserve(shape, 1);
        self.record(Parameter { name, shape, role, slot });
        slot
    }

    /// Makes `count` slots of one shape that can be used as one weight, and returns the first.
    pub(crate) fn reserve(&mut self, shape: [usize; 2], count: usize) -> Slot {
        self.groups.push(vec![shape; count]);
        self.slots += count;
        self.slots - count
    }

    /// Names a slot that has been reserved.
    pub(crate) fn record(&mut self, parameter: Parameter) {
        self.places.insert(parameter.name.clone(), self.declared.len());
        self.declared.push(parameter);
    }

    pub(crate) fn all(&self) -> &[Parameter] {
        &self.declared
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Parameter> {
        self.places.get(name).map(|&place| &self.declared[place])
    }

    /// The weight in `slot`, and its place among [`Parameters::all`].
    pub(crate) fn in_slot(&self, slot: Slot) -> (&Parameter, usize) {
        let place = self.declared.iter().rposition(|parameter| parameter.slot == slot);
        let place = place.expect("every slot has been named");
        (&self.declared[place], place)
    }

    pub(crate) fn layout(&self) -> Arc<Layout> {
        Layout::new(self.groups.clone())
    }
}
