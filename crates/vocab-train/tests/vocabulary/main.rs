//! `vocab-train` through its command line.

mod changing;
mod training;
