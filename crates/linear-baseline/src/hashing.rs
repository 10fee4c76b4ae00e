//! Features are told apart by hashes, so that no vocabulary of strings is built.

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
}

/// The number of values that a hash is reduced to.
#[derive(Clone, Copy)]
pub(crate) struct Buckets {
    bits: u32,
}

impl Buckets {
    /// Enough that few features of a text of so many bytes share one.
    pub(crate) fn for_bytes(bytes: usize) -> Self {
        Self { bits: (8 * bytes).next_power_of_two().ilog2().clamp(16, 22) }
    }

    pub(crate) fn of(self, hash: Hash) -> u32 {
        (hash.0 >> (64 - self.bits)) as u32
    }

    /// Numbers the buckets that the first `train_rows` rows use, and drops the others. `weigh` then gets
    /// each row, and for each feature the number of training rows that have it.
    pub(crate) fn compact(
        self,
        mut rows: Vec<Row>,
        train_rows: usize,
        weigh: impl FnOnce(&mut [Row], &[u32]),
    ) -> Features {
        // Numbers start at 1 here, so that 0 marks an unused bucket.
        let mut numbers = vec![0_u32; 1 << self.bits];
        let mut frequencies = Vec::new();
        for (bucket, _) in rows[..train_rows].iter_mut().flatten() {
            let number = &mut numbers[*bucket as usize];
            if *number == 0 {
                frequencies.push(0);
                *number = frequencies.len() as u32;
            }
            *bucket = *number - 1;
            frequencies[*bucket as usize] += 1;
        }
        rows[train_rows..].par_iter_mut().for_each(|row| {
            row.retain_mut(|(bucket, _)| {
                numbers[*bucket as usize].checked_sub(1).map(|number| *bucket = number).is_some()
            });
        });
        weigh(&mut rows, &frequencies);
        let held_out = rows.split_off(train_rows);
        Features { train: rows, held_out, width: frequencies.len() }
    }
}
