//! Writes predictions as they come: to the terminal, as JSON, or into a file. Each is one line or row.

use std::collections::BTreeMap;
use std::path::Path;

use bert_infer::ResultsFile;
use bert_model::{StockHead, Unit};
use bert_tasks::finetuning::Columns;
use bert_tasks::tagging::spans::Scheme;
use corpus_reader::rows::{Cell, RowSource};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use toolkit::console::{self, count, escape};
use toolkit::{Error, Result};

use super::classifier::{Scored, is_multi_label};
use super::table::{Table, joined};
use super::tagging::Tagged;
use super::{Flags, Prediction};
use bert_tasks::input::{Item, Layout};

/// The header of each kind of table that we write for plain texts.
const HEADERS: [&str; 3] =
    ["line,text,label,score", "line,text,text_pair,label,score", "line,text,words,tags"];
/// The keys that only some JSON records have.
const OPTIONAL_KEYS: [&str; 2] = ["labels", "columns"];

enum Format {
    Table(Table),
    JsonLines,
    /// The input's lines, with the tags in them.
    Conll(TagColumn),
}

/// Where a word's line of CoNLL gets its tag.
enum TagColumn {
    Replaced(usize),
    /// As `NE=TAG` in CoNLL-U's last column.
    Misc,
    Added,
}

pub(super) struct Writer<'a> {
    file: Option<(ResultsFile<'a>, Format)>,
    prints_json: bool,
    /// Whether a line on the terminal joins its labels, and does not rank them.
    joins_labels: bool,
    layout: Layout,
    written: u64,
}

impl<'a> Writer<'a> {
    /// Fails now if the file could not be written, or would replace the input or anything but results.
    pub(super) fn new(
        flags: &'a Flags,
        prints_json: bool,
        head: &StockHead,
        layout: &Layout,
        trained: Option<&Columns>,
    ) -> Result<Self> {
        let open = |path: &'a Path| -> Result<_> {
            let table = |delimiter| Format::Table(Table::new(delimiter, head, layout, flags.top_k));
            let format =
                match &*path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
                    "csv" => table(b','),
                    "tsv" => table(b'\t'),
                    "jsonl" => Format::JsonLines,
                    "conllu" | "conll" => {
                        match layout.conll.as_ref().filter(|_| head.unit == Unit::Token) {
                            Some(names) => Format::Conll(TagColumn::among(names, head, trained)),
                            None => {
                                return Err(Error::at(
                                    path,
                                    "CoNLL is written only by a tagger, for CoNLL",
                                )
                                .help("choose .csv, .tsv or .jsonl"));
                            }
                        }
                    }
                    _ => {
                        return Err(Error::at(
                            path,
                            "--output must end with .csv, .tsv, .jsonl or .conllu",
                        ));
                    }
                };
            let header = match &format {
                Format::Table(table) => table.line(&table.header),
                _ => Vec::new(),
            };
            let line = String::from_utf8_lossy(&header).trim_end().to_owned();
            let is_ours = move |first: &str| {
                (!line.is_empty() && first == line) || is_usual_first_line(first)
            };
            let mut file =
                ResultsFile::new(path, flags.source.input.as_deref(), Box::new(is_ours))?;
            file.append(&header)?;
            Ok((file, format))
        };
        let file = flags.output.as_deref().map(open).transpose()?;
        let joins_labels = flags.top_k.is_none() && is_multi_label(head);
        Ok(Self { file, prints_json, joins_labels, layout: layout.clone(), written: 0 })
    }

    /// Returns false once nobody reads the results any more.
    pub(super) fn write(&mut self, items: Vec<Item>, predictions: Vec<Prediction>) -> Result<bool> {
        let mut printed = Vec::new();
        for (item, mut prediction) in items.iter().zip(predictions) {
            if self.prints_json || matches!(self.file, Some((_, Format::JsonLines))) {
                prediction.columns = other_columns(item, &self.layout);
            }
            if let Some((file, format)) = &mut self.file {
                file.append(&match format {
                    Format::Table(table) => table.row(item, &prediction),
                    Format::JsonLines => {
                        (serde_json::to_string(&prediction).expect("JSON") + "\n").into()
                    }
                    Format::Conll(column) => column.sentence(item, &prediction).into(),
                })?;
            }
            if self.prints_json {
                printed.push(format!(
                    "{}{}",
                    if self.written == 0 { '[' } else { ',' },
                    console::json(&prediction)
                ));
            } else if self.file.is_none() {
                printed.push(line(&prediction, self.joins_labels));
            }
            self.written += 1;
        }
        Ok(printed.is_empty() || console::print(&printed.join("\n"))? || self.file.is_some())
    }

    pub(super) fn finish(self) -> Result<()> {
        let mut last_line = String::new();
        if let Some((file, _)) = self.file {
            last_line = format!("{}: {} result(s)", console::path(file.path), count(self.written));
            file.finish()?;
        }
        if self.prints_json {
            last_line = "]".into();
        }
        if last_line.is_empty() { Ok(()) } else { console::print(&last_line).map(drop) }
    }
}

/// Whether `line` is one of our usual headers, or a record with just our keys.
fn is_usual_first_line(line: &str) -> bool {
    let keys = |record: Value| {
        let keys = record.as_object()?.keys().filter(|key| !OPTIONAL_KEYS.contains(&key.as_str()));
        Some(Vec::from_iter(keys.cloned()))
    };
    HEADERS.contains(&line.replace('\t', ",").as_str())
        || serde_json::from_str(line).ok().and_then(keys) == keys(json!(Prediction::default()))
}

/// A JSON record keeps its own fields and their types.
fn other_columns(item: &Item, layout: &Layout) -> BTreeMap<String, Box<RawValue>> {
    if let RowSource::Json(record) = &item.source {
        let mut fields: BTreeMap<String, _> = serde_json::from_str(record).unwrap_or_default();
        fields.retain(|key, _| !layout.texts.iter().any(|text| text.eq_ignore_ascii_case(key)));
        return fields;
    }
    let mut columns = BTreeMap::new();
    for (name, cell) in layout.others.iter().zip(&item.others) {
        let value = match cell {
            Cell::Text(text) => to_raw_value(text),
            Cell::List(items) => to_raw_value(items),
            Cell::Nested(json) => to_raw_value(json),
        };
        let mut name = name.clone();
        while columns.contains_key(&name) {
            name.push('_');
        }
        columns.insert(name, value.expect("JSON"));
    }
    columns
}

impl TagColumn {
    /// The column that the model was trained on. Failing that, entities go into MISC and other tags into UPOS.
    fn among(names: &[String], head: &StockHead, trained: Option<&Columns>) -> Self {
        let find = |wanted: &str| names.iter().position(|name| name.eq_ignore_ascii_case(wanted));
        let trained = trained.and_then(|columns| find(columns.labels.first()?));
        match (trained, find("upos")) {
            (Some(column), _) => Self::Replaced(column),
            (None, Some(column)) if Scheme::of(&head.labels).is_none() => Self::Replaced(column),
            _ if find("misc") == Some(names.len() - 1) => Self::Misc,
            _ => Self::Added,
        }
    }

    fn sentence(&self, item: &Item, prediction: &Prediction) -> String {
        let RowSource::Conll(lines) = &item.source else { unreachable!("the input is CoNLL") };
        let width = 1 + item.others.len();
        let mut tags = item.word_places.iter().zip(prediction.words.iter().flatten()).peekable();
        let lines =
            lines.iter().skip_while(|(_, line)| line.trim().is_empty()).map(|(place, line)| {
                let Some((_, word)) = tags.next_if(|(at, _)| *at == place) else {
                    return format!("{line}\n");
                };
                let tag = word.label.replace(char::is_whitespace, "_");
                // A file with spaces between its fields may have a stray tab.
                let has_tabs = line.trim_end().split('\t').count() == width;
                let separator = if has_tabs { "\t" } else { " " };
                let mut fields: Vec<String> = match has_tabs {
                    true => line.trim_end().split('\t').map(Into::into).collect(),
                    false => line.split_ascii_whitespace().map(Into::into).collect(),
                };
                fields.resize(fields.len().max(width), "_".into());
                match self {
                    Self::Replaced(column) => fields[*column] = tag,
                    Self::Added => fields.push(tag),
                    Self::Misc => {
                        let misc = fields.pop().unwrap_or_default();
                        let kept =
                            misc.split('|').filter(|part| *part != "_" && !part.starts_with("NE="));
                        fields.push(
                            String::from_iter(kept.map(|part| format!("{part}|"))) + "NE=" + &tag,
                        );
                    }
                }
                fields.join(separator) + "\n"
            });
        String::from_iter(lines) + "\n"
    }
}

/// The text with its entities marked as `[Oslo](LOC)`, or else each word as `word/TAG`.
fn annotated(prediction: &Prediction, words: &[Tagged]) -> String {
    let Some(entities) = &prediction.entities else {
        let words = words.iter().map(|word| format!("{}/{}", word.text, word.label));
        return Vec::from_iter(words).join(" ");
    };
    let mut characters = prediction.text.chars();
    let mut line = String::new();
    let mut done = 0;
    for Tagged { text, label, start, end, .. } in entities {
        line.extend(characters.by_ref().take(start.saturating_sub(done)));
        characters.by_ref().take(end.saturating_sub(done.max(*start))).for_each(drop);
        line += &format!("[{text}]({label})");
        done = *end;
    }
    line + characters.as_str()
}

/// The prediction for the terminal: its labels with their scores and then its texts, with tabs between.
fn line(prediction: &Prediction, joins_labels: bool) -> String {
    if prediction.text.trim().is_empty() && prediction.label.is_none() {
        return "-".into();
    }
    if let Some(words) = &prediction.words {
        return escape(&annotated(prediction, words)).into();
    }
    let top = prediction.top();
    let labels: &[Scored] = prediction.labels.as_deref().unwrap_or(top.as_slice());
    let show = |score: f32| format!("{score:.4}");
    let answers = match labels {
        [] => vec!["-".into(); 2],
        _ => labels
            .chunks(if joins_labels { labels.len() } else { 1 })
            .flat_map(|some| joined(some, show))
            .collect(),
    };
    let cells = answers.iter().chain([&prediction.text]).chain(&prediction.text_pair);
    Vec::from_iter(cells.map(|cell| escape(cell))).join("\t")
}
