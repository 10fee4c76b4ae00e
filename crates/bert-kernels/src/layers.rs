//! The arguments and results of a [`Backend`](crate::Backend)'s operations.

use std::ops::Range;
use std::sync::Arc;

use burn_tensor::Tensor;

use crate::{Backend, Dropout, Indices, Sequences, Weight};

/// A linear layer.
#[derive(Clone)]
pub struct Linear {
    /// `[out, in]`, as in PyTorch.
    pub(crate) weight: Weight,
    /// `[1, out]`.
    pub(crate) bias: Option<Weight>,
}

impl Linear {
    /// `weight` is `[out, in]`, as in PyTorch. `bias` has `out` values, in any number of rows.
    pub fn new(weight: Weight, mut bias: Weight) -> Self {
        assert_eq!(bias.span().len(), weight.shape[0]);
        bias.shape = [1, weight.shape[0]];
        Self { weight, bias: Some(bias) }
    }

    /// `weight` is `[out, in]`. A decoder cannot be made so.
    pub fn without_bias(weight: Weight) -> Self {
        Self { weight, bias: None }
    }

    pub(crate) fn decoder_bias(&self) -> &Weight {
        self.bias.as_ref().expect("a decoder has a bias")
    }
}

/// What follows a linear layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// Nothing.
    Identity,
    /// The exact GELU, by the error function.
    Gelu,
    /// GELU's approximation `z × sigmoid(√(8/π) × (z + 0.044715 z³))`, often written with tanh.
    ApproximateGelu,
    /// `max(z, 0)`.
    Relu,
    /// `z × sigmoid(z)`.
    Silu,
    /// The hyperbolic tangent, as in BERT's pooler.
    Tanh,
}

/// The factors of `z` and `z³` in [`Activation::ApproximateGelu`].
pub(crate) const GELU_FACTORS: [f32; 2] = [1.595_769, 1.595_769 * 0.044_715];

/// A `LayerNorm`.
#[derive(Clone)]
pub struct Norm {
    /// `[1, H]`.
    pub weight: Weight,
    /// `[1, H]`.
    pub bias: Option<Weight>,
    /// Added to the variance.
    pub epsilon: f32,
}

/// An embedding table, and each token's row in it.
#[derive(Clone)]
pub struct Lookup {
    /// `[rows, H]`.
    pub table: Weight,
    /// One for each token.
    pub rows: Indices,
}

/// Rotary position embeddings (RoPE). In each head of Q and K, the dimensions `i` and `i + d/2` are
/// a point that is turned by the angle `position × θ^(−2i/d)`.
#[derive(Clone)]
pub struct Rope {
    /// `[positions, d]`: the cosines of a position's angles, and then their sines.
    pub(crate) table: Tensor<2>,
    /// One for each token.
    pub(crate) positions: Indices,
}

impl Rope {
    /// `head_size` must be even.
    pub fn new(backend: &dyn Backend, positions: &Indices, head_size: usize, theta: f32) -> Self {
        // The angles are rounded to f32 as in Transformers, which shows at late positions.
        let frequency = |dimension: usize| 1.0 / theta.powf(dimension as f32 / head_size as f32);
        let frequencies = Vec::from_iter((0..head_size).step_by(2).map(frequency));
        let rows = positions.iter().max().map_or(1, |&last| last as usize + 1);
        let mut table = Vec::with_capacity(rows * head_size);
        for position in 0..rows {
            let angles = || frequencies.iter().map(|frequency| position as f32 * frequency);
            table.extend(angles().map(f32::cos).chain(angles().map(f32::sin)));
        }
        Self { table: backend.upload(table, [rows, head_size]), positions: positions.clone() }
    }
}

/// Who attends to whom.
#[derive(Clone)]
pub struct Attention {
    /// A token sees only its own sequence.
    pub sequences: Sequences,
    /// The number of heads.
    pub heads: usize,
    /// With a window, token `i` sees token `j` only where `|i - j| ≤ window`.
    pub window: Option<usize>,
    /// Applies to Q and K, whose layer must then have no bias.
    pub rope: Option<Rope>,
    /// Applies to the attention weights. A weight's element number is its key's position.
    pub dropout: Option<Dropout>,
}

impl Attention {
    /// The positions that the token at `position` sees, in a sequence of `length` tokens.
    pub(crate) fn reach(&self, position: usize, length: usize) -> Range<usize> {
        let window = self.window.unwrap_or(length).min(length);
        position.saturating_sub(window)..length.min(position + window + 1)
    }

    /// The window for a GPU's kernel. Without a window it is the number of tokens, which hides
    /// nothing.
    #[cfg(feature = "_gpu")]
    pub(crate) fn window_or_all(&self) -> usize {
        self.window.unwrap_or(usize::MAX).min(self.sequences.tokens())
    }
}

/// The part of the vocabulary that a sampled softmax weighs each label against.
#[derive(Clone)]
pub struct Sample {
    /// In ascending order.
    pub ids: Vec<u32>,
    /// For each token of the vocabulary, the share of all samples that have it.
    pub rates: Arc<[f32]>,
}

/// A logit that gets no share of a softmax.
pub(crate) const LEFT_OUT: f32 = -1e30;

/// How well one target was predicted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// The negative log of the label's probability.
    pub loss: f32,
    /// Whether no token is likelier than the label.
    pub is_top: bool,
}

#[test]
fn a_window_reaches_as_far_to_either_side() {
    let sequences = crate::Plain::f32().sequences(&[10]);
    let attention = Attention { sequences, heads: 1, window: Some(2), rope: None, dropout: None };
    assert_eq!([0, 5, 9].map(|position| attention.reach(position, 10)), [0..3, 3..8, 7..10]);
}
