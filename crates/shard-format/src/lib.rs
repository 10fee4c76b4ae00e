//! BERT shards: the layouts of a row, `data_params.json`, the masking rule and every HDF5 call.
//!
//! This crate is internal to bertsmith.

mod decode;
mod folder;
mod h5;
mod layout;
mod masking;
pub mod params;
mod row;

pub use folder::Folder;
pub use h5::{OpenShard, Scratch, Shard, ShardWriter};
pub use layout::{Family, Feature, IGNORED, Layout, MAX_SEQ_LENGTH, PairTask};
pub use masking::Masker;
pub use row::{Row, Target};
