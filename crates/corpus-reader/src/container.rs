//! Unpacks a compressed file, and names the containers that are not read.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use toolkit::{At, Error, Result};

use crate::lines::unreadable;

pub(crate) type Bytes = Box<dyn Read + Send>;

/// As far as a tar file's mark.
const START_BYTES: u64 = 265;
/// What `zstd --long=31` needs, which is the most that the format allows.
const ZSTD_WINDOW_LOG: u32 = 31;

#[derive(Clone, Copy)]
pub(crate) enum Compression {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

impl Compression {
    pub(crate) fn by_extension(extension: &str) -> Option<Self> {
        match extension {
            "gz" | "gzip" => Some(Self::Gzip),
            "bz2" => Some(Self::Bzip2),
            "xz" => Some(Self::Xz),
            "zst" | "zstd" => Some(Self::Zstd),
            _ => None,
        }
    }

    fn by_signature(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..] => Some(Self::Bzip2),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => None,
        }
    }
}

/// The first bytes, and the whole again.
fn peek(path: &Path, mut bytes: Bytes) -> Result<(Vec<u8>, Bytes)> {
    let mut start = Vec::new();
    bytes
        .by_ref()
        .take(START_BYTES)
        .read_to_end(&mut start)
        .map_err(|error| unreadable(path, error))?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}

/// The content of `stored`. Its signature says how it is compressed, or else its name does.
pub(crate) fn unpack(path: &Path, stored: Bytes, named: Option<Compression>) -> Result<Bytes> {
    let (start, stored) = peek(path, stored)?;
    let Some(compression) = Compression::by_signature(&start).or(named) else { return Ok(stored) };
    let stored = BufReader::with_capacity(1 << 16, stored);
    Ok(match compression {
        Compression::Gzip => {
            use flate2::bufread::GzDecoder;
            Box::new(Members::new(stored, GzDecoder::new, GzDecoder::into_inner))
        }
        Compression::Bzip2 => {
            use bzip2::bufread::BzDecoder;
            Box::new(Members::new(stored, BzDecoder::new, BzDecoder::into_inner))
        }
        Compression::Xz => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(stored)),
        Compression::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(stored).at(path)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG).at(path)?;
            Box::new(decoder)
        }
    })
}

/// Fails, saying what the content is, if it has the signature of something other than text.
pub(crate) fn require_text(path: &Path, content: Bytes) -> Result<Bytes> {
    const UNPACK: &str = "unpack it, and give the files or their folder";
    const EXPORT: &str = "export its text as a text file, CSV, JSON Lines or Parquet";
    let (start, content) = peek(path, content)?;
    let (what, help) = match &start[..] {
        [b'P', b'K', 3, 4, ..] => (
            "a zip archive, or an office document such as .xlsx",
            "unpack an archive; export a spreadsheet as CSV, and a document as text",
        ),
        _ if matches!(start.get(257..263), Some(b"ustar\0" | b"ustar ")) && start.contains(&0) => {
            ("a tar archive", UNPACK)
        }
        [b'7', b'z', 0xbc, 0xaf, ..] => ("a 7z archive", UNPACK),
        [b'R', b'a', b'r', b'!', 0x1a, 7, ..] => ("a RAR archive", UNPACK),
        [4, 0x22, 0x4d, 0x18, ..] => ("compressed with LZ4", UNPACK),
        [0x1f, 0x9d, ..] => ("compressed with Unix's compress", UNPACK),
        _ if Compression::by_signature(&start).is_some() => ("compressed twice", UNPACK),
        [b'P', b'A', b'R', b'1', 0x15, ..] => ("a Parquet file", "use --input-format parquet"),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
            ("an Arrow file", "save it as Parquet, as `to_parquet` of `datasets` does")
        }
        [0xd0, 0xcf, 0x11, 0xe0, ..] => ("an office document such as .xls or .doc", EXPORT),
        _ if start.starts_with(b"%PDF-") => ("a PDF file", EXPORT),
        _ if start.starts_with(b"SQLite format 3\0") => ("an SQLite database", EXPORT),
        _ if start.starts_with(b"\x89HDF") => ("an HDF5 file", "give the text, not shards"),
        _ => return Ok(content),
    };
    Err(Error::at(path, format!("is {what}, which is not read as text")).help(help))
}

type Stored = BufReader<Bytes>;

/// The members of a gzip or bzip2 file in turn. Like `gzip`, it passes over the zeros with which
/// tapes and some downloaders pad a file.
struct Members<Decoder> {
    member: Option<Decoder>,
    open: fn(Stored) -> Decoder,
    close: fn(Decoder) -> Stored,
}

impl<Decoder> Members<Decoder> {
    fn new(stored: Stored, open: fn(Stored) -> Decoder, close: fn(Decoder) -> Stored) -> Self {
        Self { member: Some(open(stored)), open, close }
    }
}

impl<Decoder: Read> Read for Members<Decoder> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.member {
            let length = member.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let mut stored = (self.close)(self.member.take().expect("it was just read"));
            while let zeros @ 1.. = stored.fill_buf()?.iter().take_while(|&&byte| byte == 0).count()
            {
                stored.consume(zeros);
            }
            if !stored.fill_buf()?.is_empty() {
                self.member = Some((self.open)(stored));
            }
        }
        Ok(0)
    }
}
