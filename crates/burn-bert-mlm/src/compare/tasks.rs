//! The folder of `--tasks`: one folder for each task, with its files and perhaps a `task.toml`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bert_tasks::finetuning::{self, TaskData, TaskFlags, is_beir_folder};
use clap::{Args, Command};
use toolkit::{Error, Recipe, Result, advice, console, files};

const KEYS_FILE: &str = "task.toml";

pub(super) struct TaskFolder {
    pub(super) name: String,
    pub(super) dir: PathBuf,
    pub(super) flags: TaskFlags,
    pub(super) data: Box<dyn TaskData>,
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

/// Runs a part of `finetune`, whose messages name flags that the task in `dir` takes as keys.
pub(super) fn with_keys_in<T>(dir: &Path, job: impl FnOnce() -> Result<T>) -> Result<T> {
    let command = TaskFlags::augment_args(Command::new("task"));
    let flags = command.get_arguments().filter_map(|flag| flag.get_long().map(String::from));
    advice::with_flags_as_keys(flags.collect(), dir.join(KEYS_FILE).display().to_string(), job)
}

/// The file that `task.toml` gives under `key`, or else the one whose name starts with one of
/// `starts`. Failing that, a later part of the name may be one, as in `en_ewt-ud-train.conllu`.
fn find_file(dir: &Path, keys: &Recipe, key: &str, starts: &[&str]) -> Result<Option<PathBuf>> {
    if let Some(name) = keys.value(key).first() {
        return Ok(Some(dir.join(name)));
    }
    let files = Vec::from_iter(files::list(dir)?.into_iter().filter(|path| path.is_file()));
    let matching = |is_it: fn(&str, &str) -> bool| {
        Vec::from_iter(files.iter().filter(|path| {
            let name = name_of(path).to_lowercase();
            !name.starts_with('.') && starts.iter().any(|start| is_it(&name, start))
        }))
    };
    let mut found = matching(|name, start| name.starts_with(start));
    if found.is_empty() {
        found = matching(|name, start| name.split(['-', '_', '.']).any(|part| part == start));
    }
    if let [first, second, ..] = found[..] {
        let cause = format!("{key} may be {} or {}", name_of(first), name_of(second));
        return Err(Error::at(dir, cause).help(format!("give {key} in {KEYS_FILE}")));
    }
    Ok(found.pop().cloned())
}

/// `None` if the folder lacks a file to train on.
fn read_task(dir: &Path, shared_flags: &[OsString]) -> Result<Option<TaskFolder>> {
    let path = dir.join(KEYS_FILE);
    let keys = if files::exists(&path)? { Recipe::read_keys(&path)? } else { Recipe::empty() };
    let mut arguments = shared_flags.to_vec();
    let wanted: [(&str, &[&str]); 3] = [
        ("train-file", &["train"]),
        ("validation-file", &["validation", "valid", "dev"]),
        ("test-file", &[]),
    ];
    let is_beir = is_beir_folder(dir)? && keys.value("train-file").is_empty();
    if is_beir && keys.value("task").is_empty() {
        arguments.push("--task=embedding".into());
    }
    for (key, starts) in wanted {
        let found = match key {
            "train-file" if is_beir => Some(dir.into()),
            _ => find_file(dir, &keys, key, if is_beir { &[] } else { starts })?,
        };
        match found {
            Some(file) => {
                let mut argument = OsString::from(format!("--{key}="));
                argument.push(file);
                arguments.push(argument);
            }
            None if key != "train-file" => {}
            None => return Ok(None),
        }
    }
    let flags = keys.parse(&arguments)?;
    let data = with_keys_in(dir, || finetuning::read_task(&flags, None))?;
    Ok(Some(TaskFolder { name: name_of(dir), dir: dir.into(), data, flags }))
}

/// Every task in `dir`, or `dir` itself if it is one. `shared_flags` win over each `task.toml`.
pub(super) fn read(dir: &Path, shared_flags: &[OsString]) -> Result<Vec<TaskFolder>> {
    const NEEDED: &str = "a file whose name starts with train";
    if !dir.is_dir() {
        return Err(Error::at(dir, "is not a folder").help("--tasks holds a folder for each task"));
    }
    let mut tasks = Vec::new();
    let has_subfolders = !is_beir_folder(dir)?;
    for folder in files::list(dir)?.into_iter().filter(|_| has_subfolders) {
        if !folder.is_dir() || name_of(&folder).starts_with('.') {
            continue;
        }
        match read_task(&folder, shared_flags)? {
            Some(task) => tasks.push(task),
            None => console::warn(format_args!(
                "{} is left out: it needs {NEEDED}, or its name in {KEYS_FILE}",
                folder.display()
            )),
        }
    }
    if tasks.is_empty() {
        tasks.extend(read_task(dir, shared_flags)?);
    }
    if tasks.is_empty() {
        return Err(Error::at(dir, "holds no task").help(format!("a task's folder has {NEEDED}")));
    }
    Ok(tasks)
}
