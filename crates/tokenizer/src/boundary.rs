//! Where words start, in each kind of tokenizer.

use unicode_categories::UnicodeCategories;
use unicode_script::{Script, UnicodeScript};

use crate::{PREFIX, Tokenizer};

/// How a tokenizer spells its tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// `##` marks the pieces that continue a word, as in BERT.
    WordPiece,
    /// A character stands for a byte, and `Ġ` for a space, as in RoBERTa and ModernBERT.
    ByteLevel,
    /// `▁` stands for a space, as in XLM-R.
    SentencePiece,
    /// Nothing in a token tells where a word starts.
    Other,
}

/// How a token stands to the one before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Boundary {
    /// It starts a word.
    Starts,
    /// It continues the word before it, if there is one.
    Continues,
    /// It is punctuation, which no later token continues.
    Alone,
}

impl Tokenizer {
    /// Where the token with this id stands in a word.
    pub fn boundary(&self, id: u32) -> Boundary {
        let token = self.token(id);
        match self.kind {
            Kind::WordPiece if token.starts_with(PREFIX) => Boundary::Continues,
            Kind::WordPiece | Kind::Other => Boundary::Starts,
            Kind::ByteLevel => of_bytes(token),
            Kind::SentencePiece => of_characters(token),
        }
    }
}

fn of_bytes(token: &str) -> Boundary {
    let after_space = token.strip_prefix('Ġ');
    match after_space.unwrap_or(token).chars().next() {
        // These stand for ASCII's control characters and its space.
        Some('\u{100}'..='\u{121}') => Boundary::Alone,
        Some(c) if c.is_ascii() && !c.is_ascii_alphanumeric() => Boundary::Alone,
        // These bytes lead typographic marks, kana, ideographs and emoji, which have no spaces.
        Some('\u{e2}'..='\u{e9}' | '\u{ef}' | '\u{f0}') => Boundary::Starts,
        _ if after_space.is_some() => Boundary::Starts,
        _ => Boundary::Continues,
    }
}

fn of_characters(token: &str) -> Boundary {
    let after_space = token.strip_prefix('▁');
    let has_no_spaces =
        |c: char| matches!(c.script(), Script::Han | Script::Hiragana | Script::Katakana);
    match after_space.unwrap_or(token).chars().next() {
        Some(c) if c.is_punctuation() || c.is_symbol() => Boundary::Alone,
        Some(c) if after_space.is_none() && !has_no_spaces(c) => Boundary::Continues,
        _ => Boundary::Starts,
    }
}
