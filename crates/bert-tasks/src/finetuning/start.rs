//! The model that a job starts from. Each run reads its weights anew, so they must stay the same.

use std::fmt;
use std::sync::Arc;

use bert_infer::{Checkpoint, digest_of};
use bert_kernels::Backend;
use bert_model::{Config, Head, Init, Model};
use toolkit::advice::same_command;
use toolkit::{Digest, Error, InUse, Result};

/// The hash of a model's files when the job began. Our tools do not replace them while this lives.
pub struct Hashed {
    pub digest: Digest,
    _in_use: InUse,
}

impl Hashed {
    pub fn new(Checkpoint { repository, .. }: &Checkpoint) -> Result<Self> {
        let in_use = InUse::lock([repository.name()]);
        Ok(Self { digest: digest_of(repository)?, _in_use: in_use })
    }
}

/// The encoder that each run starts from.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub checkpoint: &'a Checkpoint,
    pub hashed: &'a Hashed,
    /// Whether it takes only the checkpoint's shape and tokenizer.
    pub has_random_weights: bool,
}

impl Start<'_> {
    /// The encoder of `config`, from these `layers` of the checkpoint, and with room for `head`. `seed` decides
    /// random weights.
    pub(crate) fn load(
        &self,
        config: &Config,
        layers: &[usize],
        head: &Head,
        seed: u64,
        backend: Arc<dyn Backend>,
    ) -> Result<Model> {
        let heads = std::slice::from_ref(head);
        if self.has_random_weights {
            return Ok(Model::new(config.clone(), heads, Init::Normal, seed, backend));
        }
        Model::load_layers(&self.checkpoint.repository, Some(layers), heads, backend)
    }

    /// Comes after the weights are read, and fails unless they were those that were hashed.
    pub fn require_unchanged(&self) -> Result<()> {
        let repository = &self.checkpoint.repository;
        if self.has_random_weights || digest_of(repository)? == self.hashed.digest {
            return Ok(());
        }
        Err(Error::at(repository.name(), "has changed since this job started").help(format!(
            "to go on, restore it and run {} again; for the new model, choose another --output-dir",
            same_command()
        )))
    }
}

impl fmt::Display for Start<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let weights = if self.has_random_weights { " with random weights" } else { "" };
        write!(f, "{}{weights}", self.checkpoint.repository.name().display())
    }
}
