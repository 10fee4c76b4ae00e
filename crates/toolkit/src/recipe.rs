//! Recipe files: one TOML table per tool, whose keys become the defaults of that tool's flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use toml::{Spanned, Value};

use crate::{Error, Result, files};

const TOOLS: [&str; 6] =
    ["corpus-split", "vocab-train", "vocab-check", "shard-writer", "hdf5-loader", "burn-bert-mlm"];
const MAX_BYTES: u64 = 1 << 20;

/// One tool's table.
pub(crate) struct Recipe {
    path: PathBuf,
    entries: Vec<Entry>,
}

struct Entry {
    key: String,
    line: u64,
    values: Vec<String>,
}

impl Recipe {
    pub(crate) fn read(path: &Path, tool: &str) -> Result<Self> {
        let text = files::read_text(path, MAX_BYTES)?;
        let line = |offset: usize| text[..offset].matches('\n').count() as u64 + 1;
        let tables: BTreeMap<Spanned<String>, BTreeMap<Spanned<String>, Value>> =
            toml::from_str(&text).map_err(|error| {
                Error::at(path, error.message())
                    .line(line(error.span().map_or(0, |span| span.start)))
                    .help("a recipe is TOML with a table per tool, such as [shard-writer]")
            })?;
        let mut entries = Vec::new();
        for (name, table) in tables {
            if !TOOLS.contains(&name.as_ref().as_str()) {
                let error = Error::at(path, format!("there is no tool \"{name}\""));
                return Err(suggest(error.line(line(name.span().start)), name.as_ref(), TOOLS));
            }
            if name.as_ref() == tool {
                entries.extend(table.into_iter().map(|(key, value)| Entry {
                    line: line(key.span().start),
                    key: key.as_ref().replace('_', "-"),
                    values: spell(value),
                }));
            }
        }
        Ok(Self { path: path.into(), entries })
    }

    pub(crate) fn value(&self, key: &str) -> &[String] {
        self.entries.iter().find(|entry| entry.key == key).map_or(&[], |entry| &entry.values)
    }

    /// Makes the table the defaults of `command`. A subcommand takes the keys that it knows.
    pub(crate) fn apply(&self, command: Command, given: &ArgMatches) -> Result<Command> {
        let all = command.get_subcommands().chain([&command]).flat_map(Command::get_arguments);
        let all: Vec<&Arg> = all.filter(|arg| !arg.is_global_set()).collect();
        for (index, entry) in self.entries.iter().enumerate() {
            let Some(arg) = all.iter().find(|arg| key_of(arg) == entry.key) else {
                let known: Vec<String> = all.iter().map(|arg| key_of(arg)).collect();
                let error = self.error(entry, "unknown key");
                return Err(suggest(error, &entry.key, known.iter().map(String::as_str)));
            };
            if self.entries[..index].iter().any(|earlier| earlier.key == entry.key) {
                return Err(self.error(entry, "set twice").help("remove one"));
            }
            check(arg, &entry.values).map_err(|cause| self.error(entry, &cause))?;
        }
        let Some((name, given)) = given.subcommand() else {
            return self.set_defaults(command, given);
        };
        let chosen = command.find_subcommand(name).cloned().expect("clap matched it");
        let chosen = self.set_defaults(chosen, given)?;
        Ok(command.mut_subcommand(name, |_| chosen))
    }

    fn set_defaults(&self, command: Command, given: &ArgMatches) -> Result<Command> {
        let mut defaults = BTreeMap::new();
        for entry in &self.entries {
            let Some(arg) = command.get_arguments().find(|arg| key_of(arg) == entry.key) else {
                continue;
            };
            let excludes = |a: &Arg, b: &Arg| command.get_arg_conflicts_with(a).contains(&b);
            let rivals =
                || command.get_arguments().filter(|b| excludes(arg, b) || excludes(b, arg));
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
    let command = Command::new("recipe").no_binary_name(true).arg(alone);
    for value in values {
        command.clone().try_get_matches_from(["--", value]).map_err(|error| {
            let text = error.to_string().replace(" for '[value]'", "");
            let cause = text.split("\n\n").next().unwrap_or_default();
            cause.split_whitespace().skip(1).collect::<Vec<_>>().join(" ")
        })?;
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
