//! Where each tensor lies in a flat buffer.

use std::ops::Range;
use std::sync::Arc;

/// A group starts at a multiple of this many values, which suits any load and any cuBLAS kernel.
const ALIGNMENT: usize = 64;

/// The numbered places, or slots, of some tensors in one buffer.
pub struct Layout {
    shapes: Vec<[usize; 2]>,
    offsets: Vec<usize>,
    size: usize,
}

impl Layout {
    /// The slots are numbered in the order of the shapes. The tensors of a group follow each other
    /// without a gap, so that they can be used as one.
    pub fn new(groups: impl IntoIterator<Item = Vec<[usize; 2]>>) -> Arc<Self> {
        let mut layout = Self { shapes: Vec::new(), offsets: Vec::new(), size: 0 };
        for group in groups {
            let mut spare = 0;
            for shape @ [rows, columns] in group {
                layout.shapes.push(shape);
                layout.offsets.push(layout.size);
                layout.size += rows * columns;
                spare = (Self::padded_rows(rows) - rows) * columns;
            }
            layout.size = (layout.size + spare).next_multiple_of(ALIGNMENT);
        }
        Arc::new(layout)
    }

    /// A tall table that ends a group is followed by rows of zeros up to this number. A vocabulary
    /// of 30,522 would otherwise keep the decoder's matmuls off the fastest kernels.
    pub(crate) fn padded_rows(rows: usize) -> usize {
        if rows > ALIGNMENT { rows.next_multiple_of(ALIGNMENT) } else { rows }
    }

    /// The number of slots.
    pub fn slots(&self) -> usize {
        self.shapes.len()
    }

    /// The shape of the tensor in a slot.
    pub fn shape(&self, slot: usize) -> [usize; 2] {
        self.shapes[slot]
    }

    /// The number of values in the buffer, gaps included.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The values from the start of the first slot to the end of the last.
    pub(crate) fn span(&self, slots: Range<usize>) -> Range<usize> {
        let last = slots.end - 1;
        self.offsets[slots.start]..self.offsets[last] + self.shapes[last][0] * self.shapes[last][1]
    }

    /// The values of one slot.
    pub(crate) fn range(&self, slot: usize) -> Range<usize> {
        self.span(slot..slot + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_aligned_and_have_no_gaps_inside() {
        let layout = Layout::new([vec![[1, 3], [1, 3]], vec![[65, 2]], vec![[1, 1]]]);
        let ranges = Vec::from_iter((0..4).map(|slot| layout.range(slot)));
        assert_eq!(ranges, [0..3, 3..6, 64..194, 320..321]);
    }
}
