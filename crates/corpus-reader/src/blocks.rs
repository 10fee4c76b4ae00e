//! The documents in the form of a split file, cut into blocks where no token changes.

use std::borrow::Cow;
use std::path::PathBuf;

use toolkit::{Error, Result, console};
use unicode_width::UnicodeWidthStr;

use crate::{Batch, Documents, ReadCounts};

/// The most that a block holds, and so the longest run of text without a break between words.
const BLOCK_BYTES: usize = 1 << 20;

/// Up to 1 MiB of documents, each ended by a line feed. A longer document is cut between two
/// words and goes on in the next block.
pub struct Block {
    /// The documents.
    pub text: String,
    /// How much of [`Corpus::bytes`](crate::Corpus::bytes) has been read.
    pub position: u64,
    /// The counts so far; in the last block, for the whole corpus.
    pub counts: ReadCounts,
}

impl Block {
    /// Warns if most documents are lines of one width that stop mid-sentence.
    pub fn warn_if_hard_wrapped(&self) {
        let lines: Vec<&str> = self.text.lines().take(2000).collect();
        // In columns, of which an ideograph takes two.
        let mut widths: Vec<usize> = lines.iter().map(|line| line.width()).collect();
        widths.sort_unstable();
        let margin = widths.get(widths.len() * 95 / 100).copied().unwrap_or(0);
        let wrapped = (lines.iter())
            .filter(|line| line.width() * 5 >= margin * 4 && line.ends_with(char::is_alphabetic));
        if lines.len() >= 20 && (40..=160).contains(&margin) && wrapped.count() * 2 > lines.len() {
            console::warn(format_args!(
                "the text looks hard-wrapped at {margin} columns, and each line is read as a \
                 document, so later positions would never be trained; \
                 use --document paragraph, or shard-writer's --packing concat. Both put a break \
                 between words at each line's end: in a script without spaces, join the lines first"
            ));
        }
    }
}

/// An iterator over the [`Block`]s of a corpus. It ends after its first error.
pub struct Blocks {
    documents: Documents,
    text: String,
    /// How much of `text` has already left in blocks.
    taken: usize,
    /// These three are the last batch's.
    source: PathBuf,
    position: u64,
    counts: ReadCounts,
    done: bool,
}

impl Blocks {
    pub(crate) fn new(documents: Documents) -> Self {
        Self {
            documents,
            text: String::new(),
            taken: 0,
            source: PathBuf::new(),
            position: 0,
            counts: ReadCounts::default(),
            done: false,
        }
    }

    fn has_full_block(&self) -> bool {
        self.text.len() - self.taken > BLOCK_BYTES
    }

    fn add(&mut self, batch: Batch) {
        self.text.drain(..std::mem::take(&mut self.taken));
        for document in batch.documents() {
            push_as_one_line(&mut self.text, document.text);
            if document.is_last {
                self.text.push('\n');
            }
        }
        (self.source, self.position, self.counts) = (batch.source, batch.position, batch.counts);
    }

    fn next_block(&mut self) -> Result<Block> {
        while !self.has_full_block()
            && let Some(batch) = self.documents.next()
        {
            self.add(batch?);
        }
        self.done = !self.has_full_block();
        let rest = &self.text[self.taken..];
        let end = if self.done {
            Some(rest.len())
        } else {
            cut(&rest[..rest.floor_char_boundary(BLOCK_BYTES)])
        };
        let end = end.ok_or_else(|| {
            let cause = format!("over {} MiB without a space or punctuation", BLOCK_BYTES >> 20);
            Error::at(&self.source, cause).help("check that this file is text")
        })?;
        self.taken += end;
        Ok(Block { text: rest[..end].to_owned(), position: self.position, counts: self.counts })
    }
}

impl Iterator for Blocks {
    type Item = Result<Block>;

    fn next(&mut self) -> Option<Self::Item> {
        let block = (!self.done).then(|| self.next_block())?;
        self.done |= block.is_err();
        Some(block)
    }
}

/// Appends a document with spaces for its line breaks, Unicode's included.
fn push_as_one_line(block: &mut String, document: &str) {
    let mut line = Cow::from(document);
    if memchr::memchr(b'\n', document.as_bytes()).is_some() {
        line = line.replace("\n\n", " ").replace('\n', " ").into();
    }
    // These are the last bytes of Unicode's three breaks in UTF-8.
    if memchr::memchr3(0x85, 0xa8, 0xa9, document.as_bytes()).is_some() {
        line = line.replace(['\u{85}', '\u{2028}', '\u{2029}'], " ").into();
    }
    block.push_str(&line);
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
