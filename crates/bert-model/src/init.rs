//! Initial weights: BERT's own, the fast start, and new rows for a vocabulary that has grown.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bert_kernels::Backend;
use rayon::prelude::*;
use toolkit::Result;
use toolkit::random::{Random, key};

use crate::config::{DECODER_BIAS, WORD_EMBEDDINGS};
use crate::neighbours::attend_to_neighbours;
use crate::{Config, Head, Model, Parameter, Role};

/// Keeps these random numbers apart from others with the same seed.
const INIT_STREAM: u64 = u64::from_le_bytes(*b"initial ");

/// The fast start's gain before the decoder. Small embeddings then give confident logits sooner.
const HEAD_GAIN: f32 = 2.0;

/// How a new model starts.
#[derive(Clone, Copy)]
pub enum Init<'a> {
    /// As in Transformers.
    Normal,
    /// From the tokens' log-frequencies, with heads that already attend to their neighbours. A
    /// normal start spends most of a short run waiting for heads to find them.
    Fast(&'a [f32]),
}

pub(crate) type Values = BTreeMap<String, Vec<f32>>;

impl Model {
    /// A new model, which depends on `seed` alone.
    pub fn new(config: Config, init: Init, seed: u64, backend: Arc<dyn Backend>) -> Self {
        let parameters = config.parameters();
        let drawn = parameters.iter().zip(0..).map(|(parameter, index)| {
            (
                parameter.name.clone(),
                normal(parameter, config.initializer_range as f32, [seed, index]),
            )
        });
        let mut all: Values = drawn.collect();
        if let Some(pad) = config.pad_token_id {
            rows(&mut all, WORD_EMBEDDINGS, config.hidden_size)
                .nth(pad as usize)
                .into_iter()
                .for_each(|row| row.fill(0.0));
        }
        if let Init::Fast(log_frequencies) = init {
            all.insert(DECODER_BIAS.into(), log_frequencies.into());
            all.insert(
                "cls.predictions.transform.LayerNorm.weight".into(),
                vec![HEAD_GAIN; config.hidden_size],
            );
            attend_to_neighbours(&mut all, &config, Random::new(&[seed, INIT_STREAM]));
        }
        let model = Self::zeros(config, backend);
        for (name, values) in all {
            model.write(&name, &values);
        }
        model
    }

    /// Brings a head into use, with new weights for the parts that the model does not have.
    pub fn add_head(&mut self, head: Head, seed: u64, origin: &Path) -> Result<()> {
        let missing = self.adopt_head(head, origin)?;
        let deviation = self.config.initializer_range as f32;
        for (parameter, index) in head.parameters(&self.config).into_iter().zip(0..) {
            if missing.contains(&parameter.name) {
                let stream = key(&[INIT_STREAM, head as u64, index]);
                self.write(&parameter.name, &normal(&parameter, deviation, [seed, stream]));
            }
        }
        Ok(())
    }

    /// Gives the ids from `first` on new embeddings and biases, each the mean of the old tokens
    /// that `pieces` lists for it. The table grows where it must.
    pub fn grow_vocabulary(&mut self, first: usize, pieces: &[Vec<u32>]) {
        let vocab_size = self.config.vocab_size.max(first + pieces.len());
        let grown = Self::zeros(Config { vocab_size, ..self.config.clone() }, self.backend.clone());
        for Parameter { name, .. } in self.parameters() {
            let mut values = self.read(&name);
            if [WORD_EMBEDDINGS, DECODER_BIAS].contains(&name.as_str()) {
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
            grown.write(&name, &values);
        }
        (self.config, self.weights) = (grown.config, grown.weights);
    }
}

fn normal(parameter: &Parameter, deviation: f32, [seed, index]: [u64; 2]) -> Vec<f32> {
    let [rows, width] = parameter.shape;
    let mut values = vec![f32::from(parameter.role == Role::Gain); rows * width];
    if parameter.is_matrix() {
        values.par_chunks_mut(width).enumerate().for_each(|(row, values)| {
            let mut random = Random::new(&[seed, INIT_STREAM, index, row as u64]);
            values.fill_with(|| deviation * random.normal());
        });
    }
    values
}

pub(crate) fn rows<'a>(
    all: &'a mut Values,
    name: &str,
    width: usize,
) -> std::slice::ChunksMut<'a, f32> {
    all.get_mut(name).expect("one of the configuration's parameters").chunks_mut(width)
}
