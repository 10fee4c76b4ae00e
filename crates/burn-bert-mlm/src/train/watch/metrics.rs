//! `metrics.csv`: a line for each logged loss and each evaluation.

use std::fs::File;
use std::path::PathBuf;

use toolkit::Result;
use toolkit::files::{self, write_error};

use crate::train::state::Record;

const FIGURES: [&str; 7] = [
    "loss",
    "grad_norm",
    "learning_rate",
    "eval_loss",
    "perplexity",
    "eval_accuracy",
    "unigram_loss",
];

pub(super) struct Metrics {
    path: PathBuf,
    file: csv::Writer<File>,
}

fn cells(record: &Record) -> impl Iterator<Item = String> {
    let figures = record.measured.figures();
    let cell = move |column| {
        figures.iter().find(|(name, _)| *name == column).map(|(_, value)| value.to_string())
    };
    let place =
        [record.step.to_string(), format!("{:.4}", record.epoch), record.tokens.to_string()];
    place.into_iter().chain(FIGURES.map(|column| cell(column).unwrap_or_default()))
}

impl Metrics {
    /// Writes the file afresh from `history`, which drops whatever a killed run logged after its
    /// last checkpoint.
    pub(super) fn create(path: PathBuf, history: &[Record]) -> Result<Self> {
        let mut text = csv::Writer::from_writer(Vec::new());
        let written = text.write_record(["step", "epoch", "tokens"].iter().chain(&FIGURES));
        written
            .and_then(|()| history.iter().try_for_each(|record| text.write_record(cells(record))))
            .expect("in memory");
        files::write(&path, &text.into_inner().expect("in memory"))?;
        let file =
            File::options().append(true).open(&path).map_err(|error| write_error(&path, error))?;
        Ok(Self { path, file: csv::Writer::from_writer(file) })
    }

    pub(super) fn append(&mut self, record: &Record) -> Result<()> {
        let written = self.file.write_record(cells(record)).and_then(|()| Ok(self.file.flush()?));
        written.map_err(|error| write_error(&self.path, error))
    }
}
