//! Settings: what they are, and how the command line and the folder's file give them.

mod catalog;
mod file;
mod line;
mod paths;
mod table;

use std::collections::BTreeMap;
use std::fmt;

use toolkit::flags::Flag;

pub(crate) use self::catalog::{Catalog, VARIABLES};
pub(crate) use self::file::SettingsFile;
pub(crate) use self::line::Line;
pub(crate) use self::paths::Base;
pub(crate) use self::table::{READING_KEYS, Table};

/// The value that turns off a recipe's key which is no switch.
const OFF: &str = "off";
/// Where the relative paths in a recipe file start: the folder in which `recipe=` was given.
pub(crate) const RECIPE_BASE: &str = "recipe-paths-from";

/// A flag of one tool, or one of `bertsmith`'s own.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) table: Table,
    pub(crate) name: String,
}

impl Key {
    pub(crate) fn new(table: Table, name: &str) -> Self {
        Self { table, name: name.into() }
    }

    /// Whether it holds for one call only, and so is never remembered.
    pub(crate) fn is_for_one_call(&self) -> bool {
        let names: &[&str] = match self.table {
            Table::Own => {
                &["out", "from", "overwrite", "mpi", "dry-run", "check-config", "json", "quiet"]
            }
            Table::Train => &["finish-in", "recovery-learning-rate"],
            Table::Predict | Table::Embed | Table::FillMask => return true,
            _ => &[],
        };
        names.contains(&self.name.as_str())
    }

    /// Whether it can change what `prep` writes, or keep a run from resuming.
    pub(crate) fn shapes_pretraining(&self) -> bool {
        let is_harmless =
            self.table == Table::Check || ["threads", "device"].contains(&&*self.name);
        self.table <= Table::Train && !is_harmless && !self.is_for_one_call()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.table {
            Table::Own | Table::Train => f.write_str(&self.name),
            table => write!(f, "{}.{}", table.name(), self.name),
        }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum Value {
    /// Spelled as on a command line. A switch that is on has `true`.
    Set(Vec<String>),
    /// Whatever the recipe says, the flag is not given.
    Off,
}

impl Value {
    pub(crate) fn items(&self) -> &[String] {
        match self {
            Self::Set(items) => items,
            Self::Off => &[],
        }
    }

    fn map(&self, change: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Set(items) => Self::Set(items.iter().map(|item| change(item)).collect()),
            Self::Off => Self::Off,
        }
    }
}

/// A setting as it was typed. `None` clears it.
#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) key: Key,
    pub(crate) value: Option<Value>,
}

/// All that is set above the recipe. A relative path starts from the output folder, as in its file.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Settings(pub(crate) BTreeMap<Key, Value>);

impl Settings {
    pub(crate) fn get(&self, table: Table, name: &str) -> Option<&Value> {
        self.0.get(&Key::new(table, name))
    }

    /// Applies a command line's changes, whose paths start from the current folder.
    pub(crate) fn apply(&mut self, changes: &[Change], catalog: &Catalog, base: &Base) {
        let mut typed = BTreeMap::new();
        for Change { key, value } in changes {
            self.0.remove(key);
            let Some(value) = value else { continue };
            let flag = catalog.flag(key);
            // `max-steps=100` takes the place of a remembered `hours=8`.
            for rival in flag.excludes.iter().filter(|_| *value != Value::Off) {
                self.0.remove(&Key::new(key.table, rival));
            }
            typed.insert(key.clone(), value.map(|item| base.stored(flag, item)));
        }
        if changes.iter().any(|change| change.key == Key::new(Table::Own, "recipe")) {
            let key = Key::new(Table::Own, RECIPE_BASE);
            self.0.remove(&key);
            let recipe = typed.get(&Key::new(Table::Own, "recipe"));
            if recipe.is_some_and(|recipe| recipe.items().iter().any(|item| item.contains('/'))) {
                let here = base.stored(catalog.flag(&key), ".");
                typed.entry(key).or_insert(Value::Set(vec![here]));
            }
        }
        self.0.extend(typed);
    }

    /// The same settings for another output folder.
    pub(crate) fn moved(&self, from: &Base, to: &Base, catalog: &Catalog) -> Self {
        let moved = |flag: &Flag, item: &str| to.stored(flag, &from.usable(flag, item));
        let entries = self.0.iter().filter(|(key, _)| key.name != "output-dir");
        Self(
            entries
                .map(|(key, value)| (key.clone(), value.map(|item| moved(catalog.flag(key), item))))
                .collect(),
        )
    }

    /// The keys whose values differ, among those that are remembered.
    pub(crate) fn changed_from<'a>(&'a self, earlier: &'a Self) -> Vec<&'a Key> {
        let added = self.0.keys().filter(|key| !earlier.0.contains_key(key));
        let changed = earlier.0.keys().filter(|key| self.0.get(key) != earlier.0.get(key));
        added.chain(changed).filter(|key| !key.is_for_one_call()).collect()
    }

    /// These keys as they would be typed in the current folder.
    pub(crate) fn spell<'a>(
        &self,
        keys: impl IntoIterator<Item = &'a Key>,
        catalog: &Catalog,
        base: &Base,
    ) -> Vec<String> {
        let keys = keys.into_iter().filter(|key| key.name != RECIPE_BASE);
        let words = keys.flat_map(|key| {
            let values = match self.0.get(key) {
                None => vec![String::new()],
                Some(Value::Off) => vec![OFF.into()],
                Some(Value::Set(items)) => {
                    items.iter().map(|item| quoted(&base.usable(catalog.flag(key), item))).collect()
                }
            };
            values.into_iter().map(move |value| format!("{key}={value}"))
        });
        words.collect()
    }
}

/// `text` as one word of a shell command.
pub(crate) fn quoted(text: &str) -> String {
    shlex::try_quote(text).map_or(text.into(), Into::into)
}
