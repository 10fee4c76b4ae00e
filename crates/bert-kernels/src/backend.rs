//! The interface between a model and a device.

use std::sync::Arc;
use std::time::Duration;

use burn_tensor::{DType, Device, Tensor};

use crate::flat::Tensors;
use crate::{
    Activation, Activations, Attention, Collectives, Dropout, Flat, Gradients, Indices, Layout,
    Linear, Lookup, Loss, Norm, Root, Sample, Score, Sequences, Update, Weight, twins,
};

/// Computes an encoder's operations on one device, in one precision. A default method is the
/// operation's twin, which defines its result.
///
/// The precision is that of the matrix products' factors and results, as under PyTorch's autocast.
/// Weights, their gradients, the residual stream, and the arithmetic of norms, softmax and the loss
/// are f32.
///
/// A device's failure is a panic, with a [`Failure`](crate::Failure) where the cause is known.
pub trait Backend: Send + Sync {
    /// Where its tensors are.
    fn device(&self) -> &Device;

    /// Whether that is not the CPU.
    fn is_gpu(&self) -> bool {
        *self.device() != Device::flex()
    }

    /// The bytes that this process holds of its GPU's memory. This may wait for the GPU.
    fn reserved_memory(&self) -> Option<u64> {
        let usage = self.is_gpu().then(|| self.device().memory_pool_usage()).flatten();
        usage.map(|usage| usage.bytes_reserved)
    }

    /// What computes, for people: "AVX2", or a card's name and how it is reached.
    fn name(&self) -> String;

    /// The number format of the matrix products.
    fn precision(&self) -> DType {
        DType::F32
    }

    /// Whether it has no backward pass. Several threads can then run a batch each on one model.
    fn is_forward_only(&self) -> bool {
        false
    }

    /// With fewer tokens in a forward pass, the device would mostly wait for the host.
    fn min_batch_tokens(&self) -> usize {
        0
    }

    /// A buffer of zeros, for gradients or an optimizer's state.
    fn allocate(&self, layout: Arc<Layout>) -> Flat {
        let storage = Tensors::zeros(&layout, self.device());
        Flat::new(layout, self.device(), storage)
    }

    /// A buffer of zeros for weights. A backend may keep them in its precision too.
    fn allocate_weights(&self, layout: Arc<Layout>) -> Flat {
        self.allocate(layout)
    }

    /// An f32 tensor from values in row-major order.
    fn upload(&self, values: Vec<f32>, shape: [usize; 2]) -> Tensor<2> {
        crate::tensor(values, shape, self.device())
    }

    /// A tensor's values in row-major order. This waits for the device.
    fn values(&self, tensor: &Tensor<2>) -> Vec<f32> {
        crate::values(tensor)
    }

    /// Prepares integers for this backend's operations.
    fn indices(&self, values: Vec<u32>) -> Indices {
        Indices::new(values, ())
    }

    /// Prepares a batch's sequences, which have these lengths, for this backend's attention.
    fn sequences(&self, lengths: &[usize]) -> Sequences {
        Sequences::new(lengths, ())
    }

    /// The sum of each token's rows in the tables, `[T, H]` in f32.
    fn embed(&self, lookups: &[Lookup]) -> Activations {
        twins::embed(lookups)
    }

    /// The given rows of `x`, in their order.
    fn pick_rows(&self, x: Activations, rows: &Indices) -> Activations {
        twins::pick_rows(x, rows)
    }

    /// The mean of each run of rows, which have these `lengths`: `[T, H]` to `[runs, H]` in f32.
    fn mean_rows(&self, x: Activations, lengths: &[usize]) -> Activations {
        twins::mean_rows(x.into_tensor(), lengths).into()
    }

    /// Drops elements of `x`, and scales the rest up.
    fn dropout(&self, x: Activations, dropout: &Dropout) -> Activations {
        twins::dropout(x.into_tensor(), Some(dropout)).into()
    }

    /// `activation(x × weightᵀ + bias)`.
    fn linear(&self, x: Activations, layer: &Linear, activation: Activation) -> Activations {
        twins::linear(x.into_tensor(), layer, activation, self.precision()).into()
    }

    /// [`Backend::linear`] in a head. Rounding its result would add half again to the logits' error, and it
    /// has few rows, so a backend may keep that in f32.
    fn head_linear(&self, x: Activations, layer: &Linear, activation: Activation) -> Activations {
        self.linear(x, layer, activation)
    }

    /// `dropout(activation(first half) × second half)` of `x × weightᵀ`, whose `weight` is `[2I, H]`.
    /// With GELU this is GeGLU.
    fn gated_linear(
        &self,
        x: Activations,
        weight: &Weight,
        activation: Activation,
        dropout: Option<&Dropout>,
    ) -> Activations {
        let halves = self.linear(x, &Linear::without_bias(weight.clone()), Activation::Identity);
        let y = twins::gate(halves.into_tensor(), activation).into();
        match dropout {
            Some(dropout) => self.dropout(y, dropout),
            None => y,
        }
    }

    /// `softmax(Q Kᵀ / √d) V` for each sequence and head, `[T, H]`. The one layer `qkv` gives Q, K
    /// and V side by side, so its weight is `[3H, H]`.
    fn self_attention(&self, x: Activations, qkv: &Linear, attention: &Attention) -> Activations {
        let qkv = self.linear(x, qkv, Activation::Identity);
        twins::attention(&twins::rotate(qkv.into_tensor(), attention), attention).into()
    }

    /// The given rows of [`Backend::self_attention`], which is all that a last layer needs.
    fn attention_of_rows(
        &self,
        x: Activations,
        qkv: &Linear,
        attention: &Attention,
        rows: &Indices,
    ) -> Activations {
        self.pick_rows(self.self_attention(x, qkv, attention), rows)
    }

    /// `dropout(layer_norm(x))`.
    fn layer_norm(&self, x: Activations, norm: &Norm, dropout: Option<&Dropout>) -> Activations {
        twins::dropout(twins::layer_norm(x.into_tensor(), norm), dropout).into()
    }

    /// `layer_norm(x)`, which starts each half of a pre-norm layer. Only a matmul reads the result,
    /// so it may be rounded.
    fn pre_norm(&self, x: Activations, norm: &Norm) -> Activations {
        self.layer_norm(x, norm, None)
    }

    /// `dropout(x × weightᵀ) + residual` in f32, which ends each half of a pre-norm layer.
    fn residual_linear(
        &self,
        x: Activations,
        weight: &Weight,
        dropout: Option<&Dropout>,
        residual: Activations,
    ) -> Activations {
        let mut y = self.linear(x, &Linear::without_bias(weight.clone()), Activation::Identity);
        if let Some(dropout) = dropout {
            y = self.dropout(y, dropout);
        }
        (y.into_tensor().cast(DType::F32) + residual.into_tensor().cast(DType::F32)).into()
    }

    /// `layer_norm(dropout(x × weightᵀ + bias) + residual)`, which ends each half of a BERT layer.
    fn residual_norm(
        &self,
        x: Activations,
        layer: &Linear,
        dropout: Option<&Dropout>,
        residual: Activations,
        norm: &Norm,
    ) -> Activations {
        let x = twins::affine(x.into_tensor(), layer, self.precision());
        let sum = twins::dropout(x, dropout) + residual.into_tensor().cast(DType::F32);
        twins::layer_norm(sum, norm).into()
    }

    /// `layer_norm(dropout(down(activation(up(x)))) + x)`, the second half of a BERT layer.
    fn feed_forward(
        &self,
        x: Activations,
        [up, down]: [&Linear; 2],
        activation: Activation,
        dropout: Option<&Dropout>,
        norm: &Norm,
    ) -> Activations {
        self.residual_norm(self.linear(x.clone(), up, activation), down, dropout, x, norm)
    }

    /// `gated_linear(x) × downᵀ + residual`, the second half of a ModernBERT layer after its norm.
    fn gated_feed_forward(
        &self,
        x: Activations,
        [up, down]: [&Weight; 2],
        activation: Activation,
        dropout: Option<&Dropout>,
        residual: Activations,
    ) -> Activations {
        self.residual_linear(self.gated_linear(x, up, activation, dropout), down, None, residual)
    }

    /// `x × weightᵀ + bias` as a head's last layer: in f32 and on the CPU, where the head's loss
    /// can be written in plain burn operations. This waits for the device.
    fn logits(&self, x: Activations, layer: &Linear) -> Tensor<2> {
        twins::to_cpu(twins::affine(x.into_tensor(), layer, self.precision()))
    }

    /// `x` as it is, in f32 and on the CPU, for a head without a last layer. A tracked pass has `gradients`. This
    /// waits for the device.
    fn outputs(&self, x: Activations, _gradients: Option<&Gradients>) -> Tensor<2> {
        let x = x.into_tensor();
        twins::to_cpu(if x.dtype() == DType::F32 { x } else { x.cast(DType::F32) })
    }

    /// The cross-entropy of each target's logits, `x × weightᵀ + bias`. The loss that is
    /// differentiated is `scale` times their sum. The weights' gradients may be added at once, so a
    /// tracked result must go to [`Backend::backward`].
    fn decoder_loss(&self, x: Activations, decoder: &Linear, labels: &Indices, scale: f32) -> Loss {
        let logits = twins::affine(x.into_tensor(), decoder, self.precision());
        Loss::new(twins::cross_entropy(logits, labels), scale)
    }

    /// [`Backend::decoder_loss`] with a softmax over the label and `sample` alone, in which each
    /// logit is lowered by the log of its rate (Bengio and Senécal, 2008). The terms are not that
    /// loss but estimates of the whole softmax's, for which the label's logit stays as it is.
    fn sampled_decoder_loss(
        &self,
        x: Activations,
        decoder: &Linear,
        labels: &Indices,
        sample: &Sample,
        scale: f32,
    ) -> Loss {
        let logits = twins::affine(x.into_tensor(), decoder, self.precision());
        twins::sampled_loss(logits, labels, sample, scale)
    }

    /// Each target's score under the same logits, without gradients.
    fn decoder_scores(&self, x: Activations, decoder: &Linear, labels: &Indices) -> Vec<Score> {
        twins::scores(twins::affine(x.into_tensor(), decoder, self.precision()), labels)
    }

    /// Runs the backward pass, which adds to the gradients of the weights that were used.
    fn backward(&self, roots: Vec<Root>) {
        crate::autodiff::backward(roots);
    }

    /// Clips the gradients and takes an optimizer step, which may overwrite them. Returns their
    /// norm before clipping, `[1, 1]`. Under a [loss scale](crate::LossScale), a norm that is not finite
    /// means that the step was skipped.
    fn update(&self, update: &Update) -> Tensor<2> {
        twins::update(update, twins::l2_norm, twins::adamw)
    }

    /// The bytes that the device could still give, if it tells.
    fn free_memory(&self) -> Option<u64> {
        None
    }

    /// Gives back the memory that no tensor holds, and what a pass that failed has left.
    fn release_memory(&self) {
        self.device().memory_cleanup();
    }

    /// Runs `work`, and times each kernel that it launches. Empty if the backend cannot.
    fn profile(&self, work: &mut dyn FnMut()) -> Vec<KernelTime> {
        work();
        Vec::new()
    }

    /// The same device with kernels that are slower and rely on less, and what that gives up. It is
    /// tried when this backend's results are wrong.
    fn fallback(&self) -> Option<(Arc<dyn Backend>, &'static str)> {
        None
    }

    /// The library that sums between such devices, if they have one, or why it cannot be loaded.
    fn collectives(&self) -> Option<Result<Box<dyn Collectives>, String>> {
        None
    }

    /// A text that changes with the device, its libraries and its kernels, if the backend can give one.
    fn identity(&self) -> Option<String> {
        None
    }

    /// What a bug report should say about the device and its libraries.
    fn facts(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
}

/// The time that a device spent in one kernel.
#[derive(Clone, Debug)]
pub struct KernelTime {
    /// The kernel, or a matrix product's shape.
    pub name: String,
    /// How often it ran.
    pub launches: usize,
    /// Over all those launches.
    pub time: Duration,
}
