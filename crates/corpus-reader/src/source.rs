//! One input file: its format and compression, and its bytes.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use toolkit::files::Stamp;
use toolkit::{At, Error, Result};

use crate::container::{self, Bytes, Compression};
use crate::reading::Format;

pub(crate) struct Source {
    /// Which INPUT argument it came from.
    pub(crate) root: usize,
    pub(crate) path: PathBuf,
    /// From before it was hashed.
    pub(crate) stamp: Stamp,
    pub(crate) format: Format,
    /// A folder's other files are left out; named on their own they are still read.
    pub(crate) belongs_in_corpus: bool,
    /// In lower case, and before any that names a compression.
    pub(crate) extension: String,
    compression: Option<Compression>,
}

impl Source {
    /// Without a `named` format, the extension decides.
    pub(crate) fn new(root: usize, path: PathBuf, named: Option<Format>) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let mut extensions: Vec<&str> = name.split('.').skip(1).collect();
        let compression = extensions.last().and_then(|last| Compression::by_extension(last));
        if compression.is_some() {
            extensions.pop();
        }
        // Parts are often numbered, as in `crawl.jsonl.001`.
        extensions.pop_if(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
        let extension = extensions.pop().unwrap_or_default();
        let (format, is_data) = match extension {
            "csv" => (Format::Csv, true),
            "tsv" | "tab" => (Format::Tsv, true),
            "jsonl" | "ndjson" => (Format::Jsonl, true),
            // Crawls come as .json.gz, while a plain .json beside the data is usually about it.
            "json" => (Format::Jsonl, compression.is_some() || named == Some(Format::Jsonl)),
            "parquet" | "pq" => (Format::Parquet, true),
            "txt" | "text" | "md" | "raw" | "tokens" => (Format::Text, true),
            "crc" | "md5" | "sha1" | "sha256" => (Format::Text, false),
            other => (Format::Text, other.is_empty() || named.is_some()),
        };
        let stem = name.split('.').next().unwrap_or_default();
        let is_about_data = ["readme", "license", "licence"].contains(&stem)
            || ["copying", "md5sums", "sha1sums", "sha256sums"].contains(&name.as_str());
        Ok(Self {
            root,
            stamp: Stamp::of(&path)?,
            path,
            format: named.unwrap_or(format),
            belongs_in_corpus: is_data && !is_about_data,
            extension: extension.into(),
            compression,
        })
    }

    /// The unpacked bytes. `position` follows how much of the stored file has been read.
    pub(crate) fn unpack(&self, position: Arc<AtomicU64>) -> Result<Bytes> {
        let file = Tracked { file: File::open(&self.path).at(&self.path)?, position };
        container::unpack(&self.path, Box::new(file), self.compression)
    }

    /// The bytes of a pipe, as they arrive. Looking for a signature in them would wait for more.
    pub(crate) fn open_pipe(&self) -> Result<Bytes> {
        Ok(Box::new(File::open(&self.path).at(&self.path)?))
    }

    /// The unpacked bytes of a format that is text.
    pub(crate) fn open(&self, position: Arc<AtomicU64>) -> Result<Bytes> {
        container::require_text(&self.path, self.unpack(position)?)
    }

    /// Fails if the file was written to since it was listed, as its hash may be of other bytes
    /// than those that were read.
    pub(crate) fn require_unchanged(&self) -> Result<()> {
        if Stamp::of(&self.path)? == self.stamp {
            return Ok(());
        }
        Err(Error::at(&self.path, "has changed while it was being read")
            .help("wait until whatever writes it has finished, then run the same command again"))
    }
}

#[cfg(not(feature = "parquet"))]
pub(crate) fn no_parquet(path: &std::path::Path) -> Error {
    Error::at(path, "this build does not read Parquet").help("build with `--features parquet`")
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
