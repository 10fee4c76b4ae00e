//! Reads one row of one dataset, by the fastest way that its storage allows.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hdf5_metno::datatype::ByteOrder;
use hdf5_metno::filters::Filter;
use hdf5_metno::types::{FloatSize, TypeDescriptor, VarLenArray};
use hdf5_metno::{Dataset, Result};

use super::bands::{Band, Grid};
use super::chunks::ChunkReader;
use super::converted::Converted;

/// A writer may leave these at their fill value. Elsewhere a missing one-row chunk is an error.
const MAY_BE_UNWRITTEN: [&str; 2] = ["segment_ids", "next_sentence_labels"];

/// Buffers that a reading thread keeps between rows.
#[derive(Default)]
pub struct Scratch {
    pub(super) arrays: Vec<Vec<i32>>,
    pub(super) buffers: Vec<Buffers>,
    /// Whose rows the buffers hold.
    shard: PathBuf,
}

#[derive(Default)]
pub(super) struct Buffers {
    bytes: Vec<u8>,
    chunks: ChunkReader,
    band: Band,
    converted: Converted,
}

impl Scratch {
    /// Makes room for a row of the shard at `path`, which has so many datasets.
    pub(super) fn turn_to(&mut self, path: &Path, datasets: usize) {
        self.arrays.resize(datasets, Vec::new());
        self.buffers.resize_with(datasets, Buffers::default);
        if self.shard.as_os_str() != path {
            path.clone_into(&mut self.shard);
            for buffers in &mut self.buffers {
                buffers.band.forget();
                buffers.converted.forget();
            }
        }
    }
}

impl Clone for Scratch {
    fn clone(&self) -> Self {
        Self::default()
    }
}

enum Storage {
    /// HDF5 only says where the data is; a row is one `pread`.
    Contiguous {
        offset: u64,
    },
    /// A row is one chunk, which we inflate ourselves.
    RowChunks {
        gzip: bool,
    },
    /// Gzip chunks of any other shape, which we inflate ourselves too.
    Bands(Grid),
    Ragged,
    /// Anything else that HDF5 can convert.
    General,
}

pub(super) struct Column {
    pub(super) name: &'static str,
    pub(super) shape: Vec<usize>,
    /// The bytes in a value.
    size: usize,
    /// The rows in a chunk, or 1.
    pub(super) chunk_rows: usize,
    storage: Storage,
    /// Its values are passed on as the bits of an `f32`.
    pub(super) is_float: bool,
}

impl Column {
    pub(super) fn describe(name: &'static str, dataset: &Dataset) -> Result<Self> {
        let (dtype, shape, chunk) = (dataset.dtype()?, dataset.shape(), dataset.chunk());
        let is_native = dtype.byte_order() == ByteOrder::LittleEndian;
        let one_row =
            |chunk: &[usize]| chunk.first() == Some(&1) && chunk.get(1..) == shape.get(1..);
        let descriptor = dtype.to_descriptor()?;
        let is_float = matches!(descriptor, TypeDescriptor::Float(_));
        let storage = match (descriptor, dataset.offset(), &dataset.filters()[..]) {
            (TypeDescriptor::VarLenArray(_), ..) => Storage::Ragged,
            (TypeDescriptor::Float(FloatSize::U4), Some(offset), _) if is_native => {
                Storage::Contiguous { offset }
            }
            (TypeDescriptor::Float(_), ..) => Storage::General,
            (TypeDescriptor::Integer(_), Some(offset), _) if is_native => {
                Storage::Contiguous { offset }
            }
            (TypeDescriptor::Integer(_), _, filters @ ([] | [Filter::Deflate(_)])) if is_native => {
                let gzip = !filters.is_empty();
                match chunk.as_deref() {
                    Some(chunk) if one_row(chunk) => Storage::RowChunks { gzip },
                    chunk => chunk
                        .filter(|_| gzip)
                        .and_then(|chunk| Grid::new(&shape, chunk, dtype.size()))
                        .map_or(Storage::General, Storage::Bands),
                }
            }
            (TypeDescriptor::Integer(_) | TypeDescriptor::Unsigned(_), ..) => Storage::General,
            (other, ..) => {
                return Err(format!("the dataset \"{name}\" holds {other}, not integers").into());
            }
        };
        let chunk_rows = chunk.and_then(|chunk| chunk.first().copied()).unwrap_or(1).max(1);
        Ok(Self { name, shape, size: dtype.size(), chunk_rows, storage, is_float })
    }

    pub(super) fn is_ragged(&self) -> bool {
        matches!(self.storage, Storage::Ragged)
    }

    pub(super) fn is_contiguous(&self) -> bool {
        matches!(self.storage, Storage::Contiguous { .. })
    }

    pub(super) fn read_direct(
        &self,
        file: &std::fs::File,
        row: usize,
        buffers: &mut Buffers,
        values: &mut Vec<i32>,
    ) -> Result<()> {
        let Storage::Contiguous { offset } = self.storage else {
            return Err("not contiguous".into());
        };
        let bytes = self.row_buffer(&mut buffers.bytes);
        let start = offset.saturating_add((row as u64).saturating_mul(bytes.len() as u64));
        file.read_exact_at(bytes, start).map_err(|error| error.to_string())?;
        self.widen(bytes, values);
        Ok(())
    }

    pub(super) fn read(
        &self,
        dataset: &Dataset,
        row: usize,
        buffers: &mut Buffers,
        values: &mut Vec<i32>,
    ) -> Result<()> {
        values.clear();
        let Buffers { bytes, chunks, band, converted } = buffers;
        // A chunk that was never written stands for the fill value, which only HDF5 knows.
        let inflated = match &self.storage {
            _ if converted.holds(row) => None,
            &Storage::RowChunks { gzip } => {
                let bytes = self.row_buffer(bytes);
                match chunks.read(dataset, &[row], gzip, bytes) {
                    Err(_) if MAY_BE_UNWRITTEN.contains(&self.name) => None,
                    read => Some(read.map(|()| bytes)?),
                }
            }
            Storage::Bands(grid) => {
                let bytes = self.row_buffer(bytes);
                grid.read(dataset, row, chunks, band, bytes).is_ok().then_some(bytes)
            }
            Storage::Ragged => {
                let rows = dataset.read_slice_1d::<VarLenArray<i32>, _>(row..row + 1)?;
                values.extend(rows.iter().flat_map(|row| row.as_slice()));
                return Ok(());
            }
            Storage::Contiguous { .. } | Storage::General => None,
        };
        match inflated {
            Some(bytes) => self.widen(bytes, values),
            None => values.extend(converted.read(self, dataset, row)?),
        }
        Ok(())
    }

    fn row_buffer<'a>(&self, buffer: &'a mut Vec<u8>) -> &'a mut [u8] {
        let length = self.shape[1..].iter().product::<usize>() * self.size;
        if buffer.len() < length {
            buffer.resize(length, 0);
        }
        &mut buffer[..length]
    }

    fn widen(&self, bytes: &[u8], values: &mut Vec<i32>) {
        let clamp = |wide: i64| wide.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        values.clear();
        match self.size {
            1 => values.extend(bytes.iter().map(|&byte| i32::from(byte as i8))),
            2 => {
                values.extend(bytes.as_chunks().0.iter().map(|&b| i32::from(i16::from_le_bytes(b))))
            }
            4 => values.extend(bytes.as_chunks().0.iter().map(|&b| i32::from_le_bytes(b))),
            _ => values.extend(bytes.as_chunks().0.iter().map(|&b| clamp(i64::from_le_bytes(b)))),
        }
    }
}
