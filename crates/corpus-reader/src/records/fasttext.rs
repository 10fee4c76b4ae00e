//! fastText's labelled lines, such as `__label__sport __label__news The text`.

use toolkit::Result;

use super::{Header, NextRecord, Record, RecordReader, Value};
use crate::ReadCounts;
use crate::lines::Lines;

/// What each label starts with.
pub const LABEL_MARKER: &str = "__label__";

pub(crate) struct FastText(pub(crate) Lines);

impl FastText {
    pub(crate) fn header() -> Header {
        Header::ordered(2, vec!["label".into(), "text".into()])
    }
}

impl RecordReader for FastText {
    fn next(&mut self, columns: &[usize], _: &mut ReadCounts) -> Result<NextRecord> {
        let Self(lines) = self;
        while let Some(line) = lines.row()? {
            let mut text = match lines.text(&line, lines.number) {
                Ok(text) if text.trim().is_empty() => continue,
                Ok(text) => text.trim(),
                Err(error) => return Ok(Some(Err(error))),
            };
            let mut labels = Vec::new();
            while let Some(marked) = text.strip_prefix(LABEL_MARKER) {
                let (label, rest) = marked.split_once(char::is_whitespace).unwrap_or((marked, ""));
                labels.push(label);
                text = rest.trim_start();
            }
            let value = |&column: &usize| match column {
                0 => Value::List(labels.iter().map(|&label| Value::Text(label.into())).collect()),
                _ => Value::Text(text.into()),
            };
            return Ok(Some(Ok(Record::new(lines.number, columns.iter().map(value).collect()))));
        }
        Ok(None)
    }
}
