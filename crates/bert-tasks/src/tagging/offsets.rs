//! Entities that are given by their offsets in a text, as doccano, Label Studio and spaCy write them.
//! They become words with BIO tags.

use std::cmp::Reverse;
use std::ops::Range;

use corpus_reader::rows::Cell;
use serde_json::Value;
use tokenizer::{split_words, with_spaces};
use toolkit::console::count;

use crate::labelled::RecordFile;

const START_KEYS: [&str; 4] = ["start", "start_offset", "start_char", "begin"];
const END_KEYS: [&str; 3] = ["end", "end_offset", "end_char"];
const LABEL_KEYS: [&str; 6] = ["label", "labels", "type", "entity", "entity_type", "tag"];

struct Entity {
    /// In characters, as Python slices a text.
    characters: Range<usize>,
    kind: String,
    /// Its text, if the file repeats that.
    text: Option<String>,
}

/// The lines of the entities that tags cannot express as they are.
#[derive(Default)]
pub(crate) struct Repairs {
    widened: Vec<u64>,
    overlapping: Vec<u64>,
}

impl Repairs {
    pub(crate) fn warn(&self, file: &RecordFile) {
        for (places, what) in [
            (&self.widened, "starts or ends inside a word, and is widened to whole words"),
            (&self.overlapping, "overlaps a longer one, or has no word, and is left out"),
        ] {
            if let Some(&first) = places.first() {
                file.warn(first, format_args!("an entity {what}; {} in all", count(places.len())));
            }
        }
    }
}

/// Whether a cell has at least one entity.
pub(crate) fn holds_spans(cell: &Cell) -> bool {
    entities(cell).is_some_and(|entities| !entities.is_empty())
}

/// `None` if the cell is something else.
fn entities(cell: &Cell) -> Option<Vec<Entity>> {
    match cell {
        Cell::Nested(json) => from_json(json),
        Cell::List(items) => items.is_empty().then(Vec::new),
        Cell::Text(text) if text.trim().is_empty() => Some(Vec::new()),
        Cell::Text(text) if text.trim_start().starts_with(['[', '{']) => {
            // pandas saves a list of tuples as Python prints it.
            let python = || {
                serde_json::from_str(&text.replace('\'', "\"").replace('(', "[").replace(')', "]"))
            };
            from_json(&serde_json::from_str(text).or_else(|_| python()).ok()?)
        }
        Cell::Text(_) => None,
    }
}

fn from_json(json: &Value) -> Option<Vec<Entity>> {
    let field =
        |object: &Value, keys: &[&str]| keys.iter().find_map(|key| object.get(key)).cloned();
    let fields = |object: &Value| {
        Some([field(object, &START_KEYS)?, field(object, &END_KEYS)?, field(object, &LABEL_KEYS)?])
    };
    if let Some(inner) = json.get("entities") {
        return from_json(inner);
    }
    let Some(items) = json.as_array() else {
        // `datasets` has a list for each key.
        let lists = fields(json)?;
        let at =
            |index: usize| entity(&lists.each_ref().map(|list| list[index].clone()), &Value::Null);
        return (0..lists[0].as_array()?.len()).map(at).collect();
    };
    let read = |item: &Value| match item {
        Value::Array(parts) => entity(parts.first_chunk()?, &Value::Null),
        _ => entity(&fields(item)?, &item["text"]),
    };
    items.iter().map(read).collect()
}

fn entity([start, end, label]: &[Value; 3], text: &Value) -> Option<Entity> {
    let offset = |value: &Value| usize::try_from(value.as_u64()?).ok();
    let kind = match label.get(0).unwrap_or(label) {
        Value::String(kind) => kind.trim().into(),
        number => number.as_u64()?.to_string(),
    };
    Some(Entity {
        characters: offset(start)?..offset(end)?,
        kind,
        text: text.as_str().map(Into::into),
    })
}

/// The words of `text`, each with the space before it, and their tags.
pub(crate) fn as_tags(
    text: &str,
    cell: &Cell,
    place: u64,
    repairs: &mut Repairs,
) -> Result<(Vec<String>, Vec<String>), String> {
    let mut entities =
        entities(cell).ok_or("these are no entities with a start, an end and a label")?;
    entities.sort_by_key(|entity| Reverse(entity.characters.len()));
    let byte_at = Vec::from_iter(text.char_indices().map(|(byte, _)| byte).chain([text.len()]));
    let words = split_words(text);
    let mut tags = vec![String::from("O"); words.len()];
    for Entity { characters: Range { start, end }, kind, text: repeated } in entities {
        if start >= end || end >= byte_at.len() {
            return Err(format!(
                "an entity goes from {start} to {end}, in a text of {} characters",
                byte_at.len() - 1
            ));
        }
        let (start, end) = (byte_at[start], byte_at[end]);
        if let Some(repeated) =
            repeated.filter(|repeated| repeated.trim() != text[start..end].trim())
        {
            return Err(format!(
                "the offsets of \"{repeated:.40}\" point at \"{:.40}\"; they must count characters, as Python does",
                &text[start..end]
            ));
        }
        let covered = words.partition_point(|word| word.end <= start)
            ..words.partition_point(|word| word.start < end);
        if covered.is_empty() || tags[covered.clone()].iter().any(|tag| tag != "O") {
            repairs.overlapping.push(place);
            continue;
        }
        if words[covered.start].start < start || words[covered.end - 1].end > end {
            repairs.widened.push(place);
        }
        tags[covered.clone()].fill(format!("I-{kind}"));
        tags[covered.start] = format!("B-{kind}");
    }
    Ok((with_spaces(text, &words), tags))
}
