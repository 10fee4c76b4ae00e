//! How the trainer names its checkpoints, which other tools' messages refer to.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::{Format, Result, files};

/// The name of a checkpoint's folder is this and its step.
pub const CHECKPOINT_PREFIX: &str = "checkpoint-";

/// The step of the checkpoint whose folder has this name.
pub fn checkpoint_step(name: &str) -> Option<u64> {
    name.strip_prefix(CHECKPOINT_PREFIX)?.parse().ok()
}

/// The checkpoint with the highest step in a run's output folder.
pub fn newest_checkpoint(dir: &Path) -> Result<Option<PathBuf>> {
    let mut by_step = BTreeMap::new();
    for path in files::list(dir)? {
        if let Some(step) = path.file_name().and_then(|name| checkpoint_step(name.to_str()?))
            && files::exists(&path.join(Format::MODEL.manifest))?
        {
            by_step.insert(step, path);
        }
    }
    Ok(by_step.into_values().next_back())
}
