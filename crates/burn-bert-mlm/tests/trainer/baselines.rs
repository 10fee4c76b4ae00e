//! The linear baseline, the rows that are held out, and what a run chooses by them.

use serde_json::Value;
use testkit::Sandbox;
use testkit::faults::Fault;
use testkit::tasks::finetune;

use crate::labelled_files::rows;

const ALONE: &str =
    "burn-bert-mlm finetune --model-name-or-path encoder --seeds 1 --precision f32 --json";

#[test]
fn every_task_has_a_linear_baseline_and_a_model_that_loses_to_it_is_told_so() {
    let sandbox = Sandbox::with_tasks();
    for task in ["animals", "sizes", "entities"] {
        let line = format!(
            "{} --seeds 1 --learning-rate 1e-9 --max-steps 1 --output-dir {task} --json",
            finetune(task)
        );
        let report = sandbox.run(&line).ok().json();
        assert!(report["linear_baseline"].as_f64() > Some(0.99), "{task}: {report}");
    }
    let line = format!(
        "{} --seeds 1 --learning-rate 5e-3 --max-steps 12 --precision f32 --output-dir out",
        finetune("entities")
    );
    sandbox.run(&line).exits(
        0,
        &["the linear baseline has 100.0", "does not beat a linear model", "Try a larger model"],
    );
    assert!(sandbox.read("out/README.md").contains("| 100.0 |"));

    sandbox.write("tasks/animals/task.toml", "learning-rate = 1e-9\nmax-steps = 1\n");
    let compare = "burn-bert-mlm compare encoder --tasks tasks/animals --seeds 1";
    let printed =
        sandbox.run(compare).exits(0, &["no model beats the linear baseline on animals"]).stdout;
    assert!(
        printed.lines().any(|line| line.starts_with("linear baseline") && line.ends_with("100.0"))
    );
}

#[test]
fn the_baseline_learns_nothing_from_the_held_out_rows() {
    let sandbox = Sandbox::with_tasks();
    let table = |shift: usize| {
        rows("text,label\n", |at, _| format!("w{at}x,{}", ["a", "b"][(at + shift) % 2]))
    };
    sandbox.write("train.csv", table(0));
    sandbox.write("flipped.csv", table(1));
    let files = "--train-file train.csv --validation-file flipped.csv --test-file train.csv";
    let report = sandbox
        .run(&format!("{ALONE} {files} --learning-rate 1e-3 --max-steps 1 --output-dir out"))
        .ok()
        .json();
    assert!(
        report["linear_baseline"] == 0.0 && report["test"]["linear_baseline"] == 1.0,
        "{report}"
    );
}

#[test]
fn without_a_validation_file_each_label_is_held_out_in_its_share() {
    let sandbox = Sandbox::with_tasks();
    let label = |at: usize| match at {
        0 => "lone",
        1..=10 => "rare",
        _ => "common",
    };
    let lines = Vec::from_iter((0..101).map(|at| format!("the owl {at},{}\n", label(at))));
    let held_out = |name: &str, lines: Vec<&String>| -> Value {
        sandbox
            .write(name, format!("text,label\n{}", String::from_iter(lines.into_iter().cloned())));
        let line = format!(
            "{ALONE} --train-file {name} --learning-rate 1e-3 --max-steps 1 --output-dir out-{name}"
        );
        sandbox.run(&line).exits(0, &["held out of the training file"]).json()
    };
    let support = |report: &Value| {
        ["common", "rare", "lone"].map(|label| {
            report["exported"]["validation"]["labels"][label]["support"].as_u64().unwrap_or(0)
        })
    };
    assert_eq!(support(&held_out("once.csv", lines.iter().collect())), [18, 2, 0]);
    let twice = held_out("twice.csv", lines.iter().chain(lines.iter().rev()).collect());
    assert!(
        support(&twice) == [36, 4, 0] && twice["counts"]["validation"]["also_in_training"] == 0
    );

    sandbox.write("few.csv", "text,label\na,x\nb,y\n");
    sandbox
        .run(&format!("{ALONE} --train-file few.csv --output-dir few"))
        .fails(&["too few rows", "--validation-file"]);
}

/// The held-out labels are the wrong ones, so a model is best before it has learnt anything.
#[test]
fn on_few_rows_the_best_epoch_is_exported_also_after_an_interruption() {
    let sandbox = Sandbox::with_tasks();
    let table = |names: [&'static str; 2]| {
        rows("text,label\n", move |_, fact| {
            format!("{},{}", fact.text, names[usize::from(fact.animal.starts_with('c'))])
        })
    };
    sandbox.write("train.csv", table(["a", "b"]));
    sandbox.write("wrong.csv", table(["b", "a"]));
    let line = |dir: &str| {
        format!(
            "{ALONE} --train-file train.csv --validation-file wrong.csv --learning-rate 1e-3 --save-steps 70 --output-dir {dir}"
        )
    };
    let report = sandbox.run(&line("out")).ok().json();
    let last = sandbox.run(&format!("{} --num-train-epochs 50", line("last"))).ok().json();
    assert!(last["exported"]["step"].is_null() && last["score"] == 0.0, "{last}");
    assert!(
        report["exported"]["step"].as_u64() < Some(70) && report["score"].as_f64() > Some(0.1),
        "{report}"
    );

    let predicted = sandbox
        .run("burn-bert-mlm predict --model-name-or-path out --input wrong.csv --json")
        .ok()
        .json();
    let right =
        predicted.as_array().unwrap().iter().filter(|row| row["label"] == row["columns"]["label"]);
    assert_eq!(right.count() as f64 / 86.0, report["score"]);

    let fault = Fault { operation: "rename", path: "checkpoint-140", ..Fault::default() };
    sandbox.faulty(fault, &line("broken")).unwrap().fails(&[]);
    sandbox.run(&line("broken")).exits(0, &["resuming from"]);
    assert!(sandbox.files("broken") == sandbox.files("out"));
    assert!(sandbox.tree("broken").keys().all(|name| !name.contains("checkpoint")));
}

#[test]
fn rare_labels_are_predicted_after_a_short_run() {
    let sandbox = Sandbox::with_tasks();
    let is_rare = |fact: &testkit::tasks::Fact| fact.animal == "owl" && fact.place == "river";
    sandbox.write(
        "one.csv",
        rows("text,label\n", |_, fact| format!("{},{}", fact.text, is_rare(fact))),
    );
    let several = rows("text,labels\n", |_, fact| {
        format!("{},{}|{}-{}", fact.text, fact.place, fact.animal, fact.place)
    });
    sandbox.write("several.csv", several);
    for (file, flags) in [("one.csv", ""), ("several.csv", "--task multi-label")] {
        let macro_f1 = |more: &str| {
            let files = format!("--train-file {file} --validation-file {file} {flags}");
            let line = format!(
                "{ALONE} {files} --learning-rate 3e-3 --max-steps 40 --output-dir out --overwrite-output-dir {more}"
            );
            sandbox.run(&line).ok().json()["exported"]["validation"]["macro_f1"].as_f64().unwrap()
        };
        let (plain, balanced) = (macro_f1("--no-balancing"), macro_f1(""));
        assert!(balanced > plain + 0.1, "{file}: {balanced} against {plain}");
    }
}

#[test]
fn a_model_with_rope_reads_rows_longer_than_it_was_pretrained_on() {
    let sandbox = Sandbox::with_tasks();
    let model = "--model-type modernbert --hidden-size 16 --num-hidden-layers 1 --max-steps 1";
    sandbox
        .run(&format!("burn-bert-mlm train --train-data shards --output-dir modern {model}"))
        .ok();
    sandbox.write(
        "t.csv",
        rows("text,label\n", |_, fact| format!("{}{1},{1}", "the ".repeat(40), fact.animal)),
    );
    let line = ALONE.replace("encoder", "modern")
        + " --train-file t.csv --validation-file t.csv --learning-rate 1e-3 --max-steps 1 --output-dir out";
    assert_eq!(sandbox.run(&line).ok().json()["counts"]["train"]["too_long"], 0);
    assert!(
        sandbox.json("modern/config.json")["max_position_embeddings"] == 24
            && sandbox.json("out/config.json")["max_position_embeddings"] == 43
    );
    let results = sandbox
        .run("burn-bert-mlm predict --model-name-or-path out --input t.csv --json")
        .ok()
        .json();
    assert!(results[0]["is_cut"] == false && results[0]["score"] != results[1]["score"]);
}
