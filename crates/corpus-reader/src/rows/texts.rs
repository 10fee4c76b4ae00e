//! Every text in some files of rows, whatever their columns are called.

use std::path::{Path, PathBuf};

use toolkit::{Input, Result};

use super::{Content, Expected, RowFile, RowReading};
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
        let file = RowFile::open(path, &self.flags, &expected)?;
        let columns = match file.header.words_and_tags {
            Some([words, _]) => vec![words],
            None => (0..file.header.width.unwrap_or(0)).collect(),
        };
        for record in file.records(columns, Ok) {
            let record = record?;
            visit_texts(record.values, &mut |text| visit(record.place, text))?;
        }
        Ok(())
    }
}

/// Visits the texts in `values`, at any depth.
fn visit_texts(values: Vec<Value>, visit: &mut impl FnMut(&str) -> Result<()>) -> Result<()> {
    let is_word = |item: &Value| item.scalar().is_some_and(|text| !text.contains(' '));
    values.into_iter().try_for_each(|value| match value {
        Value::Text(text) | Value::Number(text) => visit(&text),
        Value::List(words) if words.iter().all(is_word) => {
            visit(&Vec::from_iter(words.iter().filter_map(Value::scalar)).join(" "))
        }
        Value::List(items) => visit_texts(items, visit),
        Value::Object(fields) => {
            visit_texts(fields.into_iter().map(|(_, value)| value).collect(), visit)
        }
        _ => Ok(()),
    })
}
