//! Starting weights with which heads already attend to their neighbours, through RoPE.

use super::ModernBertModel;
use crate::config::Config;
use crate::init::neighbours::{NEIGHBOUR_LAYERS, NEIGHBOURS};
use crate::init::{Values, root_mean_square};

/// How many of RoPE's fastest circles a head uses. The slower ones cannot tell neighbours apart.
const CIRCLES: usize = 6;
/// The attention logit of the neighbour that a head looks at.
const SHARPNESS: f32 = 30.0;
/// The value and output weights of those layers start at this over the root of the hidden size.
const VALUE_GAIN: f32 = 0.7;

/// Hidden dimension 0 is the same in every token. A head's key and query read it, so RoPE turns
/// them into the position, and the query starts turned by an offset. Their dot product then peaks
/// at that neighbour. The model stays a stock one: these are only its starting weights.
pub(super) fn attend_to_neighbours(values: &mut Values, config: &Config, model: &ModernBertModel) {
    let hidden = config.hidden_size;
    let head_size = hidden / config.num_attention_heads;
    let half = head_size / 2;
    let circles = CIRCLES.min(half);
    let root = (hidden as f32).sqrt();

    // As large as all the token's other dimensions together, so the norm leaves it half the energy.
    let constant = root * root_mean_square(values.of(model.tokens.table));
    values.rows(model.tokens.table, hidden).for_each(|row| row[0] = constant);
    let normalized = root / 2.0_f32.sqrt();
    let gain = (SHARPNESS * (head_size as f32).sqrt() / circles as f32).sqrt() / normalized;

    for layer in model.layers.iter().take(NEIGHBOUR_LAYERS) {
        let matrix = values.of(layer.query_key_value.weight);
        let (query, rest) = matrix.split_at_mut(hidden * hidden);
        let (key, value) = rest.split_at_mut(hidden * hidden);
        for (matrix, turns) in [(query, 1.0), (key, 0.0)] {
            for (head, offset) in matrix.chunks_mut(head_size * hidden).zip(NEIGHBOURS) {
                for circle in 0..circles {
                    let speed = layer.rope_theta.powf(-(circle as f32) / half as f32);
                    let (sin, cos) = (turns * offset * speed).sin_cos();
                    head[circle * hidden] = gain * cos;
                    head[(half + circle) * hidden] = gain * sin;
                }
            }
        }
        // What a head reads must be loud enough to matter, and must leave the constant alone.
        resize(value, VALUE_GAIN / root);
        value.chunks_mut(hidden).for_each(|row| row[0] = 0.0);
        let output = values.of(layer.attention_output.weight);
        resize(output, VALUE_GAIN / root);
        output[..hidden].fill(0.0);
    }
}

fn resize(values: &mut [f32], size: f32) {
    let factor = size / root_mean_square(values);
    values.iter_mut().for_each(|value| *value *= factor);
}
