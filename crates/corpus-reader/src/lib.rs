//! Turns files and folders, in any supported format and compression, into one stream of documents.
//!
//! The stream has the form of a split file: UTF-8, one document a line. It arrives in [`Block`]s
//! of bounded size, so that memory does not depend on the length of a document or the corpus.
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

mod blocks;
mod counts;
mod documents;
mod jsonl;
mod lines;
#[cfg(feature = "parquet")]
mod parquet;
mod reading;
mod source;
mod table;
mod text;
mod walk;

pub use blocks::{Block, Blocks};
pub use counts::ReadCounts;
pub use reading::Reading;
pub use table::pair_columns::Columns;
pub use table::pairs::{Pair, Pairs};
pub use walk::Corpus;
