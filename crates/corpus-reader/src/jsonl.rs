//! JSON Lines: one object a line, with the text in one of its fields.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};
use toolkit::{Error, Result};

use crate::Reading;
use crate::counts::Fate;
use crate::documents::{Documents, Records};
use crate::lines::Lines;

const MAX_LISTED_FIELDS: usize = 30;

pub(crate) struct JsonLines {
    lines: Lines,
    reading: Reading,
    found_field: bool,
    other_fields: BTreeSet<String>,
}

/// Python's `json` writes these bare words, which JSON lacks; NaN is how pandas says "missing".
fn with_null_for_nan(line: &str) -> Cow<'_, str> {
    const WORDS: [&str; 3] = ["NaN", "-Infinity", "Infinity"];
    if !WORDS.iter().any(|word| line.contains(word)) {
        return line.into();
    }
    let (mut json, mut rest) = (String::new(), line);
    while !rest.is_empty() {
        let (bare, quoted) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        json += &WORDS.iter().fold(bare.to_owned(), |bare, word| bare.replace(word, "null"));
        let string = <&RawValue>::deserialize(&mut Deserializer::from_str(quoted));
        let string = string.map_or(quoted, RawValue::get);
        json += string;
        rest = &quoted[string.len()..];
    }
    json.into()
}

impl JsonLines {
    pub(crate) fn new(lines: Lines, reading: &Reading) -> Self {
        Self { lines, reading: reading.clone(), found_field: false, other_fields: BTreeSet::new() }
    }

    /// `None` for a blank line; an empty text for a record without one.
    fn text(&mut self, line: &[u8]) -> Result<Option<String>> {
        let number = self.lines.number;
        let line = self.lines.text(line, number)?.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            return Ok(None);
        }
        let malformed = |error: serde_json::Error| {
            let error = error.to_string().replace(" at line 1 column", " at column");
            self.lines.error(number, format!("not a JSON object on one line: {error}")).help(
                "JSON Lines has one object a line, as `jq -c '.[]'` makes from an array; \
                 --skip-invalid drops malformed lines",
            )
        };
        let line = with_null_for_nan(line);
        // The other fields stay unparsed, so their content can do no harm.
        let record: BTreeMap<String, &RawValue> = serde_json::from_str(&line).map_err(malformed)?;
        let named = || record.iter().find(|(key, _)| self.reading.names_text_column(key));
        let field = record.get_key_value(&self.reading.text_column).or_else(named);
        let field: Option<Value> =
            field.map(|(_, raw)| serde_json::from_str(raw.get())).transpose().map_err(malformed)?;
        self.found_field |= field.is_some();
        if !self.found_field {
            let room = MAX_LISTED_FIELDS.saturating_sub(self.other_fields.len());
            self.other_fields.extend(record.into_keys().take(room));
        }
        Ok(Some(match field {
            None | Some(Value::Null) => String::new(),
            Some(Value::String(text)) => text,
            Some(Value::Array(_) | Value::Object(_)) => {
                let cause = format!("\"{}\" is a list or an object", self.reading.text_column);
                let help = "name a field that holds a string with --text-column";
                return Err(self.lines.error(number, cause).help(help));
            }
            Some(scalar) => scalar.to_string(),
        }))
    }
}

impl Records for JsonLines {
    fn read(&mut self, documents: &mut Documents) -> Result<bool> {
        let Some(line) = self.lines.row()? else {
            if self.found_field || self.other_fields.is_empty() {
                return Ok(false);
            }
            let fields = Vec::from_iter(self.other_fields.iter().map(String::as_str)).join(", ");
            let cause =
                format!("no record has \"{}\"; the fields are: {fields}", self.reading.text_column);
            return Err(Error::at(self.lines.path(), cause).help("choose one with --text-column"));
        };
        match self.text(&line) {
            Ok(Some(text)) => documents.row(&text),
            Ok(None) => documents.counts.record(Fate::Blank),
            Err(error) => documents.invalid(error)?,
        }
        Ok(true)
    }
}
