//! The files of a model or tokenizer, in a folder or on the Hugging Face Hub.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::{At, Error, Result, require_finished};

/// Where a TOKENIZER or MODEL argument points.
pub struct Repository {
    /// The argument as given, for messages.
    name: PathBuf,
    place: Place,
}

enum Place {
    Folder(PathBuf),
    /// One file was named; the others are looked for beside it.
    File(PathBuf),
    #[cfg(feature = "hub")]
    Hub(crate::hub::Model),
}

impl Repository {
    /// Takes `name` as a file or folder if there is one, and otherwise as a Hub id.
    pub fn open(name: &Path) -> Result<Self> {
        require_finished(name)?;
        let place = match name.metadata() {
            Ok(found) if found.is_dir() => Place::Folder(name.into()),
            Ok(_) => Place::File(name.into()),
            Err(error) => match hub_id(name) {
                #[cfg(feature = "hub")]
                Some(id) => Place::Hub(crate::hub::Model::open(id)?),
                #[cfg(not(feature = "hub"))]
                Some(_) => {
                    return Err(Error::at(name, error).help("Hub ids need the `hub` feature"));
                }
                None => {
                    return Err(Error::at(name, error).help("give a file, a folder or a Hub id"));
                }
            },
        };
        Ok(Self { name: name.into(), place })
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
        Ok(match &self.place {
            Place::Folder(dir) => Some(dir.join(file)).filter(|path| path.exists()),
            Place::File(path) => Some(path.with_file_name(file)).filter(|path| path.exists()),
            #[cfg(feature = "hub")]
            Place::Hub(model) => model.get(file)?,
        })
    }

    /// Up to `length` bytes from the start of `file`, without downloading the rest.
    pub fn head(&self, file: &str, length: u64) -> Result<Option<Vec<u8>>> {
        #[cfg(feature = "hub")]
        if let Place::Hub(model) = &self.place
            && !model.is_local(file)
        {
            return model.head(file, length);
        }
        let Some(path) = self.get(file)? else { return Ok(None) };
        let mut bytes = Vec::new();
        File::open(&path).and_then(|file| file.take(length).read_to_end(&mut bytes)).at(&path)?;
        Ok(Some(bytes))
    }
}

/// `name` or `owner/name`, unless it is more likely a mistyped path.
fn hub_id(path: &Path) -> Option<&str> {
    let id = path.to_str()?;
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    let in_a_folder = id.split_once('/').is_some_and(|(owner, _)| Path::new(owner).exists());
    let is_file = [".txt", ".json", ".safetensors", ".bin"].iter().any(|end| id.ends_with(end));
    (id.splitn(2, '/').all(is_name) && !in_a_folder && !is_file).then_some(id)
}
