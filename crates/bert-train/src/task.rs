//! What a kind of training brings to the loop: its data, its model, and what it saves and prints.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bert_kernels::Backend;
use bert_model::{Config, Head, Model, SentenceModules};
use toolkit::{Digest, Result};

use crate::config::TaskKeys;
use crate::examples::{Examples, HeldOut};
use crate::job::Job;
use crate::state::State;
use crate::totals::Sums;

/// `Pretraining` and `Finetuning` in `bert-tasks` implement this. The methods with a default are
/// optional hooks.
pub trait Task {
    fn examples(&self) -> &dyn Examples;

    /// The config of the model as it is trained, for the checks of the memory and the device.
    fn model_config(&self) -> Config;

    /// The model before the first step.
    fn new_model(&mut self, job: &Job, backend: Arc<dyn Backend>) -> Result<Model>;

    /// The model in one of this run's checkpoints.
    fn load_model(&mut self, job: &Job, dir: &Path, backend: Arc<dyn Backend>) -> Result<Model>;

    /// Writes the model into a checkpoint, or into the output folder at the end, and returns each
    /// file's hash by name. The loop adds the tokenizer.
    fn save_model(&self, model: &Model, dir: &Path) -> Result<BTreeMap<String, Digest>>;

    /// The files and folders that the task writes beside a model's usual ones.
    fn extra_files(&self) -> ExtraFiles {
        ExtraFiles::default()
    }

    /// The evaluation datasets. With none, the loop does not evaluate.
    fn held_out(&self) -> Vec<Box<dyn HeldOut + '_>> {
        Vec::new()
    }

    fn evaluates_before_training(&self) -> bool {
        false
    }

    /// Whether [`Task::inspect`] is to see the model after this step.
    fn inspects_after(&self, _step: u64) -> bool {
        false
    }

    /// Sees the model between two steps, before any checkpoint of that step is written.
    fn inspect(&mut self, _model: &Model, _step: u64) {}

    /// Converts the weights in place to their stored form, such as with rescaled embeddings, and
    /// records in `task_state` how to undo that.
    fn before_saving(&self, _model: &Model, _task_state: &mut TaskKeys) -> Result<()> {
        Ok(())
    }

    /// Undoes [`Task::before_saving`], after a checkpoint is written or resumed from.
    fn before_training(&self, _model: &Model, _task_state: &mut TaskKeys) -> Result<()> {
        Ok(())
    }

    /// Takes from the finished model what only training needs.
    fn before_export(&self, _model: &mut Model) {}

    /// Prints the lines that open a run.
    fn summarize(&self, _job: &Job, _model: &Model) {}

    /// Advice to print before the first step, such as that the model is too large for its data.
    fn advice(&self, _job: &Job) -> Vec<String> {
        Vec::new()
    }

    /// Sees each step's sums for the primary objective, on rank 0, and may warn.
    fn observe_step(&mut self, _sums: &Sums, _learning_rate: f64) {}

    /// The text of the finished model's `README.md`.
    fn model_card(&self, _model: &Model, _state: &State) -> Option<String> {
        None
    }
}

/// The output folder keeps these names free from the start, so that no run fails at its end.
#[derive(Default)]
pub struct ExtraFiles {
    /// The further files that [`Task::save_model`] writes.
    pub files: &'static [&'static str],
    /// The sentence-transformers modules that are saved with the model, if it has any.
    pub sentence_modules: Option<Arc<SentenceModules>>,
    /// Heads that are also exported alone at the end, each into a folder of its name.
    pub exported_heads: Vec<Head>,
}
