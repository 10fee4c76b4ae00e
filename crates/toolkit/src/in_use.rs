//! Keeps our tools from replacing a folder that a long job reads. The job holds a shared lock on
//! the folder's manifest, which every tool removes before it replaces a file.

use std::fs::{File, TryLockError};
use std::path::Path;

use crate::{Error, Format, Result, files};

/// The folders that a job reads. They are free again once this is dropped, or the process ends.
pub struct InUse {
    _locks: Vec<File>,
}

impl InUse {
    /// Each of `inputs` is a folder, or a file that stands for its folder. What cannot be locked
    /// stays unprotected, which is no reason to refuse the job.
    pub fn lock<'a>(inputs: impl IntoIterator<Item = &'a Path>) -> Self {
        let formats = [Format::VOCABULARY, Format::SHARDS, Format::MODEL, Format::FINETUNED];
        let manifests = inputs.into_iter().flat_map(|input| {
            let dir = input.parent().filter(|_| input.is_file()).unwrap_or(input);
            formats.map(|format| dir.join(format.manifest))
        });
        let files = manifests.filter(|path| path.is_file()).flat_map(File::open);
        Self { _locks: files.filter(|file| file.lock_shared().is_ok()).collect() }
    }

    /// Whether a running job reads the folder of this `format` in `dir`.
    pub fn is_held(dir: &Path, format: Format) -> Result<bool> {
        let path = dir.join(format.manifest);
        // NFS gives an exclusive lock only on a file that is open for writing.
        let opened = File::options().read(true).write(true).open(&path);
        let manifest = files::if_present(&path, opened.or_else(|_| File::open(&path)))?;
        Ok(manifest.is_some_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock))))
    }

    /// Fails if a running job reads that folder.
    pub fn require_released(dir: &Path, format: Format) -> Result<()> {
        if !Self::is_held(dir, format)? {
            return Ok(());
        }
        Err(Error::at(dir, "a running job reads this folder, so it is not replaced")
            .help("wait until that job has ended, or choose another --output-dir (or `out=`)"))
    }
}
