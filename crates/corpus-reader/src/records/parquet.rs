//! Parquet. A file stores only its leaves: the plain values inside any lists and structs. Just the
//! wanted leaves are decoded. The `parquet` crate's own row iterator is not used, since it cannot
//! go on after a string that is not UTF-8.

use std::fs::File;
use std::io::{Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::{ParquetError, Result as Decoded};
use parquet::file::metadata::FileMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::ColumnDescPtr;
use toolkit::{At, Error, Result};

use super::{NextRecord, Record, RecordReader, Value};
use crate::ReadCounts;
use crate::lines::unreadable;
use crate::source::Source;

const ROWS_AT_ONCE: usize = 32;

pub(crate) struct Parquet {
    path: PathBuf,
    file: SerializedFileReader<File>,
    columns: Vec<Column>,
    next_group: usize,
    /// For each wanted column, the readers of its leaves in the current row group.
    readers: Vec<Vec<ColumnReader>>,
    /// Rows that are decoded and not yet handed out.
    decoded: std::vec::IntoIter<Vec<Value>>,
    rows_read: u64,
    position: Arc<AtomicU64>,
    bytes_per_group: u64,
}

struct Column {
    name: String,
    /// Each leaf with its index in the file.
    leaves: Vec<(usize, ColumnDescPtr)>,
    is_struct: bool,
    /// Empty unless `datasets` stored the column as a `ClassLabel`, or a list of them.
    class_names: Vec<String>,
}

impl Parquet {
    /// The columns are the top-level fields.
    pub(crate) fn open(source: &Source, position: Arc<AtomicU64>) -> Result<Self> {
        let file = seekable(source)?;
        let file = guarded(&source.path, || SerializedFileReader::new(file))?;
        Ok(Self {
            path: source.path.clone(),
            columns: top_level_columns(file.metadata().file_metadata()),
            next_group: 0,
            readers: Vec::new(),
            decoded: Default::default(),
            rows_read: 0,
            position,
            bytes_per_group: source.stamp.bytes / file.num_row_groups().max(1) as u64,
            file,
        })
    }

    /// Makes each leaf a column of its own, with a name such as `meta.title`.
    pub(crate) fn flattened(self) -> Self {
        let leaves = self.columns.into_iter().flat_map(|column| column.leaves);
        let columns = leaves.map(|(index, leaf)| Column {
            name: leaf.path().string(),
            leaves: vec![(index, leaf)],
            is_struct: false,
            class_names: Vec::new(),
        });
        Self { columns: columns.collect(), ..self }
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    pub(crate) fn class_names(&self) -> Vec<Vec<String>> {
        self.columns.iter().map(|column| column.class_names.clone()).collect()
    }

    pub(crate) fn has_rows(&self) -> bool {
        self.file.metadata().file_metadata().num_rows() != 0
    }

    /// Whether a flattened column holds strings, or no value at all. Arrow gives such a column the
    /// type "null", and pandas stores it as numbers.
    pub(crate) fn holds_text(&self, column: usize) -> bool {
        let leaf = &self.columns[column].leaves[0].1;
        let is_all_null = self.file.metadata().row_groups().iter().all(|group| {
            let statistics = group.columns().get(column).and_then(|chunk| chunk.statistics());
            statistics.and_then(|found| found.null_count_opt()) == Some(group.num_rows() as u64)
        });
        let has_null_type = leaf.logical_type_ref() == Some(&LogicalType::Unknown);
        leaf.max_rep_level() == 0
            && (leaf.physical_type() == Type::BYTE_ARRAY || has_null_type || is_all_null)
    }

    /// Whether a flattened column holds strings or whole numbers.
    pub(crate) fn may_hold_ids(&self, column: usize) -> bool {
        let leaf = &self.columns[column].leaves[0].1;
        matches!(leaf.physical_type(), Type::BYTE_ARRAY | Type::INT32 | Type::INT64)
    }

    /// The next few rows, or none at the end of the file.
    fn decode(&mut self, columns: &[usize]) -> Decoded<Vec<Vec<Value>>> {
        loop {
            let wanted = columns.iter().map(|&column| &self.columns[column]);
            let values = wanted.clone().zip(&mut self.readers).map(|(c, readers)| c.read(readers));
            let rows = transpose(values.collect::<Decoded<_>>()?)?;
            if !rows.is_empty() {
                return Ok(rows);
            }
            if !std::mem::take(&mut self.readers).is_empty() {
                self.position.fetch_add(self.bytes_per_group, Ordering::Relaxed);
            }
            if self.next_group == self.file.num_row_groups() {
                return Ok(rows);
            }
            let group = self.file.get_row_group(self.next_group)?;
            for column in wanted {
                let leaves = column.leaves.iter().map(|&(leaf, _)| group.get_column_reader(leaf));
                self.readers.push(leaves.collect::<Decoded<_>>()?);
            }
            self.next_group += 1;
        }
    }
}

impl RecordReader for Parquet {
    fn next(&mut self, columns: &[usize], _: &mut ReadCounts) -> Result<NextRecord> {
        if self.decoded.len() == 0 {
            self.decoded = guarded(&self.path.clone(), || self.decode(columns))?.into_iter();
        }
        self.rows_read += 1;
        Ok(self.decoded.next().map(|values| Ok(Record::new(self.rows_read, values))))
    }
}

fn top_level_columns(metadata: &FileMetaData) -> Vec<Column> {
    let entries = metadata.key_value_metadata().into_iter().flatten();
    let stored = entries.filter(|entry| entry.key == "huggingface").find_map(|e| e.value.as_ref());
    let stored: serde_json::Value =
        stored.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let schema = metadata.schema_descr();
    let leaves = Vec::from_iter(schema.columns().iter().cloned().enumerate());
    let by_field = leaves.chunk_by(|(a, _), (b, _)| {
        schema.get_column_root_idx(*a) == schema.get_column_root_idx(*b)
    });
    let columns = by_field.map(|leaves| {
        let field = schema.get_column_root(leaves[0].0);
        let feature = &stored["info"]["features"][field.name()];
        let class_names = feature.get("feature").unwrap_or(feature)["names"].clone();
        let is_list = field.get_basic_info().converted_type() == ConvertedType::LIST;
        Column {
            name: field.name().into(),
            leaves: leaves.into(),
            is_struct: leaves.len() > 1
                || (field.is_group() && !is_list)
                || is_in_listed_struct(&leaves[0].1),
            class_names: serde_json::from_value(class_names).unwrap_or_default(),
        }
    });
    columns.collect()
}

fn is_in_listed_struct(leaf: &ColumnDescPtr) -> bool {
    let item_level = leaf.repeated_ancestor_def_level() + i16::from(leaf.self_type().is_optional());
    leaf.max_rep_level() > 0 && leaf.max_def_level() > item_level
}

impl Column {
    /// The column's values in the next few rows.
    fn read(&self, readers: &mut [ColumnReader]) -> Decoded<Vec<Value>> {
        use ColumnReader::*;
        let leaves = self.leaves.iter().zip(readers).map(|((_, leaf), reader)| match reader {
            BoolColumnReader(reader) => self.read_leaf(reader, leaf, Field::convert_bool),
            Int32ColumnReader(reader) => self.read_leaf(reader, leaf, Field::convert_int32),
            Int64ColumnReader(reader) => self.read_leaf(reader, leaf, Field::convert_int64),
            Int96ColumnReader(reader) => self.read_leaf(reader, leaf, Field::convert_int96),
            FloatColumnReader(reader) => self.read_leaf(reader, leaf, Field::convert_float),
            DoubleColumnReader(reader) => self.read_leaf(reader, leaf, Field::convert_double),
            ByteArrayColumnReader(reader) => self.read_leaf(reader, leaf, convert_bytes),
            FixedLenByteArrayColumnReader(reader) => {
                self.read_leaf(reader, leaf, |leaf, bytes| convert_bytes(leaf, bytes.into()))
            }
        });
        let mut leaves: Vec<Vec<Value>> = leaves.collect::<Decoded<_>>()?;
        if self.is_struct {
            // A list of structs becomes a struct of lists, as `datasets` shows it.
            let names = || self.leaves.iter().map(|(_, leaf)| leaf.name().to_owned());
            let object = |values: Vec<Value>| Value::Object(names().zip(values).collect());
            return Ok(transpose(leaves)?.into_iter().map(object).collect());
        }
        Ok(leaves.remove(0))
    }

    /// One leaf's values in the next few rows. Parquet stores two levels for each slot. The
    /// definition level says how many of the optional fields above the leaf are present, and the
    /// repetition level says at what depth a new list item starts, with 0 for a new row.
    fn read_leaf<T: DataType>(
        &self,
        reader: &mut ColumnReaderImpl<T>,
        leaf: &ColumnDescPtr,
        convert: fn(&ColumnDescPtr, T::T) -> Field,
    ) -> Decoded<Vec<Value>> {
        let (mut definitions, mut repetitions, mut present) = Default::default();
        let levels = (Some(&mut definitions), Some(&mut repetitions));
        let (.., slots) = reader.read_records(ROWS_AT_ONCE, levels.0, levels.1, &mut present)?;
        let mut present = present.into_iter().map(|stored| self.value(convert(leaf, stored)));
        let values = (0..slots).map(|slot| {
            let is_present = definitions.get(slot).is_none_or(|&at| at == leaf.max_def_level());
            is_present.then(|| present.next()).flatten().unwrap_or(Value::NULL)
        });
        if leaf.max_rep_level() == 0 {
            return Ok(values.collect());
        }
        // Each row's innermost lists. An empty list has one slot, which is not an item.
        let item_level = leaf.repeated_ancestor_def_level();
        let mut rows: Vec<Vec<Vec<Value>>> = Vec::new();
        for (slot, value) in values.enumerate() {
            rows.extend((repetitions[slot] == 0).then(Vec::new));
            let lists = rows.last_mut().ok_or_else(inconsistent)?;
            lists.extend((repetitions[slot] < leaf.max_rep_level()).then(Vec::new));
            let items = lists.last_mut().ok_or_else(inconsistent)?;
            items.extend((definitions[slot] >= item_level).then_some(value));
        }
        let row = |mut lists: Vec<Vec<Value>>| match leaf.max_rep_level() {
            1 => Value::List(lists.remove(0)),
            _ => Value::List(lists.into_iter().map(Value::List).collect()),
        };
        Ok(rows.into_iter().map(row).collect())
    }

    fn value(&self, field: Field) -> Value {
        let value = match field {
            Field::Bytes(bytes) => bytes.as_utf8().map_or(Value::Binary, |t| Value::Text(t.into())),
            // pandas says "missing" with NaN.
            Field::Float(number) if number.is_nan() => Value::NULL,
            Field::Double(number) if number.is_nan() => Value::NULL,
            Field::Float(number) => Value::Number(number.to_string()),
            Field::Double(number) => Value::Number(number.to_string()),
            Field::Int(number) => Value::Number(number.to_string()),
            Field::Long(number) => Value::Number(number.to_string()),
            Field::Byte(_) | Field::Short(_) => Value::Number(field.to_string()),
            Field::UByte(_) | Field::UShort(_) | Field::UInt(_) | Field::ULong(_) => {
                Value::Number(field.to_string())
            }
            other => Value::Text(other.to_string()),
        };
        if self.class_names.is_empty() {
            return value;
        }
        // A row without a label has the class -1.
        let class = value.scalar().and_then(|class| class.parse::<usize>().ok());
        class.and_then(|at| self.class_names.get(at)).cloned().map_or(Value::NULL, Value::Text)
    }
}

/// Strings stay bytes, so that one that is not UTF-8 spoils only its own row.
fn convert_bytes(leaf: &ColumnDescPtr, bytes: ByteArray) -> Field {
    let is_number = leaf.converted_type() == ConvertedType::DECIMAL
        || leaf.logical_type_ref() == Some(&LogicalType::Float16);
    let number = is_number.then(|| Field::convert_byte_array(leaf, bytes.clone()).ok());
    number.flatten().unwrap_or(Field::Bytes(bytes))
}

/// Turns the values of each column into those of each row.
fn transpose(columns: Vec<Vec<Value>>) -> Decoded<Vec<Vec<Value>>> {
    let length = columns.first().map_or(0, Vec::len);
    let mut rows = Vec::from_iter((0..length).map(|_| Vec::with_capacity(columns.len())));
    for column in columns {
        if column.len() != length {
            return Err(inconsistent());
        }
        rows.iter_mut().zip(column).for_each(|(row, value)| row.push(value));
    }
    Ok(rows)
}

fn inconsistent() -> ParquetError {
    ParquetError::General("its data is inconsistent".into())
}

/// The `parquet` crate panics on some damaged files.
fn guarded<T>(path: &Path, read: impl FnOnce() -> Decoded<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(inconsistent())).map_err(|error| {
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
    let copied = std::io::copy(&mut source.unpack(Arc::default())?, &mut unpacked);
    copied.and_then(|_| unpacked.rewind()).map_err(|error| unreadable(&source.path, error))?;
    Ok(unpacked)
}
