//! Files of named tensors: safetensors in and out, and PyTorch's pickles in. Tensors are read and
//! written one at a time, so a file is never in memory beside its model.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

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
    bytes: Vec<u8>,
}

impl Stored {
    pub(crate) fn matrix(values: &[f32], width: usize) -> Self {
        let bytes = bytemuck::cast_slice(values).into();
        Self { dtype: Dtype::F32, shape: vec![values.len() / width, width], bytes }
    }

    /// `values` in the shape in which `parameter` is stored.
    pub(crate) fn of(parameter: &Parameter, values: &[f32]) -> Self {
        let bytes = bytemuck::cast_slice(values).into();
        Self { dtype: Dtype::F32, shape: parameter.stored_shape().into(), bytes }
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
            Dtype::F32 => convert(&self.bytes, f32::from_le_bytes),
            Dtype::F16 => convert(&self.bytes, |bytes| f16::from_le_bytes(bytes).into()),
            Dtype::BF16 => convert(&self.bytes, |bytes| bf16::from_le_bytes(bytes).into()),
            Dtype::F64 => convert(&self.bytes, |bytes| f64::from_le_bytes(bytes) as f32),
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

/// A `.safetensors` file whose header has been read.
struct Reader<'a> {
    path: &'a Path,
    file: File,
    size: u64,
}

impl<'a> Reader<'a> {
    /// Also returns the header, and where the tensors start.
    fn open(path: &'a Path) -> Result<(Self, Metadata, u64)> {
        let file = File::open(path).at(path)?;
        let reader = Self { path, size: file.metadata().at(path)?.len(), file };
        let length = u64::from_le_bytes(reader.bytes(0, 8)?.try_into().expect("eight bytes"));
        if length > MAX_HEADER_BYTES {
            return Err(damaged(path, "it has no safetensors header"));
        }
        let header = serde_json::from_slice(&reader.bytes(8, length)?)
            .map_err(|error| damaged(path, error))?;
        Ok((reader, header, 8 + length))
    }

    fn bytes(&self, start: u64, length: u64) -> Result<Vec<u8>> {
        if start.saturating_add(length) > self.size {
            return Err(damaged(self.path, "it ends early"));
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, start).at(self.path).map(|()| bytes)
    }
}

/// The names of the tensors in a `.safetensors` file.
pub(crate) fn names(path: &Path) -> Result<Vec<String>> {
    let (_, header, _) = Reader::open(path)?;
    Ok(header.tensors().into_keys().collect())
}

/// Calls `visit` with each tensor of a `.safetensors` file, and returns the file's metadata.
pub fn read(
    path: &Path,
    mut visit: impl FnMut(String, Stored) -> Result<()>,
) -> Result<HashMap<String, String>> {
    let (reader, header, first) = Reader::open(path)?;
    for (name, info) in BTreeMap::from_iter(header.tensors()) {
        let start = info.data_offsets.0 as u64;
        let end = info.data_offsets.1 as u64;
        let bytes = reader.bytes(start.saturating_add(first), end.saturating_sub(start))?;
        visit(name, Stored { dtype: info.dtype, shape: info.shape.clone(), bytes })?;
    }
    Ok(header.metadata().clone().unwrap_or_default())
}

fn open_pytorch(path: &Path) -> Result<PytorchReader> {
    // A file that we may not read is not a damaged one.
    File::open(path).at(path)?;
    PytorchReader::new(path).map_err(|error| damaged(path, error))
}

/// The names of the tensors in one of PyTorch's files. Those in nested dictionaries are joined by dots.
pub(crate) fn pytorch_names(path: &Path) -> Result<Vec<String>> {
    Ok(open_pytorch(path)?.keys())
}

/// Calls `visit` with each tensor of such a file whose name starts with `prefix`. No code in the
/// pickle is run.
pub(crate) fn read_pytorch(
    path: &Path,
    prefix: &str,
    mut visit: impl FnMut(String, Stored) -> Result<()>,
) -> Result<()> {
    use pytorch_reader::DType::*;
    let tensors = open_pytorch(path)?.into_tensors().into_iter();
    for (name, tensor) in BTreeMap::from_iter(tensors.filter(|(name, _)| name.starts_with(prefix)))
    {
        let dtype = match tensor.dtype() {
            F64 => Dtype::F64,
            F32 => Dtype::F32,
            F16 => Dtype::F16,
            BF16 => Dtype::BF16,
            I64 => Dtype::I64,
            other => {
                return Err(Error::at(
                    path,
                    format!("{name} holds {other:?}, which BERT does not use"),
                ));
            }
        };
        let bytes = tensor.read().map_err(|error| damaged(path, error))?;
        visit(name, Stored { dtype, shape: tensor.shape().into(), bytes })?;
    }
    Ok(())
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
            Source::Stored(stored) => put(&stored.bytes)?,
        }
    }
    file.finish()
}
