//! JSON Lines: one object a line, whose fields are the columns.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;

use serde::Deserialize;
use serde_json::Deserializer;
use serde_json::value::RawValue;
use toolkit::{Error, Result};

use super::{NextRecord, Record, RecordReader, RowSource, Value, empty, is_same_name};
use crate::counts::Fate;
use crate::lines::Lines;
use crate::{ReadCounts, Reading};

const MAX_LISTED_FIELDS: usize = 30;
/// Values nested deeper than this are left out, so that they cannot overflow the stack.
const MAX_DEPTH: usize = 32;

/// An object's fields. They stay unparsed, so those that are not wanted can do no harm.
type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// Since records may differ in their fields, asking for no column gives all of each record's own.
pub(crate) struct JsonLines {
    lines: Lines,
    /// The field that each column stands for.
    names: Vec<String>,
    /// The fields seen so far, for a message. `None` once a record has the first wanted column.
    other_fields: Option<BTreeSet<String>>,
    has_warned_of_surrogates: bool,
    keeps_source: bool,
}

impl JsonLines {
    pub(crate) fn new(lines: Lines, names: Vec<String>) -> Self {
        Self {
            lines,
            names,
            other_fields: Some(BTreeSet::new()),
            has_warned_of_surrogates: false,
            keeps_source: false,
        }
    }

    /// `None` for a blank line.
    fn record(&mut self, line: &[u8], columns: &[usize]) -> Result<Option<Record>> {
        let number = self.lines.number;
        let line = trimmed(self.lines.text(line, number)?);
        if line.is_empty() {
            return Ok(None);
        }
        let mut repaired = String::new();
        let fields = parse(line, &mut repaired).map_err(|e| malformed(&self.lines, number, &e))?;
        let field = |&column: &usize| {
            let name = &self.names[column];
            let in_any_case = || Some(fields.iter().find(|(key, _)| is_same_name(key, name))?.1);
            fields.get(name).or_else(in_any_case).copied()
        };
        let wanted: Vec<Option<&RawValue>> = match columns {
            [] => fields.values().copied().map(Some).collect(),
            _ => columns.iter().map(field).collect(),
        };
        if wanted.first().is_some_and(Option::is_some) {
            self.other_fields = None;
        } else if let Some(seen) = &mut self.other_fields {
            seen.extend(fields.into_keys().take(MAX_LISTED_FIELDS - seen.len()));
        }
        let values = wanted.iter().map(|raw| raw.map_or(Value::Missing, |raw| self.value(raw, 0)));
        let mut record = Record::new(number, values.collect());
        if self.keeps_source {
            record.source =
                RowSource::Json(if repaired.is_empty() { line.into() } else { repaired });
        }
        Ok(Some(record))
    }

    fn value(&mut self, raw: &RawValue, depth: usize) -> Value {
        let json = raw.get();
        match json.as_bytes()[0] {
            b'"' => Value::Text(serde_json::from_str(json).unwrap_or_else(|_| self.lenient(json))),
            b'[' | b'{' if depth == MAX_DEPTH => Value::Object(Vec::new()),
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
                Value::List(items.into_iter().map(|item| self.value(item, depth + 1)).collect())
            }
            b'{' => {
                let fields: Fields = serde_json::from_str(json).unwrap_or_default();
                Value::Object(
                    fields
                        .into_iter()
                        .map(|(key, raw)| (key, self.value(raw, depth + 1)))
                        .collect(),
                )
            }
            b'n' => Value::NULL,
            b't' | b'f' => Value::Text(json.into()),
            _ => Value::Number(json.into()),
        }
    }

    /// A JSON string with U+FFFD for each half of a surrogate pair that stands alone. Crawls have
    /// them where text was cut in the middle of an emoji, and Python's `json` reads them.
    fn lenient(&mut self, string: &str) -> String {
        struct Lenient;
        impl serde::de::Visitor<'_> for Lenient {
            type Value = String;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a string")
            }

            /// Each such half comes as three bytes that are not UTF-8.
            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
                Ok(String::from_utf8_lossy(bytes).replace("\u{fffd}\u{fffd}\u{fffd}", "\u{fffd}"))
            }
        }
        if !std::mem::replace(&mut self.has_warned_of_surrogates, true) {
            let warning = "the text has half of a surrogate pair, which is read as U+FFFD";
            self.lines.warn(self.lines.number, warning);
        }
        serde::Deserializer::deserialize_bytes(&mut Deserializer::from_str(string), Lenient)
            .unwrap_or_default()
    }
}

impl RecordReader for JsonLines {
    fn next(&mut self, columns: &[usize], counts: &mut ReadCounts) -> Result<NextRecord> {
        while let Some(line) = self.lines.row()? {
            match self.record(&line, columns).transpose() {
                None => counts.record(Fate::Blank),
                record => return Ok(record),
            }
        }
        let Some(seen) = self.other_fields.take_if(|seen| !seen.is_empty()) else {
            return Ok(None);
        };
        let (wanted, seen) = (&self.names[columns[0]], Vec::from_iter(seen).join(", "));
        let cause = format!("no record has \"{wanted}\"; the fields are: {seen}");
        Err(Error::at(self.lines.path(), cause).help("choose one with --text-column"))
    }

    fn keep_whole_rows(&mut self) {
        self.keeps_source = true;
    }
}

/// If the file is one JSON array, its items on a line each. An item's place is then its number.
pub(crate) fn with_array_as_lines(mut lines: Lines) -> Result<Lines> {
    if !lines.peek(0)?.is_some_and(|line| line.trim_ascii_start().starts_with(b"[")) {
        return Ok(lines);
    }
    let mut text = String::new();
    let mut starts = Vec::new();
    while let Some(line) = lines.row()? {
        starts.push(text.len());
        text += lines.text(&line, lines.number)?;
        text.push(' ');
    }
    let text = with_null_for_nan(&text);
    let items: Vec<&RawValue> = serde_json::from_str(&text).map_err(|error| {
        let line = starts.partition_point(|&start| start < error.column()).max(1);
        lines.error(line as u64, "not one JSON array").help("JSON Lines has one object a line")
    })?;
    let joined = Vec::from_iter(items.into_iter().map(RawValue::get)).join("\n");
    Lines::new(lines.path(), Box::new(Cursor::new(joined)), &Reading::default())
}

/// The fields of the file's first records, which stand in for a header.
pub(crate) fn field_names(lines: &mut Lines) -> Result<Vec<String>> {
    let mut names = BTreeSet::new();
    let mut first_error = None;
    for (line, number) in lines.sample()?.iter().map(|line| trimmed(line)).zip(1..) {
        match parse(line, &mut String::new()) {
            Ok(fields) => names.extend(fields.into_keys()),
            Err(_) if line.is_empty() => {}
            Err(error) => _ = first_error.get_or_insert(malformed(lines, number, &error)),
        }
    }
    if names.is_empty() {
        return Err(first_error.unwrap_or_else(|| empty(lines.path())));
    }
    Ok(names.into_iter().collect())
}

fn trimmed(line: &str) -> &str {
    line.trim_start_matches('\u{feff}').trim()
}

/// A line that is not JSON is tried again with null for NaN, as a copy in `repaired`.
fn parse<'a>(line: &'a str, repaired: &'a mut String) -> serde_json::Result<Fields<'a>> {
    if let Ok(fields) = serde_json::from_str(line) {
        return Ok(fields);
    }
    *repaired = with_null_for_nan(line);
    serde_json::from_str(repaired)
}

/// Python's `json` writes these bare words, which JSON lacks; NaN is how pandas says "missing".
fn with_null_for_nan(line: &str) -> String {
    const WORDS: [&str; 3] = ["NaN", "-Infinity", "Infinity"];
    let (mut json, mut rest) = (String::new(), line);
    while !rest.is_empty() {
        let (bare, quoted) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        json += &WORDS.iter().fold(bare.to_owned(), |bare, word| bare.replace(word, "null"));
        let string = <&RawValue>::deserialize(&mut Deserializer::from_str(quoted));
        let string = string.map_or(quoted, RawValue::get);
        json += string;
        rest = &quoted[string.len()..];
    }
    json
}

fn malformed(lines: &Lines, number: u64, error: &serde_json::Error) -> Error {
    let error = error.to_string().replace(" at line 1 column", " at column");
    lines.error(number, format!("not a JSON object on one line: {error}")).help(
        "JSON Lines has one object a line, as `jq -c '.[]'` makes from an array; --skip-invalid \
         drops malformed lines",
    )
}
