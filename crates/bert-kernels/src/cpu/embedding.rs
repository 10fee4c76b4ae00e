//! The sum of embeddings: `y[t] = Σ table[rows[t]]` over the tables.

use super::storage::{Borrowed, write_gradient};
use super::{Matrix, math};
use crate::autodiff::source;
use crate::{Activations, Lookup};

/// `y[t] = Σ table[rows[t]]` over the tables. Each table is `[its rows, H]`, and `y` is `[T, H]`.
pub(super) fn embed(lookups: &[Lookup]) -> Activations {
    let width = lookups[0].table.shape[1];
    let mut sums = vec![0.0; lookups[0].rows.len() * width];
    for Lookup { table, rows } in lookups {
        let table = Borrowed::new(table);
        for (sum, &row) in sums.chunks_exact_mut(width).zip(rows.iter()) {
            math::add(sum, &table.values()[row as usize * width..][..width]);
        }
    }
    let y = Matrix::new(sums, width).into();
    if !lookups[0].table.is_tracked() {
        return y;
    }
    let lookups = lookups.to_vec();
    source(y, move |dy| {
        let dy = Matrix::from(dy);
        for lookup in &lookups {
            index_add(lookup, &dy);
        }
    })
}

/// The backward pass for one table: `dtable[rows[t]] += dy[t]`, where `dy` is `[T, H]`.
fn index_add(Lookup { table, rows }: &Lookup, dy: &Matrix) {
    write_gradient(table, |gradient, accumulates| {
        if !accumulates {
            gradient.fill(0.0);
        }
        for (dy_row, &row) in dy.values().chunks_exact(dy.columns).zip(rows.iter()) {
            math::add(&mut gradient[row as usize * dy.columns..][..dy.columns], dy_row);
        }
    });
}
