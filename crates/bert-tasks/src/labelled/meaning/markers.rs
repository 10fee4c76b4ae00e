//! Markers that some published files put on every word or label, and that are no part of either.

use corpus_reader::rows::LABEL_MARKER;
use toolkit::console;

use crate::labelled::{LabelForm, RecordFile};

pub(super) fn strip(file: &mut RecordFile) {
    if file.form == LabelForm::Cells
        && file.label_order.is_empty()
        && file.labels().all(|(label, _)| label.is_empty() || label.starts_with(LABEL_MARKER))
    {
        file.form = LabelForm::Lists;
        for record in &mut file.records {
            let labels = record.labels[0].split(LABEL_MARKER).skip(1);
            record.labels = labels.map(|label| label.trim_end_matches([' ', ',']).into()).collect();
        }
    }
    let words = file.records.iter().flat_map(|record| &record.texts);
    let Some(marker) = language_marker(words).filter(|_| file.form == LabelForm::Tags) else {
        return;
    };
    console::note(format_args!(
        "{}: the \"{marker}\" before every word is left out",
        file.path.display()
    ));
    for word in file.records.iter_mut().flat_map(|record| &mut record.texts) {
        word.drain(..marker.len());
    }
}

/// The language's code that every word starts with, as `en:` does in WikiANN.
pub fn language_marker<'a>(words: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let mut words = words.into_iter().peekable();
    let (code, _) = words.peek()?.split_once(':')?;
    let is_code =
        code.len() >= 2 && code.chars().all(|c| c.is_ascii_lowercase() || "-_".contains(c));
    let marker = format!("{code}:");
    (is_code && words.all(|word| word.starts_with(&marker) && !word.contains("://")))
        .then_some(marker)
}
