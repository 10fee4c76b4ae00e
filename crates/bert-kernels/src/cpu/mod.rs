//! The backend for the CPU: fused loops in f32, compiled for each instruction set.

mod adamw;
mod attention;
mod decoder;
mod embedding;
pub(crate) mod isa;
mod linear;
mod math;
mod matmul;
mod matrix;
pub mod memory;
mod muon;
mod norm;
mod storage;

use std::sync::Arc;

use burn::tensor::{Device, Tensor};

use self::matrix::{Matrix, ROWS_PER_TASK, sum_in_order};
use self::storage::Values;
use crate::optimizer::{CLIP_EPSILON, Factors};
use crate::{
    Activation, Activations, Attention, Backend, Dropout, Flat, Indices, Isa, Layout, Linear,
    Lookup, Loss, Norm, Score, Update,
};

/// The processor, with one of its instruction sets.
pub struct Cpu {
    isa: Isa,
    device: Device,
}

impl Cpu {
    /// With this instruction set.
    pub fn new(isa: Isa) -> Self {
        Self { isa, device: Device::flex() }
    }

    /// With the fastest instruction set.
    pub fn best() -> Self {
        Self::new(Isa::best())
    }
}

impl Backend for Cpu {
    fn device(&self) -> &Device {
        &self.device
    }

    fn name(&self) -> String {
        self.isa.to_string()
    }

    fn allocate(&self, layout: Arc<Layout>) -> Flat {
        let storage = Values::zeros(&layout);
        Flat::new(layout, &self.device, storage)
    }

    fn embed(&self, lookups: &[Lookup]) -> Activations {
        embedding::embed(lookups)
    }

    fn dropout(&self, x: Activations, dropout: &Dropout) -> Activations {
        norm::dropout(self.isa, x, dropout)
    }

    fn linear(&self, x: Activations, layer: &Linear, activation: Activation) -> Activations {
        match activation {
            Activation::Identity => linear::linear(self.isa, x, layer),
            Activation::Gelu => linear::linear_gelu(self.isa, x, layer),
            Activation::Tanh => linear::linear(self.isa, x, layer).into_tensor().tanh().into(),
        }
    }

    fn self_attention(&self, x: Activations, qkv: &Linear, attention: &Attention) -> Activations {
        attention::attention(self.isa, linear::linear(self.isa, x, qkv), attention)
    }

    fn layer_norm(&self, x: Activations, norm: &Norm, dropout: Option<&Dropout>) -> Activations {
        let y = norm::layer_norm(self.isa, x, norm);
        match dropout {
            Some(dropout) => self.dropout(y, dropout),
            None => y,
        }
    }

    fn residual_norm(
        &self,
        x: Activations,
        layer: &Linear,
        dropout: Option<&Dropout>,
        residual: Activations,
        norm: &Norm,
    ) -> Activations {
        norm::residual_norm(self.isa, linear::linear(self.isa, x, layer), dropout, residual, norm)
    }

    fn logits(&self, x: Activations, layer: &Linear) -> Tensor<2> {
        linear::linear(self.isa, x, layer).into_tensor()
    }

    fn decoder_loss(&self, x: Activations, decoder: &Linear, labels: &Indices, scale: f32) -> Loss {
        decoder::loss(self.isa, x, decoder, labels, scale)
    }

    fn decoder_scores(&self, x: Activations, decoder: &Linear, labels: &Indices) -> Vec<Score> {
        decoder::scores(self.isa, x, decoder, labels)
    }

    fn update(&self, update: &Update) -> Tensor<2> {
        let mut weights = Values::of(update.weights).write();
        let mut gradients = Values::of(update.gradients.flat()).write();
        let mut first_moments = Values::of(update.first_moments).write();
        let mut second_moments = Values::of(update.second_moments).write();
        let layout = update.weights.layout();

        let squares = |slot| adamw::sum_of_squares(self.isa, &gradients[layout.range(slot)]);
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
                        self.isa,
                        [weight, first_moment, second_moment],
                        gradient,
                        clip,
                        factors,
                    );
                }
                Factors::Muon(factors) => {
                    let shape = layout.shape(slot);
                    muon::muon(self.isa, [weight, first_moment, gradient], shape, clip, factors);
                }
            }
        }
        self.upload(vec![grad_norm], [1, 1])
    }
}
