//! BERT shards: the layouts of a row, `data_params.json`, the masking rule and every HDF5 call.
//!
//! This crate is internal to bertsmith. Programs read shards through `hdf5-loader`.
//!
//! ```
//! use shard_format::{Folder, Shard};
//!
//! let folder = Folder::list("../../fixtures/formats/1/shards".as_ref())?;
//! let shard = Shard::describe(&folder.shards[0], folder.params.as_ref())?;
//! assert_eq!(shard.layout().seq_length, 24);
//! # Ok::<(), toolkit::Error>(())
//! ```

mod cerebras;
mod decode;
mod folder;
mod h5;
mod layout;
mod masking;
mod params;
mod row;
mod token_counts;
mod totals;

pub use cerebras::Cerebras;
pub use folder::Folder;
pub use h5::{OpenShard, Scratch, Shard, ShardWriter};
pub use layout::{Family, Feature, Layout, MAX_SEQ_LENGTH, PairTask};
pub use masking::Masker;
pub use params::Params;
pub use row::{Row, Target};
pub use token_counts::TokenCounts;
pub use totals::Totals;
