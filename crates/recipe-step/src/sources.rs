//! A chain's sources: those that its recipe lists, or those that a folder's names imply.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use toolkit::{Error, Recipe, Result, files};

use crate::{Chain, if_set};

/// The tasks whose sources are tables of pairs.
const PAIR_TASKS: [&str; 2] = ["relevance", "ranking"];
const TEXT_TASK: &str = "mlm";

/// A source of a mixture.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Listed {
    /// Text, or the training pairs, or a folder with pairs under names that start with train and
    /// validation
    path: PathBuf,
    /// The name of its folders in split/ and shards/ [default: the path's last part]
    name: Option<PathBuf>,
    /// What it trains [default: mlm]
    #[schemars(extend("enum" = ["mlm", "relevance", "ranking"]))]
    task: Option<String>,
    /// The held-out pairs
    validation: Option<PathBuf>,
    /// Its share of the training; give every source one, or none
    weight: Option<f64>,
}

pub(crate) struct Source {
    /// Empty for a corpus that is the only source.
    pub(crate) name: PathBuf,
    pub(crate) path: PathBuf,
    /// `None` for text.
    pub(crate) pair_task: Option<&'static str>,
    validation: Option<PathBuf>,
    pub(crate) weight: Option<f64>,
}

impl Source {
    fn text(name: PathBuf, path: PathBuf) -> Self {
        Self { name, path, pair_task: None, validation: None, weight: None }
    }

    /// The files or folders with the pairs of `side`, which is `train` or `validation`.
    pub(crate) fn pair_inputs(&self, side: &str) -> Result<Vec<PathBuf>> {
        if let Some(validation) = &self.validation {
            return Ok(vec![if side == "train" { &self.path } else { validation }.clone()]);
        }
        let mut inputs = entries(&self.path)?;
        inputs.retain(|path| name_of(path).to_string_lossy().starts_with(side));
        if inputs.is_empty() {
            return Err(Error::at(
                &self.path,
                format!("has nothing whose name starts with \"{side}\""),
            )
            .help("a source of pairs is a folder with, say, train.tsv and validation.tsv"));
        }
        Ok(inputs)
    }
}

/// `corpus=` wins over the recipe's list, as a flag does over a key.
pub(crate) fn of(chain: &Chain) -> Result<Vec<Source>> {
    let listed = listed(chain)?;
    if !listed.is_empty() {
        return Ok(listed);
    }
    let variables = &chain.variables;
    let corpus =
        PathBuf::from(if_set(&variables.corpus).unwrap_or(variables.default_corpus.clone()));
    if !variables.mixture {
        return Ok(vec![Source::text(PathBuf::new(), corpus)]);
    }
    if !corpus.is_dir() {
        return Ok(vec![by_convention(corpus)]);
    }
    let mut entries = entries(&corpus)?;
    if let Ok(out) = variables.out.canonicalize() {
        entries.retain(|entry| !entry.canonicalize().is_ok_and(|entry| entry == out));
    }
    if entries.is_empty() {
        return Err(
            Error::at(corpus, "is empty").help("each entry of a mixture's folder is a source")
        );
    }
    Ok(entries.into_iter().map(by_convention).collect())
}

/// The recipe's sources, unless `corpus=` sets them aside.
pub(crate) fn listed(chain: &Chain) -> Result<Vec<Source>> {
    let mut sources: Vec<Source> = Vec::new();
    if !chain.variables.corpus.is_empty() {
        return Ok(sources);
    }
    for (listed, line) in Recipe::sources::<Listed>(chain.recipe)? {
        let source =
            checked(listed, &sources).map_err(|cause| Error::at(chain.recipe, cause).line(line))?;
        sources.push(source);
    }
    Ok(sources)
}

fn checked(listed: Listed, earlier: &[Source]) -> Result<Source, String> {
    let Listed { path, name, task, validation, weight } = listed;
    let task = task.unwrap_or(TEXT_TASK.into());
    let pair_task = PAIR_TASKS.into_iter().find(|known| *known == task);
    if pair_task.is_none() && task != TEXT_TASK {
        return Err(format!("task \"{task}\" is none of {TEXT_TASK}, {}", PAIR_TASKS.join(", ")));
    }
    if pair_task.is_none() && validation.is_some() {
        return Err("validation is for pairs: text is split by corpus-split".into());
    }
    if pair_task.is_some() && validation.is_none() && path.is_file() {
        return Err("a file of pairs needs a validation, which names the held-out ones".into());
    }
    let name = name.unwrap_or_else(|| name_of(&path));
    let is_one_part = matches!(Vec::from_iter(name.components())[..], [Component::Normal(_)]);
    if !is_one_part || name.to_string_lossy().contains('\n') {
        return Err("the source needs a name that can be a folder's".into());
    }
    if earlier.iter().any(|source| source.name == name) {
        return Err(format!("two sources are called \"{}\": give one a name", name.display()));
    }
    if weight.is_some_and(|weight| !(0.0..f64::INFINITY).contains(&weight)) {
        return Err("a weight is a number from 0 up".into());
    }
    if earlier.iter().any(|source| source.weight.is_some() != weight.is_some()) {
        return Err("give every source a weight, or none".into());
    }
    Ok(Source { name, path, pair_task, validation, weight })
}

/// A folder whose name starts with a task of pairs holds those. Anything else is text.
fn by_convention(path: PathBuf) -> Source {
    let name = name_of(&path);
    let lowercase = name.to_string_lossy().to_lowercase();
    let pair_task =
        PAIR_TASKS.into_iter().find(|task| path.is_dir() && lowercase.starts_with(task));
    Source { pair_task, ..Source::text(name, path) }
}

/// In the order of their bytes, without hidden ones.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut entries = files::list(folder)?;
    entries.retain(|path| !name_of(path).to_string_lossy().starts_with('.'));
    entries.sort();
    Ok(entries)
}

fn name_of(path: &Path) -> PathBuf {
    path.file_name().unwrap_or_default().into()
}
