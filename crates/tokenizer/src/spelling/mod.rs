//! Faults that split one word's statistics over several spellings, or join two words into one.
//! `vocab-train` and `vocab-check` report them alike.

mod twins;

use unicode_script::{Script, UnicodeScript};

pub use self::twins::{Twins, are_alike};
use crate::Form;

/// The zero-width non-joiner and joiner, and Mongolian's vowel separator.
pub const JOINERS: [char; 3] = ['\u{200c}', '\u{200d}', '\u{180e}'];

/// Whether so many of a corpus's `words` are worth a warning.
pub fn is_common(affected: u64, words: u64) -> bool {
    affected > 0 && affected * 1000 >= words
}

/// Whether `word` has a joiner that is part of its spelling. In emoji and in European scripts a
/// joiner only steers how the text is drawn.
pub fn spells_with_joiner(word: &str) -> bool {
    use Script::{Common, Cyrillic, Greek, Inherited, Latin, Unknown};
    word.match_indices(JOINERS).any(|(at, _)| {
        let mut scripts = word[..at].chars().rev().map(|c| c.script());
        let script = scripts.find(|&script| script != Inherited);
        script.is_some_and(|script| !matches!(script, Common | Cyrillic | Greek | Latin | Unknown))
    })
}

/// `word` in `form`, if that is another spelling.
pub fn respelled(word: &str, form: Form) -> Option<String> {
    let respelled = form.apply(word);
    (respelled != word).then(|| respelled.into_owned())
}
