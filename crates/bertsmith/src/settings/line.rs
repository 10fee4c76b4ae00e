//! The command line: commands and settings, in any order.

use toolkit::{Error, Result, closest};

use super::{Catalog, Change, Key, Table, Value};
use crate::commands::Command;

#[derive(Default)]
pub(crate) struct Line {
    /// Each with its arguments.
    pub(crate) commands: Vec<(Command, Vec<String>)>,
    pub(crate) changes: Vec<Change>,
    /// The keys that were typed without a tool's name.
    pub(crate) bare_keys: Vec<Key>,
    pub(crate) wants_help: bool,
    pub(crate) wants_version: bool,
    /// The shell of `--completions`.
    pub(crate) completions: Option<String>,
}

impl Line {
    /// Under a recipe that `only_finetunes`, `train` means `finetune`, and `prep` has nothing to do.
    pub(crate) fn parse(words: &[String], catalog: &Catalog, only_finetunes: bool) -> Result<Self> {
        let mut line = Self { wants_help: words.is_empty(), ..Self::default() };
        // Which tool a setting belongs to depends on the commands, which may come after it.
        let mut typed: Vec<(&str, &str)> = Vec::new();
        let mut words = words.iter().map(String::as_str).peekable();
        while let Some(word) = words.next() {
            let flag = word.strip_prefix("--");
            match (word, as_setting(flag.unwrap_or(word)), flag) {
                ("--", ..) => words.by_ref().try_for_each(|word| line.add_argument(word))?,
                ("--help" | "-h", ..) => line.wants_help = true,
                ("help", ..) if line.commands.is_empty() => line.wants_help = true,
                ("--version" | "-V", ..) => line.wants_version = true,
                ("--completions", ..) => line.completions = Some(words.next().unwrap_or("").into()),
                (_, Some(("completions", shell)), Some(_)) => line.completions = Some(shell.into()),
                (_, Some(setting), _) => typed.push(setting),
                (_, None, Some(name)) => {
                    let flag = catalog.flag(&catalog.key(name, &[])?);
                    if flag.value_name.is_none() {
                        typed.push((name, "true"));
                        continue;
                    }
                    let value = words.next_if(|value| !value.starts_with("--"));
                    typed.push((name, value.ok_or(Error::new(format!("{word} needs a value")))?));
                    let is_value = |word: &&str| flag.takes_several && is_plain(word);
                    typed.extend(std::iter::from_fn(|| Some((name, words.next_if(is_value)?))));
                }
                _ => line.add_word(word, catalog)?,
            }
        }
        if line.commands.is_empty() && typed.is_empty() {
            return Ok(line);
        }
        if only_finetunes {
            if line.has(Command::Train) && !line.has(Command::Finetune) {
                line.commands.insert(0, (Command::Finetune, Vec::new()));
            }
            line.commands.retain(|(command, _)| ![Command::Prep, Command::Train].contains(command));
        }
        line.resolve(&typed, catalog, only_finetunes)?;
        Ok(line)
    }

    pub(crate) fn has(&self, wanted: Command) -> bool {
        self.commands.iter().any(|(command, _)| *command == wanted)
    }

    /// The tables of the tools that the commands run.
    pub(crate) fn scope(&self) -> Vec<Table> {
        self.commands.iter().flat_map(|(command, _)| command.tables()).copied().collect()
    }

    /// The value of one of `bertsmith`'s own settings, as it was typed.
    pub(crate) fn value(&self, name: &str) -> Option<&str> {
        let change = self.changes.iter().find(|change| change.key == Key::new(Table::Own, name))?;
        change.value.as_ref()?.items().first().map(String::as_str)
    }

    fn add_word(&mut self, word: &str, catalog: &Catalog) -> Result<()> {
        let last = self.commands.last().map(|(command, _)| *command);
        if let Some(command) =
            Command::named(word).filter(|_| !last.is_some_and(Command::takes_texts))
        {
            self.commands.push((command, Vec::new()));
            return Ok(());
        }
        if last.is_some_and(|command| command.arguments().is_some()) {
            return self.add_argument(word);
        }
        let help = if catalog.key(word, &[]).is_ok() {
            format!("a setting is written {word}=VALUE, or --{word}")
        } else if std::path::Path::new(word).exists() {
            format!("to train on it, give corpus={}", super::quoted(word))
        } else {
            match closest(word, Command::ALL.map(Command::name)) {
                Some(near) => format!("did you mean {near}?"),
                None => "`bertsmith --help` lists the commands".into(),
            }
        };
        Err(Error::new(format!("there is no command \"{word}\"")).help(help))
    }

    fn add_argument(&mut self, word: &str) -> Result<()> {
        let last = self.commands.last_mut().filter(|(command, _)| command.arguments().is_some());
        let error = || Error::new(format!("\"{word}\" follows no command that takes arguments"));
        last.ok_or_else(error)?.1.push(word.into());
        Ok(())
    }

    fn resolve(
        &mut self,
        typed: &[(&str, &str)],
        catalog: &Catalog,
        only_finetunes: bool,
    ) -> Result<()> {
        let mut scope = self.scope();
        scope.extend((only_finetunes && scope.is_empty()).then_some(Table::Finetune));
        let takes_texts = self.commands.iter().any(|(command, _)| command.takes_texts());
        let with_way_out = |error: Error| {
            error.map_help(|help| {
                let way_out = if takes_texts { " (a text with = in it goes after --)" } else { "" };
                format!("{help}{way_out}")
            })
        };
        for &(name, text) in typed {
            let mut change = catalog.resolve(name, text, &scope).map_err(with_way_out)?;
            // Messages advise adding --output-dir to a command whose settings may only be remembered.
            if change.key.name == "out" && name != "out" && self.value("from").is_none() {
                let has_corpus = typed.iter().any(|(name, _)| *name == "corpus");
                let earlier = self.value("out").unwrap_or(crate::folder::DEFAULT).to_owned();
                if !has_corpus && earlier != text && crate::folder::remembers(earlier.as_ref()) {
                    self.add_change(catalog.resolve("from", &earlier, &scope)?, catalog);
                }
            }
            self.require_no_rival(name, &change, catalog)?;
            if !name.contains('.') {
                self.bare_keys.push(change.key.clone());
            }
            if change.key.table == Table::Own && change.key.name != "mixture" {
                // No recipe sets these, so there is nothing to turn off.
                change.value.take_if(|value| *value == Value::Off);
            }
            self.add_change(change, catalog);
        }
        let finetunings = self.commands.iter().filter(|(command, _)| *command == Command::Finetune);
        let files = Vec::from_iter(finetunings.flat_map(|(_, files)| files).cloned());
        let keys = ["train-file", "validation-file", "test-file"];
        if files.len() > keys.len() {
            return Err(Error::new("finetune takes up to three files: train, validation and test"));
        }
        for (key, file) in keys.into_iter().zip(files) {
            self.add_change(catalog.resolve(key, &file, &[Table::Finetune])?, catalog);
        }
        if self.value("dry-run").is_some() {
            self.commands.retain(|(command, _)| *command != Command::Train);
            self.commands.push((Command::DryRun, Vec::new()));
        }
        Ok(())
    }

    /// Fails where one of two settings on the line would be lost.
    fn require_no_rival(&self, name: &str, change: &Change, catalog: &Catalog) -> Result<()> {
        let is_set = |change: &&Change| matches!(change.value, Some(Value::Set(_)));
        for earlier in self.changes.iter().filter(is_set).filter(|_| is_set(&change)) {
            if earlier.key == change.key && name == "corpus" && earlier.value != change.value {
                return Err(Error::new("corpus is given twice")
                    .help("give one folder that has all the files, or links to them"));
            }
            if earlier.key.table == change.key.table
                && catalog.flag(&change.key).excludes.contains(&earlier.key.name)
            {
                return Err(Error::new(format!("{name} and {} exclude each other", earlier.key))
                    .help("give one of them"));
            }
        }
        Ok(())
    }

    /// A flag that repeats gathers its values. Of any other the last one holds, so that advice can be appended.
    fn add_change(&mut self, change: Change, catalog: &Catalog) {
        let repeats = catalog.flag(&change.key).repeats;
        let Some(earlier) = self.changes.iter_mut().find(|earlier| earlier.key == change.key)
        else {
            return self.changes.push(change);
        };
        match (&mut earlier.value, change.value) {
            (Some(Value::Set(items)), Some(Value::Set(more))) if repeats => items.extend(more),
            (value, last) => *value = last,
        }
    }
}

/// The key and the value, if `word` is `key=value`.
fn as_setting(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(key, _)| {
        key.starts_with(|c: char| c.is_ascii_alphabetic())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    })
}

/// Whether `word` is no flag, setting or command.
fn is_plain(word: &str) -> bool {
    !word.starts_with("--") && as_setting(word).is_none() && Command::named(word).is_none()
}
