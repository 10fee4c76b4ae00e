//! Assembles records into the one-document-a-line stream, and cuts that into blocks.

use toolkit::Result;

use crate::ReadCounts;
use crate::counts::Fate;

/// The most that a block holds, and so the longest run of text without a break between words.
pub(crate) const BLOCK_BYTES: usize = 1 << 20;

/// A file being read.
pub(crate) trait Records: Send {
    /// Adds a record, or part of a long one. Returns false at the end of the file.
    fn read(&mut self, documents: &mut Documents) -> Result<bool>;
}

#[derive(Default)]
pub(crate) struct Documents {
    text: String,
    /// How much of `text` has already left in blocks.
    taken: usize,
    /// Whether the current document, and the current line of it, have text yet.
    in_document: bool,
    in_line: bool,
    pub(crate) counts: ReadCounts,
    pub(crate) skip_invalid: bool,
}

/// A byte order mark inside a file is left over from joining files.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

impl Documents {
    /// Adds to the current line. Unicode's other line breaks become spaces.
    pub(crate) fn push(&mut self, mut piece: &str) {
        if !self.in_line {
            piece = piece.trim_start_matches(is_blank);
            if piece.is_empty() {
                return;
            }
            if self.in_document {
                self.text.push(' ');
            }
            (self.in_document, self.in_line) = (true, true);
        }
        // These are the last bytes of the three breaks in UTF-8.
        match memchr::memchr3(0x85, 0xa8, 0xa9, piece.as_bytes()) {
            None => self.text.push_str(piece),
            Some(_) => self.text.push_str(&piece.replace(['\u{85}', '\u{2028}', '\u{2029}'], " ")),
        }
    }

    /// Ends the line, and says whether it had any text.
    pub(crate) fn end_line(&mut self) -> bool {
        if self.in_line {
            let kept = self.text[self.taken..].trim_end_matches(is_blank).len();
            self.text.truncate(self.taken + kept);
        }
        std::mem::take(&mut self.in_line)
    }

    pub(crate) fn end_document(&mut self) {
        if std::mem::take(&mut self.in_document) {
            self.text.push('\n');
            self.counts.documents += 1;
        }
    }

    /// Adds a row's text as one document. Line breaks and NULs in it become spaces.
    pub(crate) fn row(&mut self, text: &str) {
        for line in text.split(['\n', '\r', '\0']) {
            self.push(line);
            self.end_line();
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

    pub(crate) fn has_full_block(&self) -> bool {
        self.text.len() - self.taken > BLOCK_BYTES
    }

    /// A full block, or all that is left. `None` if a block has no place to cut.
    pub(crate) fn take_block(&mut self) -> Option<String> {
        let rest = &self.text[self.taken..];
        let end = match self.has_full_block() {
            true => cut(&rest[..rest.floor_char_boundary(BLOCK_BYTES)])?,
            false => rest.len(),
        };
        let block = rest[..end].to_owned();
        self.taken += end;
        if !self.has_full_block() {
            self.text.drain(..std::mem::take(&mut self.taken));
        }
        Some(block)
    }
}

/// The last place where a cut changes no token: after a document, before a space, or next to a
/// character that BERT always splits off.
fn cut(text: &str) -> Option<usize> {
    let stands_alone = |c: char| {
        c.is_ascii_punctuation() || matches!(c, '\u{4e00}'..='\u{9fff}' | '、' | '。' | '།' | '។')
    };
    let before_space = || text.rfind(char::is_whitespace).map(|at| text[..at].trim_end().len());
    let after_line = text.rfind('\n').map(|at| at + 1);
    let inside = |at: &usize| *at > 0;
    after_line
        .or_else(|| before_space().filter(inside))
        .or_else(|| text.rfind(stands_alone).filter(inside))
        .or_else(|| text.rfind(' ').filter(inside))
}
