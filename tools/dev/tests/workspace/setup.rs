//! What `tools/just` does where something is missing, with stand-ins for the system's commands.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use testkit::{Ran, Sandbox, repository};

/// Runs `line` in bash as a user who lacks HDF5. Returns what `sudo` was then asked to run.
fn without_hdf5(line: &str) -> (Ran, String) {
    let sandbox = Sandbox::default();
    sandbox.write("sudo.log", "");
    for (name, script) in [
        ("id", "echo 1000"),
        ("pkg-config", "exit 1"),
        ("apt-get", "exit 1"),
        ("sudo", "echo \"$@\" >> sudo.log"),
    ] {
        sandbox.write(name, format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(sandbox.path(name), Permissions::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:{}", sandbox.path("").display(), std::env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.args(["-c", line]).current_dir(sandbox.path("")).stdin(Stdio::null());
    bash.env("PATH", path).env("SETUP", repository("tools/just")).env_remove("HDF5_DIR");
    (Ran::from(bash.output().unwrap()), sandbox.read("sudo.log"))
}

/// The options are those of util-linux's `script`, which gives the command a terminal.
#[cfg(target_os = "linux")]
#[test]
fn on_a_terminal_sudo_is_used_only_after_a_yes() {
    for (answer, agrees) in [("y", true), ("Yes", true), ("n", false), ("", false)] {
        let line = format!("echo {answer} | script -qec '\"$SETUP\" --summary' /dev/null");
        let (ran, asked) = without_hdf5(&line);
        ran.exits(if agrees { 0 } else { 2 }, &["sudo apt-get install libhdf5-dev", "[y/N]"]);
        assert_eq!(asked.contains("libhdf5-dev"), agrees);
        assert_eq!(asked.is_empty(), !agrees);
    }
}

#[test]
fn without_a_terminal_nobody_is_asked() {
    let (ran, asked) = without_hdf5("\"$SETUP\" --summary");
    assert!(!ran.ok().stderr.contains("[y/N]") && asked.contains("libhdf5-dev"));
}
