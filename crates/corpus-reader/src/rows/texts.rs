//! Every text in some files of rows, whatever their columns are called.

use std::path::{Path, PathBuf};

use toolkit::{Input, Result};

use super::{Cell, Content, Expected, RowFile, RowReading};
use crate::reading::Format;
use crate::records::Value;
use crate::{Corpus, Reading};

/// The names by which a header is found. A table with none of them is read from its first line.
const USUAL_NAMES: [&str; 10] = [
    "id",
    "label",
    "text",
    "sentence",
    "sentence1",
    "question",
    "query",
    "premise",
    "context",
    "review",
];

/// Files and folders of any format that a [`RowFile`] reads, such as a user's test sets.
pub struct Texts {
    corpus: Corpus,
    flags: RowReading,
}

impl Texts {
    /// Lists the files. Of `reading`, only `--skip-invalid` applies: the rest describes a corpus.
    pub fn open(paths: &[PathBuf], reading: &Reading, output_dir: &Path) -> Result<Self> {
        let plain = Reading { skip_invalid: reading.skip_invalid, ..Reading::default() };
        // Naming a format makes the walk take unknown extensions too, such as CoNLL's.
        let any_extension = Reading { input_format: Some(Format::Text), ..plain.clone() };
        let corpus = Corpus::open(paths, &any_extension, Some(output_dir))?;
        Ok(Self { corpus, flags: RowReading::from(&plain) })
    }

    /// The files that are read.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.corpus.files()
    }

    /// The name and content hash of each path.
    pub fn inputs(&self, threads: usize) -> Result<Vec<Input>> {
        self.corpus.inputs(threads)
    }

    /// Visits each cell of one of the files with its row's place. A list of words is one text.
    pub fn for_each_in(
        &self,
        path: &Path,
        mut visit: impl FnMut(u64, &str) -> Result<()>,
    ) -> Result<()> {
        let names = USUAL_NAMES.map(String::from).into();
        let expected = Expected { names, has_indices: true, content: Content::Unlabelled };
        let sheet = RowFile::open(path, &self.flags, &expected)?;
        let columns = match sheet.header.words_and_tags {
            Some([words, _]) => vec![words],
            None => (0..sheet.header.width.unwrap_or(0)).collect(),
        };
        for record in sheet.records(&columns, Ok) {
            let record = record?;
            visit_texts(record.values, &mut |text| visit(record.place, text))?;
        }
        Ok(())
    }
}

/// Visits the texts in `values`, at any depth.
fn visit_texts(values: Vec<Value>, visit: &mut impl FnMut(&str) -> Result<()>) -> Result<()> {
    values.into_iter().try_for_each(|value| match Cell::new(value) {
        Ok(Cell::Text(text)) => visit(&text),
        Ok(Cell::List(texts)) if texts.iter().any(|text| text.contains(' ')) => {
            texts.iter().try_for_each(|text| visit(text))
        }
        Ok(Cell::List(words)) => visit(&words.join(" ")),
        Err(Value::List(nested) | Value::Object(nested)) => visit_texts(nested, visit),
        Err(_) => Ok(()),
    })
}
