//! A batch as a backend takes it.

use bert_kernels::{Backend, Indices, Sequences};

use crate::Batch;
use crate::config::{POSITION_EMBEDDINGS, TOKEN_TYPE_EMBEDDINGS, WORD_EMBEDDINGS};

pub(crate) struct Inputs<'a> {
    pub(crate) batch: &'a Batch,
    /// The embedding tables, and each token's row in them.
    pub(crate) tables: [(&'static str, Indices); 3],
    pub(crate) sequences: Sequences,
    pub(crate) keys: Indices,
    /// The tokens that a head reads: the targets, and then the judged units' first.
    pub(crate) read: Indices,
    pub(crate) read_keys: Indices,
}

impl<'a> Inputs<'a> {
    pub(crate) fn new(batch: &'a Batch, backend: &dyn Backend) -> Self {
        let read = [&batch.targets[..], &batch.pooled].concat();
        Self {
            batch,
            tables: [
                (WORD_EMBEDDINGS, backend.indices(batch.ids.clone())),
                (TOKEN_TYPE_EMBEDDINGS, backend.indices(batch.segments.clone())),
                (POSITION_EMBEDDINGS, backend.indices(batch.positions.clone())),
            ],
            sequences: backend.sequences(&batch.units),
            keys: backend.indices(batch.keys.clone()),
            read_keys: backend.indices(batch.keys_of(&read)),
            read: backend.indices(read),
        }
    }
}
