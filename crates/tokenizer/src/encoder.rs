//! Text to ids.

use std::borrow::Cow;
use std::convert::Infallible;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use toolkit::Result;

use crate::cache::Cache;
use crate::general::General;
use crate::pieces::Pieces;
use crate::tokenizer::Engine;
use crate::{Loss, Splitter, Tokenizer, runs};

/// The ids of several lines.
#[derive(Default)]
pub struct Encoded {
    /// The ids, without special tokens.
    pub ids: Vec<u32>,
    /// For each line feed, how many ids come before it.
    pub line_ends: Vec<usize>,
    /// The characters that became the unknown token.
    pub loss: Loss,
}

/// Encodes text. The spellings of the five roles, such as `[MASK]`, stay text; any other special
/// token is matched. Each thread needs its own clone.
#[derive(Clone)]
pub struct Encoder {
    method: Method,
    cache: Cache,
    unknown: u32,
    /// Finds the special tokens beside the five roles, whose ids follow in the same order.
    placeholders: Option<(AhoCorasick, Vec<u32>)>,
}

#[derive(Clone)]
enum Method {
    Native(Box<Native>),
    General(Arc<General>),
}

impl Encoder {
    pub(crate) fn new(tokenizer: &Tokenizer) -> Self {
        let method = match &tokenizer.engine {
            Engine::Native { rules, pieces } => Method::Native(Box::new(Native {
                splitter: Splitter::new(rules),
                pieces: pieces.clone(),
            })),
            Engine::General(general) => Method::General(general.clone()),
        };
        let ids = Vec::from_iter(tokenizer.placeholders());
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(ids.iter().map(|&id| tokenizer.token(id)));
        let placeholders = finder.ok().filter(|_| !ids.is_empty()).map(|finder| (finder, ids));
        Self { method, cache: Cache::default(), unknown: tokenizer.special().unk, placeholders }
    }

    /// `text` with a space for each special token that [`Encoder::encode`] would match, and their
    /// number.
    pub fn without_placeholders<'a>(&self, text: &'a str) -> (Cow<'a, str>, u64) {
        match &self.placeholders {
            Some((finder, ids)) => {
                let count = finder.find_iter(text).count() as u64;
                (finder.replace_all(text, &vec![" "; ids.len()]).into(), count)
            }
            None => (text.into(), 0),
        }
    }

    /// Encodes each line of `text` on its own.
    pub fn encode(&mut self, text: &str) -> Result<Encoded> {
        let mut encoded = Encoded { ids: Vec::with_capacity(text.len() / 3), ..Encoded::default() };
        let Self { method, cache, unknown, placeholders } = self;
        cache.allocate();
        match method {
            Method::Native(native) => {
                let mut start = 0;
                if let Some((finder, ids)) = placeholders {
                    for found in finder.find_iter(text) {
                        native.encode(&text[start..found.start()], cache, *unknown, &mut encoded);
                        encoded.ids.push(ids[found.pattern()]);
                        start = found.end();
                    }
                }
                native.encode(&text[start..], cache, *unknown, &mut encoded);
            }
            Method::General(general) => general.encode(text, cache, *unknown, &mut encoded)?,
        }
        Ok(encoded)
    }
}

/// BERT's pipeline.
#[derive(Clone)]
struct Native {
    splitter: Splitter,
    pieces: Arc<Pieces>,
}

impl Native {
    fn encode(&mut self, text: &str, cache: &mut Cache, unknown: u32, encoded: &mut Encoded) {
        let text = self.splitter.prepare(text);
        let bytes = text.as_bytes();
        runs::for_each(bytes, |start, length| {
            if bytes[start] == b'\n' {
                return encoded.line_ends.push(encoded.ids.len());
            }
            let Ok(()) = cache.append(&text, start..start + length, encoded, |run, ids| {
                Ok::<_, Infallible>(self.encode_run(run, unknown, ids))
            });
        });
    }

    fn encode_run(&mut self, run: &str, unknown: u32, ids: &mut Vec<u32>) -> Loss {
        let mut lost = Loss::default();
        let run = self.splitter.prepare_run(run);
        self.splitter.words(&run, |word| {
            self.pieces.encode(word, ids);
            if ids.last() == Some(&unknown) {
                lost.add_word(word);
            }
        });
        lost
    }
}
