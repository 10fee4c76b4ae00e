//! The corpus as small batches of whole documents.

use std::collections::VecDeque;

use corpus_reader::{Corpus, Documents};
use toolkit::{Error, Result, console};

use crate::batch::{Batch, Document};
use crate::memory::Memory;

const BATCH_BYTES: usize = 256 << 10;

pub(crate) struct Batches {
    reader: Documents,
    memory: Memory,
    ready: VecDeque<Batch>,
    /// The start of a document that the reader gives in parts.
    text: String,
    documents: u64,
}

impl Batches {
    pub(crate) fn new(corpus: &Corpus, memory: Memory) -> Self {
        let reader = corpus.verbatim_documents();
        Self { reader, memory, ready: VecDeque::new(), text: String::new(), documents: 0 }
    }

    /// Adds at least one batch, which may be empty, since it carries the reader's counts.
    fn add(&mut self, read: &corpus_reader::Batch) -> Result<()> {
        let start = |first| Batch {
            read: read.counts,
            position: read.position,
            ..Batch::new(read.source(), first)
        };
        let mut batch = start(self.documents);
        let mut weight = 0;
        for part in read.documents() {
            if self.text.len() + part.text.len() > self.memory.longest_document() {
                return Err(self.too_long().in_file(part.source).line(part.place));
            }
            self.text.push_str(part.text);
            if !part.is_last {
                continue;
            }
            let id = part.id.map(|id| {
                if part.is_id_number { id.into() } else { serde_json::Value::from(id).to_string() }
            });
            let text = std::mem::take(&mut self.text);
            let document = Document { place: part.place, id, text, removal: None };
            weight += document.weight();
            batch.documents.push(document);
            self.documents += 1;
            if weight >= BATCH_BYTES {
                self.ready.push_back(std::mem::replace(&mut batch, start(self.documents)));
                weight = 0;
            }
        }
        self.ready.push_back(batch);
        Ok(())
    }

    fn too_long(&self) -> Error {
        let limit = console::size(self.memory.longest_document() as u64);
        let or_memory = if self.memory.limits_documents() { ", or raise --max-memory" } else { "" };
        Error::new(format!("this document is longer than the limit of {limit}")).help(format!(
            "cut the text into several documents, as --document line and paragraph do{or_memory}"
        ))
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ready.is_empty()
            && let Err(error) = self.reader.next()?.and_then(|read| self.add(&read))
        {
            return Some(Err(error));
        }
        self.ready.pop_front().map(Ok)
    }
}
