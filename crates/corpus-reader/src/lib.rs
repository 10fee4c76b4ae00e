//! Turns files and folders, in any supported format and compression, into one stream of documents.
//!
//! [`Corpus::documents`] gives each [`Document`] with its source, place, id and lines.
//! [`Corpus::blocks`] gives the same in the form of a split file, one document a line. Both come in
//! pieces of bounded size, so that memory does not depend on the length of a document or the corpus.
//! [`Corpus::pairs`] gives labelled pairs, and a [`rows::RowFile`] is one file with any columns, such as
//! texts and their labels. All of them read a format through its one reader in `records/`.
//!
//! This crate is internal to bertsmith.
//!
//! ```
//! use corpus_reader::{Corpus, Reading};
//!
//! let corpus = Corpus::open(&["../../fixtures/corpus.txt".into()], &Reading::default(), None)?;
//! let mut documents = 0;
//! for block in corpus.blocks() {
//!     documents += block?.text.matches('\n').count();
//! }
//! assert_eq!(documents, 6000);
//! # Ok::<(), toolkit::Error>(())
//! ```

mod assembler;
mod blocks;
mod container;
mod counts;
mod documents;
mod layouts;
mod lines;
mod pairs;
mod reading;
mod records;
pub mod rows;
mod signs;
mod source;
mod text;
mod text_column;
mod walk;

pub use blocks::{Block, Blocks};
pub use counts::ReadCounts;
pub use documents::{Batch, Document, Documents};
pub use pairs::{Columns, Pair, Pairs, may_group_thousands, number};
pub use reading::Reading;
pub use walk::Corpus;
