//! Text to ids. Most of a corpus is a few thousand words, so nearly all the work is one look into
//! a cache.

use std::sync::Arc;

use hashbrown::HashMap;
use toolkit::{Error, Result};

use crate::pieces::Pieces;
use crate::tokenizer::Engine;
use crate::{Splitter, runs};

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
}

/// Encodes text, leaving spellings such as `[MASK]` as text. Each thread needs its own clone.
#[derive(Clone)]
pub struct Encoder(Kind);

#[derive(Clone)]
enum Kind {
    Native(Box<Cached>),
    General(Arc<tokenizers::Tokenizer>),
}

impl Encoder {
    pub(crate) fn new(engine: &Engine) -> Self {
        Self(match engine {
            Engine::Native { rules, pieces } => Kind::Native(Box::new(Cached {
                splitter: Splitter::new(rules),
                pieces: pieces.clone(),
                slots: Vec::new(),
                long_runs: HashMap::new(),
            })),
            Engine::General { tokenizer, .. } => Kind::General(tokenizer.clone()),
        })
    }

    /// Encodes each line of `text` on its own.
    pub fn encode(&mut self, text: &str) -> Result<Encoded> {
        let mut encoded =
            Encoded { ids: Vec::with_capacity(text.len() / 3), line_ends: Vec::new() };
        match &mut self.0 {
            Kind::Native(cached) => cached.encode(text, &mut encoded),
            Kind::General(tokenizer) => {
                for line in text.split_inclusive('\n') {
                    let whole = line.strip_suffix('\n');
                    let encoding = tokenizer.encode_fast(whole.unwrap_or(line), false);
                    encoded.ids.extend(encoding.map_err(Error::new)?.get_ids());
                    encoded.line_ends.extend(whole.map(|_| encoded.ids.len()));
                }
            }
        }
        Ok(encoded)
    }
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
    /// Each key has one slot and takes it from whoever is there, so memory is fixed.
    slots: Vec<Slot>,
    /// Runs that do not fit a slot, which is most words in scripts of several bytes a letter.
    long_runs: HashMap<Box<str>, Box<[u32]>>,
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
    fn encode(&mut self, text: &str, Encoded { ids, line_ends }: &mut Encoded) {
        self.slots.resize(1 << SLOT_BITS, Slot::default());
        let text = self.splitter.rules().replace(text);
        let bytes = text.as_bytes();
        runs::for_each(bytes, |start, length| {
            if bytes[start] == b'\n' {
                return line_ends.push(ids.len());
            }
            let (Some(window), Some(mask)) = (bytes[start..].first_chunk(), KEY_MASKS.get(length))
            else {
                return self.encode_run(&text[start..start + length], None, ids);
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
                self.encode_run(&text[start..start + length], Some((index, key)), ids);
            }
        });
    }

    #[inline(never)]
    fn encode_run(&mut self, run: &str, slot: Option<(usize, u128)>, ids: &mut Vec<u32>) {
        if let Some(known) = self.long_runs.get(run) {
            return ids.extend_from_slice(known);
        }
        let before = ids.len();
        self.splitter.words(run, |word| self.pieces.encode(word, ids));
        let new = &ids[before..];
        if let Some((index, key)) = slot.filter(|_| new.len() <= SLOT_IDS) {
            let slot = &mut self.slots[index];
            slot.ids[..new.len()].copy_from_slice(new);
            (slot.key, slot.count) = (key, new.len() as u32);
        } else if run.len() <= MAX_CACHED_RUN_BYTES {
            if self.long_runs.len() == MAX_LONG_RUNS {
                self.long_runs.clear();
            }
            self.long_runs.insert(run.into(), new.into());
        }
    }
}
