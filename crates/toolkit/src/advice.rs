//! Keeps the advice in messages true for the command that prints them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Result;

const OVERWRITE: &str = "overwrite-output-dir";

static HAS_OVERWRITTEN: AtomicBool = AtomicBool::new(false);
/// During [`with_flags_as_keys`]: the flags, and the file that takes them.
static KEYS: Mutex<Option<(Vec<String>, String)>> = Mutex::new(None);

/// Notes that `--overwrite-output-dir` has cleared the folder. From now on, repeating the command as
/// it is would delete this run's work.
pub fn note_overwritten() {
    HAS_OVERWRITTEN.store(true, Ordering::Relaxed);
}

/// What to call the command that goes on with this one's work.
pub fn same_command() -> &'static str {
    if HAS_OVERWRITTEN.load(Ordering::Relaxed) {
        "the command without --overwrite-output-dir (or `overwrite=1`)"
    } else {
        "the same command"
    }
}

/// A line to print after the error `message`, since every remedy implies running the command again.
/// It is empty where that is safe, or the message says how. This allocates nothing.
pub fn rerun_caveat(message: &str) -> &'static str {
    if HAS_OVERWRITTEN.load(Ordering::Relaxed) && !names_flag(message, OVERWRITE) {
        "\n  note: go on without --overwrite-output-dir (or `overwrite=1`), which would delete this \
         run's checkpoints"
    } else {
        ""
    }
}

/// Whether `message` has the flag with this long name.
pub fn names_flag(message: &str, flag: &str) -> bool {
    let mut words = message.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.any(|word| word.strip_prefix("--") == Some(flag))
}

/// Runs `job`, whose messages may name `flags` that this command takes only as keys of `file`.
pub fn with_flags_as_keys<T>(
    flags: Vec<String>,
    file: String,
    job: impl FnOnce() -> Result<T>,
) -> Result<T> {
    *keys() = Some((flags, file));
    let result = job().map_err(|error| error.map_help(|help| with_place_of_keys(help.into())));
    *keys() = None;
    result
}

fn keys() -> MutexGuard<'static, Option<(Vec<String>, String)>> {
    KEYS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Adds where the flags in `message` go, if they are keys of a file.
pub(crate) fn with_place_of_keys(message: String) -> String {
    match &*keys() {
        Some((flags, file)) if flags.iter().any(|flag| names_flag(&message, flag)) => {
            format!("{message} (here such flags are keys of {file}, without the dashes)")
        }
        _ => message,
    }
}
