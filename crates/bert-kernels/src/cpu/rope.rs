//! RoPE, in place. With `a` and `b` the halves of a head, they become `a cos - b sin` and
//! `b cos + a sin`. The backward pass turns the gradient the other way.

use rayon::prelude::*;

use super::isa::vectorized;
use super::{Matrix, ROWS_PER_TASK};
use crate::{Isa, Rope};

pub(super) const FORWARDS: f32 = 1.0;
pub(super) const BACKWARDS: f32 = -1.0;

/// Turns Q and K in `qkv`, `[T, 3H]`, or their gradients.
pub(super) fn rotate(isa: Isa, qkv: &mut Matrix, rope: &Rope, direction: f32) {
    let table = Matrix::from(rope.table.clone());
    let (head_size, table) = (table.columns, table.values());
    let columns = qkv.columns;
    let rows = qkv.values_mut().par_chunks_mut(columns).zip(&*rope.positions);
    rows.with_min_len(ROWS_PER_TASK).for_each(|(row, &position)| {
        let angles = &table[position as usize * head_size..][..head_size];
        vectorized!(isa, rotate_heads(&mut row[..columns / 3 * 2], angles, direction));
    });
}

/// Turns each of one token's heads. `angles` is its position's row of the table.
#[inline(always)]
pub(super) fn rotate_heads(heads: &mut [f32], angles: &[f32], direction: f32) {
    let (cosines, sines) = angles.split_at(angles.len() / 2);
    for head in heads.chunks_exact_mut(angles.len()) {
        let (a, b) = head.split_at_mut(cosines.len());
        for (((a, b), cos), sin) in a.iter_mut().zip(b).zip(cosines).zip(sines) {
            let sin = sin * direction;
            (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
        }
    }
}
