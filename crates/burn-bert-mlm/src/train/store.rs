//! The output folder: checkpoints, their rotation, and the finished model.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bert_model::tasks::{self, Task};
use bert_model::{SentenceModules, WEIGHTS_FILE};
use toolkit::files::{self, Stamp};
use toolkit::{
    CHECKPOINT_PREFIX, Error, Format, InUse, Manifest, OutputDir, Result, checkpoint_step, console,
};

use super::card::{self, write_card};
use super::job::Job;
use super::optimizer::{self, Optimizer};
use super::parts::{MODEL_FILES, Parts};
use super::state::{self, START_AGAIN, State};
use super::watch;

pub(super) const EVAL_RESULTS: &str = "eval_results.json";

fn checkpoint_name(step: u64) -> String {
    format!("{CHECKPOINT_PREFIX}{step}")
}

pub(super) fn checkpoint_dir(output_dir: &Path, step: u64) -> PathBuf {
    output_dir.join(checkpoint_name(step))
}

fn is_in_checkpoint(name: &str) -> bool {
    MODEL_FILES.contains(&name) || name == optimizer::FILE
}

/// Those of `tasks` that are also exported alone, each into a folder of its name.
fn with_own_folder(tasks: Vec<Task>) -> Vec<Task> {
    tasks.into_iter().filter(|task| task.export().is_some()).collect()
}

pub(super) struct Store {
    pub(super) output: OutputDir,
    exported_alone: Vec<Task>,
}

impl Store {
    /// Locks the folder. It fails now if a stranger's file would be in the way at the end, or an
    /// input could be replaced.
    pub(super) fn open(job: &Job) -> Result<Self> {
        let dir = &job.options.output_dir;
        let exported_alone = with_own_folder(job.stage.examples().tasks());
        let modules = job.stage.sentence_modules().map(|found| found.names()).unwrap_or_default();
        let folders = || exported_alone.iter().map(|task| task.name()).chain(modules.clone());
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
                watch::FILES.into_iter().chain(folders()).for_each(|name| output.adopt(name));
                output.adopt(&name);
            }
        }
        let names = MODEL_FILES.into_iter().chain(watch::FILES).chain([EVAL_RESULTS]);
        names.chain(folders()).try_for_each(|name| output.require_free(name))?;
        output.require_spared(job.input_paths.iter().map(PathBuf::as_path))?;
        Ok(Self { output, exported_alone })
    }

    pub(super) fn checkpoint_dir(&self, step: u64) -> PathBuf {
        checkpoint_dir(self.output.path(), step)
    }

    fn recorded_steps(&self) -> BTreeSet<u64> {
        self.output.owned().iter().filter_map(|name| checkpoint_step(name)).collect()
    }

    /// The steps that have a checkpoint.
    pub(super) fn steps(&self) -> Result<BTreeSet<u64>> {
        let mut steps = BTreeSet::new();
        for step in self.recorded_steps() {
            if files::exists(&self.checkpoint_dir(step).join(state::FILE))? {
                steps.insert(step);
            }
        }
        Ok(steps)
    }

    /// The state of the finished model, if there is one.
    pub(super) fn finished(&self) -> Result<Option<State>> {
        let path = self.output.path().join(state::FILE);
        files::exists(&path)?.then(|| Format::MODEL.read(&path)).transpose()
    }

    /// A checkpoint's state, if all its files are as they were written. A file that cannot be read
    /// is an error, and no sign of damage.
    pub(super) fn whole(&self, step: u64) -> Result<Option<State>> {
        let dir = self.checkpoint_dir(step);
        if files::find_json::<serde::de::IgnoredAny>(&dir.join(state::FILE))?.is_none() {
            return Ok(None);
        }
        let state: State = Format::MODEL.read(&dir.join(state::FILE))?;
        // No hash covers the state itself, and a wrong count of rows would be a long seek.
        let Manifest { settings, counts, .. } = &state.manifest;
        let most_rows = step.saturating_mul(settings.global_batch_size as u64);
        let adds_up = state.global_step == step && counts.rows <= most_rows;
        Ok((adds_up && state.manifest.is_intact(&dir)?).then_some(state))
    }

    /// The state of the newest checkpoint that is whole, among those of these `steps`.
    pub(super) fn newest_whole(&self, steps: &BTreeSet<u64>) -> Result<Option<State>> {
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

    /// Deletes a checkpoint, but for what someone has changed in it.
    fn remove_checkpoint(&mut self, step: u64) -> Result<()> {
        let dir = self.checkpoint_dir(step);
        match files::find_json::<State>(&dir.join(state::FILE))? {
            Some(state) => {
                keep_changed_files(&dir, &state)?;
                SentenceModules::remove(&dir, state.manifest.outputs.keys())?;
            }
            None => self.set_aside(step)?,
        }
        self.output.remove_folder(&checkpoint_name(step), is_in_checkpoint)
    }

    /// Moves a checkpoint that is damaged, or whose run had diverged, out of the way. Its weights may
    /// still be of use.
    pub(super) fn set_aside(&self, step: u64) -> Result<()> {
        let dir = self.checkpoint_dir(step);
        if files::list(&dir)?.iter().any(|file| is_in_checkpoint(&name_of(file))) {
            let cause = if self.whole(step)?.is_some() { "diverged" } else { "damaged" };
            let aside = files::set_aside(&dir, cause)?;
            console::warn(format_args!("{} is kept as {}", dir.display(), aside.display()));
        }
        Ok(())
    }

    /// A run that goes on from before the finished model, under another schedule, never comes to
    /// its weights again.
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
    pub(super) fn cut_back_to(&mut self, state: &State, overwrite: bool) -> Result<()> {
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
        let card = self.output.path().join(watch::CARD);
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
        if step == 0 {
            self.output.remove_folder(watch::RUNS, watch::is_events_file)?;
            let exported = with_own_folder(tasks::all());
            let folders = Vec::from_iter(exported.iter().map(|task| task.name()));
            for &name in &folders {
                if self.output.owned().contains(name) {
                    self.output.remove_folder(name, |name| MODEL_FILES.contains(&name))?;
                }
            }
            for name in self.output.owned().clone() {
                if SentenceModules::is_folder(&name) {
                    let is_ours = |file: &str| SentenceModules::FOLDER_FILES.contains(&file);
                    self.output.remove_folder(&name, is_ours)?;
                }
            }
            self.output.remove_where(|name| {
                ![state::FILE, watch::RUNS].contains(&name)
                    && !SentenceModules::is_folder(name)
                    && !folders.contains(&name)
                    && checkpoint_step(name).is_none()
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
        let dir = self.output.reserve(&checkpoint_name(state.global_step))?;
        if files::exists(&dir.join(state::FILE))? {
            // The weights are this step's already; only an evaluation can have been added.
            return files::write_json(&dir.join(state::FILE), state).map(drop);
        }
        let mut write = |dir: &Path| {
            files::create_folder(dir)?;
            state.manifest.outputs = parts.write(dir)?;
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
    pub(super) fn rotate(&mut self, limit: Option<usize>, state: &mut State) -> Result<()> {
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

    pub(super) fn remove_checkpoints(&mut self) -> Result<()> {
        self.recorded_steps().into_iter().try_for_each(|step| self.remove_checkpoint(step))
    }

    /// Notes what the logs hold now that the run has stopped, so that changes to them are kept.
    pub(super) fn record_logs(&mut self) -> Result<()> {
        // The card has its hash in its last line.
        let logs = Vec::from_iter(watch::FILES.into_iter().filter(|&name| name != watch::CARD));
        self.output.record_files(&logs)
    }

    /// Writes the finished model, its results and its card, and the manifest last.
    pub(super) fn export(&mut self, parts: Parts, state: &mut State) -> Result<()> {
        MODEL_FILES.iter().try_for_each(|name| self.output.reserve(name).map(drop))?;
        for name in parts.model.sentence_modules.iter().flat_map(|modules| modules.names()) {
            self.output.reserve(name)?;
        }
        state.manifest.outputs = parts.write(self.output.path())?;
        for task in &self.exported_alone {
            let written = parts.write_export(&self.output.reserve(task.name())?, task)?;
            let inside = |(name, digest)| (format!("{}/{name}", task.name()), digest);
            state.manifest.outputs.extend(written.into_iter().map(inside));
        }
        if let Some(evaluation) = state.exported_step.and_then(|step| state.evaluation_at(step)) {
            let digest = files::write_json(&self.output.reserve(EVAL_RESULTS)?, evaluation)?;
            state.manifest.outputs.insert(EVAL_RESULTS.into(), digest);
        }
        write_card(&self.output.reserve(watch::CARD)?, state, parts)?;
        self.output.write_manifest(state)
    }
}

/// Sets aside those of a checkpoint's files that are not as `state` lists them. The state is written
/// last, so older files need not be read.
fn keep_changed_files(dir: &Path, state: &State) -> Result<()> {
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
pub(crate) fn remove_run(dir: &Path) -> Result<()> {
    let output = OutputDir::claim(dir, Format::MODEL)?;
    let mut store = Store { output, exported_alone: Vec::new() };
    store.discard_after(0, true)?;
    store.output.remove_where(|name| name == state::FILE)?;
    drop(store);
    if files::list(dir)?.is_empty() { files::remove_tree(dir) } else { Ok(()) }
}

pub(super) fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
