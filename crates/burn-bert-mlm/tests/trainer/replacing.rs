//! A result replaces only our own unchanged files, after its inputs have loaded, and with their
//! permissions.

use testkit::Sandbox;
use testkit::tasks::finetune;

const BRIEF: &str = "--learning-rate 5e-3 --seeds 1 --max-steps 2 --threads 1";
const TRAIN: &str = "burn-bert-mlm train --train-data shards --hidden-size 16 \
    --num-hidden-layers 1 --threads 1 --per-device-train-batch-size 2 --output-dir out";

/// With a classifier in `out`, and the command that made it.
fn finetuned() -> (Sandbox, String) {
    let sandbox = Sandbox::with_tasks();
    let line = format!("{} {BRIEF} --output-dir out", finetune("animals"));
    sandbox.run(&line).ok();
    (sandbox, line)
}

#[test]
fn predict_replaces_only_its_own_unchanged_results() {
    let (sandbox, _) = finetuned();
    let predict = |text: &str, output: &str| {
        let line = format!("burn-bert-mlm predict --model-name-or-path out --output {output}");
        sandbox.run_with(&line, &[text])
    };
    for (name, text) in [
        ("gold.csv", "line,text,checked_by\n1,an owl,Ada\n"),
        ("wider.tsv", "line\ttext\tlabel\tscore\tnote\n1\tan owl\towl\t0.5\tsure\n"),
        ("poem.jsonl", "{\"line\":\"An owl sat still\",\"poet\":\"Ada\"}\n"),
    ] {
        sandbox.write(name, text);
        predict("the cat", name).fails(&["is in the way"]);
        assert_eq!(sandbox.read(name), text);
    }
    for name in ["results.csv", "results.tsv", "results.jsonl"] {
        let kept = format!("{name}.changed");
        predict("the owl", name).ok();
        sandbox.set_mode(name, 0o600);
        predict("the cow", name).ok();
        assert!(sandbox.read(name).contains("the cow") && !sandbox.path(&kept).exists());

        let corrected = sandbox.read(name).replace("the cow", "the calf");
        sandbox.write(name, &corrected);
        predict("the frog", name).exits(0, &[&format!("kept as {kept}")]);
        assert_eq!(sandbox.read(&kept), corrected);
        assert!(sandbox.read(name).contains("the frog"));
        assert_eq!(sandbox.mode(name), 0o600);
    }
    let lookalike = "line,text,label,score\n1,an owl,owl,1\n";
    sandbox.write("lookalike.csv", lookalike);
    predict("the cat", "lookalike.csv").ok();
    assert_eq!(sandbox.read("lookalike.csv.changed"), lookalike);
}

#[test]
fn overwriting_deletes_nothing_until_the_new_model_has_loaded() {
    let (sandbox, line) = finetuned();
    sandbox.copy("encoder", "cut");
    sandbox.edit("cut/model.safetensors", |bytes| bytes.truncate(bytes.len() / 2));
    let from_cut = line.replace("encoder", "cut");
    let continued = "burn-bert-mlm train --train-data shards --model-name-or-path cut --output-dir \
                     encoder --max-steps 1";
    let before = sandbox.tree("");
    for line in [&from_cut, continued, &format!("{continued} --ranks 2")] {
        sandbox.run(&format!("{line} --overwrite-output-dir")).fails(&["cut/model.safetensors"]);
        assert!(sandbox.tree("") == before, "{line}");
    }
    // A job that could not start does not hold a new folder against the repaired one.
    sandbox.run(&from_cut.replace("-dir out", "-dir new")).fails(&["cut/model.safetensors"]);
    sandbox.run(&line.replace("-dir out", "-dir new")).ok();
}

#[test]
fn edited_logs_and_checkpoints_outlive_resuming_rotation_and_overwriting() {
    let sandbox = Sandbox::with_shards(12, "--max-seq-length 24");
    let train = |flags: &str| sandbox.run(&format!("{TRAIN} --save-steps 2 {flags}")).ok();
    train("--max-steps 4");
    let edited = ["metrics.csv", "loss.svg", "checkpoint-2/config.json"];
    edited.iter().for_each(|name| sandbox.write(&format!("out/{name}"), name));
    train("--max-steps 6 --save-total-limit 1");
    for name in edited {
        assert_eq!(sandbox.read(&format!("out/{name}.changed")), name);
    }
    assert!(!sandbox.path("out/checkpoint-2/model.safetensors").exists());

    sandbox.write("out/checkpoint-6/model.safetensors", "pruned");
    train("--max-steps 1 --overwrite-output-dir");
    assert_eq!(sandbox.read("out/checkpoint-6/model.safetensors.changed"), "pruned");
    assert_eq!(sandbox.tree("out").keys().filter(|name| name.contains(".changed")).count(), 4);
}

#[test]
fn an_edited_comparison_and_an_edited_log_of_a_finetuning_run_are_kept() {
    let (sandbox, line) = finetuned();
    let log = "out/trials/rate-5e-3-seed-42/metrics.csv";
    sandbox.write(log, "mine");
    sandbox.run(&format!("{line} --overwrite-output-dir")).ok();
    assert_eq!(sandbox.read(&format!("{log}.changed")), "mine");

    sandbox.write("one.txt", "the owl is in the river .\n");
    let compare = "burn-bert-mlm compare encoder --text one.txt --output-dir compared";
    sandbox.run(compare).ok();
    sandbox.write("compared/compare.svg", "<svg/>");
    sandbox.run(compare).ok();
    assert_eq!(sandbox.read("compared/compare.svg.changed"), "<svg/>");
    assert!(!sandbox.path("compared/compare.json.changed").exists());
}

#[test]
fn a_model_that_is_written_again_keeps_its_permissions() {
    let (sandbox, finetune) = finetuned();
    let train = TRAIN.replace("-dir out", "-dir model");
    sandbox.run(&format!("{train} --max-steps 2")).ok();
    for (dir, line) in [
        ("out", format!("{finetune} --overwrite-output-dir")),
        ("model", format!("{train} --max-steps 3")),
        ("model", format!("{train} --max-steps 1 --overwrite-output-dir")),
    ] {
        let names = Vec::from_iter(sandbox.files(dir).into_keys().map(|n| format!("{dir}/{n}")));
        names.iter().for_each(|name| sandbox.set_mode(name, 0o640));
        sandbox.run(&line).ok();
        for name in &names {
            assert_eq!(sandbox.mode(name), 0o640, "{name}, after {line}");
        }
    }
}
