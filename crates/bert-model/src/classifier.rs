//! The last layer of a finetuned checkpoint, as the start of a task's head.

use std::collections::BTreeMap;
use std::path::Path;

use toolkit::{At, Result, console};

use crate::tasks::{CLASSIFIER, Task};
use crate::tensor_file::Stored;
use crate::{Model, Parameter};

/// How a head's outputs follow from those of a stored classifier.
#[derive(Clone)]
pub struct OutputMap {
    /// How many outputs the stored classifier has.
    pub stored_outputs: usize,
    /// Each of the head's outputs is a sum of stored ones, given by their indices and factors.
    pub outputs: Vec<Vec<(usize, f32)>>,
}

impl OutputMap {
    /// `stored` has a row of weights, or one bias, for each stored output.
    fn apply(&self, stored: &[f32]) -> Vec<f32> {
        let width = stored.len() / self.stored_outputs;
        let rows = self.outputs.iter().flat_map(|terms| {
            (0..width).map(move |column| {
                let term = |&(row, factor): &(usize, f32)| factor * stored[row * width + column];
                terms.iter().map(term).sum::<f32>()
            })
        });
        rows.collect()
    }
}

impl Model {
    /// Drops the last layer of a finetuned checkpoint, so that a head for other labels starts anew.
    pub fn forget_classifier(&mut self) {
        self.carried.retain(|name, _| name.split('.').next() != Some(CLASSIFIER));
    }

    /// Makes the checkpoint's classifier the last layer of the heads of `tasks`, for when they are
    /// [added](Model::add_head). Warns, and returns false, if the checkpoint lacks its weights.
    /// `origin` is for messages.
    pub fn reuse_classifier(
        &mut self,
        tasks: &[Task],
        map: &OutputMap,
        origin: &Path,
    ) -> Result<bool> {
        let mut converted = BTreeMap::new();
        let mut reused = Vec::new();
        for task in tasks {
            let head = self.network.head(task);
            for slot in head.classifier_slots() {
                let (parameter, _) = self.network.parameters.in_slot(slot);
                let name = head.stock_name(parameter);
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
}
