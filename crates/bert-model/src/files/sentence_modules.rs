//! The files with which sentence-transformers makes an embedding model of an encoder: pooling, Dense
//! and Normalize modules, prompts and the length. `train` passes them on as they are, and
//! `embedding/` reads what they mean.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolkit::{Digest, Error, Repository, Result, console, files};

use super::weight_files::PYTORCH_FILE;
use super::{CONFIG_FILE, WEIGHTS_FILE};
use crate::config::Config;

pub(crate) const MODULES_FILE: &str = "modules.json";
/// The prompts and the similarity function.
pub(crate) const PROMPTS_FILE: &str = "config_sentence_transformers.json";
/// The length and the lowercasing.
pub(crate) const ENCODER_FILE: &str = "sentence_bert_config.json";
/// Early releases named that file after the family. The first that is there counts.
const ENCODER_FILES: [&str; 5] = [
    ENCODER_FILE,
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_camembert_config.json",
    "sentence_xlm-roberta_config.json",
];
pub(crate) const LENGTH_KEY: &str = "max_seq_length";
const MAX_FILE_BYTES: u64 = 2 << 30;

/// An entry of `modules.json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Module {
    /// Its folder. The encoder's is usually empty.
    pub(crate) path: String,
    #[serde(rename = "type")]
    pub(crate) class: String,
    #[serde(flatten)]
    other: Map<String, Value>,
}

/// A model's modules, of which the first is the encoder. Empty if it lists none.
pub(crate) fn listed_modules(repository: &Repository) -> Result<Vec<Module>> {
    let Some(path) = repository.get(MODULES_FILE)? else { return Ok(Vec::new()) };
    let help = "correct it, or remove it to use the encoder alone";
    let modules: Vec<Module> = files::read_json(&path).map_err(|error| error.help(help))?;
    let leaves_folder = |module: &&Module| {
        let mut parts = Path::new(&module.path).components();
        !parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    };
    if let Some(module) = modules.iter().find(leaves_folder) {
        let cause = format!("the path {} is outside the model's folder", module.path);
        return Err(Error::at(repository.label(MODULES_FILE), cause).help(help));
    }
    Ok(modules)
}

/// The subfolder in which an early sentence-transformers model has its encoder.
pub(crate) fn encoder_subfolder(repository: &Repository) -> Result<Option<String>> {
    let encoder = listed_modules(repository)?.into_iter().next();
    let encoder = encoder.filter(|module| module.class.ends_with(".Transformer"));
    Ok(encoder.map(|module| module.path).filter(|path| !["", "."].contains(&path.as_str())))
}

/// What a sentence-transformers model has beside its encoder and its tokenizer.
pub struct SentenceModules {
    /// By their paths in a saved model.
    pub(crate) files: BTreeMap<String, Vec<u8>>,
}

impl SentenceModules {
    /// The files that a module's folder may hold.
    pub const FOLDER_FILES: [&str; 3] = [CONFIG_FILE, WEIGHTS_FILE, PYTORCH_FILE];

    /// Whether `name` has the form of a module's folder in a saved model, as `1_Pooling` has.
    pub fn is_folder(name: &str) -> bool {
        name.split_once('_').is_some_and(|(index, class)| {
            index.parse::<usize>().is_ok() && class.chars().all(|c| c.is_ascii_alphanumeric())
        })
    }

    /// Whether a file that was saved with a model, at this path in its folder, is one of these.
    pub fn includes(path: &str) -> bool {
        match path.split_once('/') {
            Some((folder, file)) => Self::is_folder(folder) && Self::FOLDER_FILES.contains(&file),
            None => [MODULES_FILE, PROMPTS_FILE, ENCODER_FILE].contains(&path),
        }
    }

    /// `None` unless some module follows the encoder. A cross-encoder usually lists the encoder alone.
    pub fn load(repository: &Repository, config: &Config) -> Result<Option<Self>> {
        let mut modules = listed_modules(repository)?;
        let [encoder, later @ ..] = &mut modules[..] else { return Ok(None) };
        if later.is_empty() {
            return Ok(None);
        }
        let mut files = BTreeMap::new();
        files.extend(read(repository, "", PROMPTS_FILE)?.map(|bytes| (PROMPTS_FILE.into(), bytes)));
        let settings = encoder_settings(repository, &std::mem::take(&mut encoder.path), config)?;
        if !settings.is_empty() {
            files.insert(ENCODER_FILE.into(), json_bytes(&settings));
        }
        for (module, index) in later.iter_mut().zip(1..) {
            let found = module_files(repository, module)?;
            // The usual name of a module's folder cannot be that of anything else in a run's.
            let class = module.class.rsplit('.').next().unwrap_or_default();
            let class = class.replace(|c: char| !c.is_ascii_alphanumeric(), "");
            module.path = format!("{index}_{class:.100}");
            let inside = |(name, bytes)| (format!("{}/{name}", module.path), bytes);
            files.extend(found.into_iter().map(inside));
        }
        files.insert(MODULES_FILE.into(), json_bytes(&modules));
        Ok(Some(Self { files }))
    }

    /// The files and folders that they add to a model's folder.
    pub fn names(&self) -> BTreeSet<&str> {
        self.files.keys().filter_map(|path| path.split('/').next()).collect()
    }

    /// The hash of their files.
    pub fn digest(&self) -> Digest {
        let parts = Vec::from_iter(
            self.files.iter().map(|(path, bytes)| (path.as_str(), Digest::of(bytes))),
        );
        Digest::combined(parts.iter().map(|(path, digest)| (*path, digest)))
    }

    /// Deletes their files from `dir`, among the `saved` paths, and the folders that this empties.
    pub fn remove<'a>(dir: &Path, saved: impl Iterator<Item = &'a String>) -> Result<()> {
        for path in saved.filter(|path| Self::includes(path)) {
            files::remove(&dir.join(path))?;
            if let Some((folder, _)) = path.split_once('/') {
                // This fails while the folder holds another file, which must then stay.
                std::fs::remove_dir(dir.join(folder)).ok();
            }
        }
        Ok(())
    }

    pub(crate) fn write(&self, dir: &Path) -> Result<BTreeMap<String, Digest>> {
        let mut written = BTreeMap::new();
        for (name, bytes) in &self.files {
            let path = dir.join(name);
            files::create_folder(path.parent().unwrap_or(dir))?;
            written.insert(name.clone(), files::write(&path, bytes)?);
        }
        Ok(written)
    }
}

pub(crate) fn json_bytes(value: &impl Serialize) -> Vec<u8> {
    (console::json(value) + "\n").into_bytes()
}

pub(crate) fn find(repository: &Repository, folder: &str, name: &str) -> Result<Option<PathBuf>> {
    let parts = folder.split('/').filter(|part| !["", "."].contains(part));
    repository.get(&Vec::from_iter(parts.chain([name])).join("/"))
}

fn read(repository: &Repository, folder: &str, name: &str) -> Result<Option<Vec<u8>>> {
    find(repository, folder, name)?.map(|path| files::read(&path, MAX_FILE_BYTES)).transpose()
}

/// A module's config and weights, by their names in its folder.
fn module_files(repository: &Repository, module: &Module) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let mut found = Vec::new();
    // A module without a folder has no files: those at the top are the encoder's.
    if !["", "."].contains(&module.path.as_str()) {
        for name in SentenceModules::FOLDER_FILES {
            if found.iter().all(|(earlier, _)| *earlier != WEIGHTS_FILE) {
                found.extend(read(repository, &module.path, name)?.map(|bytes| (name, bytes)));
            }
        }
    }
    let label = repository.label(MODULES_FILE);
    let Module { class, path, .. } = module;
    if found.iter().all(|(name, _)| *name != CONFIG_FILE) && !class.ends_with(".Normalize") {
        console::warn(format_args!(
            "{}: the module {class} has no {CONFIG_FILE} in \"{path}\"; copy any files that it \
             needs to the result",
            label.display()
        ));
    } else if !class.starts_with("sentence_transformers.") {
        console::warn(format_args!(
            "{}: the module {class} is not part of sentence-transformers. Its config and weights \
             are kept; copy its code and any other files to the result",
            label.display()
        ));
    }
    Ok(found)
}

/// The keys of [`ENCODER_FILE`]. Newer releases keep the length in the tokenizer's config instead,
/// where a saved model has the number of positions, so that length is added here.
pub(crate) fn encoder_settings(
    repository: &Repository,
    folder: &str,
    config: &Config,
) -> Result<Map<String, Value>> {
    let mut settings = Map::new();
    for name in ENCODER_FILES {
        if let Some(path) = find(repository, folder, name)? {
            settings = files::read_json(&path)?;
            break;
        }
    }
    if settings.get(LENGTH_KEY).is_none_or(Value::is_null)
        && let Some(path) = repository.get("tokenizer_config.json")?
        && let Some(length) = files::read_json::<Value>(&path)?["model_max_length"].as_u64()
        && length < config.max_length() as u64
    {
        settings.insert(LENGTH_KEY.into(), length.into());
    }
    Ok(settings)
}
