//! `x Wᵀ + b` with a packed weight.
//!
//! A panel of the weight stays in the second-level cache while the tiles of `x` pass by, and the next panel
//! is fetched meanwhile. Each value is summed in one order, so a token's result depends neither on the
//! threads nor on the rest of its batch.

#![allow(unsafe_code, reason = "tasks write their own blocks of one output")]

use std::ops::Range;

use rayon::prelude::*;

use super::factors::{Panel, Tile, padded};
use super::format::Format;
use super::kernel::{Kernel, Operands, PREFETCH_BYTES, ROWS, Sums};
use super::output::Output;
use crate::Isa;
use crate::cpu::isa::vectorized;
use crate::cpu::matmul::square::{SIDE, Square};

/// The most tiles that pass by a panel at once. More would not stay in the caches for the next panel.
const MAX_TILES: usize = 64;
/// With fewer tiles to pack, handing them to another thread costs more than it saves.
const MIN_TASK_TILES: usize = 4;

/// A kernel, and the instruction set of the loops around it.
#[derive(Clone, Copy)]
pub(super) struct Multiplier {
    pub(super) isa: Isa,
    pub(super) kernel: Kernel,
}

/// A panel, and the number of its first column in the whole weight.
pub(super) type Placed<'a> = (usize, &'a Panel);

impl Multiplier {
    pub(super) fn best(isa: Isa, format: Format) -> Self {
        Self { isa, kernel: Kernel::best(isa, format) }
    }

    /// The rows of `x`, which are `width` long, as a left factor.
    pub(super) fn tiles(&self, x: &[f32], width: usize) -> Vec<Tile> {
        let bands = x.par_chunks(ROWS * width).with_min_len(MIN_TASK_TILES);
        let tiles = bands.map(|band| {
            vectorized!(self.isa, {
                let mut tile = Tile::new(self.kernel.format.lines(width));
                for row in band.chunks_exact(width) {
                    tile.push(&self.kernel, row);
                }
                tile
            })
        });
        tiles.collect()
    }

    /// The same for what `prepare` leaves in the first `kept` values of each row, while that is in the cache.
    pub(super) fn tiles_after(
        &self,
        mut x: Vec<f32>,
        [width, kept]: [usize; 2],
        prepare: impl Fn(&mut [f32]) + Sync,
    ) -> Vec<Tile> {
        let bands = x.par_chunks_mut(ROWS * width).with_min_len(MIN_TASK_TILES);
        let tiles = bands.map(|band| {
            vectorized!(self.isa, {
                let mut tile = Tile::new(self.kernel.format.lines(kept));
                for row in band.chunks_exact_mut(width) {
                    prepare(row);
                    tile.push(&self.kernel, &row[..kept]);
                }
                tile
            })
        });
        tiles.collect()
    }

    /// These `columns` of the product, in row-major order. `bias` has a value for each of the weight's
    /// columns, or is empty.
    pub(super) fn multiply<'a>(
        &self,
        tiles: &[Tile],
        panels: impl IntoIterator<Item = &'a Panel>,
        bias: &[f32],
        columns: Range<usize>,
    ) -> Vec<f32> {
        let mut end = 0;
        let mut placed = Vec::from_iter(panels.into_iter().map(|panel| {
            end += panel.columns;
            (end - panel.columns, panel)
        }));
        assert!(columns.end <= end && tiles.iter().rev().skip(1).all(|tile| tile.rows == ROWS));
        placed
            .retain(|(first, panel)| *first < columns.end && first + panel.columns > columns.start);
        let out = Output::new(tiles.iter().map(|tile| tile.rows).sum(), columns.len());
        let bands = tiles.len().div_ceil(MAX_TILES);
        let height = tiles.len().div_ceil(bands.max(1));
        (0..bands * placed.len()).into_par_iter().for_each(|task| {
            let (first_tile, index) = (task / placed.len() * height, task % placed.len());
            let block = Block {
                tiles: &tiles[first_tile..tiles.len().min(first_tile + height)],
                first_row: first_tile * ROWS,
                panel: placed[index],
                next: placed[(index + 1) % placed.len()].1,
            };
            // SAFETY: each task has other rows or another panel.
            vectorized!(self.isa, unsafe { block.compute(&self.kernel, bias, &columns, &out) });
        });
        // SAFETY: the tasks cover all tiles and all panels, and the panels cover the columns.
        unsafe { out.finish() }
    }
}

/// Some tiles times one panel.
struct Block<'a> {
    tiles: &'a [Tile],
    first_row: usize,
    panel: Placed<'a>,
    next: &'a Panel,
}

impl Block<'_> {
    /// # Safety
    /// No other thread may write this block of `out`, which holds these `columns` of the product.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant indices let it be vectorized")]
    unsafe fn compute(&self, kernel: &Kernel, bias: &[f32], columns: &Range<usize>, out: &Output) {
        let (first, panel) = self.panel;
        let part = columns.start.saturating_sub(first)..panel.columns.min(columns.end - first);
        let column = first + part.start - columns.start;
        let bias = padded(bias.get(first..).unwrap_or_default());
        let mut sums = Sums::ZEROS;
        for (index, tile) in self.tiles.iter().enumerate() {
            let share = index.min(size_of::<Square>() / PREFETCH_BYTES - 1);
            let next = self.next.squares.as_ptr().cast::<u8>();
            let upcoming = next.wrapping_add(share * PREFETCH_BYTES * panel.squares.len());
            let operands =
                Operands { left: &tile.strips, rows: tile.rows, right: &panel.squares, upcoming };
            let first_row = self.first_row + index * ROWS;
            for row in first_row..first_row + tile.rows {
                out.expect(row, column);
            }
            kernel.run(operands, &mut sums);
            let rows = first_row..first_row + tile.rows;
            if kernel.format == Format::Int8 {
                let (column_sums, scales) = (panel.sums, panel.scales);
                // SAFETY: the caller guarantees the block.
                unsafe {
                    out.write(
                        rows,
                        column,
                        part.clone(),
                        #[inline(always)]
                        |row| {
                            let (own, mut values) = (tile.quantizations[row], bias);
                            for at in 0..SIDE {
                                let offset = own.zero_point.wrapping_mul(column_sums[at]);
                                let sum = sums.0[row][at].cast_signed().wrapping_sub(offset);
                                values[at] += sum as f32 * own.scale * scales[at];
                            }
                            values
                        },
                    )
                };
            } else {
                // SAFETY: as above.
                unsafe {
                    out.write(
                        rows,
                        column,
                        part.clone(),
                        #[inline(always)]
                        |row| {
                            let mut values = bias;
                            for at in 0..SIDE {
                                values[at] += f32::from_bits(sums.0[row][at]);
                            }
                            values
                        },
                    )
                };
            }
        }
    }
}

#[test]
fn every_kernel_gives_the_product_and_in_int8_the_same_bits() {
    use ndarray::ArrayView2;

    for [rows, inner, columns] in [[1, 1, 1], [13, 70, 33], [31, 600, 96], [781, 9, 40]] {
        let x = crate::check::normal(1, rows * inner, 1.0);
        let weight = crate::check::normal(2, columns * inner, (inner as f32).powf(-0.5));
        let bias = crate::check::normal(3, columns, 1.0);
        let wanted = columns / 3..columns;
        let expected = x.chunks(inner).flat_map(|x| {
            let dot = |column| crate::cpu::math::dot(x, &weight[column * inner..][..inner]);
            Vec::from_iter(wanted.clone().map(|column| dot(column) + bias[column]))
        });
        let expected = Vec::from_iter(expected);
        for (format, tolerance) in [(Format::F32, 1e-5), (Format::Bf16, 0.02), (Format::Int8, 0.06)]
        {
            let isa = Isa::best();
            let view = ArrayView2::from_shape((columns, inner), &weight).unwrap();
            let panels = Panel::of_transpose(isa, format, view);
            let results =
                Vec::from_iter(Kernel::available(isa, format).into_iter().map(|kernel| {
                    let multiplier = Multiplier { isa, kernel };
                    multiplier.multiply(
                        &multiplier.tiles(&x, inner),
                        &panels,
                        &bias,
                        wanted.clone(),
                    )
                }));
            for found in &results {
                assert_eq!(found.len(), expected.len());
                assert!(found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < tolerance));
                assert!(format != Format::Int8 || *found == results[0]);
            }
        }
    }
}
