//! Encodes the corpus on all threads, and cuts each document into windows.

use std::collections::VecDeque;

use corpus_reader::Block;
use serde::{Deserialize, Serialize};
use tokenizer::Encoded;
use toolkit::{Result, ordered_map};

use crate::cli::Packing;
use crate::job::Job;
use crate::rows::Consumed;

struct EncodedBlock {
    block: Block,
    encoded: Encoded,
    characters: usize,
    unknown: usize,
}

/// A stretch of one document.
pub(crate) struct Window<'a> {
    pub(crate) ids: &'a [u32],
    pub(crate) is_first: bool,
    pub(crate) is_last: bool,
}

/// The tokens that are encoded and not yet in a window.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Remainder {
    /// How many blocks have been encoded.
    blocks: usize,
    ids: Vec<u32>,
    ends: VecDeque<usize>,
    is_inside_document: bool,
}

pub(crate) struct Windows {
    blocks: Box<dyn Iterator<Item = Result<EncodedBlock>> + Send>,
    loaded_blocks: usize,
    width: usize,
    stride: usize,
    ids: Vec<u32>,
    /// Where documents end in `ids`. The tokens after the last end go on in the next block.
    ends: VecDeque<usize>,
    at: usize,
    is_first: bool,
    check_wrapping: bool,
    /// The counts of the text so far, and how much of the corpus has been read.
    pub(crate) tally: Consumed,
}

impl Windows {
    /// Goes on from `rest` and `tally`, whose defaults are the start of the corpus.
    pub(crate) fn new(job: &Job, rest: Remainder, tally: Consumed) -> Self {
        let &Job { ref corpus, ref tokenizer, ref settings, threads, .. } = job;
        // An error among the blocks that are passed over must still show.
        let is_wanted =
            move |(index, block): &(usize, Result<Block>)| *index >= rest.blocks || block.is_err();
        let blocks = corpus.blocks().enumerate().filter(is_wanted).map(|(_, block)| block);
        let (mut encoder, unknown) = (tokenizer.encoder(), tokenizer.special().unk);
        let encode = move |block: Result<Block>| {
            let block = block?;
            let encoded = encoder.encode(&block.text)?;
            let unknown = encoded.ids.iter().filter(|&&id| id == unknown).count();
            Ok(EncodedBlock { characters: block.text.chars().count(), unknown, block, encoded })
        };
        Self {
            blocks: Box::new(ordered_map(blocks, threads.min(crate::MAX_ENCODERS), 1, encode)),
            width: settings.window(),
            stride: settings.stride.unwrap_or(settings.window()),
            loaded_blocks: rest.blocks,
            ids: rest.ids,
            ends: rest.ends,
            at: 0,
            is_first: !rest.is_inside_document,
            check_wrapping: settings.packing != Packing::Concat && rest.blocks == 0,
            tally,
        }
    }

    pub(crate) fn remainder(&self) -> Remainder {
        Remainder {
            blocks: self.loaded_blocks,
            ids: self.ids[self.at..].into(),
            ends: self.ends.iter().map(|end| end - self.at).collect(),
            is_inside_document: !self.is_first,
        }
    }

    /// How many windows there are.
    pub(crate) fn count(mut self) -> Result<u64> {
        self.check_wrapping = false;
        let mut count = 0;
        while self.next()?.is_some() {
            count += 1;
        }
        Ok(count)
    }

    pub(crate) fn next(&mut self) -> Result<Option<Window<'_>>> {
        loop {
            let (start, end) = (self.at, self.ends.front().copied());
            let is_last = end.unwrap_or(self.ids.len()) - start <= self.width;
            let end = match end {
                _ if !is_last => start + self.width,
                Some(end) => end,
                None if self.load()? => continue,
                None => return Ok(None),
            };
            self.at = if is_last { end } else { start + self.stride };
            self.tally.totals.repeated_tokens += (end - self.at) as u64;
            if is_last {
                self.ends.pop_front();
                if start == end {
                    self.tally.totals.empty_documents += 1;
                    continue;
                }
                self.tally.totals.documents += 1;
            }
            let is_first = std::mem::replace(&mut self.is_first, is_last);
            return Ok(Some(Window { ids: &self.ids[start..end], is_first, is_last }));
        }
    }

    fn load(&mut self) -> Result<bool> {
        let Some(next) = self.blocks.next() else { return Ok(false) };
        let EncodedBlock { block, encoded: Encoded { ids, line_ends, loss }, characters, unknown } =
            next?;
        self.loaded_blocks += 1;
        if std::mem::take(&mut self.check_wrapping) {
            block.warn_if_hard_wrapped();
        }
        let Consumed { totals, read, position } = &mut self.tally;
        totals.tokens += ids.len() as u64;
        totals.unknown_tokens += unknown as u64;
        totals.unknown_characters += loss.unknown;
        totals.overlong_characters += loss.overlong;
        totals.bytes += (block.text.len() - line_ends.len()) as u64;
        totals.characters += (characters - line_ends.len()) as u64;
        (*read, *position) = (block.counts, block.position);
        self.ids.drain(..std::mem::take(&mut self.at));
        self.ends.extend(line_ends.iter().map(|end| end + self.ids.len()));
        self.ids.extend(ids);
        Ok(true)
    }
}
