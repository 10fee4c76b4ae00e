//! A tool's command line. No shell sees it, so a path is never read as code.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use toolkit::{Error, Result};

pub(crate) struct Tool {
    /// The program, and then its arguments.
    words: Vec<OsString>,
}

impl Tool {
    pub(crate) fn new(program: &str) -> Self {
        Self { words: vec![program.into()] }
    }

    pub(crate) fn word(mut self, word: impl Into<OsString>) -> Self {
        self.words.push(word.into());
        self
    }

    /// Adds `--name=value`, which holds even for a value that starts with a dash.
    pub(crate) fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        let mut word = OsString::from(format!("--{name}="));
        word.push(value);
        self.word(word)
    }

    pub(crate) fn flag_if_set(self, name: &str, value: Option<impl AsRef<OsStr>>) -> Self {
        match value {
            Some(value) => self.flag(name, value),
            None => self,
        }
    }

    /// Adds the positional arguments, which come last.
    pub(crate) fn inputs(self, inputs: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        inputs.into_iter().fold(self.word("--"), Self::word)
    }

    /// The same command, started by `launcher`.
    pub(crate) fn under(self, launcher: Self) -> Self {
        Self { words: [launcher.words, self.words].concat() }
    }

    /// Runs it. If it fails, it has said why, and this process exits with its status.
    pub(crate) fn run(self) -> Result<()> {
        let status = self.command().status().map_err(|error| self.cannot_start(&error))?;
        exit_unless_success(status);
        Ok(())
    }

    /// The same, but what it prints is shown only if it fails.
    pub(crate) fn run_silently(self) -> Result<()> {
        let output = self.command().output().map_err(|error| self.cannot_start(&error))?;
        if !output.status.success() {
            io::stdout().write_all(&output.stdout).ok();
            io::stderr().write_all(&output.stderr).ok();
        }
        exit_unless_success(output.status);
        Ok(())
    }

    /// Runs it in place of this process, so that signals reach it.
    pub(crate) fn exec(self) -> Result<()> {
        Err(self.cannot_start(&self.command().exec()))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }

    fn cannot_start(&self, error: &io::Error) -> Error {
        Error::at(&self.words[0], format!("cannot be started: {error}"))
            .help("`tools/just` installs and builds what is missing")
    }
}

fn exit_unless_success(status: ExitStatus) {
    if !status.success() {
        std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)));
    }
}
