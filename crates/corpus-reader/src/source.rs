//! One input file: its format and compression by extension, and its bytes.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use toolkit::{At, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Text,
    Csv,
    Tsv,
    JsonLines,
    Parquet,
}

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

pub(crate) struct Source {
    /// Which INPUT argument it came from.
    pub(crate) root: usize,
    pub(crate) path: PathBuf,
    pub(crate) bytes: u64,
    pub(crate) format: Format,
    /// A folder's other files are left out; named on their own they are still read.
    pub(crate) belongs_in_corpus: bool,
    compression: Option<Compression>,
}

impl Source {
    pub(crate) fn new(root: usize, path: PathBuf, bytes: u64) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let mut extensions: Vec<&str> = name.split('.').skip(1).collect();
        let compression = match extensions.last() {
            Some(&("gz" | "gzip")) => Some(Compression::Gzip),
            Some(&"bz2") => Some(Compression::Bzip2),
            Some(&"xz") => Some(Compression::Xz),
            Some(&("zst" | "zstd")) => Some(Compression::Zstd),
            _ => None,
        };
        if compression.is_some() {
            extensions.pop();
        }
        // Parts are often numbered, as in `crawl.jsonl.001`.
        extensions.pop_if(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
        let (format, known_extension) = match extensions.pop().unwrap_or_default() {
            "csv" => (Format::Csv, true),
            "tsv" | "tab" => (Format::Tsv, true),
            "jsonl" | "ndjson" => (Format::JsonLines, true),
            // Crawls come as .json.gz, while a plain .json beside the data is usually about it.
            "json" => (Format::JsonLines, compression.is_some()),
            "parquet" | "pq" => (Format::Parquet, true),
            "txt" | "text" | "md" | "raw" | "tokens" => (Format::Text, true),
            other => (Format::Text, other.is_empty()),
        };
        let stem = name.split('.').next().unwrap_or_default();
        let belongs_in_corpus =
            known_extension && !["readme", "license", "licence"].contains(&stem);
        Self { root, path, bytes, format, belongs_in_corpus, compression }
    }

    /// The unpacked bytes. `position` follows how much of the stored file has been read.
    pub(crate) fn open(&self, position: Arc<AtomicU64>) -> Result<Box<dyn Read + Send>> {
        let file = Tracked { file: File::open(&self.path).at(&self.path)?, position };
        let Some(compression) = self.compression else { return Ok(Box::new(file)) };
        let file = BufReader::with_capacity(1 << 16, file);
        Ok(match compression {
            Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            Compression::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
            Compression::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(file)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(file).at(&self.path)?),
        })
    }
}

struct Tracked {
    file: File,
    position: Arc<AtomicU64>,
}

impl Read for Tracked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        self.position.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}
