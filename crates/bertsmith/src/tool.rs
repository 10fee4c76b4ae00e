//! A tool's command line. No shell sees it, so a path is never read as code.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::{LazyLock, Mutex, PoisonError};

use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;
use toolkit::{Error, Result};

use crate::{Step, Stop, installation};

#[derive(Default)]
pub(crate) struct Tool {
    /// The options of `mpirun`, if that starts the tool.
    mpirun: Option<Vec<String>>,
    program: String,
    /// A subcommand, or other arguments that come first.
    words: Vec<OsString>,
    /// A switch has no values.
    flags: BTreeMap<String, Vec<OsString>>,
    inputs: Vec<OsString>,
}

impl Tool {
    pub(crate) fn new(program: &str) -> Self {
        Self { program: program.into(), ..Self::default() }
    }

    pub(crate) fn word(mut self, word: impl Into<OsString>) -> Self {
        self.words.push(word.into());
        self
    }

    /// Gives a flag these values in place of any earlier ones. With none, the flag stays as it is.
    pub(crate) fn flags(
        mut self,
        name: &str,
        values: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Self {
        let values = Vec::from_iter(values.into_iter().map(|value| value.as_ref().into()));
        if !values.is_empty() {
            self.flags.insert(name.into(), values);
        }
        self
    }

    pub(crate) fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.flags(name, [value])
    }

    pub(crate) fn switch(mut self, name: &str, is_on: bool) -> Self {
        if is_on {
            self.flags.insert(name.into(), Vec::new());
        }
        self
    }

    pub(crate) fn without(mut self, name: &str) -> Self {
        self.flags.remove(name);
        self
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.flags.contains_key(name)
    }

    /// Sets the positional arguments.
    pub(crate) fn inputs(self, inputs: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { inputs: inputs.into_iter().map(Into::into).collect(), ..self }
    }

    pub(crate) fn under_mpirun(self, options: Vec<String>) -> Self {
        Self { mpirun: Some(options), ..self }
    }

    /// Runs the tool to its end. A signal that asks this process to stop is passed on, so that the tool can
    /// save its work, and no further tool runs.
    pub(crate) fn run(self) -> Step {
        // The handlers stay installed, so one queue must serve every tool. SIGHUP is left alone, since a
        // handler would undo `nohup` for the tools too.
        static SIGNALS: LazyLock<io::Result<Mutex<Signals>>> =
            LazyLock::new(|| Signals::new([SIGCHLD, SIGINT, SIGTERM, SIGUSR1]).map(Mutex::new));
        let signals = SIGNALS.as_ref().map_err(Error::new)?;
        let mut signals = signals.lock().unwrap_or_else(PoisonError::into_inner);
        let mut stopped_by = signals.pending().find(|&signal| signal != SIGCHLD);
        if stopped_by.is_none() {
            let mut child = self.command().spawn().map_err(|error| self.cannot_start(&error))?;
            let status = loop {
                if let Some(status) = child.try_wait().map_err(Error::new)? {
                    break status;
                }
                for signal in signals.wait().filter(|&signal| signal != SIGCHLD) {
                    stopped_by = Some(signal);
                    // After any other signal, `mpirun` kills its ranks before they have saved.
                    send(if self.mpirun.is_some() { SIGUSR1 } else { signal }, &child);
                }
            };
            stopped_by = stopped_by.or(signals.pending().find(|&signal| signal != SIGCHLD));
            if stopped_by.is_none() {
                return self.outcome(status);
            }
        }
        Err(Stop::Exited(128 + stopped_by.unwrap_or(SIGINT)))
    }

    /// Runs a quick check, whose output is shown only if it fails.
    pub(crate) fn run_silently(self) -> Step {
        Self::outputs(vec![self]).map(drop)
    }

    /// Runs quick checks at the same time, and returns what each printed. If one fails, its output is shown.
    pub(crate) fn outputs(tools: Vec<Self>) -> Result<Vec<Vec<u8>>, Stop> {
        let start = |tool: &Self| {
            let mut command = tool.command();
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
            command.spawn().map_err(|error| tool.cannot_start(&error))
        };
        let children = tools.iter().map(start).collect::<Result<Vec<_>>>()?;
        let finish = |(tool, child): (&Self, Child)| {
            let Output { status, stdout, stderr } = child.wait_with_output().map_err(Error::new)?;
            if !status.success() {
                io::stdout().write_all(&stdout).ok();
                io::stderr().write_all(&stderr).ok();
            }
            tool.outcome(status).map(|()| stdout)
        };
        tools.iter().zip(children).map(finish).collect()
    }

    fn command(&self) -> Command {
        let program = installation::program(&self.program);
        let mut command = Command::new(&program);
        if let Some(options) = &self.mpirun {
            command = Command::new("mpirun");
            command.args(options).arg(program);
        }
        command.args(&self.words);
        for (name, values) in &self.flags {
            if values.is_empty() {
                command.arg(format!("--{name}"));
            }
            for value in values {
                // With `=`, even a value that starts with a dash is a value.
                let mut word = OsString::from(format!("--{name}="));
                word.push(value);
                command.arg(word);
            }
        }
        if !self.inputs.is_empty() {
            command.arg("--").args(&self.inputs);
        }
        command
    }

    fn cannot_start(&self, error: &io::Error) -> Error {
        let program = if self.mpirun.is_some() { "mpirun" } else { &self.program };
        Error::at(program, format!("cannot be started: {error}"))
            .help("install bertsmith again; in a checkout, `tools/just` builds what is missing")
    }

    fn outcome(&self, status: ExitStatus) -> Step {
        match (status.code(), status.signal()) {
            (Some(0), _) => Ok(()),
            (Some(code), _) => Err(Stop::Exited(code)),
            (None, Some(signal @ (SIGINT | SIGTERM))) => Err(Stop::Exited(128 + signal)),
            (None, _) => Err(Error::at(&self.program, format!("was killed ({status})"))
                .help("it may have run out of memory; `bertsmith status` says what is saved")
                .into()),
        }
    }
}

#[allow(
    unsafe_code,
    reason = "the standard library can send a process no other signal than SIGKILL"
)]
fn send(signal: i32, child: &Child) {
    // SAFETY: `kill` takes no pointers. The child has not been waited for, so the id is still its own.
    unsafe { libc::kill(child.id().cast_signed(), signal) };
}
