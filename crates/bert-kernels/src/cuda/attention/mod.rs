//! Self-attention: one matmul for Q, K and V, and then either the fused or the binned kernels.

mod binned;
mod fused;
mod rope;

use std::sync::OnceLock;

use burn_tensor::Tensor;

use super::linear::Projection;
use super::{Cuda, Matrix};
use crate::autodiff::{Earlier, record};
use crate::{Activations, Attention, Linear};

/// What the two forms derive from a batch's sequences, once for all layers.
#[derive(Default)]
pub(super) struct Plans {
    tiles: OnceLock<fused::Plan>,
    bins: OnceLock<binned::Plan>,
}

/// From the output's gradient to that of Q, K and V. It also adds to their bias's gradient.
type Backward = Box<dyn FnOnce(&Matrix) -> Matrix + Send>;

pub(super) fn self_attention(
    cuda: &Cuda,
    x: Activations,
    qkv: &Linear,
    attention: &Attention,
) -> Activations {
    record([x], |[x], is_tracked| {
        let projection = Projection::new(cuda, &x, &qkv.weight);
        let matmul_out = projection.forward(cuda.precision);
        assert_eq!(matmul_out.rows, attention.sequences.tokens());
        assert!(
            attention.rope.is_none() || qkv.bias.is_none(),
            "no kernel takes both a bias and RoPE"
        );
        let head_size = matmul_out.columns / 3 / attention.heads;
        let is_fused = cuda.fuses_attention && fused::HEAD_SIZES.contains(&head_size);
        let (bias, attention) = (qkv.bias.clone(), attention.clone());
        let (y, attend_backward) = match is_fused {
            true => fused::attend(cuda.clone(), matmul_out, bias, attention, is_tracked),
            false => binned::attend(cuda.clone(), matmul_out, bias, attention),
        };
        let own = cuda.clone();
        let backward = move |dy: Tensor<2>, [earlier]: &mut Earlier<1>| {
            let dmatmul_out = attend_backward(&own.convert(dy.into(), own.precision));
            [projection.backward(&dmatmul_out, earlier)]
        };
        (cuda.card.tensor(y).into(), Box::new(backward))
    })
}
