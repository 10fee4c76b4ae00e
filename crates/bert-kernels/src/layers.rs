//! The arguments and results of a [`Backend`](crate::Backend)'s operations.

use std::ops::Range;

use crate::{Dropout, Indices, Sequences, Weight};

/// A linear layer.
#[derive(Clone)]
pub struct Linear {
    /// `[out, in]`, as in PyTorch.
    pub(crate) weight: Weight,
    /// `[1, out]`.
    pub(crate) bias: Weight,
}

impl Linear {
    /// `weight` is `[out, in]`, as in PyTorch. `bias` has `out` values, in any number of rows.
    pub fn new(weight: Weight, mut bias: Weight) -> Self {
        assert_eq!(bias.span().len(), weight.shape[0]);
        bias.shape = [1, weight.shape[0]];
        Self { weight, bias }
    }
}

/// What follows a linear layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// Nothing.
    Identity,
    /// The exact GELU, by the error function.
    Gelu,
    /// The hyperbolic tangent, as in BERT's pooler.
    Tanh,
}

/// A `LayerNorm`.
#[derive(Clone)]
pub struct Norm {
    /// `[1, H]`.
    pub weight: Weight,
    /// `[1, H]`.
    pub bias: Weight,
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

/// Who attends to whom.
#[derive(Clone)]
pub struct Attention {
    /// A token sees only its own sequence.
    pub sequences: Sequences,
    /// The number of heads.
    pub heads: usize,
    /// With a window, token `i` sees token `j` only where `|i - j| ≤ window`.
    pub window: Option<usize>,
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
    use crate::Backend;
    let sequences = crate::Plain::f32().sequences(&[10]);
    let attention = Attention { sequences, heads: 1, window: Some(2), dropout: None };
    assert_eq!([0, 5, 9].map(|position| attention.reach(position, 10)), [0..3, 3..8, 7..10]);
}
