//! Writes texts' vectors as they come: to NumPy's format, JSON Lines or Parquet.

#[cfg(feature = "parquet")]
mod parquet;

use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use toolkit::{Error, Result};

use crate::ResultsFile;

/// With the text that it must leave room for: a shape of any size.
const NPY_HEADER_BYTES: usize = 128;

/// The vector of one line or row.
#[derive(Serialize, JsonSchema)]
pub struct Embedded {
    /// From 1. In Parquet and .xlsx, the row.
    pub line: u64,
    /// The row's `id` or `_id`, if the input has such a column.
    pub id: Option<String>,
    pub text: String,
    pub embedding: Vec<f32>,
}

enum Format {
    Npy,
    JsonLines,
    #[cfg(feature = "parquet")]
    Parquet(Box<parquet::Writer>),
}

pub struct VectorFile<'a> {
    file: ResultsFile<'a>,
    format: Format,
    rows: usize,
    width: usize,
}

/// The start of a `.npy` file of version 1.0, for a matrix of f32.
fn npy_header(rows: usize, width: usize) -> Vec<u8> {
    const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
    let length = NPY_HEADER_BYTES - MAGIC.len() - size_of::<u16>();
    let keys = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {width}), }}");
    [MAGIC, &(length as u16).to_le_bytes(), format!("{keys:<0$}\n", length - 1).as_bytes()].concat()
}

fn is_our_record(line: &str) -> bool {
    let keys = ["line", "id", "text", "embedding"];
    let Ok(Value::Object(record)) = serde_json::from_str(line) else { return false };
    record.len() == keys.len() && keys.iter().all(|key| record.contains_key(*key))
}

impl<'a> VectorFile<'a> {
    /// For vectors of this `width`. It fails now if the `input` or a stranger's file is in the way.
    pub fn new(path: &'a Path, input: Option<&Path>, width: usize) -> Result<Self> {
        let format = match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
            "npy" => Format::Npy,
            "jsonl" => Format::JsonLines,
            #[cfg(feature = "parquet")]
            "parquet" => Format::Parquet(parquet::Writer::new()?.into()),
            #[cfg(not(feature = "parquet"))]
            "parquet" => return Err(Error::at(path, "this build does not write Parquet")),
            _ => return Err(Error::at(path, "--output must end with .npy, .jsonl or .parquet")),
        };
        let mut file = ResultsFile::new(path, input, Box::new(is_our_record))?;
        if matches!(format, Format::Npy) {
            file.append(&npy_header(0, width))?;
        }
        Ok(Self { file, format, rows: 0, width })
    }

    pub fn append(&mut self, rows: &[Embedded]) -> Result<()> {
        self.rows += rows.len();
        let bytes: Vec<u8> = match &mut self.format {
            Format::Npy => rows
                .iter()
                .flat_map(|row| &row.embedding)
                .flat_map(|value| value.to_le_bytes())
                .collect(),
            Format::JsonLines => {
                let lines = rows.iter().map(|row| serde_json::to_string(row).expect("JSON") + "\n");
                String::from_iter(lines).into()
            }
            #[cfg(feature = "parquet")]
            Format::Parquet(writer) => writer.row_group(rows)?,
        };
        self.file.append(&bytes)
    }

    pub fn finish(mut self) -> Result<()> {
        match self.format {
            Format::Npy => self.file.rewrite_start(&npy_header(self.rows, self.width))?,
            Format::JsonLines => {}
            #[cfg(feature = "parquet")]
            Format::Parquet(writer) => self.file.append(&writer.footer()?)?,
        }
        self.file.finish()
    }
}
