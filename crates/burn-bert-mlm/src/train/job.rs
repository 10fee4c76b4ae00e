//! One run as the loop sees it, whether it pretrains on shards or finetunes on labelled files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_kernels::Backend;
use bert_model::{Batch, Config, Model, SentenceModules};
use toolkit::Result;
use wordpiece::Tokenizer;

use super::options::Options;
use super::schedule::Length;
use super::settings::Settings;
use super::sizing::RunLength;
use super::state::State;
use super::steering::SteeringFlags;
use crate::compute::Hardware;
use crate::examples::{Examples, HeldOut};
use crate::memory;
use crate::ranks::Ranks;
use crate::unigram::Unigram;

pub(crate) struct Job<'a> {
    pub(crate) ranks: &'a Ranks,
    pub(crate) hardware: &'a Hardware,
    pub(crate) settings: Settings,
    pub(crate) options: Options,
    pub(crate) length: Length,
    pub(crate) wishes: SteeringFlags,
    pub(crate) tokenizer: Arc<Tokenizer>,
    /// The Hub id of the model that is continued.
    pub(crate) base_model: Option<String>,
    /// The files and folders that the run reads.
    pub(crate) input_paths: Vec<PathBuf>,
    pub(crate) stage: Box<dyn Stage + 'a>,
}

/// What is trained and saved.
pub(crate) struct Trainee {
    pub(crate) model: Model,
    /// The training tokens' counts, for a language model. A model without them has one other
    /// head, and is saved as that head's class.
    pub(crate) unigram: Option<Unigram>,
}

/// What differs between pretraining and finetuning: the data, and where the model comes from.
pub(crate) trait Stage {
    fn examples(&self) -> &dyn Examples;

    /// What the loop evaluates on.
    fn held_out(&self) -> Vec<&dyn HeldOut> {
        Vec::new()
    }

    fn evaluates_before_training(&self) -> bool {
        false
    }

    /// What is saved with the model, if that is an embedding model.
    fn sentence_modules(&self) -> Option<&Arc<SentenceModules>> {
        None
    }

    /// The state before the first step.
    fn initial_state(&self, job: &Job) -> Result<State>;

    /// What the model is to be put on.
    fn backend(&self, job: &Job, state: &State) -> Result<Arc<dyn Backend>>;

    /// The model before the first step.
    fn start(&self, job: &Job, state: &State, backend: Arc<dyn Backend>) -> Result<Trainee>;

    /// The model in one of this run's checkpoints.
    fn restore(&self, job: &Job, dir: &Path, backend: Arc<dyn Backend>) -> Result<Trainee>;

    /// Prints the lines that open a run.
    fn summarize(&self, _job: &Job, _trainee: &Trainee) {}

    /// What is out of proportion in a run of so many steps and tokens.
    fn advice(&self, _trainee: &Trainee, _length: Option<RunLength>) -> Vec<String> {
        Vec::new()
    }
}

impl Job<'_> {
    /// Fails if the first step cannot fit into the host's memory.
    pub(crate) fn require_room(&self, config: &Config) -> Result<()> {
        if self.hardware.is_gpu {
            return Ok(());
        }
        let first = self.stage.examples().steps_after(0).next().expect("the stream is endless")?;
        let tokens = first.micro_batches.first().map_or(0, Batch::tokens);
        memory::require_room_to_train(config, tokens, self.options.gradient_checkpointing)
    }
}
