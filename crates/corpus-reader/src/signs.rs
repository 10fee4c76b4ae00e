//! Notices when what is read as plain text has a structure, and names the flag that reads it.
//! The reading itself never changes on such a guess.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use crate::Reading;
use crate::layouts::{numbered, opening_tag};
use crate::lines::Lines;
use crate::reading::Unit;

/// How many of a file's lines are looked at.
const FIRST_LINES: u64 = 4000;
/// Fewer lines than this may look like anything by chance.
const MIN_LINES: u32 = 5;

/// The kinds of warning that a corpus has had. It may have many like files, and be read twice.
#[derive(Clone, Default)]
pub(crate) struct Warned(Arc<Mutex<BTreeSet<&'static str>>>);

impl Warned {
    pub(crate) fn is_first(&self, kind: &'static str) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(kind)
    }
}

/// What a file's first lines are like.
#[derive(Default)]
pub(crate) struct Signs {
    warned: Warned,
    is_line_a_document: bool,
    /// Set once there is a verdict, and from the start if the format was named.
    is_settled: bool,
    /// Lines with text, and those among them that are of some kind.
    filled: u32,
    numbered: u32,
    tabbed: u32,
    comments: u32,
    /// Runs of lines with text that follow a blank line.
    later_paragraphs: u32,
    after_blank: bool,
}

impl Signs {
    pub(crate) fn new(warned: Warned, reading: &Reading) -> Self {
        Self {
            warned,
            is_line_a_document: reading.document == Unit::Line,
            is_settled: reading.input_format.is_some(),
            ..Self::default()
        }
    }

    /// Takes in the start of the line that `lines` is on.
    pub(crate) fn observe(&mut self, line: &str, lines: &Lines) {
        if self.is_settled {
            return;
        }
        let text = line.trim();
        if text.is_empty() {
            self.after_blank = self.filled > 0;
        } else if let Some(warning) = by_first_line(text).filter(|_| self.filled == 0) {
            return self.warn(warning, lines);
        } else {
            self.filled += 1;
            self.numbered +=
                u32::from(numbered(line).is_some_and(|(_, rest)| !rest.trim_end().contains('\t')));
            self.tabbed += u32::from(text.contains('\t'));
            self.comments += u32::from(text.starts_with("# ") && !text.contains('\t'));
            self.later_paragraphs += u32::from(std::mem::take(&mut self.after_blank));
        }
        if lines.number >= FIRST_LINES {
            self.conclude(lines);
        }
    }

    /// Gives the verdict on the lines so far.
    pub(crate) fn conclude(&mut self, lines: &Lines) {
        if std::mem::replace(&mut self.is_settled, true) || self.filled < MIN_LINES {
            return;
        }
        let Self { filled, numbered, tabbed, comments, later_paragraphs, .. } = *self;
        let warning = if numbered * 10 >= filled * 9 && tabbed == filled {
            "every line starts with a number and a tab, as in the Leipzig corpora, and the numbers \
             are read as text; use --input-format leipzig"
        } else if tabbed + comments == filled && tabbed > comments && later_paragraphs > 0 {
            "this looks like CoNLL, with a word and its tags on each line, and is read as plain \
             text; give the sentences themselves"
        } else if tabbed == filled {
            "every line has a tab, and is read as plain text; for a table, use --input-format tsv \
             with --text-column"
        } else if self.is_line_a_document && later_paragraphs > 1 && filled >= 2 * later_paragraphs
        {
            "blank lines part the lines into groups, yet each line is read as a document; if a \
             group is a document, as with a sentence to a line, use --document paragraph"
        } else {
            return;
        };
        self.warn(warning, lines);
    }

    fn warn(&mut self, warning: &'static str, lines: &Lines) {
        self.is_settled = true;
        if self.warned.is_first(warning) {
            lines.warn(1, warning);
        }
    }
}

fn by_first_line(line: &str) -> Option<&'static str> {
    let starts_with =
        |start: &str| line.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start));
    if opening_tag(line).is_some() {
        Some(
            "this looks like WikiExtractor's output, and its <doc> tags are read as text; use --input-format wikiextractor",
        )
    } else if ["{\"", "{ \"", "[{"].into_iter().any(starts_with) {
        Some(
            "this looks like JSON, and is read as plain text; use --input-format jsonl, or name it .jsonl",
        )
    } else if ["<?xml", "<mediawiki", "<!doctype", "<html", "<text ", "WARC/"]
        .into_iter()
        .any(starts_with)
    {
        Some(
            "this looks like XML, HTML or WARC, and its markup is read as text; extract the text first",
        )
    } else {
        None
    }
}
