//! Reading small files whole, and writing any file so that it is complete or absent.
//!
//! A file that cannot be read is neither absent nor damaged. The functions that look for a file
//! pass such an error on, so that no caller replaces what it only failed to see.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;

use crate::advice::same_command;
use crate::{At, Digest, Error, Result, console, permissions};

/// The largest JSON file that is read: enough for the log history of 80 million training steps.
const MAX_JSON_BYTES: u64 = 2 << 30;

/// `None` if `result` failed because there is no file at `path`.
pub fn if_present<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Ok(found) => Ok(Some(found)),
        Err(error) => match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::IsADirectory => Ok(None),
            _ => Err(read_error(path, error)),
        },
    }
}

/// Whether there is a file or folder at `path`.
pub fn exists(path: &Path) -> Result<bool> {
    Ok(if_present(path, path.metadata())?.is_some())
}

/// The content of a file of ours, if it is there.
pub fn find(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(path, fs::read(path))
}

/// The content of a JSON file. `None` if there is no such file, or it does not hold a `T`.
pub fn find_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let found = if_present(path, path.metadata())?;
    if !found.is_some_and(|found| found.is_file() && found.len() <= MAX_JSON_BYTES) {
        return Ok(None);
    }
    let bytes = find(path)?.unwrap_or_default();
    Ok(serde_json::from_slice(without_bom(&bytes)).ok())
}

/// The paths of what is directly in a folder, in order of name. A missing folder is empty.
pub fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = if_present(dir, dir.read_dir())?.into_iter().flatten();
    let paths = entries.map(|entry| Ok(entry.map_err(|error| read_error(dir, error))?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// A file's size and time of modification, which show without reading it that it was written to.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    /// The size.
    pub bytes: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    /// The stamp that the file at `path` has now.
    pub fn of(path: &Path) -> Result<Self> {
        let found = path.metadata().at(path)?;
        Ok(Self { bytes: found.len(), modified: found.modified().ok() })
    }

    /// Whether this file was last written before the `other`.
    pub fn is_older_than(self, other: Self) -> bool {
        self.modified < other.modified
    }
}

/// Reads a file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let file = File::open(path).at(path)?;
    let mut bytes = Vec::new();
    // Pipes and devices report no length, so the read is capped as well.
    let length = file.metadata().at(path)?.len();
    if length > limit || file.take(limit + 1).read_to_end(&mut bytes).at(path)? as u64 > limit {
        let cause = format!("larger than the limit of {} MiB for this kind of file", limit >> 20);
        return Err(Error::at(path, cause).help("check that this is the file you meant"));
    }
    Ok(bytes)
}

/// Reads a UTF-8 file of at most `limit` bytes, without its byte order mark.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let text = String::from_utf8(read(path, limit)?)
        .map_err(|_| Error::at(path, "not UTF-8 text").help("save the file as UTF-8"))?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// Reads a JSON file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path, MAX_JSON_BYTES)?).at(path)
}

/// `bytes` without a leading UTF-8 byte order mark.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Whether a file that starts like this is the stand-in that a clone without Git LFS leaves.
pub fn is_lfs_pointer(start: &[u8]) -> bool {
    without_bom(start).starts_with(b"version https://git-lfs.")
}

/// Makes a folder, and those above it, unless it is there.
pub fn create_folder(dir: &Path) -> Result<()> {
    // `create_dir_all` says "File exists" of a folder that it failed to look at.
    if exists(dir)? {
        return Ok(());
    }
    fs::create_dir_all(dir).map_err(|error| write_error(dir, error))?;
    permissions::restore(dir)
}

/// Writes a whole file atomically.
pub fn write(path: &Path, bytes: &[u8]) -> Result<Digest> {
    let mut file = NewFile::create(path)?;
    file.append(bytes)?;
    file.finish()
}

/// Writes the start of a log atomically, and opens it for more. Its owner can write to it, even if
/// the one that it replaces was read-only.
pub fn start_log(path: &Path, start: &[u8]) -> Result<File> {
    write(path, start)?;
    let open = || {
        let permissions = path.metadata()?.permissions();
        if permissions.readonly() {
            fs::set_permissions(path, fs::Permissions::from_mode(permissions.mode() | 0o200))?;
        }
        File::options().append(true).open(path)
    };
    open().map_err(|error| write_error(path, error))
}

/// Writes a JSON file atomically.
pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<Digest> {
    write(path, (console::json(value) + "\n").as_bytes())
}

/// The error for a file that is there and cannot be read.
pub fn read_error(path: &Path, cause: io::Error) -> Error {
    Error::at(path, format!("cannot read: {cause}"))
        .help(format!("check the permissions and the disk, then run {} again", same_command()))
}

/// The error for a write that failed.
pub fn write_error(path: &Path, cause: io::Error) -> Error {
    let mut error = Error::at(path, format!("cannot write: {cause}")).help(format!(
        "check the free space and the permissions, then run {} again",
        same_command()
    ));
    error.is_disk_full = matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    error
}

/// The hidden name under which `path` is written. It never ends in the final extension.
pub fn temporary_name(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.partial", path.file_name().unwrap_or_default().display()))
}

/// Waits until a file that has been written is on the disk.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(|error| write_error(path, error))
}

/// Syncs the file or folder at [`temporary_name`] and renames it to `path`.
pub fn publish(path: &Path) -> Result<()> {
    let temporary = temporary_name(path);
    let folder = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    let sync = |synced| File::open(synced)?.sync_all();
    sync(temporary.as_path()).map_err(|error| write_error(path, error))?;
    replace(path, &temporary)?;
    sync(folder).map_err(|error| write_error(path, error))
}

/// Renames `new` to `path`, with the permissions of what it replaces.
pub fn replace(path: &Path, new: &Path) -> Result<()> {
    permissions::inherit(path, new)?;
    fs::rename(new, path).map_err(|error| write_error(path, error))
}

/// Renames a file or folder to `NAME.suffix`, with a number if that is taken, and returns the new
/// path. No tool deletes what has been set aside.
pub fn set_aside(path: &Path, suffix: &str) -> Result<PathBuf> {
    let (mut aside, mut number) = (path.with_added_extension(suffix), 1);
    while exists(&aside)? {
        number += 1;
        aside = path.with_added_extension(format!("{suffix}-{number}"));
    }
    permissions::remember(path)?;
    fs::rename(path, &aside).map_err(|error| write_error(path, error))?;
    Ok(aside)
}

/// Sets aside one of our files that is no longer as it was written, since it is the only copy of
/// someone's changes.
pub fn keep_changed(path: &Path) -> Result<()> {
    let aside = set_aside(path, "changed")?;
    console::warn(format_args!(
        "{} has changed since it was written, and is kept as {}",
        path.display(),
        aside.display()
    ));
    Ok(())
}

/// Removes a folder, with all that is in it, that may already be gone.
pub fn remove_tree(dir: &Path) -> Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::at(dir, error)),
        _ => Ok(()),
    }
}

/// Removes a file that may already be gone.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::at(path, error)),
        _ => Ok(()),
    }
}

/// A file being written. It appears under its name only through [`NewFile::finish`].
pub struct NewFile {
    path: PathBuf,
    file: BufWriter<File>,
    hasher: blake3::Hasher,
}

impl NewFile {
    /// Starts the file under its temporary name.
    pub fn create(path: &Path) -> Result<Self> {
        let temporary = temporary_name(path);
        // A killed run may have left one that is read-only. Any real obstacle shows in the next line.
        fs::remove_file(&temporary).ok();
        let file = File::create(&temporary).map_err(|error| write_error(path, error))?;
        let file = BufWriter::with_capacity(1 << 18, file);
        let new = Self { path: path.into(), file, hasher: blake3::Hasher::new() };
        // Private text must not be readable while it is written either.
        permissions::inherit(path, &temporary)?;
        Ok(new)
    }

    /// Where the file will be.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes more bytes.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).map_err(|error| write_error(&self.path, error))
    }

    /// Replaces the first bytes that were written.
    pub fn rewrite_start(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_out()?;
        std::os::unix::fs::FileExt::write_all_at(self.file.get_ref(), bytes, 0)
            .map_err(|error| write_error(&self.path, error))?;
        File::open(temporary_name(&self.path))
            .and_then(|file| self.hasher.reset().update_reader(file).map(drop))
            .map_err(|error| read_error(&self.path, error))
    }

    /// Empties the buffer, so that the file can be read under its [`temporary_name`].
    pub fn write_out(&mut self) -> Result<()> {
        self.flush().map_err(|error| write_error(&self.path, error))
    }

    /// Gives the file its name.
    pub fn finish(mut self) -> Result<Digest> {
        self.write_out()?;
        publish(&self.path)?;
        Ok(Digest::from(&self.hasher))
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        remove(&temporary_name(&self.path)).ok();
    }
}
