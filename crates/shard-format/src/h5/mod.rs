//! Every HDF5 call.

mod bands;
mod chunks;
mod column;
mod converted;
mod read;
mod write;

use std::io;
use std::num::NonZeroUsize;

use hdf5_metno::FileBuilder;
use hdf5_metno::plist::file_access::{ChunkCache, MetadataCacheConfig};

pub use column::Scratch;
pub use read::{OpenShard, Shard};
pub use write::ShardWriter;

/// What all open files may keep of their indexes, and again of each dataset's chunks. An index is
/// counted as stored, and is several times as large in memory.
const CACHE_BYTES: usize = 32 << 20;
/// What a reading thread may hold of one dataset's rows, for those that follow in stored order.
const MAX_HELD_BYTES: usize = 32 << 20;

/// The system's error, where one lies behind an error of HDF5. Its message buries that among times,
/// offsets and addresses.
fn system_error(message: &str) -> Option<io::Error> {
    let (_, rest) = message.rsplit_once("errno = ")?;
    let number = rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    (number > 0).then(|| io::Error::from_raw_os_error(number))
}

/// HDF5's file locks fail on NFS, and our own atomic writes make them unnecessary.
fn without_locks() -> FileBuilder {
    let mut builder = hdf5_metno::File::with_options();
    builder.with_fapl(|access| access.file_locking(false));
    builder
}

/// HDF5 sizes its caches per file, so each of many open files gets a share instead.
fn with_shared_caches(among: NonZeroUsize) -> FileBuilder {
    let size = CACHE_BYTES / among;
    let metadata = MetadataCacheConfig {
        initial_size: size,
        min_size: size,
        max_size: size,
        ..MetadataCacheConfig::default()
    };
    let ChunkCache { nslots, nbytes, w0 } = ChunkCache::default();
    let nbytes = nbytes.min(size);
    let mut builder = without_locks();
    builder.with_fapl(|access| access.mdc_config(&metadata).chunk_cache(nslots, nbytes, w0));
    builder
}
