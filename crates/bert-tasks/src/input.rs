//! The texts that `predict` and `embed` are given, in chunks: arguments, lines of standard input, or the rows of `--input`.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, sync_channel};

use crate::finetuning::Journal;
use crate::labelled::cells;
use crate::labelled::columns::Wanted;
use crate::labelled::meaning::markers::language_marker;
use bert_infer::texts::{Texts, no_text};
use bert_model::Unit;
use clap::Args;
use corpus_reader::rows::{Cell, Content, Row, RowFile, RowReading, RowSource};
use toolkit::{Error, Given, Result, console};

/// A chunk ends at this much text, or at so many rows, for each pair of threads. Each then has dozens of batches.
const CHUNK_BYTES: usize = 1 << 18;
const CHUNK_ROWS: usize = 1024;
/// How many rows of a pipe are read ahead.
const ROWS_AHEAD: usize = 256;

#[derive(Args)]
pub struct InputFlags {
    /// Instead of TEXT: a text on each line, a table, .xlsx, JSON Lines, Parquet or CoNLL; "-" is
    /// standard input
    #[arg(long, value_name = "FILE", conflicts_with = "texts")]
    pub input: Option<PathBuf>,

    /// The column of the text or the words, or two for a pair; an index counts from 0 [default: those
    /// that the model was trained on, or else by the usual names]
    #[arg(long, value_name = "NAME[,NAME]", value_delimiter = ',')]
    pub text_column: Vec<String>,

    #[command(flatten)]
    texts: Texts,

    #[command(flatten)]
    reading: RowReading,
}

/// One line, row or sentence.
#[derive(Default)]
pub struct Item {
    pub place: u64,
    /// The text, the pair, or the words.
    pub texts: Vec<String>,
    pub has_words: bool,
    /// A cell for each of [`Layout::others`].
    pub others: Vec<Cell>,
    pub source: RowSource,
    /// In CoNLL, the line of each word.
    pub word_places: Vec<u64>,
}

/// The input's columns, by name.
#[derive(Clone)]
pub struct Layout {
    pub texts: Vec<String>,
    pub others: Vec<String>,
    /// All of them in their order, if it is CoNLL.
    pub conll: Option<Vec<String>>,
}

type Items = Box<dyn Iterator<Item = Result<Item>> + Send>;

enum Source {
    File(Items),
    /// A thread reads the pipe, so that what has arrived is answered without waiting for more.
    Pipe(Receiver<Result<Item>>),
}

pub struct Input {
    pub layout: Layout,
    source: Source,
    thread_pairs: usize,
    /// The error to end with. It is dropped at the first row that counts.
    if_empty: Option<Error>,
    /// Whether a blank row counts, as it does in a file.
    counts_blank_rows: bool,
    /// An error that came after rows which had yet to be answered.
    failure: Option<Error>,
}

impl Input {
    pub fn open(
        flags: &InputFlags,
        given: &Given,
        unit: Unit,
        job: Option<&Journal>,
    ) -> Result<Self> {
        let Some(path) = &flags.input else {
            let idle = "text-column input-format sheet delimiter no-quoting encoding skip-invalid";
            given.warn_if_any(idle, "it applies to --input");
            let item = |(text, place): (Result<String>, u64)| {
                Ok(Item { place, texts: vec![text?], ..Item::default() })
            };
            let items = Box::new(flags.texts.stream().zip(1..).map(item));
            let layout = Layout { texts: vec!["text".into()], others: Vec::new(), conll: None };
            return Ok(Self::new(
                layout,
                items,
                flags.texts.are_on_standard_input(),
                no_text(),
                false,
            ));
        };
        let path = if path == "-" { Path::new("/dev/stdin") } else { path };
        let wanted = Wanted {
            texts: &flags.text_column,
            label: None,
            content: Content::Unlabelled,
            remembered: job.map_or(&[], Journal::text_columns),
            is_for_tagger: unit == Unit::Token,
            like: None,
            is_literal: false,
            takes_rarer_pairs: false,
        };
        let file = RowFile::open(path, &flags.reading, &wanted.expected())?;
        let found = wanted.find(&file)?;
        let names =
            |columns: &[usize]| Vec::from_iter(columns.iter().map(|&column| file.name_of(column)));
        let layout = Layout {
            texts: names(&found.texts),
            others: names(&file.other_columns(&found.texts)),
            conll: file.header.words_and_tags.map(|_| names(&file.other_columns(&[]))),
        };
        console::note(format_args!("input: column {}", layout.texts.join(" and ")));
        let is_as_trained = wanted
            .remembered
            .iter()
            .map(|name| name.to_lowercase())
            .eq(layout.texts.iter().map(|name| name.to_lowercase()));
        if !is_as_trained
            && !wanted.remembered.is_empty()
            && wanted.texts.is_empty()
            && !layout.others.is_empty()
            && layout.conll.is_none()
        {
            console::warn(format_args!(
                "the model was trained on column {}, which this file lacks",
                wanted.remembered.join(" and ")
            ));
        }

        let (is_pipe, owned_path) = (file.is_pipe(), path.to_owned());
        let items = file.rows(&found.texts, move |Row { place, cells, others, word_places, source }| {
            let error = |cause: &str| {
                Error::at(&owned_path, cause).line(place).help("name a column of texts with --text-column, or drop such rows with --skip-invalid")
            };
            let has_words = found.has_words.unwrap_or(matches!(cells[0], Cell::List(_)));
            if has_words && unit == Unit::Sequence {
                return Err(error("the model reads whole texts, but the input has lists of words"));
            }
            let mut texts = cells::texts(cells, has_words).map_err(error)?;
                if let Some(marker) = language_marker(&texts).filter(|_| has_words) {
                    texts.iter_mut().for_each(|word| drop(word.drain(..marker.len())));
                }
                Ok(Item {
                    place,
                    texts, has_words, others, source, word_places })
        });
        let if_empty = Error::at(path, "is empty: it holds no row").help("check the path");
        Ok(Self::new(layout, Box::new(items), is_pipe, if_empty, true))
    }

    fn new(
        layout: Layout,
        mut items: Items,
        is_pipe: bool,
        if_empty: Error,
        counts_blank_rows: bool,
    ) -> Self {
        let source = if is_pipe {
            let (sender, receiver) = sync_channel(ROWS_AHEAD);
            std::thread::spawn(move || items.try_for_each(|item| sender.send(item).ok()));
            Source::Pipe(receiver)
        } else {
            Source::File(items)
        };
        let thread_pairs = rayon::current_num_threads().div_ceil(2);
        Self {
            layout,
            source,
            thread_pairs,
            if_empty: Some(if_empty),
            counts_blank_rows,
            failure: None,
        }
    }

    /// The next rows, or `None` at the end.
    pub fn next_chunk(&mut self) -> Result<Option<Vec<Item>>> {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while self.failure.is_none()
            && bytes < self.thread_pairs * CHUNK_BYTES
            && chunk.len() < self.thread_pairs * CHUNK_ROWS
        {
            let next = match &mut self.source {
                Source::File(items) => items.next(),
                Source::Pipe(items) if chunk.is_empty() => items.recv().ok(),
                Source::Pipe(items) => items.try_recv().ok(),
            };
            match next {
                None => break,
                Some(Err(error)) => self.failure = Some(error),
                Some(Ok(item)) => {
                    self.if_empty.take_if(|_| self.counts_blank_rows || !item.is_blank());
                    bytes += item.bytes();
                    chunk.push(item);
                }
            }
        }
        if !chunk.is_empty() {
            return Ok(Some(chunk));
        }
        self.failure.take().or(self.if_empty.take()).map_or(Ok(None), Err)
    }
}

impl Item {
    pub fn is_blank(&self) -> bool {
        self.texts.iter().all(|text| text.trim().is_empty())
    }

    /// About how much text it holds. The other columns count less, since the model does not read them.
    fn bytes(&self) -> usize {
        let of_cell = |cell: &Cell| match cell {
            Cell::Text(text) => text.len(),
            Cell::List(items) => items.iter().map(String::len).sum(),
            Cell::Nested(json) => json.to_string().len(),
        };
        self.texts.iter().map(String::len).sum::<usize>()
            + self.others.iter().map(of_cell).sum::<usize>() / 16
    }
}
