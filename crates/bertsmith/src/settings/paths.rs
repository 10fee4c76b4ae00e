//! Paths in settings. A relative one is stored as it leads from the output folder, so that it holds in any
//! working directory, and when the folder moves together with its corpus.

use std::path::{Component, Path, PathBuf};

use toolkit::flags::Flag;
use toolkit::{At, Result};

use crate::installation::is_recipe_name;

/// The folder that stored paths start from.
#[derive(Clone)]
pub(crate) struct Base {
    /// Absolute and without links, as is `current`.
    dir: PathBuf,
    current: PathBuf,
}

impl Base {
    /// `dir` need not exist yet.
    pub(crate) fn new(dir: &Path) -> Result<Self> {
        let current = std::env::current_dir().at(".")?;
        let whole = current.join(dir);
        let real = whole.ancestors().find_map(|existing| {
            Some(existing.canonicalize().ok()?.join(whole.strip_prefix(existing).ok()?))
        });
        Ok(Self { dir: real.unwrap_or(whole).components().collect(), current })
    }

    /// A value that was typed in the current folder, as it is stored.
    pub(crate) fn stored(&self, flag: &Flag, typed: &str) -> String {
        if !is_relative_path(flag, typed, &self.current) {
            return typed.into();
        }
        let target = join(&self.current, Path::new(typed));
        let relative = pathdiff::diff_paths(&target, &self.dir).unwrap_or(target);
        // The dot tells a path from a recipe's name or a Hub id.
        let start = if relative.starts_with("..") { "" } else { "." };
        Path::new(start).join(relative).to_string_lossy().into()
    }

    /// A stored value, as a tool takes it in the current folder.
    pub(crate) fn usable(&self, flag: &Flag, stored: &str) -> String {
        if !is_relative_path(flag, stored, &self.dir) {
            return stored.into();
        }
        let target = join(&self.dir, Path::new(stored));
        let short = target.strip_prefix(&self.current).unwrap_or(&target).to_string_lossy();
        if !short.is_empty() && (target == *short || is_relative_path(flag, &short, &self.current))
        {
            return short.into();
        }
        if short.is_empty() { ".".into() } else { format!("./{short}") }
    }
}

/// Some flags also take a name, which stands for no file.
fn is_relative_path(flag: &Flag, value: &str, from: &Path) -> bool {
    let is_path = match flag.value_name.as_deref() {
        Some("RECIPE") => !is_recipe_name(value),
        Some("MODEL" | "TOKENIZER") => value.starts_with('.') || from.join(value).exists(),
        _ => flag.is_path && value != "-" && !value.contains("://"),
    };
    is_path && Path::new(value).is_relative()
}

/// Only the leading `..` are resolved: a later one may follow a link.
fn join(real_dir: &Path, relative: &Path) -> PathBuf {
    let mut joined = real_dir.to_owned();
    let mut parts = relative.components().peekable();
    while let Some(part) = parts.next_if(|part| !matches!(part, Component::Normal(_))) {
        if part == Component::ParentDir {
            joined.pop();
        }
    }
    joined.extend(parts);
    joined
}
