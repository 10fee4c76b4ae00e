//! Initial weights: a new encoder's, and a new head's.

pub(crate) mod components;
pub(crate) mod neighbours;
pub(crate) mod transfer;

use std::collections::BTreeMap;

use bert_kernels::Flat;
use rayon::prelude::*;
use toolkit::random::Random;

use crate::parameters::{Parameter, Role, Slot};

/// Keeps these random numbers apart from others with the same seed.
pub(crate) const INIT_STREAM: u64 = u64::from_le_bytes(*b"initial ");

/// How new weights start.
#[derive(Clone, Copy)]
pub enum Init<'a> {
    /// As in Transformers.
    Normal,
    /// From these log-frequencies of the tokens, with attention heads that already look at their
    /// neighbours, and laid out for finetuning. A normal start spends most of a short run waiting for
    /// heads to find their neighbours.
    Transfer(&'a [f32]),
}

/// A normal distribution around 0, without the values beyond `cutoff` deviations.
pub(crate) struct Distribution {
    pub(crate) deviation: f32,
    pub(crate) cutoff: f32,
}

/// New weights on the host, by slot.
#[derive(Default)]
pub(crate) struct Values(BTreeMap<Slot, Vec<f32>>);

impl Values {
    /// Draws a matrix at random, and gives a gain ones and a bias zeros. Each `stream` has other
    /// random numbers.
    pub(crate) fn draw(
        &mut self,
        parameter: &Parameter,
        from: Distribution,
        seed: u64,
        stream: u64,
    ) {
        let Distribution { deviation, cutoff } = from;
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

    pub(crate) fn write_to(self, weights: &Flat) {
        for (slot, values) in self.0 {
            weights.write(slot, &values);
        }
    }
}

pub(crate) fn root_mean_square(values: &[f32]) -> f32 {
    let squares: f64 = values.iter().map(|&value| f64::from(value).powi(2)).sum();
    (squares / values.len() as f64).sqrt() as f32
}
