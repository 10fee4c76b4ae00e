//! What was written against a release keeps working, and what it left unfinished goes on. `formats.rs`
//! opens each stored format, and `tools/parity/test_releases.py` compares the lists of flags and keys.

#[path = "../../../../fixtures/releases/0.1.0/program.rs"]
mod program_0_1_0;
#[path = "../../../../fixtures/releases/0.2.0/program.rs"]
mod program_0_2_0;

use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use testkit::{Ran, Sandbox, assert_close, corpus, repository, tool};

/// Runs a release's `commands.sh`, after the changelog's upgrade step.
fn run_commands(version: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write("my.txt", corpus(300));
    sandbox.write("sentences.txt", corpus(2));
    std::os::unix::fs::symlink(repository("fixtures"), sandbox.path("fixtures")).unwrap();
    let path = format!("{}:{}", tool("").display(), env::var("PATH").unwrap());
    let commands = repository(&format!("fixtures/releases/{version}/commands.sh"));
    sandbox.write("commands.sh", fs::read_to_string(commands).unwrap().replace("--init fast", ""));
    let mut bash = Command::new("bash");
    bash.args(["-x", "commands.sh"]);
    bash.env("PATH", path).env("HF_HUB_OFFLINE", "1").current_dir(sandbox.path(""));
    Ran::from(bash.output().unwrap()).ok();
    sandbox
}

/// A copy of what `fixtures/make_stored` wrote with the tools of 0.2.0.
fn stored() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.copy_from(&repository("fixtures/releases/0.2.0/stored"));
    sandbox
}

/// Compares a resumed run's log with that of the run which 0.2.0 took to its end.
#[track_caller]
fn assert_ends_as_unbroken(sandbox: &Sandbox, dir: &str) {
    // The last digits of a sum depend on the instruction set.
    for (name, tolerance) in [("learning_rate", 1e-12), ("loss", 1e-3), ("grad_norm", 1e-3)] {
        let expected = sandbox.column(&format!("unbroken/{dir}"), name);
        assert!(expected.len() >= 10);
        assert_close(&sandbox.column(dir, name), &expected, tolerance);
    }
}

#[test]
fn programs_against_the_releases_libraries_compile_and_run() {
    program_0_1_0::run(&Sandbox::with_format(1).path("")).unwrap();
    program_0_2_0::run(&stored().path("")).unwrap();
}

#[test]
fn the_first_releases_command_lines_run() {
    let sandbox = run_commands("0.1.0");
    assert_eq!(sandbox.json("work/vocab/vocab_manifest.json")["settings"]["vocab_size"], 300);
    assert_eq!(sandbox.json("train.json")["eval_loss"], sandbox.json("eval.json")["eval_loss"]);
    assert_eq!(sandbox.json("judge/eval_results.json")["tasks"][0]["task"], "relevance");
    assert_eq!(sandbox.json("custom/trainer_state.json")["global_step"], 4);
    assert!(sandbox.path("judge/relevance/model.safetensors").exists());
}

#[test]
fn the_second_releases_command_lines_run() {
    let sandbox = run_commands("0.2.0");
    assert_eq!(sandbox.json("adapted/model/config.json")["model_type"], "modernbert");
    assert!(sandbox.read("extended/vocab.txt").lines().any(|token| token == "hummingbird"));
    assert_eq!(sandbox.json("finetune.json")["runs"].as_array().unwrap().len(), 9);
    assert_eq!(sandbox.read("answers.csv").lines().count(), 13);
    assert_eq!(sandbox.json("work/compare/compare.json")["models"].as_array().unwrap().len(), 2);
    assert_eq!(sandbox.json("custom/trainer_state.json")["global_step"], 4);
}

#[test]
fn the_second_releases_text_and_model_are_up_to_date_and_give_its_figures() {
    let sandbox = stored();
    sandbox.run("vocab-check vocab model --strict").ok();
    sandbox.run("hdf5-loader verify shards").ok();
    for line in [
        "corpus-clean text.txt --output-dir clean",
        "corpus-split clean --output-dir split --validation-fraction 0.25",
        "vocab-train split/train.txt --output-dir vocab --vocab-size 150",
        "shard-writer split/validation.txt --tokenizer vocab --output-dir shards --max-seq-length 24",
        "burn-bert-mlm train --config finishing.toml --output-dir model --max-steps 6",
    ] {
        sandbox.run(line).exits(0, &["up to date"]);
    }
    let line = "burn-bert-mlm eval --model-name-or-path model --eval-data shards --json";
    let loss = |report: Value| [report["eval_loss"].as_f64().unwrap()];
    let recorded = sandbox.json("model/eval_results.json");
    assert_close(&loss(sandbox.run(line).ok().json()), &loss(recorded), 1e-4);
}

/// The runs were in f32, which they must keep although a new run would get bf16.
#[test]
fn the_second_releases_unfinished_runs_end_where_they_would_have() {
    let sandbox = stored();
    for run in ["modern", "continued", "finishing"] {
        let line = format!("burn-bert-mlm train --config {run}.toml --output-dir {run}");
        sandbox.run_with_fast_bf16(true, &line).exits(0, &["resuming from", "in f32"]);
        assert_ends_as_unbroken(&sandbox, run);
        let [last, expected] = [run, &format!("unbroken/{run}")]
            .map(|dir| [sandbox.column(dir, "eval_loss").pop().unwrap()]);
        assert_close(&last, &expected, 1e-3);
    }
}

#[test]
fn the_second_releases_unfinished_finetuning_ends_where_it_would_have() {
    let sandbox = stored();
    let line = "burn-bert-mlm finetune --config job.toml --output-dir job";
    sandbox.run_with_fast_bf16(true, line).exits(0, &["resuming from"]);
    for seed in 42..=44 {
        assert_ends_as_unbroken(&sandbox, &format!("job/trials/rate-1e-2-seed-{seed}"));
    }
    let [job, unbroken] =
        ["job", "unbroken/job"].map(|dir| sandbox.json(&format!("{dir}/finetune.json")));
    assert_eq!(job["precision"], "f32");
    let scores = |job: &Value| {
        Vec::from_iter(
            job["runs"].as_array().unwrap().iter().map(|run| run["score"].as_f64().unwrap()),
        )
    };
    assert_eq!(scores(&job), scores(&unbroken));
}
