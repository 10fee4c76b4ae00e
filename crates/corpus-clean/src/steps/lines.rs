//! Boilerplate: lines outside a document's body that many documents repeat, such as menus and notices
//! about cookies.
//!
//! The first pass lists each document's lines. Sorting that list by line shows the repeated ones,
//! and sorting those by document brings them into the order of the second pass.

use std::ops::Range;

use hashbrown::HashMap;
use toolkit::Result;
use xxhash_rust::xxh3::xxh3_64;

use crate::batch::Document;
use crate::counts::Counts;
use crate::disk::{Sorted, Sorter};
use crate::shape::{self, runs_on};
use crate::steps::{Reason, Step, body};

/// If this share of what is new in a document is lines that later ones repeat, it is the original of
/// many copies, and those lines are its content.
const ORIGINAL_SHARE: f64 = 0.8;
/// A date, a byline and a title together are no longer than this.
const LONGEST_STAMP: usize = 200;
/// A copied text is this many times as long as its stamp. A shorter one is taken for a footer.
const COPIED_PER_STAMP: usize = 4;

fn hash(line: &str) -> u64 {
    xxh3_64(line.trim().as_bytes())
}

/// The hashes of a text's distinct lines. A text of one line has none: it is a sentence or a whole
/// page, and its copies are duplicates.
pub(crate) fn hashes(text: &str) -> Vec<u64> {
    if !text.trim().contains('\n') {
        return Vec::new();
    }
    let mut hashes = Vec::from_iter(shape::lines(text).map(|line| hash(line.text)));
    hashes.sort_unstable();
    hashes.dedup();
    hashes
}

/// For each document, its lines that are repeated.
pub(crate) struct Repeats(Sorted);

/// One document's repeated lines by their hashes, and for each whether no earlier document has it.
pub(crate) type Repeated = HashMap<u64, bool>;

impl Repeats {
    /// `lines` has pairs of a line's hash and a document's number.
    pub(crate) fn find(mut lines: Sorted, least: usize, mut repeats: Sorter) -> Result<Self> {
        let mut holders = Vec::new();
        while let Some(line) = lines.key() {
            holders.clear();
            while holders.len() < least
                && let Some(document) = lines.value_of(line)?
            {
                holders.push(document);
            }
            if holders.len() < least {
                continue;
            }
            for &document in &holders {
                repeats.push(Self::key(document, document == holders[0]), line)?;
            }
            while let Some(document) = lines.value_of(line)? {
                repeats.push(Self::key(document, false), line)?;
            }
        }
        Ok(Self(repeats.finish()?))
    }

    /// Sorts by document, and carries in its lowest bit whether the line occurs there first.
    fn key(document: u64, is_first: bool) -> u64 {
        2 * document + u64::from(is_first)
    }

    /// Documents must be asked for in order.
    pub(crate) fn of(&mut self, documents: Range<u64>) -> Result<Vec<Repeated>> {
        let of_one = |document| {
            let mut repeated = Repeated::new();
            for is_first in [false, true] {
                while let Some(line) = self.0.value_of(Self::key(document, is_first))? {
                    repeated.insert(line, is_first);
                }
            }
            Ok(repeated)
        };
        documents.map(of_one).collect()
    }
}

/// A document that has no other lines is removed with its text, so that it may still find a twin.
pub(crate) fn apply(
    document: &mut Document,
    repeated: &Repeated,
    cuts_anywhere: bool,
    counts: &mut Counts,
) {
    if repeated.is_empty() {
        return;
    }
    let text = &document.text;
    let novelty = Novelty::of(text, repeated);
    let is_original = novelty.is_original();
    let is_copy = novelty.is_stamped_copy();
    let is_repeated = |line: &str| {
        repeated.get(&hash(line)).is_some_and(|&is_first| !(is_first && is_original))
            // A copy keeps its article, so that `duplicates` removes it whole.
            && !(is_copy && shape::is_prose(line))
    };
    let body = if cuts_anywhere { Vec::new() } else { body::find(text, is_repeated) };
    if body.first().is_some_and(|section| section.len() == text.len()) {
        return;
    }
    let is_in_body = |at: usize| {
        let section = body.get(body.partition_point(|section| section.end <= at));
        section.is_some_and(|section| section.contains(&at))
    };
    let (kept, longest_removed) =
        without(text, |line| !is_in_body(line.start) && is_repeated(line.text));
    if kept.is_empty() {
        document.remove(Reason::Boilerplate);
    } else if !longest_removed.is_empty() {
        let taken = counts.step(Step::Lines);
        taken.change(text, &kept);
        taken.offer_example(|| longest_removed);
        document.text = kept;
    }
}

/// How much of a document is new, in bytes.
#[derive(Default)]
struct Novelty {
    /// Lines that are not repeated.
    unique: usize,
    /// Whether a line that is not repeated is a sentence without a digit, and so no date.
    has_unique_sentence: bool,
    /// Repeated lines that no earlier document has.
    first_here: usize,
    /// Repeated lines of running text.
    repeated_prose: usize,
}

impl Novelty {
    fn of(text: &str, repeated: &Repeated) -> Self {
        let mut novelty = Self::default();
        for line in shape::lines(text).map(|line| line.text) {
            if let Some(&is_first) = repeated.get(&hash(line)) {
                novelty.first_here += if is_first { line.len() } else { 0 };
                // Only a document with little of its own can be a copy.
                if novelty.unique <= LONGEST_STAMP && shape::is_prose(line) {
                    novelty.repeated_prose += line.len();
                }
            } else {
                novelty.unique += line.len();
                novelty.has_unique_sentence = novelty.has_unique_sentence
                    || (shape::ends_sentence(line) && !line.contains(char::is_numeric));
            }
        }
        novelty
    }

    /// A menu that an earlier page had says nothing about the article beside it, and is not counted.
    fn is_original(&self) -> bool {
        self.first_here as f64 >= ORIGINAL_SHARE * (self.first_here + self.unique) as f64
    }

    /// Whether the document is a much-copied text to which it adds only a date, a byline or a title.
    fn is_stamped_copy(&self) -> bool {
        (1..=LONGEST_STAMP).contains(&self.unique)
            && !self.has_unique_sentence
            && self.repeated_prose > COPIED_PER_STAMP * self.unique
    }
}

/// The text without its boilerplate, and the longest line that went. A line stays if it is part of a
/// sentence that stays. Kept lines have their indentation, and the blank lines above them.
fn without(text: &str, is_boilerplate: impl Fn(&shape::Line) -> bool) -> (String, &str) {
    let mut kept = String::with_capacity(text.len());
    let mut longest_removed = "";
    let mut kept_before = None;
    let mut previous_end = 0;
    let mut lines = shape::lines(text).peekable();
    while let Some(line) = lines.next() {
        let stays = !is_boilerplate(&line)
            || kept_before.is_some_and(|before| runs_on(&before, &line))
            || lines.peek().is_some_and(|next| runs_on(&line, next) && !is_boilerplate(next));
        if stays {
            kept.push_str(&text[if kept.is_empty() { line.start } else { previous_end }..line.end]);
        } else if line.text.len() > longest_removed.len() {
            longest_removed = line.text;
        }
        (kept_before, previous_end) = (stays.then_some(line), line.end);
    }
    (kept, longest_removed)
}
