//! Decodes a file and cuts it at LF, CRLF and CR.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use toolkit::{Error, Result};

use crate::Reading;

/// The most that a row of a table or a JSON record may hold. Plain text has no such limit.
pub(crate) const MAX_ROW_BYTES: usize = 64 << 20;

pub(crate) struct Lines {
    path: PathBuf,
    reader: BufReader<Box<dyn Read + Send>>,
    encoding: &'static Encoding,
    /// The line that the last read was on, from 1.
    pub(crate) number: u64,
    /// Whole lines after that one, which were looked at and are still to be read.
    ahead: VecDeque<Vec<u8>>,
    at_line_start: bool,
    after_cr: bool,
    /// Whether looking ahead stops at what has arrived, so that a pipe's line is answered before the next.
    pub(crate) is_live: bool,
    /// Whether a row with line breaks in it counts as one line, as in a spreadsheet.
    numbers_rows: bool,
}

/// Why a read stopped.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    Line,
    Limit,
    File,
}

impl Lines {
    pub(crate) fn new(path: &Path, bytes: Box<dyn Read + Send>, reading: &Reading) -> Result<Self> {
        let mut bytes = BufReader::new(bytes);
        let marked = Encoding::for_bom(bytes.fill_buf().map_err(|error| unreadable(path, error))?);
        let named = reading.encoding.as_ref().and_then(|name| Encoding::for_label(name.as_bytes()));
        let encoding = marked.map(|(encoding, _)| encoding).or(named).unwrap_or(UTF_8);
        bytes.consume(marked.map_or(0, |(_, length)| length));
        let mut decoded: Box<dyn Read + Send> = Box::new(bytes);
        if encoding != UTF_8 {
            decoded =
                Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(decoded));
        }
        let reader = BufReader::with_capacity(1 << 16, decoded);
        Ok(Self {
            path: path.into(),
            reader,
            encoding,
            number: 0,
            ahead: VecDeque::new(),
            at_line_start: true,
            after_cr: false,
            is_live: false,
            numbers_rows: false,
        })
    }

    #[cfg(feature = "xlsx")]
    pub(crate) fn numbered_by_row(self) -> Self {
        Self { numbers_rows: true, ..self }
    }

    /// Passes over lines that belong to the row which was read last.
    pub(crate) fn skip_rest_of_row(&mut self, lines: usize) {
        self.ahead.drain(..lines);
        self.number += if self.numbers_rows { 0 } else { lines as u64 };
    }

    /// Whether any line that is still to be read has more than white space.
    pub(crate) fn has_more_text(&mut self) -> Result<bool> {
        if self.ahead.iter().rev().all(|line| line.trim_ascii().is_empty()) {
            let mut index = self.ahead.len();
            while self.peek(index)?.is_some_and(|line| line.trim_ascii().is_empty()) {
                index += 1;
            }
            return Ok(self.ahead.len() > index);
        }
        Ok(true)
    }

    /// Appends the rest of the line to `line`, stopping early once that holds `limit` bytes.
    /// The last line ends with [`End::Line`] whether or not the file ends with a line break.
    /// It must not follow [`Self::peek`], whose lines it would miss.
    pub(crate) fn read(&mut self, line: &mut Vec<u8>, limit: usize) -> Result<End> {
        while line.len() < limit {
            let buffer = self.reader.fill_buf().map_err(|error| unreadable(&self.path, error))?;
            if buffer.is_empty() {
                let ended = std::mem::replace(&mut self.at_line_start, true);
                return Ok(if ended { End::File } else { End::Line });
            }
            if std::mem::take(&mut self.after_cr) && buffer[0] == b'\n' {
                self.reader.consume(1);
                continue;
            }
            self.number += u64::from(std::mem::take(&mut self.at_line_start));
            let buffer = &buffer[..buffer.len().min(limit - line.len())];
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            line.extend_from_slice(&buffer[..end.unwrap_or(buffer.len())]);
            self.after_cr = end.is_some_and(|end| buffer[end] == b'\r');
            let used = end.map_or(buffer.len(), |end| end + 1);
            self.reader.consume(used);
            if end.is_some() {
                self.at_line_start = true;
                return Ok(End::Line);
            }
        }
        Ok(End::Limit)
    }

    /// Whether there is a tab in the first line that has text. It reads nothing.
    pub(crate) fn starts_with_tabbed_line(&mut self) -> Result<bool> {
        let start = self.reader.fill_buf().map_err(|error| unreadable(&self.path, error))?;
        let mut lines = start.trim_ascii_start().split(|byte| b"\r\n".contains(byte));
        Ok(lines.next().is_some_and(|line| line.contains(&b'\t')))
    }

    /// The next whole line.
    pub(crate) fn row(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(line) = self.ahead.pop_front() else { return self.read_row() };
        self.number += 1;
        Ok(Some(line))
    }

    /// A line that is still to be read; the next one has the index 0.
    pub(crate) fn peek(&mut self, index: usize) -> Result<Option<&[u8]>> {
        while self.ahead.len() <= index {
            let current = self.number;
            self.number += self.ahead.len() as u64;
            let line = self.read_row()?;
            self.number = current;
            let Some(line) = line else { return Ok(None) };
            self.ahead.push_back(line);
        }
        Ok(Some(&self.ahead[index]))
    }

    /// Peeks at up to `count` lines, and stops after 1 MiB.
    pub(crate) fn read_ahead(&mut self, count: usize) -> Result<()> {
        let mut bytes = 0;
        for index in 0..count {
            let would_wait = index >= self.ahead.len()
                && !self.reader.buffer().trim_ascii_start().contains(&b'\n');
            if self.is_live && index > 0 && would_wait {
                break;
            }
            match self.peek(index)? {
                Some(line) if bytes + line.len() < 1 << 20 => bytes += line.len(),
                _ => break,
            }
        }
        Ok(())
    }

    /// The lines that were peeked at.
    pub(crate) fn ahead(&self) -> impl Iterator<Item = &[u8]> {
        self.ahead.iter().map(Vec::as_slice)
    }

    /// Enough lines to tell a file's format and columns by. They are still to be read, and invalid
    /// bytes in them are reported then.
    pub(crate) fn sample(&mut self) -> Result<Vec<String>> {
        self.read_ahead(1000)?;
        Ok(self.ahead().map(|line| String::from_utf8_lossy(line).into()).collect())
    }

    fn read_row(&mut self) -> Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        match self.read(&mut line, MAX_ROW_BYTES)? {
            End::Line => Ok(Some(line)),
            End::File => Ok(None),
            End::Limit => {
                let cause = format!("a row is longer than {} MiB", MAX_ROW_BYTES >> 20);
                Err(self
                    .error(self.number, cause)
                    .help("save such documents as plain text, and a JSON array as JSON Lines"))
            }
        }
    }

    /// Checks bytes that were read from line `number`.
    pub(crate) fn text<'a>(&self, bytes: &'a [u8], number: u64) -> Result<&'a str> {
        let cause = match std::str::from_utf8(bytes) {
            Ok(_) if memchr::memchr(0, bytes).is_some() => {
                "a NUL byte, as in a binary file or in UTF-16 without a byte order mark".into()
            }
            // The decoder marks what it could not convert with U+FFFD.
            Ok(text) if self.encoding != UTF_8 && text.contains('\u{fffd}') => {
                format!("bytes that are not valid {}", self.encoding.name())
            }
            Ok(text) => return Ok(text),
            Err(error) => {
                format!("the byte 0x{:02X} is not valid UTF-8", bytes[error.valid_up_to()])
            }
        };
        Err(self.error(number, cause).help(
            "name the file's encoding, as in --encoding windows-1252 or utf-16le, or drop such \
             lines with --skip-invalid",
        ))
    }

    pub(crate) fn error(&self, number: u64, cause: impl std::fmt::Display) -> Error {
        Error::at(&self.path, cause).line(number)
    }

    pub(crate) fn warn(&self, number: u64, message: &str) {
        toolkit::console::warn(format_args!("{}:{number}: {message}", self.path.display()));
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

pub(crate) fn unreadable(path: &Path, error: io::Error) -> Error {
    if error.raw_os_error().is_some() {
        return toolkit::files::read_error(path, error);
    }
    Error::at(path, format!("cannot be read to its end: {error}"))
        .help("an archive that is truncated or damaged must be fetched again")
}
