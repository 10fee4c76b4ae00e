//! What was written against a release keeps working. `formats.rs` opens what a release stored, and
//! `tools/parity/test_releases.py` compares the lists of flags and keys.

#[path = "../../../../fixtures/releases/0.1.0/program.rs"]
mod program;

use std::env;
use std::process::Command;

use testkit::{Ran, Sandbox, corpus, repository, tool};

#[test]
fn a_program_against_the_first_releases_libraries_compiles_and_runs() {
    program::run(&Sandbox::with_format(1).path("")).unwrap();
}

#[test]
fn the_first_releases_command_lines_run() {
    let sandbox = Sandbox::default();
    sandbox.write("my.txt", corpus(300));
    sandbox.write("sentences.txt", corpus(2));
    std::os::unix::fs::symlink(repository("fixtures"), sandbox.path("fixtures")).unwrap();
    let path = format!("{}:{}", tool("").display(), env::var("PATH").unwrap());
    let mut bash = Command::new("bash");
    bash.arg("-x").arg(repository("fixtures/releases/0.1.0/commands.sh"));
    Ran::from(bash.env("PATH", path).current_dir(sandbox.path("")).output().unwrap()).ok();

    assert_eq!(sandbox.json("work/vocab/vocab_manifest.json")["settings"]["vocab_size"], 300);
    assert_eq!(sandbox.json("train.json")["eval_loss"], sandbox.json("eval.json")["eval_loss"]);
    assert_eq!(sandbox.json("judge/eval_results.json")["tasks"][0]["task"], "relevance");
    assert_eq!(sandbox.json("custom/trainer_state.json")["global_step"], 4);
    assert!(sandbox.path("judge/relevance/model.safetensors").exists());
}
