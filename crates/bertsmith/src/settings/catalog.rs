//! Every setting that there is, and which tool a key belongs to.

use std::collections::BTreeMap;

use toolkit::flags::{Description, Flag};
use toolkit::{At, Error, Result, closest, parse};

use super::{Change, Key, OFF, READING_KEYS, RECIPE_BASE, Table, Value};
use crate::Stop;
use crate::tool::Tool;

/// A setting of `bertsmith` itself, or a short name for a tool's flag.
pub(crate) struct Variable {
    pub(crate) name: &'static str,
    /// Empty for a switch.
    pub(crate) value_name: &'static str,
    pub(crate) help: &'static str,
}

impl Variable {
    pub(crate) fn as_flag(&self) -> Flag {
        Flag {
            name: self.name.into(),
            value_name: (!self.value_name.is_empty()).then(|| self.value_name.into()),
            is_path: ["PATH", "DIR"].contains(&self.value_name),
            help: self.help.into(),
            ..Flag::default()
        }
    }
}

const fn variable(name: &'static str, value_name: &'static str, help: &'static str) -> Variable {
    Variable { name, value_name, help }
}

pub(crate) const VARIABLES: [Variable; 18] = [
    variable("corpus", "PATH", "A file or folder of text, CSV, JSON Lines or Parquet"),
    variable("out", "DIR", "Where everything is written and remembered [default: work]"),
    variable("recipe", "RECIPE", "A recipe's name, or a recipe file [default: default]"),
    variable("hours", "H", "How long to train, in place of the recipe's length"),
    variable("teacher", "MODEL", "A model to learn from"),
    variable("model", "MODEL", "A pretrained model to start from: a folder or a Hub id"),
    variable("tokenizer", "TOKENIZER", "A tokenizer to use instead of training one"),
    variable("clean", "", "Remove boilerplate, noise and copies from the corpus first"),
    variable("mixture", "", "Take each entry of the corpus folder as a source of its own"),
    variable("gpu", "KIND", "cuda, wgpu, none or auto [default: auto]"),
    variable("ranks", "N", "Processes to train in, or auto for one on each GPU"),
    variable("threads", "N", "Threads for every tool [default: one per core]"),
    variable("from", "DIR", "Start a new output folder with the settings of this one"),
    variable("overwrite", "", "Replace a trained model, and start again; not remembered"),
    variable("finish", "STEPS", "End the run in this many more steps; not remembered"),
    variable("recover", "RATE", "After a divergence, go on at this rate; not remembered"),
    variable("mpi", "", "Start the ranks with mpirun; not remembered"),
    variable(RECIPE_BASE, "DIR", "Where a recipe file's relative paths start [default: here]"),
];

/// Other names, and the flags that they stand for.
const ALIASES: [(&str, &str); 7] = [
    ("hours", "max-time"),
    ("model", "model-name-or-path"),
    ("gpu", "device"),
    ("finish", "finish-in"),
    ("recover", "recovery-learning-rate"),
    ("config", "recipe"),
    ("overwrite-output-dir", "overwrite"),
];

pub(crate) struct Catalog(BTreeMap<Table, Vec<Flag>>);

impl Catalog {
    pub(crate) fn ask_tools() -> Result<Self, Stop> {
        let ask = |table: Table| Tool::new(table.program()).switch("describe-flags", true);
        let answers = Tool::outputs(Table::PRETRAINING.map(ask).into())?;
        let mut flags = BTreeMap::from([(Table::Own, own_flags())]);
        for (asked, answer) in Table::PRETRAINING.into_iter().zip(answers) {
            let mut described: Description = serde_json::from_slice(&answer).at(asked.program())?;
            for table in Table::of_tools().filter(|table| table.program() == asked.program()) {
                let mut of_table =
                    described.remove(table.subcommand().unwrap_or("")).unwrap_or_default();
                of_table.retain(|flag| !table.reserved_keys().contains(&flag.name.as_str()));
                flags.insert(table, of_table);
            }
        }
        Ok(Self(flags))
    }

    pub(crate) fn flags(&self, table: Table) -> &[Flag] {
        &self.0[&table]
    }

    pub(crate) fn find(&self, table: Table, name: &str) -> Option<&Flag> {
        self.flags(table).iter().find(|flag| flag.name == name)
    }

    /// Keys come only from [`Catalog::resolve`], so each has a flag.
    pub(crate) fn flag(&self, key: &Key) -> &Flag {
        self.find(key.table, &key.name).expect("a key is in the catalog")
    }

    /// What `name=text` sets, on a line whose commands run the tools of `scope`.
    pub(crate) fn resolve(&self, name: &str, text: &str, scope: &[Table]) -> Result<Change> {
        let key = self.key(name, scope)?;
        let invalid = |expected: String| Error::new(format!("{name}: {expected}"));
        let flag = self.flag(&key);
        let typed = spelled(name.rsplit('.').next().unwrap_or(name));
        let value = match (typed.as_str(), text) {
            (_, "") => None,
            _ if flag.value_name.is_none() => Some(match text.to_lowercase().as_str() {
                "1" | "true" | "yes" | "on" => Value::Set(vec!["true".into()]),
                "0" | "false" | "no" | OFF => Value::Off,
                _ => return Err(invalid(format!("expected true or false, not \"{text}\""))),
            }),
            ("gpu", "none" | OFF) => Some(Value::Set(vec!["cpu".into()])),
            (_, OFF) if key.table != Table::Own => Some(Value::Off),
            ("hours", _) => Some(Value::Set(vec![as_time(text).map_err(invalid)?])),
            _ => Some(Value::Set(vec![text.into()])),
        };
        Ok(Change { key, value })
    }

    /// The flag that `name` stands for, with or without a tool's name before it.
    pub(crate) fn key(&self, name: &str, scope: &[Table]) -> Result<Key> {
        let whole = spelled(name);
        let (tool, bare) = whole.split_once('.').map_or((None, &*whole), |(a, b)| (Some(a), b));
        let bare = ALIASES.iter().find(|(alias, _)| *alias == bare).map_or(bare, |alias| alias.1);
        let allowed = tool.map_or_else(|| Ok(self.0.keys().copied().collect()), tables_named)?;
        let owners: Vec<Table> =
            allowed.iter().copied().filter(|&table| self.find(table, bare).is_some()).collect();
        let is_only_finetune = !scope.contains(&Table::Train) && scope.contains(&Table::Finetune);
        let table = match bare {
            "output-dir" if tool.is_none() && !is_only_finetune => {
                return Ok(Key::new(Table::Own, "out"));
            }
            _ if owners.is_empty() => return Err(self.unknown(name, bare, &allowed)),
            _ if owners[0] == Table::Own => Table::Own,
            _ => choose(bare, &owners, scope)?,
        };
        Ok(Key::new(table, bare))
    }

    /// The other tools of pretraining that have this flag of the trainer, and do not get its value.
    pub(crate) fn namesakes(&self, key: &Key) -> Vec<Key> {
        let others =
            [Table::Split, Table::Shards].into_iter().filter(|_| key.table == Table::Train);
        let others = others.filter(|&table| self.find(table, &key.name).is_some());
        others.map(|table| Key::new(table, &key.name)).collect()
    }

    fn unknown(&self, typed: &str, bare: &str, tables: &[Table]) -> Error {
        if tables.iter().any(|table| table.reserved_keys().contains(&bare)) {
            return Error::new(format!(
                "{typed} cannot be set, since bertsmith connects the tools"
            ))
            .help("out= chooses the folder; for other inputs, run the tool itself");
        }
        let flags = tables.iter().flat_map(|&table| self.flags(table)).map(|flag| &*flag.name);
        let names = Vec::from_iter(flags.chain(ALIASES.map(|(alias, _)| alias)));
        // `batch-size` and `epochs` are parts of the names that are meant, and `lr` their initials.
        let initials =
            |name: &str| String::from_iter(name.split('-').flat_map(|w| w.chars().next()));
        let longer = names.iter().rev().copied().find(|name| {
            bare.len() > 1 && (name.ends_with(&format!("-{bare}")) || initials(name) == bare)
        });
        let help = match longer.or(closest(bare, names)) {
            Some(near) => format!("did you mean {near}?"),
            None => "`bertsmith COMMAND --help` lists the settings of a command".into(),
        };
        Error::new(format!("there is no setting \"{typed}\"")).help(help)
    }
}

/// Keys take underscores for dashes, as in a recipe.
fn spelled(name: &str) -> String {
    name.replace('_', "-")
}

fn own_flags() -> Vec<Flag> {
    let shared = ["json", "quiet", "dry-run", "check-config"].map(|name| variable(name, "", ""));
    let is_own = |variable: &&Variable| {
        !["tokenizer", "teacher", "ranks"].contains(&variable.name)
            && ALIASES.iter().all(|(alias, _)| *alias != variable.name)
    };
    VARIABLES.iter().chain(&shared).filter(is_own).map(Variable::as_flag).collect()
}

/// The tables that `tool.key` may mean: the trainer's name stands for all of its subcommands.
fn tables_named(tool: &str) -> Result<Vec<Table>> {
    let is_named = |table: &Table| table.program() == tool || table.subcommand() == Some(tool);
    let tables = Vec::from_iter(Table::of_tools().filter(is_named));
    if !tables.is_empty() {
        return Ok(tables);
    }
    let names = Vec::from_iter(Table::of_tools().map(Table::name));
    let help = match closest(tool, names.iter().copied()) {
        Some(near) => format!("did you mean {near}?"),
        None => format!("it runs {}", names.join(", ")),
    };
    Err(Error::new(format!("bertsmith runs no tool \"{tool}\"")).help(help))
}

/// Which of the `owners`, the tools that have this flag, gets it.
fn choose(name: &str, owners: &[Table], scope: &[Table]) -> Result<Table> {
    let running = Vec::from_iter(owners.iter().copied().filter(|table| scope.contains(table)));
    let candidates = if running.is_empty() { owners } else { &running };
    let has = |table| candidates.contains(&table);
    let in_pretraining = match name {
        "tokenizer" if has(Table::Shards) => Some(Table::Shards),
        _ if READING_KEYS.contains(&name) && has(Table::Split) => Some(Table::Split),
        _ => candidates.iter().copied().rfind(|&table| table <= Table::Train),
    };
    // On one line with pretraining, these are meant for that, and the later commands follow from it.
    let follows = |table: Table| {
        table == Table::Compare
            || ["model-name-or-path", "teacher", "tokenizer", "device"].contains(&name)
    };
    let later = candidates.iter().copied().filter(|&table| table > Table::Train);
    let later = later.filter(|&table| in_pretraining.is_none() || !follows(table));
    match Vec::from_iter(in_pretraining.into_iter().chain(later))[..] {
        [first, second, ..] if !running.is_empty() => {
            let [first, second] = [first, second].map(Table::name);
            Err(Error::new(format!("{name} is a setting of both {first} and {second}"))
                .help(format!("say which, as in {first}.{name}= or {second}.{name}=")))
        }
        [first, ..] => Ok(first),
        [] => unreachable!("some tool has the flag"),
    }
}

/// `hours`, as `--max-time` takes it.
fn as_time(text: &str) -> Result<String, String> {
    let hours: f64 = parse::within(0.0003, 1e6)(text)
        .map_err(|expected| format!("{expected}, such as 8 or 0.5"))?;
    Ok(if hours.fract() == 0.0 { format!("{hours}h") } else { format!("{:.0}s", hours * 3600.0) })
}
