//! Text files with a structure of their own, as two common corpora are published.

use toolkit::{Error, Result};

use crate::assembler::{Assembler, DocumentReader};
use crate::counts::Fate;
use crate::lines::Lines;

/// The id in a tag such as `<doc id="12" url="…" title="…">`, if the line is one.
pub(crate) fn opening_tag(line: &str) -> Option<&str> {
    let attributes = line.strip_prefix("<doc ").filter(|rest| rest.ends_with('>'))?;
    Some(attributes.strip_prefix("id=\"").and_then(|id| id.split('"').next()).unwrap_or_default())
}

/// The number and the sentence, if the line is a number, a tab, and text.
pub(crate) fn numbered(line: &str) -> Option<(&str, &str)> {
    let (number, sentence) = line.split_once('\t')?;
    let is_number = !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then_some((number, sentence))
}

/// WikiExtractor's output: a document is what stands between `<doc …>` and `</doc>`.
pub(crate) struct WikiExtractor {
    lines: Lines,
    /// The line of the tag that is open.
    open: Option<u64>,
}

impl WikiExtractor {
    pub(crate) fn new(lines: Lines) -> Self {
        Self { lines, open: None }
    }

    fn malformed(&self, line: u64, cause: &str) -> Error {
        self.lines.error(line, cause).help(
            "check that the file is WikiExtractor's and whole; what its --json writes is \
             --input-format jsonl",
        )
    }

    fn add(&mut self, line: &[u8], assembler: &mut Assembler) -> Result<()> {
        let number = self.lines.number;
        let untrimmed = self.lines.text(line, number)?.trim_start_matches('\u{feff}');
        let line = untrimmed.trim();
        if let Some(id) = opening_tag(line) {
            assembler.end_document();
            assembler.begin(number, Some(id));
            self.open = Some(number);
            assembler.counts.record(Fate::Header);
        } else if line == "</doc>" {
            assembler.end_document();
            self.open = None;
            assembler.counts.record(Fate::Header);
        } else if self.open.is_none() && !line.is_empty() {
            return Err(self.malformed(number, "this text is outside <doc> and </doc>"));
        } else {
            // WikiExtractor escapes these three, so that no text looks like its tags.
            let text = untrimmed.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");
            assembler.push(&text);
            let fate = if assembler.end_line() { Fate::Kept } else { Fate::Blank };
            assembler.counts.record(fate);
        }
        Ok(())
    }
}

impl DocumentReader for WikiExtractor {
    fn read(&mut self, assembler: &mut Assembler) -> Result<bool> {
        let Some(line) = self.lines.row()? else {
            assembler.end_document();
            if let Some(line) = self.open {
                assembler.invalid(self.malformed(line, "the file ends inside this <doc>"))?;
            }
            return Ok(false);
        };
        self.add(&line, assembler).or_else(|error| assembler.invalid(error))?;
        Ok(true)
    }
}

/// The sentence files of the Leipzig Corpora Collection: a number, a tab and a sentence.
pub(crate) struct Leipzig {
    lines: Lines,
    has_sentences: bool,
}

impl Leipzig {
    pub(crate) fn new(lines: Lines) -> Self {
        Self { lines, has_sentences: false }
    }

    fn add(&mut self, line: &[u8], assembler: &mut Assembler) -> Result<()> {
        let place = self.lines.number;
        let line = self.lines.text(line, place)?.trim_start_matches('\u{feff}');
        // A sentence may hold a tab, but in the collection's other files every line has more fields.
        match numbered(line)
            .filter(|(_, rest)| self.has_sentences || !rest.trim_end().contains('\t'))
        {
            Some((id, sentence)) => {
                self.has_sentences = true;
                assembler.row(place, Some(id), false, sentence);
            }
            None if line.trim().is_empty() => assembler.counts.record(Fate::Blank),
            None => {
                return Err(self.lines.error(place, "not a number, a tab and a sentence").help(
                    "of a Leipzig corpus, name the file that ends with -sentences.txt; \
                     --skip-invalid drops such lines",
                ));
            }
        }
        Ok(())
    }
}

impl DocumentReader for Leipzig {
    fn read(&mut self, assembler: &mut Assembler) -> Result<bool> {
        let Some(line) = self.lines.row()? else { return Ok(false) };
        self.add(&line, assembler).or_else(|error| assembler.invalid(error))?;
        Ok(true)
    }
}
