//! Joins a file's records into documents.

use toolkit::Result;

use crate::ReadCounts;
use crate::counts::Fate;
use crate::documents::{BATCH_BYTES, Entry};

/// A file of a corpus that is being read.
pub(crate) trait DocumentReader: Send {
    /// Adds a record, or part of a long one. Returns false at the end of the file.
    fn read(&mut self, assembler: &mut Assembler) -> Result<bool>;
}

/// What becomes of the white space in a document.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum WhiteSpace {
    /// Lines are trimmed, and blank lines between them count as one.
    #[default]
    Trimmed,
    /// A row's text stays as it is. So do the lines of plain text, which line feeds join.
    Verbatim,
}

#[derive(Default)]
pub(crate) struct Assembler {
    /// The finished documents end to end, and then the current one.
    text: String,
    finished: Vec<Entry>,
    /// The current document, whose end is not yet known.
    current: Entry,
    /// Whether the current document, and the current line of it, have text yet.
    in_document: bool,
    in_line: bool,
    after_blank_line: bool,
    white_space: WhiteSpace,
    /// Verbatim white space that joins the document only if more text follows.
    pending: String,
    pub(crate) counts: ReadCounts,
    skip_invalid: bool,
}

/// A byte order mark inside a file is left over from joining files.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

impl Assembler {
    pub(crate) fn new(skip_invalid: bool, white_space: WhiteSpace) -> Self {
        Self { skip_invalid, white_space, ..Self::default() }
    }

    /// Says where the next document is. It does nothing once a document has text.
    pub(crate) fn begin(&mut self, place: u64, id: Option<&str>) {
        if !self.in_document {
            let id = id.map(str::trim).filter(|id| !id.is_empty()).map(Box::from);
            self.current = Entry { place, id, is_first: true, ..Entry::default() };
        }
    }

    /// Adds to the current line.
    pub(crate) fn push(&mut self, mut piece: &str) {
        if !self.in_line {
            let indentation;
            (indentation, piece) =
                piece.split_at(piece.len() - piece.trim_start_matches(is_blank).len());
            self.hold_back(indentation);
            if piece.is_empty() {
                return;
            }
            if self.white_space == WhiteSpace::Verbatim {
                self.text.extend(self.pending.drain(..));
            } else if self.in_document {
                self.text.push_str(if self.after_blank_line { "\n\n" } else { "\n" });
            }
            (self.in_document, self.in_line) = (true, true);
        }
        self.text.push_str(piece);
    }

    /// A run of white space is cut at the size of a batch, so that memory stays bounded.
    fn hold_back(&mut self, blanks: &str) {
        if self.white_space == WhiteSpace::Verbatim && self.pending.len() < BATCH_BYTES {
            self.pending.push_str(blanks);
        }
    }

    /// Ends the line, and says whether it had any text.
    pub(crate) fn end_line(&mut self) -> bool {
        if self.in_line && self.white_space == WhiteSpace::Trimmed {
            self.text.truncate(self.text.trim_end_matches(is_blank).len());
        }
        if self.in_document {
            self.hold_back("\n");
        } else {
            self.pending.clear();
        }
        self.after_blank_line = !self.in_line;
        std::mem::take(&mut self.in_line)
    }

    pub(crate) fn end_document(&mut self) {
        self.pending.clear();
        if std::mem::take(&mut self.in_document) {
            let current = std::mem::take(&mut self.current);
            self.finished.push(Entry { end: self.text.len(), is_last: true, ..current });
            self.counts.documents += 1;
        }
    }

    /// Adds a row's text as one document. Where lines are trimmed, a NUL ends one.
    pub(crate) fn row(&mut self, place: u64, id: Option<&str>, is_id_number: bool, text: &str) {
        self.begin(place, id);
        self.current.is_id_number = is_id_number;
        if self.white_space == WhiteSpace::Trimmed {
            let mut start = 0;
            let breaks = memchr::memchr3_iter(b'\n', b'\r', 0, text.as_bytes());
            // CRLF is one break, and its CR is trimmed with the line.
            let breaks = breaks.filter(|&at| !text[at..].starts_with("\r\n"));
            for end in breaks.chain([text.len()]) {
                self.push(&text[start..end]);
                self.end_line();
                start = end + 1;
            }
        } else if text.contains(|c| !is_blank(c) && c != '\0') {
            self.text.push_str(text);
            self.in_document = true;
        }
        self.counts.record(if self.in_document { Fate::Kept } else { Fate::WithoutText });
        self.end_document();
    }

    /// Passes on the error for a malformed record, or counts it under `--skip-invalid`.
    pub(crate) fn invalid(&mut self, error: toolkit::Error) -> Result<()> {
        if !self.skip_invalid {
            return Err(error);
        }
        self.counts.record(Fate::Invalid);
        Ok(())
    }

    pub(crate) fn is_full(&self) -> bool {
        self.text.len() + self.finished.len() > BATCH_BYTES
    }

    /// The finished documents, and as much of the current one as can no longer change.
    pub(crate) fn take(&mut self) -> (String, Vec<Entry>) {
        let mut settled = self.text.len();
        if self.in_document {
            // Spaces wait for what follows them, since at the end of the line they are dropped.
            let trimmed = self.text.trim_end_matches(is_blank).len();
            if self.white_space == WhiteSpace::Trimmed && settled - trimmed < BATCH_BYTES {
                settled = trimmed;
            }
            self.finished.push(Entry { end: settled, ..self.current.clone() });
            self.current.is_first = false;
        }
        let rest = self.text.split_off(settled);
        (std::mem::replace(&mut self.text, rest), std::mem::take(&mut self.finished))
    }
}
