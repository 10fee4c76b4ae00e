//! Rules for what is not prose in any script. They count characters and words, and know no language.

use encoding_rs::WINDOWS_1252;
use minhash::{Class, Words};

use crate::shape;
use crate::steps::Reason;

/// The shares are of the characters that are not spaces.
const MOST_SYMBOLS: f64 = 0.5;
const FEWEST_LETTERS: f64 = 0.25;
/// So many symbols and digits are not counted, since a short reply such as `“No!”` is mostly those.
const FREE_NON_LETTERS: usize = 6;
const MOST_GARBLED: f64 = 0.03;
/// One or two garbled characters may be right after all, as in `Ã…`.
const FEWEST_GARBLED: usize = 3;
/// What follows an accented letter in good text, although Windows-1252 has it where UTF-8 has the
/// later bytes of a character.
const AFTER_LETTERS: &str = "“”‘’«»‹›…–—\u{a0}\u{ad}šžœŠŽŒ®™°¹²³†‡·•´";
/// A text that is said twice stays, since a page may have a summary. One said three times goes.
const MOST_REPEATED: f64 = 0.6;
/// Fewer characters or runs of words than this may repeat for emphasis.
const FEWEST_REPEATS: usize = 20;
const RUN_WORDS: usize = 10;
/// Only this many runs are remembered, so that a book is not judged by its favourite phrases.
const MOST_REMEMBERED: usize = 1 << 13;

#[derive(Default)]
struct Census {
    visible: usize,
    letters: usize,
    symbols: usize,
    /// Characters that equal the last but one, as in `aaaa` and `hahaha`.
    echoes: usize,
    /// Places where UTF-8 may have been read as a Western code page.
    suspects: usize,
    replacements: usize,
}

impl Census {
    fn of(text: &str) -> Self {
        let class_of = Class::lookup();
        let mut census = Self::default();
        let (mut last_but_one, mut last) = (' ', ' ');
        for c in text.chars() {
            let class = class_of(c);
            census.visible += usize::from(class != Class::Space);
            census.letters += usize::from(class.is_alphabetic());
            census.symbols += usize::from(class == Class::Symbol);
            census.echoes += usize::from((c == last_but_one) & (class != Class::Space));
            if !c.is_ascii() {
                census.suspects += usize::from(('\u{c2}'..='\u{f4}').contains(&last));
                census.replacements += usize::from(c == char::REPLACEMENT_CHARACTER);
            }
            (last_but_one, last) = (last, c);
        }
        census
    }

    fn share(&self, characters: usize) -> f64 {
        characters as f64 / self.visible.max(1) as f64
    }

    fn is_mostly_symbols(&self) -> bool {
        let free = (self.visible - self.letters).min(FREE_NON_LETTERS);
        let counted = (self.visible - free) as f64;
        self.letters == 0
            || self.symbols.saturating_sub(free) as f64 > MOST_SYMBOLS * counted
            || (self.letters as f64) < FEWEST_LETTERS * counted
    }

    fn is_garbled_by(&self, places: usize, characters: usize) -> bool {
        places >= FEWEST_GARBLED && self.share(characters) >= MOST_GARBLED
    }
}

pub(crate) fn fault(text: &str, words: &Words) -> Option<Reason> {
    let census = Census::of(text);
    if is_mojibake(text, &census) {
        return Some(Reason::Mojibake);
    }
    let fault = if census.is_mostly_symbols() {
        Some(Reason::Symbols)
    } else if is_mostly(census.echoes, census.visible) || repeats_its_words(words.hashes()) {
        Some(Reason::Repetition)
    } else {
        None
    };
    // Source code is rightly full of symbols and repetition.
    fault.filter(|_| !shape::is_code(text))
}

fn is_mostly(repeats: usize, all: usize) -> bool {
    repeats >= FEWEST_REPEATS && repeats as f64 > MOST_REPEATED * all as f64
}

/// Mojibake is text whose bytes in a Western code page are valid UTF-8 as well.
fn is_mojibake(text: &str, census: &Census) -> bool {
    let (mut places, mut characters) = (census.replacements, census.replacements);
    if census.suspects >= FEWEST_GARBLED {
        let (bytes, ..) = WINDOWS_1252.encode(text);
        for chunk in bytes.utf8_chunks() {
            let mut before = ' ';
            let mut decoded = chunk.valid().chars().peekable();
            while let Some(original) = decoded.next() {
                let after = decoded.peek().copied().unwrap_or(' ');
                if !original.is_ascii() && !is_coincidence(before, original, after) {
                    places += 1;
                    characters += original.len_utf8();
                }
                before = original;
            }
        }
    }
    census.is_garbled_by(places, characters)
}

/// Whether the characters that would decode as `original` read well as they stand, as do `ß“`, `é »`
/// and Czech `ÍŠ`. Real mojibake comes in runs, starts with `Â` or `Ã`, or has a capital inside a word.
fn is_coincidence(before: char, original: char, after: char) -> bool {
    if !before.is_ascii() || !after.is_ascii() {
        return false;
    }
    let mut buffer = [0; 4];
    let bytes = original.encode_utf8(&mut buffer).as_bytes();
    let (written, _) = WINDOWS_1252.decode_without_bom_handling(bytes);
    let mut written = written.chars();
    let is_odd = |c: char| matches!(c, 'Â' | 'Ã') || (c.is_uppercase() && before.is_lowercase());
    !written.next().is_some_and(is_odd) && written.all(|c| AFTER_LETTERS.contains(c))
}

fn repeats_its_words(words: &[u64]) -> bool {
    if words.len() < RUN_WORDS + FEWEST_REPEATS {
        return false;
    }
    let slots = (4 * words.len()).next_power_of_two().min(MOST_REMEMBERED);
    let mut remembered = vec![0_u32; slots];
    let mut repeats = 0;
    for run in words.windows(RUN_WORDS) {
        let hash = run.iter().fold(0, |hash: u64, word| hash.rotate_left(13).wrapping_add(*word));
        let (slot, mark) = ((hash >> 32) as usize & (slots - 1), hash as u32);
        repeats += usize::from(std::mem::replace(&mut remembered[slot], mark) == mark);
    }
    is_mostly(repeats, words.len() + 1 - RUN_WORDS)
}
