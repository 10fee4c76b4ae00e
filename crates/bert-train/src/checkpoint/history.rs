//! `log_history.jsonl`: every record of a run, once. A checkpoint holds only the latest ones and
//! points here for the rest, so that the disk does not fill with copies of the log.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use toolkit::files::{self, write_error};
use toolkit::{Digest, Result, console};

use crate::record::{Measured, Record};
use crate::state::State;

pub(crate) const FILE: &str = "log_history.jsonl";
/// What a checkpoint has of the log, if it is ever copied away from its run.
const LATEST_RECORDS: usize = 100;

pub(crate) struct History {
    path: PathBuf,
    file: File,
    hasher: blake3::Hasher,
}

fn line(record: &Record) -> String {
    serde_json::to_string(record).expect("JSON") + "\n"
}

impl History {
    /// Writes the file afresh, which drops whatever a killed run logged after its last checkpoint.
    pub(crate) fn create(path: PathBuf, records: &[Record]) -> Result<Self> {
        let text = String::from_iter(records.iter().map(line));
        let file = files::start_log(&path, text.as_bytes())?;
        let mut hasher = blake3::Hasher::new();
        hasher.update(text.as_bytes());
        Ok(Self { path, file, hasher })
    }

    pub(crate) fn append(&mut self, record: &Record) -> Result<()> {
        let line = line(record);
        self.hasher.update(line.as_bytes());
        self.file.write_all(line.as_bytes()).map_err(|error| write_error(&self.path, error))
    }

    /// `state` as a checkpoint stores it. What it points to is on the disk by then.
    pub(crate) fn shortened(&self, state: &State) -> Result<State> {
        let first_latest = state.log_history.len().saturating_sub(LATEST_RECORDS);
        if first_latest == 0 {
            return Ok(state.clone());
        }
        self.file.sync_data().map_err(|error| write_error(&self.path, error))?;
        // A report and the choice of the best weights need these two.
        let needed = [Some(0), state.best_step(|step| step > 0)];
        let mut short = State { whole_log: Some(Digest::from(&self.hasher)), ..state.clone() };
        let latest = short.log_history.split_off(first_latest);
        short.log_history.retain(|record| {
            matches!(record.measured, Measured::Evaluation(_))
                && needed.contains(&Some(record.step))
        });
        short.log_history.extend(latest);
        Ok(short)
    }
}

/// Gives the state of a checkpoint in `output_dir` its whole log again.
pub(crate) fn restore(state: &mut State, output_dir: &Path) -> Result<()> {
    let Some(digest) = state.whole_log.take() else { return Ok(()) };
    let path = output_dir.join(FILE);
    let bytes = files::find(&path)?.unwrap_or_default();
    let start = bytes.get(..digest.bytes as usize).filter(|start| Digest::of(start) == digest);
    let records = start.and_then(|start| {
        serde_json::Deserializer::from_slice(start).into_iter().collect::<Result<_, _>>().ok()
    });
    match records {
        Some(records) => state.log_history = records,
        None => console::warn(format_args!(
            "{} is missing or not this run's, so the logs go on from the checkpoint's latest records",
            path.display()
        )),
    }
    Ok(())
}
