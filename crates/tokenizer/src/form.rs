//! Unicode's normalization forms, from the tables that `tokenizers` uses.

use std::borrow::Cow;

use unicode_normalization_alignments::{
    IsNormalized, UnicodeNormalization, is_nfc_quick, is_nfd_quick, is_nfkc_quick,
};

/// A normalization form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// Composed.
    Nfc,
    /// Decomposed.
    Nfd,
    /// Composed, with ligatures, wide letters and the like made plain.
    Nfkc,
}

impl Form {
    /// Its name in Unicode and in `tokenizer.json`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nfc => "NFC",
            Self::Nfd => "NFD",
            Self::Nfkc => "NFKC",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Nfc, Self::Nfd, Self::Nfkc].into_iter().find(|form| form.name() == name)
    }

    fn surely_holds(self, text: &str) -> bool {
        let check = match self {
            Self::Nfc => is_nfc_quick,
            Self::Nfd => is_nfd_quick,
            Self::Nfkc => is_nfkc_quick,
        };
        text.is_ascii() || matches!(check(text.chars()), IsNormalized::Yes)
    }

    /// `text` in this form.
    pub fn apply(self, text: &str) -> Cow<'_, str> {
        if self.surely_holds(text) {
            return text.into();
        }
        let mut normalized = String::with_capacity(text.len());
        // Most words are in the form already, and nothing composes across a space.
        for word in text.split_inclusive([' ', '\n']) {
            match self {
                _ if self.surely_holds(word) => normalized.push_str(word),
                Self::Nfc => normalized.extend(word.nfc().map(|(c, _)| c)),
                Self::Nfd => normalized.extend(word.nfd().map(|(c, _)| c)),
                Self::Nfkc => normalized.extend(word.nfkc().map(|(c, _)| c)),
            }
        }
        normalized.into()
    }
}
