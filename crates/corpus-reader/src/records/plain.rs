//! Plain text as records of one column. Every line is a record, even a blank one.

use toolkit::Result;

use super::{NextRecord, Record, RecordReader, Value};
use crate::ReadCounts;
use crate::lines::Lines;

pub(crate) struct PlainLines(pub(crate) Lines);

impl RecordReader for PlainLines {
    fn next(&mut self, _: &[usize], _: &mut ReadCounts) -> Result<NextRecord> {
        let Some(line) = self.0.row()? else { return Ok(None) };
        let text = self.0.text(&line, self.0.number);
        Ok(Some(text.map(|text| Record::new(self.0.number, vec![Value::Text(text.into())]))))
    }
}
