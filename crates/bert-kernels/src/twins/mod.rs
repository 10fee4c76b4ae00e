//! The operations in plain burn operations, which burn differentiates. They are slow, and define
//! what every fused kernel must compute.

mod optimizer;

use std::f32::consts::FRAC_1_SQRT_2;
use std::ops::Range;

use burn_tensor::{DType, Device, Tensor, activation};

pub(crate) use self::optimizer::{adamw, l2_norm, update};
use crate::autodiff::{is_on_cpu, record};
use crate::layers::{GELU_FACTORS, LEFT_OUT};
use crate::{
    Activation, Activations, Attention, Backend, Dropout, Indices, Linear, Lookup, Loss, Norm,
    Rope, Sample, Score, Weight, tensor, values,
};

/// The backend that overrides nothing.
pub struct Plain {
    /// Any of burn's.
    pub device: Device,
    /// The number format of the matrix products.
    pub precision: DType,
}

impl Plain {
    /// On the CPU in f32: the reference for all others.
    pub fn f32() -> Self {
        Self { device: Device::flex(), precision: DType::F32 }
    }
}

impl Backend for Plain {
    fn device(&self) -> &Device {
        &self.device
    }

    fn name(&self) -> String {
        "plain operations".into()
    }

    fn precision(&self) -> DType {
        self.precision
    }
}

/// `y[t] = Σ table[rows[t]]` over the tables. Each table is `[its rows, H]`, and `y` is `[T, H]`.
pub(crate) fn embed(lookups: &[Lookup]) -> Activations {
    let picked = lookups.iter().map(|lookup| pick_rows(lookup.table.tensor().into(), &lookup.rows));
    picked.map(Activations::into_tensor).reduce(|a, b| a + b).expect("there is a table").into()
}

/// `y[n] = x[rows[n]]`, from `[T, H]` to `[N, H]`. This is PyTorch's `index_select`.
pub(crate) fn pick_rows(x: Activations, rows: &Indices) -> Activations {
    let x = x.into_tensor();
    let rows = rows.tensor(&x.device());
    x.select(0, rows).into()
}

/// The mean of each run of rows, from `[T, H]` to `[runs, H]`.
pub(crate) fn mean_rows(x: Tensor<2>, lengths: &[usize]) -> Tensor<2> {
    let tokens = lengths.iter().sum();
    let mut weights = vec![0.0; lengths.len() * tokens];
    let mut start = 0;
    for (row, &length) in weights.chunks_mut(tokens).zip(lengths) {
        row[start..start + length].fill(1.0 / length as f32);
        start += length;
    }
    tensor(weights, [lengths.len(), tokens], &x.device()).matmul(x.cast(DType::F32))
}

/// `y = x × mask / (1 - rate)`, where the mask is 0 or 1. `x` and `y` are `[T, H]`.
pub(crate) fn dropout(x: Tensor<2>, dropout: Option<&Dropout>) -> Tensor<2> {
    let Some(dropout) = dropout else { return x };
    let [tokens, width] = x.dims();
    let factors = dropout.factors((0..tokens).map(|token| (token, 0)), width, &x.device());
    let dtype = x.dtype();
    (x.cast(DType::F32) * factors).cast(dtype)
}

/// `x × weightᵀ + bias`, from `[T, in]` to `[T, out]`. The matmul is in `precision`, and the result
/// in f32.
pub(crate) fn affine(x: Tensor<2>, layer: &Linear, precision: DType) -> Tensor<2> {
    let weight = layer.weight.tensor().cast(precision);
    add_bias(x.cast(precision).matmul(weight.transpose()).cast(DType::F32), layer.bias.as_ref())
}

fn add_bias(x: Tensor<2>, bias: Option<&Weight>) -> Tensor<2> {
    match bias {
        Some(bias) => x + bias.tensor(),
        None => x,
    }
}

/// `activation(x × weightᵀ + bias)`, from `[T, in]` to `[T, out]` in `precision`.
pub(crate) fn linear(
    x: Tensor<2>,
    layer: &Linear,
    activation: Activation,
    precision: DType,
) -> Tensor<2> {
    activate(affine(x, layer, precision), activation).cast(precision)
}

pub(crate) fn activate(z: Tensor<2>, function: Activation) -> Tensor<2> {
    match function {
        Activation::Identity => z,
        Activation::Gelu => ((z.clone() * FRAC_1_SQRT_2).erf() + 1.0) * z * 0.5,
        Activation::ApproximateGelu => {
            let slope = z.clone() * z.clone() * GELU_FACTORS[1] + GELU_FACTORS[0];
            activation::sigmoid(slope * z.clone()) * z
        }
        Activation::Relu => activation::relu(z),
        Activation::Silu => activation::sigmoid(z.clone()) * z,
        Activation::Tanh => z.tanh(),
    }
}

/// `activation(first half) × second half`, from `[T, 2I]` to `[T, I]`.
pub(crate) fn gate(halves: Tensor<2>, activation: Activation) -> Tensor<2> {
    let dtype = halves.dtype();
    let width = halves.dims()[1] / 2;
    let [first, second] =
        [0, width].map(|start| halves.clone().narrow(1, start, width).cast(DType::F32));
    (activate(first, activation) * second).cast(dtype)
}

/// Applies any RoPE to Q and K in `qkv`, `[T, 3H]`. With `a` and `b` the halves of a head, they
/// become `a cos - b sin` and `b cos + a sin`.
pub(crate) fn rotate(qkv: Tensor<2>, attention: &Attention) -> Tensor<2> {
    let Some(Rope { table, positions }) = &attention.rope else { return qkv };
    let tokens = positions.len();
    let width = qkv.dims()[1] / 3;
    let half = width / attention.heads / 2;
    let angles = table.clone().select(0, positions.tensor(&table.device()));
    let [cos, sin] =
        [0, half].map(|start| angles.clone().narrow(1, start, half).reshape([tokens, 1, half]));
    let heads = qkv.clone().narrow(1, 0, 2 * width).cast(DType::F32);
    let heads = heads.reshape([tokens, 2 * attention.heads, 2 * half]);
    let [a, b] = [0, half].map(|start| heads.clone().narrow(2, start, half));
    let turned = vec![a.clone() * cos.clone() - b.clone() * sin.clone(), b * cos + a * sin];
    let turned = Tensor::cat(turned, 2).reshape([tokens, 2 * width]).cast(qkv.dtype());
    Tensor::cat(vec![turned, qkv.narrow(1, 2 * width, width)], 1)
}

/// `dropout(softmax(Q Kᵀ / √head_size)) V` for each sequence and head. `qkv` is `[T, 3H]`, and the
/// result `[T, H]`.
pub(crate) fn attention(qkv: &Tensor<2>, attention: &Attention) -> Tensor<2> {
    let sequences = attention.sequences.spans().map(|span| attend(qkv, attention, span));
    // In f32 the rounded result takes a gradient of either precision.
    Tensor::cat(sequences.collect(), 0).cast(DType::F32)
}

/// Attention within the sequence whose tokens are `span`. The result is `[span.len(), H]`.
fn attend(qkv: &Tensor<2>, attention: &Attention, span: Range<usize>) -> Tensor<2> {
    let length = span.len();
    let heads = attention.heads;
    let width = qkv.dims()[1] / 3;
    let head_size = width / heads;
    let device = qkv.device();
    let [q, k, v] = [0, 1, 2].map(|part| {
        let own = qkv.clone().narrow(0, span.start, length).narrow(1, part * width, width);
        own.reshape([length, heads, head_size]).swap_dims(0, 1)
    });
    let scores = q.cast(DType::F32).matmul(k.cast(DType::F32).swap_dims(1, 2));
    let mut scores = scores * (head_size as f32).sqrt().recip();
    if attention.window.is_some() {
        let mask = (0..length).flat_map(|query| {
            let reach = attention.reach(query, length);
            (0..length).map(move |key| if reach.contains(&key) { 0.0 } else { -1e30 })
        });
        scores = scores + tensor(mask.collect(), [length, length], &device).unsqueeze();
    }
    let mut weights = activation::softmax(scores, 2);
    if let Some(dropout) = &attention.dropout {
        let rows = (0..heads).flat_map(|head| span.clone().map(move |token| (token, head)));
        weights = weights * dropout.factors(rows, length, &device).reshape([heads, length, length]);
    }
    weights.cast(v.dtype()).matmul(v).swap_dims(0, 1).reshape([length, width])
}

/// `(x - mean) / √(variance + epsilon) × weight + bias` for each row of `[T, H]`. The result is
/// f32, since it is the residual stream.
pub(crate) fn layer_norm(x: Tensor<2>, norm: &Norm) -> Tensor<2> {
    let x = x.cast(DType::F32);
    let centred = x.clone() - x.mean_dim(1);
    let variance = (centred.clone() * centred.clone()).mean_dim(1);
    add_bias(centred / (variance + norm.epsilon).sqrt() * norm.weight.tensor(), norm.bias.as_ref())
}

/// Moves `x` to the CPU, and its gradient back.
pub(crate) fn to_cpu(x: Tensor<2>) -> Tensor<2> {
    if is_on_cpu(&x) {
        return x;
    }
    let moved = record([x.into()], |[x], _| {
        let x = x.into_tensor();
        let device = x.device();
        let backward = move |dy: Tensor<2>, _: &mut _| [tensor(values(&dy), dy.dims(), &device)];
        (tensor(values(&x), x.dims(), &Device::flex()).into(), Box::new(backward))
    });
    moved.into_tensor()
}

/// Of each row. On the CPU burn adds a row up in one run, which in f32 is too coarse for a large vocabulary.
fn log_softmax(logits: Tensor<2>) -> Tensor<2> {
    let dtype = if is_on_cpu(&logits) { DType::F64 } else { DType::F32 };
    activation::log_softmax(logits.cast(dtype), 1).cast(DType::F32)
}

/// `loss[n] = -log_softmax(logits[n])[labels[n]]`, from `[N, V]` to `[N, 1]`.
pub(crate) fn cross_entropy(logits: Tensor<2>, labels: &Indices) -> Tensor<2> {
    let labels = labels.tensor(&logits.device()).reshape([labels.len(), 1]);
    log_softmax(logits).gather(1, labels).neg()
}

/// The loss of [`Backend::sampled_decoder_loss`], from all `[N, V]` logits.
pub(crate) fn sampled_loss(
    logits: Tensor<2>,
    labels: &Indices,
    sample: &Sample,
    scale: f32,
) -> Loss {
    let correction = |id: u32| -sample.rates[id as usize].ln();
    let losses = |label_offset: &dyn Fn(u32) -> f32| {
        let mut offsets = vec![LEFT_OUT; labels.len() * sample.rates.len()];
        for (row, &label) in offsets.chunks_mut(sample.rates.len()).zip(labels.iter()) {
            sample.ids.iter().for_each(|&id| row[id as usize] = correction(id));
            row[label as usize] = label_offset(label);
        }
        cross_entropy(logits.clone() + tensor(offsets, logits.dims(), &logits.device()), labels)
    };
    Loss { terms: losses(&|_| 0.0).without_autodiff(), ..Loss::new(losses(&correction), scale) }
}

/// Each row's cross-entropy, and whether its label has the largest logit. `logits` is `[N, V]`.
pub(crate) fn scores(logits: Tensor<2>, labels: &Indices) -> Vec<Score> {
    let lowest = values(&log_softmax(logits.clone()).max_dim(1).neg());
    let losses = values(&cross_entropy(logits, labels));
    losses
        .into_iter()
        .zip(lowest)
        .map(|(loss, lowest)| Score { loss, is_top: loss <= lowest })
        .collect()
}
