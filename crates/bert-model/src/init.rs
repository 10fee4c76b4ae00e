//! Initial weights: a new encoder's, and a new head's.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bert_kernels::Backend;
use rayon::prelude::*;
use toolkit::Result;
use toolkit::random::Random;

use crate::tasks::Task;
use crate::{Config, Model, Parameter, Role, Slot};

/// Keeps these random numbers apart from others with the same seed.
pub(crate) const INIT_STREAM: u64 = u64::from_le_bytes(*b"initial ");

/// How new weights start.
#[derive(Clone, Copy)]
pub enum Init<'a> {
    /// As in Transformers.
    Normal,
    /// From the tokens' log-frequencies and, in BERT, with attention heads that already look at their
    /// neighbours. A normal start spends most of a short run waiting for heads to find them.
    Fast(&'a [f32]),
    /// As `Fast`, and laid out for finetuning. In ModernBERT too, heads look at their neighbours.
    Transfer(&'a [f32]),
}

impl<'a> Init<'a> {
    pub(crate) fn log_frequencies(self) -> Option<&'a [f32]> {
        match self {
            Self::Normal => None,
            Self::Fast(values) | Self::Transfer(values) => Some(values),
        }
    }
}

/// A normal distribution around 0, without the values beyond `cutoff` deviations.
pub(crate) struct Distribution {
    pub(crate) deviation: f32,
    pub(crate) cutoff: f32,
}

/// New weights on the host, by slot.
#[derive(Default)]
pub struct Values(BTreeMap<Slot, Vec<f32>>);

impl Values {
    /// Draws a matrix as its family does, and gives a gain ones and a bias zeros. Each
    /// `stream` has other random numbers.
    fn draw(&mut self, parameter: &Parameter, config: &Config, seed: u64, stream: u64) {
        let Distribution { deviation, cutoff } = (config.family.distribution)(config, parameter);
        let mut values = vec![f32::from(parameter.role == Role::Gain); parameter.size()];
        if parameter.is_matrix() {
            values.par_chunks_mut(parameter.shape[1]).enumerate().for_each(|(row, values)| {
                let mut random = Random::new(&[seed, INIT_STREAM, stream, row as u64]);
                let draws = std::iter::repeat_with(|| random.normal());
                for (value, draw) in
                    values.iter_mut().zip(draws.filter(|draw| draw.abs() <= cutoff))
                {
                    *value = deviation * draw;
                }
            });
        }
        self.0.insert(parameter.slot, values);
    }

    pub(crate) fn of(&mut self, slot: Slot) -> &mut [f32] {
        self.0.get_mut(&slot).expect("the weight is among the new ones")
    }

    pub(crate) fn rows(&mut self, slot: Slot, width: usize) -> std::slice::ChunksMut<'_, f32> {
        self.of(slot).chunks_mut(width)
    }

    fn write_to(self, model: &Model) {
        for (slot, values) in self.0 {
            model.weights.write(slot, &values);
        }
    }
}

pub(crate) fn root_mean_square(values: &[f32]) -> f32 {
    let squares: f64 = values.iter().map(|&value| f64::from(value).powi(2)).sum();
    (squares / values.len() as f64).sqrt() as f32
}

impl Model {
    /// A new encoder, which depends on `seed` alone, with room for the heads of `tasks`.
    pub fn new(
        config: Config,
        tasks: &[Task],
        init: Init,
        seed: u64,
        backend: Arc<dyn Backend>,
    ) -> Self {
        let model = Self::zeros(config, tasks, backend);
        let mut values = Values::default();
        for (parameter, place) in model.parameters().into_iter().zip(0..) {
            values.draw(parameter, &model.config, seed, place);
        }
        model.network.encoder.initialize(&mut values, &model.config, init, seed);
        values.write_to(&model);
        model
    }

    /// Brings a task's head into use, with new weights for the parts that the model does not have.
    /// `origin` is for messages.
    pub fn add_head(&mut self, task: &Task, init: Init, seed: u64, origin: &Path) -> Result<()> {
        let missing = self.adopt_head(task, origin)?;
        let head = self.network.head(task);
        let slots = head.slots();
        let mut values = Values::default();
        for (index, slot) in slots.iter().enumerate().filter(|(_, slot)| missing.contains(slot)) {
            let (parameter, place) = self.network.parameters.in_slot(*slot);
            values.draw(
                parameter,
                &self.config,
                seed,
                head.random_stream(index).unwrap_or(place as u64),
            );
        }
        if missing == slots {
            head.initialize(&mut values, init);
        }
        values.write_to(self);
        Ok(())
    }

    /// Changes a head's last layer so that each output `y` becomes `y × scale + shift`.
    pub fn rescale_outputs(&self, task: &Task, scale: f32, shift: f32) {
        for slot in self.network.head(task).classifier_slots() {
            let is_bias = self.network.parameters.in_slot(slot).0.role == Role::Bias;
            let shift = if is_bias { shift } else { 0.0 };
            let values = self.weights.read(slot).into_iter().map(|value| value * scale + shift);
            self.weights.write(slot, &Vec::from_iter(values));
        }
    }
}
