//! The best passages for a query, kept while a corpus streams by.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::sync::Arc;

use crate::search::collection::Passage;

/// The better hit is the lesser. Of two with one score that is the one with the later id, as in trec_eval.
pub(in crate::search) struct Hit {
    pub(in crate::search) score: f32,
    pub(in crate::search) passage: Arc<Passage>,
}

impl Ord for Hit {
    fn cmp(&self, other: &Self) -> Ordering {
        other.score.total_cmp(&self.score).then_with(|| other.passage.id.cmp(&self.passage.id))
    }
}

impl PartialOrd for Hit {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Hit {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Hit {}

pub(in crate::search) struct Best {
    /// The worst is on top.
    hits: BinaryHeap<Hit>,
    most: usize,
}

impl Best {
    /// One for each of so many `queries`, which keeps the `most` best hits.
    pub(in crate::search) fn for_each_of(queries: usize, most: usize) -> Vec<Self> {
        (0..queries).map(|_| Self { hits: BinaryHeap::new(), most }).collect()
    }

    pub(in crate::search) fn offer(&mut self, score: f32, passage: &Arc<Passage>) {
        let is_full = self.hits.len() == self.most;
        if is_full && self.hits.peek().is_none_or(|worst| score < worst.score) {
            return;
        }
        self.hits.push(Hit { score, passage: passage.clone() });
        if is_full {
            self.hits.pop();
        }
    }

    /// From the best down.
    pub(in crate::search) fn ranking(self) -> Vec<Hit> {
        self.hits.into_sorted_vec()
    }
}
