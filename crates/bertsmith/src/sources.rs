//! A chain's sources: those that its recipe lists, or those that a folder's names imply.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use toolkit::{Error, Recipe, Result, files};

use crate::chain::Chain;
use crate::installation;
use crate::settings::Table;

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

/// Whether no setting and no recipe names a corpus, so that the sample stands in.
pub(crate) fn is_sample(chain: &Chain) -> Result<bool> {
    Ok(chain.own("corpus").is_none() && listed(chain)?.is_empty())
}

/// A recipe whose name starts with `mixture` turns that setting on.
pub(crate) fn is_mixture(chain: &Chain) -> bool {
    match chain.settings.get(Table::Own, "mixture") {
        Some(_) => chain.is_on("mixture"),
        None => name_of(&chain.recipe_file).to_string_lossy().starts_with("mixture"),
    }
}

/// `corpus=` wins over the recipe's list, as a flag does over a key.
pub(crate) fn of(chain: &Chain) -> Result<Vec<Source>> {
    let listed = listed(chain)?;
    if !listed.is_empty() {
        return Ok(listed);
    }
    let sample = if is_mixture(chain) { "fixtures/mixture" } else { "fixtures/corpus.txt" };
    let corpus = chain.own("corpus").map_or_else(|| installation::file(sample), PathBuf::from);
    if !is_mixture(chain) {
        return Ok(vec![Source::text(PathBuf::new(), corpus)]);
    }
    if !corpus.is_dir() {
        return Ok(vec![by_convention(corpus)]);
    }
    let mut entries = entries(&corpus)?;
    if let Ok(out) = chain.folder.path.canonicalize() {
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
    if chain.own("corpus").is_some() {
        return Ok(sources);
    }
    for (mut listed, line) in Recipe::sources::<Listed>(&chain.recipe_file)? {
        listed.path = chain.recipe_path(&listed.path);
        listed.validation = listed.validation.map(|path| chain.recipe_path(&path));
        let source = checked(listed, &sources);
        sources.push(source.map_err(|cause| Error::at(&chain.recipe_file, cause).line(line))?);
    }
    Ok(sources)
}

/// Fails if there is nothing at `path`. For a dataset on the Hub, the error has the command that fetches it.
pub(crate) fn require_present(path: &Path) -> Result<()> {
    if files::exists(path)? {
        return Ok(());
    }
    let help = match hub_dataset(&path.to_string_lossy()) {
        Some((owner, name)) => format!(
            "if it is a dataset on the Hugging Face Hub, fetch it with `hf download {owner}/{name} \
             --repo-type dataset --local-dir {name}`, and give corpus={name}; `pip install \
             huggingface_hub` brings `hf`, and its --include chooses one language or split"
        ),
        None => "check the path".into(),
    };
    Err(Error::at(path, "No such file or directory").help(help))
}

/// The owner and the name in a dataset's id or address, unless it is more likely a mistyped path.
fn hub_dataset(text: &str) -> Option<(&str, &str)> {
    let in_address = text.split_once("datasets/").filter(|(start, _)| start.contains("://"));
    let mut parts = in_address.map_or(text, |(_, id)| id).split('/');
    let (owner, name) = (parts.next()?, parts.next()?);
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let is_file =
        name.rsplit_once('.').is_some_and(|(_, end)| end.starts_with(char::is_alphabetic));
    let is_path = parts.next().is_some() || is_file || Path::new(owner).exists();
    (is_name(owner) && is_name(name) && (in_address.is_some() || !is_path)).then_some((owner, name))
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
