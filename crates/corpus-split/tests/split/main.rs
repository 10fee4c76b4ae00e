//! `corpus-split` through its command line.

mod published;
mod reading;
mod splitting;
