//! `metrics.csv`: a line for each logged loss and each evaluation.

use std::fs::File;
use std::path::PathBuf;

use toolkit::Result;
use toolkit::files::{self, write_error};

use crate::record::Record;

pub(super) struct CsvLog {
    path: PathBuf,
    file: csv::Writer<File>,
}

fn cells(record: &Record, columns: &[String]) -> Vec<String> {
    let figures = record.measured.figures();
    let cell = |column| {
        figures.iter().find(|(name, _)| name == column).map(|(_, value)| value.to_string())
    };
    let place =
        [record.step.to_string(), format!("{:.4}", record.epoch), record.tokens.to_string()];
    place.into_iter().chain(columns.iter().map(|name| cell(name).unwrap_or_default())).collect()
}

impl CsvLog {
    /// Writes the file afresh from `history`, which drops whatever a killed run logged after its
    /// last checkpoint.
    pub(crate) fn create(path: PathBuf, columns: &[String], history: &[Record]) -> Result<Self> {
        let mut text = csv::Writer::from_writer(Vec::new());
        let header =
            ["step", "epoch", "tokens"].into_iter().chain(columns.iter().map(String::as_str));
        let written = text.write_record(header);
        written
            .and_then(|()| {
                history.iter().try_for_each(|record| text.write_record(cells(record, columns)))
            })
            .expect("in memory");
        let file = files::start_log(&path, &text.into_inner().expect("in memory"))?;
        Ok(Self { path, file: csv::Writer::from_writer(file) })
    }

    pub(crate) fn append(&mut self, record: &Record, columns: &[String]) -> Result<()> {
        let written =
            self.file.write_record(cells(record, columns)).and_then(|()| Ok(self.file.flush()?));
        written.map_err(|error| write_error(&self.path, error.into()))
    }
}
