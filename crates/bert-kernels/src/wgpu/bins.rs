//! Moves tokens into [`Bins`] and back.

use burn_tensor::{Device, Tensor};
use cubecl::prelude::*;

use super::launch::{Grid, Operand, floats, launch, upload_ints};
use crate::Sequences;
use crate::bins::{Bins, NONE};

/// [`Bins`] on the device.
#[derive(Clone)]
pub(super) struct Plan {
    count: usize,
    length: usize,
    tokens: usize,
    pub(super) slots: Operand,
    /// Each token's slot.
    places: Operand,
}

impl Plan {
    pub(super) fn new(sequences: &Sequences, device: &Device) -> Self {
        let Bins { count, length, slots } = Bins::new(sequences);
        let places = (0..).zip(&slots).filter(|(_, slot)| slot[0] != NONE).map(|(place, _)| place);
        let places = upload_ints(&Vec::from_iter(places), device);
        let slots = upload_ints(slots.as_flattened(), device);
        Self { count, length, tokens: sequences.tokens(), slots, places }
    }

    /// `[T, H]` to `[bins × heads, length, H / heads]`, with zeros in the empty slots.
    pub(super) fn split(&self, x: &Tensor<2>, heads: usize) -> Tensor<3> {
        let head_size = x.dims()[1] / heads;
        let length = self.length;
        let size = self.count * heads * length * head_size;
        let [y] = launch(
            Grid::Elements(size),
            [floats(x), self.slots.clone()],
            [[self.count * heads, length, head_size]],
            move |on, count, dim, [x, slots], [y]| {
                split::launch(on, count, dim, x, slots, y, size, length, heads, head_size);
            },
        );
        y
    }

    /// `[bins × heads, length, H / heads]` to `[T, H]`, leaving out the empty slots.
    pub(super) fn merge(&self, x: &Tensor<3>) -> Tensor<2> {
        let [blocks, length, head_size] = x.dims();
        let heads = blocks / self.count;
        let size = self.tokens * heads * head_size;
        let [y] = launch(
            Grid::Elements(size),
            [floats(x), self.places.clone()],
            [[self.tokens, heads * head_size]],
            move |on, count, dim, [x, places], [y]| {
                merge::launch(on, count, dim, x, places, y, size, length, heads, head_size);
            },
        );
        y
    }
}

/// The slot that a row of a `[bins × heads × length, _]` matrix belongs to.
#[cube]
pub(super) fn slot_of(row: usize, length: usize, heads: usize) -> usize {
    row / length / heads * length + row % length
}

/// `y[bin, head, place] = x[token, head]` for the token in that place of the bin, and zeros if it
/// is empty. `x` is `[T, heads, head_size]`, `slots` is `[bins, length, 3]`, and `y` is
/// `[bins, heads, length, head_size]`.
#[cube(launch)]
fn split(
    x: &[f32],
    slots: &[u32],
    y: &mut [f32],
    size: usize,
    length: usize,
    #[comptime] heads: usize,
    #[comptime] head_size: usize,
) {
    if ABSOLUTE_POS < size {
        let row = ABSOLUTE_POS / head_size;
        let token = slots[3 * slot_of(row, length, heads)];
        let mut value = 0.0f32;
        if token != NONE {
            let head = row / length % heads;
            value = x[(token as usize * heads + head) * head_size + ABSOLUTE_POS % head_size];
        }
        y[ABSOLUTE_POS] = value;
    }
}

/// `y[token, head] = x[bin, head, place]`, where `places[token] = bin × length + place`. `x` is
/// `[bins, heads, length, head_size]`, and `y` is `[T, heads, head_size]`.
#[cube(launch)]
fn merge(
    x: &[f32],
    places: &[u32],
    y: &mut [f32],
    size: usize,
    length: usize,
    #[comptime] heads: usize,
    #[comptime] head_size: usize,
) {
    if ABSOLUTE_POS < size {
        let place = places[ABSOLUTE_POS / head_size / heads] as usize;
        let block = place / length * heads + ABSOLUTE_POS / head_size % heads;
        y[ABSOLUTE_POS] =
            x[(block * length + place % length) * head_size + ABSOLUTE_POS % head_size];
    }
}
