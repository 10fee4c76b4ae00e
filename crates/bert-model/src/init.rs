//! Initial weights: a new encoder's, a new head's, and new rows for a vocabulary that has grown.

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
    /// From the tokens' log-frequencies, with attention heads that already look at their
    /// neighbours. A normal start spends most of a short run waiting for heads to find them.
    Fast(&'a [f32]),
}

/// New weights on the host, by slot.
#[derive(Default)]
pub struct Values(BTreeMap<Slot, Vec<f32>>);

impl Values {
    /// Draws a matrix from a normal distribution, and gives a gain ones and a bias zeros. Each
    /// `stream` has other random numbers.
    fn draw(&mut self, parameter: &Parameter, config: &Config, seed: u64, stream: u64) {
        let deviation = config.initializer_range as f32;
        let mut values = vec![f32::from(parameter.role == Role::Gain); parameter.size()];
        if parameter.is_matrix() {
            values.par_chunks_mut(parameter.shape[1]).enumerate().for_each(|(row, values)| {
                let mut random = Random::new(&[seed, INIT_STREAM, stream, row as u64]);
                values.fill_with(|| deviation * random.normal());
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

    /// Gives the ids from `first` on new rows in each weight that has one for every token. Each is
    /// the mean of the old tokens that `pieces` lists for it. The tables grow where they must.
    pub fn grow_vocabulary(&mut self, first: usize, pieces: &[Vec<u32>]) {
        let vocab_size = self.config.vocab_size.max(first + pieces.len());
        let tasks = Vec::from_iter(self.network.tasks().cloned());
        let grown =
            Self::zeros(Config { vocab_size, ..self.config.clone() }, &tasks, self.backend.clone());
        let mut by_token = vec![self.network.encoder.token_embeddings().table];
        by_token.extend(tasks.iter().flat_map(|task| self.network.head(task).slots_by_token()));
        for &Parameter { slot, .. } in self.parameters() {
            let mut values = self.weights.read(slot);
            if by_token.contains(&slot) {
                let width = values.len() / self.config.vocab_size;
                values.resize(vocab_size * width, 0.0);
                let (old, new) = values.split_at_mut(first * width);
                for (row, pieces) in new.chunks_mut(width).zip(pieces) {
                    for (column, value) in row.iter_mut().enumerate() {
                        let parts =
                            pieces.iter().map(|&piece| old[piece as usize * width + column]);
                        *value = parts.sum::<f32>() / pieces.len() as f32;
                    }
                }
            }
            grown.weights.write(slot, &values);
        }
        (self.config, self.network, self.weights) = (grown.config, grown.network, grown.weights);
    }
}
