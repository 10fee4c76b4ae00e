//! `bertsmith.toml`: the settings that an output folder remembers. People edit it, so writing it again
//! keeps their comments and their order.

use std::path::{Path, PathBuf};

use toml_edit::{Array, Document, DocumentMut, Item, TableLike, TomlError};
use toolkit::flags::Flag;
use toolkit::{Error, Result, files};

use super::{Catalog, Change, Key, OFF, Settings, Table, Value};

const MAX_BYTES: u64 = 1 << 20;
const HEADER: &str = "# This folder's settings. `bertsmith KEY=VALUE` changes one, and so can you.
# They win over the recipe, and a relative path starts from this folder.\n\n";

pub(crate) struct SettingsFile {
    path: PathBuf,
    document: DocumentMut,
    /// The table and the key under which each setting stands, as they are spelled there.
    places: Vec<(Key, Option<String>, String)>,
    pub(crate) settings: Settings,
    pub(crate) exists: bool,
}

impl SettingsFile {
    /// A file that is not there has no settings.
    pub(crate) fn read(path: &Path, catalog: &Catalog) -> Result<Self> {
        let exists = files::exists(path)?;
        let text = if exists { files::read_text(path, MAX_BYTES)? } else { String::new() };
        let line_at = |span: Option<std::ops::Range<usize>>| {
            text[..span.map_or(0, |span| span.start)].matches('\n').count() as u64 + 1
        };
        let document = Document::parse(text.as_str()).map_err(|error: TomlError| {
            Error::at(path, error.message()).line(line_at(error.span()))
        })?;
        let mut settings = Settings::default();
        let mut places: Vec<(Key, Option<String>, String)> = Vec::new();
        for (table, name, item) in entries(document.as_table()) {
            let whole = table.map_or(name.into(), |table| format!("{table}.{name}"));
            let in_file = |error: Error| error.in_file(path).line(line_at(item.span()));
            let Change { key, value } = resolve(&whole, item, catalog).map_err(in_file)?;
            if places.iter().any(|(earlier, ..)| *earlier == key) {
                return Err(in_file(Error::new(format!("{key} is set twice")).help("remove one")));
            }
            places.push((key.clone(), table.map(String::from), name.to_owned()));
            settings.0.extend(value.map(|value| (key, value)));
        }
        Ok(Self { path: path.into(), document: document.into_mut(), places, settings, exists })
    }

    /// Writes the file with `settings`, apart from those for one call.
    pub(crate) fn write(&self, settings: &Settings, catalog: &Catalog) -> Result<()> {
        let mut document = self.document.clone();
        for key in settings.changed_from(&self.settings) {
            let usual_table = (key.table != Table::Own).then(|| key.table.name());
            let place = self.places.iter().find(|(placed, ..)| placed == key);
            // A setting stays where it stands, unless it stands there under another name, such as `hours`.
            let (mut table, mut name) = (usual_table, key.name.as_str());
            if let Some((_, placed_table, placed_name)) = place {
                if placed_name.replace('_', "-") == key.name && settings.0.contains_key(key) {
                    (table, name) = (placed_table.as_deref(), placed_name);
                } else {
                    table_in(&mut document, placed_table.as_deref()).remove(placed_name);
                }
            }
            if let Some(value) = settings.0.get(key) {
                let mut new = as_toml(value, catalog.flag(key));
                let item = table_in(&mut document, table).entry(name).or_insert(Item::None);
                if let Some(old) = item.as_value() {
                    *new.decor_mut() = old.decor().clone();
                }
                *item = Item::Value(new);
            }
        }
        let header = if self.exists { "" } else { HEADER };
        files::write(&self.path, format!("{header}{document}").as_bytes()).map(drop)
    }
}

/// Each key's table, name and value.
fn entries(root: &toml_edit::Table) -> Vec<(Option<&str>, &str, &Item)> {
    let of_item = |(name, item)| match Item::as_table_like(item) {
        Some(table) => table.iter().map(|(key, item)| (Some(name), key, item)).collect(),
        None => vec![(None, name, item)],
    };
    root.iter().flat_map(of_item).collect()
}

fn table_in<'a>(document: &'a mut DocumentMut, name: Option<&str>) -> &'a mut dyn TableLike {
    let Some(name) = name else { return document.as_table_mut() };
    let item = document.entry(name).or_insert_with(toml_edit::table);
    item.as_table_like_mut().expect("no setting is named like a tool")
}

/// An entry means what it would on the command line.
fn resolve(name: &str, item: &Item, catalog: &Catalog) -> Result<Change> {
    let key = catalog.key(name, &[])?;
    if key.is_for_one_call() {
        return Err(Error::new(format!("{name} holds for one call only"))
            .help("remove it here, and give it on the command line"));
    }
    let scalars = match item.as_value() {
        Some(toml_edit::Value::Array(items)) => items.iter().collect(),
        other => Vec::from_iter(other),
    };
    if scalars.len() > 1 && !catalog.flag(&key).repeats {
        return Err(Error::new(format!("{name} takes one value, not a list")));
    }
    let mut value = None;
    for scalar in scalars {
        let text = match scalar {
            toml_edit::Value::String(text) => text.value().clone(),
            toml_edit::Value::Integer(number) => number.value().to_string(),
            other => other.clone().decorated("", "").to_string().replace('_', ""),
        };
        match (&mut value, catalog.resolve(name, &text, &[])?.value) {
            (Some(Value::Set(items)), Some(Value::Set(more))) => items.extend(more),
            (value, last) => *value = last,
        }
    }
    Ok(Change { key, value })
}

fn as_toml(value: &Value, flag: &Flag) -> toml_edit::Value {
    // A number is written bare only if it reads back with the same spelling.
    let scalar = |text: &String| match text.parse::<toml_edit::Value>() {
        Ok(whole) if whole.as_integer().is_some_and(|whole| whole.to_string() == *text) => whole,
        Ok(other) if other.is_bool() || (other.is_float() && !text.contains(['_', ' '])) => other,
        _ => text.into(),
    };
    match value {
        Value::Off if flag.value_name.is_none() => false.into(),
        Value::Off => OFF.into(),
        Value::Set(items) if items.len() == 1 => scalar(&items[0]).decorated(" ", ""),
        Value::Set(items) => Array::from_iter(items.iter().map(scalar)).into(),
    }
}
