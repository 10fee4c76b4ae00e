//! A file of texts that a model is to label.

use std::collections::HashSet;
use std::path::Path;

use bert_infer::Spacing;
use corpus_reader::rows::{Cell, Content, Row, RowFile, RowReading};
use tokenizer::{split_words, with_spaces};
use toolkit::{Error, Result};

use super::columns::Wanted;
use super::{LabelForm, Record, RecordFile, cells};

impl RecordFile {
    /// The rows that are not blank, without labels, in the `form` that their labels will have. `like` is a labelled
    /// file of the same task, and `texts` the value of `--text-column`.
    pub(crate) fn read_unlabelled(
        path: &Path,
        form: LabelForm,
        (like, texts): (Option<&Self>, &[String]),
        reading: &RowReading,
    ) -> Result<Self> {
        let mut file = Self { path: path.into(), form, ..Self::default() };
        let named =
            like.filter(|like| like.has_header).map(|like| &like.columns[..like.text_count]);
        let wanted = Wanted {
            texts: if like.is_some() { &[] } else { texts },
            label: None,
            content: Content::Unlabelled,
            remembered: named.unwrap_or_default(),
            is_for_tagger: file.has_words(),
            like: None,
            is_literal: false,
            takes_rarer_pairs: false,
        };
        let source = RowFile::open(path, reading, &wanted.expected())?;
        let found = wanted.find(&source)?;
        (file.has_header, file.text_count) = (!source.header.names.is_empty(), found.texts.len());
        file.columns = found.texts.iter().map(|&column| source.name_of(column)).collect();
        if like.map_or(file.has_words() && file.text_count > 1, |like| {
            like.text_count != file.text_count
        }) {
            return Err(Error::at(
                path,
                "has pairs where the task has single texts, or the reverse",
            )
            .help("give its columns the names that those of the training file have"));
        }
        let spacing = file.spacing();
        let records = source.read(&found.texts, |Row { place, cells, word_places, .. }| {
            let is_cut =
                found.has_words.unwrap_or(matches!(cells[0], Cell::List(_))) && spacing.is_some();
            let mut texts = cells::texts(cells, is_cut).map_err(|cause| {
                Error::at(path, cause).line(place).help("drop such rows with --skip-invalid")
            })?;
            if let Some(spacing) =
                spacing.filter(|&spacing| !is_cut || spacing == Spacing::AsWritten)
            {
                let text = texts.join(" ");
                texts = with_spaces(&text, &split_words(&text));
                if spacing == Spacing::Bare {
                    texts.iter_mut().for_each(|word| *word = word.trim().into());
                }
            }
            Ok(Record { place, texts, labels: Vec::new(), word_places })
        })?;
        file.records = records;
        file.records.retain(|record| record.texts.iter().any(|text| !text.trim().is_empty()));
        if file.records.is_empty() {
            return Err(Error::at(path, "holds no text").help("check the path"));
        }
        Ok(file)
    }

    /// Drops the rows whose texts are in `others`. Spaces do not count, since a tagger's files may cut words otherwise.
    pub(crate) fn remove_texts_of<'a>(&mut self, others: impl Iterator<Item = &'a Self>) {
        let key = |record: &Record| {
            let letters = record.texts.iter().flat_map(|text| text.split_whitespace());
            blake3::hash(String::from_iter(letters).to_lowercase().as_bytes())
        };
        let known: HashSet<_> = others.flat_map(|file| &file.records).map(key).collect();
        self.records.retain(|record| !known.contains(&key(record)));
    }
}
