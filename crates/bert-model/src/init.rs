//! Initial weights: BERT's own, the fast start, and new rows for a vocabulary that has grown.

use std::collections::BTreeMap;
use std::f32::consts::PI;

use bert_kernels::{Kernels, tensor, values};
use burn::tensor::Device;
use rayon::prelude::*;
use toolkit::random::Random;

use crate::config::{
    DECODER_BIAS, POSITION_EMBEDDINGS, TOKEN_TYPE_EMBEDDINGS, WORD_EMBEDDINGS, layer_module,
};
use crate::{Config, Model, Parameter, Role};

/// Keeps these random numbers apart from others with the same seed.
const INIT_STREAM: u64 = u64::from_le_bytes(*b"initial ");

/// Hidden dimensions that carry the position, as cosine and sine pairs.
const POSITION_DIMENSIONS: usize = 16;
const POSITION_AMPLITUDE: f32 = 0.05;
/// The attention logit of the neighbour that a head looks at.
const SHARPNESS: f32 = 6.0;
const NEIGHBOUR_LAYERS: usize = 2;
const NEIGHBOURS: [f32; 4] = [-1.0, 1.0, -2.0, 2.0];
/// The value and output weights of those layers start at this over the root of the hidden size.
const VALUE_GAIN: f32 = 0.68;

/// How a new model starts.
#[derive(Clone, Copy)]
pub enum Init<'a> {
    /// As in Transformers.
    Normal,
    /// From the tokens' log-frequencies, with heads that already attend to their neighbours. A
    /// normal start spends most of a short run waiting for heads to find them.
    Fast(&'a [f32]),
}

type Values = BTreeMap<String, Vec<f32>>;

impl Model {
    /// A new model, which depends on `seed` alone.
    pub fn new(config: Config, init: Init, seed: u64, device: &Device) -> Self {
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
            attend_to_neighbours(&mut all, &config, Random::new(&[seed, INIT_STREAM]));
        }
        let weights = parameters.into_iter().map(|Parameter { name, shape, .. }| {
            let weight = tensor(all.remove(&name).unwrap_or_default(), shape, device);
            (name, weight)
        });
        Self {
            weights: weights.collect(),
            config,
            kernels: Kernels::for_device(device),
            carried: BTreeMap::new(),
        }
    }

    /// Gives the ids from `first` on new embeddings and biases, each the mean of the old tokens
    /// that `pieces` lists for it. The table grows where it must.
    pub fn grow_vocabulary(&mut self, first: usize, pieces: &[Vec<u32>]) {
        let (size, hidden) =
            (self.config.vocab_size.max(first + pieces.len()), self.config.hidden_size);
        for (name, width, shape) in
            [(WORD_EMBEDDINGS, hidden, [size, hidden]), (DECODER_BIAS, 1, [1, size])]
        {
            let (mut table, device) = (values(&self.weights[name]), self.weights[name].device());
            table.resize(size * width, 0.0);
            let (old, new) = table.split_at_mut(first * width);
            for (row, pieces) in new.chunks_mut(width).zip(pieces) {
                for (column, value) in row.iter_mut().enumerate() {
                    let parts = pieces.iter().map(|&piece| old[piece as usize * width + column]);
                    *value = parts.sum::<f32>() / pieces.len() as f32;
                }
            }
            self.weights.insert(name.into(), tensor(table, shape, &device));
        }
        self.config.vocab_size = size;
    }
}

fn normal(parameter: &Parameter, deviation: f32, [seed, index]: [u64; 2]) -> Vec<f32> {
    let [rows, width] = parameter.shape;
    let mut values = vec![f32::from(parameter.role == Role::Gain); rows * width];
    if matches!(parameter.role, Role::Embedding | Role::Linear) {
        values.par_chunks_mut(width).enumerate().for_each(|(row, values)| {
            let mut random = Random::new(&[seed, INIT_STREAM, index, row as u64]);
            values.fill_with(|| deviation * random.normal());
        });
    }
    values
}

fn rows<'a>(all: &'a mut Values, name: &str, width: usize) -> std::slice::ChunksMut<'a, f32> {
    all.get_mut(name).expect("one of the configuration's parameters").chunks_mut(width)
}

/// A few hidden dimensions hold only the position, as points on fast-turning circles. A head's
/// key copies them and its query turns them by an offset, so their product peaks at that
/// neighbour. The model stays stock BERT: these are only its starting weights.
fn attend_to_neighbours(all: &mut Values, config: &Config, mut random: Random) {
    let (hidden, deviation) = (config.hidden_size, config.initializer_range as f32);
    let head_size = hidden / config.num_attention_heads;
    let pairs = POSITION_DIMENSIONS.min(head_size).min(hidden / 2) / 2;
    let reserved = 2 * pairs;
    if pairs == 0 {
        return;
    }
    // The jitter keeps the circles from all lining up again at some distance.
    let speed = |pair| {
        (0.1 + 0.8 * pair as f32 / (pairs.max(2) - 1) as f32) * PI + 0.1 * random.unit() as f32
    };
    let speeds: Vec<f32> = (0..pairs).map(speed).collect();

    rows(all, TOKEN_TYPE_EMBEDDINGS, hidden).for_each(|row| row.fill(0.0));
    rows(all, WORD_EMBEDDINGS, hidden).for_each(|row| row[..reserved].fill(0.0));
    for (position, row) in rows(all, POSITION_EMBEDDINGS, hidden).enumerate() {
        row.fill(0.0);
        for (pair, speed) in row.chunks_mut(2).zip(&speeds) {
            let (sin, cos) = (position as f32 * speed).sin_cos();
            pair.copy_from_slice(&[POSITION_AMPLITUDE * cos, POSITION_AMPLITUDE * sin]);
        }
    }

    // The squared length of the position part once the embedding is normalized.
    let (position, word) =
        (pairs as f32 * POSITION_AMPLITUDE.powi(2), (hidden - reserved) as f32 * deviation.powi(2));
    let normalized = hidden as f32 * position / (position + word);
    let gain = (SHARPNESS * (head_size as f32).sqrt() / normalized).sqrt();
    let enlarge = VALUE_GAIN / (hidden as f32).sqrt() / deviation;
    for layer in 0..NEIGHBOUR_LAYERS.min(config.num_hidden_layers) {
        let weight = |name: &str| layer_module(layer, &format!("attention.{name}.weight"));
        for (name, turns) in [("self.query", 1.0), ("self.key", 0.0)] {
            for (head, offset) in rows(all, &weight(name), head_size * hidden).zip(NEIGHBOURS) {
                for (index, row) in head.chunks_mut(hidden).take(reserved).enumerate() {
                    let (sin, cos) = (turns * offset * speeds[index / 2]).sin_cos();
                    let rotation = if index % 2 == 0 { [cos, -sin] } else { [sin, cos] };
                    row[..reserved].fill(0.0);
                    row[index / 2 * 2..][..2].copy_from_slice(&rotation.map(|value| gain * value));
                }
            }
        }
        // What a head reads must be loud enough to matter, and must leave the position alone.
        for row in rows(all, &weight("self.value"), hidden) {
            row.iter_mut().for_each(|value| *value *= enlarge);
            row[..reserved].fill(0.0);
        }
        for (index, row) in rows(all, &weight("output.dense"), hidden).enumerate() {
            row.iter_mut().for_each(|value| *value *= if index < reserved { 0.0 } else { enlarge });
        }
    }
}
