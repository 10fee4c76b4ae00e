//! Which row stands at each position of the stream. Saved states depend on this exact function.

use toolkit::random::key;

use crate::Settings;

/// Weights become whole numbers that add up to about this.
const WEIGHT_SCALE: f64 = (1_u64 << 40) as f64;
const FEISTEL_ROUNDS: u64 = 6;

pub(crate) struct Order {
    sizes: Vec<u64>,
    shares: Vec<u64>,
    /// `None` keeps the stored order.
    seed: Option<u64>,
}

impl Order {
    pub(crate) fn new(sizes: Vec<u64>, settings: &Settings) -> Self {
        let shares = settings.weights.as_ref().map_or(sizes.clone(), |weights| {
            let sum: f64 = weights.iter().sum();
            weights.iter().map(|weight| (weight / sum * WEIGHT_SCALE).round() as u64).collect()
        });
        Self { sizes, shares, seed: settings.shuffle.then_some(settings.seed) }
    }

    /// The dataset and the row in it. Each dataset goes through all its rows before it repeats one.
    pub(crate) fn at(&self, position: u64) -> (usize, u64) {
        let (source, drawn) = self.interleave(position);
        (source, self.row(source, drawn))
    }

    /// The row that a dataset gives after `drawn` others.
    pub(crate) fn row(&self, source: usize, drawn: u64) -> u64 {
        let size = self.sizes[source];
        let (pass, index) = (drawn / size, drawn % size);
        self.seed.map_or(index, |seed| permute(key(&[seed, source as u64, pass]), index, size))
    }

    /// Spreads the datasets evenly, as a line is drawn on a grid: each takes its share of the
    /// positions that those before it left. Also returns how many rows it has given so far.
    fn interleave(&self, position: u64) -> (usize, u64) {
        let mut position = u128::from(position);
        let mut total: u128 = self.shares.iter().copied().map(u128::from).sum();
        for (source, share) in self.shares.iter().copied().map(u128::from).enumerate() {
            let drawn = position * share / total;
            if (position + 1) * share / total > drawn {
                return (source, drawn as u64);
            }
            (position, total) = (position - drawn, total - share);
        }
        unreachable!("the last dataset with a share takes all that is left")
    }
}

/// A random permutation of `0..size` without a table: a Feistel network on the next power of
/// four, applied again until the result is in range.
fn permute(seed: u64, mut index: u64, size: u64) -> u64 {
    let half = (size.ilog2() / 2 + 1).max(3);
    let mask = (1 << half) - 1;
    loop {
        let (mut left, mut right) = (index >> half, index & mask);
        for round in 0..FEISTEL_ROUNDS {
            (left, right) = (right, left ^ (key(&[seed ^ (right << 3 | round)]) & mask));
        }
        index = left << half | right;
        if index < size {
            return index;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_is_permuted() {
        for size in (1..300).chain([4095, 4096, 4097]) {
            let mut seen: Vec<u64> =
                (0..size).map(|index| permute(key(&[size]), index, size)).collect();
            seen.sort_unstable();
            assert!(seen.into_iter().eq(0..size), "size {size}");
        }
    }

    #[test]
    fn a_row_is_equally_likely_to_come_anywhere() {
        let mut landings = [0_u32; 10];
        (0..20_000).for_each(|pass| landings[permute(key(&[pass]), 3, 10) as usize] += 1);
        assert!(landings.iter().all(|&n| n.abs_diff(2000) < 170), "{landings:?}");
    }
}
