//! `shard-writer` through its command line.

mod pairs;
mod resuming;
mod writing;
