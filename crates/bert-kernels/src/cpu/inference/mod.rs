//! The CPU's backend for forward passes alone. Its weights are packed once, in f32, bf16 or int8, and it
//! keeps nothing for a backward pass.
//!
//! In int8 each row of a weight has a scale, and each token's activations get a scale and a zero point as
//! they are multiplied. The residual stream, the norms and the softmax are f32 in every precision.
//!
//! `rten-gemm` is as fast in f32 and int8, but has no bf16 and would quantize in passes of its own. `tract-linalg`
//! is slower.

mod attention;
mod factors;
mod format;
mod functions;
mod kernel;
mod output;
mod product;
mod storage;

use std::ops::Range;
use std::sync::Arc;

use burn_tensor::{DType, Device, Tensor};
use ndarray::ArrayView2;
use rayon::prelude::*;

use self::factors::Tile;
use self::format::Format;
use self::functions::activate;
use self::product::Multiplier;
use self::storage::{Slots, vector};
use super::isa::vectorized;
use super::{Matrix, ROWS_PER_TASK, decoder, math, rope, rows};
use crate::{
    Activation, Activations, Attention, Backend, Dropout, Flat, Indices, Isa, Layout, Linear,
    Lookup, Norm, Score, Weight,
};

/// The processor, for a model that is not being trained. It must not be given a [`Dropout`].
pub struct CpuInference {
    layers: Multiplier,
    /// Attention and the heads lose too much in int8, and are a small part of the work.
    attention: Multiplier,
    heads: Multiplier,
    device: Device,
}

impl CpuInference {
    /// `precision` is f32, bf16 or int8. Each works everywhere, but bf16 pays only where
    /// [`Isa::is_faster_in_bf16`], and int8 where [`Isa::is_faster_in_int8`].
    pub fn new(isa: Isa, precision: DType) -> Self {
        let formats = match precision {
            DType::BF16 => [Format::Bf16; 3],
            DType::I8 if isa.is_faster_in_bf16() => [Format::Int8, Format::Bf16, Format::F32],
            DType::I8 => [Format::Int8, Format::F32, Format::F32],
            _ => [Format::F32; 3],
        };
        let [layers, attention, heads] = formats.map(|format| Multiplier::best(isa, format));
        Self { layers, attention, heads, device: Device::flex() }
    }

    fn tiles(&self, x: &Matrix) -> Vec<Tile> {
        self.layers.tiles(x.values(), x.columns)
    }

    /// Changes each row of `values` in place. `change` also gets the row's number.
    fn each_row(
        &self,
        values: &mut [f32],
        width: usize,
        change: impl Fn(usize, &mut [f32]) + Sync,
    ) {
        values.par_chunks_mut(ROWS_PER_TASK * width).enumerate().for_each(|(task, rows)| {
            vectorized!(
                self.layers.isa,
                for (index, row) in rows.chunks_exact_mut(width).enumerate() {
                    change(task * ROWS_PER_TASK + index, row);
                }
            );
        });
    }

    /// `activation(x Wᵀ + b)`.
    fn activated(
        &self,
        multiplier: &Multiplier,
        x: Activations,
        layer: &Linear,
        activation: Activation,
    ) -> Matrix {
        let (x, width) = (Matrix::from(x), layer.weight.shape[0]);
        let mut y = affine(multiplier, &multiplier.tiles(x.values(), x.columns), layer, 0..width);
        if activation != Activation::Identity {
            self.each_row(
                &mut y,
                width,
                #[inline(always)]
                |_, row| activate(self.layers.isa, activation, row),
            );
        }
        Matrix::new(y, width)
    }

    /// `x Wᵀ + b + residual`, through any `norm`.
    fn with_residual(
        &self,
        x: Vec<Tile>,
        layer: &Linear,
        residual: &Matrix,
        norm: Option<&Norm>,
    ) -> Activations {
        let (width, residual) = (residual.columns, residual.values());
        let mut y = affine(&self.layers, &x, layer, 0..width);
        let norm = norm.map(RowNorm::new);
        self.each_row(
            &mut y,
            width,
            #[inline(always)]
            |token, row| {
                math::add(row, &residual[token * width..]);
                if let Some(norm) = &norm {
                    norm.apply(row);
                }
            },
        );
        Matrix::new(y, width).into()
    }

    /// Attention for the queries of `tokens`, whose rows of `x` are `own` unless they are all of it.
    fn attend(
        &self,
        x: &Matrix,
        (tokens, own): (&[u32], Option<&Matrix>),
        qkv: &Linear,
        attention: &Attention,
    ) -> Activations {
        let width = qkv.weight.shape[0] / 3;
        let (all, own) = (self.tiles(x), own.map(|own| self.tiles(own)));
        let mut queries = affine(&self.layers, own.as_ref().unwrap_or(&all), qkv, 0..width);
        let mut keys_and_values = affine(&self.layers, &all, qkv, width..3 * width);
        if let Some(turns) = &attention.rope {
            let table = Matrix::from(turns.table.clone());
            let table = Vec::from_iter(table.values().chunks(table.columns));
            let angles = |token: usize| table[turns.positions[token] as usize];
            self.each_row(
                &mut queries,
                width,
                #[inline(always)]
                |index, row| {
                    rope::rotate_heads(row, angles(tokens[index] as usize), rope::FORWARDS);
                },
            );
            self.each_row(
                &mut keys_and_values,
                2 * width,
                #[inline(always)]
                |token, row| {
                    rope::rotate_heads(&mut row[..width], angles(token), rope::FORWARDS);
                },
            );
        }
        let [queries, keys_and_values] =
            [(&queries, width), (&keys_and_values, 2 * width)].map(|(values, width)| {
                ArrayView2::from_shape((values.len() / width, width), values).expect("whole rows")
            });
        let context =
            attention::attend(&self.attention, attention, tokens, queries, keys_and_values);
        Matrix::new(context, width).into()
    }
}

/// These `columns` of `x Wᵀ + b`.
fn affine(multiplier: &Multiplier, x: &[Tile], layer: &Linear, columns: Range<usize>) -> Vec<f32> {
    let slots = Slots::of(&layer.weight);
    let panels = slots.iter().flat_map(|slot| slot.panels(multiplier, layer.weight.shape[1]));
    multiplier.multiply(x, panels, &vector(layer.bias.as_ref()), columns)
}

/// A `LayerNorm` with its values at hand.
struct RowNorm {
    weight: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f32,
}

impl RowNorm {
    fn new(norm: &Norm) -> Self {
        let (weight, mut bias) = (vector(Some(&norm.weight)), vector(norm.bias.as_ref()));
        bias.resize(weight.len(), 0.0);
        Self { weight, bias, epsilon: norm.epsilon }
    }

    #[inline(always)]
    fn apply(&self, row: &mut [f32]) {
        let rstd = math::centre(row, self.epsilon);
        for ((value, weight), bias) in row.iter_mut().zip(&self.weight).zip(&self.bias) {
            *value = *value * rstd * weight + bias;
        }
    }
}

impl Backend for CpuInference {
    fn device(&self) -> &Device {
        &self.device
    }

    fn name(&self) -> String {
        self.layers.isa.to_string()
    }

    fn precision(&self) -> DType {
        match self.layers.kernel.format {
            Format::F32 => DType::F32,
            Format::Bf16 => DType::BF16,
            Format::Int8 => DType::I8,
        }
    }

    fn is_forward_only(&self) -> bool {
        true
    }

    fn allocate_weights(&self, layout: Arc<Layout>) -> Flat {
        let storage = Slots::new(&layout, self.layers);
        Flat::new(layout, &self.device, storage)
    }

    fn embed(&self, lookups: &[Lookup]) -> Activations {
        let width = lookups[0].table.shape[1];
        let tables = Vec::from_iter(lookups.iter().flat_map(|lookup| Slots::of(&lookup.table)));
        let mut sums = vec![0.0; lookups[0].rows.len() * width];
        self.each_row(
            &mut sums,
            width,
            #[inline(always)]
            |token, sum| {
                for (table, lookup) in tables.iter().zip(lookups) {
                    math::add(sum, &table.values[lookup.rows[token] as usize * width..][..width]);
                }
            },
        );
        Matrix::new(sums, width).into()
    }

    fn pick_rows(&self, x: Activations, rows: &Indices) -> Activations {
        rows::pick(x, rows)
    }

    fn mean_rows(&self, x: Activations, lengths: &[usize]) -> Activations {
        rows::mean(x, lengths)
    }

    fn linear(&self, x: Activations, layer: &Linear, activation: Activation) -> Activations {
        self.activated(&self.layers, x, layer, activation).into()
    }

    fn head_linear(&self, x: Activations, layer: &Linear, activation: Activation) -> Activations {
        self.activated(&self.heads, x, layer, activation).into()
    }

    fn self_attention(&self, x: Activations, qkv: &Linear, attention: &Attention) -> Activations {
        let x = Matrix::from(x);
        self.attend(&x, (&Vec::from_iter(0..x.rows as u32), None), qkv, attention)
    }

    fn attention_of_rows(
        &self,
        x: Activations,
        qkv: &Linear,
        attention: &Attention,
        rows: &Indices,
    ) -> Activations {
        let own = Matrix::from(self.pick_rows(x.clone(), rows));
        self.attend(&x.into(), (rows, Some(&own)), qkv, attention)
    }

    fn layer_norm(&self, x: Activations, norm: &Norm, _: Option<&Dropout>) -> Activations {
        let (mut x, norm) = (Matrix::from(x), RowNorm::new(norm));
        let width = x.columns;
        self.each_row(
            x.values_mut(),
            width,
            #[inline(always)]
            |_, row| norm.apply(row),
        );
        x.into()
    }

    fn residual_linear(
        &self,
        x: Activations,
        weight: &Weight,
        _: Option<&Dropout>,
        residual: Activations,
    ) -> Activations {
        let layer = Linear::without_bias(weight.clone());
        self.with_residual(self.tiles(&x.into()), &layer, &residual.into(), None)
    }

    fn residual_norm(
        &self,
        x: Activations,
        layer: &Linear,
        _: Option<&Dropout>,
        residual: Activations,
        norm: &Norm,
    ) -> Activations {
        self.with_residual(self.tiles(&x.into()), layer, &residual.into(), Some(norm))
    }

    fn feed_forward(
        &self,
        x: Activations,
        [up, down]: [&Linear; 2],
        activation: Activation,
        _: Option<&Dropout>,
        norm: &Norm,
    ) -> Activations {
        let (x, width) = (Matrix::from(x), up.weight.shape[0]);
        let inner = affine(&self.layers, &self.tiles(&x), up, 0..width);
        let inner = self.layers.tiles_after(
            inner,
            [width; 2],
            #[inline(always)]
            |row| {
                activate(self.layers.isa, activation, row);
            },
        );
        self.with_residual(inner, down, &x, Some(norm))
    }

    fn gated_feed_forward(
        &self,
        x: Activations,
        weights: [&Weight; 2],
        activation: Activation,
        _: Option<&Dropout>,
        residual: Activations,
    ) -> Activations {
        let [up, down] = weights.map(|weight| Linear::without_bias(weight.clone()));
        let width = down.weight.shape[1];
        let halves = affine(&self.layers, &self.tiles(&x.into()), &up, 0..2 * width);
        let inner = self.layers.tiles_after(
            halves,
            [2 * width, width],
            #[inline(always)]
            |row| {
                let (values, gates) = row.split_at_mut(width);
                activate(self.layers.isa, activation, values);
                math::multiply(values, gates);
            },
        );
        self.with_residual(inner, &down, &residual.into(), None)
    }

    fn logits(&self, x: Activations, layer: &Linear) -> Tensor<2> {
        self.activated(&self.heads, x, layer, Activation::Identity).into()
    }

    fn decoder_scores(&self, x: Activations, decoder: &Linear, labels: &Indices) -> Vec<Score> {
        let (x, vocabulary) = (Matrix::from(x), decoder.weight.shape[0]);
        let rows = decoder::block_rows(labels.len(), vocabulary);
        let mut scores = Vec::new();
        for (block, labels) in x.values().chunks(rows * x.columns).zip(labels.chunks(rows)) {
            let block = self.heads.tiles(block, x.columns);
            let mut logits = affine(&self.heads, &block, decoder, 0..vocabulary);
            scores.extend(decoder::score_rows(self.heads.isa, &mut logits, labels, None));
        }
        scores
    }
}
