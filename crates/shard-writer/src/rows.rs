//! What the packing of text and of pairs hands to the writer.

use std::ops::ControlFlow;

use corpus_reader::ReadCounts;
use serde::{Deserialize, Serialize};
use shard_format::Totals;
use toolkit::Result;

use crate::bookmark::Bookmark;

/// The rows of one shard, not yet masked or padded.
#[derive(Default)]
pub(crate) struct Rows {
    pub(crate) shard: usize,
    /// How many rows come before these.
    pub(crate) first_row: u64,
    pub(crate) ids: Vec<u32>,
    pub(crate) sequences: Vec<usize>,
    /// Where each row ends in `ids` and in `sequences`.
    pub(crate) ends: Vec<(usize, usize)>,
    /// For pairs: the length of each row's first segment, and its label.
    pub(crate) pairs: Vec<(usize, f32)>,
    /// Where to resume after these rows. Only every few shards have one.
    pub(crate) bookmark: Option<Bookmark>,
}

impl Rows {
    pub(crate) fn new(shard: usize, first_row: u64) -> Self {
        Self { shard, first_row, ..Self::default() }
    }

    pub(crate) fn push_pair(&mut self, ids: &[u32], first_segment: usize, label: f32) {
        self.ids.extend(ids);
        self.sequences.push(ids.len());
        self.ends.push((self.ids.len(), self.sequences.len()));
        self.pairs.push((first_segment, label));
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    /// Each row's ids and the lengths of its sequences.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u32], &[usize])> {
        let starts = [(0, 0)].into_iter().chain(self.ends.iter().copied());
        starts
            .zip(&self.ends)
            .map(|(start, end)| (&self.ids[start.0..end.0], &self.sequences[start.1..end.1]))
    }
}

/// How far the corpus has come when a shard's rows are complete.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Consumed {
    pub(crate) totals: Totals,
    pub(crate) read: ReadCounts,
    pub(crate) position: u64,
}

/// The items that `next` gives, up to and including its first `Break` or error.
pub(crate) fn until_last<T>(
    mut next: impl FnMut() -> Result<ControlFlow<T, T>>,
) -> impl Iterator<Item = Result<T>> {
    let mut has_more = true;
    std::iter::from_fn(move || {
        let item = has_more.then(&mut next)?;
        has_more = item.as_ref().is_ok_and(ControlFlow::is_continue);
        Some(item.map(|(ControlFlow::Continue(item) | ControlFlow::Break(item))| item))
    })
}
