//! What a table's cell may stand for: a list, or a tick.

use corpus_reader::rows::Cell;

/// The texts of a row, or with `has_words` the words in its one cell.
pub fn texts(cells: Vec<Cell>, has_words: bool) -> Result<Vec<String>, &'static str> {
    let mut texts = Vec::new();
    for cell in cells {
        match cell {
            Cell::List(words) if has_words => texts = words,
            Cell::Text(text) if has_words => texts = words(&text),
            Cell::Text(text) => texts.push(text),
            Cell::List(_) => return Err("a list of words, where a text is expected"),
            Cell::Nested(_) => return Err("an object or a nested list, where text is expected"),
        }
    }
    Ok(texts)
}

/// A cell's words or tags: a list, or else those between its spaces.
pub(super) fn words(cell: &str) -> Vec<String> {
    list(cell).unwrap_or_else(|| cell.split_ascii_whitespace().map(Into::into).collect())
}

/// The items of a flat list, as JSON, Python or NumPy writes it.
pub(crate) fn list(cell: &str) -> Option<Vec<String>> {
    let mut rest = cell.trim().strip_prefix('[')?.strip_suffix(']')?;
    let is_gap = |c: char| c == ',' || c.is_whitespace();
    let mut items = Vec::new();
    loop {
        rest = rest.trim_start_matches(is_gap);
        let (item, after) = match rest.chars().next() {
            None => return Some(items),
            Some(quote @ ('\'' | '"')) => string(&rest[1..], quote)?,
            Some(_) => {
                let (bare, after) = rest.split_at(rest.find(is_gap).unwrap_or(rest.len()));
                let is_value = bare.parse::<f64>().is_ok() || truth(bare).is_some();
                is_value.then(|| (bare.to_owned(), after))?
            }
        };
        items.push(item);
        rest = after;
    }
}

/// The string that `text` starts with, up to its closing `quote`, and the rest. Python's escapes are
/// rewritten as JSON's.
fn string(text: &str, quote: char) -> Option<(String, &str)> {
    let mut json = String::from('"');
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            c if c == quote => break,
            '"' => json += "\\\"",
            '\\' => match characters.next()? {
                '\'' => json.push('\''),
                'x' => json += "\\u00",
                other => json.extend(['\\', other]),
            },
            other => json.push(other),
        }
    }
    Some((serde_json::from_str(&(json + "\"")).ok()?, characters.as_str()))
}

/// The value of `true`, `yes`, `1` and their opposites, in any letter case.
pub(crate) fn truth(cell: &str) -> Option<bool> {
    match cell.to_lowercase().as_str() {
        "true" | "yes" => Some(true),
        "false" | "no" => Some(false),
        other => other
            .parse::<f64>()
            .ok()
            .filter(|value| [0.0, 1.0].contains(value))
            .map(|value| value == 1.0),
    }
}

/// Whether a cell in a label's own column says that the row has that label.
pub(super) fn indicator(cell: &Cell) -> Option<bool> {
    let Cell::Text(text) = cell else { return None };
    match text.trim() {
        "x" | "X" | "y" | "Y" | "✓" | "✔" => Some(true),
        "" | "n" | "N" | "-" => Some(false),
        other => truth(other),
    }
}
