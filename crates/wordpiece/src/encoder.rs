//! Text to ids. Most of a corpus is a few thousand words, so nearly all the work is one look into
//! a cache.

use std::borrow::Cow;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use hashbrown::HashMap;
use toolkit::{Error, Result};

use crate::pieces::Pieces;
use crate::tokenizer::Engine;
use crate::{Loss, Splitter, Tokenizer, runs};

const SLOT_BITS: u32 = 17;
const SLOT_IDS: usize = 3;
const KEY_BYTES: usize = 16;
const MAX_CACHED_RUN_BYTES: usize = 64;
const MAX_LONG_RUNS: usize = 1 << 17;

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
    /// Finds the special tokens beside the five roles, whose ids follow in the same order.
    placeholders: Option<(AhoCorasick, Vec<u32>)>,
}

#[derive(Clone)]
enum Method {
    Native(Box<Cached>),
    General { tokenizer: Arc<tokenizers::Tokenizer>, unknown: u32 },
}

impl Encoder {
    pub(crate) fn new(tokenizer: &Tokenizer) -> Self {
        let unknown = tokenizer.special().unk;
        let method = match &tokenizer.engine {
            Engine::Native { rules, pieces } => Method::Native(Box::new(Cached {
                splitter: Splitter::new(rules),
                pieces: pieces.clone(),
                unknown,
                slots: Vec::new(),
                long_runs: HashMap::new(),
            })),
            Engine::General(tokenizer) => Method::General { tokenizer: tokenizer.clone(), unknown },
        };
        let ids = Vec::from_iter(tokenizer.placeholders());
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(ids.iter().map(|&id| tokenizer.token(id)));
        let placeholders = finder.ok().filter(|_| !ids.is_empty()).map(|finder| (finder, ids));
        Self { method, placeholders }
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
        match &mut self.method {
            Method::Native(cached) => {
                let mut start = 0;
                if let Some((finder, ids)) = &self.placeholders {
                    for found in finder.find_iter(text) {
                        cached.encode(&text[start..found.start()], &mut encoded);
                        encoded.ids.push(ids[found.pattern()]);
                        start = found.end();
                    }
                }
                cached.encode(&text[start..], &mut encoded);
            }
            Method::General { tokenizer, unknown } => {
                for line in text.split_inclusive('\n') {
                    let whole = line.strip_suffix('\n');
                    encode_line(tokenizer, *unknown, whole.unwrap_or(line), &mut encoded)?;
                    encoded.line_ends.extend(whole.map(|_| encoded.ids.len()));
                }
            }
        }
        Ok(encoded)
    }
}

fn encode_line(
    tokenizer: &tokenizers::Tokenizer,
    unknown: u32,
    line: &str,
    encoded: &mut Encoded,
) -> Result<()> {
    let encoding = tokenizer.encode_fast(line, false).map_err(Error::new)?;
    encoded.ids.extend(encoding.get_ids());
    if encoding.get_ids().contains(&unknown) {
        // Only the slower call tells which characters a token stands for.
        let encoding = tokenizer.encode(line, false).map_err(Error::new)?;
        for (&id, &(start, end)) in encoding.get_ids().iter().zip(encoding.get_offsets()) {
            if id == unknown {
                encoded.loss.add_word(line.get(start..end).unwrap_or_default());
            }
        }
    }
    Ok(())
}

/// A short run and its ids, in half a cache line. The key is the run's bytes and its length.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Slot {
    key: u128,
    ids: [u32; SLOT_IDS],
    count: u32,
}

#[derive(Clone)]
struct Cached {
    splitter: Splitter,
    pieces: Arc<Pieces>,
    unknown: u32,
    /// Each key has one slot and takes it from whoever is there, so memory is fixed.
    slots: Vec<Slot>,
    /// Runs that lose characters or do not fit a slot, which is most words in scripts of several
    /// bytes a letter.
    long_runs: HashMap<Box<str>, (Box<[u32]>, Loss)>,
}

/// For each length, the bits of that many bytes.
static KEY_MASKS: [u128; KEY_BYTES] = {
    let (mut masks, mut length) = ([0; KEY_BYTES], 0);
    while length < KEY_BYTES {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

impl Cached {
    fn encode(&mut self, text: &str, Encoded { ids, line_ends, loss }: &mut Encoded) {
        self.slots.resize(1 << SLOT_BITS, Slot::default());
        let text = self.splitter.rules().prepare(text);
        let bytes = text.as_bytes();
        runs::for_each(bytes, |start, length| {
            if bytes[start] == b'\n' {
                return line_ends.push(ids.len());
            }
            let (Some(window), Some(mask)) = (bytes[start..].first_chunk(), KEY_MASKS.get(length))
            else {
                return self.encode_run(&text[start..start + length], None, ids, loss);
            };
            let key = u128::from_le_bytes(*window) & mask | (length as u128) << 120;
            let mixed = (key as u64 ^ ((key >> 64) as u64).rotate_left(29))
                .wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let index = (mixed >> (64 - SLOT_BITS)) as usize;
            let slot = &self.slots[index];
            if slot.key == key {
                // A copy of fixed size is faster than one of the right size.
                let length = ids.len() + slot.count as usize;
                ids.extend_from_slice(&slot.ids);
                ids.truncate(length);
            } else {
                self.encode_run(&text[start..start + length], Some((index, key)), ids, loss);
            }
        });
    }

    #[inline(never)]
    fn encode_run(
        &mut self,
        run: &str,
        slot: Option<(usize, u128)>,
        ids: &mut Vec<u32>,
        loss: &mut Loss,
    ) {
        if let Some((known, lost)) = self.long_runs.get(run) {
            *loss += *lost;
            return ids.extend_from_slice(known);
        }
        let (before, mut lost) = (ids.len(), Loss::default());
        self.splitter.words(run, |word| {
            self.pieces.encode(word, ids);
            if ids.last() == Some(&self.unknown) {
                lost.add_word(word);
            }
        });
        *loss += lost;
        let new = &ids[before..];
        if let Some((index, key)) = slot.filter(|_| new.len() <= SLOT_IDS && lost.total() == 0) {
            let slot = &mut self.slots[index];
            slot.ids[..new.len()].copy_from_slice(new);
            (slot.key, slot.count) = (key, new.len() as u32);
        } else if run.len() <= MAX_CACHED_RUN_BYTES {
            if self.long_runs.len() == MAX_LONG_RUNS {
                self.long_runs.clear();
            }
            self.long_runs.insert(run.into(), (new.into(), lost));
        }
    }
}
