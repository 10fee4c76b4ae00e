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
    let head_size = table.columns;
    let columns = qkv.columns;
    let rows = qkv.values_mut().par_chunks_mut(columns).zip(&*rope.positions);
    rows.with_min_len(ROWS_PER_TASK).for_each(|(row, &position)| {
        let angles = &table.values()[position as usize * head_size..][..head_size];
        let (cosines, sines) = angles.split_at(head_size / 2);
        vectorized!(
            isa,
            for head in row[..columns / 3 * 2].chunks_exact_mut(head_size) {
                let (a, b) = head.split_at_mut(head_size / 2);
                for (((a, b), cos), sin) in a.iter_mut().zip(b).zip(cosines).zip(sines) {
                    let sin = sin * direction;
                    (*a, *b) = (*a * cos - *b * sin, *b * cos + *a * sin);
                }
            }
        );
    });
}
