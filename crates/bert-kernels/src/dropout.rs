//! Dropout as a function of a token's key, a place in the network and an element.
//!
//! No mask is stored and no generator advances, so the result does not depend on the threads, on
//! how a batch is cut up, or on whether the run was resumed.

use burn_tensor::{Device, Tensor};

use crate::Indices;

/// One application of dropout to a batch.
#[derive(Clone)]
pub struct Dropout {
    rate: f32,
    pub(crate) site: u32,
    pub(crate) keys: Indices,
}

/// One token's part of a [`Dropout`].
#[derive(Clone, Copy)]
pub(crate) struct Mask {
    key: u32,
    threshold: u32,
    scale: f32,
}

/// MurmurHash3's finalizer. It has 32-bit lanes, so it vectorizes.
#[inline(always)]
fn mix(mut x: u32) -> u32 {
    x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
    x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
    x ^ (x >> 16)
}

impl Dropout {
    /// `keys` has a random number for each token, and `site` tells this place in the network from
    /// the others. `None` if nothing would be dropped.
    pub fn new(rate: f32, site: u32, keys: &Indices) -> Option<Self> {
        (rate > 0.0).then(|| Self { rate, site, keys: keys.clone() })
    }

    /// What the elements that stay are multiplied by.
    pub(crate) fn scale(&self) -> f32 {
        1.0 / (1.0 - self.rate)
    }

    /// An element whose hash is lower is dropped.
    pub(crate) fn threshold(&self) -> u32 {
        (f64::from(self.rate) * 2_f64.powi(32)).ceil() as u32
    }

    /// One token's mask. `head` is the attention head, and 0 outside attention.
    pub(crate) fn mask(&self, token: usize, head: usize) -> Mask {
        Mask {
            key: mix(self.keys[token] ^ mix(self.site << 12 | head as u32)),
            threshold: self.threshold(),
            scale: self.scale(),
        }
    }

    /// The factors as a tensor, for the plain twins: a row for each token and head given.
    pub(crate) fn factors(
        &self,
        rows: impl Iterator<Item = (usize, usize)>,
        width: usize,
        device: &Device,
    ) -> Tensor<2> {
        let masks = rows.map(|(token, head)| self.mask(token, head));
        let factors: Vec<f32> =
            masks.flat_map(|mask| (0..width as u32).map(move |at| mask.factor(at))).collect();
        let shape = [factors.len() / width, width];
        crate::tensor(factors, shape, device)
    }
}

impl Mask {
    #[inline(always)]
    pub(crate) fn keeps(self, element: u32) -> bool {
        mix(self.key.wrapping_add(element)) >= self.threshold
    }

    #[inline(always)]
    fn factor(self, element: u32) -> f32 {
        if self.keeps(element) { self.scale } else { 0.0 }
    }

    /// Drops and rescales. Doing the same to a gradient is the backward pass.
    #[inline(always)]
    pub(crate) fn apply(self, row: &mut [f32]) {
        for (element, value) in row.iter_mut().enumerate() {
            *value *= self.factor(element as u32);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_holds_and_sites_heads_and_tokens_are_independent() {
        let keys = Indices::new(vec![7, 8], ());
        let dropped = |site, token, head| {
            let mut row = vec![1.0; 100_000];
            Dropout::new(0.1, site, &keys).unwrap().mask(token, head).apply(&mut row);
            assert!((row.iter().sum::<f32>() / 1e5 - 1.0).abs() < 0.005, "the mean is kept");
            row.into_iter().map(|value| value == 0.0).collect::<Vec<_>>()
        };
        let first = dropped(0, 0, 0);
        assert!(first.iter().filter(|&&hit| hit).count().abs_diff(10_000) < 400);
        for other in [dropped(1, 0, 0), dropped(0, 1, 0), dropped(0, 0, 1), first[1..].to_vec()] {
            let both = first.iter().zip(other).filter(|(a, b)| **a && *b).count();
            assert!(both.abs_diff(1000) < 130, "{both}");
        }
    }
}
