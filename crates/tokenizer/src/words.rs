//! Where the words of a raw text are, as its tokenizer cuts them.

use std::ops::Range;
use std::sync::Arc;

use toolkit::{Error, Result};
use unicode_categories::UnicodeCategories;
use unicode_script::{Script, UnicodeScript};

use crate::Tokenizer;
use crate::general::General;
use crate::splitter::is_punctuation;
use crate::tokenizer::Engine;

/// Finds words. It takes a moment to make, and is slower than an [`Encoder`](crate::Encoder).
pub struct WordFinder(Arc<General>);

impl WordFinder {
    /// One that cuts as `tokenizer` does.
    pub fn new(tokenizer: &Tokenizer) -> Result<Self> {
        Ok(Self(match &tokenizer.engine {
            Engine::General(general) => general.clone(),
            Engine::Native { .. } => {
                let pipeline =
                    serde_json::from_str(&tokenizer.json_with(&[])).map_err(Error::new)?;
                Arc::new(General::new(pipeline))
            }
        }))
    }

    /// The ids of each word.
    pub fn pieces(&self, text: &str) -> Result<Vec<Vec<u32>>> {
        let encoding = self.0.pipeline.encode(text, false).map_err(Error::new)?;
        let tokens = Vec::from_iter(encoding.get_word_ids().iter().zip(encoding.get_ids()));
        let words = tokens.chunk_by(|a, b| a.0 == b.0);
        Ok(words.map(|pieces| pieces.iter().map(|(_, id)| **id).collect()).collect())
    }

    /// The ids of `text` inside a SentencePiece word, where it gets no `▁`.
    pub fn pieces_inside(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        self.0.encode_word(text, &mut ids).map(|()| ids)
    }

    /// The bytes of each word. They are those that Transformers' `word_ids` gives one number.
    pub fn find(&self, text: &str) -> Result<Vec<Range<usize>>> {
        let encoding = self.0.pipeline.encode(text, false).map_err(Error::new)?;
        let tokens = Vec::from_iter(encoding.get_word_ids().iter().zip(encoding.get_offsets()));
        let words = tokens.chunk_by(|a, b| a.0 == b.0).filter_map(|pieces| {
            let (&(start, _), &(_, end)) = (pieces[0].1, pieces[pieces.len() - 1].1);
            // Some tokenizers count the space before a word as part of it.
            let word = text.get(start..end)?.trim_start();
            (!word.is_empty()).then(|| end - word.len()..end)
        });
        Ok(words.collect())
    }
}

/// The bytes of each word, whatever the tokenizer. As in BERT, a punctuation mark and an ideograph each
/// stand alone. So does a symbol, and a letter of any other script that is written without spaces.
pub fn split_words(text: &str) -> Vec<Range<usize>> {
    use Script::{Han, Hiragana, Katakana, Khmer, Lao, Myanmar, Thai};
    let stands_alone = |c: char| {
        is_punctuation(c)
            || (!c.is_ascii()
                && (c.is_symbol_other()
                    || matches!(
                        c.script(),
                        Han | Hiragana | Katakana | Khmer | Lao | Myanmar | Thai
                    )))
    };
    let mut words: Vec<Range<usize>> = Vec::new();
    let mut is_open = false;
    for (start, c) in text.char_indices().filter(|(_, c)| !c.is_whitespace()) {
        let end = start + c.len_utf8();
        let is_attached = !c.is_ascii() && (c.is_mark() || c.is_other_format());
        match words.last_mut().filter(|last| last.end == start) {
            Some(last) if is_attached || (is_open && !stands_alone(c)) => last.end = end,
            _ => {
                words.push(start..end);
                is_open = !stands_alone(c);
            }
        }
    }
    words
}

/// Each of the `words` of `text` with the space before it, if it has one. A byte-level tokenizer needs that.
pub fn with_spaces(text: &str, words: &[Range<usize>]) -> Vec<String> {
    let start = |word: &Range<usize>| word.start - usize::from(text[..word.start].ends_with(' '));
    words.iter().map(|word| text[start(word)..word.end].into()).collect()
}
