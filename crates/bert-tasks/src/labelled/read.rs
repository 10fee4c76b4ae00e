//! From a file's rows to records: which form its labels have, and each row's texts and labels.

use std::path::Path;

use corpus_reader::rows::{Cell, Row, RowFile, RowReading};
use tokenizer::split_words;
use toolkit::console::{self, count};
use toolkit::{Error, Result};

use super::columns::{self, Found, Wanted};
use super::meaning::names_a_total;
use super::{LabelForm, Record, RecordFile, cells};
use crate::tagging::offsets::{self, Repairs};

/// A column with at least this many words in the mean row holds text.
const PROSE_WORDS: usize = 3;

/// The exports that are refused by name: columns that give each away, what it is, and the way on.
const OTHER_EXPORTS: [([&str; 2], &str, &str); 2] = [
    (
        ["_task_hash", "answer"],
        "an export of Prodigy, whose rejected answers would be learnt as right",
        "keep the accepted rows, without \"answer\", as `jq -c 'select(.answer == \"accept\") | del(.answer)'` does",
    ),
    (["annotations", "data"], "Label Studio's full JSON", "export it as JSON-MIN or CSV"),
];

/// A column that no flag or name has chosen, and what its cells are like.
struct OtherColumn {
    name: String,
    words: usize,
    /// Each row's cell as a tick. Kept only while the labels' columns are not known.
    indicators: Vec<Option<bool>>,
}

impl OtherColumn {
    /// A few stray cells do not hide a label's column. They are errors later.
    fn is_indicator(&self) -> bool {
        let strays = self.indicators.iter().filter(|cell| cell.is_none()).count();
        !columns::is_id(&self.name)
            && self.indicators.contains(&Some(true))
            && 10 * strays <= self.indicators.len()
    }
}

impl RecordFile {
    pub(crate) fn read(path: &Path, wanted: &Wanted, reading: &RowReading) -> Result<Self> {
        let source = RowFile::open(path, reading, &wanted.expected())?;
        refuse_other_exports(&source)?;
        let Found { texts, labels, is_label_doubtful, has_words } = wanted.find(&source)?;
        let chosen = [&texts[..], &labels].concat();
        let class_names = labels
            .first()
            .and_then(|&at| source.header.class_names.get(at))
            .filter(|_| !wanted.is_literal);
        let mut file = Self {
            path: path.into(),
            has_header: !source.header.names.is_empty(),
            width: source.header.width,
            columns: chosen.iter().map(|&column| source.name_of(column)).collect(),
            text_count: texts.len(),
            label_order: class_names.into_iter().flatten().map(|name| name.trim().into()).collect(),
            is_literal: wanted.is_literal,
            ..Self::default()
        };
        let no_label =
            columns::missing(&source, "no column has a usual name for the label", "label-column");
        let (mut rows, mut others) = read_rows(
            source,
            &chosen,
            labels.is_empty() || (is_label_doubtful && !wanted.is_literal),
        )?;
        if wanted.texts.is_empty() && wanted.like.is_none() {
            file.warn_of_unread_text(&others, &rows);
        }
        others.retain(OtherColumn::is_indicator);
        if labels.is_empty() && others.len() < 2 {
            return Err(no_label);
        }
        if rows
            .iter()
            .flat_map(|row| &row.cells[file.text_count..])
            .all(|cell| cells::indicator(cell).is_some())
        {
            file.add_indicators(others, &mut rows);
        }

        file.form = file.form_of(&rows, has_words, wanted.like);
        if file.form == LabelForm::Indicators {
            file.label_order =
                file.columns[file.text_count..].iter().map(|name| name.trim().into()).collect();
        }
        let (mut skipping, mut repairs) = (reading.skipping(), Repairs::default());
        for row in rows {
            let place = row.place;
            let record = file.record(row, &mut repairs).map_err(|cause| {
                file.error(place, cause)
                    .help("check --task and the columns, or drop such rows with --skip-invalid")
            });
            file.records.extend(skipping.admit(record)?);
        }
        skipping.finish()?;
        repairs.warn(&file);
        Ok(file)
    }

    /// Adds columns for the labels, which were found by their cells.
    fn add_indicators(&mut self, found: Vec<OtherColumn>, rows: &mut [Row]) {
        for OtherColumn { name, indicators, .. } in found {
            self.columns.push(name);
            for (row, indicator) in rows.iter_mut().zip(indicators) {
                let text = indicator.map_or("?", |is_on| if is_on { "1" } else { "" });
                row.cells.push(Cell::Text(text.into()));
            }
        }
    }

    /// A second text may be half of the task, so it is not passed over in silence.
    fn warn_of_unread_text(&self, others: &[OtherColumn], rows: &[Row]) {
        let has_words = matches!(rows[0].cells[0], Cell::List(_));
        let unread = others.iter().filter(|column| column.words >= PROSE_WORDS * rows.len());
        let unread = Vec::from_iter(unread.map(|column| column.name.as_str()));
        if let (Some(first), false) = (unread.first(), has_words) {
            console::warn(format_args!(
                "{}: the text in {} is not read; --text-column {},{first} would read a pair",
                self.path.display(),
                unread.join(" and "),
                self.columns[0],
            ));
        }
    }

    /// Unless the flags or the columns' names tell, the rows do.
    fn form_of(&self, rows: &[Row], has_words: Option<bool>, like: Option<&Self>) -> LabelForm {
        let mut labels = rows.iter().map(|row| &row.cells[self.text_count]);
        let is_list = |cell: &Cell| match cell {
            Cell::Text(text) => self.list_in(text).is_some(),
            _ => true,
        };
        if self.columns.len() > self.text_count + 1 {
            LabelForm::Indicators
        } else if labels.clone().any(offsets::holds_spans)
            || like
                .is_some_and(|like| like.form == LabelForm::Spans && like.columns == self.columns)
        {
            LabelForm::Spans
        } else if has_words.unwrap_or(matches!(rows[0].cells[0], Cell::List(_))) {
            LabelForm::Tags
        } else if labels.any(is_list) {
            LabelForm::Lists
        } else {
            LabelForm::Cells
        }
    }

    /// The labels of a cell that holds a list. The name of a class is none, whatever it looks like.
    fn list_in(&self, cell: &str) -> Option<Vec<String>> {
        cells::list(cell).filter(|_| !self.is_literal && self.label_order.is_empty())
    }

    fn record(&self, row: Row, repairs: &mut Repairs) -> Result<Record, String> {
        let Row { place, cells: mut texts, word_places, .. } = row;
        let mut labels = texts.split_off(self.text_count);
        let mut texts = cells::texts(texts, self.form == LabelForm::Tags)?;
        let labels = match (self.form, &mut labels[..]) {
            (LabelForm::Indicators, cells) => match self.ticked(cells) {
                // The sums under a spreadsheet's columns make a row without a label.
                Err(_) if names_a_total(&texts[0]) => vec![String::new()],
                labels => labels?,
            },
            (LabelForm::Spans, [spans]) => {
                let [text] = &texts[..] else { return Err("entities need one text, not a pair".into()) };
                let (words, tags) = offsets::as_tags(text, spans, place, repairs)?;
                texts = words;
                tags
            }
            (_, [Cell::List(labels)]) => std::mem::take(labels),
            (LabelForm::Tags, [Cell::Text(tags)]) => cells::words(tags),
            (_, [Cell::Text(label)]) => self.list_in(label).unwrap_or_else(|| vec![label.clone()]),
            _ => return Err("the label is no text, number or list, and no entities with a start, an end and a label".into()),
        };
        if self.form == LabelForm::Tags && labels.len() != texts.len() {
            return Err(format!(
                "{} word(s), but {} tag(s)",
                count(texts.len()),
                count(labels.len())
            ));
        }
        let labels = labels.iter().map(|label| label.trim().into()).collect();
        Ok(Record { place, texts, labels, word_places })
    }

    /// The names of the labels' columns in which a row has a tick.
    fn ticked(&self, row: &[Cell]) -> Result<Vec<String>, String> {
        let mut labels = Vec::new();
        for (cell, name) in row.iter().zip(&self.label_order) {
            let is_ticked = cells::indicator(cell).ok_or_else(|| {
                format!("the column \"{name}\" stands for a label, but has neither 0 nor 1")
            })?;
            labels.extend(is_ticked.then(|| name.clone()));
        }
        Ok(labels)
    }
}

/// About how many words with letters a text has. Two ideographs count as one.
fn words_in(text: &str) -> usize {
    let is_word = |word: &&str| word.contains(char::is_alphabetic);
    let spaced = text.split_whitespace().filter(is_word).count();
    if text.is_ascii() {
        return spaced;
    }
    let unspaced = split_words(text)
        .into_iter()
        .map(|word| &text[word])
        .filter(|word| is_word(word) && !word.is_ascii());
    spaced.max(unspaced.count() / 2)
}

fn refuse_other_exports(source: &RowFile) -> Result<()> {
    for ([first, second], what, help) in OTHER_EXPORTS {
        if source.named(first)?.is_some() && source.named(second)?.is_some() {
            return Err(Error::at(source.path(), format!("is {what}")).help(help));
        }
    }
    Ok(())
}

/// The rows with their `chosen` cells, and what the other columns are like.
fn read_rows(
    source: RowFile,
    chosen: &[usize],
    seeks_labels: bool,
) -> Result<(Vec<Row>, Vec<OtherColumn>)> {
    let new =
        |column| OtherColumn { name: source.name_of(column), words: 0, indicators: Vec::new() };
    let mut others = Vec::from_iter(source.other_columns(chosen).into_iter().map(new));
    let rows = source.read(chosen, |row| {
        for (column, cell) in others.iter_mut().zip(&row.others) {
            if let Cell::Text(text) = cell {
                column.words += words_in(text);
            }
            column.indicators.extend(seeks_labels.then(|| cells::indicator(cell)));
        }
        Ok(Row { others: Vec::new(), source: Default::default(), ..row })
    })?;
    Ok((rows, others))
}
