//! A text as a list of hashed words, without its letter case and punctuation.
//!
//! Where a script has no spaces, each letter with its marks stands for a word. A short text also
//! keeps its signs, such as those of `C++` and `-5`, since they may be all that tells it from another.

use std::borrow::Cow;
use std::sync::LazyLock;

use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup, LineBreak};

/// The weight of a word between spaces. An ideograph has two thirds of it, and a letter of Thai a third.
pub const WORD_WEIGHT: usize = 3;

/// From this many words on, a text is still a near copy after a change to any one word. Its signs
/// would then only hide copies that differ in their markup.
const LONG_TEXT_WORDS: usize = 50;

/// What a character does in a word.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Class {
    /// A letter of a script with spaces, unless it is a capital.
    Letter,
    /// A letter that has a lowercase form.
    Capital,
    /// A character of a number.
    Digit,
    /// An accent or a vowel sign, which belongs to the character before it.
    Mark,
    /// A Chinese character or a kana.
    Ideograph,
    /// A letter of Thai, Lao, Khmer, Burmese or another alphabet without spaces.
    Unspaced,
    /// A joiner or another character that only steers the display.
    Format,
    /// White space.
    Space,
    /// Punctuation, and all the rest.
    Symbol,
}

/// Looking a character up here is several times as fast as asking for two of its properties.
static BASIC_PLANE: LazyLock<Vec<Class>> = LazyLock::new(|| {
    (0..=0xffff)
        .map(|code| char::from_u32(code).map_or(Class::Symbol, Class::by_properties))
        .collect()
});

impl Class {
    /// A function from a character to its class.
    #[inline]
    pub fn lookup() -> impl Fn(char) -> Self + Copy {
        let table: &'static [Self] = &BASIC_PLANE;
        move |c| table.get(c as usize).copied().unwrap_or_else(|| Self::by_properties(c))
    }

    /// Whether it is part of a word that is not a number.
    #[inline]
    pub fn is_alphabetic(self) -> bool {
        matches!(self, Self::Letter | Self::Capital | Self::Mark | Self::Ideograph | Self::Unspaced)
    }

    fn by_properties(c: char) -> Self {
        match CodePointMapData::<GeneralCategory>::new().get(c) {
            GeneralCategory::UppercaseLetter | GeneralCategory::TitlecaseLetter => Self::Capital,
            GeneralCategory::Format => Self::Format,
            category if GeneralCategoryGroup::Mark.contains(category) => Self::Mark,
            category if GeneralCategoryGroup::Number.contains(category) => Self::Digit,
            GeneralCategory::LowercaseLetter => Self::Letter,
            category if GeneralCategoryGroup::Letter.contains(category) => {
                match CodePointMapData::<LineBreak>::new().get(c) {
                    LineBreak::Ideographic | LineBreak::ConditionalJapaneseStarter => {
                        Self::Ideograph
                    }
                    LineBreak::ComplexContext | LineBreak::Aksara => Self::Unspaced,
                    _ => Self::Letter,
                }
            }
            _ if c.is_whitespace() => Self::Space,
            _ => Self::Symbol,
        }
    }
}

/// The words of the text that was read last. Reusing it saves allocations.
#[derive(Clone, Default)]
pub struct Words {
    hashes: Vec<u64>,
    weights: Vec<u8>,
    /// For each of the first words, a hash of the signs before it, or 0. Those at the end of the
    /// text have a place of their own.
    signs: Vec<u64>,
}

/// The word that is being read. Between words its weight is 0.
#[derive(Default)]
struct Word {
    hash: u64,
    weight: u8,
}

impl Word {
    #[inline]
    fn push(&mut self, c: char) {
        self.hash = mix(self.hash, c.into());
    }
}

#[inline]
fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Whether `symbol` changes what a text says, as quotation marks and commas between words do not.
fn is_sign(before: &str, symbol: char, after: &str) -> bool {
    match symbol {
        '#' | '%' | '&' | '*' | '@' | '(' | ')' | '?' | '？' | '؟' | '‰' => true,
        '`' | '´' => false,
        _ if before.ends_with(char::is_numeric) && after.starts_with(char::is_numeric) => true,
        '-' | '–' => {
            before.ends_with(char::is_alphanumeric) != after.starts_with(char::is_alphanumeric)
        }
        _ => GeneralCategoryGroup::Symbol
            .contains(CodePointMapData::<GeneralCategory>::new().get(symbol)),
    }
}

impl Words {
    /// Replaces the words by those of `text`.
    pub fn read(&mut self, text: &str) -> &Self {
        const SPACED: u8 = WORD_WEIGHT as u8;
        self.hashes.clear();
        self.weights.clear();
        self.signs.clear();
        let class_of = Class::lookup();
        let mut word = Word::default();
        for (at, c) in text.char_indices() {
            match class_of(c) {
                class @ (Class::Letter | Class::Capital | Class::Digit) => {
                    if word.weight != SPACED {
                        self.end(&mut word);
                        word.weight = SPACED;
                    }
                    if class == Class::Capital {
                        c.to_lowercase().for_each(|lower| word.push(lower));
                    } else {
                        word.push(c);
                    }
                }
                class @ (Class::Ideograph | Class::Unspaced) => {
                    self.end(&mut word);
                    word.weight = if class == Class::Ideograph { 2 } else { 1 };
                    word.push(c);
                }
                Class::Mark if word.weight > 0 => word.push(c),
                Class::Mark | Class::Format => {}
                Class::Space => self.end(&mut word),
                Class::Symbol => {
                    self.end(&mut word);
                    let index = self.hashes.len();
                    if index < LONG_TEXT_WORDS
                        && is_sign(&text[..at], c, &text[at + c.len_utf8()..])
                    {
                        self.signs.resize(index + 1, 0);
                        self.signs[index] = mix(self.signs[index], c.into());
                    }
                }
            }
        }
        self.end(&mut word);
        if self.hashes.is_empty() {
            // Without this, all texts of nothing but symbols would be equal.
            word.weight = 1;
            text.chars().for_each(|c| word.push(c));
            self.end(&mut word);
        }
        self
    }

    #[inline]
    fn end(&mut self, word: &mut Word) {
        if word.weight > 0 {
            let Word { hash, weight } = std::mem::take(word);
            self.hashes.push(hash);
            self.weights.push(weight);
        }
    }

    /// A hash for each word. There is at least one.
    pub fn hashes(&self) -> &[u64] {
        &self.hashes
    }

    /// The same, but in a short text each includes the signs beside its word.
    pub(crate) fn hashes_with_signs(&self) -> Cow<'_, [u64]> {
        let mut hashes = Cow::from(&self.hashes);
        if hashes.len() < LONG_TEXT_WORDS {
            for (index, &signs) in self.signs.iter().enumerate().filter(|(_, signs)| **signs != 0) {
                let word = index.min(self.hashes.len() - 1);
                // Rotating the last signs tells `-5` from `5-`.
                let signs = if word == index { signs } else { signs.rotate_left(1) };
                hashes.to_mut()[word] = mix(hashes[word], signs);
            }
        }
        hashes
    }

    /// How much each word says, where one between spaces has [`WORD_WEIGHT`].
    pub fn weights(&self) -> &[u8] {
        &self.weights
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_found_with_and_without_spaces() {
        let weights = |text| Words::default().read(text).weights().to_vec();
        assert_eq!(weights("It's 20 past—really!"), [3; 5]);
        assert_eq!(weights("हिन्दी भाषा"), [3, 3]);
        assert_eq!(weights("می\u{200c}روم"), [3]);
        assert_eq!(weights("我用GPU训练"), [2, 2, 3, 2, 2]);
        assert_eq!(weights("ที่นี่"), [1, 1]);
    }

    #[test]
    fn case_and_punctuation_do_not_matter_but_marks_and_digits_do() {
        let hashes = |text| Words::default().read(text).hashes().to_vec();
        assert_eq!(hashes("Ăsta E «ПРОСТО»."), hashes("ăsta e просто"));
        for (one, other) in [("ที่", "ที"), ("in 1987", "in 1978"), ("+++", "---")] {
            assert_ne!(hashes(one), hashes(other));
        }
    }
}
