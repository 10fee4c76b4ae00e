//! How well a teacher knows a text, as far as its tokenizer shows. Its losses would tell more, but an embedding model
//! has none.

use bert_infer::UnknownTokens;
use tokenizer::{Aligned, Tokenizer};

/// English has 1.1 to 1.3 pieces to a word in a tokenizer that was made for it.
const MAX_PIECES_OF_KNOWN_TEXT: f64 = 1.4;
/// With more pieces to a word, a tokenizer is spelling out a language that it was not made for.
const MAX_PIECES_WITHOUT_WARNING: f64 = 1.9;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Familiarity {
    Known,
    Foreign,
    /// Many of its characters are unknown tokens.
    Unreadable,
}

/// What a sample comes to in the teacher's tokens.
#[derive(Default)]
pub struct Reading {
    words: usize,
    pieces: usize,
    unknown: UnknownTokens,
}

impl Reading {
    pub(crate) fn of<'a>(
        sample: impl IntoIterator<Item = &'a Aligned>,
        teacher: &Tokenizer,
    ) -> Self {
        let mut reading = Self::default();
        for aligned in sample {
            reading.unknown.add(UnknownTokens::among(&aligned.ids, teacher));
            reading.words += aligned.words;
            reading.pieces += aligned.word_pieces;
        }
        reading
    }

    pub(crate) fn pieces_per_word(&self) -> f64 {
        self.pieces as f64 / self.words.max(1) as f64
    }

    pub(crate) fn familiarity(&self) -> Familiarity {
        match self.pieces_per_word() {
            _ if self.unknown.warning().is_some() => Familiarity::Unreadable,
            ..=MAX_PIECES_OF_KNOWN_TEXT => Familiarity::Known,
            _ => Familiarity::Foreign,
        }
    }

    /// Why the teacher is of little use for such text, if it is.
    pub(super) fn doubt(&self) -> Option<String> {
        let pieces = self.pieces_per_word();
        self.unknown.warning().map(|warning| format!("the teacher: {warning}")).or_else(|| {
            (pieces > MAX_PIECES_WITHOUT_WARNING).then(|| {
                format!(
                    "the teacher cuts this text's words into {pieces:.1} pieces each, so it may not \
                     know the language, and then a new student gains little from it; choose a teacher \
                     that does, or try the recipe auto with a multilingual one"
                )
            })
        })
    }
}
