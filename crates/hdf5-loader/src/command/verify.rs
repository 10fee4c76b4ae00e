//! `hdf5-loader verify`: every byte of our shards, and every row of anyone's.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Serialize;
use shard_format::{Folder, Row};
use toolkit::console::{self, count};
use toolkit::{Digest, Error, Given, Outcome, Progress, Result, ordered_map};

use super::Flags;
use crate::Dataset;
use crate::reader::Reader;

const MAX_LISTED: usize = 20;
const ROWS_AT_ONCE: u64 = 1024;

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct Report {
    /// Files whose hash was compared with the manifest's.
    files_hashed: u64,
    /// Rows that were read and checked.
    rows: u64,
    /// How many faults there are.
    fault_count: u64,
    /// The first 20 of them.
    faults: Vec<Fault>,
}

#[derive(Serialize, JsonSchema)]
struct Fault {
    message: String,
}

impl Report {
    fn add(&mut self, fault: Error) {
        self.fault_count += 1;
        if self.faults.len() < MAX_LISTED {
            self.faults.push(Fault { message: fault.to_string() });
        }
    }
}

pub(super) fn run(flags: &Flags, given: &Given) -> Result<Outcome> {
    given.warn_if_any("weights start num-samples", "every row of each folder is checked");
    let mut report = Report::default();
    for dir in &flags.dirs {
        let (folder, before) = (Folder::list(dir)?, report.fault_count);
        folder.departures_from_manifest().into_iter().for_each(|fault| report.add(fault));
        if report.fault_count == before {
            check_hashes(&folder, flags.workers(), &mut report);
        }
        // Damaged bytes can crash the HDF5 library, so they are never handed to it.
        if report.fault_count == before {
            match Dataset::from_folder(folder) {
                Ok(dataset) => check_rows(flags.narrow(dataset)?, flags.workers(), &mut report),
                Err(fault) => report.add(fault),
            }
        }
    }
    let Report { files_hashed, rows, fault_count, faults } = &report;
    let (files, rows, total) = (count(*files_hashed), count(*rows), count(*fault_count));
    let summary = format!("{total} fault(s); {files} file(s) hashed, {rows} row(s) checked");
    let lines = faults.iter().map(|fault| &fault.message).chain([&summary]);
    let text = lines.map(|line| format!("{line}\n")).collect::<String>();
    Ok(Outcome::new(&report, text).with_findings(*fault_count > 0))
}

fn check_hashes(folder: &Folder, threads: usize, report: &mut Report) {
    let Some(outputs) = folder.params.as_ref().and_then(|params| params.outputs.clone()) else {
        return console::note(format_args!(
            "{}: no hashes are recorded; checking rows only",
            folder.dir.display()
        ));
    };
    let mut progress =
        Progress::new("hashing", 0, outputs.values().map(|digest| digest.bytes).sum());
    let (dir, mut done) = (folder.dir.clone(), 0);
    let check = move |(name, written): (String, Digest)| {
        let path = dir.join(name);
        let fault = Error::at(&path, "its checksum differs from the one in data_params.json");
        if Digest::of_file(&path)? == written {
            Ok(written.bytes)
        } else {
            Err(fault.help("copy it again, or run shard-writer again"))
        }
    };
    for checked in ordered_map(outputs.into_iter(), threads, 2, check) {
        report.files_hashed += 1;
        checked.map(|bytes| done += bytes).unwrap_or_else(|fault| report.add(fault));
        progress.bytes(done);
    }
}

fn check_rows(dataset: Dataset, threads: usize, report: &mut Report) {
    if dataset.vocab_size().is_none() {
        console::warn(format_args!(
            "{}: without --tokenizer, ids are not checked against a vocabulary",
            dataset.dir.display()
        ));
    }
    let rows = dataset.rows();
    let spans = (0..rows)
        .step_by(ROWS_AT_ONCE as usize)
        .map(move |start| start..rows.min(start + ROWS_AT_ONCE));
    let (mut reader, mut row) = (Reader::new([dataset].into(), false), Row::default());
    let check = move |span: Range<u64>| {
        (
            span.end,
            span.filter_map(|index| reader.read(0, index, &mut row).err()).collect::<Vec<_>>(),
        )
    };
    let mut progress = Progress::new("checking", 0, rows);
    for (done, faults) in ordered_map(spans, threads, 2, check) {
        faults.into_iter().for_each(|fault| report.add(fault));
        progress.update(done, || format!("{} rows", count(done)));
    }
    report.rows += rows;
}
