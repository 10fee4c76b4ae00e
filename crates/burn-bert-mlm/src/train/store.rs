//! The output folder: checkpoints, their rotation, and the finished model.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bert_model::{CONFIG_FILE, Model, WEIGHTS_FILE};
use toolkit::files::{self, write_error};
use toolkit::{Digest, Error, OutputDir, Result, console, read_versioned};
use wordpiece::Tokenizer;
use wordpiece::stored::{TOKENIZER_CONFIG, TOKENIZER_JSON, VOCAB_TXT};

use super::optimizer::{self, Optimizer};
use super::state::{self, FORMAT_VERSION, START_AGAIN, State};
use super::watch;
use crate::unigram::{self, Unigram};

const CHECKPOINT: &str = "checkpoint-";
const MODEL_FILES: [&str; 7] = [
    CONFIG_FILE,
    WEIGHTS_FILE,
    TOKENIZER_JSON,
    TOKENIZER_CONFIG,
    VOCAB_TXT,
    unigram::FILE,
    state::FILE,
];
pub(super) const EVAL_RESULTS: &str = "eval_results.json";

/// What every saved model consists of.
#[derive(Clone, Copy)]
pub(super) struct Parts<'a> {
    pub(super) model: &'a Model,
    pub(super) tokenizer: &'a Tokenizer,
    pub(super) unigram: &'a Unigram,
}

impl Parts<'_> {
    fn write(self, dir: &Path) -> Result<BTreeMap<String, Digest>> {
        let mut outputs = BTreeMap::from(self.model.save(dir)?);
        let counts = (unigram::FILE, serde_json::to_string(self.unigram).expect("JSON") + "\n");
        for (name, text) in self
            .tokenizer
            .files(Some(self.model.config.max_position_embeddings))
            .into_iter()
            .chain([counts])
        {
            outputs.insert(name.into(), files::write(&dir.join(name), text.as_bytes())?);
        }
        Ok(outputs)
    }
}

pub(super) struct Store {
    pub(super) output: OutputDir,
}

impl Store {
    /// Locks the folder, and fails now if a stranger's file would be in the way at the end.
    pub(super) fn open(dir: &Path) -> Result<Self> {
        let mut output = OutputDir::claim(dir, state::FILE)?;
        // A run that was copied here without its hidden ledger is known by its manifests.
        for entry in dir.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if step_of(&name).is_some() && output.require_free(&name).is_err() {
                if files::read_json::<State>(&entry.path().join(state::FILE)).is_err() {
                    output.require_free(&name)?;
                }
                watch::FILES.into_iter().chain([&*name]).for_each(|name| output.adopt(name));
            }
        }
        let mut names = MODEL_FILES.iter().chain(&watch::FILES).chain(&[EVAL_RESULTS]);
        names.try_for_each(|name| output.require_free(name))?;
        Ok(Self { output })
    }

    pub(super) fn checkpoint_dir(&self, step: u64) -> PathBuf {
        self.output.path().join(format!("{CHECKPOINT}{step}"))
    }

    fn recorded_steps(&self) -> BTreeSet<u64> {
        self.output.owned().iter().filter_map(|name| step_of(name)).collect()
    }

    /// The steps that have a checkpoint.
    pub(super) fn steps(&self) -> BTreeSet<u64> {
        self.recorded_steps()
            .into_iter()
            .filter(|&step| self.checkpoint_dir(step).join(state::FILE).exists())
            .collect()
    }

    /// The state of the finished model, if there is one.
    pub(super) fn finished(&self) -> Result<Option<State>> {
        let path = self.output.path().join(state::FILE);
        path.exists().then(|| read_versioned(&path, FORMAT_VERSION)).transpose()
    }

    /// A checkpoint's state, if all its files are as they were written.
    pub(super) fn whole(&self, step: u64) -> Result<Option<State>> {
        let dir = self.checkpoint_dir(step);
        if files::read_json::<serde::de::IgnoredAny>(&dir.join(state::FILE)).is_err() {
            return Ok(None);
        }
        let state: State = read_versioned(&dir.join(state::FILE), FORMAT_VERSION)?;
        Ok(state.manifest.is_intact(&dir).then_some(state))
    }

    /// The state of the newest checkpoint that is whole.
    pub(super) fn newest_whole(&self) -> Result<Option<State>> {
        let steps = self.steps();
        for &step in steps.iter().rev() {
            if let Some(state) = self.whole(step)? {
                return Ok(Some(state));
            }
            console::warn(format_args!(
                "{} is damaged, and is passed over",
                self.checkpoint_dir(step).display()
            ));
        }
        match steps.is_empty() {
            true => Ok(None),
            false => {
                Err(Error::at(self.output.path(), "every checkpoint is damaged").help(START_AGAIN))
            }
        }
    }

    fn remove_checkpoint(&mut self, step: u64) -> Result<()> {
        let is_ours = |name: &str| MODEL_FILES.contains(&name) || name == optimizer::FILE;
        self.output.remove_folder(&format!("{CHECKPOINT}{step}"), is_ours)
    }

    /// Marks the folder unfinished, and deletes what was written after `step`; with 0, all.
    pub(super) fn cut_back_to(&mut self, step: u64) -> Result<()> {
        self.output.invalidate()?;
        let whole = self.steps();
        for stale in
            self.recorded_steps().into_iter().filter(|at| *at > step || !whole.contains(at))
        {
            self.remove_checkpoint(stale)?;
        }
        if step == 0 {
            self.output.remove_folder(watch::RUNS, watch::is_events_file)?;
            self.output.remove_where(|name| {
                name != state::FILE && name != watch::RUNS && step_of(name).is_none()
            })?;
        }
        Ok(())
    }

    /// The folder gets its name only when it is whole.
    pub(super) fn save(
        &mut self,
        parts: Parts,
        optimizer: &Optimizer,
        state: &mut State,
    ) -> Result<()> {
        let dir = self.output.reserve(&format!("{CHECKPOINT}{}", state.global_step))?;
        if dir.join(state::FILE).exists() {
            // The weights are this step's already; only an evaluation can have been added.
            return files::write_json(&dir.join(state::FILE), state).map(drop);
        }
        let mut write = |dir: &Path| {
            std::fs::create_dir_all(dir).map_err(|error| write_error(dir, error))?;
            state.manifest.outputs = parts.write(dir)?;
            state
                .manifest
                .outputs
                .insert(optimizer::FILE.into(), optimizer.save(&dir.join(optimizer::FILE))?);
            files::write_json(&dir.join(state::FILE), state).map(drop)
        };
        if dir.exists() {
            // Someone's files have kept an old checkpoint's folder alive.
            return write(&dir);
        }
        let temporary = files::temporary_name(&dir);
        let saved = write(&temporary).and_then(|()| files::publish(&dir));
        saved.inspect_err(|_| drop(std::fs::remove_dir_all(&temporary)))
    }

    /// Deletes the oldest checkpoints beyond `limit`, but never the newest or the best.
    pub(super) fn rotate(&mut self, limit: usize, state: &State) -> Result<()> {
        let steps = self.steps();
        let spared = [steps.last().copied(), state.best_step(|step| steps.contains(&step))];
        let expendable = steps.iter().filter(|&&step| !spared.contains(&Some(step)));
        expendable
            .take(steps.len().saturating_sub(limit))
            .try_for_each(|&step| self.remove_checkpoint(step))
    }

    /// Writes the finished model, its results and its card, and the manifest last.
    pub(super) fn export(&mut self, parts: Parts, state: &mut State) -> Result<()> {
        MODEL_FILES.iter().try_for_each(|name| self.output.reserve(name).map(drop))?;
        state.manifest.outputs = parts.write(self.output.path())?;
        if let Some(evaluation) = state.exported_step.and_then(|step| state.evaluation_at(step)) {
            let digest = files::write_json(&self.output.reserve(EVAL_RESULTS)?, &evaluation)?;
            state.manifest.outputs.insert(EVAL_RESULTS.into(), digest);
        }
        watch::write_card(&self.output.reserve(watch::CARD)?, state, &parts.model.config)?;
        self.output.write_manifest(state)
    }
}

fn step_of(name: &str) -> Option<u64> {
    name.strip_prefix(CHECKPOINT)?.parse().ok()
}
