//! The three passes over the documents. Between them, two sorts find what the whole corpus repeats.
//!
//! The documents wait in a temporary file, and the sorts are on the disk, so memory is bounded. One sorts pairs of a
//! line's hash and a document, and the other pairs of a MinHash band and a document. Each result is sorted again by
//! document, so that the next pass reads it in step with the text. Every decision that depends on another document
//! is taken in order, so threads cannot change the result.

use std::ops::Range;
use std::sync::Arc;

use corpus_reader::Corpus;
use toolkit::files::NewFile;
use toolkit::{Progress, Result};

use crate::batch::{Batch, Removal};
use crate::cli::Cli;
use crate::counts::Counts;
use crate::disk::{Packed, Scratch, Sorter, Spool};
use crate::filters::Filters;
use crate::input::Batches;
use crate::records::Lines;
use crate::steps::duplicates::{Index, Twins};
use crate::steps::lines::{self, Repeated, Repeats};
use crate::steps::{Step, normalize};
use crate::workers::Workers;

pub(crate) struct Passes<'a> {
    pub(crate) cli: &'a Cli,
    pub(crate) corpus: &'a Corpus,
    pub(crate) scratch: Scratch,
    pub(crate) workers: Workers,
    pub(crate) counts: Counts,
}

impl Passes<'_> {
    pub(crate) fn run(mut self, filters: Filters, files: &mut [NewFile; 2]) -> Result<Counts> {
        let (normalized, repeats) = self.read()?;
        let (filtered, twins) = self.filter(normalized, repeats, filters)?;
        self.write(filtered, twins, files)?;
        Ok(self.counts)
    }

    /// Normalizes the documents, and finds the repeated lines.
    fn read(&mut self) -> Result<(Spool, Repeats)> {
        let normalizes = self.cli.runs(Step::Normalize);
        let lists_lines = self.cli.runs(Step::Lines);
        let work = move |mut batch: Batch| {
            let mut counts = Counts { read: batch.read, ..Counts::default() };
            let mut line_hashes = Vec::new();
            for document in &mut batch.documents {
                counts.bytes_read += document.text.len() as u64;
                if normalizes {
                    normalize::apply(document, &mut counts);
                }
                line_hashes.extend(lists_lines.then(|| lines::hashes(&document.text)));
            }
            Ok((Packed::new(&batch), line_hashes, counts))
        };

        let mut spool = Spool::new(&self.scratch);
        let mut all_lines = self.sorter()?;
        let mut progress = Progress::new("reading", 0, self.corpus.bytes());
        let batches = Batches::new(self.corpus, self.workers.memory);
        for done in self.workers.map(batches, Batch::weight, work) {
            let (packed, line_hashes, counts) = done?;
            for (document, hashes) in packed.numbers.clone().zip(line_hashes) {
                hashes.into_iter().try_for_each(|line| all_lines.push(line, document))?;
            }
            spool.push(&packed)?;
            self.counts.read = counts.read;
            self.counts.add(counts);
            progress.bytes(packed.position);
        }
        self.counts.read.warn_of_losses();
        let least = self.cli.settings.repeated_lines;
        Ok((spool, Repeats::find(all_lines.finish()?, least, self.sorter()?)?))
    }

    /// Applies every step that needs no other document, and finds the candidates for copies.
    fn filter(
        &mut self,
        normalized: Spool,
        mut repeats: Repeats,
        filters: Filters,
    ) -> Result<(Spool, Twins)> {
        let filters = Arc::new(filters);
        let work = move |mut batch: Batch, repeated: Vec<Repeated>| {
            let mut counts = Counts::default();
            let fingerprints = filters.apply(&mut batch, &repeated, &mut counts);
            (Packed::new(&batch), fingerprints, counts)
        };
        let filtered = replay(self.workers, normalized, move |numbers| repeats.of(numbers), work);

        let mut spool = Spool::new(&self.scratch);
        let mut index =
            Index::new(&self.scratch, self.cli.settings.near_duplicates, self.sorter()?)?;
        let mut progress = Progress::new("filtering", 0, self.corpus.bytes());
        for done in filtered {
            let (packed, fingerprints, counts) = done?;
            fingerprints.into_iter().try_for_each(|fingerprint| index.add(fingerprint))?;
            spool.push(&packed)?;
            self.counts.add(counts);
            progress.bytes(packed.position);
        }
        Ok((spool, index.finish(self.sorter()?)?))
    }

    /// Removes the copies, and writes each document to one of the files.
    fn write(&mut self, filtered: Spool, mut twins: Twins, files: &mut [NewFile; 2]) -> Result<()> {
        let [kept_file, removed_file] = files;
        let work = |mut batch: Batch, copies: Vec<Option<Removal>>| {
            for (document, copy) in batch.documents.iter_mut().zip(copies) {
                if let Some(removal) = copy {
                    document.remove(removal);
                }
            }
            (Lines::of(&batch), batch.position)
        };

        let mut progress = Progress::new("writing", 0, self.corpus.bytes());
        for done in replay(self.workers, filtered, move |numbers| twins.of(numbers), work) {
            let (Lines { kept, removed, counts }, position) = done?;
            kept_file.append(&kept)?;
            removed_file.append(&removed)?;
            self.counts.add(counts);
            progress.bytes(position);
        }
        Ok(())
    }

    fn sorter(&self) -> Result<Sorter> {
        Sorter::new(&self.scratch, self.workers.memory.quarter())
    }
}

/// Reads back the batches of the last pass, and runs `work` on them in parallel. `look_up` runs in
/// order, and gives what the sort between the passes found for a range of documents.
fn replay<Found: Send + 'static, Done: Send + 'static>(
    workers: Workers,
    spool: Spool,
    mut look_up: impl FnMut(Range<u64>) -> Result<Found> + Send + 'static,
    work: impl Fn(Batch, Found) -> Done + Clone + Send + 'static,
) -> impl Iterator<Item = Result<Done>> {
    let jobs = spool.replay().map(move |packed| {
        let packed = packed?;
        Ok((look_up(packed.numbers.clone())?, packed))
    });
    let unpack_and_work = move |(found, packed): (Found, Packed)| Ok(work(packed.unpack()?, found));
    workers.map(jobs, |(_, packed)| packed.weight(), unpack_and_work)
}
