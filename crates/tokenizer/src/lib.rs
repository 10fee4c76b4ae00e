//! Tokenizers: every way to store one, and an encoder with the ids of `tokenizers` 0.23.
//!
//! [`stored`] reads the files as they are, faults included. [`Tokenizer`] is a checked one.
//!
//! This crate is internal to bertsmith.
//!
//! ```
//! let tokenizer = tokenizer::Tokenizer::load("../../fixtures/formats/1/vocab".as_ref())?;
//! let ids = tokenizer.encoder().encode("The owl")?.ids;
//! assert_eq!(tokenizer.decode(&ids), "the owl");
//! # Ok::<(), toolkit::Error>(())
//! ```

mod alignment;
mod amend;
mod boundary;
mod cache;
mod edit;
mod encoder;
mod export;
mod form;
mod general;
mod inherited;
mod load;
mod loss;
mod migrations;
mod pieces;
mod repeats;
mod rules;
mod runs;
mod special;
pub mod spelling;
mod splitter;
pub mod stored;
mod tokenizer;
mod transfer;
mod words;

pub use alignment::{Aligned, Aligner};
pub use boundary::{Boundary, Kind};
pub use edit::Extension;
pub use encoder::{Encoded, Encoder};
pub use export::ModelInputs;
pub use form::Form;
pub use loss::Loss;
pub use migrations::Release;
pub use pieces::{MAX_WORD_CHARS, PREFIX};
pub use rules::{Replacement, Rules};
pub use special::Special;
pub use splitter::{Splitter, is_ideograph, stands_alone};
pub use tokenizer::{PairTemplate, Tokenizer};
pub use transfer::Fragment;
pub use words::{WordFinder, split_words, with_spaces};
