//! Sequences side by side in bins of one length, so that attention is a few batched matrix
//! products. Its memory then grows with the tokens times the longest sequence.

use crate::Sequences;

/// The token of a slot that has none.
pub(crate) const NONE: u32 = u32::MAX;
const EMPTY: [u32; 3] = [NONE, 0, 0];

pub(crate) struct Bins {
    pub(crate) count: usize,
    /// A multiple of 16.
    pub(crate) length: usize,
    /// For each slot: its token, and the first and the end slot of its sequence within the bin.
    pub(crate) slots: Vec<[u32; 3]>,
}

impl Bins {
    pub(crate) fn new(sequences: &Sequences) -> Self {
        let longest = sequences.spans().map(|span| span.len()).max().unwrap_or(1);
        let length = longest.next_multiple_of(longest.next_power_of_two().clamp(16, 64));
        let mut slots = Vec::new();
        for span in sequences.spans() {
            if slots.len() % length + span.len() > length {
                slots.resize(slots.len().next_multiple_of(length), EMPTY);
            }
            let first = (slots.len() % length) as u32;
            let end = first + span.len() as u32;
            slots.extend(span.map(|token| [token as u32, first, end]));
        }
        let count = slots.len().div_ceil(length);
        slots.resize(count * length, EMPTY);
        Self { count, length, slots }
    }
}

/// The scores that one head computes for sequences of these lengths, where attention is in bins.
pub fn binned_scores(lengths: &[usize]) -> usize {
    let bins = Bins::new(&Sequences::new(lengths, ()));
    bins.count * bins.length * bins.length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_grow_with_the_tokens_and_the_longest_sequence() {
        let full = Bins::new(&Sequences::new(&[100, 28, 127, 60, 60, 8].repeat(32), ()));
        assert_eq!((full.count, full.length), (96, 128));
        let worst = Bins::new(&Sequences::new(&[65; 1000], ()));
        assert!(worst.length == 128 && worst.count * worst.length < 65_000 * 9 / 4);
    }
}
