//! Reads rows of several datasets, with a bounded number of open files.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, PoisonError};

use lru::LruCache;
use shard_format::{OpenShard, Row, Scratch};
use toolkit::Result;

use crate::Dataset;

/// A trainer has two loaders, and some systems allow only 256 descriptors.
const MAX_OPEN_FILES: NonZeroUsize = NonZeroUsize::new(96).unwrap();

type OpenFiles = Mutex<LruCache<(usize, usize), Arc<OpenShard>>>;

/// Clones share the open files, and have buffers of their own.
#[derive(Clone)]
pub(crate) struct Reader {
    pub(crate) datasets: Arc<[Dataset]>,
    open: Arc<OpenFiles>,
    scratch: Scratch,
}

impl Reader {
    pub(crate) fn new(datasets: Arc<[Dataset]>) -> Self {
        Self {
            datasets,
            open: Arc::new(Mutex::new(LruCache::new(MAX_OPEN_FILES))),
            scratch: Scratch::default(),
        }
    }

    pub(crate) fn read(&mut self, source: usize, index: u64, row: &mut Row) -> Result<()> {
        let dataset = &self.datasets[source];
        let (number, index) = dataset.locate(index);
        let shard = &dataset.shards[number];
        let open = || self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let cached = open().get(&(source, number)).cloned();
        // Opening is slow, so the other workers are not kept waiting for it.
        let file = cached.map_or_else(
            || {
                shard
                    .open()
                    .map(Arc::new)
                    .inspect(|file| drop(open().put((source, number), file.clone())))
            },
            Ok,
        )?;
        let vocab_size = dataset.vocab_size().unwrap_or(i32::MAX as usize);
        shard.read(&file, index, vocab_size, &mut self.scratch, row)
    }
}
