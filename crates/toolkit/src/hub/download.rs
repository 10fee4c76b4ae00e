//! Brings one file into the cache. Python shares that cache and trusts it, so a file gets its
//! name only once it is known to be whole.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::client::{Client, Found, Remote};
use super::failure::{Failure, with_retries};
use crate::files::{self, write_error};
use crate::{Progress, Result};

/// Stores `remote` as `blob`, going on from what an earlier try left. `label` is for messages.
pub(super) fn download(client: &Client, remote: &Remote, blob: &Path, label: &Path) -> Result<()> {
    let is_stored = || {
        let found = files::if_present(blob, blob.metadata())?;
        Ok(found.is_some_and(|found| remote.bytes.is_none_or(|bytes| bytes == found.len())))
    };
    if is_stored()? {
        return Ok(());
    }
    let path = blob.with_added_extension("partial");
    let cannot_write =
        |error| write_error(&path, error).help("check the free space; HF_HOME moves the cache");
    fs::create_dir_all(blob.parent().unwrap_or(blob)).map_err(cannot_write)?;
    let mut file =
        File::options().read(true).append(true).create(true).open(&path).map_err(cannot_write)?;
    // Several ranks may want the same file. A file system without locks is no reason to stop.
    file.lock().ok();
    if is_stored()? {
        return files::remove(&path);
    }

    let fetched = fetch(client, remote, &mut file).map_err(cannot_write)?;
    let checked = match fetched {
        Ok(()) => check(remote, &mut file).map_err(cannot_write)?,
        failed => failed,
    };
    if let Err(failure) = checked {
        if !failure.is_passing() {
            files::remove(&path)?;
        }
        return Err(failure.at(label));
    }
    file.sync_all().and_then(|()| fs::rename(&path, blob)).map_err(cannot_write)
}

/// Fills `file`. The outer error is the disk's, and the inner one the network's.
fn fetch(client: &Client, remote: &Remote, file: &mut File) -> io::Result<Result<(), Failure>> {
    let mut furthest = file.metadata()?.len();
    let mut progress = Progress::new("download", furthest, remote.bytes.unwrap_or(0));
    loop {
        let before = furthest;
        let fetched = with_retries(|| match append_rest(client, remote, file, &mut progress) {
            Ok(Err(failure)) => {
                furthest = furthest.max(file.metadata().map_or(0, |found| found.len()));
                Err(failure)
            }
            ended => Ok(ended),
        });
        match fetched {
            // A poor line may break often, and is worth staying on while the file grows.
            Err(failure) if failure.is_passing() && furthest > before => {}
            Err(failure) => return Ok(Err(failure)),
            Ok(ended) => return ended,
        }
    }
}

/// One request for what `file` still lacks.
fn append_rest(
    client: &Client,
    remote: &Remote,
    file: &mut File,
    progress: &mut Progress,
) -> io::Result<Result<(), Failure>> {
    let mut done = file.metadata()?.len();
    let can_resume = done > 0 && remote.bytes.is_some_and(|bytes| done < bytes);
    let range = can_resume.then(|| format!("bytes={done}-"));
    let mut body = match client.get(&remote.url, range.as_deref()) {
        Ok(Found::Present(body)) if body.is_web_page => {
            return Ok(Err(Failure::unreachable("a web page came in place of the file")));
        }
        Ok(Found::Present(body)) => body,
        Ok(Found::Absent(_)) => {
            return Ok(Err(Failure::refused("the Hub lists the file and does not have it")));
        }
        Err(failure) => return Ok(Err(failure)),
    };
    if !(can_resume && body.is_partial) {
        file.set_len(0)?;
        done = 0;
    }
    let mut buffer = vec![0; 1 << 17];
    while remote.bytes.is_none_or(|bytes| done <= bytes) {
        match body.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => {
                file.write_all(&buffer[..length])?;
                done += length as u64;
                progress.bytes(done);
            }
            Err(error) => return Ok(Err(Failure::interrupted(error))),
        }
    }
    Ok(match remote.bytes.filter(|&bytes| done < bytes) {
        Some(bytes) => Err(Failure::interrupted(format!("{done} of {bytes} bytes came"))),
        None => Ok(()),
    })
}

/// Compares `file` with the size and the hash that the Hub gave.
fn check(remote: &Remote, file: &mut File) -> io::Result<Result<(), Failure>> {
    let bytes = file.metadata()?.len();
    // On the Hub a small file's etag is its hash in Git. A mirror's only looks like one, so it is
    // relied on only where there is no size to go by.
    let git_hash = remote.etag.as_ref().filter(|etag| etag.len() == 40 && remote.bytes.is_none());
    let has_hash = match (&remote.sha256, git_hash) {
        (Some(sha256), _) => *sha256 == hash(Context::new(&SHA256), file)?,
        (None, Some(etag)) => {
            let mut context = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
            context.update(format!("blob {bytes}\0").as_bytes());
            *etag == hash(context, file)?
        }
        (None, None) => true,
    };
    Ok(if has_hash && remote.bytes.is_none_or(|expected| expected == bytes) {
        Ok(())
    } else {
        Err(Failure::unreachable("what came is not the file: its size or hash differs"))
    })
}

fn hash(mut context: Context, file: &mut File) -> io::Result<String> {
    file.rewind()?;
    let mut buffer = vec![0; 1 << 17];
    while let length @ 1.. = file.read(&mut buffer)? {
        context.update(&buffer[..length]);
    }
    Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
