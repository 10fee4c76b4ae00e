//! A product's factors in the kernels' layout: tiles of 12 rows on the left, and panels of 32 columns on
//! the right.

use ndarray::{ArrayView2, Axis};

use super::format::{Format, Quantization, WORDS, pair};
use super::kernel::{Kernel, ROWS, Strip};
use crate::Isa;
use crate::cpu::isa::vectorized;
use crate::cpu::matmul::line;
use crate::cpu::matmul::square::{SIDE, Square, row_by_row};

/// Up to 12 rows of a left factor.
pub(super) struct Tile {
    pub(super) strips: Vec<Strip>,
    pub(super) rows: usize,
    /// One for each row.
    pub(super) quantizations: [Quantization; ROWS],
}

impl Tile {
    /// With room for rows of so many lines.
    #[inline(always)]
    pub(super) fn new(lines: usize) -> Self {
        let strips = vec![Strip([[0; WORDS]; ROWS]); lines];
        Self { strips, rows: 0, quantizations: [Quantization::NONE; ROWS] }
    }

    /// Forgets its rows, and makes room for rows of so many lines.
    #[inline(always)]
    pub(super) fn clear(&mut self, lines: usize) {
        self.strips.resize(lines, Strip([[0; WORDS]; ROWS]));
        self.rows = 0;
    }

    #[inline(always)]
    pub(super) fn push(&mut self, kernel: &Kernel, values: &[f32]) {
        let row = self.rows;
        assert!(row < ROWS);
        if kernel.format == Format::Int8 {
            self.quantizations[row] = Quantization::asymmetric(values, kernel.middle);
        }
        let lines = self.strips.iter_mut().map(|strip| &mut strip.0[row]);
        kernel.format.encode(values, self.quantizations[row], lines);
        self.rows += 1;
    }
}

/// Up to 32 columns of a right factor, with zeros beyond its edges.
pub(super) struct Panel {
    pub(super) squares: Vec<Square>,
    pub(super) columns: usize,
    /// In int8, each column's scale, and the sum of its integers.
    pub(super) scales: [f32; SIDE],
    pub(super) sums: [i32; SIDE],
}

impl Panel {
    #[inline(always)]
    fn zeros(columns: usize, lines: usize) -> Self {
        let squares = vec![Square([0; _]); lines];
        Self { squares, columns, scales: [0.0; SIDE], sums: [0; SIDE] }
    }

    /// The panels of the transpose of a row-major `matrix`, such as a layer's weight or a head's keys.
    pub(super) fn of_transpose(isa: Isa, format: Format, matrix: ArrayView2<f32>) -> Vec<Self> {
        let bands = matrix.axis_chunks_iter(Axis(0), SIDE);
        bands.map(|band| vectorized!(isa, Self::of_rows(isa, format, band))).collect()
    }

    #[inline(always)]
    fn of_rows(isa: Isa, format: Format, band: ArrayView2<f32>) -> Self {
        let mut panel = Self::zeros(band.nrows(), format.lines(band.ncols()));
        for column in 0..band.nrows().min(SIDE) {
            let values = line(&band, column);
            let mut quantization = Quantization::NONE;
            if format == Format::Int8 {
                quantization = Quantization::symmetric(values);
                panel.scales[column] = quantization.scale;
                for &value in values {
                    panel.sums[column] += quantization.apply(value);
                }
            }
            let squares = panel.squares.iter_mut();
            let lines = squares.map(|square| &mut square.0.as_chunks_mut().0[column]);
            format.encode(values, quantization, lines);
        }
        for square in &mut panel.squares {
            *square = square.transposed(isa);
        }
        panel
    }

    /// The panels of a row-major `matrix` in f32 or bf16, such as a head's values.
    pub(super) fn of(isa: Isa, format: Format, matrix: ArrayView2<f32>) -> Vec<Self> {
        assert!(format != Format::Int8);
        let bands = matrix.axis_chunks_iter(Axis(1), SIDE);
        bands.map(|band| vectorized!(isa, Self::of_columns(format, band))).collect()
    }

    #[inline(always)]
    fn of_columns(format: Format, band: ArrayView2<f32>) -> Self {
        let mut panel = Self::zeros(band.ncols(), format.lines(band.nrows()));
        for (index, square) in panel.squares.iter_mut().enumerate() {
            let steps = index * format.values_per_line()..band.nrows();
            for (words, step) in square.0.as_chunks_mut::<SIDE>().0.iter_mut().zip(steps) {
                row_by_row();
                let low = padded_row(&band, step);
                if format == Format::F32 {
                    for column in 0..SIDE {
                        words[column] = low[column].to_bits();
                    }
                } else {
                    let high = padded_row(&band, step + WORDS);
                    for column in 0..SIDE {
                        words[column] = pair(low[column], high[column]);
                    }
                }
            }
        }
        panel
    }
}

#[inline(always)]
fn padded_row(band: &ArrayView2<f32>, row: usize) -> [f32; SIDE] {
    if row < band.nrows() { padded(line(band, row)) } else { [0.0; SIDE] }
}

/// The first 32 of `values`, filled up with zeros.
#[inline(always)]
pub(super) fn padded(values: &[f32]) -> [f32; SIDE] {
    if let Some(whole) = values.first_chunk() {
        return *whole;
    }
    let mut all = [0.0; SIDE];
    all[..values.len()].copy_from_slice(values);
    all
}
