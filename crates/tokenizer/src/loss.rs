//! The characters of a text that its tokens no longer hold.

use toolkit::console::percent;

use crate::MAX_WORD_CHARS;

/// Characters that became the unknown token. One such token may stand for a whole sentence, so a
/// share of the tokens says little.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Loss {
    /// In words that the vocabulary cannot spell.
    pub unknown: u64,
    /// In words of over [`MAX_WORD_CHARS`] characters.
    pub overlong: u64,
}

impl Loss {
    /// Counts a word that became the unknown token.
    pub fn add_word(&mut self, word: &str) {
        match word.chars().count() {
            length if length > MAX_WORD_CHARS => self.overlong += length as u64,
            length => self.unknown += length as u64,
        }
    }

    /// For whatever reason.
    pub fn total(self) -> u64 {
        self.unknown + self.overlong
    }

    /// The share of a text of so many `characters` that is lost, and why, in words.
    pub fn describe(self, characters: u64) -> String {
        let overlong = format!("in words over the limit of {MAX_WORD_CHARS} characters");
        let parts = [
            (self.overlong, &*overlong),
            (self.unknown, "in words that the vocabulary cannot spell"),
        ];
        let parts = parts.into_iter().filter(|(lost, _)| *lost > 0).map(|(lost, why)| {
            format!(
                "{:.2}% of the characters become the unknown token {why}",
                percent(lost, characters.max(lost))
            )
        });
        Vec::from_iter(parts).join(", and ")
    }
}

impl std::ops::AddAssign for Loss {
    fn add_assign(&mut self, other: Self) {
        self.unknown += other.unknown;
        self.overlong += other.overlong;
    }
}
