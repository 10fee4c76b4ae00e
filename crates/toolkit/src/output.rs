//! A tool's output folder: locked against a second run, with a ledger of the files we wrote, so
//! that we replace and delete only those.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::checkpoints::newest_checkpoint;
use crate::files::{NewFile, Stamp};
use crate::format::require_known_output;
use crate::ledger::{self, Ledger, entries};
use crate::{
    At, Digest, Error, Format, Given, InUse, Input, Manifest, Result, differences, files,
    permissions,
};

/// Whether all that is visible in `dir` was written by our tools.
pub fn holds_only_output(dir: &Path) -> bool {
    let ledger = fs::read_to_string(dir.join(ledger::FILE)).unwrap_or_default();
    let ours: BTreeSet<&str> = entries(&ledger).map(|(_, file)| file).collect();
    let mut names = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.all(|name| name.to_str().is_some_and(|name| name.starts_with('.') || ours.contains(name)))
}

/// Whether one of our tools writes to `dir`.
pub fn is_output_dir(dir: &Path) -> Result<bool> {
    files::exists(&dir.join(ledger::FILE))
}

/// Fails if one of our tools began `path`, a folder or a file in one, and did not finish, or is
/// of a newer release.
pub fn require_finished(path: &Path) -> Result<()> {
    let Some(found) = files::if_present(path, path.metadata())? else { return Ok(()) };
    let (dir, name) = if found.is_dir() {
        (path, None)
    } else {
        (path.parent().unwrap_or(path), path.file_name())
    };
    let ledger = ledger::read(dir)?;
    let manifests: BTreeSet<&str> = entries(&ledger)
        .filter(|(_, file)| name.is_none_or(|name| name == *file))
        .map(|(manifest, _)| manifest)
        .collect();
    for manifest in manifests {
        if !files::exists(&dir.join(manifest))? {
            let mut help = "run the command that wrote it again, and let it finish".to_owned();
            if [Format::MODEL.manifest, Format::FINETUNED.manifest].contains(&manifest) {
                help += ", without --overwrite-output-dir (or `overwrite=1`)";
            }
            if let Some(checkpoint) = newest_checkpoint(dir)? {
                help += &format!("; or use its newest checkpoint, {}", checkpoint.display());
            }
            return Err(Error::at(path, format!("unfinished: there is no {manifest}")).help(help));
        }
    }
    require_known_output(dir, name.map(|name| name.to_str().unwrap_or_default()))
}

/// An output folder that this process alone writes to.
pub struct OutputDir {
    dir: PathBuf,
    format: Format,
    ledger: Ledger,
    /// The files that were found to be as they were written, so that none is hashed twice.
    verified: BTreeMap<String, Stamp>,
}

impl OutputDir {
    /// Creates and locks `dir`. What a newer release wrote there is not ours to replace.
    pub fn claim(dir: &Path, format @ Format { manifest, .. }: Format) -> Result<Self> {
        format.require_known_in(dir)?;
        files::create_folder(dir)?;
        let mut ledger = Ledger::lock(dir, manifest)?;
        // A copy made without hidden files has only the manifest to say what is ours.
        if let Some(Listing { outputs, .. }) = files::find_json(&dir.join(manifest))? {
            ledger.owned.extend(outputs.keys().cloned().chain([manifest.into()]));
            ledger.written.extend(outputs);
        }
        let is_name = |name: &str| Path::new(name).file_name().is_some_and(|file| file == name);
        ledger.owned.retain(|name| is_name(name));
        ledger.written.retain(|name, _| {
            Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
                && !name.contains(['\t', '\n'])
        });
        Ok(Self { dir: dir.into(), format, ledger, verified: BTreeMap::new() })
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.dir
    }

    /// The names that this tool has written here, in this run or an earlier one.
    pub fn owned(&self) -> &BTreeSet<String> {
        &self.ledger.owned
    }

    /// The last run's manifest, if it had these settings and inputs and its output is intact.
    pub fn up_to_date<S, C>(&self, settings: &S, inputs: &[Input]) -> Result<Option<Manifest<S, C>>>
    where
        S: DeserializeOwned + PartialEq,
        C: DeserializeOwned,
    {
        let last = files::find_json::<Manifest<S, C>>(&self.dir.join(self.format.manifest))?;
        match last.filter(|last| last.settings == *settings && last.inputs == inputs) {
            Some(last) if last.is_intact(&self.dir)? => Ok(Some(last)),
            _ => Ok(None),
        }
    }

    /// Under `--if-outdated`, fails if the folder holds the result of other settings or inputs.
    pub fn require_replaceable<S>(
        &self,
        settings: &S,
        inputs: &[Input],
        given: &Given,
    ) -> Result<()>
    where
        S: Clone + Serialize + DeserializeOwned,
    {
        let Some(advice) = &given.if_outdated else { return Ok(()) };
        let path = self.dir.join(self.format.manifest);
        let Some(last) = files::find_json::<Manifest<S, IgnoredAny>>(&path)? else { return Ok(()) };
        let wanted = Manifest { settings: settings.clone(), inputs: inputs.into(), ..last.clone() };
        let changes = differences(&last, &wanted, &[]);
        if changes.is_empty() {
            return Ok(());
        }
        Err(Error::at(&self.dir, format!("would be replaced: {}", changes.join("; "))).help(advice))
    }

    /// Whether the folder holds a finished result.
    pub fn is_finished(&self) -> Result<bool> {
        files::exists(&self.dir.join(self.format.manifest))
    }

    /// Whether `name` is ours or unused.
    pub fn is_free(&self, name: &str) -> Result<bool> {
        let path = self.dir.join(name);
        Ok(self.ledger.owned.contains(name)
            || files::if_present(&path, path.symlink_metadata())?.is_none())
    }

    /// Fails if `name` exists and is not ours.
    pub fn require_free(&self, name: &str) -> Result<()> {
        if self.is_free(name)? {
            return Ok(());
        }
        Err(Error::at(self.dir.join(name), "is in the way, and this tool did not write it")
            .help("move it, or choose another --output-dir"))
    }

    /// Fails if one of `inputs`, or a file directly in one, is something that this tool may replace
    /// or delete here. Links are followed.
    pub fn require_spared<'a>(&self, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
        let real_dir = self.dir.canonicalize().at(&self.dir)?;
        let is_ours = |path: &Path| {
            let real = files::if_present(path, path.canonicalize())?;
            let name =
                real.as_ref().and_then(|real| real.strip_prefix(&real_dir).ok()?.iter().next());
            Ok(name
                .and_then(|name| name.to_str())
                .is_some_and(|name| self.ledger.owned.contains(name)))
        };
        for input in inputs.into_iter().filter(|_| !self.ledger.owned.is_empty()) {
            for path in [input.to_owned()].into_iter().chain(files::list(input)?) {
                if is_ours(&path)? {
                    let cause = "is an input, and is in the output folder, which would replace it";
                    return Err(Error::at(path, cause).help("choose another --output-dir"));
                }
            }
        }
        Ok(())
    }

    /// Takes `name` as ours, for a caller that has recognized it by its content.
    pub fn adopt(&mut self, name: &str) {
        self.ledger.owned.insert(name.into());
    }

    /// Records `name` as ours before it is written, and returns its path. If someone has changed
    /// what we left there, that is set aside.
    pub fn reserve(&mut self, name: &str) -> Result<PathBuf> {
        self.require_free(name)?;
        self.release(name)?;
        self.ledger.add(name)?;
        Ok(self.dir.join(name))
    }

    /// Writes one of our files.
    pub fn write(&mut self, name: &str, bytes: &[u8]) -> Result<Digest> {
        files::write(&self.reserve(name)?, bytes)
    }

    /// Starts one of our files under its temporary name, for [`OutputDir::replace_with`].
    pub fn create(&self, name: &str) -> Result<NewFile> {
        self.require_free(name)?;
        NewFile::create(&self.dir.join(name))
    }

    /// Replaces the last result by `files`, and returns their hashes by name. A full disk shows while
    /// the last result is still in place.
    pub fn replace_with(&mut self, mut files: Vec<NewFile>) -> Result<BTreeMap<String, Digest>> {
        files.iter_mut().try_for_each(NewFile::write_out)?;
        self.keep_changes(|_| true)?;
        self.invalidate()?;
        let mut outputs = BTreeMap::new();
        for file in files {
            let name = file.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
            self.reserve(&name)?;
            outputs.insert(name, file.finish()?);
        }
        Ok(outputs)
    }

    /// Notes what these files hold, so that later changes to them are kept. A manifest's outputs need
    /// no such call.
    pub fn record(&mut self, written: impl IntoIterator<Item = (String, Digest)>) -> Result<()> {
        self.ledger.written.extend(written);
        self.ledger.store()
    }

    /// Records the present content of those of `names` that are files.
    pub fn record_files(&mut self, names: &[&str]) -> Result<()> {
        for &name in names {
            if let Some(bytes) = files::find(&self.dir.join(name))? {
                self.ledger.written.insert(name.into(), Digest::of(&bytes));
            }
        }
        self.ledger.store()
    }

    /// Sets aside the file `name` if it is not as it was recorded.
    fn keep_if_changed(&mut self, name: &str) -> Result<()> {
        let path = self.dir.join(name);
        if !files::exists(&path)? {
            return Ok(());
        }
        let stamp = Stamp::of(&path)?;
        if self.verified.get(name) == Some(&stamp) || self.ledger.written[name].describes(&path)? {
            self.verified.insert(name.into(), stamp);
            return Ok(());
        }
        files::keep_changed(&path)
    }

    /// Prepares to write or delete the file or folder `name`: sets aside any changes to it, and drops
    /// its hashes from the ledger.
    fn release(&mut self, name: &str) -> Result<()> {
        let inside = format!("{name}/");
        let from_name = self.ledger.written.range(name.to_owned()..).map(|(file, _)| file);
        let files = from_name.take_while(|file| file.starts_with(name));
        let files = Vec::from_iter(
            files.filter(|file| *file == name || file.starts_with(&inside)).cloned(),
        );
        for file in &files {
            self.keep_if_changed(file)?;
            self.ledger.written.remove(file);
        }
        if files.is_empty() { Ok(()) } else { self.ledger.store() }
    }

    /// Sets aside those of the last run's outputs that pass `may_be_edited` and are no longer as
    /// they were written. The others will be replaced without a check.
    pub fn keep_changes(&mut self, may_be_edited: impl Fn(&str) -> bool) -> Result<()> {
        self.require_released()?;
        self.ledger.written.retain(|name, _| may_be_edited(name));
        let names = Vec::from_iter(self.ledger.written.keys().cloned());
        names.iter().try_for_each(|name| self.keep_if_changed(name))
    }

    /// Fails if a running job reads the folder.
    pub fn require_released(&self) -> Result<()> {
        InUse::require_released(&self.dir, self.format)
    }

    /// Marks the folder unfinished. Call it before any file is replaced.
    pub fn invalidate(&mut self) -> Result<()> {
        self.require_released()?;
        let manifest = self.reserve(self.format.manifest)?;
        self.ledger.store()?;
        permissions::remember(&manifest)?;
        files::remove(&manifest)
    }

    /// Deletes our files for which `stale` holds.
    pub fn remove_where(&mut self, stale: impl Fn(&str) -> bool) -> Result<()> {
        for name in Vec::from_iter(self.owned().iter().filter(|name| stale(name)).cloned()) {
            self.release(&name)?;
            let path = self.dir.join(&name);
            permissions::remember(&path)?;
            files::remove(&files::temporary_name(&path))?;
            files::remove(&path)?;
            self.ledger.owned.remove(&name);
        }
        Ok(())
    }

    /// Deletes one of our folders. If someone has put other files in it, those stay.
    pub fn remove_folder(&mut self, name: &str, is_ours: impl Fn(&str) -> bool) -> Result<()> {
        self.release(name)?;
        let path = self.dir.join(name);
        let temporary = files::temporary_name(&path);
        files::remove_tree(&temporary)?;
        let (ours, others): (Vec<_>, Vec<_>) = files::list(&path)?
            .into_iter()
            .partition(|file| is_ours(&file.file_name().unwrap_or_default().to_string_lossy()));
        ours.iter().chain([&path]).try_for_each(|old| permissions::remember(old))?;
        if !others.is_empty() {
            return ours.iter().try_for_each(|file| files::remove(file));
        }
        if files::exists(&path)? {
            // Renamed first, so that a kill never leaves half a folder under its real name.
            fs::rename(&path, &temporary).at(&path)?;
            files::remove_tree(&temporary)?;
        }
        self.ledger.owned.remove(name);
        Ok(())
    }

    /// Deletes our files that are not among `outputs`, then writes the manifest.
    pub fn finish(
        &mut self,
        outputs: &BTreeMap<String, Digest>,
        manifest: &impl Serialize,
    ) -> Result<()> {
        let name = self.format.manifest;
        self.remove_where(|file| file != name && !outputs.contains_key(file))?;
        self.write_manifest(manifest)
    }

    /// Marks the folder finished.
    pub fn write_manifest(&mut self, manifest: &impl Serialize) -> Result<()> {
        let path = self.reserve(self.format.manifest)?;
        // The ledger gets the outputs' hashes too, since it stays when the manifest goes.
        let listing = serde_json::to_value(manifest).and_then(serde_json::from_value::<Listing>);
        self.record(listing.into_iter().flat_map(|listing| listing.outputs))?;
        files::write_json(&path, manifest).map(drop)
    }
}

#[derive(Deserialize)]
struct Listing {
    outputs: BTreeMap<String, Digest>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_run_is_refused_until_the_first_ends() {
        let dir = tempfile::tempdir().unwrap();
        let first = OutputDir::claim(dir.path(), Format::SPLIT).unwrap();
        let error = OutputDir::claim(dir.path(), Format::SPLIT).err().unwrap();
        assert!(error.to_string().contains("another run"));
        drop(first);
        assert!(OutputDir::claim(dir.path(), Format::SPLIT).is_ok());
    }

    #[test]
    fn only_our_own_files_are_replaced_deleted_or_called_unfinished() {
        let dir = tempfile::tempdir().unwrap();
        let (theirs, ours) = (dir.path().join("theirs"), dir.path().join("ours"));
        fs::write(&theirs, "keep").unwrap();
        let mut output = OutputDir::claim(dir.path(), Format::SPLIT).unwrap();
        assert!(output.write("theirs", b"lost").is_err());
        output.write("ours", b"stale").unwrap();
        assert!(require_finished(&ours).is_err() && require_finished(dir.path()).is_err());
        assert!(require_finished(&theirs).is_ok());
        drop(output);

        OutputDir::claim(dir.path(), Format::SPLIT).unwrap().finish(&BTreeMap::new(), &()).unwrap();
        assert!(!ours.exists() && require_finished(dir.path()).is_ok());
        assert_eq!(fs::read(theirs).unwrap(), b"keep");
    }

    #[test]
    fn a_ledger_cannot_point_outside_its_folder() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("out");
        fs::create_dir(&dir).unwrap();
        fs::write(root.path().join("precious"), "").unwrap();
        fs::write(dir.join(ledger::FILE), "split.json\t../precious\nsplit.json\t..\n").unwrap();
        OutputDir::claim(&dir, Format::SPLIT).unwrap().remove_where(|_| true).unwrap();
        assert!(root.path().join("precious").exists());
    }
}
