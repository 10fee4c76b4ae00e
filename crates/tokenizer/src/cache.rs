//! The ids of runs of text that have been seen. Most of a corpus is a few thousand words, so nearly
//! all the work of encoding is one look in here.

use std::ops::Range;

use hashbrown::HashMap;

use crate::{Encoded, Loss};

const SLOT_BITS: u32 = 17;
const SLOT_IDS: usize = 3;
const KEY_BYTES: usize = 16;
pub(crate) const MAX_CACHED_RUN_BYTES: usize = 64;
const MAX_LONG_RUNS: usize = 1 << 17;

/// A short run and its ids, in half a cache line. The key is the run's bytes and its length.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Slot {
    key: u128,
    ids: [u32; SLOT_IDS],
    count: u32,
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

#[derive(Clone, Default)]
pub(crate) struct Cache {
    /// Each key has one slot and takes it from whoever is there, so memory is fixed.
    slots: Vec<Slot>,
    /// Runs that lose characters or do not fit a slot, which is most words in scripts of several
    /// bytes a letter.
    long_runs: HashMap<Box<str>, (Box<[u32]>, Loss)>,
}

impl Cache {
    /// Must come before the first use. A cache that is only cloned for threads then costs nothing.
    pub(crate) fn allocate(&mut self) {
        self.slots.resize(1 << SLOT_BITS, Slot::default());
    }

    /// Appends the ids of a `run` of `text`, which is not empty. If it is new, `encode` appends them
    /// and says what is lost.
    #[inline(always)]
    pub(crate) fn append<E>(
        &mut self,
        text: &str,
        run: Range<usize>,
        encoded: &mut Encoded,
        encode: impl FnOnce(&str, &mut Vec<u32>) -> Result<Loss, E>,
    ) -> Result<(), E> {
        let length = run.end - run.start;
        let (Some(window), Some(mask)) =
            (text.as_bytes()[run.start..].first_chunk(), KEY_MASKS.get(length))
        else {
            return self.append_rare(&text[run], None, encoded, encode);
        };
        let key = u128::from_le_bytes(*window) & mask | (length as u128) << 120;
        let mixed =
            (key as u64 ^ ((key >> 64) as u64).rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let index = (mixed >> (64 - SLOT_BITS)) as usize;
        let slot = &self.slots[index];
        if slot.key != key {
            return self.append_rare(&text[run], Some((index, key)), encoded, encode);
        }
        // A copy of fixed size is faster than one of the right size.
        let ids = &mut encoded.ids;
        let end = ids.len() + slot.count as usize;
        ids.extend_from_slice(&slot.ids);
        ids.truncate(end);
        Ok(())
    }

    #[inline(never)]
    fn append_rare<E>(
        &mut self,
        run: &str,
        slot: Option<(usize, u128)>,
        Encoded { ids, loss, .. }: &mut Encoded,
        encode: impl FnOnce(&str, &mut Vec<u32>) -> Result<Loss, E>,
    ) -> Result<(), E> {
        if let Some((known, lost)) = self.long_runs.get(run) {
            *loss += *lost;
            ids.extend_from_slice(known);
            return Ok(());
        }
        let before = ids.len();
        let lost = encode(run, ids)?;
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
        Ok(())
    }
}
