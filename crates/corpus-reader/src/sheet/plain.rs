//! Plain text as a sheet of one column. Every line is a row, even a blank one.

use toolkit::Result;

use super::{Cell, Header, Opened, Row, Rows};
use crate::lines::Lines;

pub(super) struct PlainLines(Lines);

impl PlainLines {
    pub(super) fn open(lines: Lines) -> Opened {
        let header = Header { names: vec!["text".into()], width: Some(1), words_and_tags: None };
        (header, Box::new(Self(lines)))
    }
}

impl Rows for PlainLines {
    fn next(&mut self, columns: &[usize]) -> Result<Option<Result<Row>>> {
        let Some(line) = self.0.row()? else { return Ok(None) };
        let number = self.0.number;
        let row = |text: &str| Row::new(number, vec![Cell::Text(text.into()); columns.len()]);
        Ok(Some(self.0.text(&line, number).map(row)))
    }
}
