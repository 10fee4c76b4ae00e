//! Counts a corpus's normalized words, in parallel and in bounded memory.

use std::cmp::Reverse;

use corpus_reader::{Block, Corpus, ReadCounts};
use hashbrown::HashMap;
use tokenizer::spelling::{respelled, spells_with_joiner};
use tokenizer::{Form, MAX_WORD_CHARS, Rules, Splitter};
use toolkit::{Progress, Result, ordered_map};

use crate::alphabet::Alphabet;

#[derive(Default)]
pub(crate) struct Words {
    pub(crate) counts: HashMap<Box<str>, u64>,
    pub(crate) total: u64,
    pub(crate) overlong: u64,
    pub(crate) overlong_characters: u64,
    pub(crate) written: Written,
    pub(crate) pruned: u64,
    /// The characters of pruned words, which the vocabulary must still cover.
    pub(crate) pruned_alphabet: Alphabet,
    pub(crate) read: ReadCounts,
}

/// How many words have these traits as they are written, before the normalizer hides them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Written {
    pub(crate) not_composed: u64,
    pub(crate) with_joiners: u64,
    pub(crate) with_zero_width_spaces: u64,
    pub(crate) with_i: u64,
    pub(crate) with_dotless_i: u64,
    pub(crate) with_final_capital_sigma: u64,
}

impl Written {
    fn add(&mut self, run: &str, count: u64) {
        self.with_i += count * u64::from(run.contains('i'));
        if !run.is_ascii() {
            self.with_dotless_i += count * u64::from(run.contains('ı'));
            let stem = run.trim_end_matches(|c: char| !c.is_alphabetic()).strip_suffix('Σ');
            let has_final_sigma = stem.is_some_and(|stem| stem.ends_with(char::is_alphabetic));
            self.with_final_capital_sigma += count * u64::from(has_final_sigma);
            self.not_composed += count * u64::from(respelled(run, Form::Nfc).is_some());
            self.with_joiners += count * u64::from(spells_with_joiner(run));
            self.with_zero_width_spaces += count * u64::from(run.contains('\u{200b}'));
        }
    }
}

impl std::ops::AddAssign for Written {
    fn add_assign(&mut self, other: Self) {
        self.not_composed += other.not_composed;
        self.with_joiners += other.with_joiners;
        self.with_zero_width_spaces += other.with_zero_width_spaces;
        self.with_i += other.with_i;
        self.with_dotless_i += other.with_dotless_i;
        self.with_final_capital_sigma += other.with_final_capital_sigma;
    }
}

/// One block's words, end to end, with each one's length and count.
#[derive(Default)]
struct BlockWords {
    text: String,
    words: Vec<(usize, u64)>,
    written: Written,
}

impl Words {
    /// Blocks are added in their order, so pruning does not depend on the threads.
    pub(crate) fn count(
        corpus: &Corpus,
        rules: &Rules,
        limit: usize,
        threads: usize,
    ) -> Result<Self> {
        let mut splitter = Splitter::new(rules);
        let tally = move |block: Result<Block>| {
            let (block, mut tally) = (block?, BlockWords::default());
            splitter.count_runs(&block.text, |splitter, run, count| {
                tally.written.add(run, count);
                splitter.words(run, |word| {
                    tally.text.push_str(word);
                    tally.words.push((word.len(), count));
                });
            });
            Ok((tally, block.position, block.counts))
        };
        let (mut words, mut progress) =
            (Self::default(), Progress::new("counting", 0, corpus.bytes()));
        for tallied in ordered_map(corpus.blocks(), threads, 2, tally) {
            let (tally, position, read) = tallied?;
            words.add(&tally);
            if words.counts.len() > limit {
                words.prune(limit / 2);
            }
            words.read = read;
            progress.bytes(position);
        }
        Ok(words)
    }

    /// The words, commonest first; among equals, in byte order.
    pub(crate) fn ranked(&self) -> Vec<&str> {
        let mut words = Vec::from_iter(self.counts.keys().map(|word| &**word));
        words.sort_unstable_by_key(|&word| (Reverse(self.counts[word]), word));
        words
    }

    fn add(&mut self, tally: &BlockWords) {
        self.written += tally.written;
        let mut rest = tally.text.as_str();
        for &(length, count) in &tally.words {
            let word;
            (word, rest) = rest.split_at(length);
            self.total += count;
            if word.len() > MAX_WORD_CHARS && word.chars().count() > MAX_WORD_CHARS {
                self.overlong += count;
                self.overlong_characters += count * word.chars().count() as u64;
            } else if let Some(known) = self.counts.get_mut(word) {
                *known += count;
            } else {
                self.counts.insert(word.into(), count);
            }
        }
    }

    /// Keeps the `keep` commonest words; among equals, the first in byte order.
    fn prune(&mut self, keep: usize) {
        let mut ranked: Vec<_> = self.counts.drain().collect();
        ranked.select_nth_unstable_by(keep, |a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        for (word, count) in ranked.drain(keep..) {
            self.pruned += count;
            self.pruned_alphabet.add(&word, count);
        }
        self.counts.extend(ranked);
    }
}
