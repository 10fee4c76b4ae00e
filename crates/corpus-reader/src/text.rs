//! Plain text: a document is a line, a paragraph or the file.

use toolkit::Result;

use crate::assembler::{Assembler, DocumentReader};
use crate::counts::Fate;
use crate::documents::BATCH_BYTES;
use crate::lines::{End, Lines};
use crate::reading::Unit;
use crate::signs::Signs;

pub(crate) struct Text {
    lines: Lines,
    unit: Unit,
    signs: Signs,
    /// Between reads, the unfinished last word of a piece of a long line.
    piece: Vec<u8>,
    /// Whether the current line comes in several pieces.
    is_long: bool,
}

impl Text {
    pub(crate) fn new(lines: Lines, unit: Unit, signs: Signs) -> Self {
        Self { lines, unit, signs, piece: Vec::new(), is_long: false }
    }
}

impl DocumentReader for Text {
    fn read(&mut self, assembler: &mut Assembler) -> Result<bool> {
        let end = self.lines.read(&mut self.piece, BATCH_BYTES)?;
        let length = match end {
            End::File => {
                self.signs.conclude(&self.lines);
                assembler.end_document();
                return Ok(false);
            }
            End::Line => self.piece.len(),
            End::Limit => whole_words(&self.piece),
        };
        let (piece, number) = (&self.piece[..length], self.lines.number);
        let text = self.lines.text(piece, number);
        if !self.is_long {
            assembler.begin(number, None);
            if let Ok(text) = text {
                self.signs.observe(text, &self.lines);
            }
        }
        self.is_long |= end == End::Limit;
        let valid = text.is_ok();
        let mut add = |text: Result<&str>| {
            text.map(|text| assembler.push(text)).or_else(|error| assembler.invalid(error))
        };
        if !valid && self.is_long {
            // Such a line may be the whole corpus, so only the malformed words are dropped.
            piece
                .chunk_by(|_, next| *next != b' ')
                .try_for_each(|word| add(self.lines.text(word, number)))?
        } else {
            add(text)?
        }
        self.piece.drain(..length);
        if end == End::Line {
            self.is_long = false;
            let has_text = assembler.end_line();
            if has_text || valid {
                assembler.counts.record(if has_text { Fate::Kept } else { Fate::Blank });
            }
            if self.unit == Unit::Line || (self.unit == Unit::Paragraph && valid && !has_text) {
                assembler.end_document();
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
