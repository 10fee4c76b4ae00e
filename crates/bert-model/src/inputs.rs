//! A batch as the kernels take it, with filler where they want round sizes.

use bert_kernels::{Indices, Kernels, NO_LABEL, Units};

use crate::Batch;
use crate::config::{POSITION_EMBEDDINGS, TOKEN_TYPE_EMBEDDINGS, WORD_EMBEDDINGS};

pub(crate) struct Inputs<'a> {
    pub(crate) batch: &'a Batch,
    /// The embedding tables, and each token's row in them.
    pub(crate) tables: [(&'static str, Indices); 3],
    pub(crate) units: Units,
    pub(crate) keys: Indices,
    /// One for each target, filler included.
    pub(crate) labels: Indices,
    /// The tokens that a head reads: the targets, and then the judged units' first.
    pub(crate) read: Indices,
    pub(crate) read_keys: Indices,
    pub(crate) pooled_keys: Indices,
}

impl<'a> Inputs<'a> {
    pub(crate) fn new(batch: &'a Batch, kernels: Kernels) -> Self {
        let filled = |values: &[u32], filler: u32| -> Indices {
            let all = values.iter().copied().chain(std::iter::repeat(filler));
            all.take(kernels.rounded(values.len())).collect()
        };
        let keys_of = |tokens: &[u32]| tokens.iter().map(|&at| batch.keys[at as usize]).collect();
        let read: Indices =
            filled(&batch.targets, 0).iter().chain(&batch.pooled).copied().collect();
        Self {
            batch,
            tables: [
                (WORD_EMBEDDINGS, filled(&batch.ids, 0)),
                (TOKEN_TYPE_EMBEDDINGS, filled(&batch.segments, 0)),
                (POSITION_EMBEDDINGS, filled(&batch.positions, 0)),
            ],
            units: batch.units.as_slice().into(),
            keys: filled(&batch.keys, 0),
            labels: filled(&batch.labels, NO_LABEL),
            read_keys: keys_of(&read),
            read,
            pooled_keys: keys_of(&batch.pooled),
        }
    }
}
