//! Exact and near copies, by MinHash and locality-sensitive hashing on the disk.
//!
//! Sorting the keys of the signatures' bands gives candidate pairs. Those are then taken in the
//! order of the documents, and a document is compared with ones that are known to stay. So a chain
//! of small changes never removes a document that is unlike every kept one.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytemuck::{Pod, Zeroable};
use minhash::{Signature, Words};
use toolkit::Result;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::batch::{Document, Origin, Removal};
use crate::disk::{Scratch, Sorted, Sorter};
use crate::shape;
use crate::steps::Reason;

const NOBODY: u64 = u64::MAX;

/// What is stored of each document, at a place that follows from its number.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    signature: [u8; 128],
    text_hash: [u64; 2],
    /// The kept document that stands for this one: itself, its twin, or `NOBODY`.
    kept_as: u64,
    /// Where its origin starts and ends in the file of those.
    origin: [u64; 2],
}

const RECORD_BYTES: u64 = size_of::<Record>() as u64;

/// What a worker finds out about a document.
pub(crate) struct Fingerprint {
    record: Record,
    origin: Vec<u8>,
}

impl Fingerprint {
    /// A document that has been removed may find a twin, but cannot be one.
    pub(crate) fn new(document: &Document, words: &Words, source: &str, number: u64) -> Self {
        let record = Record {
            signature: Signature::of(words).0,
            text_hash: bytemuck::cast(text_hash(&document.text)),
            kept_as: if document.removal.is_none() { number } else { NOBODY },
            origin: [0; 2],
        };
        let origin = postcard::to_stdvec(&document.origin(source)).expect("every length is known");
        Self { record, origin }
    }
}

/// Texts that differ only in indentation and blank lines are exact copies.
fn text_hash(text: &str) -> u128 {
    shape::lines(text)
        .fold(0, |hash, line| hash ^ xxh3_128_with_seed(line.text.as_bytes(), hash as u64))
}

/// The fingerprints so far.
pub(crate) struct Index {
    scratch: Scratch,
    threshold: f64,
    records: BufWriter<File>,
    origins: BufWriter<File>,
    documents: u64,
    origin_bytes: u64,
    /// Pairs of a bucket's key and a document's number.
    buckets: Sorter,
}

impl Index {
    pub(crate) fn new(scratch: &Scratch, threshold: f64, buckets: Sorter) -> Result<Self> {
        let file = || scratch.file().map(|file| BufWriter::with_capacity(1 << 16, file));
        let (records, origins) = (file()?, file()?);
        let scratch = scratch.clone();
        Ok(Self { scratch, threshold, records, origins, documents: 0, origin_bytes: 0, buckets })
    }

    /// Adds the next document. One without a fingerprint takes no part.
    pub(crate) fn add(&mut self, fingerprint: Option<Fingerprint>) -> Result<()> {
        let mut stored = Record::zeroed();
        if let Some(Fingerprint { record, origin }) = fingerprint {
            self.buckets.push(record.text_hash[0], self.documents)?;
            if self.threshold < 1.0 {
                for band in Signature(record.signature).bands(self.threshold) {
                    self.buckets.push(band, self.documents)?;
                }
            }
            self.origins.write_all(&origin).map_err(self.scratch.write_error())?;
            let start = self.origin_bytes;
            self.origin_bytes += origin.len() as u64;
            stored = Record { origin: [start, self.origin_bytes], ..record };
        }
        self.documents += 1;
        self.records.write_all(bytemuck::bytes_of(&stored)).map_err(self.scratch.write_error())
    }

    /// A document's candidates in a bucket are its first member and the one before it. All pairs
    /// would be too many where thousands of pages share a template.
    pub(crate) fn finish(self, mut candidates: Sorter) -> Result<Twins> {
        let Self { scratch, threshold, records, origins, buckets, .. } = self;
        let mut buckets = buckets.finish()?;
        while let Some(bucket) = buckets.key() {
            let first = buckets.value_of(bucket)?.expect("the next pair has that key");
            let mut previous = first;
            while let Some(document) = buckets.value_of(bucket)? {
                candidates.push(document, first)?;
                if previous != first {
                    candidates.push(document, previous)?;
                }
                previous = document;
            }
        }
        let flushed = |file: BufWriter<File>| {
            file.into_inner().map_err(|error| scratch.write_error()(error.into_error()))
        };
        let (records, origins) = (flushed(records)?, flushed(origins)?);
        Ok(Twins { scratch, threshold, records, origins, candidates: candidates.finish()? })
    }
}

/// Decides which documents are copies.
pub(crate) struct Twins {
    scratch: Scratch,
    threshold: f64,
    records: File,
    origins: File,
    /// Pairs of a document's number and an earlier one's.
    candidates: Sorted,
}

struct Match {
    twin: Record,
    is_exact: bool,
    similarity: f64,
}

impl Twins {
    /// Documents must be asked for in order.
    pub(crate) fn of(&mut self, documents: Range<u64>) -> Result<Vec<Option<Removal>>> {
        documents.map(|document| self.of_one(document)).collect()
    }

    fn of_one(&mut self, document: u64) -> Result<Option<Removal>> {
        if self.candidates.key() != Some(document) {
            return Ok(None);
        }
        let own = self.record(document)?;
        let mut best: Option<Match> = None;
        while let Some(candidate) = self.candidates.value_of(document)? {
            let Some(twin) = self.kept_for(candidate)? else { continue };
            let is_exact = twin.text_hash == own.text_hash;
            let similarity = Signature(own.signature).similarity(&Signature(twin.signature));
            let is_copy = is_exact || (self.threshold < 1.0 && similarity >= self.threshold);
            let beats = |best: &Match| (is_exact, similarity) > (best.is_exact, best.similarity);
            if is_copy && best.as_ref().is_none_or(beats) {
                best = Some(Match { twin, is_exact, similarity });
            }
        }
        let Some(Match { twin, is_exact, similarity }) = best else { return Ok(None) };
        let own = Record { kept_as: twin.kept_as, ..own };
        let written = self.records.write_all_at(bytemuck::bytes_of(&own), document * RECORD_BYTES);
        written.map_err(self.scratch.write_error())?;
        Ok(Some(Removal {
            reason: if is_exact { Reason::Duplicate } else { Reason::NearDuplicate },
            score: Some(similarity),
            other: Some(self.origin(&twin).map_err(self.scratch.read_error())?),
        }))
    }

    fn kept_for(&self, document: u64) -> Result<Option<Record>> {
        let record = self.record(document)?;
        match record.kept_as {
            NOBODY => Ok(None),
            kept if kept == document => Ok(Some(record)),
            twin => self.record(twin).map(Some),
        }
    }

    fn record(&self, document: u64) -> Result<Record> {
        let mut record = Record::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut record);
        self.records
            .read_exact_at(bytes, document * RECORD_BYTES)
            .map_err(self.scratch.read_error())?;
        Ok(record)
    }

    fn origin(&self, record: &Record) -> io::Result<Origin> {
        let [start, end] = record.origin;
        let mut bytes = vec![0; (end - start) as usize];
        self.origins.read_exact_at(&mut bytes, start)?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }
}
