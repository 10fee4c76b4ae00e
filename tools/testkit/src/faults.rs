//! Makes one file operation of a command fail, or changes a file at that very moment.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::{Ran, Sandbox, repository, tool};

/// Linux's number for an operation that the file system does not allow.
pub const NOT_PERMITTED: i32 = 1;
/// An error of the disk.
pub const IO_ERROR: i32 = 5;
/// A full disk.
pub const NO_SPACE: i32 = 28;

/// What happens, and at which operation on the sandbox's files.
#[derive(Clone, Copy)]
pub struct Fault<'a> {
    /// Only calls whose name holds this count, such as `open`.
    pub operation: &'a str,
    /// Only files whose path holds this count.
    pub path: &'a str,
    /// From 1.
    pub nth: u32,
    /// The error that the call returns.
    pub errno: i32,
    /// In place of an error: a shell script that runs just before the call.
    pub script: &'a str,
}

impl Default for Fault<'_> {
    fn default() -> Self {
        Self { operation: "", path: "", nth: 1, errno: IO_ERROR, script: "" }
    }
}

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let (own, library) = (tool(&format!("faults-{}.so", std::process::id())), tool("faults.so"));
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-o"]).arg(&own);
    assert!(
        compile
            .arg(repository("tools/testkit/src/faults.c"))
            .arg("-ldl")
            .status()
            .unwrap()
            .success()
    );
    std::fs::rename(own, &library).unwrap();
    library
});

impl Sandbox {
    /// A command line that will meet `fault`.
    pub fn faulty_command(&self, fault: Fault, line: &str) -> Command {
        let mut command = self.command(line);
        command
            .env("LD_PRELOAD", &*LIBRARY)
            .env("FAULT_ROOT", self.path("").canonicalize().unwrap())
            .env("FAULT_OPERATION", fault.operation)
            .env("FAULT_PATH", fault.path)
            .env("FAULT_NTH", fault.nth.to_string())
            .env("FAULT_ERRNO", fault.errno.to_string())
            .env("FAULT_SCRIPT", fault.script);
        command
    }

    /// Runs a command line with `fault`. `None` if it ended without coming to that operation.
    pub fn faulty(&self, fault: Fault, line: &str) -> Option<Ran> {
        let ran = Ran::from(self.faulty_command(fault, line).output().unwrap());
        ran.stderr.contains("[fault: ").then_some(ran)
    }
}
