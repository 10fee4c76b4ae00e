//! The stream of blocks over all files of a corpus.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use toolkit::{Error, Result, console};

use crate::documents::{BLOCK_BYTES, Documents, Records};
use crate::jsonl::JsonLines;
use crate::lines::Lines;
use crate::source::{Format, Source};
use crate::table::Table;
use crate::text::Text;
use crate::{Corpus, ReadCounts};

/// Up to 1 MiB of documents, each ended by a line feed. A longer document is cut between two
/// words and goes on in the next block.
pub struct Block {
    /// The documents.
    pub text: String,
    /// How much of [`Corpus::bytes`] has been read.
    pub position: u64,
    /// The counts so far; in the last block, for the whole corpus.
    pub counts: ReadCounts,
}

impl Block {
    /// Warns if most documents are lines of one width that stop mid-sentence.
    pub fn warn_if_hard_wrapped(&self) {
        let lines: Vec<&str> = self.text.lines().take(2000).collect();
        let mut widths: Vec<usize> = lines.iter().map(|line| line.chars().count()).collect();
        widths.sort_unstable();
        let margin = widths.get(widths.len() * 95 / 100).copied().unwrap_or(0);
        let wrapped = lines.iter().filter(|line| {
            line.chars().count() * 5 >= margin * 4 && line.ends_with(char::is_alphabetic)
        });
        if lines.len() >= 20 && (40..=120).contains(&margin) && wrapped.count() * 2 > lines.len() {
            console::warn(format_args!(
                "the text looks hard-wrapped at {margin} characters, and each line is read as a \
                 document, so later positions would never be trained; \
                 use --document paragraph, or shard-writer's --packing concat"
            ));
        }
    }
}

/// An iterator over the [`Block`]s of a [`Corpus`]. It ends after its first error.
pub struct Blocks {
    corpus: Corpus,
    documents: Documents,
    /// The file being read, or the next to open.
    index: usize,
    file: Option<Box<dyn Records>>,
    documents_before_root: u64,
    position: Arc<AtomicU64>,
    done: bool,
}

impl Blocks {
    pub(crate) fn new(corpus: Corpus) -> Self {
        let mut documents = Documents::default();
        documents.skip_invalid = corpus.reading.skip_invalid;
        let position = Arc::default();
        Self {
            corpus,
            documents,
            index: 0,
            file: None,
            documents_before_root: 0,
            position,
            done: false,
        }
    }

    fn open(&self, source: &Source) -> Result<Box<dyn Records>> {
        let reading = &self.corpus.reading;
        let lines = || Lines::new(&source.path, source.open(self.position.clone())?, reading);
        Ok(match source.format {
            Format::Text => Box::new(Text::new(lines()?, reading.document)),
            Format::Csv | Format::Tsv => Box::new(Table::new(lines()?, source.format, reading)),
            Format::JsonLines => Box::new(JsonLines::new(lines()?, reading)),
            #[cfg(feature = "parquet")]
            Format::Parquet => {
                Box::new(crate::parquet::Parquet::open(source, reading, self.position.clone())?)
            }
            #[cfg(not(feature = "parquet"))]
            Format::Parquet => {
                return Err(Error::at(&source.path, "this build does not read Parquet")
                    .help("build with `--features parquet`"));
            }
        })
    }

    fn close_file(&mut self) -> Result<()> {
        let root = self.corpus.sources[self.index].root;
        (self.file, self.index) = (None, self.index + 1);
        self.documents.counts.files += 1;
        if self.corpus.sources.get(self.index).is_none_or(|next| next.root != root) {
            let documents = self.documents.counts.documents;
            if std::mem::replace(&mut self.documents_before_root, documents) == documents {
                let help = match (self.documents.counts.invalid, self.documents.counts.without_text)
                {
                    (0, 0) => "check the path, or leave this input out",
                    (0, _) => {
                        "if its text is in another column or field, name that with --text-column"
                    }
                    _ => "--skip-invalid has dropped records; leave it out to see why",
                };
                let error = Error::at(&self.corpus.roots[root], "is empty: it holds no text");
                return Err(error.help(help));
            }
        }
        Ok(())
    }

    fn next_block(&mut self) -> Result<Block> {
        while !self.documents.has_full_block() && self.index < self.corpus.sources.len() {
            match &mut self.file {
                None => self.file = Some(self.open(&self.corpus.sources[self.index])?),
                Some(file) => {
                    if !file.read(&mut self.documents)? {
                        self.close_file()?;
                    }
                }
            }
        }
        self.done = !self.documents.has_full_block();
        let text = self.documents.take_block().ok_or_else(|| {
            let source = &self.corpus.sources[self.index.min(self.corpus.sources.len() - 1)];
            let cause = format!("over {} MiB without a space or punctuation", BLOCK_BYTES >> 20);
            Error::at(&source.path, cause).help("check that this file is text")
        })?;
        let position = self.position.load(Ordering::Relaxed);
        Ok(Block { text, position, counts: self.documents.counts })
    }
}

impl Iterator for Blocks {
    type Item = Result<Block>;

    fn next(&mut self) -> Option<Self::Item> {
        let block = (!self.done).then(|| self.next_block())?;
        self.done |= block.is_err();
        Some(block)
    }
}
