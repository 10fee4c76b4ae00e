//! The documents of all files of a corpus, each with its source, place, id and lines.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use toolkit::{Error, Result, console};

use crate::assembler::{Assembler, DocumentReader, WhiteSpace};
use crate::layouts::{Leipzig, WikiExtractor};
use crate::lines::Lines;
use crate::reading::Format;
use crate::signs::Signs;
use crate::text::Text;
use crate::text_column::TextColumn;
use crate::{Corpus, ReadCounts, Reading};

/// A batch ends once it has this much text.
pub(crate) const BATCH_BYTES: usize = 1 << 20;

/// A document or, where plain text runs on past a batch, a part of one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Document<'a> {
    /// The file that it is in.
    pub source: &'a Path,
    /// Where it starts, from 1: the line, or in Parquet the row.
    pub place: u64,
    /// Its `id` column, field or attribute, or its number in a numbered list.
    pub id: Option<&'a str>,
    /// Whether the file has the id as a number of JSON or Parquet.
    pub is_id_number: bool,
    /// Its lines, trimmed and joined by line feeds. Blank lines between them count as one.
    /// [`Corpus::verbatim_documents`] leaves the white space as it is.
    pub text: &'a str,
    /// Whether the document starts with this part.
    pub is_first: bool,
    /// Whether the document ends with this part.
    pub is_last: bool,
}

/// A [`Document`] as a batch stores it.
#[derive(Clone, Default)]
pub(crate) struct Entry {
    /// Where its text ends in the batch's.
    pub(crate) end: usize,
    pub(crate) place: u64,
    pub(crate) id: Option<Box<str>>,
    pub(crate) is_id_number: bool,
    pub(crate) is_first: bool,
    pub(crate) is_last: bool,
}

/// Documents that follow each other in one file. It can be handed to another thread.
pub struct Batch {
    pub(crate) source: PathBuf,
    text: String,
    entries: Vec<Entry>,
    /// How much of [`Corpus::bytes`] has been read.
    pub position: u64,
    /// The counts so far; in the last batch, for the whole corpus.
    pub counts: ReadCounts,
}

impl Batch {
    /// The file.
    pub fn source(&self) -> &Path {
        &self.source
    }

    /// The documents, in order.
    pub fn documents(&self) -> impl Iterator<Item = Document<'_>> {
        let starts = [0].into_iter().chain(self.entries.iter().map(|entry| entry.end));
        self.entries.iter().zip(starts).map(|(entry, start)| Document {
            source: &self.source,
            place: entry.place,
            id: entry.id.as_deref(),
            is_id_number: entry.is_id_number,
            text: &self.text[start..entry.end],
            is_first: entry.is_first,
            is_last: entry.is_last,
        })
    }
}

/// An iterator over the [`Batch`]es of a [`Corpus`]. It ends after its first error.
pub struct Documents {
    corpus: Corpus,
    assembler: Assembler,
    /// The file being read, or the next to open.
    index: usize,
    file: Option<Box<dyn DocumentReader>>,
    documents_before_file: u64,
    documents_before_root: u64,
    /// The files that gave no document.
    empty: Vec<PathBuf>,
    position: Arc<AtomicU64>,
}

impl Documents {
    pub(crate) fn new(corpus: Corpus, white_space: WhiteSpace) -> Self {
        Self {
            assembler: Assembler::new(corpus.reading.skip_invalid, white_space),
            corpus,
            index: 0,
            file: None,
            documents_before_file: 0,
            documents_before_root: 0,
            empty: Vec::new(),
            position: Arc::default(),
        }
    }

    fn open(&mut self) -> Result<Box<dyn DocumentReader>> {
        let (source, reading) = (&self.corpus.sources[self.index], &self.corpus.reading);
        let counts = &mut self.assembler.counts;
        let lines = || Lines::new(&source.path, source.open(self.position.clone())?, reading);
        Ok(match source.format {
            Format::Text => {
                let mut lines = lines()?;
                if self.corpus.asks_for_text_as_table() && lines.starts_with_tabbed_line()? {
                    let reading = Reading { no_quoting: true, ..reading.clone() };
                    return Ok(Box::new(TextColumn::in_table(
                        lines,
                        Format::Tsv,
                        &reading,
                        counts,
                    )?));
                }
                let signs = Signs::new(self.corpus.warned.clone(), reading);
                Box::new(Text::new(lines, reading.document, signs))
            }
            Format::Csv | Format::Tsv => {
                Box::new(TextColumn::in_table(lines()?, source.format, reading, counts)?)
            }
            Format::Jsonl => Box::new(TextColumn::in_json_lines(lines()?, reading)),
            Format::Wikiextractor => Box::new(WikiExtractor::new(lines()?)),
            Format::Leipzig => Box::new(Leipzig::new(lines()?)),
            #[cfg(feature = "parquet")]
            Format::Parquet => {
                let parquet =
                    crate::records::parquet::Parquet::open(source, self.position.clone())?;
                Box::new(TextColumn::in_parquet(parquet, &source.path, reading)?)
            }
            #[cfg(not(feature = "parquet"))]
            Format::Parquet => return Err(crate::source::no_parquet(&source.path)),
        })
    }

    fn close_file(&mut self) -> Result<()> {
        let source = &self.corpus.sources[self.index];
        source.require_unchanged()?;
        self.file = None;
        self.assembler.counts.files += 1;
        let ReadCounts { documents, invalid, without_text, .. } = self.assembler.counts;
        if std::mem::replace(&mut self.documents_before_file, documents) == documents {
            self.empty.push(source.path.clone());
        }
        let next = self.corpus.sources.get(self.index + 1);
        if next.is_none_or(|next| next.root != source.root)
            && std::mem::replace(&mut self.documents_before_root, documents) == documents
        {
            let help = match (invalid, without_text) {
                (0, 0) => "check the path, or leave this input out",
                (0, _) => "if its text is in another column or field, name that with --text-column",
                _ => "--skip-invalid has dropped records; leave it out to see why",
            };
            let root = &self.corpus.roots[source.root];
            return Err(Error::at(root, "is empty: it holds no text").help(help));
        }
        if next.is_none() && !self.empty.is_empty() && self.corpus.warned.is_first("empty") {
            let (count, names) =
                (console::count(self.empty.len()), crate::walk::some_of(&self.empty));
            console::warn(format_args!("{count} file(s) are empty, and hold no text: {names}"));
        }
        self.index += 1;
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Batch> {
        let source = self.corpus.sources[self.index].path.clone();
        let mut file = match self.file.take() {
            Some(file) => file,
            None => self.open()?,
        };
        let mut has_more = true;
        while has_more && !self.assembler.is_full() {
            has_more = file.read(&mut self.assembler)?;
        }
        self.file = Some(file);
        if !has_more {
            self.close_file()?;
        }
        let (text, entries) = self.assembler.take();
        let position = self.position.load(Ordering::Relaxed);
        Ok(Batch { source, text, entries, position, counts: self.assembler.counts })
    }
}

impl Iterator for Documents {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.corpus.sources.get(self.index)?;
        Some(self.next_batch().map_err(|error| {
            let source = std::mem::replace(&mut self.index, usize::MAX);
            // A file that is being rewritten also looks damaged, and that is not the cause.
            self.corpus.sources[source].require_unchanged().err().unwrap_or(error)
        }))
    }
}
