//! Units side by side in bins of one length, so that attention is a few batched matrix products.
//! Its memory then grows with the tokens times the longest unit.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::launch::{Grid, element, floats, ints, launch};
use crate::Indices;

/// A slot without a token, or a token without a slot.
const NONE: u32 = u32::MAX;

pub(crate) struct Bins {
    pub(super) count: usize,
    pub(super) length: usize,
    /// For each slot: its token, and the first and the end slot of its unit within the bin.
    pub(super) slots: Indices,
    /// Each token's slot.
    places: Indices,
}

impl Bins {
    /// Any of the `tokens` past the units' end are filler, and get no slot.
    pub(super) fn new(units: &[usize], tokens: usize) -> Self {
        let longest = units.iter().copied().max().unwrap_or(1);
        let length = longest.next_multiple_of(longest.next_power_of_two().clamp(16, 64));
        let (mut slots, mut places) = (Vec::new(), Vec::new());
        for &unit in units {
            if slots.len() % length + unit > length {
                slots.resize(slots.len().next_multiple_of(length), [NONE, 0, 0]);
            }
            let first = (slots.len() % length) as u32;
            for _ in 0..unit {
                slots.push([places.len() as u32, first, first + unit as u32]);
                places.push(slots.len() as u32 - 1);
            }
        }
        let count = super::rounded(slots.len()).div_ceil(length);
        slots.resize(count * length, [NONE, 0, 0]);
        places.resize(tokens, NONE);
        let (slots, places) = (slots.into_iter().flatten().collect(), places.into_iter().collect());
        Self { count, length, slots, places }
    }

    /// `[T, H]` to `[bins × heads, length, H / heads]`, with zeros in the empty slots.
    pub(super) fn split(&self, x: &Tensor<2>, heads: usize) -> Tensor<3> {
        let (head_size, length, dtype) = (x.dims()[1] / heads, self.length, x.dtype());
        let size = self.count * heads * length * head_size;
        let [y] = launch(
            "split heads",
            Grid::Elements(size),
            [floats(x), ints(&self.slots, &x.device())],
            [([self.count * heads, length, head_size], dtype)],
            move |on, count, dim, [x, slots], [y]| {
                let element = element(dtype);
                split::launch(on, count, dim, x, slots, y, size, length, heads, head_size, element);
            },
        );
        y
    }

    /// The other way, with zeros for the filler.
    pub(super) fn merge(&self, x: &Tensor<3>) -> Tensor<2> {
        let ([blocks, length, head_size], dtype) = (x.dims(), x.dtype());
        let (heads, tokens) = (blocks / self.count, self.places.len());
        let size = tokens * heads * head_size;
        let [y] = launch(
            "merge heads",
            Grid::Elements(size),
            [floats(x), ints(&self.places, &x.device())],
            [([tokens, heads * head_size], dtype)],
            move |on, count, dim, [x, places], [y]| {
                let element = element(dtype);
                merge::launch(
                    on, count, dim, x, places, y, size, length, heads, head_size, element,
                );
            },
        );
        y
    }
}

/// The slot of a row of the split form.
#[cube]
pub(super) fn slot_of(row: usize, length: usize, heads: usize) -> usize {
    row / length / heads * length + row % length
}

#[cube(launch)]
fn split<F: Float>(
    x: &[F],
    slots: &[u32],
    y: &mut [F],
    size: usize,
    #[comptime] length: usize,
    #[comptime] heads: usize,
    #[comptime] head_size: usize,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < size {
        let row = ABSOLUTE_POS / head_size;
        let token = slots[3 * slot_of(row, length, heads)];
        let mut value = F::new(0.0f32);
        if token != NONE {
            let head = row / length % heads;
            value = x[(token as usize * heads + head) * head_size + ABSOLUTE_POS % head_size];
        }
        y[ABSOLUTE_POS] = value;
    }
}

#[cube(launch)]
fn merge<F: Float>(
    x: &[F],
    places: &[u32],
    y: &mut [F],
    size: usize,
    #[comptime] length: usize,
    #[comptime] heads: usize,
    #[comptime] head_size: usize,
    #[define(F)] _element: ElemType,
) {
    if ABSOLUTE_POS < size {
        let place = places[ABSOLUTE_POS / head_size / heads];
        let mut value = F::new(0.0f32);
        if place != NONE {
            let block = place as usize / length * heads + ABSOLUTE_POS / head_size % heads;
            let row = block * length + place as usize % length;
            value = x[row * head_size + ABSOLUTE_POS % head_size];
        }
        y[ABSOLUTE_POS] = value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_grow_with_the_tokens_and_the_longest_unit() {
        let full = Bins::new(&[100, 28, 127, 60, 60, 8].repeat(32), 12_288);
        assert_eq!((full.count, full.length), (96, 128));
        let worst = Bins::new(&[65; 1000], 65_000);
        assert!(worst.length == 128 && worst.count * worst.length < 65_000 * 9 / 4);
    }
}
