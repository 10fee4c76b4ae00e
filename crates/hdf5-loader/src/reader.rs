//! Reads rows of several datasets, with a bounded number of open files.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};

use lru::LruCache;
use rlimit::Resource;
use shard_format::{OpenShard, Row, Scratch, Shard};
use toolkit::Result;

use crate::Dataset;

/// HDF5 takes over half a megabyte for each open file.
const MAX_OPEN_FILES: usize = 1024;
/// In stored order, the shards that workers may be in beside each dataset's current one.
const READ_AHEAD_FILES: usize = 16;

/// Where files must be reopened, so many rows are read from each while it is open, on average.
const ROWS_PER_OPENING: usize = 16;
/// But the rows that are read together have no more tokens than this, which take about 16 bytes each.
const MAX_TOKENS_AT_ONCE: usize = 1 << 22;

/// How many files to keep open, and how many rows to read together.
///
/// Shuffled rows come from every shard in turn, and reopening a chunked one costs ten rows' time. So all stay open
/// if they nearly can. Otherwise many rows are read at once in stored order, for which a few files are enough.
fn plan(datasets: &[Dataset], shuffled: bool) -> (NonZeroUsize, usize) {
    let shards = || datasets.iter().flat_map(|dataset| dataset.shards.iter());
    // The other descriptors are for a trainer's second loader, MPI and the GPU's driver.
    let allowed = (Resource::NOFILE.get_soft().unwrap_or(256) / 8 * 3) as usize;
    let (count, most) = (shards().count(), allowed.min(MAX_OPEN_FILES));
    let few = most.min(datasets.len() + READ_AHEAD_FILES);
    let (open, rows) = if !shuffled {
        (few, 1)
    } else if count <= most + most / 8 || shards().all(Shard::is_quick_to_open) {
        (most, 1)
    } else {
        let longest = datasets.iter().map(Dataset::max_seq_length).max().unwrap_or(1);
        (few, (ROWS_PER_OPENING * count).min(MAX_TOKENS_AT_ONCE / longest))
    };
    (NonZeroUsize::new(open.min(count)).unwrap_or(NonZeroUsize::MIN), rows)
}

type OpenFiles = Mutex<LruCache<(usize, usize), Arc<OpenShard>>>;

/// Clones share the open files, and have buffers of their own.
#[derive(Clone)]
pub(crate) struct Reader {
    pub(crate) datasets: Arc<[Dataset]>,
    open: Arc<OpenFiles>,
    most_open: NonZeroUsize,
    /// How many rows are best read together.
    pub(crate) rows_at_once: usize,
    /// In stored order one for each dataset, since it holds that dataset's next rows.
    scratch: Vec<Scratch>,
    /// The datasets and shards that were read since the last check. `None` if reads are not checked.
    unchecked: Option<BTreeSet<(usize, usize)>>,
}

impl Reader {
    pub(crate) fn new(datasets: Arc<[Dataset]>, shuffled: bool) -> Self {
        let (most_open, rows_at_once) = plan(&datasets, shuffled);
        let open = Arc::new(Mutex::new(LruCache::new(most_open)));
        let scratch = vec![Scratch::default(); if shuffled { 1 } else { datasets.len() }];
        Self { datasets, open, most_open, rows_at_once, scratch, unchecked: None }
    }

    /// Makes [`Reader::require_unchanged`] cover the reads from now on.
    pub(crate) fn check_reads(&mut self) {
        self.unchecked.get_or_insert_default();
    }

    /// Fails if a shard that was read since the last call may have given other rows than it had.
    pub(crate) fn require_unchanged(&mut self) -> Result<()> {
        let read = self.unchecked.as_mut().map(std::mem::take).unwrap_or_default();
        let check = |(source, number): (usize, usize)| {
            self.datasets[source].identities[number].require_unchanged()
        };
        read.into_iter().try_for_each(check)
    }

    pub(crate) fn read(&mut self, source: usize, index: u64, row: &mut Row) -> Result<()> {
        let dataset = &self.datasets[source];
        let (number, index) = dataset.locate(index);
        let shard = &dataset.shards[number];
        if let Some(unchecked) = &mut self.unchecked {
            unchecked.insert((source, number));
        }
        let open = || self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let cached = open().get(&(source, number)).cloned();
        let file = match cached {
            Some(file) => file,
            None => {
                // Opening and closing are slow, so the other workers are not kept waiting for them.
                let file = shard.open(self.most_open);
                dataset.identities[number].require_unchanged()?;
                let file = Arc::new(file?);
                let evicted = open().push((source, number), file.clone());
                drop(evicted);
                file
            }
        };
        let vocab_size = dataset.vocab_size().unwrap_or(i32::MAX as usize);
        let slot = source % self.scratch.len();
        shard.read(&file, index, vocab_size, &mut self.scratch[slot], row)
    }
}
