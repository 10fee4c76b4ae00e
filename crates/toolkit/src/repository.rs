//! The files of a model or tokenizer, in a folder or on the Hugging Face Hub.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::{At, Error, Result, files, require_finished};

/// For Hub ids as they were given, the commits that they stood for.
pub type Commits = BTreeMap<String, String>;

/// Where a TOKENIZER or MODEL argument points.
#[derive(Clone)]
pub struct Repository {
    /// The argument as given, for messages.
    name: PathBuf,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Folder,
    /// One file was named; the others are looked for beside it.
    File(PathBuf),
    #[cfg(feature = "hub")]
    Hub(Box<crate::hub::Model>),
}

impl Repository {
    /// Takes `name` as a file or folder if there is one, and otherwise as a Hub id, which may end
    /// with `@` and a branch, tag or commit.
    pub fn open(name: &Path) -> Result<Self> {
        Self::open_pinned(name, &Commits::new())
    }

    /// The same, but a Hub id that is among `commits` stands for that commit.
    pub fn open_pinned(name: &Path, commits: &Commits) -> Result<Self> {
        require_finished(name)?;
        let place = match files::if_present(name, name.metadata())? {
            Some(found) if found.is_dir() => Place::Folder,
            Some(_) => Place::File(name.into()),
            None => {
                let missing = || Error::at(name, "No such file or directory");
                let (id, revision) = hub_id(name)
                    .ok_or_else(|| missing().help("give a file, a folder or a Hub id"))?;
                let pinned = name.to_str().and_then(|name| commits.get(name));
                Self::on_hub(id, pinned.map_or(revision, String::as_str))?
            }
        };
        Ok(Self { name: name.into(), place })
    }

    #[cfg(feature = "hub")]
    fn on_hub(id: &str, revision: &str) -> Result<Place> {
        Ok(Place::Hub(Box::new(crate::hub::Model::open(id, revision)?)))
    }

    #[cfg(not(feature = "hub"))]
    fn on_hub(id: &str, _revision: &str) -> Result<Place> {
        Err(Error::at(id, "No such file or directory").help("Hub ids need the `hub` feature"))
    }

    /// On the Hub: the id without a revision, and the commit that the files come from.
    pub fn hub_commit(&self) -> Option<(&str, &str)> {
        match &self.place {
            #[cfg(feature = "hub")]
            Place::Hub(model) => Some((&model.id, &model.commit)),
            _ => None,
        }
    }

    /// The folder around a file that was named; otherwise the same place.
    pub fn folder(&self) -> Self {
        match &self.place {
            Place::File(path) => Self { name: path.with_file_name("."), place: Place::Folder },
            _ => self.clone(),
        }
    }

    /// The argument as it was given.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// The file, if the argument named one.
    pub fn named_file(&self) -> Option<&Path> {
        if let Place::File(path) = &self.place { Some(path) } else { None }
    }

    /// How to refer to `file` in a message: by the Hub id and not by its place in the cache.
    pub fn label(&self, file: &str) -> PathBuf {
        match &self.place {
            Place::File(path) => path.with_file_name(file),
            _ => self.name.join(file),
        }
    }

    /// The local path of `file`, downloaded if need be. `None` if there is no such file.
    pub fn get(&self, file: &str) -> Result<Option<PathBuf>> {
        #[cfg(feature = "hub")]
        if let Place::Hub(model) = &self.place {
            return model.get(file);
        }
        let path = self.label(file);
        if files::exists(&path)? {
            return Ok(Some(path));
        }
        if path.is_symlink() {
            Err(Error::at(path, "is a link to a file that is not there")
                .help("copy the folder with the files that its links lead to, as `cp -rL` does"))
        } else {
            Ok(None)
        }
    }

    /// Up to `length` bytes from the start of `file`, without downloading the rest.
    pub fn head(&self, file: &str, length: u64) -> Result<Option<Vec<u8>>> {
        #[cfg(feature = "hub")]
        if let Place::Hub(model) = &self.place
            && !model.is_local(file)?
        {
            return model.head(file, length);
        }
        let Some(path) = self.get(file)? else { return Ok(None) };
        let mut bytes = Vec::new();
        File::open(&path).and_then(|file| file.take(length).read_to_end(&mut bytes)).at(&path)?;
        Ok(Some(bytes))
    }
}

/// `name` or `owner/name` and its revision, unless it is more likely a mistyped path.
fn hub_id(path: &Path) -> Option<(&str, &str)> {
    let text = path.to_str()?;
    let (id, revision) = text.split_once('@').unwrap_or((text, "main"));
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let in_a_folder = id.split_once('/').is_some_and(|(owner, _)| Path::new(owner).exists());
    let is_file = [".txt", ".json", ".safetensors", ".bin"].iter().any(|end| id.ends_with(end));
    let is_id = id.splitn(2, '/').all(is_name) && revision.split('/').all(is_name);
    (is_id && !in_a_folder && !is_file).then_some((id, revision))
}
