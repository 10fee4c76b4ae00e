//! Files of named tensors: safetensors in and out, and PyTorch's pickles in. A thread reads or writes
//! one tensor at a time, so a file is never in memory beside its model.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bert_kernels::Flat;
use half::{bf16, f16};
use pytorch_reader::PytorchReader;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use toolkit::files::{NewFile, write_error};
use toolkit::{At, Digest, Error, Result};

use crate::parameters::Parameter;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// A tensor as it is in a file.
#[derive(PartialEq)]
pub struct Stored {
    dtype: Dtype,
    shape: Vec<usize>,
    /// Its bytes, in memory that a tensor of `f32` can take over.
    words: Vec<u32>,
    length: usize,
}

impl Stored {
    fn zeros(dtype: Dtype, shape: Vec<usize>, length: usize) -> Self {
        Self { dtype, shape, words: vec![0; length.div_ceil(size_of::<u32>())], length }
    }

    fn new(dtype: Dtype, shape: Vec<usize>, bytes: &[u8]) -> Self {
        let mut stored = Self::zeros(dtype, shape, bytes.len());
        stored.bytes_mut().copy_from_slice(bytes);
        stored
    }

    fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.length]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.length]
    }

    pub(crate) fn matrix(values: &[f32], width: usize) -> Self {
        Self::new(Dtype::F32, vec![values.len() / width, width], bytemuck::cast_slice(values))
    }

    /// `values` in the shape in which `parameter` is stored.
    pub(crate) fn of(parameter: &Parameter, values: &[f32]) -> Self {
        Self::new(Dtype::F32, parameter.stored_shape().into(), bytemuck::cast_slice(values))
    }

    /// Converts to `f32`, if it has `parameter`'s shape.
    pub fn into_values(self, parameter: &Parameter) -> Result<Vec<f32>, String> {
        let name = &parameter.name;
        let expected = parameter.stored_shape();
        if self.shape != expected {
            return Err(format!(
                "{name} has the shape {:?}, but config.json asks for {expected:?}",
                self.shape
            ));
        }
        fn convert<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f32) -> Vec<f32> {
            bytes.as_chunks().0.iter().copied().map(value).collect()
        }
        let values = match self.dtype {
            Dtype::F32 => bytemuck::cast_vec(self.words),
            Dtype::F16 => convert(self.bytes(), |bytes| f16::from_le_bytes(bytes).into()),
            Dtype::BF16 => convert(self.bytes(), |bytes| bf16::from_le_bytes(bytes).into()),
            Dtype::F64 => convert(self.bytes(), |bytes| f64::from_le_bytes(bytes) as f32),
            other => return Err(format!("{name} holds {other}; quantized weights cannot be used")),
        };
        if !values.iter().fold(true, |all, value| all & value.is_finite()) {
            return Err(format!("{name} holds values that are not finite"));
        }
        Ok(values)
    }
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    let mut start = [0; 32];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    if read.is_ok() && toolkit::files::is_lfs_pointer(&start) {
        Error::at(path, "is a Git LFS pointer").help("fetch the file with `git lfs pull`")
    } else {
        Error::at(path, format!("is truncated or damaged: {cause}"))
            .help("copy or download it again")
    }
}

/// Reads one tensor of a file that is open. Any thread may call it.
pub(crate) type Unread<'a> = Box<dyn Fn() -> Result<Stored> + Send + Sync + 'a>;

/// A file's tensors by name.
pub(crate) type Contents<'a> = BTreeMap<String, Unread<'a>>;

/// A `.safetensors` file.
struct Reader<'a> {
    path: &'a Path,
    file: File,
    size: u64,
}

impl Reader<'_> {
    fn read(&self, start: u64, dtype: Dtype, shape: Vec<usize>, length: u64) -> Result<Stored> {
        if start.saturating_add(length) > self.size {
            return Err(damaged(self.path, "it ends early"));
        }
        let mut stored = Stored::zeros(dtype, shape, length as usize);
        self.file.read_exact_at(stored.bytes_mut(), start).at(self.path).map(|()| stored)
    }
}

/// The tensors of a `.safetensors` file, and its metadata.
pub(crate) fn open(path: &Path) -> Result<(Contents<'_>, HashMap<String, String>)> {
    let file = File::open(path).at(path)?;
    let reader = Arc::new(Reader { path, size: file.metadata().at(path)?.len(), file });
    let bytes = |start, length| reader.read(start, Dtype::U8, Vec::new(), length);
    let length = u64::from_le_bytes(bytes(0, 8)?.bytes().try_into().expect("eight bytes"));
    if length > MAX_HEADER_BYTES {
        return Err(damaged(path, "it has no safetensors header"));
    }
    let header: Metadata =
        serde_json::from_slice(bytes(8, length)?.bytes()).map_err(|error| damaged(path, error))?;
    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let (reader, TensorInfo { dtype, shape, data_offsets: (start, end) }) =
            (reader.clone(), info.clone());
        let place = (start as u64).saturating_add(8 + length);
        let read =
            move || reader.read(place, dtype, shape.clone(), end.saturating_sub(start) as u64);
        (name, Box::new(read) as Unread)
    });
    Ok((tensors.collect(), header.metadata().clone().unwrap_or_default()))
}

/// Calls `visit` with each tensor of a `.safetensors` file, and returns the file's metadata.
pub fn read(
    path: &Path,
    mut visit: impl FnMut(String, Stored) -> Result<()>,
) -> Result<HashMap<String, String>> {
    let (tensors, metadata) = open(path)?;
    tensors.into_iter().try_for_each(|(name, read)| visit(name, read()?))?;
    Ok(metadata)
}

/// The tensors of one of PyTorch's files. Names in nested dictionaries are joined by dots. No code in the
/// pickle is run.
pub(crate) fn open_pytorch(path: &Path) -> Result<Contents<'_>> {
    use pytorch_reader::DType::*;
    // A file that we may not read is not a damaged one.
    File::open(path).at(path)?;
    let reader = PytorchReader::new(path).map_err(|error| damaged(path, error))?;
    let tensors = reader.into_tensors().into_iter().map(|(name, tensor)| {
        let label = name.clone();
        let read = move || {
            let dtype = match tensor.dtype() {
                F64 => Dtype::F64,
                F32 => Dtype::F32,
                F16 => Dtype::F16,
                BF16 => Dtype::BF16,
                I64 => Dtype::I64,
                other => {
                    let cause = format!("{label} holds {other:?}, which BERT does not use");
                    return Err(Error::at(path, cause));
                }
            };
            let bytes = tensor.read().map_err(|error| damaged(path, error))?;
            Ok(Stored::new(dtype, tensor.shape().into(), &bytes))
        };
        (name, Box::new(read) as Unread)
    });
    Ok(tensors.collect())
}

/// A tensor to write.
pub enum Source<'a> {
    /// The parameter's slot of a buffer, written as `f32` in its stored shape.
    Live(&'a Parameter, &'a Flat),
    /// Written as it was read.
    Stored(&'a Stored),
}

/// Writes a `.safetensors` file atomically, with one key and value as its metadata.
pub fn write(
    path: &Path,
    metadata: (&str, &str),
    mut tensors: Vec<(String, Source)>,
) -> Result<Digest> {
    let describe = |source: &Source| match source {
        Source::Live(parameter, ..) => (Dtype::F32, parameter.stored_shape().to_vec()),
        Source::Stored(stored) => (stored.dtype, stored.shape.clone()),
    };
    // Widest first, so that every tensor is aligned.
    tensors.sort_by_cached_key(|(name, source)| {
        (std::cmp::Reverse(describe(source).0.bitsize()), name.clone())
    });
    let mut end = 0;
    let infos = tensors.iter().map(|(name, source)| {
        let ((dtype, shape), start) = (describe(source), end);
        end += shape.iter().product::<usize>() * dtype.bitsize() / 8;
        (name.clone(), TensorInfo { dtype, shape, data_offsets: (start, end) })
    });
    let metadata = HashMap::from([(metadata.0.into(), metadata.1.into())]);
    let mut header =
        serde_json::to_vec(&Metadata::new(Some(metadata), infos.collect()).at(path)?).at(path)?;
    header.resize(header.len().next_multiple_of(8), b' ');

    let mut file = NewFile::create(path)?;
    let mut put = |bytes: &[u8]| file.write_all(bytes).map_err(|error| write_error(path, error));
    put(&(header.len() as u64).to_le_bytes())?;
    put(&header)?;
    for (_, source) in tensors {
        match source {
            Source::Live(parameter, flat) => put(bytemuck::cast_slice(&flat.read(parameter.slot)))?,
            Source::Stored(stored) => put(stored.bytes())?,
        }
    }
    file.finish()
}
