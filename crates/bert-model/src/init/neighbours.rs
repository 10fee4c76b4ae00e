//! Starting weights with which heads already attend to their neighbours.

use std::f32::consts::PI;

use toolkit::random::Random;

use super::{INIT_STREAM, Values};
use crate::config::Config;
use crate::parameters::Slot;

/// Hidden dimensions that carry the position, as cosine and sine pairs.
const POSITION_DIMENSIONS: usize = 16;
const POSITION_AMPLITUDE: f32 = 0.08;
/// The attention logit of the neighbour that a head looks at.
const SHARPNESS: f32 = 10.0;
/// More layers, and heads for farther offsets, learn less.
pub(crate) const NEIGHBOUR_LAYERS: usize = 2;
pub(crate) const NEIGHBOURS: [f32; 2] = [-1.0, 1.0];
/// The value and output weights of those layers start at this over the root of the hidden size.
const VALUE_GAIN: f32 = 0.9;
const SPEED_DRAWS: usize = 256;

/// The embedding tables of an encoder with absolute positions.
pub(crate) struct EmbeddingSlots {
    pub(crate) word: Slot,
    pub(crate) position: Slot,
    pub(crate) token_type: Slot,
}

/// The matrices of one layer's attention.
pub(crate) struct AttentionSlots {
    pub(crate) query: Slot,
    pub(crate) key: Slot,
    pub(crate) value: Slot,
    pub(crate) output: Slot,
}

/// The number of circles, each of which takes two of the first hidden dimensions.
pub(crate) fn position_pairs(config: &Config) -> usize {
    let head_size = config.hidden_size / config.num_attention_heads;
    POSITION_DIMENSIONS.min(head_size).min(config.hidden_size / 2) / 2
}

/// A few hidden dimensions hold only the position, as points on fast-turning circles. A head's
/// key copies them and its query turns them by an offset, so their dot product peaks at that
/// neighbour. The model stays a stock one: these are only its starting weights.
pub(crate) fn attend_to_neighbours(
    values: &mut Values,
    config: &Config,
    tables: EmbeddingSlots,
    layers: impl Iterator<Item = AttentionSlots>,
    seed: u64,
) {
    let hidden = config.hidden_size;
    let deviation = config.initializer_range as f32;
    let head_size = hidden / config.num_attention_heads;
    let pairs = position_pairs(config);
    let reserved = 2 * pairs;
    if pairs == 0 {
        return;
    }
    let speeds = speeds(pairs, config.max_position_embeddings, Random::new(&[seed, INIT_STREAM]));

    values.of(tables.token_type).fill(0.0);
    for row in values.rows(tables.word, hidden) {
        row[..reserved].fill(0.0);
    }
    for (position, row) in values.rows(tables.position, hidden).enumerate() {
        row.fill(0.0);
        for (pair, speed) in row.chunks_mut(2).zip(&speeds) {
            let (sin, cos) = (position as f32 * speed).sin_cos();
            pair.copy_from_slice(&[POSITION_AMPLITUDE * cos, POSITION_AMPLITUDE * sin]);
        }
    }

    // The squared norms of an embedding's two parts, and of the position part after the layer norm.
    let position = pairs as f32 * POSITION_AMPLITUDE.powi(2);
    let word = (hidden - reserved) as f32 * deviation.powi(2);
    let normalized = hidden as f32 * position / (position + word);
    let gain = (SHARPNESS * (head_size as f32).sqrt() / normalized).sqrt();
    let enlarge = VALUE_GAIN / (hidden as f32).sqrt() / deviation;
    for layer in layers.take(NEIGHBOUR_LAYERS) {
        for (matrix, turns) in [(layer.query, 1.0), (layer.key, 0.0)] {
            for (head, offset) in values.rows(matrix, head_size * hidden).zip(NEIGHBOURS) {
                for (index, row) in head.chunks_mut(hidden).take(reserved).enumerate() {
                    let (sin, cos) = (turns * offset * speeds[index / 2]).sin_cos();
                    let rotation = if index % 2 == 0 { [cos, -sin] } else { [sin, cos] };
                    row[..reserved].fill(0.0);
                    row[index / 2 * 2..][..2].copy_from_slice(&rotation.map(|value| gain * value));
                }
            }
        }
        // What a head reads must be loud enough to matter, and must leave the position alone.
        for row in values.rows(layer.value, hidden) {
            row.iter_mut().for_each(|value| *value *= enlarge);
            row[..reserved].fill(0.0);
        }
        for (index, row) in values.rows(layer.output, hidden).enumerate() {
            row.iter_mut().for_each(|value| *value *= if index < reserved { 0.0 } else { enlarge });
        }
    }
}

/// Radians a position for each circle. Where they all line up again, a head mistakes a distant
/// token for its neighbour, so this keeps the draw that leaks the least attention within a row.
fn speeds(pairs: usize, positions: usize, mut random: Random) -> Vec<f32> {
    let mut draw = || -> Vec<f32> {
        let place = |pair| (pair as f32 + random.unit() as f32) / pairs as f32;
        (0..pairs).map(place).map(|place| (0.1 + 0.8 * place) * PI).collect()
    };
    let leak = |speeds: &[f32]| -> f32 {
        let likeness =
            |distance| speeds.iter().map(|speed| (speed * distance as f32).cos()).sum::<f32>();
        (1..positions).map(|distance| (SHARPNESS * likeness(distance) / pairs as f32).exp()).sum()
    };
    let draws = (0..SPEED_DRAWS).map(|_| draw()).map(|speeds| (leak(&speeds), speeds));
    draws.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there are draws").1
}
