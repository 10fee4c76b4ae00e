//! Markers that some published files put on every word or label, and that are no part of either.

use corpus_reader::rows::LABEL_MARKER;
use toolkit::console;

use crate::labelled::{LabelForm, RecordFile};

pub(super) fn strip(file: &mut RecordFile) {
    if file.form == LabelForm::Cells
        && file.labels().all(|(label, _)| label.is_empty() || label.starts_with(LABEL_MARKER))
    {
        file.form = LabelForm::Lists;
        for record in &mut file.records {
            let labels = record.labels[0].split(LABEL_MARKER).skip(1);
            record.labels = labels.map(|label| label.trim_end_matches([' ', ',']).into()).collect();
        }
    }
    let Some(marker) = language_marker(file) else { return };
    console::note(format_args!(
        "{}: the \"{marker}\" before every word is left out",
        file.path.display()
    ));
    for word in file.records.iter_mut().flat_map(|record| &mut record.texts) {
        word.drain(..marker.len());
    }
}

/// The language's code that every word starts with, as `en:` does in WikiANN.
fn language_marker(file: &RecordFile) -> Option<String> {
    let mut words = file.records.iter().flat_map(|record| &record.texts).peekable();
    let (code, _) = words.peek().filter(|_| file.form == LabelForm::Tags)?.split_once(':')?;
    let is_code =
        code.len() >= 2 && code.chars().all(|c| c.is_ascii_lowercase() || "-_".contains(c));
    let marker = format!("{code}:");
    (is_code && words.all(|word| word.starts_with(&marker))).then_some(marker)
}
