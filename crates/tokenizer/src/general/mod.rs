//! Any pipeline but BERT's, such as byte-level BPE or Unigram, on the `tokenizers` crate.

mod model;
mod shortcuts;
mod unigram;

use std::sync::RwLock;

use hashbrown::HashMap;
use tokenizers::{
    DecoderWrapper, Model as _, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper,
    TokenizerImpl,
};
use toolkit::{Error, Result};

use self::model::Model;
use self::shortcuts::Shortcuts;
use crate::cache::{Cache, MAX_CACHED_RUN_BYTES};
use crate::{Encoded, Loss, runs};

/// A whole `tokenizer.json`.
pub(crate) type Pipeline = TokenizerImpl<
    Model,
    NormalizerWrapper,
    PreTokenizerWrapper,
    PostProcessorWrapper,
    DecoderWrapper,
>;

const MAX_KNOWN_WORDS: usize = 1 << 17;

pub(crate) struct General {
    pub(crate) pipeline: Pipeline,
    /// `None` if a word's ids may depend on the rest of its line.
    shortcuts: Option<Shortcuts>,
    /// The ids of words as the model takes them. A run that a thread's cache lacks is mostly such a
    /// word with other punctuation, or one that another thread has met.
    known: RwLock<HashMap<String, Box<[u32]>>>,
}

impl General {
    pub(crate) fn new(pipeline: Pipeline) -> Self {
        Self { shortcuts: Shortcuts::of(&pipeline), pipeline, known: RwLock::default() }
    }

    /// Appends each line of `text`.
    pub(crate) fn encode(
        &self,
        text: &str,
        cache: &mut Cache,
        unknown: u32,
        encoded: &mut Encoded,
    ) -> Result<()> {
        let mut start = 0;
        let mut append = |end: usize, ends_line: bool| {
            if start < end {
                cache.append(text, start..end, encoded, |run, ids| {
                    self.encode_run(run, unknown, ids)
                })?;
            }
            encoded.line_ends.extend(ends_line.then_some(encoded.ids.len()));
            start = end + usize::from(ends_line);
            Ok(())
        };
        runs::for_each_gap(text.as_bytes(), |at| {
            let ends_line = text.as_bytes()[at] == b'\n';
            let ends_run =
                ends_line || self.shortcuts.is_some() && shortcuts::ends_word(&text[..at]);
            if ends_run { append(at, ends_line) } else { Ok(()) }
        })?;
        append(text.len(), false)
    }

    fn encode_run(&self, run: &str, unknown: u32, ids: &mut Vec<u32>) -> Result<Loss> {
        let before = ids.len();
        match self.shortcuts.as_ref().and_then(|shortcuts| shortcuts.split_plain(run)) {
            Some(words) => words.into_iter().try_for_each(|word| self.recall(word, ids))?,
            None => {
                ids.extend(self.pipeline.encode_fast(run, false).map_err(Error::new)?.get_ids())
            }
        }
        let mut lost = Loss::default();
        if ids[before..].contains(&unknown) {
            // Only the slower call tells which characters a token stands for.
            let encoding = self.pipeline.encode(run, false).map_err(Error::new)?;
            for (&id, &(start, end)) in encoding.get_ids().iter().zip(encoding.get_offsets()) {
                if id == unknown {
                    lost.add_word(run.get(start..end).unwrap_or_default());
                }
            }
        }
        Ok(lost)
    }

    /// [`General::encode_word`], unless the word is known.
    fn recall(&self, word: String, ids: &mut Vec<u32>) -> Result<()> {
        if let Some(own) = self.known.read().expect("no holder panics").get(&word) {
            ids.extend_from_slice(own);
            return Ok(());
        }
        let before = ids.len();
        self.encode_word(&word, ids)?;
        let mut known = self.known.write().expect("no holder panics");
        if known.len() == MAX_KNOWN_WORDS {
            known.clear();
        }
        if word.len() <= MAX_CACHED_RUN_BYTES {
            known.insert(word, ids[before..].into());
        }
        Ok(())
    }

    /// Appends the pieces of one word, which is spelled as the tokens are.
    pub(crate) fn encode_word(&self, word: &str, ids: &mut Vec<u32>) -> Result<()> {
        let tokens = self.pipeline.get_model().tokenize(word).map_err(Error::new)?;
        ids.extend(tokens.iter().map(|token| token.id));
        Ok(())
    }
}
