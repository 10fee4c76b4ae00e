//! From rows to the sequences that the model reads, a chunk at a time.

use std::sync::Arc;

use bert_infer::{Sequences, Spacing, UnknownTokens};
use tokenizer::{Tokenizer, with_spaces};
use toolkit::Result;
use toolkit::console::{self, count};

use super::tagging::{Sentence, Tagger};
use bert_tasks::input::{Input, Item};

pub(super) struct Chunk {
    pub(super) items: Vec<Item>,
    /// In tagging, one for each item.
    pub(super) sentences: Vec<Sentence>,
    pub(super) sequences: Sequences,
}

/// With a `tagger`, each word is a target.
pub(super) fn chunks(
    mut input: Input,
    tokenizer: Arc<Tokenizer>,
    tagger: Option<Arc<Tagger>>,
    max_length: usize,
) -> impl Iterator<Item = Result<Chunk>> + Send {
    let mut encoder = tokenizer.encoder();
    std::iter::from_fn(move || input.next_chunk().transpose()).map(move |items| {
        let items = items?;
        let mut encode = |records: Vec<&[String]>, words| {
            Sequences::with_encoder(records, words, &tokenizer, &mut encoder, max_length)
        };
        let Some(tagger) = &tagger else {
            let sequences = encode(items.iter().map(|item| &item.texts[..]).collect(), None)?;
            return Ok(Chunk { items, sentences: Vec::new(), sequences });
        };
        let sentences =
            items.iter().map(|item| tagger.sentence(item)).collect::<Result<Vec<_>>>()?;
        let words = Vec::from_iter(
            sentences.iter().map(|sentence| with_spaces(&sentence.text, &sentence.words)),
        );
        let sequences =
            encode(words.iter().map(Vec::as_slice).collect(), Some(Spacing::AsWritten))?;
        Ok(Chunk { items, sentences, sequences })
    })
}

/// What the model could not read, of all chunks so far.
#[derive(Default)]
pub(crate) struct LostText {
    unknown: UnknownTokens,
    /// The lines of the texts that were cut: the first, and their number.
    cut: Option<(u64, u64)>,
}

impl LostText {
    /// A sentence of words is read in parts, and loses nothing.
    pub(crate) fn add(&mut self, items: &[Item], sequences: &Sequences, has_words: bool) {
        self.unknown.add(sequences.unknown);
        if let Some(&first) = sequences.too_long.first().filter(|_| !has_words) {
            self.cut.get_or_insert((items[first].place, 0)).1 += sequences.too_long.len() as u64;
        }
    }

    pub(crate) fn warn(&self, max_length: usize) {
        if let Some((first, texts)) = self.cut {
            console::warn(format_args!(
                "{} text(s), from line {first} on, have over {max_length} tokens, and are cut",
                count(texts)
            ));
        }
        self.unknown.warning().into_iter().for_each(console::warn);
    }
}
