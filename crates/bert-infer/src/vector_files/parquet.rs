//! The bytes of a Parquet file of vectors, a row group at a time.

use std::sync::Arc;

use parquet::data_type::{ByteArray, ByteArrayType, DataType, FloatType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use toolkit::{Error, Result};

use super::Embedded;

const SCHEMA: &str = "message vectors {
    required int64 line;
    optional binary id (STRING);
    required binary text (STRING);
    required group embedding (LIST) { repeated group list { required float element; } }
}";

pub(super) struct Writer(SerializedFileWriter<Vec<u8>>);

/// Writes the next column. Its `levels` are Parquet's of definition and of repetition, where it has them.
fn column<T: DataType>(
    group: &mut SerializedRowGroupWriter<Vec<u8>>,
    values: impl Iterator<Item = T::T>,
    levels: [Option<&[i16]>; 2],
) -> Result<(), ParquetError> {
    let mut column = group.next_column()?.expect("the schema has this column");
    column.typed::<T>().write_batch(&Vec::from_iter(values), levels[0], levels[1])?;
    column.close()
}

impl Writer {
    pub(super) fn new() -> Result<Self> {
        let schema = Arc::new(parse_message_type(SCHEMA).expect("the schema is valid"));
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None);
        SerializedFileWriter::new(Vec::new(), schema, properties.build().into())
            .map(Self)
            .map_err(Error::new)
    }

    /// Adds `rows`, and returns the bytes that have been written since the last call.
    pub(super) fn row_group(&mut self, rows: &[Embedded]) -> Result<Vec<u8>> {
        let text = |text: &String| ByteArray::from(text.as_str());
        let has_id = Vec::from_iter(rows.iter().map(|row| i16::from(row.id.is_some())));
        let continues =
            rows.iter().flat_map(|row| (0..row.embedding.len()).map(|at| i16::from(at > 0)));
        let continues = Vec::from_iter(continues);
        let mut write = || {
            let mut group = self.0.next_row_group()?;
            column::<Int64Type>(
                &mut group,
                rows.iter().map(|row| row.line.cast_signed()),
                [None; 2],
            )?;
            column::<ByteArrayType>(
                &mut group,
                rows.iter().flat_map(|row| &row.id).map(text),
                [Some(&has_id), None],
            )?;
            column::<ByteArrayType>(&mut group, rows.iter().map(|row| text(&row.text)), [None; 2])?;
            let values = rows.iter().flat_map(|row| &row.embedding).copied();
            column::<FloatType>(
                &mut group,
                values,
                [Some(&vec![1; continues.len()]), Some(&continues)],
            )?;
            group.close()
        };
        write().map_err(Error::new)?;
        Ok(std::mem::take(self.0.inner_mut()))
    }

    /// The rest of the file.
    pub(super) fn footer(self) -> Result<Vec<u8>> {
        self.0.into_inner().map_err(Error::new)
    }
}
