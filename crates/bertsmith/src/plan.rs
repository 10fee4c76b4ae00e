//! What one command line does: it checks its settings, has the folder remember them, and runs its commands.
//!
//! Nothing is remembered that is misspelled, or that would invalidate the folder's trained model.

use std::fs::File;
use std::path::Path;

use toolkit::{Error, Format, InUse, Result, console, files, is_being_written, lock_folder};

use crate::chain::Chain;
use crate::commands::{Command, check, compare, finetune, prep, status, train};
use crate::folder::{self, Folder};
use crate::prepared::{self, Prepared, Readiness};
use crate::settings::{Base, Catalog, Change, Key, Line, Settings, SettingsFile, Table, Value};
use crate::tool::Tool;
use crate::{Step, Stop, sources};

struct Plan<'a> {
    line: &'a Line,
    chain: Chain<'a>,
    /// The folder's settings as this call found them.
    file: SettingsFile,
}

impl<'a> Plan<'a> {
    fn new(line: &'a Line, catalog: &'a Catalog) -> Result<Self> {
        let folder = Folder::new(line.value("out").unwrap_or(folder::DEFAULT));
        let file = SettingsFile::read(&folder.settings_file(), catalog)?;
        let settings = settings_for(line, &file, &folder, catalog)?;
        Ok(Self { line, chain: Chain::new(catalog, folder, settings)?, file })
    }
}

/// Whether the recipe that the line gives, or that its folder remembers, pretrains nothing.
pub(crate) fn only_finetunes(line: &Line, catalog: &Catalog) -> Result<bool> {
    Ok(Plan::new(line, catalog)?.chain.only_finetunes())
}

pub(crate) fn carry_out(line: &Line, catalog: &Catalog) -> Step {
    console::configure(line.value("quiet").is_some());
    Plan::new(line, catalog)?.run()
}

/// The folder's settings, or those of `from=`, with the command line's changes.
fn settings_for(
    line: &Line,
    file: &SettingsFile,
    folder: &Folder,
    catalog: &Catalog,
) -> Result<Settings> {
    let base = Base::new(&folder.path)?;
    let mut settings = file.settings.clone();
    if let Some(from) = line.value("from").map(Folder::new) {
        let other = SettingsFile::read(&from.settings_file(), catalog)?;
        if !other.exists {
            return Err(Error::at(&from.path, "remembers no settings")
                .help("from= names an output folder in which `prep` has run"));
        }
        let inherited = other.settings.moved(&Base::new(&from.path)?, &base, catalog);
        settings = Settings(inherited.0.into_iter().chain(settings.0).collect());
    }
    let mut changed = settings.clone();
    changed.apply(&line.changes, catalog, &base);
    // Another labelled file is another job, which the last one's columns and rates must not reach.
    let [old, new] =
        [&settings, &changed].map(|all| all.get(Table::Finetune, "train-file").cloned());
    if old.is_some() && old != new {
        let is_typed = |key: &Key| line.changes.iter().any(|change| change.key == *key);
        changed.0.retain(|key, _| key.table != Table::Finetune || is_typed(key));
    }
    Ok(changed)
}

impl Plan<'_> {
    fn run(&self) -> Step {
        let (line, chain) = (self.line, &self.chain);
        self.check_settings()?;
        if chain.is_on("check-config") {
            return Ok(());
        }
        let changes_pretraining = self.remembers() && self.changes().any(Key::shapes_pretraining);
        let pretrains = line.has(Command::Prep) || line.has(Command::Train);
        let needs_lock = pretrains || changes_pretraining;
        let mut lock =
            (needs_lock && chain.folder.path.is_dir()).then(|| self.lock()).transpose()?;

        let mut must_prep =
            line.has(Command::Prep) || (line.has(Command::Train) && self.lacks_shards()?);
        let is_checked = changes_pretraining && self.protects_run()? && self.knows_all_settings();
        if must_prep {
            prep::check_inputs(chain)?;
        }
        self.introduce()?;
        let mut has_prepared = false;
        if is_checked {
            has_prepared = self.check_against_run().inspect_err(|_| self.list_choices())?;
            must_prep &= !has_prepared;
        }
        if self.remembers() {
            files::create_folder(&chain.folder.path)?;
            if needs_lock && lock.is_none() {
                lock.replace(self.lock()?);
            }
            self.remember()?;
        }
        if has_prepared {
            Prepared::finish(chain)?;
        }

        for (command, arguments) in &line.commands {
            if matches!(command, Command::Prep | Command::Train) && std::mem::take(&mut must_prep) {
                prep::run(chain, self.reason_to_keep_shards()?)?;
                Prepared::finish(chain)?;
            }
            self.run_command(*command, arguments)?;
        }
        Ok(())
    }

    fn run_command(&self, command: Command, arguments: &[String]) -> Step {
        let chain = &self.chain;
        match command {
            // It has run above, where `train` may need it too.
            Command::Prep => Ok(()),
            Command::Train => train::run(chain),
            Command::DryRun => self.require_shards().and_then(|()| train::dry_run(chain)),
            Command::Status => Ok(status::run(&self.as_remembered()?)?),
            Command::Compare => compare::run(chain, arguments),
            Command::Finetune => self.finetune(),
            Command::Predict => finetune::predict(chain, arguments),
            Command::Embed => finetune::embed(chain, arguments),
            Command::FillMask => finetune::fill_mask(chain, arguments),
            Command::ShowRecipe => {
                console::print(files::read_text(&chain.recipe_file, 1 << 20)?.trim_end())?;
                Ok(())
            }
            Command::Check => check::run(),
        }
    }

    /// The folder's settings as they are stored now, without those that this line only tried out.
    fn as_remembered(&self) -> Result<Chain<'_>> {
        let Chain { catalog, folder, settings, .. } = &self.chain;
        let mut stored = SettingsFile::read(&folder.settings_file(), catalog)?.settings;
        stored.0.extend(settings.0.clone().into_iter().filter(|(key, _)| key.is_for_one_call()));
        Chain::new(catalog, Folder::new(&folder.path), stored)
    }

    /// Without a command, a line only changes the folder's settings.
    fn remembers(&self) -> bool {
        let commands = &self.line.commands;
        commands.is_empty() || commands.iter().any(|(command, _)| command.remembers())
    }

    fn changes(&self) -> impl Iterator<Item = &Key> {
        self.chain.settings.changed_from(&self.file.settings).into_iter()
    }

    fn protects_run(&self) -> Result<bool> {
        let starts_again =
            self.chain.is_on("overwrite") && self.line.scope().contains(&Table::Train);
        Ok(!starts_again && self.chain.folder.has_run()?)
    }

    /// A folder of release 0.2.0 has no settings file, and `compare` needs only some of a run's settings.
    fn knows_all_settings(&self) -> bool {
        self.file.exists
            || self.line.commands.is_empty()
            || self.line.scope().contains(&Table::Train)
    }

    /// Fails at a bad value in the recipe or the settings, and at a setting that could have no effect.
    fn check_settings(&self) -> Step {
        let (line, chain) = (self.line, &self.chain);
        let scope = line.scope();
        let is_used = |table: &Table| {
            scope.contains(table)
                || self.changes().any(|key| [*table, Table::Own].contains(&key.table))
        };
        let checks = Table::of_tools().filter(is_used);
        Tool::outputs(checks.map(|table| chain.tool(table).word("--check-config")).collect())?;
        if line.has(Command::Finetune) {
            finetune::check_inputs(chain)?;
        }
        // A mistyped `out=` must not become a folder.
        if !line.has(Command::Train) && !chain.is_on("check-config") {
            let lacks_model = line.has(Command::Finetune)
                && chain.value(Table::Finetune, finetune::MODEL).is_none();
            if lacks_model || line.has(Command::Compare) {
                finetune::finished_model(chain)?;
            }
        }
        for Change { key, value } in &line.changes {
            if matches!(value, Some(Value::Set(_))) {
                self.require_effect(key)?;
            }
            self.warn_if_unused(key);
        }
        Ok(())
    }

    fn require_effect(&self, key: &Key) -> Result<()> {
        let chain = &self.chain;
        let idle = |reason: &str| Error::new(format!("{key} would have no effect: {reason}"));
        if key.table == Table::Clean && !chain.is_on("clean") {
            return Err(idle("the corpus is not cleaned").help("add clean=1"));
        }
        if let Some(given) = prep::given_tokenizer(chain).filter(|_| key.table == Table::Vocabulary)
        {
            return Err(idle(&format!("the vocabulary is that of {given}"))
                .help("give extend= or trim= to change it, or with a model swap-vocabulary=true"));
        }
        Ok(())
    }

    fn warn_if_unused(&self, key: &Key) {
        let (line, scope) = (self.line, self.line.scope());
        let is_used = match (key.table, key.name.as_str()) {
            (Table::Own, "overwrite") => {
                scope.contains(&Table::Train) || line.has(Command::Finetune)
            }
            (Table::Own, _) if key.is_for_one_call() || line.has(Command::ShowRecipe) => true,
            (Table::Own, "threads") | (Table::Train, "device") => {
                self.remembers() || !scope.is_empty()
            }
            (Table::Own, _) => self.remembers() || line.has(Command::DryRun),
            (Table::Train, "finish-in" | "recovery-learning-rate") => {
                line.has(Command::Train) || line.has(Command::Prep)
            }
            (table, _) if key.is_for_one_call() => scope.contains(&table),
            (table, _) => self.remembers() || scope.contains(&table),
        };
        if !is_used && (key.is_for_one_call() || self.changes().any(|changed| changed == key)) {
            console::warn(format_args!(
                "{key} has no effect on this command, and is not remembered"
            ));
        }
    }

    /// Keeps a second `prep` or `train`, and any change of their settings, away from the folder.
    fn lock(&self) -> Result<File> {
        let folder = &self.chain.folder;
        if is_being_written(&folder.path)? || is_being_written(&folder.model())? {
            return Err(Error::at(&folder.path, "a run is live in this folder").help(format!(
                "wait for it, or stop it with Ctrl-C, which saves it; `{}` says how far it is",
                self.chain.command("status")
            )));
        }
        // `shard-writer` would refuse another job's shards only after the split had been replaced.
        for source in folder.sources()?.iter().filter(|_| self.line.has(Command::Prep)) {
            InUse::require_released(&folder.shards(source, "train"), Format::SHARDS)?;
        }
        lock_folder(&folder.path)
    }

    /// Says what holds for this call although the command line does not show it.
    fn introduce(&self) -> Result<()> {
        let (line, chain) = (self.line, &self.chain);
        let scope = line.scope();
        let pretrains = scope.contains(&Table::Train);
        let is_untyped = |key: &&Key| line.changes.iter().all(|change| change.key != **key);
        let is_used =
            |key: &&Key| scope.contains(&key.table) || (key.table == Table::Own && pretrains);
        let remembered = chain.spell(chain.settings.0.keys().filter(is_untyped).filter(is_used));
        if !remembered.is_empty() {
            console::note(format_args!("remembered: {remembered}"));
        }
        for key in self.changes().filter(|key| line.bare_keys.contains(key) && pretrains) {
            let others = Vec::from_iter(chain.catalog.namesakes(key).iter().map(Key::to_string));
            if !others.is_empty() {
                let others = others.join(" and ");
                console::note(format_args!("{key} is the trainer's; it does not change {others}"));
            }
        }
        let is_known = prepared::readiness(chain)? != Readiness::Unrecorded;
        if pretrains && is_known && sources::is_sample(chain)? {
            console::note(
                "this is the synthetic sample, which only shows that the tools work; give \
                 corpus=PATH for your own text",
            );
        }
        Ok(())
    }

    /// Whether `prep` must run before `train` can.
    fn lacks_shards(&self) -> Result<bool> {
        let chain = &self.chain;
        match prepared::readiness(chain)? {
            Readiness::Ready => Ok(false),
            Readiness::Outdated => Ok(true),
            Readiness::Missing if !sources::is_sample(chain)? => Ok(true),
            Readiness::Missing => Err(Error::at(&chain.folder.path, "holds no prepared text").help(
                "give corpus=PATH; or the out= that you prepared; or from=FOLDER, for the settings \
                 of another folder; or, to try the sample, `prep train`",
            )),
            Readiness::Unrecorded => self.can_check_unrecorded_shards(),
        }
    }

    /// Shards without a record are checked against the settings if there is a corpus to check them with.
    fn can_check_unrecorded_shards(&self) -> Result<bool> {
        let chain = &self.chain;
        let shaping =
            Vec::from_iter(chain.settings.0.keys().filter(|key| prepared::shapes_shards(key)));
        let is_elsewhere = |corpus: String| -> Result<bool> {
            let corpus = Path::new(&corpus);
            let text_dir = if chain.is_on("clean") { "clean" } else { "split" };
            let format = if chain.is_on("clean") { Format::CLEANED } else { Format::SPLIT };
            let stored = folder::manifest(&chain.folder.path.join(text_dir), format)?;
            let name = corpus.file_name().and_then(|name| name.to_str());
            Ok(!corpus.exists() && stored["inputs"][0]["name"].as_str() == name)
        };
        let can_check = shaping.iter().any(|key| key.table != Table::Own)
            || (!shaping.is_empty() && !chain.own("corpus").map_or(Ok(false), is_elsewhere)?);
        if !can_check && self.changes().next().is_some() {
            console::note("the shards are used as they are, since their corpus is not at hand");
        }
        Ok(can_check)
    }

    /// `dry-run` writes nothing, so it cannot prepare.
    fn require_shards(&self) -> Step {
        let chain = &self.chain;
        if !self.lacks_shards()? {
            return Ok(());
        }
        if prepared::readiness(chain)? == Readiness::Unrecorded {
            return prep::run(chain, Some("to prepare it again, add `prep`".into()));
        }
        let error = Error::at(&chain.folder.path, "is not prepared with these settings");
        Err(error.help("give `prep dry-run`").into())
    }

    /// If `prep` may replace nothing, the advice to print where it would.
    fn reason_to_keep_shards(&self) -> Result<Option<String>> {
        let chain = &self.chain;
        if self.protects_run()? {
            return Ok(Some(format!(
                "the model in {} was trained on it. To keep that model, leave the corpus and the \
                 settings as they were, or choose another out=; to replace it, add overwrite=1",
                chain.folder.model().display()
            )));
        }
        let is_unasked = !self.line.has(Command::Prep) && !chain.is_on("overwrite");
        Ok((is_unasked && prepared::readiness(chain)? == Readiness::Unrecorded).then(|| {
            "give the settings that this folder was prepared with; or, to prepare it again, add `prep`"
                .into()
        }))
    }

    /// Fails if the changed settings would invalidate the trained model. Returns whether `prep` had to run
    /// to show that they do not.
    fn check_against_run(&self) -> Result<bool, Stop> {
        let lacks_shards = self.lacks_shards()?;
        if lacks_shards {
            prep::run(&self.chain, self.reason_to_keep_shards()?)?;
        }
        train::check_resume(&self.chain)?;
        let is_unset = |key: &&Key| {
            key.table == Table::Train
                && self.chain.value(Table::Train, &key.name).is_none()
                && self.line.changes.iter().any(|change| change.key == **key)
        };
        for key in self.changes().filter(is_unset) {
            console::note(format_args!("{key} is cleared, but a run keeps what it started with"));
        }
        Ok(lacks_shards)
    }

    fn list_choices(&self) {
        let chain = &self.chain;
        let changes = chain.spell(self.changes());
        console::note("The settings stay as they were. You can:");
        let folder = chain.quoted_folder();
        if self.file.exists {
            console::note(format_args!("  keep the model:   {}", chain.command("train")));
            console::note(format_args!(
                "  train a second:   bertsmith out=NEW from={folder} {changes} prep train"
            ));
        }
        let again = chain.command(&format!("{changes} overwrite=1 prep train"));
        console::note(format_args!("  replace the model: {again}"));
    }

    fn remember(&self) -> Result<()> {
        let chain = &self.chain;
        if self.changes().next().is_some() || !self.file.exists {
            self.file.write(&chain.settings, chain.catalog)?;
        }
        if self.line.commands.is_empty() {
            let kept = chain.settings.0.keys().filter(|key| !key.is_for_one_call());
            let line = format!("{}: {}", chain.folder.settings_file().display(), chain.spell(kept));
            console::print(&console::escape(&line))?;
        }
        Ok(())
    }

    /// A job that `finetune` refuses to replace keeps its settings, so that `predict` and a bare `finetune`
    /// still mean that job.
    fn finetune(&self) -> Step {
        let chain = &self.chain;
        let is_job_kept = finetune::output_dir(chain).is_dir() && !chain.is_on("overwrite");
        let result = finetune::finetune(chain);
        let is_refused = matches!(result, Err(Stop::Exited(2) | Stop::Failed(_)));
        let is_corpus =
            |key: &Key| chain.only_finetunes() && *key == Key::new(Table::Own, "corpus");
        let is_of_job = |key: &Key| key.table == Table::Finetune || is_corpus(key);
        if is_job_kept && is_refused && self.changes().any(is_of_job) {
            let now = SettingsFile::read(&chain.folder.settings_file(), chain.catalog)?;
            let others = now.settings.0.iter().filter(|(key, _)| !is_of_job(key));
            let earlier = self.file.settings.0.iter().filter(|(key, _)| is_of_job(key));
            let restored = others.chain(earlier).map(|(key, value)| (key.clone(), value.clone()));
            now.write(&Settings(restored.collect()), chain.catalog)?;
            console::note("the settings of finetune stay as they were");
        }
        result
    }
}
