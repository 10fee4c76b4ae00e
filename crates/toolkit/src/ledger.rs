//! The hidden file that says what our tools have written to a folder. It outlives the manifest, so it
//! also marks an unfinished folder.
//!
//! A line `manifest<TAB>file` gives a name to the tool with that manifest. A line
//! `manifest size hash file` says what that tool left in the file; having no tab, it is passed over by
//! the releases that do not know it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, TryLockError};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{At, Digest, Error, Result, files};

pub(crate) const FILE: &str = ".bertsmith";

/// Each manifest with one of its tool's names.
pub(crate) fn entries(ledger: &str) -> impl Iterator<Item = (&str, &str)> {
    ledger.lines().filter_map(|line| line.split_once('\t'))
}

/// The text of the ledger in `dir`, which is empty if there is none.
pub(crate) fn read(dir: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&files::find(&dir.join(FILE))?.unwrap_or_default()).into())
}

fn digest_line(line: &str) -> Option<(&str, &str, Digest)> {
    let mut parts = line.splitn(4, ' ');
    let manifest = parts.next()?;
    let digest = Digest { bytes: parts.next()?.parse().ok()?, blake3: parts.next()?.into() };
    Some((manifest, parts.next()?, digest))
}

/// Locks the ledger in `dir`, which also marks the folder as output, until the file is dropped.
pub fn lock_folder(dir: &Path) -> Result<File> {
    let mut options = File::options();
    let file = options.read(true).write(true).create(true).truncate(false).open(dir.join(FILE));
    let file = file.map_err(|error| files::write_error(dir, error))?;
    // `is_being_written` holds the lock for an instant, which must not stop a run from starting.
    for _ in 0..5 {
        // Any other failure is a file system without locks, which is no reason to refuse the job.
        if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Ok(file);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Err(Error::at(dir, "another run is writing to this folder")
        .help("wait for it, or choose another --output-dir (or `out=`)"))
}

/// Whether a live process has locked `dir` to write there.
pub fn is_being_written(dir: &Path) -> Result<bool> {
    let path = dir.join(FILE);
    let file = files::if_present(&path, File::open(&path))?;
    Ok(file.is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))))
}

/// One tool's part of a ledger, which this process has locked.
pub(crate) struct Ledger {
    path: PathBuf,
    file: File,
    manifest: &'static str,
    /// The files and folders that are the tool's.
    pub(crate) owned: BTreeSet<String>,
    /// What the tool left in those files that it is not writing now, by their paths in the folder.
    pub(crate) written: BTreeMap<String, Digest>,
    /// The lines of other tools that share the folder.
    other_lines: String,
    /// What the file holds.
    stored: String,
}

impl Ledger {
    pub(crate) fn lock(dir: &Path, manifest: &'static str) -> Result<Self> {
        let path = dir.join(FILE);
        let mut file = lock_folder(dir)?;
        let mut stored = String::new();
        file.read_to_string(&mut stored).at(&path)?;
        let (mut owned, mut written, mut other_lines) =
            (BTreeSet::new(), BTreeMap::new(), String::new());
        for line in stored.lines() {
            match (line.split_once('\t'), digest_line(line)) {
                (Some((by, name)), _) if by == manifest => _ = owned.insert(name.into()),
                (None, Some((by, name, digest))) if by == manifest => {
                    written.insert(name.into(), digest);
                }
                (None, None) => {}
                _ => other_lines += &format!("{line}\n"),
            }
        }
        Ok(Self { path, file, manifest, owned, written, other_lines, stored })
    }

    fn entry(&self, name: &str) -> String {
        format!("{}\t{name}\n", self.manifest)
    }

    /// Stores `name` as the tool's, without writing the other lines again.
    pub(crate) fn add(&mut self, name: &str) -> Result<()> {
        if !self.owned.insert(name.into()) {
            return Ok(());
        }
        let entry = self.entry(name);
        let end = SeekFrom::Start(self.stored.len() as u64);
        let appended = self.file.seek(end).and_then(|_| self.file.write_all(entry.as_bytes()));
        self.stored += &entry;
        appended.map_err(|error| files::write_error(&self.path, error))
    }

    /// Writes in place, because the lock belongs to this very file.
    pub(crate) fn store(&mut self) -> Result<()> {
        let mut text = self.other_lines.clone();
        text.extend(self.owned.iter().map(|name| self.entry(name)));
        text.extend(self.written.iter().map(|(name, Digest { bytes, blake3 })| {
            format!("{} {bytes} {blake3} {name}\n", self.manifest)
        }));
        if text == self.stored {
            return Ok(());
        }
        // The file is shortened last, so that a full disk cannot leave it empty. Until then empty
        // lines cover its old end, of which a kill would otherwise leave half a line.
        let padded = text.clone() + &"\n".repeat(self.stored.len().saturating_sub(text.len()));
        let mut write = || {
            self.file.rewind()?;
            self.file.write_all(padded.as_bytes())?;
            self.file.set_len(text.len() as u64)
        };
        write().map_err(|error| files::write_error(&self.path, error))?;
        self.stored = text;
        Ok(())
    }
}

impl Drop for Ledger {
    /// A run that wrote nothing leaves nothing.
    fn drop(&mut self) {
        if self.owned.is_empty() && self.other_lines.is_empty() {
            files::remove(&self.path).ok();
        }
    }
}
