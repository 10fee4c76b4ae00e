//! Reads rows from gzip chunks that span several, as h5py chooses them. A band is the chunks that
//! hold the same rows.

use hdf5_metno::{Dataset, Result};

use super::MAX_HELD_BYTES;
use super::chunks::ChunkReader;

/// How a dataset is cut into chunks. Sizes are rows, lines in a row, and bytes in a line.
pub(super) struct Grid {
    rank: usize,
    value_bytes: usize,
    whole: [usize; 3],
    chunk: [usize; 3],
    band_bytes: usize,
}

/// The last band that a thread inflated, which serves the next rows in stored order.
#[derive(Default)]
pub(super) struct Band {
    first_row: Option<usize>,
    chunks: Vec<u8>,
}

impl Band {
    pub(super) fn forget(&mut self) {
        self.first_row = None;
    }
}

impl Grid {
    /// `None` if a band is too large to hold.
    pub(super) fn new(shape: &[usize], chunk: &[usize], value_bytes: usize) -> Option<Self> {
        let sizes = |shape: &[usize]| match *shape {
            _ if shape.contains(&0) => None,
            [rows] => Some([rows, 1, value_bytes]),
            [rows, width] => Some([rows, 1, width.checked_mul(value_bytes)?]),
            [rows, lines, width] => Some([rows, lines, width.checked_mul(value_bytes)?]),
            _ => None,
        };
        let (rank, whole, chunk) = (shape.len(), sizes(shape)?, sizes(chunk)?);
        // Chunks at the edges are stored at full size.
        let padded = |axis: usize| whole[axis].checked_next_multiple_of(chunk[axis]);
        let band_bytes = chunk[0].checked_mul(padded(1)?)?.checked_mul(padded(2)?)?;
        let grid = Self { rank, value_bytes, whole, chunk, band_bytes };
        (band_bytes <= MAX_HELD_BYTES).then_some(grid)
    }

    /// The line and the byte at which each chunk of a band starts.
    fn corners(&self) -> impl Iterator<Item = (usize, usize)> {
        let starts = |axis: usize| (0..self.whole[axis]).step_by(self.chunk[axis]);
        starts(1).flat_map(move |line| starts(2).map(move |byte| (line, byte)))
    }

    /// Fills `bytes` with a row, inflating its band unless `band` holds it.
    pub(super) fn read(
        &self,
        dataset: &Dataset,
        row: usize,
        reader: &mut ChunkReader,
        band: &mut Band,
        bytes: &mut [u8],
    ) -> Result<()> {
        let ([_, lines, width], [rows, chunk_lines, chunk_width]) = (self.whole, self.chunk);
        let (first_row, chunk_bytes) = (row - row % rows, rows * chunk_lines * chunk_width);
        if band.first_row != Some(first_row) {
            band.forget();
            band.chunks.resize(self.band_bytes, 0);
            for (chunk, (line, byte)) in band.chunks.chunks_mut(chunk_bytes).zip(self.corners()) {
                let value = byte / self.value_bytes;
                let origin =
                    if self.rank == 3 { [first_row, line, value] } else { [first_row, value, 0] };
                reader.read(dataset, &origin, true, chunk)?;
            }
            band.first_row = Some(first_row);
        }
        for (chunk, (line, byte)) in band.chunks.chunks(chunk_bytes).zip(self.corners()) {
            let of_row = &chunk[(row - first_row) * chunk_lines * chunk_width..];
            let length = chunk_width.min(width - byte);
            for (part, line) in of_row.chunks(chunk_width).take(chunk_lines).zip(line..lines) {
                bytes[line * width + byte..][..length].copy_from_slice(&part[..length]);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use toolkit::random::Random;

    use super::*;

    #[test]
    fn rows_come_back_from_chunks_of_any_shape_in_any_order() {
        let mut random = Random::new(&[1]);
        let file = hdf5_metno::File::with_options()
            .with_fapl(|access| access.core_filebacked(false))
            .create("in memory")
            .unwrap();
        for case in 0..300 {
            let shape = Vec::from_iter((0..=case % 3).map(|_| 1 + random.below(12)));
            let chunk = Vec::from_iter(shape.iter().map(|&size| 1 + random.below(size)));
            let values = Vec::from_iter((0..shape.iter().product()).map(|_| random.bits() as i16));
            let dataset = file.new_dataset::<i16>().chunk(chunk.clone()).deflate(4);
            let dataset = dataset.shape(shape.clone()).create(&*case.to_string()).unwrap();
            dataset.write_raw(&values).unwrap();
            file.flush().unwrap();

            let grid = Grid::new(&shape, &chunk, size_of::<i16>()).unwrap();
            let (mut reader, mut band) = (ChunkReader::default(), Band::default());
            let rows = Vec::from_iter(values.chunks(values.len() / shape[0]));
            for row in (0..rows.len()).chain((0..20).map(|_| random.below(rows.len()))) {
                let mut found = vec![0_i16; rows[row].len()];
                let bytes = bytemuck::cast_slice_mut(&mut found);
                grid.read(&dataset, row, &mut reader, &mut band, bytes).unwrap();
                assert_eq!(found, rows[row], "row {row} of {shape:?} in chunks of {chunk:?}");
            }
        }
    }

    #[test]
    fn a_band_that_is_too_large_is_left_to_the_library() {
        assert!(Grid::new(&[1 << 20, 128], &[1 << 16, 2], 4).is_some());
        assert!(Grid::new(&[1 << 20, 128], &[1 << 17, 2], 4).is_none());
        assert!(Grid::new(&[9, usize::MAX, usize::MAX], &[2, 2, 2], 4).is_none());
    }
}
