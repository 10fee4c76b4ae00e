//! The output folder: checkpoints, their rotation, and the finished model.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bert_model::{CONFIG_FILE, HEADS_FILE, Head, Model, WEIGHTS_FILE};
use toolkit::files::{self, write_error};
use toolkit::{Digest, Error, Format, Manifest, OutputDir, Result, console};
use wordpiece::Tokenizer;
use wordpiece::stored::{TOKENIZER_CONFIG, TOKENIZER_JSON, VOCAB_TXT};

use super::card::write_card;
use super::optimizer::{self, Optimizer};
use super::state::{self, START_AGAIN, State};
use super::watch;
use crate::unigram::{self, Unigram};

const CHECKPOINT: &str = "checkpoint-";
const MODEL_FILES: [&str; 8] = [
    CONFIG_FILE,
    WEIGHTS_FILE,
    HEADS_FILE,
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
        let mut outputs = self.model.save(dir)?;
        let counts = serde_json::to_string(self.unigram).expect("JSON") + "\n";
        outputs.insert(
            unigram::FILE.into(),
            files::write(&dir.join(unigram::FILE), counts.as_bytes())?,
        );
        self.add_tokenizer(dir, outputs)
    }

    fn write_classifier(self, dir: &Path, head: Head) -> Result<BTreeMap<String, Digest>> {
        std::fs::create_dir_all(dir).map_err(|error| write_error(dir, error))?;
        self.add_tokenizer(dir, self.model.save_classifier(dir, head)?)
    }

    fn add_tokenizer(
        self,
        dir: &Path,
        mut outputs: BTreeMap<String, Digest>,
    ) -> Result<BTreeMap<String, Digest>> {
        for (name, text) in self.tokenizer.files(Some(self.model.config.max_position_embeddings)) {
            outputs.insert(name.into(), files::write(&dir.join(name), text.as_bytes())?);
        }
        Ok(outputs)
    }
}

pub(super) fn checkpoint_dir(output_dir: &Path, step: u64) -> PathBuf {
    output_dir.join(format!("{CHECKPOINT}{step}"))
}

pub(super) struct Store {
    pub(super) output: OutputDir,
    /// The heads that are also exported alone, each in a folder of its name.
    classifiers: Vec<Head>,
}

impl Store {
    /// Locks the folder, and fails now if a stranger's file would be in the way at the end.
    pub(super) fn open(dir: &Path, heads: &BTreeSet<Head>) -> Result<Self> {
        let classifiers = Vec::from_iter(Head::PAIRS.into_iter().filter(|h| heads.contains(h)));
        let folders = || classifiers.iter().map(|head| head.module());
        let mut output = OutputDir::claim(dir, Format::MODEL)?;
        // A run that was copied here without its hidden ledger is known by its manifests.
        for entry in dir.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            step_of(&name).map_or(Ok(()), |_| Format::MODEL.require_known_in(&entry.path()))?;
            if step_of(&name).is_some() && output.require_free(&name).is_err() {
                if files::read_json::<State>(&entry.path().join(state::FILE)).is_err() {
                    output.require_free(&name)?;
                }
                watch::FILES.into_iter().chain(folders()).for_each(|name| output.adopt(name));
                output.adopt(&name);
            }
        }
        let names = MODEL_FILES.into_iter().chain(watch::FILES).chain([EVAL_RESULTS]);
        names.chain(folders()).try_for_each(|name| output.require_free(name))?;
        Ok(Self { output, classifiers })
    }

    pub(super) fn checkpoint_dir(&self, step: u64) -> PathBuf {
        checkpoint_dir(self.output.path(), step)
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
        path.exists().then(|| Format::MODEL.read(&path)).transpose()
    }

    /// A checkpoint's state, if all its files are as they were written.
    pub(super) fn whole(&self, step: u64) -> Result<Option<State>> {
        let dir = self.checkpoint_dir(step);
        if files::read_json::<serde::de::IgnoredAny>(&dir.join(state::FILE)).is_err() {
            return Ok(None);
        }
        let state: State = Format::MODEL.read(&dir.join(state::FILE))?;
        // No hash covers the state itself, and a wrong count of rows would be a long seek.
        let Manifest { settings, counts, .. } = &state.manifest;
        let most_rows = step.saturating_mul(settings.global_batch_size as u64);
        let adds_up = state.global_step == step && counts.rows <= most_rows;
        Ok((adds_up && state.manifest.is_intact(&dir)).then_some(state))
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
            let folders = Head::PAIRS.map(Head::module);
            for name in folders {
                if self.output.owned().contains(name) {
                    self.output.remove_folder(name, |name| MODEL_FILES.contains(&name))?;
                }
            }
            self.output.remove_where(|name| {
                ![state::FILE, watch::RUNS].contains(&name)
                    && !folders.contains(&name)
                    && step_of(name).is_none()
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
        for &head in &self.classifiers {
            let written = parts.write_classifier(&self.output.reserve(head.module())?, head)?;
            let inside = |(name, digest)| (format!("{}/{name}", head.module()), digest);
            state.manifest.outputs.extend(written.into_iter().map(inside));
        }
        if let Some(evaluation) = state.exported_step.and_then(|step| state.evaluation_at(step)) {
            let digest = files::write_json(&self.output.reserve(EVAL_RESULTS)?, evaluation)?;
            state.manifest.outputs.insert(EVAL_RESULTS.into(), digest);
        }
        write_card(&self.output.reserve(watch::CARD)?, state, &parts.model.config)?;
        self.output.write_manifest(state)
    }
}

fn step_of(name: &str) -> Option<u64> {
    name.strip_prefix(CHECKPOINT)?.parse().ok()
}
