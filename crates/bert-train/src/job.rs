//! What a command passes to the loop: the run, its output folder, its device and its ranks.

use std::path::PathBuf;
use std::sync::Arc;

use bert_infer::{Hardware, Precision, Purpose};
use bert_kernels::Backend;
use bert_model::Config;
use tokenizer::Tokenizer;
use toolkit::Result;

use crate::config::{Execution, RunConfig};
use crate::distributed::Ranks;
use crate::state::State;
use crate::steering::SteeringRequest;

pub struct Job<'a> {
    /// The run as the command describes it, before its first step: its config, its length, and the
    /// hashes of its inputs.
    pub run: State,
    /// The tokenizer to save with the model.
    pub tokenizer: Arc<Tokenizer>,
    pub output_dir: PathBuf,
    /// Whether a run in that folder is deleted, and not resumed.
    pub overwrite: bool,
    /// The files and folders that the run reads, which it must not replace.
    pub input_paths: Vec<PathBuf>,
    /// `--finish-in` and `--recovery-learning-rate`, which change a run's schedule.
    pub steering: SteeringRequest,
    pub ranks: &'a Ranks,
    pub hardware: &'a Hardware,
    /// A backend that has been chosen and checked already, as for all runs of a sweep.
    pub backend: Option<Arc<dyn Backend>>,
}

impl Job<'_> {
    pub fn config(&self) -> &RunConfig {
        &self.run.manifest.settings
    }

    pub fn execution(&self) -> &Execution {
        &self.config().execution
    }

    /// The backend for a model of `config` at `state`. Ranks that differ in precision all use f32.
    pub(crate) fn backend_for(&self, config: &Config, state: &State) -> Result<Arc<dyn Backend>> {
        if let Some(backend) = &self.backend {
            return Ok(backend.clone());
        }
        let backend = self.hardware.verified(config, state.purpose())?;
        let precision = Precision::of(&*backend);
        let of_rank_0 = self.ranks.on_rank_0(|| Ok(precision))?;
        if self.ranks.any(precision != of_rank_0) && precision != Precision::F32 {
            return self.hardware.verified(config, Purpose::RunInF32);
        }
        Ok(backend)
    }
}
