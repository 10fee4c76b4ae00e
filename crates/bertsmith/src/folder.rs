//! The output folder: where each tool's results are in it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use toolkit::{Format, Result, files, newest_checkpoint};

pub(crate) const DEFAULT: &str = "work";
const SETTINGS_FILE: &str = "bertsmith.toml";

pub(crate) struct Folder {
    pub(crate) path: PathBuf,
}

/// Whether `dir` is an output folder with settings.
pub(crate) fn remembers(dir: &Path) -> bool {
    dir.join(SETTINGS_FILE).is_file()
}

/// The manifest of the finished result in `dir`, or null.
pub(crate) fn manifest(dir: &Path, format: Format) -> Result<Value> {
    Ok(files::find_json(&dir.join(format.manifest))?.unwrap_or_default())
}

impl Folder {
    pub(crate) fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }

    pub(crate) fn settings_file(&self) -> PathBuf {
        self.path.join(SETTINGS_FILE)
    }

    /// `source` is empty where there is only one.
    pub(crate) fn clean(&self, source: &Path) -> PathBuf {
        self.path.join("clean").join(source).components().collect()
    }

    pub(crate) fn split(&self, source: &Path) -> PathBuf {
        self.path.join("split").join(source).components().collect()
    }

    pub(crate) fn vocabulary(&self) -> PathBuf {
        self.path.join("vocab")
    }

    /// `side` is `train` or `validation`.
    pub(crate) fn shards(&self, source: &Path, side: &str) -> PathBuf {
        self.path.join("shards").join(source).join(side)
    }

    pub(crate) fn model(&self) -> PathBuf {
        self.path.join("model")
    }

    pub(crate) fn comparison(&self) -> PathBuf {
        self.path.join("compare")
    }

    /// Lists the sources that have shards, if they have names.
    pub(crate) fn sources_file(&self) -> PathBuf {
        self.path.join("shards/sources.txt")
    }

    /// The names of the sources that `prep` wrote shards for.
    pub(crate) fn sources(&self) -> Result<Vec<PathBuf>> {
        let Some(bytes) = files::find(&self.sources_file())? else {
            return Ok(vec![PathBuf::new()]);
        };
        let lines = bytes.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        Ok(lines.map(|line| OsStr::from_bytes(line).into()).collect())
    }

    /// Those of them that are text, since only text is split.
    pub(crate) fn text_sources(&self) -> Result<Vec<PathBuf>> {
        Ok(self.sources()?.into_iter().filter(|name| self.split(name).is_dir()).collect())
    }

    pub(crate) fn has_shards(&self) -> Result<bool> {
        let is_finished = |dir: PathBuf| dir.join(Format::SHARDS.manifest).is_file();
        let has_both = |name: &PathBuf| {
            ["train", "validation"].into_iter().all(|side| is_finished(self.shards(name, side)))
        };
        Ok(self.sources()?.iter().all(has_both))
    }

    /// The finished model, or else the newest checkpoint.
    pub(crate) fn latest_weights(&self) -> Result<Option<PathBuf>> {
        let model = self.model();
        if files::exists(&model.join(Format::MODEL.manifest))? {
            return Ok(Some(model));
        }
        newest_checkpoint(&model)
    }

    /// Whether there are trained weights, which other data or settings would invalidate.
    pub(crate) fn has_run(&self) -> Result<bool> {
        Ok(self.latest_weights()?.is_some()
            || files::exists(&self.model().join("model.safetensors"))?)
    }
}
