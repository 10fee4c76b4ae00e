//! Reads rows through HDF5, which knows every type, filter and fill value.

use std::ops::Range;

use hdf5_metno::{Dataset, Hyperslab, Result, SliceOrIndex};
use ndarray::IxDyn;

use super::MAX_HELD_BYTES;
use super::column::Column;

/// A row so close behind the last counts as stored order, where other workers take the rows between.
const NEAR_ROWS: usize = 1024;

/// The rows that a thread read last. HDF5 inflates a chunk anew for each read unless all the row's
/// chunks fit its small cache, so in stored order we read on to the chunk's end.
#[derive(Default)]
pub(super) struct Converted {
    rows: Range<usize>,
    values: Vec<i32>,
}

impl Converted {
    pub(super) fn forget(&mut self) {
        self.rows = 0..0;
    }

    pub(super) fn holds(&self, row: usize) -> bool {
        self.rows.contains(&row)
    }

    pub(super) fn read(
        &mut self,
        column: &Column,
        dataset: &Dataset,
        row: usize,
    ) -> Result<&[i32]> {
        let width: usize = column.shape[1..].iter().product();
        if !self.holds(row) {
            let rows = self.rows_from(row, column.chunk_rows, width);
            let rows = row..rows.end.min(column.shape[0]);
            let mut selection = vec![SliceOrIndex::from(..); column.shape.len()];
            selection[0] = rows.clone().into();
            let selection = Hyperslab::from(selection);
            let values = if column.is_float {
                dataset.read_slice::<f32, _, IxDyn>(selection)?.mapv(|v| v.to_bits() as i32)
            } else {
                dataset.read_slice::<i32, _, IxDyn>(selection)?
            };
            *self = Self { rows, values: values.into_raw_vec_and_offset().0 };
        }
        Ok(&self.values[(row - self.rows.start) * width..][..width])
    }

    /// What to read for `row`.
    fn rows_from(&self, row: usize, chunk_rows: usize, width: usize) -> Range<usize> {
        let follows =
            !self.rows.is_empty() && (self.rows.end..self.rows.end + NEAR_ROWS).contains(&row);
        let most = if follows { MAX_HELD_BYTES / size_of::<i32>() / width } else { 1 };
        row..row + most.clamp(1, chunk_rows - row % chunk_rows)
    }
}

#[test]
fn stored_order_reads_ahead_within_the_chunk_and_the_limit() {
    let after = |rows| Converted { rows, values: Vec::new() };
    assert_eq!(after(0..0).rows_from(0, 5000, 128), 0..1);
    assert_eq!(after(0..1).rows_from(1, 5000, 128), 1..5000);
    assert_eq!(after(1..5000).rows_from(5032, 5000, 128), 5032..10_000);
    assert_eq!(after(0..1).rows_from(1, 1 << 20, 512), 1..1 + (1 << 14));
    assert_eq!(after(0..1).rows_from(1, 1, 128), 1..2);
    for shuffled in [7, 4000] {
        assert_eq!(after(90..91).rows_from(shuffled, 5000, 128), shuffled..shuffled + 1);
    }
}
