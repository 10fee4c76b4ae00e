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
    /// The line that identifies the job.
    pub(crate) job: String,
    path: PathBuf,
    file: File,
}

fn line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("JSON") + "\n"
}

/// The shards that an earlier run of the same `job` finished.
pub(crate) fn finished(output: &OutputDir, job: &str) -> Result<BTreeMap<String, Finished>> {
    let earlier = toolkit::files::find(&output.path().join(FILE))?.unwrap_or_default();
    let earlier = String::from_utf8_lossy(&earlier);
    let lines = earlier.strip_prefix(&format!("{job}\n")).unwrap_or_default().lines();
    // A kill may have cut the last line short.
    let whole = lines.filter_map(|line| serde_json::from_str::<Finished>(line).ok());
    Ok(whole.map(|shard| (shard.name.clone(), shard)).collect())
}

impl Journal {
    pub(crate) fn create(
        output: &mut OutputDir,
        job: String,
        finished: &BTreeMap<String, Finished>,
    ) -> Result<Self> {
        let path = output.reserve(FILE)?;
        let text = format!("{job}\n{}", String::from_iter(finished.values().map(line)));
        let file = toolkit::files::start_log(&path, text.as_bytes())?;
        Ok(Self { job, path, file })
    }

    pub(crate) fn add(&mut self, shard: &Finished) -> Result<()> {
        self.file.write_all(line(shard).as_bytes()).map_err(|error| write_error(&self.path, error))
    }
}
