//! A table, JSON Lines or Parquet as part of a corpus: a document is one record's `--text-column`.

use std::path::{Path, PathBuf};

use serde_json::Number;
use toolkit::{Error, Result};

use crate::assembler::{Assembler, DocumentReader};
use crate::lines::Lines;
use crate::reading::Format;
use crate::records::jsonl::JsonLines;
use crate::records::table::Table;
use crate::records::{Record, RecordReader, Value};
#[cfg(feature = "parquet")]
use crate::records::{is_same_name, parquet::Parquet};
use crate::{ReadCounts, Reading};

const ID: &str = "id";

pub(crate) struct TextColumn {
    path: PathBuf,
    name: String,
    /// `None` for a file without rows, which need not have the column.
    reader: Option<Box<dyn RecordReader>>,
    /// The column of the text and then, if there is one, that of the id.
    columns: Vec<usize>,
}

impl TextColumn {
    fn empty(path: &Path, reading: &Reading) -> Self {
        let name = reading.text_column.clone();
        Self { path: path.into(), name, reader: None, columns: Vec::new() }
    }

    fn with(self, reader: impl RecordReader + 'static, text: usize, id: Option<usize>) -> Self {
        let columns = [text].into_iter().chain(id).collect();
        Self { reader: Some(Box::new(reader)), columns, ..self }
    }

    pub(crate) fn in_table(
        lines: Lines,
        format: Format,
        reading: &Reading,
        counts: &mut ReadCounts,
    ) -> Result<Self> {
        const HELP: &str = "choose one with --text-column NAME, or by its index from 0 if there is \
                            no header; a separator other than , ; and tab needs --delimiter";
        let file = Self::empty(lines.path(), reading);
        let index = file.name.parse().ok();
        let table = Table::open(lines, format, reading, counts, |first| match index {
            Some(index) => first.without_header(index),
            None => first.header_with_all(&[&file.name], HELP),
        })?;
        let Some(mut table) = table else { return Ok(file) };
        table.allows_short_rows = true;
        let text = index.or(table.layout.column(&file.name)).expect("the header has the name");
        let id = table.layout.column(ID).filter(|_| table.layout.columns > 1);
        Ok(file.with(table, text, id))
    }

    pub(crate) fn in_json_lines(lines: Lines, reading: &Reading) -> Self {
        let file = Self::empty(lines.path(), reading);
        let reader = JsonLines::new(lines, vec![file.name.clone(), ID.into()]);
        file.with(reader, 0, Some(1))
    }

    #[cfg(feature = "parquet")]
    pub(crate) fn in_parquet(parquet: Parquet, path: &Path, reading: &Reading) -> Result<Self> {
        let (file, parquet) = (Self::empty(path, reading), parquet.flattened());
        // pandas stores a part without rows also without columns.
        if !parquet.has_rows() {
            return Ok(file);
        }
        let (wanted, names) = (&file.name, parquet.names());
        let text = (names.iter().position(|name| name == wanted))
            .or_else(|| names.iter().position(|name| is_same_name(name, wanted)))
            .or_else(|| wanted.parse().ok().filter(|&index| index < names.len()));
        let Some(text) = text.filter(|&column| parquet.holds_text(column)) else {
            let names = names.join(", ");
            let cause = format!("no string column is \"{wanted}\"; the columns are: {names}");
            return Err(Error::at(path, cause).help("choose one with --text-column"));
        };
        let is_id = |&at: &usize| is_same_name(&names[at], ID) && parquet.may_hold_ids(at);
        let id = (0..names.len()).find(is_id);
        Ok(file.with(parquet, text, id))
    }

    fn add(&self, Record { place, values, .. }: Record, assembler: &mut Assembler) -> Result<()> {
        let text = match &values[0] {
            Value::Missing => "",
            Value::Text(text) => text,
            // A number is written in its shortest form, so 1.50 and 1.5 are the same document.
            Value::Number(text) => &text.parse().map_or(text.clone(), |n: Number| n.to_string()),
            Value::List(_) | Value::Object(_) => {
                let cause = format!("\"{}\" is a list or an object", self.name);
                let help = "name a field that holds a string with --text-column";
                return Err(Error::at(&self.path, cause).line(place).help(help));
            }
            #[cfg(feature = "parquet")]
            Value::Binary => {
                let error = Error::at(&self.path, format!("row {place} is not UTF-8 text"));
                return Err(error.help("--skip-invalid drops such rows"));
            }
        };
        let id = values.get(1);
        let is_id_number = matches!(id, Some(Value::Number(_)));
        assembler.row(place, id.and_then(Value::scalar), is_id_number, text);
        Ok(())
    }
}

impl DocumentReader for TextColumn {
    fn read(&mut self, assembler: &mut Assembler) -> Result<bool> {
        let Some(reader) = &mut self.reader else { return Ok(false) };
        let Some(record) = reader.next(&self.columns, &mut assembler.counts)? else {
            return Ok(false);
        };
        let added = record.and_then(|record| self.add(record, assembler));
        added.or_else(|error| assembler.invalid(error))?;
        Ok(true)
    }
}
