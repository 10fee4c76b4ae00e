//! Where the words of a raw text are, as its tokenizer cuts them.

use std::ops::Range;
use std::sync::Arc;

use toolkit::{Error, Result};

use crate::Tokenizer;
use crate::general::General;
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
