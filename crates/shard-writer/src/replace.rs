//! Keeps a folder's finished shards until their replacements are whole.

use std::path::PathBuf;

use shard_format::Folder;
use toolkit::files::{self, write_error};
use toolkit::{OutputDir, Result, console};

use crate::job::Job;
use crate::{DataParams, FORMAT};

/// Where the new shards wait. It is hidden, and readers do not look into subfolders.
fn waiting_room(output: &OutputDir) -> PathBuf {
    output.path().join(".replacement")
}

/// Deletes what an interrupted replacement left.
pub(crate) fn discard_unfinished(output: &OutputDir) -> Result<()> {
    files::remove_tree(&waiting_room(output))
}

pub(crate) fn write(job: &Job, output: &mut OutputDir) -> Result<DataParams> {
    let is_by_hand = |name: &str| !Folder::is_shard(name.as_ref());
    if output.is_finished()? {
        let room = waiting_room(output);
        match OutputDir::claim(&room, FORMAT).and_then(|mut room| job.write(&mut room)) {
            Ok(params) => {
                output.keep_changes(is_by_hand)?;
                return move_in(params, output);
            }
            Err(error) if error.is_disk_full() => {
                console::warn(
                    "the disk cannot hold both the old shards and the new, so the old ones are deleted first",
                );
                discard_unfinished(output)?;
                output.keep_changes(is_by_hand)?;
            }
            Err(error) => return discard_unfinished(output).and(Err(error)),
        }
    }
    discard_unfinished(output)?;
    job.write(output)
}

fn move_in(params: DataParams, output: &mut OutputDir) -> Result<DataParams> {
    output.invalidate()?;
    for name in params.manifest.outputs.keys() {
        let path = output.reserve(name)?;
        std::fs::rename(waiting_room(output).join(name), &path)
            .map_err(|error| write_error(&path, error))?;
    }
    output.finish(&params.manifest.outputs, &params)?;
    discard_unfinished(output)?;
    Ok(params)
}
