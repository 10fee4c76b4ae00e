//! Predictions for the terminal, and as a file. Either way each is one line or row.

use std::borrow::Cow;
use std::path::Path;

use serde_json::{Value, json};
use toolkit::console::{self, count, escape};
use toolkit::{At, Error, Result};

use super::Prediction;
use super::destination::Destination;
use super::tagging::Tagged;

/// The header of each kind of table that we write.
const HEADERS: [&str; 3] =
    ["line,text,label,score", "line,text,text_pair,label,score", "line,text,words,tags"];

/// The text with its entities marked as `[Oslo](LOC)`, or else each word as `word/TAG`.
fn annotated(prediction: &Prediction, words: &[Tagged]) -> String {
    let Some(entities) = &prediction.entities else {
        let words = words.iter().map(|word| format!("{}/{}", word.text, word.label));
        return Vec::from_iter(words).join(" ");
    };
    let mut characters = prediction.text.chars();
    let mut line = String::new();
    let mut done = 0;
    for Tagged { text, label, start, end, .. } in entities {
        line.extend(characters.by_ref().take(start.saturating_sub(done)));
        characters.by_ref().take(end.saturating_sub(done.max(*start))).for_each(drop);
        line += &format!("[{text}]({label})");
        done = *end;
    }
    line + characters.as_str()
}

pub(super) fn lines(predictions: &[Prediction]) -> String {
    let line = |own: &Prediction| match (&own.words, own.label.as_ref().zip(own.score)) {
        _ if own.text.trim().is_empty() && own.label.is_none() => "-".into(),
        (Some(words), _) => escape(&annotated(own, words)).into_owned(),
        (None, answer) => {
            let answer = answer.map(|(label, score)| format!("{}\t{score:.4}", escape(label)));
            let texts =
                [&own.text].into_iter().chain(&own.text_pair).map(|text| escape(text).into());
            Vec::from_iter(answer.into_iter().chain(texts)).join("\t")
        }
    };
    predictions.iter().map(|own| line(own) + "\n").collect()
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula =
        cell.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula && !is_number { format!("'{cell}").into() } else { cell.into() }
}

/// Each column's name and this prediction's cell in it.
fn cells(prediction: &Prediction) -> Vec<(&'static str, String)> {
    let mut cells = vec![("line", prediction.line.to_string()), ("text", prediction.text.clone())];
    cells.extend(prediction.text_pair.clone().map(|text| ("text_pair", text)));
    match &prediction.words {
        Some(words) => {
            let joined =
                |part: fn(&Tagged) -> &str| Vec::from_iter(words.iter().map(part)).join(" ");
            cells.push(("words", joined(|word| &word.text)));
            cells.push(("tags", joined(|word| &word.label)));
        }
        None => {
            cells.push(("label", prediction.label.clone().unwrap_or_default()));
            cells.push(("score", prediction.score.map(|own| own.to_string()).unwrap_or_default()));
        }
    }
    cells
}

fn table(predictions: &[Prediction], delimiter: u8) -> csv::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(&mut bytes);
    writer.write_record(cells(&predictions[0]).iter().map(|(name, _)| name))?;
    for prediction in predictions {
        writer
            .write_record(cells(prediction).iter().map(|(_, cell)| as_text(cell).into_owned()))?;
    }
    drop(writer);
    Ok(bytes)
}

/// Whether `line` is one of our headers, or a record with just our keys.
fn is_our_first_line(line: &str) -> bool {
    let keys = |record: Value| Some(Vec::from_iter(record.as_object()?.keys().cloned()));
    HEADERS.contains(&line.replace('\t', ",").as_str())
        || serde_json::from_str(line).ok().and_then(keys) == keys(json!(Prediction::default()))
}

pub(super) struct OutputFile<'a> {
    destination: Destination<'a>,
    /// `None` for JSON Lines.
    delimiter: Option<u8>,
}

impl<'a> OutputFile<'a> {
    /// Fails now if it could not be written, or would replace the `input` or anything but results.
    pub(super) fn new(path: &'a Path, input: Option<&Path>) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let delimiter = match extension.as_str() {
            "csv" => Some(b','),
            "tsv" => Some(b'\t'),
            "jsonl" => None,
            _ => return Err(Error::at(path, "--output must end with .csv, .tsv or .jsonl")),
        };
        Ok(Self { destination: Destination::new(path, input, is_our_first_line)?, delimiter })
    }

    /// Returns a line that says so.
    pub(super) fn write(self, predictions: &[Prediction]) -> Result<String> {
        let line = |own| serde_json::to_string(own).expect("JSON") + "\n";
        let path = self.destination.path;
        let bytes = match self.delimiter {
            Some(delimiter) => table(predictions, delimiter).at(path)?,
            None => String::from_iter(predictions.iter().map(line)).into(),
        };
        self.destination.write(&bytes)?;
        Ok(format!("{}: {} result(s)", console::path(path), count(predictions.len())))
    }
}
