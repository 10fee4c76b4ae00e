//! Our tools do not replace what a running job reads. If another program does, the job saves and
//! stops, and no record describes other bytes than were used.

use testkit::faults::Fault;
use testkit::tasks::finetune;
use testkit::{Ran, Sandbox};

const TRAIN: &str = "burn-bert-mlm train --hidden-size 16 --num-hidden-layers 1 --threads 1 \
    --per-device-train-batch-size 2 --logging-steps 1";
const WRITE: &str = "shard-writer text.txt --tokenizer vocab --max-seq-length 24";

/// Runs `line`, and pauses it for `script` when it first renames a file whose path holds `path`.
fn during(sandbox: &Sandbox, line: &str, path: &str, script: &str) -> Ran {
    sandbox.faulty(Fault { operation: "rename", path, script, ..Fault::default() }, line).unwrap()
}

/// A script that runs one of our commands, and adds what that prints to `others.txt`.
fn script_of(line: &str) -> String {
    let (tool, arguments) = line.split_once(' ').unwrap();
    format!("'{}' {arguments} >> others.txt 2>&1; true", testkit::tool(tool).display())
}

#[test]
fn the_shards_of_a_running_job_are_replaced_neither_by_the_writer_nor_by_prep() {
    let sandbox = Sandbox::with_shards(12, "--max-seq-length 24");
    sandbox.copy("shards", "work/shards/train");
    let before = sandbox.tree("work");
    let write = format!("{WRITE} --output-dir work/shards/train --seed 2");
    let others = [&write, "bertsmith corpus=text.txt prep"].map(script_of);
    let line = format!("{TRAIN} --train-data work/shards/train --max-steps 3 --output-dir out");
    during(&sandbox, &line, "metrics.csv", &others.join("; ")).ok();
    let printed = sandbox.read("others.txt");
    assert_eq!(printed.matches("a running job reads this folder").count(), 2, "{printed}");
    assert!(sandbox.tree("work") == before);
    sandbox.run(&write).ok();
}

#[test]
fn shards_that_another_program_overwrites_stop_the_run_with_its_steps_saved() {
    let sandbox = Sandbox::with_shards(12, "--max-seq-length 24");
    sandbox.run(&format!("{WRITE} --output-dir other --seed 2")).ok();
    let original = sandbox.files("shards")["shard-00000.h5"].clone();
    for ranks in [1, 2] {
        let line = |dir: &str| {
            format!(
                "{TRAIN} --train-data shards --masking stored --max-steps 40 --ranks {ranks} \
                 --output-dir {dir}-{ranks}"
            )
        };
        sandbox.run(&line("unbroken")).ok();
        let script = "cp other/shard-00000.h5 shards/";
        during(&sandbox, &line("out"), "loss.svg", script).fails(&["has changed", "is saved"]);
        assert_eq!(sandbox.checkpoints(&format!("out-{ranks}")).len(), 1);
        sandbox.write("shards/shard-00000.h5", &original);
        sandbox.run(&line("out")).exits(0, &["resuming"]);
        let [out, unbroken] =
            ["out", "unbroken"].map(|dir| sandbox.files(&format!("{dir}-{ranks}")));
        for name in ["model.safetensors", "trainer_state.json", "metrics.csv"] {
            assert!(out[name] == unbroken[name], "{name}, on {ranks} rank(s)");
        }
    }
}

#[test]
fn every_run_of_a_job_starts_from_the_model_that_its_manifest_names() {
    let sandbox = Sandbox::with_tasks();
    let retrain = "burn-bert-mlm train --train-data shards --hidden-size 32 --num-hidden-layers 1 \
                   --max-steps 1 --seed 9 --overwrite-output-dir --output-dir";
    sandbox.run(&format!("{retrain} other")).ok();
    let original = sandbox.files("encoder")["model.safetensors"].clone();
    let line = |dir: &str| {
        let flags = "--learning-rate 5e-3 --seeds 2 --max-steps 2 --threads 1";
        format!("{} {flags} --output-dir {dir}", finetune("animals"))
    };
    let retrain = script_of(&format!("{retrain} encoder"));
    during(&sandbox, &line("unbroken"), "loss.svg", &retrain).ok();
    assert!(sandbox.read("others.txt").contains("a running job reads this folder"));

    during(&sandbox, &line("out"), "loss.svg", "cp other/model.safetensors encoder/")
        .fails(&["seed 42: ", "encoder: has changed since this job started"]);
    assert_eq!(sandbox.json("out/progress.json")["runs"].as_array().unwrap().len(), 1);
    sandbox.write("encoder/model.safetensors", original);
    sandbox.run(&line("out")).exits(0, &["of which 1 have ended"]);
    assert!(sandbox.files("out") == sandbox.files("unbroken"));
}

#[test]
fn a_checkpoint_that_a_job_reads_is_not_rotated_away() {
    let sandbox = Sandbox::with_tasks();
    let train = format!("{TRAIN} --train-data shards --output-dir live --save-total-limit 1");
    sandbox.run(&format!("{train} --max-steps 2")).ok();
    let line = format!(
        "{} --learning-rate 5e-3 --seeds 2 --max-steps 2 --output-dir out",
        finetune("animals").replace("encoder", "live/checkpoint-2")
    );
    during(&sandbox, &line, "loss.svg", &script_of(&format!("{train} --max-steps 3"))).ok();
    assert_eq!(sandbox.checkpoints("live"), [2, 3]);
    sandbox.run(&format!("{train} --max-steps 4")).ok();
    assert_eq!(sandbox.checkpoints("live"), [4]);
}
