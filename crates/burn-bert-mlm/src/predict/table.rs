//! Predictions as CSV or TSV: our columns, and then the input's others.

use std::borrow::Cow;

use bert_model::{StockHead, Unit};
use corpus_reader::rows::Cell;
use csv::QuoteStyle;

use super::Prediction;
use super::classifier::{Scored, is_multi_label};
use super::tagging::Tagged;
use bert_tasks::input::{Item, Layout};

/// What a row says of the model's answer.
#[derive(Clone, Copy)]
enum Answer {
    /// So many of the likeliest labels, each with its score.
    Ranked(usize),
    /// Any number of labels in one cell, and their scores in another.
    Several,
    Tags,
}

pub(super) struct Table {
    delimiter: u8,
    answer: Answer,
    pub(super) header: Vec<String>,
}

/// Several labels and their scores, each joined by `|`.
pub(super) fn joined(labels: &[Scored], show: fn(f32) -> String) -> [String; 2] {
    let names = Vec::from_iter(labels.iter().map(|label| label.label.as_str())).join("|");
    [names, Vec::from_iter(labels.iter().map(|label| show(label.score))).join("|")]
}

impl Table {
    pub(super) fn new(
        delimiter: u8,
        head: &StockHead,
        layout: &Layout,
        top_k: Option<usize>,
    ) -> Self {
        let answer = match top_k {
            _ if head.unit == Unit::Token => Answer::Tags,
            None if is_multi_label(head) => Answer::Several,
            _ => Answer::Ranked(top_k.unwrap_or(1).min(head.labels.len())),
        };
        let ranked = |rank: usize| {
            ["label", "score"]
                .map(|name| if rank == 1 { name.into() } else { format!("{name}_{rank}") })
        };
        let ours: Vec<String> = match answer {
            Answer::Ranked(labels) => (1..=labels).flat_map(ranked).collect(),
            Answer::Several => ranked(1).into(),
            Answer::Tags => vec!["words".into(), "tags".into()],
        };
        // A true label must never be taken for the predicted one.
        let mut taken = [&["line".into()], &ours[..]].concat();
        let mut free_name = |name: &str| {
            let mut name = name.to_owned();
            while !name.is_empty() && taken.iter().any(|other| other.eq_ignore_ascii_case(&name)) {
                name.insert_str(0, "input_");
            }
            taken.push(name.clone());
            name
        };
        let has_name = |name: &str| {
            layout.conll.is_none()
                && name.parse::<usize>().is_err()
                && !ours.iter().any(|other| other == name)
        };
        let texts = layout.texts.iter().zip(["text", "text_pair"]);
        let texts = Vec::from_iter(
            texts.map(|(name, usual)| free_name(if has_name(name) { name } else { usual })),
        );
        let others = Vec::from_iter(layout.others.iter().map(|name| free_name(name)));
        Self {
            delimiter,
            answer,
            header: [vec!["line".into()], texts, ours.clone(), others].concat(),
        }
    }

    pub(super) fn row(&self, item: &Item, prediction: &Prediction) -> Vec<u8> {
        let mut cells = vec![prediction.line.to_string(), prediction.text.clone()];
        cells.extend(prediction.text_pair.clone());
        let top = prediction.top();
        let labels = prediction.labels.as_deref().unwrap_or(top.as_slice());
        let show = |score: f32| score.to_string();
        match self.answer {
            Answer::Ranked(count) => cells.extend(
                (0..count).flat_map(|rank| joined(labels.get(rank..=rank).unwrap_or(&[]), show)),
            ),
            Answer::Several => cells.extend(joined(labels, show)),
            Answer::Tags => {
                let parts: [fn(&Tagged) -> &str; 2] = [|word| &word.text, |word| &word.label];
                cells.extend(parts.map(|part| {
                    Vec::from_iter(prediction.words.iter().flatten().map(part)).join(" ")
                }));
            }
        }
        cells.extend(item.others.iter().map(|cell| match cell {
            Cell::Text(text) => text.clone(),
            Cell::List(items) => serde_json::json!(items).to_string(),
            Cell::Nested(json) => json.to_string(),
        }));
        self.line(&cells)
    }

    /// A row with a semicolon is quoted throughout, since that parts cells in much of Europe.
    pub(super) fn line(&self, cells: &[String]) -> Vec<u8> {
        let has_semicolon = cells.iter().any(|cell| cell.contains(';'));
        let mut builder = csv::WriterBuilder::new();
        builder.delimiter(self.delimiter).buffer_capacity(256);
        builder.quote_style(if has_semicolon {
            QuoteStyle::NonNumeric
        } else {
            QuoteStyle::Necessary
        });
        let mut writer = builder.from_writer(Vec::new());
        writer
            .write_record(cells.iter().map(|cell| as_text(cell).into_owned()))
            .expect("memory takes any bytes");
        writer.into_inner().expect("memory takes any bytes")
    }
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first. One that parts
/// cells at semicolons heeds no quotes in the middle of its cell, so a formula after a semicolon gets one too.
fn as_text(cell: &str) -> Cow<'_, str> {
    let starts_with = |text: &str, marks: &[char]| text.trim_start_matches(' ').starts_with(marks);
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = starts_with(cell, &['=', '+', '-', '@', '\t', '\r', '\n']) && !is_number;
    if !is_formula && !cell.contains(';') {
        return cell.into();
    }
    let pieces = cell.split(';').enumerate().map(|(index, piece)| {
        let calls = starts_with(piece, &['+', '-', '@']) && piece.contains(['(', '|', '!']);
        let needs_mark = if index == 0 { is_formula } else { calls || starts_with(piece, &['=']) };
        format!("{}{piece}", if needs_mark { "'" } else { "" })
    });
    Vec::from_iter(pieces).join(";").into()
}
