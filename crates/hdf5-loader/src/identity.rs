//! What tells one dataset from another, and whether a shard still is what it was.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use shard_format::Params;
use toolkit::files::Stamp;
use toolkit::{At, Digest, Error, Result};

/// How much of each end of a foreign shard goes into its digest.
const SAMPLED_BYTES: u64 = 16 << 10;
const RESTORE: &str = "to go on, restore the shards, as by writing them with their old settings; \
    write other shards to another folder";

/// A shard's content, as it was when its folder was opened.
pub(crate) struct Identity {
    path: PathBuf,
    digest: Digest,
    /// Whether `digest` is a manifest's, and so covers the whole file.
    is_listed: bool,
    /// From when the content was last known to be that.
    stamp: Mutex<Stamp>,
}

impl Identity {
    /// Our manifests hold the shards' hashes. Hashing others' shards whole would make every start
    /// as slow as a pass over the data, so their sizes and both ends stand in.
    pub(crate) fn of(path: &Path, params: Option<&Params>) -> Result<Self> {
        let stamp = Mutex::new(Stamp::of(path)?);
        let listed = params.and_then(|params| params.outputs.as_ref()?.get(&name_of(path)));
        let digest = listed.cloned().map_or_else(|| sample(path), Ok)?;
        Ok(Self { path: path.into(), digest, is_listed: listed.is_some(), stamp })
    }

    pub(crate) fn of_all(shards: &[Self]) -> Digest {
        let names = Vec::from_iter(shards.iter().map(|shard| name_of(&shard.path)));
        Digest::combined(names.iter().zip(shards).map(|(name, shard)| (&**name, &shard.digest)))
    }

    /// Fails if the shard has other content now. Only a file that was written to is read: people
    /// `touch` their data to keep it from being purged.
    pub(crate) fn require_unchanged(&self) -> Result<()> {
        let mut stamp = self.stamp.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Stamp::of(&self.path).map_err(|error| error.help(RESTORE))?;
        if now == *stamp {
            return Ok(());
        }
        let found = if self.is_listed { Digest::of_file(&self.path)? } else { sample(&self.path)? };
        if found != self.digest {
            return Err(Error::at(&self.path, "has changed since this run started").help(RESTORE));
        }
        *stamp = now;
        Ok(())
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn sample(path: &Path) -> Result<Digest> {
    let read = || {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        let length = file.metadata()?.len();
        for start in [0, length.saturating_sub(SAMPLED_BYTES)] {
            file.seek(SeekFrom::Start(start))?;
            file.by_ref().take(SAMPLED_BYTES).read_to_end(&mut bytes)?;
        }
        bytes.extend(length.to_le_bytes());
        std::io::Result::Ok(Digest { bytes: length, ..Digest::of(&bytes) })
    };
    read().at(path)
}
