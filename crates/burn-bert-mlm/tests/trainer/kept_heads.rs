//! A trained head is kept where it fits, and otherwise the run says that it is replaced.

use serde_json::{Value, json};
use testkit::tasks::finetune;
use testkit::{Ran, Sandbox, assert_close};

const LEARNS: &str = "--learning-rate 5e-3 --seeds 2 --max-steps 200 --per-device-train-batch-size 8 --precision f32";
const STANDS_STILL: &str =
    "--learning-rate 0 --seeds 1 --max-steps 1 --precision f32 --overwrite-output-dir --json";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// With a model for `task` in `first`, and its report.
fn finetuned(task: &str) -> (Sandbox, Value) {
    let sandbox = Sandbox::with_tasks();
    let line = format!("{} {LEARNS} --output-dir first --json", finetune(task));
    let report = sandbox.run(&line).ok().json();
    assert!(number(&report["score"]) > 0.9, "{report}");
    (sandbox, report)
}

/// Finetunes `first`, without changing it, on the rows of `task` with the labels that `relabel` gives.
fn again(sandbox: &Sandbox, task: &str, relabel: impl Fn(&str) -> Option<String>) -> Ran {
    for side in ["train", "dev"] {
        let table = sandbox.read(&format!("tasks/{task}/{side}.csv"));
        let rows = table.lines().skip(1).filter_map(|row| {
            let (text, label) = row.split_once(',').unwrap();
            Some(format!("{text},{}\n", relabel(label)?))
        });
        let table = format!("text,label\n{}", String::from_iter(rows));
        sandbox.write(&format!("tasks/other/{side}.csv"), table);
    }
    let line = finetune("other").replace("encoder", "first");
    sandbox.run(&format!("{line} {STANDS_STILL} --output-dir out"))
}

#[test]
fn finetune_keeps_a_head_for_labels_in_another_case_order_or_number() {
    let (sandbox, first) = finetuned("animals");
    let labels = || sandbox.json("out/config.json")["id2label"].clone();
    // In capitals, "Owl" sorts before "cat".
    let capital = |label: &str| Some(label.replace("owl", "Owl"));
    let ran = again(&sandbox, "animals", capital).exits(0, &["its \"owl\" is \"Owl\""]);
    assert_eq!(ran.json()["score"], first["score"]);
    assert_eq!(labels(), json!({ "0": "cat", "1": "cow", "2": "frog", "3": "Owl" }));

    let id = |label: &str| ["cat", "cow", "frog", "owl"].iter().position(|known| *known == label);
    let ran = again(&sandbox, "animals", |label| Some(id(label)?.to_string())).ok();
    assert_eq!(ran.json()["score"], first["score"]);

    let without_cows = |label: &str| (label != "cow").then(|| label.into());
    let ran = again(&sandbox, "animals", without_cows).exits(0, &["loses 1 label"]);
    assert!(number(&ran.json()["score"]) > 0.9 && labels()["1"] == "frog");

    let ran = again(&sandbox, "animals", |label| Some(label.replace("cow", "bull")))
        .exits(0, &["warning: first: its head for 4 labels", "a new head"]);
    assert!(number(&ran.json()["score"]) < 0.9);
}

#[test]
fn a_job_that_began_with_a_new_head_goes_on_with_one() {
    let (sandbox, _) = finetuned("animals");
    again(&sandbox, "animals", |label| Some(label.to_uppercase())).ok();
    // As an earlier release would have left it, before its run had ended.
    let mut journal = sandbox.json("out/finetune.json");
    journal["settings"].as_object_mut().unwrap().remove("adapts_head").unwrap();
    (journal["runs"], journal["best"], journal["outputs"]) = (json!([]), json!(null), json!({}));
    sandbox.write("stopped/progress.json", journal.to_string());
    let line = finetune("other").replace("encoder", "first");
    let flags = STANDS_STILL.replace("--overwrite-output-dir", "--output-dir stopped");
    let ran = sandbox.run(&format!("{line} {flags}")).exits(0, &["a new head"]);
    assert!(number(&ran.json()["score"]) < 0.9);
}

#[test]
fn finetune_keeps_a_regressor_under_another_name_and_on_another_scale() {
    let (sandbox, first) = finetuned("sizes");
    let smaller = |label: &str| Some(format!("{}", label.parse::<f64>().unwrap() / -2000.0));
    let report = again(&sandbox, "sizes", smaller).exits(0, &["the labels' scale"]).json();
    assert_close(&[number(&report["score"])], &[number(&first["score"])], 1e-3);
    // The labels are -2.5 and -3, so that answering with their mean has an error of about 0.05.
    assert!(number(&report["exported"]["validation"]["mean_squared_error"]) < 0.01, "{report}");

    let unrelated = |label: &str| Some(if label == "owl" { "0.5" } else { "1.5" }.into());
    again(&sandbox, "animals", unrelated).exits(0, &["hardly follow the labels"]);
}

#[test]
fn a_cross_encoder_keeps_its_head_in_train_and_in_finetune() {
    let sandbox = Sandbox::with_shards(50, "--max-seq-length 24");
    sandbox.add_pairs("ranking", "ranking", 16);
    sandbox.add_pairs("relevance", "relevance", 16);
    let train = |data: &str, flags: &str| {
        let data = format!("--train-data {data} --eval-data {data} --precision f32");
        sandbox.run(&format!("burn-bert-mlm train {data} {flags} --json"))
    };
    let learns = "--hidden-size 32 --learning-rate 3e-3 --max-steps 60";
    let [relevance, ranking] = ["relevance", "ranking"].map(|task| {
        let first = train(task, &format!("{learns} --output-dir {task}-model")).ok().json();
        let flags = format!("--model-name-or-path {task}-model/{task} --output-dir {task}-again");
        let ran = train(task, &format!("{flags} --max-steps 1")).exits(0, &["the model's own"]);
        assert_eq!(ran.json()["before"]["tasks"], first["tasks"]);
        train(task, &format!("{flags} --max-steps 2")).exits(0, &["resuming"]);
        (first, format!("--model-name-or-path {task}-model/{task} --max-steps 1"))
    });
    assert!(number(&relevance.0["eval_accuracy"]) > 0.9, "{}", relevance.0);
    train("relevance", &format!("{} --output-dir a", ranking.1))
        .exits(0, &["its head for regression", "the relevance head is new"]);
    train("ranking", &format!("{} --output-dir b", relevance.1)).exits(0, &["scores are logits"]);
    train("shards", &format!("{} --output-dir c", relevance.1))
        .exits(0, &["its head for one score is not trained"]);

    let files = "--train-file pairs.tsv --validation-file pairs.tsv --text-column 0,1";
    let finetune = |model: &str| {
        let flags = format!("{files} --label-column 2 {STANDS_STILL} --output-dir out");
        sandbox.run(&format!("burn-bert-mlm finetune --model-name-or-path {model} {flags}"))
    };
    let ran = finetune("relevance-model/relevance").exits(0, &["its score is that of \"1\""]);
    assert!(number(&ran.json()["score"]) > 0.9);
    finetune("relevance-model").exits(0, &["give its subfolder relevance"]);
}
