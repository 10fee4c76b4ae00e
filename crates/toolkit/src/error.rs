//! The one error type: a place, a cause and the next step.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::console::escape;

/// The result of anything that can fail for a reason the user can act on.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a tool could not do its job. Prints as `file:line: cause`, then a `help:` line.
///
/// All of bertsmith's libraries return this same type.
#[derive(Debug, Clone)]
pub struct Error {
    path: Option<PathBuf>,
    line: Option<u64>,
    cause: String,
    help: Option<String>,
    pub(crate) is_disk_full: bool,
    pub(crate) is_interruption: bool,
}

// The libraries for users pass this type on, but not the making of one.
#[doc(hidden)]
impl Error {
    /// An error that concerns no particular file.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self {
            path: None,
            line: None,
            cause: cause.to_string(),
            help: None,
            is_disk_full: false,
            is_interruption: false,
        }
    }

    /// A stop that the user asked for, as with Ctrl-C. It is not printed as an error.
    pub fn interruption(message: impl fmt::Display) -> Self {
        Self { is_interruption: true, ..Self::new(message) }
    }

    /// An error in the file or folder at `path`.
    pub fn at(path: impl AsRef<Path>, cause: impl fmt::Display) -> Self {
        Self { path: Some(path.as_ref().into()), ..Self::new(cause) }
    }

    /// Adds the file.
    #[must_use]
    pub fn in_file(self, path: impl AsRef<Path>) -> Self {
        Self { path: Some(path.as_ref().into()), ..self }
    }

    /// Adds the line, counted from 1.
    #[must_use]
    pub fn line(self, line: u64) -> Self {
        Self { line: Some(line), ..self }
    }

    /// Adds what to do next.
    #[must_use]
    pub fn help(self, help: impl fmt::Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }

    /// Rewrites what to do next, if the error says that.
    #[must_use]
    pub fn map_help(self, rewrite: impl FnOnce(&str) -> String) -> Self {
        Self { help: self.help.as_deref().map(rewrite), ..self }
    }

    /// The place and the cause, without the help.
    pub fn first_line(&self) -> String {
        Self { help: None, ..self.clone() }.to_string()
    }

    /// Whether a write failed for want of space or quota.
    pub fn is_disk_full(&self) -> bool {
        self.is_disk_full
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(path) = &self.path {
            let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
            write!(f, "{}{line}: ", escape(&path.to_string_lossy()))?;
        }
        f.write_str(&escape(&self.cause))?;
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {}", escape(help)))
    }
}

impl std::error::Error for Error {}

/// Names the file that another library's error is about.
pub trait At<T> {
    /// Turns the error into an [`Error`] at `path`.
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: fmt::Display> At<T> for std::result::Result<T, E> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::at(path, cause))
    }
}
