//! The files that hold a checkpoint's weights, and the names under which other code stores them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use toolkit::{Error, Repository, Result, files};

use super::WEIGHTS_FILE;
use super::tensor_file::{self, Contents, Unread};
use crate::families::TensorNames;

pub(crate) const PYTORCH_FILE: &str = "pytorch_model.bin";
/// Where Transformers looks for weights, in its order. An index lists shards.
pub(crate) const USUAL_FILES: [&str; 4] =
    [WEIGHTS_FILE, "model.safetensors.index.json", PYTORCH_FILE, "pytorch_model.bin.index.json"];
const PYTORCH_EXTENSIONS: [&str; 4] = ["bin", "pt", "pth", "ckpt"];

/// One file, or the shards that an index lists.
pub struct WeightFiles(Vec<PathBuf>);

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

fn is_pytorch(path: &Path) -> bool {
    path.extension().is_some_and(|end| PYTORCH_EXTENSIONS.iter().any(|known| end == *known))
}

pub(crate) fn is_weights_file(path: &Path) -> bool {
    is_pytorch(path) || path.extension().is_some_and(|end| end == "safetensors")
}

/// Whether the file is there, without downloading it.
pub(crate) fn has_file(repository: &Repository, name: &str) -> Result<bool> {
    Ok(repository.head(name, 1)?.is_some())
}

impl WeightFiles {
    /// Looks for them in Transformers' order, unless the repository is named by a file of weights.
    pub(crate) fn search(repository: &Repository) -> Result<Option<Self>> {
        if let Some(named) = repository.named_file().filter(|path| is_weights_file(path)) {
            return Ok(Some(Self(vec![named.into()])));
        }
        for name in USUAL_FILES {
            match repository.get(name)? {
                Some(path) if is_weights_file(Path::new(name)) => {
                    return Ok(Some(Self(vec![path])));
                }
                Some(index) => return Self::listed_in(&index, repository).map(Some),
                None => {}
            }
        }
        Ok(None)
    }

    /// Whether [`WeightFiles::search`] would find any. Nothing is downloaded.
    pub(crate) fn are_in(repository: &Repository) -> Result<bool> {
        for name in USUAL_FILES {
            if has_file(repository, name)? {
                return Ok(true);
            }
        }
        Ok(repository.named_file().is_some_and(is_weights_file))
    }

    fn listed_in(index: &Path, repository: &Repository) -> Result<Self> {
        let names = BTreeSet::from_iter(files::read_json::<Index>(index)?.weight_map.into_values());
        let shards = names.iter().map(|name| {
            let is_beside = Path::new(name).file_name().is_some_and(|own| own == name.as_str());
            let found = if is_beside { repository.get(name)? } else { None };
            found.ok_or_else(|| {
                Error::at(index, format!("lists the shard {name}, which is not beside it"))
                    .help("copy or download the model again, with all its shards")
            })
        });
        match shards.collect::<Result<Vec<_>>>()? {
            shards if shards.is_empty() => Err(Error::at(index, "lists no shard")),
            shards => Ok(Self(shards)),
        }
    }

    /// There is at least one.
    pub fn paths(&self) -> &[PathBuf] {
        &self.0
    }

    /// What the names of the model's tensors start with. Training code puts them under a key such
    /// as `model`, beside its optimizer's, and `DistributedDataParallel` adds `module.`.
    fn prefix(&self, files: &[Contents], family: &TensorNames) -> Result<String> {
        let bare_embeddings = family.word_embeddings.trim_start_matches(family.base_model);
        let mut prefixes = BTreeSet::new();
        for tensors in files {
            let found = tensors.keys().filter_map(|name| name.strip_suffix(bare_embeddings));
            prefixes
                .extend(found.map(|start| {
                    start.strip_suffix(family.base_model).unwrap_or(start).to_owned()
                }));
        }
        if prefixes.len() > 1 && !prefixes.contains("") {
            let all = Vec::from_iter(prefixes.iter().map(String::as_str)).join(" and ");
            return Err(Error::at(&self.0[0], format!("holds several models, under {all}"))
                .help("save the state_dict of the one that you want as a file of its own"));
        }
        Ok(prefixes.pop_first().unwrap_or_default())
    }

    /// The model's tensors by their names in Transformers, each with its file. A tied tensor may be stored
    /// under both of its names, and then has two copies.
    pub(crate) fn open(
        &self,
        family: &TensorNames,
    ) -> Result<BTreeMap<String, Vec<(&Path, Unread<'_>)>>> {
        let files = self.0.iter().map(|path| match is_pytorch(path) {
            true => tensor_file::open_pytorch(path),
            false => tensor_file::open(path).map(|(tensors, _)| tensors),
        });
        let files = files.collect::<Result<Vec<_>>>()?;
        let prefix = self.prefix(&files, family)?;
        let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (path, tensors) in self.0.iter().zip(files) {
            for (name, read) in tensors {
                if let Some(name) = name.strip_prefix(&prefix) {
                    by_name.entry(family.canonical(name)).or_default().push((path.as_path(), read));
                }
            }
        }
        Ok(by_name)
    }
}
