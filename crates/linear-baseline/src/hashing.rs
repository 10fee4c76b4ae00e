//! Features are told apart by hashes, so that no vocabulary of strings is built.

use hashbrown::HashMap;
use rayon::prelude::*;

use crate::{Features, Row};

/// A running hash of a feature's kind and its characters.
#[derive(Clone, Copy)]
pub(crate) struct Hash(u64);

impl Hash {
    pub(crate) fn of_kind(kind: u32) -> Self {
        Self(0x243f_6a88_85a3_08d3).add(kind)
    }

    pub(crate) fn add(self, value: u32) -> Self {
        Self((self.0.rotate_left(26) ^ u64::from(value)).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// Adds the characters and an end mark, so that two texts in a row keep their boundary.
    pub(crate) fn add_text(self, text: impl IntoIterator<Item = char>) -> Self {
        text.into_iter().fold(self, |hash, c| hash.add(c.into())).add(u32::MAX)
    }

    /// The feature's id. The upper half is the better mixed one.
    pub(crate) fn id(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// Numbers the features that the first `train_rows` rows have, and drops the others. `weigh` then gets the
/// rows, and for each feature the number of training rows that have it.
pub(crate) fn number_features(
    mut rows: Vec<Row>,
    train_rows: usize,
    weigh: impl FnOnce(&mut [Row], &[u32]),
) -> Features {
    let mut numbers = HashMap::new();
    let mut frequencies = Vec::new();
    for (feature, _) in rows[..train_rows].iter_mut().flatten() {
        *feature = *numbers.entry(*feature).or_insert_with(|| {
            frequencies.push(0);
            frequencies.len() as u32 - 1
        });
        frequencies[*feature as usize] += 1;
    }
    rows[train_rows..].par_iter_mut().for_each(|row| {
        row.retain_mut(|(feature, _)| {
            numbers.get(feature).map(|&number| *feature = number).is_some()
        });
    });
    weigh(&mut rows, &frequencies);
    let held_out = rows.split_off(train_rows);
    Features { train: rows, held_out, width: frequencies.len() }
}
