//! Turns windows into rows, a shard's worth at a time.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};
use tokenizer::Special;
use toolkit::Result;

use crate::bookmark::Bookmark;
use crate::cli::Packing;
use crate::job::Job;
use crate::pool::Pool;
use crate::rows::{Consumed, Rows, until_last};
use crate::windows::{Remainder, Windows};

pub(crate) struct Packer {
    windows: Windows,
    packing: Packing,
    special: Special<u32>,
    seq_length: usize,
    rows_per_shard: usize,
    shards: usize,
    pool: Pool,
    /// With `concat`: tokens that wait for a row.
    joined: Vec<u32>,
}

/// The tokens that are encoded and in no shard yet.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Unpacked {
    remainder: Remainder,
    pool: Pool,
    joined: Vec<u32>,
}

impl Packer {
    pub(crate) fn new(job: &Job, Bookmark { shards, tally, unpacked }: Bookmark) -> Self {
        let Job { tokenizer, settings, .. } = job;
        let Unpacked { remainder, pool, joined } = unpacked.unwrap_or_else(|| Unpacked {
            remainder: Remainder::default(),
            pool: Pool::new(settings.max_seq_length),
            joined: Vec::new(),
        });
        Self {
            windows: Windows::new(job, remainder, tally),
            packing: settings.packing,
            special: tokenizer.special(),
            seq_length: settings.max_seq_length,
            rows_per_shard: settings.rows_per_shard(&job.layout),
            shards,
            pool,
            joined,
        }
    }

    /// Appends a row's ids and sequences, or nothing at the end of the corpus.
    fn take_row(&mut self, Rows { ids, sequences, .. }: &mut Rows) -> Result<()> {
        let Special { cls, sep, .. } = self.special;
        let mut added = 0;
        match self.packing {
            Packing::Pad => {
                if let Some(window) = self.windows.next()? {
                    ids.extend([cls].iter().chain(window.ids).chain([&sep]));
                    sequences.push(window.ids.len() + 2);
                    added += 2;
                }
            }
            Packing::Documents => {
                while self.pool.wants_more()
                    && let Some(window) = self.windows.next()?
                {
                    self.pool.add(cls, window.ids, sep);
                    added += 2;
                }
                self.pool.take_row(ids, sequences);
            }
            Packing::Concat => {
                while self.joined.len() < self.seq_length
                    && let Some(window) = self.windows.next()?
                {
                    self.joined.extend(window.is_first.then_some(cls));
                    self.joined.extend_from_slice(window.ids);
                    self.joined.extend(window.is_last.then_some(sep));
                    added += u64::from(window.is_first) + u64::from(window.is_last);
                }
                let length = self.joined.len().min(self.seq_length);
                ids.extend(self.joined.drain(..length));
                sequences.extend(Some(length).filter(|&length| length > 0));
            }
        }
        self.windows.tally.totals.special_tokens += added;
        Ok(())
    }

    /// The last item is a shard that is not full, possibly without rows, and has the final tally.
    pub(crate) fn into_shards(mut self) -> impl Iterator<Item = Result<(Rows, Consumed)>> {
        until_last(move || {
            let shard = self.take_shard()?;
            let is_full = shard.0.len() == self.rows_per_shard;
            Ok(if is_full { ControlFlow::Continue(shard) } else { ControlFlow::Break(shard) })
        })
    }

    fn take_shard(&mut self) -> Result<(Rows, Consumed)> {
        let mut rows = Rows::new(self.shards, self.windows.tally.totals.rows);
        rows.ids.reserve(self.rows_per_shard * self.seq_length);
        while rows.len() < self.rows_per_shard {
            let before = rows.ids.len();
            self.take_row(&mut rows)?;
            if rows.ids.len() == before {
                break;
            }
            rows.ends.push((rows.ids.len(), rows.sequences.len()));
        }
        self.shards += 1;
        let (totals, slots) =
            (&mut self.windows.tally.totals, (rows.len() * self.seq_length) as u64);
        totals.rows += rows.len() as u64;
        totals.units += rows.sequences.len() as u64;
        totals.slots += slots;
        totals.padding += slots - rows.ids.len() as u64;
        let tally = self.windows.tally;
        if rows.len() == self.rows_per_shard && Bookmark::is_due_after(self.shards) {
            let unpacked = Unpacked {
                remainder: self.windows.remainder(),
                pool: self.pool.clone(),
                joined: self.joined.clone(),
            };
            rows.bookmark = Some(Bookmark { shards: self.shards, tally, unpacked: Some(unpacked) });
        }
        Ok((rows, tally))
    }
}
