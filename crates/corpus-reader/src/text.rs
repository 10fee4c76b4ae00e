//! Plain text: a document is a line, a paragraph or the file.

use toolkit::Result;

use crate::counts::Fate;
use crate::documents::{BLOCK_BYTES, Documents, Records};
use crate::lines::{End, Lines};
use crate::reading::Unit;

pub(crate) struct Text {
    lines: Lines,
    unit: Unit,
    /// Between reads, the unfinished last word of a piece of a long line.
    piece: Vec<u8>,
    /// Whether the current line comes in several pieces.
    is_long: bool,
}

impl Text {
    pub(crate) fn new(lines: Lines, unit: Unit) -> Self {
        Self { lines, unit, piece: Vec::new(), is_long: false }
    }
}

impl Records for Text {
    fn read(&mut self, documents: &mut Documents) -> Result<bool> {
        let end = self.lines.read(&mut self.piece, BLOCK_BYTES)?;
        let length = match end {
            End::File => {
                documents.end_document();
                return Ok(false);
            }
            End::Line => self.piece.len(),
            End::Limit => whole_words(&self.piece),
        };
        let (piece, number) = (&self.piece[..length], self.lines.number);
        if number == 1 && !self.is_long && piece.starts_with(b"{\"") {
            self.lines.warn(1, "this looks like JSON, and is read as plain text; name it .jsonl");
        }
        self.is_long |= end == End::Limit;
        let text = self.lines.text(piece, number);
        let valid = text.is_ok();
        let mut add = |text: Result<&str>| {
            text.map(|text| documents.push(text)).or_else(|error| documents.invalid(error))
        };
        match !valid && self.is_long {
            // Such a line may be the whole corpus, so only the malformed words are dropped.
            true => piece
                .chunk_by(|_, next| *next != b' ')
                .try_for_each(|word| add(self.lines.text(word, number)))?,
            false => add(text)?,
        }
        self.piece.drain(..length);
        if end == End::Line {
            self.is_long = false;
            let has_text = documents.end_line();
            if has_text || valid {
                documents.counts.record(if has_text { Fate::Kept } else { Fate::Blank });
            }
            if self.unit == Unit::Line || (self.unit == Unit::Paragraph && valid && !has_text) {
                documents.end_document();
            }
        }
        Ok(true)
    }
}

/// The length up to the last space, or else up to the last character, which may be incomplete.
fn whole_words(piece: &[u8]) -> usize {
    let starts_character = |byte: &u8| byte & 0xc0 != 0x80;
    let space = memchr::memrchr(b' ', piece).filter(|&at| at > 0);
    space.or(piece.iter().rposition(starts_character).filter(|&at| at > 0)).unwrap_or(piece.len())
}
