//! Downloads from the Hugging Face Hub into the cache that `huggingface_hub` keeps.
//!
//! The `hf-hub` crate is not used: it brings an async runtime and some 230 crates, several times
//! all else that `vocab-check` needs.

mod client;
mod download;
mod environment;
mod failure;

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use self::client::{Client, Found};
use self::failure::{Failure, with_retries};
use crate::files::{self, write_error};
use crate::{At, Digest, Error, Result, console};

/// The longest wait for a busy Hub, if the cache has a copy to use instead.
const PATIENCE_WITH_CACHE: Duration = Duration::from_secs(5);

/// One model repository, pinned to the commit that its revision stood for when it was opened.
#[derive(Clone)]
pub(crate) struct Model {
    pub(crate) id: String,
    pub(crate) commit: String,
    /// `models--owner--name` in the cache.
    cache: PathBuf,
    /// `None` offline, when only the cache is used.
    client: Option<Client>,
    /// The files that the Hub has said are absent. A mirror names no commit, so its answers are not cached on the disk.
    absent: Arc<Mutex<BTreeSet<String>>>,
}

impl Model {
    pub(crate) fn open(id: &str, revision: &str) -> Result<Self> {
        let cache = environment::cache_dir().join(format!("models--{}", id.replace('/', "--")));
        let reference = cache.join("refs").join(revision);
        let cached = if is_hash(revision) && files::exists(&cache.join("snapshots").join(revision))?
        {
            Some(revision.to_owned())
        } else {
            let stored = files::find(&reference)?.and_then(|bytes| String::from_utf8(bytes).ok());
            stored.filter(|commit| is_hash(commit))
        };
        let online = match environment::offline_switch() {
            Some(switch) => Err(Failure::refused(format!("{switch} is set"))),
            None => {
                let client = Client::new(id);
                let patience = if cached.is_some() { PATIENCE_WITH_CACHE } else { Duration::MAX };
                client.commit_of(revision, patience).map(|commit| (client, commit))
            }
        };
        let (commit, client) = match (online, cached) {
            (Ok((client, commit)), cached) => {
                // A cache that is up to date may be read-only.
                if cached.as_ref() != Some(&commit) && commit != revision {
                    store_note(&reference, &commit)?;
                }
                (commit, Some(client))
            }
            (Err(failure), Some(commit)) => {
                console::note(format_args!("{id}: using the cached copy, as {}", failure.cause));
                (commit, None)
            }
            (Err(failure), None) => {
                let cause = format!("no such file, folder or cached model, and {}", failure.cause);
                return Err(Error::at(id, cause).help(failure.help()));
            }
        };
        Ok(Self { id: id.into(), commit, cache, client, absent: Arc::default() })
    }

    fn snapshot(&self, file: &str) -> PathBuf {
        self.cache.join("snapshots").join(&self.commit).join(file)
    }

    fn label(&self, file: &str) -> PathBuf {
        Path::new(&self.id).join(file)
    }

    /// Where `huggingface_hub` notes that this commit has no such file.
    fn absence(&self, file: &str) -> PathBuf {
        self.cache.join(".no_exist").join(&self.commit).join(file)
    }

    /// A commit never changes, so the Hub need not be asked again for a file that it lacks.
    fn noting_absence<T>(&self, file: &str, found: Found<T>) -> Option<T> {
        match found {
            Found::Present(present) => return Some(present),
            // The cache may be read-only, and the note only saves a request.
            Found::Absent(Some(commit)) if commit == self.commit => {
                store_note(&self.absence(file), "").ok();
            }
            Found::Absent(_) => {}
        }
        self.absent().insert(file.into());
        None
    }

    fn absent(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.absent.lock().expect("no thread panics while it holds this lock")
    }

    fn is_known_to_lack(&self, file: &str) -> Result<bool> {
        Ok(self.absent().contains(file) || files::exists(&self.absence(file))?)
    }

    /// Whether [`Model::get`] answers without the network.
    pub(crate) fn is_local(&self, file: &str) -> Result<bool> {
        Ok(self.client.is_none()
            || files::exists(&self.snapshot(file))?
            || self.is_known_to_lack(file)?)
    }

    pub(crate) fn get(&self, file: &str) -> Result<Option<PathBuf>> {
        let snapshot = self.snapshot(file);
        if files::exists(&snapshot)? {
            return Ok(Some(snapshot));
        }
        if self.is_known_to_lack(file)? {
            return Ok(None);
        }
        // Without this mark, a file whose download failed would count as absent offline.
        let mark = self.cache.join(".failed").join(&self.commit).join(file);
        let Some(client) = &self.client else {
            if files::exists(&mark)? {
                let error =
                    Error::at(self.label(file), "is not in the cache, as its download failed");
                return Err(error.help("run this again when the Hub can be reached"));
            }
            return Ok(None);
        };
        let fetched = self.fetch(client, file, snapshot);
        // The cache may be read-only, and the download's own result is what matters.
        match fetched {
            Ok(_) => fs::remove_file(&mark).ok(),
            Err(_) => store_note(&mark, "").ok(),
        };
        fetched
    }

    /// Downloads `file` to `snapshot`, if the repository has it.
    fn fetch(&self, client: &Client, file: &str, snapshot: PathBuf) -> Result<Option<PathBuf>> {
        let label = self.label(file);
        let described =
            client.describe(&self.commit, file).map_err(|failure| failure.at(&label))?;
        let Some(remote) = self.noting_absence(file, described) else { return Ok(None) };
        // A mirror's etag may be any text, and need not differ between files.
        let name = match remote.etag.as_deref() {
            Some(etag) if is_hash(etag) && matches!(etag.len(), 40 | 64) => etag.to_owned(),
            _ => Digest::of(format!("{}/{file}", self.commit).as_bytes()).blake3,
        };
        let blob = self.cache.join("blobs").join(&name);
        download::download(client, &remote, &blob, &label)?;

        fs::create_dir_all(snapshot.with_file_name("")).at(&self.cache)?;
        // The file may be in a folder of the repository, as `1_Pooling/config.json` is.
        let to_cache = "../".repeat(2 + file.matches('/').count());
        let linked = std::os::unix::fs::symlink(format!("{to_cache}blobs/{name}"), &snapshot);
        // Unless another process has linked it first, this is a disk without links.
        if linked.is_err() && !files::exists(&snapshot)? {
            fs::rename(&blob, &snapshot).map_err(|error| write_error(&snapshot, error))?;
        }
        Ok(Some(snapshot))
    }

    pub(crate) fn head(&self, file: &str, length: u64) -> Result<Option<Vec<u8>>> {
        let Some(client) = &self.client else { return Ok(None) };
        let range = format!("bytes=0-{}", length.saturating_sub(1));
        let start = with_retries(|| {
            let found = client.get(&client.url(&self.commit, file), Some(&range))?;
            let Some(body) = self.noting_absence(file, found) else { return Ok(None) };
            let mut bytes = Vec::new();
            body.take(length).read_to_end(&mut bytes).map_err(Failure::interrupted)?;
            Ok(Some(bytes))
        });
        start.map_err(|failure| failure.at(&self.label(file)))
    }
}

/// Commits and hashes become file names, so nothing else may pass.
fn is_hash(text: &str) -> bool {
    (1..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Other processes share the cache, so each writes under a name of its own and then renames.
fn store_note(path: &Path, commit: &str) -> Result<()> {
    let own = path.with_added_extension(format!("{}.partial", std::process::id()));
    let store = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        fs::write(&own, commit)?;
        fs::rename(&own, path)
    };
    store().map_err(|error| write_error(path, error))
}
