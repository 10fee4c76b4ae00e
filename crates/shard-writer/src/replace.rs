//! Keeps a folder's finished shards until their replacements are whole.

use std::path::PathBuf;

use shard_format::Folder;
use toolkit::files::{self, Stamp};
use toolkit::{OutputDir, Result, console};

use crate::job::Job;
use crate::{Counts, DataParams, FORMAT};

/// Where the new shards wait. It is hidden, and readers do not look into subfolders.
fn waiting_room(output: &OutputDir) -> PathBuf {
    output.path().join(".replacement")
}

/// Deletes what an interrupted replacement left.
pub(crate) fn discard_unfinished(output: &OutputDir) -> Result<()> {
    files::remove_tree(&waiting_room(output))
}

pub(crate) fn write(job: &Job, output: &mut OutputDir) -> Result<DataParams> {
    if output.is_finished()? {
        output.require_released()?;
        match write_beside(job, output) {
            Ok(params) => {
                keep_changes(output)?;
                return move_in(params, output);
            }
            Err(error) if error.is_disk_full() => {
                console::warn(
                    "the disk cannot hold both the old shards and the new, so the old ones are deleted first",
                );
                discard_unfinished(output)?;
            }
            Err(error) => return discard_unfinished(output).and(Err(error)),
        }
    }
    discard_unfinished(output)?;
    keep_changes(output)?;
    job.write(output)
}

/// Sets aside the files that someone has changed. The manifest is written last, so shards that are
/// older than it need not be read.
fn keep_changes(output: &mut OutputDir) -> Result<()> {
    let dir = output.path().to_owned();
    let stamp = |name: &str| Stamp::of(&dir.join(name)).ok();
    let finished = stamp(FORMAT.manifest);
    output.keep_changes(|name| {
        let stamps = stamp(name).zip(finished);
        !Folder::is_shard(name.as_ref())
            || stamps.is_none_or(|(shard, manifest)| !shard.is_older_than(manifest))
    })
}

/// The new shards may be whole already, if a job began to read the old ones in the meantime.
fn write_beside(job: &Job, output: &OutputDir) -> Result<DataParams> {
    let mut room = OutputDir::claim(&waiting_room(output), FORMAT)?;
    if room.up_to_date::<_, Counts>(&job.settings, &job.inputs)?.is_some() {
        return files::read_json(&room.path().join(FORMAT.manifest));
    }
    job.write(&mut room)
}

fn move_in(params: DataParams, output: &mut OutputDir) -> Result<DataParams> {
    output.invalidate()?;
    for name in params.manifest.outputs.keys() {
        let path = output.reserve(name)?;
        files::replace(&path, &waiting_room(output).join(name))?;
    }
    output.finish(&params.manifest.outputs, &params)?;
    discard_unfinished(output)?;
    Ok(params)
}
