//! A new matrix that several threads fill, each in blocks of its own.

#![allow(unsafe_code, reason = "the memory is written once, without being cleared first")]

use std::ops::Range;

use super::kernel::ROWS;
use crate::cpu::isa::prefetch;
use crate::cpu::matmul::square::{SIDE, row_by_row};

pub(super) struct Output {
    values: Vec<f32>,
    start: *mut f32,
    rows: usize,
    columns: usize,
}

// SAFETY: the callers of `write` guarantee that no two threads write the same value.
unsafe impl Sync for Output {}

impl Output {
    pub(super) fn new(rows: usize, columns: usize) -> Self {
        let mut values = Vec::with_capacity(rows * columns);
        Self { start: values.as_mut_ptr(), values, rows, columns }
    }

    /// Asks for the memory of 32 values of `row`, from `column` on.
    #[inline(always)]
    pub(super) fn expect(&self, row: usize, column: usize) {
        let first = self.start.wrapping_add(row * self.columns + column);
        prefetch(first);
        prefetch(first.wrapping_add(SIDE - 1));
    }

    /// Writes `values(index)[part]` into each of `rows`, from `column` on. The index counts those rows from 0.
    ///
    /// # Safety
    /// No other thread may write to these places.
    #[inline(always)]
    pub(super) unsafe fn write(
        &self,
        rows: Range<usize>,
        column: usize,
        part: Range<usize>,
        values: impl Fn(usize) -> [f32; SIDE],
    ) {
        assert!(rows.len() <= ROWS && rows.end <= self.rows && column + part.len() <= self.columns);
        let (start, columns) = (self.start, self.columns);
        let to = |index: usize| start.wrapping_add((rows.start + index) * columns + column);
        if part.len() == SIDE {
            for index in 0..rows.len() {
                row_by_row();
                // SAFETY: the places are within the buffer, as was just checked, and the caller's alone.
                unsafe { to(index).cast::<[f32; SIDE]>().write(values(index)) };
            }
        } else {
            for index in 0..rows.len() {
                // SAFETY: as above.
                unsafe { write_part(to(index), values(index), part.clone()) };
            }
        }
    }

    /// # Safety
    /// Every value must have been written.
    pub(super) unsafe fn finish(mut self) -> Vec<f32> {
        // SAFETY: that is the capacity, and the caller guarantees the values.
        unsafe { self.values.set_len(self.rows * self.columns) };
        self.values
    }
}

/// A function of its own, since indexing `values` would keep whole rows out of the registers too.
///
/// # Safety
/// `to` must be valid for writing so many values.
#[cold]
#[inline(never)]
unsafe fn write_part(to: *mut f32, values: [f32; SIDE], part: Range<usize>) {
    let values = &values[part];
    // SAFETY: the caller guarantees `to`.
    unsafe { to.copy_from_nonoverlapping(values.as_ptr(), values.len()) }
}
