//! The backend for NVIDIA cards.
//!
//! Tensors are burn-cuda's, but CubeCL generates no kernel: matrix products go to cuBLAS, and all
//! else is the CUDA C++ in `kernels/`, which NVRTC compiles to the card's machine code when it is
//! first used. So neither the toolkit's headers nor the driver's own compiler is needed. The backend therefore
//! overrides every operation, and a loss that is written on `logits` is computed on the CPU.
//!
//! - Q, K and V come from one matmul. A bias is added by the kernel that reads the result next, and in ModernBERT
//!   the matmul itself adds to the residual stream.
//! - Fused attention includes RoPE, except for the keys in the forward pass, which each tile of queries would
//!   rotate again. It leaves out the keys' bias, which cannot change the result and so gets a gradient of zero.
//! - With several ranks the weights' gradients are not `deferred`, so that their all-reduce overlaps the pass.
//! - From Hopper on, each kernel is launched while the one before it ends, and waits for it itself.
//! - The host runs a few steps ahead. It waits at every step only to compute a loss on `logits`,
//!   or to sum those of several ranks.

#![allow(unsafe_code, reason = "calls into the driver, NVRTC, cuBLAS and NCCL")]

mod attention;
mod card;
mod cublas;
mod decoder;
mod deferred;
mod launch;
mod libraries;
mod linear;
mod matrix;
mod memory;
mod nccl;
mod norm;
mod nvrtc;
mod optimizer;
mod rows;
mod storage;
mod stream;
mod sums;

use std::sync::Arc;

use burn_tensor::{DType, Device, Tensor};

pub use self::card::{Card, Unavailable};
use self::matrix::Matrix;
use crate::{
    Activation, Activations, Attention, Backend, Collectives, Dropout, Flat, Indices, KernelTime,
    Layout, Linear, Lookup, Loss, Norm, Root, Sample, Score, Sequences, Update, Weight,
};

/// A [`Card`] in one precision.
#[derive(Clone)]
pub struct Cuda {
    card: Arc<Card>,
    precision: DType,
    /// Whether attention runs on tensor cores where the head size allows it.
    fuses_attention: bool,
}

impl Backend for Cuda {
    fn device(&self) -> &Device {
        &self.card.device
    }

    fn name(&self) -> String {
        self.card.name()
    }

    fn precision(&self) -> DType {
        self.precision
    }

    fn min_batch_tokens(&self) -> usize {
        8192
    }

    fn allocate(&self, layout: Arc<Layout>) -> Flat {
        self.allocate_flat(layout, false)
    }

    fn allocate_weights(&self, layout: Arc<Layout>) -> Flat {
        self.allocate_flat(layout, self.precision != DType::F32)
    }

    fn upload(&self, values: Vec<f32>, shape: [usize; 2]) -> Tensor<2> {
        self.card.tensor(self.card.upload(values, shape))
    }

    fn values(&self, tensor: &Tensor<2>) -> Vec<f32> {
        self.card.read(&tensor.clone().into())
    }

    fn indices(&self, values: Vec<u32>) -> Indices {
        let uploaded = self.card.upload_words(values.clone());
        Indices::new(values, uploaded)
    }

    fn sequences(&self, lengths: &[usize]) -> Sequences {
        Sequences::new(lengths, attention::Plans::default())
    }

    fn embed(&self, lookups: &[Lookup]) -> Activations {
        self.sum_embeddings(lookups)
    }

    fn pick_rows(&self, x: Activations, rows: &Indices) -> Activations {
        self.pick(x, rows)
    }

    fn mean_rows(&self, x: Activations, lengths: &[usize]) -> Activations {
        self.average(x, lengths)
    }

    fn dropout(&self, x: Activations, dropout: &Dropout) -> Activations {
        self.drop_elements(x, dropout)
    }

    fn linear(&self, x: Activations, layer: &Linear, activation: Activation) -> Activations {
        self.linear_layer(x, layer, activation, self.precision)
    }

    fn head_linear(&self, x: Activations, layer: &Linear, activation: Activation) -> Activations {
        self.linear_layer(x, layer, activation, DType::F32)
    }

    fn gated_linear(
        &self,
        x: Activations,
        weight: &Weight,
        activation: Activation,
        dropout: Option<&Dropout>,
    ) -> Activations {
        self.gated_layer(x, weight, activation, dropout.cloned())
    }

    fn self_attention(&self, x: Activations, qkv: &Linear, attention: &Attention) -> Activations {
        attention::self_attention(self, x, qkv, attention)
    }

    fn layer_norm(&self, x: Activations, norm: &Norm, dropout: Option<&Dropout>) -> Activations {
        norm::layer_norm(self, x, norm, dropout, DType::F32)
    }

    fn pre_norm(&self, x: Activations, norm: &Norm) -> Activations {
        norm::layer_norm(self, x, norm, None, self.precision)
    }

    fn residual_linear(
        &self,
        x: Activations,
        weight: &Weight,
        dropout: Option<&Dropout>,
        residual: Activations,
    ) -> Activations {
        self.layer_with_residual([x, residual], weight, dropout.cloned())
    }

    fn residual_norm(
        &self,
        x: Activations,
        layer: &Linear,
        dropout: Option<&Dropout>,
        residual: Activations,
        norm: &Norm,
    ) -> Activations {
        norm::residual_norm(self, [x, residual], layer, dropout, norm)
    }

    fn logits(&self, x: Activations, layer: &Linear) -> Tensor<2> {
        self.logits_on_cpu(x, layer)
    }

    fn outputs(&self, x: Activations, gradients: Option<&crate::Gradients>) -> Tensor<2> {
        self.rows_on_cpu(x, gradients)
    }

    fn decoder_loss(&self, x: Activations, decoder: &Linear, labels: &Indices, scale: f32) -> Loss {
        decoder::loss(self, x, decoder, labels, None, scale)
    }

    fn sampled_decoder_loss(
        &self,
        x: Activations,
        decoder: &Linear,
        labels: &Indices,
        sample: &Sample,
        scale: f32,
    ) -> Loss {
        decoder::loss(self, x, decoder, labels, Some(sample), scale)
    }

    fn decoder_scores(&self, x: Activations, decoder: &Linear, labels: &Indices) -> Vec<Score> {
        decoder::scores(self, &x, decoder, labels)
    }

    fn backward(&self, roots: Vec<Root>) {
        crate::autodiff::backward(roots);
        self.finish_gradients();
    }

    fn update(&self, update: &Update) -> Tensor<2> {
        optimizer::update(self, update)
    }

    fn free_memory(&self) -> Option<u64> {
        self.card.free_memory().map(|bytes| bytes as u64)
    }

    fn release_memory(&self) {
        self.forget_gradients();
        self.card.release_spare_buffers();
    }

    fn profile(&self, work: &mut dyn FnMut()) -> Vec<KernelTime> {
        self.card.stream.profile(work)
    }

    fn fallback(&self) -> Option<(Arc<dyn Backend>, &'static str)> {
        let unfused = Self { fuses_attention: false, ..self.clone() };
        if self.fuses_attention {
            Some((Arc::new(unfused), "attention in separate kernels"))
        } else if self.precision != DType::F32 {
            Some((Arc::new(Self { precision: DType::F32, ..unfused }), "f32"))
        } else {
            None
        }
    }

    fn collectives(&self) -> Option<Result<Box<dyn Collectives>, String>> {
        Some(nccl::Nccl::load(&self.card).map(|nccl| Box::new(nccl) as _))
    }

    fn identity(&self) -> Option<String> {
        // Kernels in a folder may be edited at any time.
        let facts = (self.name(), self.fuses_attention, self.facts());
        nvrtc::source_folder().is_none().then(|| format!("{facts:?}"))
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        self.card.facts()
    }
}
