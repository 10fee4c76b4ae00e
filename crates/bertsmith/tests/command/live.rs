//! Commands beside a live run, and Ctrl-C.

use std::process::Command;

use testkit::faults::Fault;
use testkit::{Ran, Sandbox, tool};

use crate::{sandbox, state, status};

/// Runs `line`, and pauses its trainer for the shell's `script` after the first step.
pub(crate) fn during(sandbox: &Sandbox, line: &str, script: &str) -> Option<Ran> {
    let script = format!("PATH='{}':$PATH; {script}; true", tool("").display());
    let fault = Fault {
        operation: "write",
        path: "metrics.csv",
        nth: 2,
        script: &script,
        ..Fault::default()
    };
    sandbox.faulty(fault, line)
}

#[test]
fn a_live_run_is_shown_and_left_alone() {
    let sandbox = sandbox();
    let script = "bertsmith status --json > live.json; bertsmith status > live.txt; \
        for words in prep 'overwrite=1 train' learning-rate=1 'corpus=b.txt overwrite=1 prep'; do \
        bertsmith $words 2>> refused.txt; done";
    during(&sandbox, "bertsmith corpus=a.txt recipe=small.toml max-steps=4 prep train", script)
        .unwrap()
        .ok();
    let live = sandbox.json("live.json");
    assert!(live["train"] == "live" && live["max_steps"] == 4 && live["next"].is_null(), "{live}");
    assert!(sandbox.read("live.txt").contains("running now, at step"));
    assert_eq!(sandbox.read("refused.txt").matches("a run is live").count(), 4);
    assert_eq!(status(&sandbox)["settings"], "corpus=a.txt recipe=small.toml max-steps=4");
}

#[test]
fn ctrl_c_is_no_error_and_the_run_resumes() {
    let sandbox = sandbox();
    let line = "bertsmith corpus=a.txt recipe=small.toml max-steps=1000000 prep train";
    let mut running = sandbox.command(line).spawn().unwrap();
    while status(&sandbox)["step"].is_null() {
        assert!(running.try_wait().unwrap().is_none());
    }
    // Only `bertsmith` gets the signal, and must pass it on.
    let kill = Command::new("bash").args(["-c", &format!("kill -INT {}", running.id())]).status();
    assert!(kill.unwrap().success());
    let stopped = Ran::from(running.wait_with_output().unwrap())
        .exits(130, &["interrupted at step", "is saved"]);
    assert!(!stopped.stderr.contains("error"), "{stopped:?}");
    sandbox
        .run("bertsmith status")
        .exits(0, &["stopped at step", "of 1,000,000", "bertsmith train"]);
    sandbox.run_with("bertsmith fill-mask", &["the [MASK]"]).exits(0, &["the run is unfinished"]);

    let saved = status(&sandbox)["saved_step"].as_u64().unwrap();
    sandbox.run("bertsmith finish=2 train").exits(0, &["resuming"]);
    assert_eq!(state(&sandbox, "work")["global_step"], saved + 2);
}
