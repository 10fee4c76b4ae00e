//! One training example, whatever layout it was stored in.

use crate::layout::IGNORED;
use crate::{Family, Feature, Layout};

/// A token that the model must predict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// Its place in the row.
    pub position: usize,
    /// Its original id.
    pub label: u32,
}

/// A row without its padding.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    /// The ids, after masking.
    pub ids: Vec<u32>,
    /// The lengths of the sequences, which attend only to themselves. They add up to `ids.len()`.
    pub sequences: Vec<usize>,
    /// The targets.
    pub targets: Vec<Target>,
    /// Each token's sentence in a pair; empty where there are no pairs.
    pub segments: Vec<u32>,
    /// 1 if the second sentence of a pair is a random one.
    pub next_sentence_label: u32,
    /// The label of a query and its passage.
    pub pair_label: f32,
    /// The id that fills the rest of the row.
    pub pad_id: u32,
}

impl Row {
    /// Undoes the masking.
    pub fn restore(&mut self) {
        self.targets.drain(..).for_each(|target| self.ids[target.position] = target.label);
    }

    /// The number that is to be predicted for the row as a whole, if `layout` has one.
    pub fn sequence_label(&self, layout: Layout) -> Option<f32> {
        match layout.family {
            Family::Cerebras | Family::CerebrasVsl => None,
            Family::Nvidia => Some(self.next_sentence_label as f32),
            Family::Pairs(_) => Some(self.pair_label),
        }
    }

    /// Writes one feature, padding included. `out` has the feature's width.
    pub fn write(&self, layout: &Layout, feature: Feature, out: &mut [i32]) {
        fn fill(out: &mut [i32], values: impl ExactSizeIterator<Item = usize>, padding: i32) {
            let (used, rest) = out.split_at_mut(values.len());
            used.iter_mut().zip(values).for_each(|(slot, value)| *slot = value as i32);
            rest.fill(padding);
        }
        let targets = self.targets.iter();
        match feature {
            Feature::InputIds => {
                fill(out, self.ids.iter().map(|&id| id as usize), self.pad_id as i32)
            }
            Feature::AttentionMask => fill(out, self.ids.iter().map(|_| 1), 0),
            Feature::TokenTypeIds => fill(out, self.segments.iter().map(|&id| id as usize), 0),
            Feature::NextSentenceLabel => out[0] = self.next_sentence_label as i32,
            Feature::MaskedLmPositions => fill(out, targets.map(|target| target.position), 0),
            Feature::MaskedLmMask => fill(out, targets.map(|_| 1), 0),
            Feature::Labels if layout.gathered.is_some() => {
                fill(out, targets.map(|target| target.label as usize), IGNORED);
            }
            Feature::Labels => {
                out.fill(IGNORED);
                targets.for_each(|target| out[target.position] = target.label as i32);
            }
            Feature::PositionIds | Feature::AttentionSpan => {
                let mut rest = out;
                for &length in &self.sequences {
                    let sequence;
                    (sequence, rest) = rest.split_at_mut(length);
                    match feature {
                        Feature::PositionIds => fill(sequence, 0..length, 0),
                        _ => fill(sequence, (0..length).rev(), 0),
                    }
                }
                rest.fill(0);
            }
        }
    }
}
