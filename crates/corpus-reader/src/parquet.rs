//! Parquet: a document is one value of a string column.

use std::fs::File;
use std::io::{Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ::parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use ::parquet::data_type::ByteArrayType;
use ::parquet::errors::ParquetError;
use ::parquet::file::reader::{FileReader, SerializedFileReader};
use toolkit::{At, Error, Result};

use crate::Reading;
use crate::counts::Fate;
use crate::documents::{Documents, Records};
use crate::lines::unreadable;
use crate::source::Source;

const ROWS_AT_ONCE: usize = 16;

pub(crate) struct Parquet {
    path: PathBuf,
    file: SerializedFileReader<File>,
    column: usize,
    next_group: usize,
    group: Option<ColumnReaderImpl<ByteArrayType>>,
    position: Arc<AtomicU64>,
    bytes_per_group: u64,
}

/// The `parquet` crate panics on some damaged files.
fn guarded<T>(path: &Path, read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let damaged = |_| Err(ParquetError::General("its data is inconsistent".into()));
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(damaged).map_err(|error| {
        Error::at(path, format!("not a whole Parquet file: {error}")).help("fetch it again")
    })
}

/// Parquet is read from its end, so an archived file is unpacked first. pandas also gives the
/// name `.parquet.gz` to files that are compressed only inside.
fn seekable(source: &Source) -> Result<File> {
    let (mut file, mut magic) = (File::open(&source.path).at(&source.path)?, [0; 4]);
    if file.read_exact(&mut magic).is_err() || magic == *b"PAR1" {
        return Ok(file);
    }
    let mut unpacked = tempfile::tempfile().at(std::env::temp_dir())?;
    let copied = std::io::copy(&mut source.open(Arc::default())?, &mut unpacked);
    copied.and_then(|_| unpacked.rewind()).map_err(|error| unreadable(&source.path, error))?;
    Ok(unpacked)
}

impl Parquet {
    pub(crate) fn open(
        source: &Source,
        reading: &Reading,
        position: Arc<AtomicU64>,
    ) -> Result<Self> {
        let (path, file) = (source.path.clone(), seekable(source)?);
        let file = guarded(&path, || SerializedFileReader::new(file))?;
        let columns = file.metadata().file_metadata().schema_descr().columns();
        let names: Vec<String> = columns.iter().map(|column| column.path().string()).collect();
        let column = (names.iter().position(|name| *name == reading.text_column))
            .or_else(|| names.iter().position(|name| reading.names_text_column(name)))
            .or_else(|| reading.text_column.parse().ok().filter(|&index| index < names.len()))
            .filter(|&index| {
                columns[index].physical_type() == ::parquet::basic::Type::BYTE_ARRAY
                    && columns[index].max_rep_level() == 0
            });
        let column = column.ok_or_else(|| {
            let (wanted, names) = (&reading.text_column, names.join(", "));
            Error::at(&path, format!("no string column is \"{wanted}\"; the columns are: {names}"))
                .help("choose one with --text-column")
        })?;
        let bytes_per_group = source.bytes / file.num_row_groups().max(1) as u64;
        Ok(Self { path, file, column, next_group: 0, group: None, position, bytes_per_group })
    }
}

impl Records for Parquet {
    fn read(&mut self, documents: &mut Documents) -> Result<bool> {
        let Some(group) = &mut self.group else {
            if self.next_group == self.file.num_row_groups() {
                return Ok(false);
            }
            let open = || self.file.get_row_group(self.next_group)?.get_column_reader(self.column);
            if let ColumnReader::ByteArrayColumnReader(group) = guarded(&self.path, open)? {
                self.group = Some(group);
            }
            self.next_group += 1;
            return Ok(true);
        };
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        let read = || group.read_records(ROWS_AT_ONCE, Some(&mut levels), None, &mut values);
        let (rows, ..) = guarded(&self.path, read)?;
        if rows == 0 {
            self.group = None;
            self.position.fetch_add(self.bytes_per_group, Ordering::Relaxed);
        }
        (values.len()..rows).for_each(|_| documents.counts.record(Fate::WithoutText));
        for value in values {
            match value.as_utf8() {
                Ok(text) => documents.row(text),
                Err(_) => {
                    let group = self.next_group - 1;
                    let cause = format!("a value in row group {group} is not UTF-8 text");
                    let error = Error::at(&self.path, cause);
                    documents.invalid(error.help("--skip-invalid drops such rows"))?;
                }
            }
        }
        Ok(true)
    }
}
