//! Opens a shard of any supported layout, and reads its rows.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use hdf5_metno::{Dataset, File};
use toolkit::files::read_error;
use toolkit::{At, Error, Result};

use super::column::{Column, Scratch};
use super::{system_error, with_shared_caches};
use crate::decode::Decoder;
use crate::params::Params;
use crate::{Family, Layout, MAX_SEQ_LENGTH, PairTask, Row};

const CEREBRAS: [&str; 2] = ["data", "labels"];
/// MLPerf's variable-length files lack the last.
const NVIDIA: [&str; 6] = [
    "input_ids",
    "segment_ids",
    "masked_lm_positions",
    "masked_lm_ids",
    "next_sentence_labels",
    "input_mask",
];
/// Variable-length files do not record their limits, so these are MLPerf's.
const RAGGED: Layout = Layout { family: Family::Nvidia, seq_length: 512, gathered: Some(76) };

/// What is known about a shard. It holds no open file.
pub struct Shard {
    path: PathBuf,
    layout: Layout,
    inverted_mask: bool,
    columns: Vec<Column>,
}

/// One file descriptor.
pub struct OpenShard(Handle);

enum Handle {
    Direct(std::fs::File),
    Library(Vec<Dataset>),
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    match system_error(&cause) {
        Some(error) => read_error(path, error),
        None => Error::at(path, cause).help("copy the shard again, or write it again"),
    }
}

fn open(path: &Path, among: NonZeroUsize) -> Result<File> {
    std::fs::File::open(path).at(path)?;
    with_shared_caches(among).open(path).map_err(|error| {
        let message = error.to_string();
        if message.contains("unable to lock") || message.contains("already open for write") {
            let reason =
                system_error(&message).map(|error| format!(" ({error})")).unwrap_or_default();
            Error::at(path, format!("cannot be locked for reading{reason}")).help(
                "close the program that has it open for writing; on a disk without locks, set \
                 HDF5_USE_FILE_LOCKING=FALSE",
            )
        } else {
            damaged(path, format!("truncated, or not an HDF5 file: {message}"))
        }
    })
}

/// The dataset of this name, if the file has one. `link_exists` would take a failed read for "no".
fn find(path: &Path, file: &File, name: &str) -> Result<Option<Dataset>> {
    let names = file.member_names().map_err(|error| damaged(path, error))?;
    let is_there = names.iter().any(|own| own == name);
    is_there.then(|| file.dataset(name)).transpose().map_err(|error| damaged(path, error))
}

impl Shard {
    /// Whether the file is in Cerebras's sample format. Their corpus format is refused.
    pub(crate) fn needs_params(path: &Path) -> Result<bool> {
        Self::is_cerebras(path, &open(path, NonZeroUsize::MIN)?)
    }

    fn is_cerebras(path: &Path, file: &File) -> Result<bool> {
        match find(path, file, "data")? {
            Some(data) if data.ndim() == 1 => Err(Error::at(
                path,
                "is in Cerebras's corpus format: a token stream without rows or labels",
            )
            .help("write shards in the sample format, as shard-writer does")),
            data => Ok(data.is_some()),
        }
    }

    /// Reads the shapes, and checks them against each other and against `params`.
    pub fn describe(path: &Path, params: Option<&Params>) -> Result<Self> {
        let file = open(path, NonZeroUsize::MIN)?;
        let is_cerebras = Self::is_cerebras(path, &file)?;
        let names = if is_cerebras {
            &CEREBRAS[..]
        } else {
            &NVIDIA[..NVIDIA.len() - usize::from(find(path, &file, "input_mask")?.is_none())]
        };
        let column = |&name: &&'static str| {
            let dataset = find(path, &file, name)?.ok_or_else(|| {
                Error::at(path, format!("has no readable dataset \"{name}\""))
                    .help("the Cerebras, NVIDIA and MLPerf layouts of BERT shards can be read")
            })?;
            if let Some(filter) = dataset.filters().iter().find(|filter| !filter.is_available()) {
                let cause =
                    format!("\"{name}\" needs the filter {}, which HDF5 lacks here", filter.id());
                return Err(Error::at(path, cause).help(
                    "write the shard with gzip or no compression; h5py's lzf is filter 32000",
                ));
            }
            Column::describe(name, &dataset).map_err(|error| damaged(path, error))
        };
        let columns = names.iter().map(column).collect::<Result<Vec<_>>>()?;
        let pair_task = params.and_then(|params| params.pair_task).filter(|_| is_cerebras);
        let may_be_float = |column: &Column| pair_task.is_some() && column.name == "labels";
        if let Some(odd) = columns.iter().find(|column| column.is_float != may_be_float(column)) {
            let kind = if odd.is_float { "floats, not integers" } else { "integers, not floats" };
            return Err(damaged(path, format!("the dataset \"{}\" holds {kind}", odd.name)));
        }
        let layout = match pair_task {
            Some(task) => pairs(&columns, task),
            None if is_cerebras => cerebras(&columns),
            None => nvidia(&columns),
        };
        let sizes = 1..=MAX_SEQ_LENGTH;
        let layout = layout.filter(|layout| {
            sizes.contains(&layout.seq_length)
                && layout.gathered.is_none_or(|slots| sizes.contains(&slots))
        });
        let layout = layout.ok_or_else(|| {
            let shapes = columns.iter().map(|column| format!("{} {:?}", column.name, column.shape));
            let shapes = shapes.collect::<Vec<_>>().join(", ");
            damaged(
                path,
                format!("no layout of up to {MAX_SEQ_LENGTH} tokens has these shapes: {shapes}"),
            )
        })?;
        let is_vsl = layout.family == Family::CerebrasVsl;
        if let Some(params) = params.filter(|_| is_cerebras) {
            let flags = [
                ("mlm_with_gather", Some(params.gathered), layout.gathered.is_some()),
                ("use_vsl", params.vsl, is_vsl),
            ];
            if let Some((flag, _, found)) =
                flags.iter().find(|(_, stated, found)| *stated == Some(!found))
            {
                let cause = format!("holds {layout}, but data_params.json has {flag} {}", !found);
                return Err(
                    Error::at(path, cause).help("restore the data_params.json of these shards")
                );
            }
        }
        // Cerebras's writer applies this flag to packed rows only.
        let inverted_mask = is_vsl && params.is_some_and(|params| params.inverted_mask);
        Ok(Self { path: path.into(), layout, inverted_mask, columns })
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The shape of its rows.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// How many rows the datasets hold, whatever `n_examples` says.
    pub fn rows(&self) -> u64 {
        self.columns[0].shape[0] as u64
    }

    /// How many rows of ids are stored together.
    pub fn chunk_rows(&self) -> usize {
        self.columns[0].chunk_rows
    }

    /// Whether its rows are read without HDF5, which takes long to open a file.
    pub fn is_quick_to_open(&self) -> bool {
        self.columns.iter().all(Column::is_contiguous)
    }

    /// Opens the file for [`Shard::read`], as one `among` so many that are open at a time.
    pub fn open(&self, among: NonZeroUsize) -> Result<OpenShard> {
        if self.is_quick_to_open() {
            return Ok(OpenShard(Handle::Direct(std::fs::File::open(&self.path).at(&self.path)?)));
        }
        let file = open(&self.path, among)?;
        let datasets = self
            .columns
            .iter()
            .map(|column| file.dataset(column.name).map_err(|error| damaged(&self.path, error)));
        Ok(OpenShard(Handle::Library(datasets.collect::<Result<_>>()?)))
    }

    /// Reads and checks a row. Its ids must be below `vocab_size`.
    pub fn read(
        &self,
        file: &OpenShard,
        index: u64,
        vocab_size: usize,
        scratch: &mut Scratch,
        row: &mut Row,
    ) -> Result<()> {
        scratch.turn_to(&self.path, self.columns.len());
        for (at, column) in self.columns.iter().enumerate() {
            let (values, buffers) = (&mut scratch.arrays[at], &mut scratch.buffers[at]);
            let read = match &file.0 {
                Handle::Direct(file) => column.read_direct(file, index as usize, buffers, values),
                Handle::Library(datasets) => {
                    column.read(&datasets[at], index as usize, buffers, values)
                }
            };
            read.map_err(|error| {
                damaged(
                    &self.path,
                    format!("row {index} of \"{}\" cannot be read: {error}", column.name),
                )
            })?;
        }
        let decoder =
            Decoder { layout: self.layout, inverted_mask: self.inverted_mask, vocab_size };
        decoder.decode(&scratch.arrays, row).map_err(|cause| {
            Error::at(&self.path, format!("row {index}: {cause}"))
                .help("the shard is damaged, or was written with another tokenizer")
        })
    }
}

fn cerebras(columns: &[Column]) -> Option<Layout> {
    let (&[rows, features, seq_length], labels) = (&columns[0].shape[..], &columns[1].shape[..])
    else {
        return None;
    };
    let family = match features {
        2 => Family::Cerebras,
        4 => Family::CerebrasVsl,
        _ => return None,
    };
    let gathered = match *labels {
        [_, 1, width] if width == seq_length => None,
        [_, 3, slots] => Some(slots),
        _ => return None,
    };
    let is_regular = labels[0] == rows && !columns.iter().any(Column::is_ragged);
    is_regular.then_some(Layout { family, seq_length, gathered })
}

fn pairs(columns: &[Column], task: PairTask) -> Option<Layout> {
    let &[rows, 3, seq_length] = &columns[0].shape[..] else { return None };
    let is_regular = columns[1].shape == [rows, 1] && !columns[0].is_ragged();
    is_regular.then_some(Layout { family: Family::Pairs(task), seq_length, gathered: None })
}

fn nvidia(columns: &[Column]) -> Option<Layout> {
    let rows = *columns[0].shape.first()?;
    let has = |index: usize, width: &[usize], ragged: bool| {
        columns.get(index).is_some_and(|column| {
            column.shape.split_first() == Some((&rows, width)) && column.is_ragged() == ragged
        })
    };
    if !has(4, &[], false) && !has(4, &[1], false) {
        return None;
    }
    if columns.len() == 5 {
        return (0..4).all(|index| has(index, &[], true)).then_some(RAGGED);
    }
    let (seq_length, slots) = (*columns[0].shape.get(1)?, *columns[2].shape.get(1)?);
    let fits = [0, 1, 5].iter().all(|&index| has(index, &[seq_length], false))
        && [2, 3].iter().all(|&index| has(index, &[slots], false));
    fits.then_some(Layout { family: Family::Nvidia, seq_length, gathered: Some(slots) })
}
