//! Documents that overlap the user's test sets, by runs of 13 words as for GPT-3 (Brown et al., 2020).

use std::ops::Range;

use corpus_reader::rows::Texts;
use hashbrown::{HashMap, HashSet};
use minhash::{WORD_WEIGHT, Words};
use toolkit::{Error, Result, console};
use xxhash_rust::xxh3::xxh3_64;

use crate::batch::{Origin, Removal};
use crate::memory::Memory;
use crate::steps::{Reason, normalize};

/// A test text that is at least this long is sought by each of its runs.
const RUN: usize = 13 * WORD_WEIGHT;
/// A shorter one of at least this length is sought whole, anywhere in a document.
const PHRASE: usize = 8 * WORD_WEIGHT;
/// One that is shorter still must be all of a document. Below this it may be a label, and is ignored.
const SHORTEST: usize = 3 * WORD_WEIGHT;
/// An entry of a table, at the moment when the table doubles.
const BYTES_PER_ENTRY: usize = 60;

#[derive(Clone, Copy)]
struct Row {
    file: u32,
    place: u32,
}

#[derive(Default)]
pub(crate) struct TestSets {
    files: Vec<String>,
    /// By the hash of a run, or of a whole text that is shorter.
    rows: HashMap<u64, Row>,
    /// The hashes of the first words of the texts that are sought whole.
    phrase_starts: HashSet<u64>,
}

fn hash(words: &[u64]) -> u64 {
    xxh3_64(bytemuck::cast_slice(words))
}

/// From each word on, the fewest words that have this weight together.
fn runs(words: &Words, weight: usize) -> impl Iterator<Item = Range<usize>> {
    let weights = words.weights();
    let (mut end, mut sum) = (0, 0);
    (0..weights.len()).map_while(move |start| {
        while sum < weight {
            sum += usize::from(*weights.get(end)?);
            end += 1;
        }
        sum -= usize::from(weights[start]);
        Some(start..end)
    })
}

impl TestSets {
    /// With `normalizes`, the texts are spelled as the documents will be.
    pub(crate) fn read(texts: &Texts, normalizes: bool, memory: Memory) -> Result<Self> {
        let mut sets = Self::default();
        let mut words = Words::default();
        let most = memory.quarter() / BYTES_PER_ENTRY;
        for path in texts.files() {
            let file = sets.files.len() as u32;
            sets.files.push(path.to_string_lossy().into());
            let mut has_text = false;
            texts.for_each_in(path, |place, text| {
                let normalized = normalizes.then(|| normalize::normalized(text)).flatten();
                words.read(normalized.as_deref().unwrap_or(text));
                if sets.rows.len() + sets.phrase_starts.len() + words.hashes().len() > most {
                    let cause = format!("the test sets have over {} words", console::count(most));
                    return Err(
                        Error::at(path, cause).help("raise --max-memory: a word takes 240 bytes")
                    );
                }
                has_text |= sets.add(&words, Row { file, place: place as u32 });
                Ok(())
            })?;
            if !has_text {
                let path = path.display();
                console::warn(format_args!(
                    "{path} has no text of three words, so it excludes nothing"
                ));
            }
        }
        Ok(sets)
    }

    /// Returns whether the text is long enough to be sought.
    fn add(&mut self, words: &Words, row: Row) -> bool {
        let hashes = words.hashes();
        let first_run = |weight| runs(words, weight).next();
        if first_run(RUN).is_some() {
            for run in runs(words, RUN) {
                self.rows.entry(hash(&hashes[run])).or_insert(row);
            }
        } else if first_run(SHORTEST).is_some() {
            self.rows.entry(hash(hashes)).or_insert(row);
            self.phrase_starts.extend(first_run(PHRASE).map(|start| hash(&hashes[start])));
        } else {
            return false;
        }
        true
    }

    pub(crate) fn overlap(&self, words: &Words) -> Option<Removal> {
        let hashes = words.hashes();
        let row_of = |run: Range<usize>| self.rows.get(&hash(&hashes[run]));
        let in_phrase = || {
            let starts = runs(words, PHRASE);
            let mut starts =
                starts.filter(|run| self.phrase_starts.contains(&hash(&hashes[run.clone()])));
            starts.find_map(|Range { start, end }| {
                (end..=hashes.len().min(start + RUN)).find_map(|end| row_of(start..end))
            })
        };
        let row = row_of(0..hashes.len())
            .or_else(|| runs(words, RUN).find_map(row_of))
            .or_else(in_phrase)?;
        let source = self.files[row.file as usize].clone();
        let other = Some(Origin { source, place: row.place.into(), id: None });
        Some(Removal { other, ..Reason::Excluded.into() })
    }
}
