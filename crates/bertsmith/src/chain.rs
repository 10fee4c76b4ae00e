//! One call's settings, laid over its recipe. It answers what a key's value is, and starts each tool's
//! command line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toolkit::flags::Flag;
use toolkit::{Recipe, Result};

use crate::folder::{self, Folder};
use crate::installation::{self, is_recipe_name};
use crate::settings::{Base, Catalog, Key, RECIPE_BASE, Settings, Table, Value, quoted};
use crate::tool::Tool;

pub(crate) struct Chain<'a> {
    pub(crate) catalog: &'a Catalog,
    pub(crate) folder: Folder,
    pub(crate) settings: Settings,
    /// Where the settings' relative paths start.
    pub(crate) base: Base,
    pub(crate) recipe_file: PathBuf,
    pub(crate) recipe: BTreeMap<Table, Recipe>,
    /// Where the recipe's relative paths start.
    recipe_base: Base,
}

impl<'a> Chain<'a> {
    pub(crate) fn new(catalog: &'a Catalog, folder: Folder, settings: Settings) -> Result<Self> {
        let base = Base::new(&folder.path)?;
        let (recipe_file, recipe) = Default::default();
        let mut chain = Self {
            catalog,
            folder,
            settings,
            recipe_base: base.clone(),
            base,
            recipe_file,
            recipe,
        };
        chain.recipe_base = Base::new(Path::new(&chain.own(RECIPE_BASE).unwrap_or_default()))?;
        let recipe = chain.own("recipe").unwrap_or("default".into());
        chain.recipe_file =
            if is_recipe_name(&recipe) { installation::recipe(&recipe)? } else { recipe.into() };
        for table in Table::PRETRAINING.into_iter().chain([Table::Finetune]) {
            chain.recipe.insert(table, Recipe::read(&chain.recipe_file, table.name())?);
        }
        Ok(chain)
    }

    /// Whether the recipe pretrains nothing, since it names the model and the task of `finetune`. The corpus is
    /// then that command's training file.
    pub(crate) fn only_finetunes(&self) -> bool {
        ["task", "model-name-or-path"]
            .iter()
            .all(|key| !self.recipe[&Table::Finetune].value(key).is_empty())
    }

    /// One of `bertsmith`'s own settings.
    pub(crate) fn own(&self, name: &str) -> Option<String> {
        self.setting(Table::Own, name)
    }

    /// Whether one of `bertsmith`'s own switches is on.
    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.own(name).is_some()
    }

    /// The value that the command line or the folder gives a flag.
    pub(crate) fn setting(&self, table: Table, name: &str) -> Option<String> {
        self.settings.get(table, name).and_then(|_| self.value(table, name))
    }

    /// The value of a flag: its setting, or else the recipe's.
    pub(crate) fn value(&self, table: Table, name: &str) -> Option<String> {
        self.values(table, name).into_iter().find(|value| !value.is_empty())
    }

    /// All the values of a flag, with paths that lead from the current folder.
    pub(crate) fn values(&self, table: Table, name: &str) -> Vec<String> {
        let Some(flag) = self.catalog.find(table, name) else { return Vec::new() };
        let usable = |base: &Base, items: &[String]| {
            Vec::from_iter(items.iter().map(|item| base.usable(flag, item)))
        };
        if let Some(value) = self.settings.get(table, name) {
            return usable(&self.base, value.items());
        }
        let is_set = |name: &String| matches!(self.settings.get(table, name), Some(Value::Set(_)));
        if flag.excludes.iter().any(is_set) {
            return Vec::new();
        }
        if name == "threads" && self.settings.get(Table::Own, name).is_some() {
            return self.values(Table::Own, name);
        }
        if (table, name) == (Table::Finetune, "train-file") && self.only_finetunes() {
            return self.values(Table::Own, "corpus");
        }
        let is_inherited = table.inherited_keys().contains(&name);
        if is_inherited && self.catalog.find(Table::Train, name).is_some() {
            return self.values(Table::Train, name);
        }
        let recipe = self.recipe.get(&if is_inherited { Table::Train } else { table });
        usable(&self.recipe_base, recipe.map_or(&[], |recipe| recipe.value(name)))
    }

    /// Whether a tool's switch is on.
    pub(crate) fn has_switch(&self, table: Table, name: &str) -> bool {
        self.value(table, name).is_some_and(|value| value == "true")
    }

    /// A path in the recipe, as it leads from the current folder.
    pub(crate) fn recipe_path(&self, path: &Path) -> PathBuf {
        let flag = self.catalog.flag(&Key::new(Table::Own, "corpus"));
        self.recipe_base.usable(flag, &path.to_string_lossy()).into()
    }

    /// A tool's command. The recipe goes as a file and the settings as flags, since a tool warns of a flag
    /// that has no effect, but not of a recipe's key.
    pub(crate) fn tool(&self, table: Table) -> Tool {
        let mut tool = table.tool();
        let mut unset = Vec::new();
        // The trainer would read a recipe's table for pretraining, so that of `finetune` goes as flags.
        let recipe = self.recipe.get(&table).filter(|_| table <= Table::Train);
        for Flag { name, .. } in self.catalog.flags(table) {
            let values = self.values(table, name);
            let in_recipe = recipe.map_or(&[][..], |recipe| recipe.value(name));
            if values.is_empty() && !in_recipe.is_empty() {
                unset.push(name);
            } else if values != in_recipe || self.settings.get(table, name).is_some() {
                tool = self.pass_on(tool, table, name);
            }
        }
        let recipe = recipe.map(|_| &self.recipe_file);
        let tool = tool.flags("config", recipe).flags("unset", unset);
        tool.switch("json", self.is_on("json")).switch("quiet", self.is_on("quiet"))
    }

    /// Gives `tool` the value that the flag has in `table`, if any.
    pub(crate) fn pass_on(&self, tool: Tool, table: Table, name: &str) -> Tool {
        match self.catalog.find(table, name).and_then(|flag| flag.value_name.as_ref()) {
            Some(_) => tool.flags(name, self.values(table, name)),
            None => tool.switch(name, self.has_switch(table, name)),
        }
    }

    /// A command line for this folder, to print as advice.
    pub(crate) fn command(&self, words: &str) -> String {
        if self.folder.path == Path::new(folder::DEFAULT) {
            return format!("bertsmith {words}");
        }
        format!("bertsmith out={} {words}", self.quoted_folder())
    }

    pub(crate) fn quoted_folder(&self) -> String {
        quoted(&self.folder.path.to_string_lossy())
    }

    /// These settings as they would be typed.
    pub(crate) fn spell<'k>(&self, keys: impl IntoIterator<Item = &'k Key>) -> String {
        self.settings.spell(keys, self.catalog, &self.base).join(" ")
    }
}
