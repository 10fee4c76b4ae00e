//! Shuffled, restartable batches from BERT shards: ours, Cerebras's, NVIDIA's and MLPerf's.
//!
//! A [`Loader`] is an endless stream of rows, in which the row at a position and its mask follow
//! from the seed alone. So shuffling needs no index, ranks need not talk, and restoring a
//! [`State`] is a seek.
//!
//! ```
//! use hdf5_loader::{Dataset, Loader, Masking, Settings};
//!
//! # let folder = "../../fixtures/formats/1/shards";
//! let mut settings = Settings::new(32);
//! settings.masking = Masking::Dynamic(0.15);
//! let loader = Loader::new(vec![Dataset::open(folder)?], settings)?;
//!
//! let mut batches = loader.batches();
//! for batch in batches.by_ref().take(100) {
//!     assert_eq!(batch?.input_ids.nrows(), 32);
//! }
//! let state = batches.state(); // Serializable; keep it with the checkpoint.
//!
//! let next = loader.restore(&state)?.batches().next().transpose()?;
//! assert_eq!(next, batches.next().transpose()?);
//! # Ok::<(), hdf5_loader::Error>(())
//! ```

mod batch;
mod command;
mod dataset;
mod identity;
mod loader;
mod order;
mod picker;
mod reader;
mod settings;
mod state;

pub use batch::Batch;
#[doc(hidden)]
pub use command::{Cli, run, schemas};
pub use dataset::Dataset;
#[doc(hidden)]
pub use loader::Rows;
pub use loader::{Batches, Loader};
/// The version whose arrays a [`Batch`] holds.
pub use ndarray;
pub use settings::{LastBatch, Masking, Settings};
pub use state::State;
pub use toolkit::Error;
