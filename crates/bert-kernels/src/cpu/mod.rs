//! The backend for the CPU: fused loops in f32, compiled for each instruction set. In bf16 only the
//! factors of matrix products are rounded.

mod adamw;
mod attention;
mod decoder;
mod embedding;
mod feed_forward;
pub(crate) mod inference;
pub(crate) mod isa;
mod linear;
mod math;
mod matmul;
mod matrix;
pub mod memory;
mod muon;
mod norm;
mod rope;
mod rows;
mod sampled_decoder;
mod storage;

use std::sync::Arc;

use burn_tensor::{DType, Device, Tensor};

use self::matmul::Multiplier;
use self::matrix::{Matrix, ROWS_PER_TASK, sum_in_order, zeros};
use self::storage::Values;
use crate::optimizer::{CLIP_EPSILON, Factors};
use crate::{
    Activation, Activations, Attention, Backend, Dropout, Flat, Indices, Isa, Layout, Linear,
    Lookup, Loss, Norm, Sample, Score, Update, Weight,
};

/// The processor, with one of its instruction sets.
pub struct Cpu {
    multiplier: Multiplier,
    device: Device,
}

impl Cpu {
    /// In f32, with this instruction set.
    pub fn new(isa: Isa) -> Self {
        Self { multiplier: Multiplier { isa, precision: DType::F32 }, device: Device::flex() }
    }

    /// In f32, with the fastest instruction set.
    pub fn best() -> Self {
        Self::new(Isa::best())
    }

    /// The same with products in bf16. That works everywhere, but pays only where
    /// [`Isa::is_faster_in_bf16`].
    pub fn in_bf16(mut self) -> Self {
        self.multiplier.precision = DType::BF16;
        self
    }
}

impl Backend for Cpu {
    fn device(&self) -> &Device {
        &self.device
    }

    fn name(&self) -> String {
        self.multiplier.isa.to_string()
    }

    fn precision(&self) -> DType {
        self.multiplier.precision
    }

    fn allocate(&self, layout: Arc<Layout>) -> Flat {
        let storage = Values::zeros(&layout);
        Flat::new(layout, &self.device, storage)
    }

    fn embed(&self, lookups: &[Lookup]) -> Activations {
        embedding::embed(lookups)
    }

    fn pick_rows(&self, x: Activations, rows: &Indices) -> Activations {
        rows::pick(x, rows)
    }

    fn mean_rows(&self, x: Activations, lengths: &[usize]) -> Activations {
        rows::mean(x, lengths)
    }

    fn dropout(&self, x: Activations, dropout: &Dropout) -> Activations {
        norm::dropout(self.multiplier.isa, x, dropout)
    }

    fn linear(&self, x: Activations, layer: &Linear, activation: Activation) -> Activations {
        match activation {
            Activation::Identity => linear::linear(self.multiplier, x, layer),
            Activation::Tanh => {
                linear::linear(self.multiplier, x, layer).into_tensor().tanh().into()
            }
            _ => linear::activated(self.multiplier, x, layer, activation),
        }
    }

    fn gated_linear(
        &self,
        x: Activations,
        weight: &Weight,
        activation: Activation,
        dropout: Option<&Dropout>,
    ) -> Activations {
        let layer = Linear::without_bias(weight.clone());
        linear::gated(self.multiplier, x, layer, activation, dropout.cloned())
    }

    fn self_attention(&self, x: Activations, qkv: &Linear, attention: &Attention) -> Activations {
        attention::attention(self.multiplier, linear::linear(self.multiplier, x, qkv), attention)
    }

    fn layer_norm(&self, x: Activations, norm: &Norm, dropout: Option<&Dropout>) -> Activations {
        let y = norm::layer_norm(self.multiplier.isa, x, norm);
        match dropout {
            Some(dropout) => self.dropout(y, dropout),
            None => y,
        }
    }

    fn residual_linear(
        &self,
        x: Activations,
        weight: &Weight,
        dropout: Option<&Dropout>,
        residual: Activations,
    ) -> Activations {
        let layer = Linear::without_bias(weight.clone());
        linear::with_residual(self.multiplier, [x, residual], layer, dropout.cloned())
    }

    fn residual_norm(
        &self,
        x: Activations,
        layer: &Linear,
        dropout: Option<&Dropout>,
        residual: Activations,
        norm: &Norm,
    ) -> Activations {
        norm::residual_norm(
            self.multiplier.isa,
            linear::linear(self.multiplier, x, layer),
            dropout,
            residual,
            norm,
        )
    }

    fn feed_forward(
        &self,
        x: Activations,
        layers @ [up, down]: [&Linear; 2],
        activation: Activation,
        dropout: Option<&Dropout>,
        norm: &Norm,
    ) -> Activations {
        let y = if self.multiplier.is_bf16() {
            feed_forward::feed_forward(self.multiplier, x.clone(), layers, activation)
        } else {
            linear::linear(self.multiplier, self.linear(x.clone(), up, activation), down)
        };
        norm::residual_norm(self.multiplier.isa, y, dropout, x, norm)
    }

    fn logits(&self, x: Activations, layer: &Linear) -> Tensor<2> {
        linear::linear(self.multiplier, x, layer).into_tensor()
    }

    fn decoder_loss(&self, x: Activations, decoder: &Linear, labels: &Indices, scale: f32) -> Loss {
        decoder::loss(self.multiplier, x, decoder, labels, scale)
    }

    fn sampled_decoder_loss(
        &self,
        x: Activations,
        decoder: &Linear,
        labels: &Indices,
        sample: &Sample,
        scale: f32,
    ) -> Loss {
        sampled_decoder::loss(self.multiplier, x, decoder, labels, sample, scale)
    }

    fn decoder_scores(&self, x: Activations, decoder: &Linear, labels: &Indices) -> Vec<Score> {
        decoder::scores(self.multiplier, x, decoder, labels)
    }

    fn update(&self, update: &Update) -> Tensor<2> {
        let mut weights = Values::of(update.weights).write();
        let mut gradients = Values::of(update.gradients.flat()).write();
        let mut first_moments = Values::of(update.first_moments).write();
        let mut second_moments = Values::of(update.second_moments).write();
        let layout = update.weights.layout();

        let squares =
            |slot| adamw::sum_of_squares(self.multiplier.isa, &gradients[layout.range(slot)]);
        let grad_norm =
            update.slots.iter().fold(0.0, |sum, own| sum + squares(own.slot)).sqrt() as f32;
        let clip = match update.max_grad_norm {
            0.0 => 1.0,
            limit => ((grad_norm + CLIP_EPSILON).recip() * limit as f32).min(1.0),
        };
        for (slot, factors) in update.factors() {
            let weight = &mut weights[layout.range(slot)];
            let gradient = &mut gradients[layout.range(slot)];
            let first_moment = &mut first_moments[layout.range(slot)];
            match factors {
                Factors::AdamW(factors) => {
                    let second_moment =
                        &mut second_moments[update.second_moments.layout().range(slot)];
                    adamw::adamw(
                        self.multiplier.isa,
                        [weight, first_moment, second_moment],
                        gradient,
                        clip,
                        factors,
                    );
                }
                Factors::OnOtherRank => {}
                Factors::Muon(factors) => {
                    let shape = layout.shape(slot);
                    muon::muon(
                        self.multiplier,
                        [weight, first_moment, gradient],
                        shape,
                        clip,
                        factors,
                    );
                }
            }
        }
        self.upload(vec![grad_norm], [1, 1])
    }
}
