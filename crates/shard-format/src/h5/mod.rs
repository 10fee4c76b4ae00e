//! Every HDF5 call.

mod chunks;
mod column;
mod read;
mod write;

pub use column::Scratch;
pub use read::{OpenShard, Shard};
pub use write::ShardWriter;

/// HDF5's file locks fail on NFS, and our own atomic writes make them unnecessary.
fn without_locks() -> hdf5_metno::FileBuilder {
    let mut builder = hdf5_metno::File::with_options();
    builder.with_fapl(|access| access.file_locking(false));
    builder
}
