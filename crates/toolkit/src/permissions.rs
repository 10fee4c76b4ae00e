//! A file or folder that replaces another keeps its owner, group and mode, as one that is written in
//! place would.

use std::collections::BTreeMap;
use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::{Result, files};

const OWNER_BITS: u32 = 0o700;
const GROUP_BITS: u32 = 0o070;

/// What this process has deleted or set aside, and may yet write again.
static VACATED: Mutex<BTreeMap<PathBuf, Metadata>> = Mutex::new(BTreeMap::new());

fn vacated() -> MutexGuard<'static, BTreeMap<PathBuf, Metadata>> {
    VACATED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Comes before `path` is deleted or moved away.
pub(crate) fn remember(path: &Path) -> Result<()> {
    if let Some(old) = files::if_present(path, path.metadata())? {
        vacated().insert(path.into(), old);
    }
    Ok(())
}

/// Gives `new` the permissions of what is at `path`, or was there.
pub(crate) fn inherit(path: &Path, new: &Path) -> Result<()> {
    let old = files::if_present(path, path.metadata())?.or_else(|| vacated().get(path).cloned());
    old.map_or(Ok(()), |old| copy(&old, new))
}

/// Gives a folder that was just made the permissions of the one that was there.
pub(crate) fn restore(dir: &Path) -> Result<()> {
    let old = vacated().remove(dir);
    old.map_or(Ok(()), |old| copy(&old, dir))
}

fn copy(old: &Metadata, new: &Path) -> Result<()> {
    let found = new.metadata().map_err(|error| files::read_error(new, error))?;
    if found.file_type() != old.file_type() {
        return Ok(());
    }
    let mut mode = old.mode() | if old.is_dir() { OWNER_BITS } else { 0 };
    // Only root can give a file away, and only a member can give it to a group.
    if found.uid() != old.uid() {
        chown(new, Some(old.uid()), None).ok();
    }
    if found.gid() != old.gid() && chown(new, None, Some(old.gid())).is_err() {
        mode &= !GROUP_BITS;
    }
    // Some file systems have no modes.
    fs::set_permissions(new, Permissions::from_mode(mode)).ok();
    Ok(())
}
