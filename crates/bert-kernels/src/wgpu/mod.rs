//! The backend for any card with Vulkan, Metal or DirectX 12, in f32. Its kernels are in CubeCL,
//! and its matrix products are burn's.
//!
//! It keeps a tensor for each weight, since a device may not bind one buffer as large as a model.

mod adamw;
mod attention;
mod bins;
mod decoder;
mod dropout;
mod l2_norm;
mod launch;
mod linear;
mod norm;
mod reduce;
mod rows;

use std::sync::OnceLock;

use burn_tensor::{DType, Device, DeviceKind, DeviceType, Tensor};

use crate::{
    Activation, Activations, Attention, Backend, Dropout, Indices, Linear, Lookup, Loss, Norm,
    Score, Sequences, Update, Weight, autodiff, twins,
};

/// One of burn's wgpu devices.
pub struct Wgpu(pub Device);

impl Wgpu {
    /// The machine's GPUs of its best kind. Without any, a device that only imitates one counts if
    /// `takes_software`.
    pub fn all(takes_software: bool) -> Vec<Self> {
        use DeviceKind::{Cpu, DiscreteGpu, IntegratedGpu, VirtualGpu};

        // Listed before any is used, since using one that is not there panics.
        let all = Device::enumerate(DeviceType::Wgpu).into_vec();
        let of_kind = |kind: fn(usize) -> _| {
            let numbered = (0..all.len()).map(|index| Device::wgpu(kind(index)));
            Vec::from_iter(numbered.filter(|device| all.contains(device)).map(Self))
        };
        let software = if takes_software { of_kind(|_| Cpu) } else { Vec::new() };
        let kinds = [DiscreteGpu, IntegratedGpu, VirtualGpu].map(of_kind);
        kinds.into_iter().find(|devices| !devices.is_empty()).unwrap_or(software)
    }
}

impl Backend for Wgpu {
    fn device(&self) -> &Device {
        &self.0
    }

    fn name(&self) -> String {
        format!(
            "{} through wgpu",
            self.0.identity().map_or("a GPU".into(), |identity| identity.name)
        )
    }

    fn indices(&self, values: Vec<u32>) -> Indices {
        // A device may refuse an empty buffer.
        let uploaded = launch::upload_ints(if values.is_empty() { &[0] } else { &values }, &self.0);
        Indices::new(values, uploaded)
    }

    fn sequences(&self, lengths: &[usize]) -> Sequences {
        Sequences::new(lengths, OnceLock::<bins::Plan>::new())
    }

    fn embed(&self, lookups: &[Lookup]) -> Activations {
        let picked = lookups.iter().map(|Lookup { table, rows }| rows::pick(table.tensor(), rows));
        picked.reduce(|a, b| a + b).expect("there is a table").into()
    }

    fn pick_rows(&self, x: Activations, rows: &Indices) -> Activations {
        rows::pick(x.into_tensor(), rows).into()
    }

    fn dropout(&self, x: Activations, dropout: &Dropout) -> Activations {
        dropout::dropout(x.into_tensor(), dropout.clone()).into()
    }

    fn linear(&self, x: Activations, layer: &Linear, activation: Activation) -> Activations {
        let bias = bias_or_zeros(layer.bias.as_ref(), layer.weight.shape[0], &self.0);
        let inputs = [x.into_tensor(), layer.weight.tensor(), bias];
        match activation {
            Activation::Gelu => record(inputs, linear::linear_gelu).into(),
            _ => twins::activate(record(inputs, linear::linear), activation).into(),
        }
    }

    fn self_attention(&self, x: Activations, qkv: &Linear, attention: &Attention) -> Activations {
        let qkv = self.linear(x, qkv, Activation::Identity).into_tensor();
        attention::attention(twins::rotate(qkv, attention), attention).into()
    }

    fn layer_norm(&self, x: Activations, norm: &Norm, dropout: Option<&Dropout>) -> Activations {
        let y = norm::layer_norm(x.into_tensor(), norm).into();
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
        let x = self.linear(x, layer, Activation::Identity).into_tensor();
        norm::residual_norm(x, dropout.cloned(), residual.into_tensor(), norm).into()
    }

    fn decoder_loss(&self, x: Activations, decoder: &Linear, labels: &Indices, scale: f32) -> Loss {
        decoder::loss(x, decoder, labels, scale)
    }

    fn decoder_scores(&self, x: Activations, decoder: &Linear, labels: &Indices) -> Vec<Score> {
        decoder::scores(&x, decoder, labels)
    }

    fn update(&self, update: &Update) -> Tensor<2> {
        twins::update(update, l2_norm::l2_norm, adamw::adamw)
    }
}

fn bias_or_zeros(bias: Option<&Weight>, width: usize, device: &Device) -> Tensor<2> {
    bias.map_or_else(|| Tensor::zeros([1, width], (device, DType::F32)), Weight::tensor)
}

type Backward<const N: usize> = Box<dyn FnOnce(Tensor<2>) -> [Tensor<2>; N] + Send>;

/// [`autodiff::record`] for an operation that takes its weights as tensors too, and leaves it to
/// burn to add up gradients.
fn record<const N: usize>(
    inputs: [Tensor<2>; N],
    forward: impl FnOnce([Tensor<2>; N]) -> (Tensor<2>, Backward<N>),
) -> Tensor<2> {
    let output = autodiff::record(inputs.map(Activations::from), |inputs, _| {
        let (y, backward) = forward(inputs.map(Activations::into_tensor));
        (y.into(), Box::new(move |dy, _| backward(dy)))
    });
    output.into_tensor()
}
