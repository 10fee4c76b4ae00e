//! A head's last layer: taking it over from a finetuned checkpoint, and rescaling it.

use std::collections::BTreeMap;
use std::path::Path;

use toolkit::{At, Result, console};

use super::Model;
use crate::families::CLASSIFIER;
use crate::files::tensor_file::Stored;
use crate::heads::Head;
use crate::parameters::{Parameter, Role};
use crate::stock::OutputMap;

impl Model {
    /// Drops the last layer of a finetuned checkpoint, so that a head for other labels starts anew.
    pub fn forget_classifier(&mut self) {
        self.carried.retain(|name, _| name.split('.').next() != Some(CLASSIFIER));
    }

    /// Makes the checkpoint's classifier the last layer of `heads`, for when they are
    /// [added](Model::add_head). Warns, and returns false, if the checkpoint lacks its weights.
    /// `origin` is for messages.
    pub fn reuse_classifier(
        &mut self,
        heads: &[&Head],
        map: &OutputMap,
        origin: &Path,
    ) -> Result<bool> {
        let mut converted = BTreeMap::new();
        let mut reused = Vec::new();
        for head in heads {
            let layers = self.network.layers_of(head);
            for slot in layers.classifier_slots() {
                let (parameter, _) = self.network.parameters.in_slot(slot);
                let name = layers.stock_name(parameter);
                if let Some(stored) = self.carried.remove(&name) {
                    let mut shape = parameter.shape;
                    shape[usize::from(!parameter.is_matrix())] = map.stored_outputs;
                    let as_stored = Parameter { name: name.clone(), shape, ..parameter.clone() };
                    let values = stored.into_values(&as_stored).at(origin)?;
                    converted.insert(name.clone(), map.apply(&values));
                }
                let Some(values) = converted.get(&name) else {
                    console::warn(format_args!(
                        "{}: its config is a classifier's, but {name} is missing, so that layer \
                         starts anew",
                        origin.display()
                    ));
                    return Ok(false);
                };
                reused.push((parameter.name.clone(), Stored::of(parameter, values)));
            }
        }
        self.carried.extend(reused);
        Ok(true)
    }

    /// Changes a head's last layer so that each output `y` becomes `y × scale` plus its own shift.
    pub fn rescale_outputs(&self, head: &Head, scale: f32, shifts: &[f32]) {
        for slot in self.network.layers_of(head).classifier_slots() {
            let is_bias = self.network.parameters.in_slot(slot).0.role == Role::Bias;
            let shifts = if is_bias { shifts } else { &[0.0] }.iter().cycle();
            let values = self
                .weights
                .read(slot)
                .into_iter()
                .zip(shifts)
                .map(|(value, shift)| value * scale + shift);
            self.weights.write(slot, &Vec::from_iter(values));
        }
    }
}
