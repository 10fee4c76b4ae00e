//! Manifests: what a tool was given and what it wrote, by content hash.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{At, Result, files};

/// The size and hash of some bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Digest {
    /// The size.
    pub bytes: u64,
    /// The BLAKE3 hash in hexadecimal: a file's as `b3sum` prints it, and for several files
    /// one over their hashes and names.
    pub blake3: String,
}

impl Digest {
    /// Hashes bytes in memory.
    pub fn of(bytes: &[u8]) -> Self {
        Self::from(&*blake3::Hasher::new().update(bytes))
    }

    /// Hashes a file.
    pub fn of_file(path: &Path) -> Result<Self> {
        Self::hash(path).at(path)
    }

    fn hash(path: &Path) -> std::io::Result<Self> {
        Ok(Self::from(&*blake3::Hasher::new().update_reader(File::open(path)?)?))
    }

    /// Whether there is a file at `path` with this content. It is an error if that cannot be told.
    pub fn describes(&self, path: &Path) -> Result<bool> {
        Ok(files::if_present(path, Self::hash(path))?.is_some_and(|found| found == *self))
    }

    /// One digest for several named ones, in their order.
    pub fn combined<'a>(parts: impl IntoIterator<Item = (&'a str, &'a Digest)>) -> Self {
        let (mut hasher, mut bytes) = (blake3::Hasher::new(), 0);
        for (name, digest) in parts {
            hasher.update(format!("{}  {name}\n", digest.blake3).as_bytes());
            bytes += digest.bytes;
        }
        Self { bytes, ..Self::from(&hasher) }
    }
}

impl From<&blake3::Hasher> for Digest {
    fn from(hasher: &blake3::Hasher) -> Self {
        Self { bytes: hasher.count(), blake3: hasher.finalize().to_string() }
    }
}

/// A file, folder or tokenizer that a tool read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Input {
    /// The last part of a corpus's path, or the flag that named any other input.
    pub name: String,
    /// Its content.
    #[serde(flatten)]
    pub digest: Digest,
}

/// The record that a tool writes last. It holds no time and no absolute path.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Manifest<Settings, Counts> {
    /// The version of the folder's format.
    pub format_version: u32,
    /// Every setting that shapes the output.
    pub settings: Settings,
    /// What was read, kept and dropped.
    pub counts: Counts,
    /// What was read.
    pub inputs: Vec<Input>,
    /// What was written, by file name.
    pub outputs: BTreeMap<String, Digest>,
}

impl<Settings, Counts> Manifest<Settings, Counts> {
    /// Whether every output is in `dir` as it was written.
    pub fn is_intact(&self, dir: &Path) -> Result<bool> {
        for (name, written) in &self.outputs {
            if !written.describes(&dir.join(name))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Each setting and input in which a `wanted` result differs from a `stored` one, in words. The settings
/// with the `ignored` keys may differ.
pub fn differences<S: Serialize, C>(
    stored: &Manifest<S, C>,
    wanted: &Manifest<S, C>,
    ignored: &[&str],
) -> Vec<String> {
    let settings = changed_settings(&json!(stored.settings), &json!(wanted.settings), ignored);
    let names =
        BTreeSet::from_iter(stored.inputs.iter().chain(&wanted.inputs).map(|input| &input.name));
    let inputs = names.into_iter().filter_map(|name| {
        let [old, new] = [stored, wanted]
            .map(|run| Vec::from_iter(run.inputs.iter().filter(|input| input.name == *name)));
        let change = match (&old[..], &new[..]) {
            ([], _) => "is a new input",
            (_, []) => "is no longer an input",
            _ => "has changed",
        };
        (old != new).then(|| format!("{name} {change}"))
    });
    settings.into_iter().chain(inputs).collect()
}

fn changed_settings(old: &Value, new: &Value, ignored: &[&str]) -> Vec<String> {
    // A setting that is not used may be left out of either.
    let keys = [old, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
    let keys = BTreeSet::from_iter(keys.filter(|key| !ignored.contains(&key.as_str())));
    let show = |value: &Value| if value.is_null() { "not set".into() } else { value.to_string() };
    let changes = keys.into_iter().filter(|&key| old[key] != new[key]).flat_map(|key| {
        let (old, new) = (&old[key], &new[key]);
        if old.is_object() && new.is_object() {
            return changed_settings(old, new, &[]);
        }
        vec![format!("{} was {} and is {}", key.replace('_', "-"), show(old), show(new))]
    });
    changes.collect()
}
