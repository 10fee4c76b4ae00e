//! BERT tokenizers: every way to store one, and an encoder with the ids of `tokenizers` 0.23.
//!
//! [`stored`] reads the files as they are, faults included. [`Tokenizer`] is a checked one.
//!
//! This crate is internal to bertsmith.

mod encoder;
mod export;
mod load;
mod pieces;
mod rules;
mod runs;
mod special;
mod splitter;
pub mod stored;
mod tokenizer;

pub use encoder::{Encoded, Encoder};
pub use pieces::{MAX_WORD_CHARS, PREFIX};
pub use rules::{Replacement, Rules};
pub use special::Special;
pub use splitter::{Splitter, stands_alone};
pub use tokenizer::Tokenizer;
