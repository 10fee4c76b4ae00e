//! Runs a model: opens a device, loads a checkpoint onto it, and takes batches of text through it.
//! Nothing here needs labels, and training builds on it.
//!
//! This crate is internal to bertsmith.
//!
//! ```
//! use bert_infer::{Checkpoint, MicroBatch};
//! use bert_model::{Head, Tokens};
//!
//! let folder = "../../fixtures/formats/1/model".as_ref();
//! let checkpoint = Checkpoint::open(folder, None, &toolkit::Commits::new())?;
//! let head = &Head::LANGUAGE_MODEL;
//! let backend = std::sync::Arc::new(bert_kernels::Cpu::best());
//! let mut model = checkpoint.load(std::slice::from_ref(head), backend)?.model;
//! model.require_head(head, folder)?;
//!
//! // The logits of the [MASK] in [CLS] [MASK] [SEP].
//! let mut micro_batch = MicroBatch::new(1);
//! let start = micro_batch.batch.push(&Tokens::of(&[2, 4, 3]));
//! micro_batch.targets[0].push(start + 1, ());
//! assert_eq!(micro_batch.logits(&model, head).len(), model.config.vocab_size);
//! # Ok::<(), toolkit::Error>(())
//! ```

#![allow(missing_docs, reason = "an internal crate documents what a name does not say")]

mod batches;
mod checkpoint;
mod device;
mod embedder;
mod micro_batch;
mod pipeline;
pub mod recovery;
mod results_file;
mod sequences;
pub mod texts;
pub mod vector_files;

pub use crate::batches::{advise_in_a_long_job, run_in_batches};
pub use crate::checkpoint::{
    Checkpoint, Loaded, commits_of, digest_of, no_tokenizer, require_rows_for, save_tokenizer,
    tokenizer_of,
};
pub use crate::device::failure::{if_it_fits, shortened, tolerating_panics};
pub use crate::device::pass_size::{PassSize, TooLarge};
pub use crate::device::precision::{Precision, PrecisionChoice, Purpose};
pub use crate::device::verify::is_within_tolerance;
pub use crate::device::{DeviceChoice, Hardware};
pub use crate::embedder::{Embedder, Role};
pub use crate::micro_batch::{HeadTargets, MicroBatch, not_finite, require_finite};
pub use crate::pipeline::{read_ahead, write_behind};
pub use crate::results_file::ResultsFile;
pub use crate::sequences::{
    MIN_LENGTH, Sequence, Sequences, Spacing, UnknownTokens, argmax, max_length,
};
