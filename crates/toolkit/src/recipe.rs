//! Recipe files: one TOML table per tool, whose keys become the defaults of that tool's flags,
//! and a list of sources for `bertsmith`.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::de::{DeTable, Deserializer};
use toml::{Spanned, Value};

use crate::flags::conflict;
use crate::{At, Error, Result, files};

const TOOLS: [&str; 8] = [
    "corpus-clean",
    "corpus-split",
    "vocab-train",
    "vocab-check",
    "shard-writer",
    "hdf5-loader",
    "burn-bert-mlm",
    "finetune",
];
const SOURCES: &str = "sources";
const MAX_BYTES: u64 = 1 << 20;

/// One tool's table.
pub struct Recipe {
    path: PathBuf,
    entries: Vec<Entry>,
}

struct Entry {
    key: String,
    line: u64,
    values: Vec<String>,
}

impl Entry {
    /// `text` is the whole file.
    fn new((key, value): (Spanned<String>, Value), text: &str) -> Self {
        let line = line_at(text, key.span().start);
        Self { line, key: key.as_ref().replace('_', "-"), values: spell(value) }
    }
}

impl Recipe {
    /// Reads a file that has one command's keys, and no tables.
    pub fn read_keys(path: &Path) -> Result<Self> {
        let text = files::read_text(path, MAX_BYTES)?;
        let help = "the file is TOML with a line such as `seeds = 5` for each flag, and no [table]";
        let keys: BTreeMap<Spanned<String>, Value> =
            toml::from_str(&text).map_err(|error| malformed(path, &text, &error).help(help))?;
        if let Some((name, _)) = keys.iter().find(|(_, value)| value.is_table()) {
            let error = Error::at(path, format!("[{name}] is a table"));
            return Err(error.line(line_at(&text, name.span().start)).help(help));
        }
        let entries = keys.into_iter().map(|entry| Entry::new(entry, &text)).collect();
        Ok(Self { path: path.into(), entries })
    }

    /// No keys at all.
    pub fn empty() -> Self {
        Self { path: PathBuf::new(), entries: Vec::new() }
    }

    /// Parses `arguments` as flags that win over these keys.
    pub fn parse<Flags: Args>(&self, arguments: &[OsString]) -> Result<Flags> {
        let command = Flags::augment_args(Command::new("recipe").no_binary_name(true));
        let first_pass = command.clone().ignore_errors(true).get_matches_from(arguments);
        let matches = self.apply(command, &first_pass)?.try_get_matches_from(arguments);
        matches.and_then(|matches| Flags::from_arg_matches(&matches)).at(&self.path)
    }

    /// Reads the table of `tool`, which may be missing.
    pub fn read(path: &Path, tool: &str) -> Result<Self> {
        let text = files::read_text(path, MAX_BYTES)?;
        let line = |offset: usize| line_at(&text, offset);
        let explain = |error| {
            malformed(path, &text, &error)
                .help("a recipe is TOML with a table per tool, such as [shard-writer]")
        };
        let mut document = DeTable::parse(&text).map_err(explain)?;
        document.get_mut().remove(SOURCES);
        let tables: BTreeMap<Spanned<String>, BTreeMap<Spanned<String>, Value>> =
            Deserialize::deserialize(Deserializer::from(document)).map_err(explain)?;
        let mut entries = Vec::new();
        for (name, table) in tables {
            if !TOOLS.contains(&name.as_ref().as_str()) {
                let error = Error::at(path, format!("there is no tool \"{name}\""));
                return Err(suggest(error.line(line(name.span().start)), name.as_ref(), TOOLS));
            }
            if name.as_ref() == tool {
                entries.extend(table.into_iter().map(|entry| Entry::new(entry, &text)));
            }
        }
        Ok(Self { path: path.into(), entries })
    }

    /// Reads the file's `[[sources]]`, each with its line.
    pub fn sources<T: DeserializeOwned>(path: &Path) -> Result<Vec<(T, u64)>> {
        #[derive(Deserialize)]
        struct Listed<T> {
            sources: Option<Vec<Spanned<T>>>,
        }
        let text = files::read_text(path, MAX_BYTES)?;
        let listed: Listed<T> = toml::from_str(&text).map_err(|error| {
            malformed(path, &text, &error)
                .help("each source is a table under [[sources]], with at least a path")
        })?;
        let with_line = |source: Spanned<T>| {
            let line = line_at(&text, source.span().start);
            (source.into_inner(), line)
        };
        Ok(listed.sources.unwrap_or_default().into_iter().map(with_line).collect())
    }

    /// The values of the key with this flag's name, spelled as on a command line.
    pub fn value(&self, key: &str) -> &[String] {
        self.entries.iter().find(|entry| entry.key == key).map_or(&[], |entry| &entry.values)
    }

    /// Each key with its values.
    pub fn keys(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.entries.iter().map(|entry| (entry.key.as_str(), &entry.values[..]))
    }

    /// The same table without these keys.
    pub(crate) fn without<'a>(mut self, keys: impl Iterator<Item = &'a String>) -> Self {
        for key in keys {
            self.entries.retain(|entry| entry.key != key.replace('_', "-"));
        }
        self
    }

    /// Makes the table the defaults of `command`. A subcommand takes the keys that it knows.
    pub(crate) fn apply(&self, command: Command, given: &ArgMatches) -> Result<Command> {
        let all = command.get_subcommands().chain([&command]).flat_map(Command::get_arguments);
        let all: Vec<&Arg> = all.filter(|arg| !arg.is_global_set()).collect();
        let chosen = given.subcommand_name().and_then(|name| command.find_subcommand(name));
        for (index, entry) in self.entries.iter().enumerate() {
            let is_it = |arg: &&Arg| key_of(arg) == entry.key;
            let mut args = Vec::from_iter(all.iter().copied().filter(is_it));
            if args.is_empty() {
                let known: Vec<String> = all.iter().map(|arg| key_of(arg)).collect();
                let error = self.error(entry, "unknown key");
                return Err(suggest(error, &entry.key, known.iter().map(String::as_str)));
            }
            if self.entries[..index].iter().any(|earlier| earlier.key == entry.key) {
                return Err(self.error(entry, "set twice").help("remove one"));
            }
            // Subcommands may take other values under one key, and the chosen one's decide.
            if let Some(own) = chosen.and_then(|chosen| chosen.get_arguments().find(is_it)) {
                args = vec![own];
            }
            if args[1..].iter().all(|arg| check(arg, &entry.values).is_err()) {
                check(args[0], &entry.values).map_err(|cause| self.error(entry, &cause))?;
            }
        }
        let Some((name, given)) = given.subcommand() else {
            return self.set_defaults(command, given);
        };
        let chosen = self.set_defaults(chosen.expect("clap matched it").clone(), given)?;
        Ok(command.mut_subcommand(name, |_| chosen))
    }

    fn set_defaults(&self, command: Command, given: &ArgMatches) -> Result<Command> {
        let mut defaults = BTreeMap::new();
        for entry in &self.entries {
            let Some(arg) = command.get_arguments().find(|arg| key_of(arg) == entry.key) else {
                continue;
            };
            let rivals = || command.get_arguments().filter(|other| conflict(&command, arg, other));
            if let Some(rival) = rivals().find(|rival| !self.value(&key_of(rival)).is_empty()) {
                let cause = format!("cannot be used with {}", key_of(rival));
                return Err(self.error(entry, &cause).help("remove one"));
            }
            // `--max-steps` on the command line also wins over a recipe's `num-train-epochs`.
            let flagged = |rival: &Arg| {
                given.value_source(rival.get_id().as_str()) == Some(ValueSource::CommandLine)
            };
            if !rivals().any(flagged) && !entry.values.is_empty() {
                defaults.insert(arg.get_id().clone(), entry.values.clone());
            }
        }
        Ok(command.mut_args(|arg| match defaults.remove(arg.get_id()) {
            Some(values) => arg.required(false).default_values(values),
            None => arg,
        }))
    }

    fn error(&self, entry: &Entry, cause: &str) -> Error {
        Error::at(&self.path, format!("{}: {cause}", entry.key)).line(entry.line)
    }
}

fn line_at(text: &str, offset: usize) -> u64 {
    text[..offset].matches('\n').count() as u64 + 1
}

fn malformed(path: &Path, text: &str, error: &toml::de::Error) -> Error {
    Error::at(path, error.message()).line(line_at(text, error.span().map_or(0, |span| span.start)))
}

/// A flag's name without the dashes, or a positional argument's own name.
fn key_of(arg: &Arg) -> String {
    arg.get_long().unwrap_or(arg.get_id().as_str()).replace('_', "-")
}

fn spell(value: Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.into_iter().flat_map(spell).collect(),
        other => vec![other.to_string()],
    }
}

/// Parses the values alone, so that a bad one is blamed on the recipe and not on a flag.
fn check(arg: &Arg, values: &[String]) -> Result<(), String> {
    if values.len() > 1 && !matches!(arg.get_action(), ArgAction::Append) {
        return Err("takes one value, not a list".into());
    }
    let alone = Arg::new("value").value_parser(arg.get_value_parser().clone());
    let alone = match arg.get_action() {
        ArgAction::SetTrue => alone.value_parser(clap::value_parser!(bool)),
        _ => alone.value_delimiter(arg.get_value_delimiter()),
    };
    let choices = alone.get_possible_values();
    let choices =
        Vec::from_iter(choices.iter().filter(|one| !one.is_hide_set()).map(|one| one.get_name()));
    let command = Command::new("recipe").no_binary_name(true).arg(alone);
    for value in values {
        let Err(error) = command.clone().try_get_matches_from(["--", value]) else { continue };
        let reason = match error.source() {
            Some(reason) => reason.to_string(),
            None if choices.is_empty() => error.kind().to_string(),
            None => format!("expected one of {}", choices.join(", ")),
        };
        return Err(format!("invalid value \"{value}\": {reason}"));
    }
    Ok(())
}

fn suggest<'a>(error: Error, word: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    match closest(word, known) {
        Some(near) => error.help(format!("did you mean \"{near}\"?")),
        None => error.help("tables are named after the tools, and keys after the flags in --help"),
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    let best = candidates.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.filter(|best| likeness(best) > 0.8)
}
