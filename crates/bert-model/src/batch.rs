//! A batch as the model sees it: one run of tokens, cut into units, without padding.

use toolkit::random::Random;

use crate::Head;

/// Tokens in units. Attention stays inside a unit, and positions restart in each.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(crate) ids: Vec<u32>,
    pub(crate) positions: Vec<u32>,
    pub(crate) segments: Vec<u32>,
    pub(crate) units: Vec<usize>,
    /// Each token's random number for dropout.
    pub(crate) keys: Vec<u32>,
    /// The targets' places in `ids`.
    pub(crate) targets: Vec<u32>,
    pub(crate) labels: Vec<u32>,
    /// What judges whole units: their first tokens' places in `ids`, and their labels.
    pub(crate) head: Option<Head>,
    pub(crate) pooled: Vec<u32>,
    pub(crate) pooled_labels: Vec<f32>,
}

impl Batch {
    /// Appends a row. `segments` may be empty, `targets` are positions and labels, and `random`
    /// decides the row's dropout wherever in a batch it stands.
    pub fn push(
        &mut self,
        ids: &[u32],
        segments: &[u32],
        units: &[usize],
        targets: impl IntoIterator<Item = (usize, u32)>,
        mut random: Random,
    ) {
        for (position, label) in targets {
            self.targets.push((self.ids.len() + position) as u32);
            self.labels.push(label);
        }
        self.ids.extend(ids);
        self.segments.extend(segments);
        self.segments.resize(self.ids.len(), 0);
        self.units.extend(units);
        self.positions.extend(units.iter().flat_map(|&length| 0..length as u32));
        self.keys.extend(ids.iter().map(|_| random.bits() as u32));
    }

    /// Lets `head` judge the last unit. A batch has one head.
    pub fn label_last_unit(&mut self, head: Head, label: f32) {
        assert_eq!(*self.head.get_or_insert(head), head);
        self.pooled.push((self.ids.len() - self.units.last().expect("there is a unit")) as u32);
        self.pooled_labels.push(label);
    }

    /// The labels of the units that a head judges.
    pub fn unit_labels(&self) -> &[f32] {
        &self.pooled_labels
    }

    /// Whether there is anything to predict.
    pub fn is_labelled(&self) -> bool {
        !self.labels.is_empty() || self.head.is_some()
    }

    /// Appends a text as one unit, for inference.
    pub fn push_text(&mut self, ids: &[u32], targets: impl IntoIterator<Item = (usize, u32)>) {
        self.push(ids, &[], &[ids.len()], targets, Random::new(&[]));
    }

    /// The dropout keys of the tokens at these places.
    pub(crate) fn keys_of(&self, tokens: &[u32]) -> Vec<u32> {
        tokens.iter().map(|&at| self.keys[at as usize]).collect()
    }

    /// The number of tokens.
    pub fn tokens(&self) -> usize {
        self.ids.len()
    }

    /// The targets' original ids.
    pub fn labels(&self) -> &[u32] {
        &self.labels
    }
}
