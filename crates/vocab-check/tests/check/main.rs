//! `vocab-check` through its command line.

mod hub;
mod languages;
mod rules;
