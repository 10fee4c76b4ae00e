//! The output folder: checkpoints, their rotation, and the finished model.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use bert_infer::save_tokenizer;
use bert_model::{Head, Model, SentenceModules, WEIGHTS_FILE};
use tokenizer::Tokenizer;
use toolkit::files::{self, Stamp};
use toolkit::{
    Digest, Error, Format, InUse, Manifest, OutputDir, Result, checkpoint_step, console,
};

use super::card::write_card;
use super::{MODEL_FILES, START_AGAIN, card, checkpoint_dir, checkpoint_name, history, name_of};
use crate::job::Job;
use crate::migrations::migrate;
use crate::monitor::tensorboard::is_events_file;
use crate::optimizer::Optimizer;
use crate::state::State;
use crate::task::{ExtraFiles, Task};
use crate::{monitor, optimizer, state};

const EVAL_RESULTS: &str = "eval_results.json";
/// What a run writes beside its models.
const LOGS: [&str; 4] = [monitor::RUNS, monitor::METRICS, monitor::PLOT, history::FILE];

/// The output folder, locked. It deletes and replaces only what a run has written.
pub(crate) struct Store {
    pub output: OutputDir,
    extra: ExtraFiles,
}

impl ExtraFiles {
    /// The files of a saved model.
    fn model_files(&self) -> impl Iterator<Item = &'static str> + use<> {
        MODEL_FILES.into_iter().chain(self.files.iter().copied())
    }

    fn is_in_checkpoint(&self) -> impl Fn(&str) -> bool + use<> {
        let names = Vec::from_iter(self.model_files().chain([optimizer::FILE]));
        move |name| names.contains(&name)
    }

    fn sentence_module_names(&self) -> Vec<&str> {
        self.sentence_modules.iter().flat_map(|modules| modules.names()).collect()
    }
}

impl Store {
    /// Locks the folder. It fails now if a file that no run wrote would be in the way at the end,
    /// or an input could be replaced.
    pub(crate) fn open(job: &Job, extra: ExtraFiles) -> Result<Self> {
        let dir = &job.output_dir;
        let exported = extra.exported_heads.iter().map(|head| head.name);
        let beside_model = LOGS.into_iter().chain([card::FILE]).chain(exported);
        let beside_model = [beside_model.collect(), extra.sentence_module_names()].concat();
        let mut output = OutputDir::claim(dir, Format::MODEL)?;
        for path in files::list(dir)? {
            let name = name_of(&path);
            if checkpoint_step(&name).is_none() {
                continue;
            }
            Format::MODEL.require_known_in(&path)?;
            // A run that was copied here without its hidden ledger is known by its manifests.
            if !output.is_free(&name)? {
                if files::find_json::<State>(&path.join(state::FILE))?.is_none() {
                    output.require_free(&name)?;
                }
                beside_model.iter().for_each(|name| output.adopt(name));
                output.adopt(&name);
            }
        }
        for name in [extra.model_files().collect(), beside_model, vec![EVAL_RESULTS]].concat() {
            output.require_free(name)?;
        }
        output.require_spared(job.input_paths.iter().map(PathBuf::as_path))?;
        Ok(Self { output, extra })
    }

    pub(crate) fn checkpoint_dir(&self, step: u64) -> PathBuf {
        checkpoint_dir(self.output.path(), step)
    }

    fn recorded_steps(&self) -> BTreeSet<u64> {
        self.output.owned().iter().filter_map(|name| checkpoint_step(name)).collect()
    }

    /// The steps that have a checkpoint.
    pub(crate) fn steps(&self) -> Result<BTreeSet<u64>> {
        let mut steps = BTreeSet::new();
        for step in self.recorded_steps() {
            if files::exists(&self.checkpoint_dir(step).join(state::FILE))? {
                steps.insert(step);
            }
        }
        Ok(steps)
    }

    /// The state of the finished model, if there is one.
    pub(crate) fn finished(&self) -> Result<Option<State>> {
        let path = self.output.path().join(state::FILE);
        files::exists(&path)?.then(|| Format::MODEL.read(&path).map(migrate)).transpose()
    }

    /// A checkpoint's state, if all its files are as they were written. A file that cannot be read
    /// is an error, and no sign of damage.
    pub(crate) fn whole(&self, step: u64) -> Result<Option<State>> {
        let dir = self.checkpoint_dir(step);
        if files::find_json::<serde::de::IgnoredAny>(&dir.join(state::FILE))?.is_none() {
            return Ok(None);
        }
        let state = migrate(Format::MODEL.read(&dir.join(state::FILE))?);
        // No hash covers the state itself, and a wrong count of rows would be a long seek.
        let Manifest { settings, counts, .. } = &state.manifest;
        let most_rows = step.saturating_mul(settings.global_batch_size as u64);
        let adds_up = state.global_step == step && counts.rows <= most_rows;
        Ok((adds_up && state.manifest.is_intact(&dir)?).then_some(state))
    }

    /// The state of the newest checkpoint that is whole, among those of these `steps`.
    pub(crate) fn newest_whole(&self, steps: &BTreeSet<u64>) -> Result<Option<State>> {
        for &step in steps.iter().rev() {
            if let Some(state) = self.whole(step)? {
                return Ok(Some(state));
            }
            console::warn(format_args!(
                "{} is damaged, and is passed over",
                self.checkpoint_dir(step).display()
            ));
        }
        if steps.is_empty() {
            Ok(None)
        } else {
            Err(Error::at(self.output.path(), "every checkpoint is damaged").help(START_AGAIN))
        }
    }

    /// Deletes a checkpoint, except for files that the user has changed in it.
    fn remove_checkpoint(&mut self, step: u64) -> Result<()> {
        let dir = self.checkpoint_dir(step);
        match files::find_json::<State>(&dir.join(state::FILE))? {
            Some(state) => {
                keep_changed_files(&dir, &state, self.extra.is_in_checkpoint())?;
                SentenceModules::remove(&dir, state.manifest.outputs.keys())?;
            }
            None => self.set_aside(step)?,
        }
        self.output.remove_folder(&checkpoint_name(step), self.extra.is_in_checkpoint())
    }

    /// Moves a checkpoint that is damaged, or whose run had diverged, out of the way. Its weights may
    /// still be of use.
    pub(crate) fn set_aside(&self, step: u64) -> Result<()> {
        let dir = self.checkpoint_dir(step);
        let is_in_checkpoint = self.extra.is_in_checkpoint();
        if files::list(&dir)?.iter().any(|file| is_in_checkpoint(&name_of(file))) {
            let cause = if self.whole(step)?.is_some() { "diverged" } else { "damaged" };
            let aside = files::set_aside(&dir, cause)?;
            console::warn(format_args!("{} is kept as {}", dir.display(), aside.display()));
        }
        Ok(())
    }

    /// Moves the exported weights aside if the run resumes from an earlier step with another
    /// schedule, since it would never reproduce them.
    fn keep_finished_weights(&self, resumed: &State) -> Result<()> {
        let weights = self.output.path().join(WEIGHTS_FILE);
        let is_left_behind = |finished: State| {
            let has_same_schedule =
                finished.length == resumed.length && finished.steering == resumed.steering;
            finished.exported_step > Some(resumed.global_step) && !has_same_schedule
        };
        if self.finished()?.is_some_and(is_left_behind) && files::exists(&weights)? {
            let aside = files::set_aside(&weights, "replaced")?;
            console::warn(format_args!(
                "the finished weights have no checkpoint, and are kept as {}",
                aside.display()
            ));
        }
        Ok(())
    }

    /// Marks the folder unfinished, and clears the way for the steps after `state`'s. Only
    /// `overwrite` deletes a checkpoint.
    pub(crate) fn cut_back_to(&mut self, state: &State, overwrite: bool) -> Result<()> {
        self.output.require_released()?;
        if !overwrite {
            self.keep_finished_weights(state)?;
        }
        self.discard_after(state.global_step, overwrite)
    }

    fn discard_after(&mut self, step: u64, overwrite: bool) -> Result<()> {
        for later in self.recorded_steps().into_iter().filter(|&recorded| recorded > step) {
            InUse::require_released(&self.checkpoint_dir(later), Format::MODEL)?;
        }
        let card = self.output.path().join(card::FILE);
        if step == 0 && card::is_edited(&card)? {
            let aside = files::set_aside(&card, "changed")?;
            console::warn(format_args!(
                "{} was edited, and is kept as {}",
                card.display(),
                aside.display()
            ));
        }
        self.output.keep_changes(|_| true)?;
        self.output.invalidate()?;
        for recorded in self.recorded_steps() {
            if recorded > step && !overwrite {
                self.set_aside(recorded)?;
            }
            if recorded > step || !files::exists(&self.checkpoint_dir(recorded))? {
                self.remove_checkpoint(recorded)?;
            }
        }
        if step == 0 { self.remove_export_and_logs() } else { Ok(()) }
    }

    /// Deletes all that is ours but the checkpoints and the manifest. An earlier run may have exported
    /// other heads and modules than this one.
    fn remove_export_and_logs(&mut self) -> Result<()> {
        let mut others = self.output.owned().clone();
        others.retain(|name| name != state::FILE && checkpoint_step(name).is_none());
        for name in &others {
            if name == monitor::RUNS {
                self.output.remove_folder(name, is_events_file)?;
            } else if SentenceModules::is_folder(name) {
                self.output
                    .remove_folder(name, |file| SentenceModules::FOLDER_FILES.contains(&file))?;
            } else if self.output.path().join(name).is_dir() {
                self.output.remove_folder(name, |file| MODEL_FILES.contains(&file))?;
            } else {
                self.output.remove_where(|owned| owned == name)?;
            }
        }
        Ok(())
    }

    /// Writes a checkpoint, and lists its files in `state`. The folder gets its name only when it is whole.
    pub(crate) fn save(
        &mut self,
        model: SavedModel,
        optimizer: &Optimizer,
        state: &mut State,
    ) -> Result<()> {
        let dir = self.output.reserve(&checkpoint_name(state.global_step))?;
        if files::exists(&dir.join(state::FILE))? {
            // The weights are this step's already; only an evaluation can have been added.
            return files::write_json(&dir.join(state::FILE), state).map(drop);
        }
        let mut write = |dir: &Path| {
            files::create_folder(dir)?;
            state.manifest.outputs = model.write(dir)?;
            state
                .manifest
                .outputs
                .insert(optimizer::FILE.into(), optimizer.save(&dir.join(optimizer::FILE))?);
            files::write_json(&dir.join(state::FILE), state).map(drop)
        };
        if files::exists(&dir)? {
            // Someone's files have kept an old checkpoint's folder alive.
            return write(&dir);
        }
        let temporary = files::temporary_name(&dir);
        let saved = write(&temporary).and_then(|()| files::publish(&dir));
        saved.inspect_err(|_| drop(std::fs::remove_dir_all(&temporary)))
    }

    /// Deletes the interim checkpoints that two newer ones follow, and then the oldest beyond `limit`,
    /// but never the newest, the best, or one that a running job reads.
    pub(crate) fn rotate(&mut self, limit: Option<usize>, state: &mut State) -> Result<()> {
        let mut steps = self.steps()?;
        let mut spared = vec![steps.last().copied(), state.best_step(|step| steps.contains(&step))];
        for &step in &steps {
            if InUse::is_held(&self.checkpoint_dir(step), Format::MODEL)? {
                spared.push(Some(step));
            }
        }
        let is_expendable = |step: &u64| !spared.contains(&Some(*step));
        let older = steps.iter().copied().rev().skip(2).filter(is_expendable);
        for step in Vec::from_iter(older.filter(|step| state.interim_checkpoints.contains(step))) {
            self.remove_checkpoint(step)?;
            steps.remove(&step);
        }
        let excess = limit.map_or(0, |limit| steps.len().saturating_sub(limit));
        for step in Vec::from_iter(steps.iter().copied().filter(is_expendable).take(excess)) {
            self.remove_checkpoint(step)?;
            steps.remove(&step);
        }
        state.interim_checkpoints.retain(|step| steps.contains(step));
        Ok(())
    }

    pub(crate) fn remove_checkpoints(&mut self) -> Result<()> {
        self.recorded_steps().into_iter().try_for_each(|step| self.remove_checkpoint(step))
    }

    /// Notes what the logs hold now that the run has stopped, so that changes to them are kept.
    pub(crate) fn record_logs(&mut self) -> Result<()> {
        self.output.record_files(&LOGS)
    }

    /// Writes the finished model, its results and its model card, and the manifest last.
    pub(crate) fn export(&mut self, model: SavedModel, state: &mut State) -> Result<()> {
        for name in
            [self.extra.model_files().collect(), self.extra.sentence_module_names()].concat()
        {
            self.output.reserve(name)?;
        }
        state.manifest.outputs = model.write(self.output.path())?;
        for head in &self.extra.exported_heads {
            let written = model.write_with_head(&self.output.reserve(head.name)?, head)?;
            let inside = |(name, digest)| (format!("{}/{name}", head.name), digest);
            state.manifest.outputs.extend(written.into_iter().map(inside));
        }
        if let Some(evaluation) = state.exported_step.and_then(|step| state.evaluation_at(step)) {
            let digest = files::write_json(&self.output.reserve(EVAL_RESULTS)?, evaluation)?;
            state.manifest.outputs.insert(EVAL_RESULTS.into(), digest);
        }
        if let Some(text) = model.task.model_card(model.model, state) {
            write_card(&self.output.reserve(card::FILE)?, &text)?;
        }
        self.output.write_manifest(state)
    }
}

/// Sets aside the checkpoint's files that do not match their hashes in `state`. The state is
/// written last, so older files need not be read.
fn keep_changed_files(
    dir: &Path,
    state: &State,
    is_in_checkpoint: impl Fn(&str) -> bool,
) -> Result<()> {
    let saved = Stamp::of(&dir.join(state::FILE))?;
    for (name, written) in &state.manifest.outputs {
        let path = dir.join(name);
        if (is_in_checkpoint(name) || SentenceModules::includes(name))
            && files::exists(&path)?
            && !Stamp::of(&path)?.is_older_than(saved)
            && !written.describes(&path)?
        {
            files::keep_changed(&path)?;
        }
    }
    Ok(())
}

/// Deletes what a run wrote to `dir`, and the folder too unless it holds something else.
pub fn remove_run(dir: &Path, extra_files: &'static [&'static str]) -> Result<()> {
    let output = OutputDir::claim(dir, Format::MODEL)?;
    let mut store =
        Store { output, extra: ExtraFiles { files: extra_files, ..ExtraFiles::default() } };
    store.discard_after(0, true)?;
    store.output.remove_where(|name| name == state::FILE)?;
    drop(store);
    if files::list(dir)?.is_empty() { files::remove_tree(dir) } else { Ok(()) }
}

/// A model with all that is written beside it.
#[derive(Clone, Copy)]
pub(crate) struct SavedModel<'a> {
    pub model: &'a Model,
    pub task: &'a dyn Task,
    pub tokenizer: &'a Tokenizer,
}

impl SavedModel<'_> {
    fn write(self, dir: &Path) -> Result<BTreeMap<String, Digest>> {
        self.with_tokenizer(self.task.save_model(self.model, dir)?, dir)
    }

    /// Writes the encoder and `head` alone, as that head's stock class.
    fn write_with_head(self, dir: &Path, head: &Head) -> Result<BTreeMap<String, Digest>> {
        files::create_folder(dir)?;
        self.with_tokenizer(self.model.export(dir, head)?, dir)
    }

    fn with_tokenizer(
        self,
        mut written: BTreeMap<String, Digest>,
        dir: &Path,
    ) -> Result<BTreeMap<String, Digest>> {
        let config = &self.model.config;
        written.extend(save_tokenizer(self.tokenizer, config, config.max_length(), dir)?);
        Ok(written)
    }
}
