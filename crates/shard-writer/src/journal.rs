//! The list of finished shards that lets an interrupted run continue.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use toolkit::files::write_error;
use toolkit::{Digest, OutputDir, Result};

/// A line that identifies the job, then a line of JSON for each shard. It is gone once the
/// manifest is written.
pub(crate) const FILE: &str = "unfinished.jsonl";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Finished {
    pub(crate) name: String,
    pub(crate) digest: Digest,
    pub(crate) targets: u64,
}

pub(crate) struct Journal {
    path: PathBuf,
    file: File,
}

impl Journal {
    /// Also returns the shards that an earlier run of the same `job` finished.
    pub(crate) fn open(
        output: &mut OutputDir,
        job: &impl Serialize,
    ) -> Result<(Self, BTreeMap<String, Finished>)> {
        let path = output.reserve(FILE)?;
        let job = serde_json::to_string(job).expect("JSON") + "\n";
        let earlier = toolkit::files::find(&path)?.unwrap_or_default();
        let earlier = String::from_utf8_lossy(&earlier);
        let lines = earlier.strip_prefix(&job).unwrap_or_default().lines();
        // A kill may have cut the last line short.
        let whole =
            lines.filter_map(|line| Some((line, serde_json::from_str::<Finished>(line).ok()?)));
        let (mut text, mut finished) = (job.clone(), BTreeMap::new());
        for (line, shard) in whole {
            text.extend([line, "\n"]);
            finished.insert(shard.name.clone(), shard);
        }
        output.write(FILE, text.as_bytes())?;
        let file =
            File::options().append(true).open(&path).map_err(|error| write_error(&path, error))?;
        Ok((Self { path, file }, finished))
    }

    pub(crate) fn add(&mut self, shard: &Finished) -> Result<()> {
        let line = serde_json::to_string(shard).expect("JSON") + "\n";
        self.file.write_all(line.as_bytes()).map_err(|error| write_error(&self.path, error))
    }
}
