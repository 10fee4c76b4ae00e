//! MinHash (Broder, 1997) with one byte for each permutation (Li and König, 2010).

use std::sync::LazyLock;

use pulp::{Arch, Simd, WithSimd};
use toolkit::random::{Random, key};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Words;

const SHINGLE_WORDS: usize = 5;
const PERMUTATIONS: usize = 128;
const HALF: usize = PERMUTATIONS / 2;

/// Multiplying by an odd number permutes the numbers of 32 bits.
static MULTIPLIERS: LazyLock<[u32; HALF]> = LazyLock::new(|| {
    let mut random = Random::new(&[]);
    std::array::from_fn(|_| random.bits() as u32 | 1)
});

/// For each permutation, a byte of the least shingle under it. Two texts agree in a byte about as
/// often as a shingle of either is in both.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Signature(pub [u8; PERMUTATIONS]);

impl Signature {
    /// A text of under five words is one shingle.
    pub fn of(words: &Words) -> Self {
        let hashes = words.hashes_with_signs();
        let shingles = Vec::from_iter(hashes.windows(SHINGLE_WORDS.min(hashes.len())).map(shingle));
        // Each half of a shingle has its own permutations. With 32 bits in all, a large corpus would
        // have short texts that are equal by chance.
        let minima =
            [0, 32].map(|shift| Arch::new().dispatch(Minima { shingles: &shingles, shift }));
        // The top bits of a minimum are mostly zeros, so it is hashed again.
        let byte = |minimum: u32| (minimum.wrapping_mul(0x9e37_79b1) >> 24) as u8;
        Self(std::array::from_fn(|at| byte(minima[at / HALF][at % HALF])))
    }

    /// The estimate of the Jaccard similarity. Near 0.8 its standard deviation is 0.035.
    pub fn similarity(&self, other: &Self) -> f64 {
        let equal = self.0.iter().zip(&other.0).filter(|(own, other)| own == other).count();
        equal as f64 / PERMUTATIONS as f64
    }

    /// Keys for locality-sensitive hashing. Texts that are 0.1 more alike than `threshold` share one
    /// in over 98% of cases, and unrelated ones hardly ever.
    pub fn bands(&self, threshold: f64) -> impl Iterator<Item = u64> {
        let rows = if threshold >= 0.75 { 8 } else { 4 };
        self.0.chunks(rows).zip(0..).map(|(band, number)| xxh3_64_with_seed(band, number))
    }
}

#[inline]
fn shingle(words: &[u64]) -> u64 {
    key(&[words.iter().fold(0, |hash: u64, word| hash.rotate_left(13).wrapping_add(*word))])
}

struct Minima<'a> {
    shingles: &'a [u64],
    shift: u32,
}

impl WithSimd for Minima<'_> {
    type Output = [u32; HALF];

    /// Inlined, so that the compiler vectorizes it with the instructions that `pulp` found.
    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Self::Output {
        let multipliers = *MULTIPLIERS;
        let mut minima = [u32::MAX; HALF];
        for shingle in self.shingles {
            let half = (shingle >> self.shift) as u32;
            for (minimum, multiplier) in minima.iter_mut().zip(&multipliers) {
                *minimum = half.wrapping_mul(*multiplier).min(*minimum);
            }
        }
        minima
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signature(words: std::ops::Range<usize>) -> Signature {
        Signature::of(Words::default().read(&String::from_iter(words.map(|n| format!("w{n} ")))))
    }

    #[test]
    fn the_estimate_has_the_mean_and_the_spread_of_independent_permutations() {
        for (shingles, shift) in [(9, 1), (90, 10), (900, 100), (90, 30), (1, 1)] {
            let exact = (shingles - shift) as f64 / (shingles + shift) as f64;
            let expected = exact + (1.0 - exact) / 256.0;
            let errors = Vec::from_iter((0..300).map(|trial| {
                let (start, words) = (2000 * trial, shingles + SHINGLE_WORDS - 1);
                let other = signature(start + shift..start + shift + words);
                signature(start..start + words).similarity(&other) - expected
            }));
            let mean = errors.iter().sum::<f64>() / 300.0;
            let spread = (errors.iter().map(|error| error * error).sum::<f64>() / 300.0).sqrt();
            let ideal = (expected * (1.0 - expected) / PERMUTATIONS as f64).sqrt();
            assert!(
                mean.abs() < 0.2 * ideal && spread < 1.2 * ideal,
                "{shingles}: {mean} {spread}"
            );
        }
    }
}
