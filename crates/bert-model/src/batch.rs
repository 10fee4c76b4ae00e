//! A batch as the model sees it: one run of tokens, cut into units, without padding.

use toolkit::random::Random;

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

    /// Appends a text as one unit, for inference.
    pub fn push_text(&mut self, ids: &[u32], targets: impl IntoIterator<Item = (usize, u32)>) {
        self.push(ids, &[], &[ids.len()], targets, Random::new(&[]));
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
