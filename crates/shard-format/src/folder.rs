//! Finds the shards of a dataset.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use toolkit::{At, Error, Result, require_finished};

use crate::Shard;
use crate::params::{self, Params};

/// A dataset's folder, listed but not yet opened.
pub struct Folder {
    /// The folder.
    pub dir: PathBuf,
    /// `None` for NVIDIA and MLPerf shards, which have no such file.
    pub params: Option<Params>,
    /// The shards, sorted by name as Cerebras sorts them.
    pub shards: Vec<PathBuf>,
}

impl Folder {
    /// Whether a reader takes a file of this name for a shard.
    pub fn is_shard(name: &OsStr) -> bool {
        let is_hdf5 =
            |end: &OsStr| ["h5", "hdf5"].iter().any(|known| end.eq_ignore_ascii_case(known));
        // macOS leaves "._" files beside the real ones on foreign disks.
        Path::new(name).extension().is_some_and(is_hdf5)
            && !name.as_encoded_bytes().starts_with(b"._")
    }

    /// Lists `dir`. Refuses a folder that is unfinished, or that is not for masked language
    /// modelling.
    pub fn list(dir: &Path) -> Result<Self> {
        let help = "give a folder of shards, such as the output of shard-writer";
        let entries = dir.read_dir().at(dir).map_err(|error| error.help(help))?;
        require_finished(dir)?;
        let names = entries.map(|entry| Ok(entry.at(dir)?.file_name()));
        let mut names = names.collect::<Result<Vec<_>>>()?;
        names.retain(|name| Self::is_shard(name));
        names.sort();
        let shards: Vec<PathBuf> = names.iter().map(|name| dir.join(name)).collect();
        let Some(first) = shards.first() else {
            return Err(Error::at(dir, "holds no .h5 or .hdf5 shard").help(help));
        };
        let file = dir.join(params::FILE);
        let params = toolkit::files::exists(&file)?.then(|| Params::read(&file));
        // Only the first shard can say why a description is missing or of no use.
        if !matches!(params, Some(Ok(_))) && Shard::needs_params(first)? && params.is_none() {
            return Err(Error::at(dir, format!("unfinished: there is no {}", params::FILE))
                .help("run the writer again and let it finish, or copy that file too"));
        }
        Ok(Self { dir: dir.into(), params: params.transpose()?, shards })
    }

    /// In a folder of ours: files that are missing, of the wrong size, or shards that we did not
    /// write. This reads no file.
    pub fn departures_from_manifest(&self) -> Vec<Error> {
        let Some(outputs) = self.params.as_ref().and_then(|params| params.outputs.as_ref()) else {
            return Vec::new();
        };
        let listed = outputs.iter().filter_map(|(name, digest)| {
            let path = self.dir.join(name);
            let cause = match path.metadata().map(|found| found.len()) {
                Ok(bytes) if bytes == digest.bytes => return None,
                Ok(bytes) => format!(
                    "truncated or changed: {bytes} bytes, and {} were written",
                    digest.bytes
                ),
                Err(error) => error.to_string(),
            };
            Some(Error::at(path, cause).help("copy it again, or run shard-writer again"))
        });
        let is_listed = |path: &&PathBuf| {
            outputs.contains_key(&*path.file_name().unwrap_or_default().to_string_lossy())
        };
        let strangers = self.shards.iter().filter(|path| !is_listed(path)).map(|path| {
            Error::at(path, format!("is not listed in {}", params::FILE))
                .help("keep each dataset in a folder of its own; several folders can be given")
        });
        listed.chain(strangers).collect()
    }
}
