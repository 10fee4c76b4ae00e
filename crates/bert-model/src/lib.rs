//! An encoder with heads, on batches without padding, and its checkpoints.
//!
//! `families/` says what Transformers calls each architecture's settings and weights, and `encoders/`
//! computes the layers. A [`Head`] turns the states of some tokens into logits. A [`Model`] joins the
//! two on a backend. Labels and losses are the caller's.
//!
//! Every tensor has two dimensions here, and a vector is one row. Dimension names: `T` tokens,
//! `N` targets, `H` hidden size, `V` vocabulary.
//!
//! This crate is internal to bertsmith.
//!
//! ```
//! use bert_model::{Batch, Head, Model, Targets, Tokens};
//!
//! let folder = toolkit::Repository::open("../../fixtures/formats/1/model".as_ref())?;
//! let backend = std::sync::Arc::new(bert_kernels::Cpu::best());
//! let head = &Head::LANGUAGE_MODEL;
//! let mut model = Model::load(&folder, std::slice::from_ref(head), backend)?;
//! model.require_head(head, folder.name())?;
//!
//! // The logits of the [MASK] in [CLS] [MASK] [SEP].
//! let mut batch = Batch::default();
//! batch.push(&Tokens::of(&[2, 4, 3]));
//! let logits = model.logits(&batch, Targets { head, tokens: &[1] });
//! assert_eq!(logits.len(), model.config.vocab_size);
//! # Ok::<(), toolkit::Error>(())
//! ```

mod batch;
pub mod check;
mod config;
pub mod embedding;
mod encoders;
mod families;
mod files;
mod heads;
mod init;
mod layers;
mod model;
mod network;
mod parameters;
mod pass;
mod readout;
mod stock;
mod synthetic;

pub use crate::batch::{Batch, Tokens};
pub use crate::config::{Config, SpecialIds};
pub use crate::families::Pooling;
pub use crate::files::sentence_modules::SentenceModules;
pub use crate::files::weight_files::WeightFiles;
pub use crate::files::{CONFIG_FILE, HEADS_FILE, WEIGHTS_FILE, tensor_file};
pub use crate::heads::{Classifier, Head, HeadOutput};
pub use crate::init::Init;
pub use crate::init::components::principal_directions;
pub use crate::model::{Model, Targets};
pub use crate::parameters::{Parameter, Role, Slot};
pub use crate::stock::{Export, Output, OutputMap, StockHead, Unit, no_and_yes};
pub use crate::synthetic::SyntheticTraining;
