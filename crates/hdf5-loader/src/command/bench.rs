//! `hdf5-loader bench`: how fast batches arrive.

use std::time::Instant;

use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::count;
use toolkit::{Outcome, Result};

use super::Flags;

#[derive(Serialize, JsonSchema)]
pub(super) struct Report {
    /// Rows read: an epoch, rounded up to whole batches.
    rows: u64,
    /// From starting the workers to the last batch.
    seconds: f64,
    /// Rows as finished arrays, checked.
    rows_per_second: f64,
    /// Opening the shards and seeking to `--start`.
    open_seconds: f64,
}

pub(super) fn run(flags: &Flags) -> Result<Outcome> {
    let opening = Instant::now();
    let loader = flags.loader(flags.datasets()?)?;
    let open_seconds = opening.elapsed().as_secs_f64();

    let (reading, mut rows) = (Instant::now(), 0);
    let mut batches = loader.batches();
    while rows < loader.epoch_rows()
        && let Some(batch) = batches.next()
    {
        rows += batch?.input_ids.nrows() as u64;
    }
    let seconds = reading.elapsed().as_secs_f64();
    let report = Report { rows, seconds, rows_per_second: rows as f64 / seconds, open_seconds };
    let speed = count(report.rows_per_second as u64);
    Ok(Outcome::new(&report, format!("{speed} rows/s: {} rows in {seconds:.2} s", count(rows))))
}
