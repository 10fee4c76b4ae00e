//! `finetune` learns, chooses by the validation file alone, and loses nothing; `predict` agrees.

use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use testkit::faults::Fault;
use testkit::tasks::finetune;
use testkit::{Ran, Sandbox, assert_close, repository};

const LEARNS: &str = "--learning-rate 5e-3 --seeds 1 --max-steps 120 --per-device-train-batch-size 8 --precision f32";
const BRIEF: &str = "--learning-rate 5e-3 --seeds 1 --max-steps 2";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn every_rate_runs_with_every_seed_and_the_best_run_is_what_predict_runs() {
    let sandbox = Sandbox::with_tasks();
    let line = format!(
        "{} --output-dir out --learning-rate 5e-3,1e-7,1e30 --seeds 2 --max-steps 100 \
         --per-device-train-batch-size 8 --precision f32",
        finetune("animals")
    );
    let report =
        sandbox.run(&format!("{line} --json")).exits(0, &["1e30, seed 42 diverged"]).json();
    let scores = Vec::from_iter(report["runs"].as_array().unwrap().iter().map(|run| &run["score"]));
    assert!(scores.len() == 6 && number(scores[0]) < 0.6 && scores[4].is_null(), "{scores:?}");
    let [first, second] = [scores[2], scores[3]].map(number);
    assert_eq!((&report["metric"], &report["learning_rate"]), (&json!("accuracy"), &json!(5e-3)));
    let expected =
        [first.max(second), (first + second) / 2.0, (first - second).abs() / 2_f64.sqrt()];
    assert_close(&["score", "mean", "deviation"].map(|key| number(&report[key])), &expected, 1e-12);
    // Of 22 held-out rows, 5 have the training file's commonest label.
    assert!(
        number(&report["score"]) > 0.9 && number(&report["baseline"]) == 5.0 / 22.0,
        "{report}"
    );
    assert!(sandbox.tree("out").keys().all(|name| !name.contains("checkpoint")));
    sandbox
        .run(&line)
        .exits(0, &["up to date", "frog", "diverged", "macro F1", "majority baseline"]);

    let predict =
        "burn-bert-mlm predict --model-name-or-path out --json --input tasks/animals/dev.csv";
    let predicted = sandbox.run(predict).ok().json();
    let is_right =
        |own: &&Value| own["text"].as_str().unwrap().contains(own["label"].as_str().unwrap());
    let right = predicted.as_array().unwrap().iter().filter(is_right).count();
    assert_eq!(right as f64 / 22.0, number(&report["score"]));
}

#[test]
fn regression_predicts_on_the_labels_own_scale() {
    let sandbox = Sandbox::with_tasks();
    let line = format!("{} {LEARNS} --output-dir out --json", finetune("sizes"));
    let report = sandbox.run(&line).ok().json();
    assert!(report["metric"] == "pearson" && number(&report["score"]) > 0.95, "{report}");
    let texts = ["the owl is in the river .", "the owl is in the forest ."];
    let predicted =
        sandbox.run_with("burn-bert-mlm predict --model-name-or-path out --json", &texts);
    let predicted = predicted.ok().json();
    assert_close(&[0, 1].map(|at| number(&predicted[at]["score"])), &[5000.5, 6000.5], 200.0);
    assert_eq!(predicted[0]["label"], "size");
}

#[test]
fn tagging_scores_every_word_of_a_sentence_that_is_longer_than_the_model() {
    let sandbox = Sandbox::with_tasks();
    let dev = sandbox.read("tasks/entities/dev.conll");
    let words = dev.lines().filter(|line| !line.is_empty()).count();
    sandbox.write("long.conll", dev.replace("\n\n", "\n") + "\u{200b}\tO\n");
    let line =
        format!("{} {LEARNS} --test-file long.conll --output-dir out --json", finetune("entities"));
    let report = sandbox.run(&line).exits(0, &["long.conll:1", "read in parts"]).json();
    assert!(report["metric"] == "f1" && number(&report["score"]) > 0.95, "{report}");
    assert_eq!(report["counts"]["test"]["labels"], words + 1);
    assert_eq!(report["exported"]["test"]["labels"]["PLACE"]["support"], 22);

    let predict = "burn-bert-mlm predict --model-name-or-path out";
    let tagged = sandbox.run(&format!("{predict} --json --input long.conll")).ok().json();
    assert_eq!(tagged[0]["words"].as_array().unwrap().len(), words + 1);
    let printed = sandbox.run_with(predict, &["The  owl is in the river.", ""]).ok().stdout;
    assert_eq!(printed, "The  [owl](ANIMAL) is in [the river](PLACE).\n-\n");
}

#[test]
fn the_test_file_changes_neither_the_choice_nor_the_weights() {
    let sandbox = Sandbox::with_tasks();
    sandbox.write("test.csv", "text,label\nthe owl is a cat,cow\nunheard words,frog\n");
    let [without, with] = [("a", ""), ("b", "--test-file test.csv")].map(|(dir, test)| {
        let flags = "--learning-rate 1e-3,5e-3 --seeds 2 --max-steps 9 --weight-decay 0.1 --json";
        sandbox
            .run(&format!("{} {flags} --output-dir {dir} {test}", finetune("animals")))
            .ok()
            .json()
    });
    assert!(with["test"]["mean"].is_number() && without["test"].is_null());
    assert_eq!(
        (&with["mean"], &with["learning_rate"]),
        (&without["mean"], &without["learning_rate"])
    );
    assert!(sandbox.files("a")["model.safetensors"] == sandbox.files("b")["model.safetensors"]);
}

#[test]
fn a_job_that_is_killed_again_and_again_ends_as_an_unbroken_one() {
    let sandbox = Sandbox::with_tasks();
    let line = |dir: &str| {
        let flags = "--learning-rate 1e-3,5e-3 --seeds 2 --max-steps 40 --save-steps 7 --threads 1";
        format!("{} {flags} --output-dir {dir}", finetune("sizes"))
    };
    let whole = sandbox.run(&format!("{} --json", line("whole"))).ok().json();
    let mut resumed = false;
    for trial in ["rate-1e-3-seed-42", "rate-1e-3-seed-43", "rate-5e-3-seed-43"] {
        let mut job = sandbox.command(&line("killed")).stdout(Stdio::null()).spawn().unwrap();
        let dir = format!("killed/trials/{trial}");
        while sandbox.checkpoints(&dir).is_empty() && job.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        job.kill().unwrap();
        resumed |= Ran::from(job.wait_with_output().unwrap()).stderr.contains("resuming from");
    }
    assert_eq!(sandbox.run(&format!("{} --json", line("killed"))).ok().json(), whole);
    assert!(resumed && sandbox.files("killed") == sandbox.files("whole"));
}

#[test]
fn an_io_error_at_any_operation_is_named_and_the_same_command_mends_it() {
    let start = Sandbox::with_tasks();
    let before = start.tree("");
    let flags = "--learning-rate 5e-3 --seeds 2 --max-steps 2 --threads 1 --output-dir out";
    let line = format!("{} {flags}", finetune("animals"));
    start.run(&line).ok();
    let mut failures = 0;
    for nth in (1..).step_by(3) {
        let sandbox = Sandbox::default();
        let needed = before.iter().filter(|(name, _)| name.starts_with(['e', 't']));
        needed.for_each(|(name, bytes)| sandbox.write(name, bytes));
        let Some(ran) = sandbox.faulty(Fault { nth, ..Fault::default() }, &line) else { break };
        if ran.code != Some(0) {
            ran.fails(&["Input/output error"]);
            failures += 1;
            sandbox.run(&line).ok();
        }
        for name in ["model.safetensors", "finetune.json"] {
            assert!(sandbox.files("out")[name] == start.files("out")[name], "{name}, at {nth}");
        }
    }
    assert!(failures > 30, "{failures}");
}

#[test]
fn another_job_is_refused_and_no_ones_file_is_lost() {
    let sandbox = Sandbox::with_tasks();
    let line = format!("{} {BRIEF} --output-dir out", finetune("animals"));
    sandbox.run(&line).ok();
    let weights = sandbox.files("out")["model.safetensors"].clone();
    sandbox.run(&format!("{line} --warmup-ratio 0.5")).fails(&["warmup-ratio was 0.1 and is 0.5"]);
    sandbox
        .run(&line.replace("animals/dev", "animals/train"))
        .fails(&["validation-file has changed"]);
    sandbox.run(&line.replace("-dir out", "-dir encoder")).fails(&["is in the way"]);
    let from_itself = line.replace("encoder", "out") + " --overwrite-output-dir";
    sandbox.run(&from_itself).fails(&["is an input"]);

    sandbox.write("out/model.safetensors", "mine");
    sandbox.write("out/trials/rate-5e-3-seed-42/notes.txt", "mine too");
    sandbox.run(&line).exits(0, &["run again"]);
    assert!(sandbox.files("out")["model.safetensors"] == weights);
    sandbox.run(&format!("{line} --warmup-ratio 0.5 --overwrite-output-dir")).ok();
    assert_eq!(sandbox.read("out/model.safetensors.changed"), "mine");
    assert_eq!(sandbox.read("out/trials/rate-5e-3-seed-42/notes.txt"), "mine too");
}

#[test]
fn a_head_is_kept_for_the_same_labels_and_replaced_for_others() {
    let sandbox = Sandbox::with_tasks();
    let first = sandbox.run(&format!("{} {LEARNS} --output-dir first --json", finetune("animals")));
    let again = |task: &str| {
        let flags = "--learning-rate 0 --seeds 1 --max-steps 1 --json";
        let line = finetune(task).replace("encoder", "first");
        sandbox.run(&format!("{line} {flags} --output-dir {task}")).ok()
    };
    let same = again("animals");
    assert!(same.stderr.contains("a head for these labels"));
    assert_eq!(same.json()["exported"]["validation"], first.ok().json()["exported"]["validation"]);
    assert!(number(&same.json()["score"]) > number(&same.json()["baseline"]));
    assert!(!again("entities").stderr.contains("a head for these labels"));
    let config = sandbox.json("entities/config.json");
    assert_eq!(config["architectures"], json!(["BertForTokenClassification"]));
    assert!(config["problem_type"].is_null() && config["id2label"]["3"] == "O");
}

/// `fixtures/finetuned/1` is a job that was stopped in its second run, and how it was to end.
#[test]
fn a_stored_job_resumes_with_the_defaults_that_it_started_with() {
    let sandbox = Sandbox::with_format(1);
    sandbox.copy_from(&repository("fixtures/finetuned/1"));
    let report = sandbox.run("burn-bert-mlm finetune --config job.toml --json");
    let report = report.exits(0, &["resuming from"]).json();
    let scores = |report: &Value| {
        Vec::from_iter(report["runs"].as_array().unwrap().iter().map(|run| number(&run["score"])))
    };
    assert_close(&scores(&report), &scores(&sandbox.json("unbroken.json")), 1e-3);

    sandbox.edit_json("job/finetune.json", |job| job["settings"]["max_seq_length"] = 20.into());
    sandbox.run("burn-bert-mlm finetune --config job.toml").exits(0, &["up to date"]);
    sandbox.edit_json("job/finetune.json", |job| job["format_version"] = 99.into());
    sandbox.run("burn-bert-mlm finetune --config job.toml").fails(&["format_version is 99"]);
}

#[test]
fn predict_gives_one_result_for_each_line_and_text_stays_text() {
    let sandbox = Sandbox::with_tasks();
    sandbox.write(
        "odd.csv",
        sandbox.read("tasks/animals/train.csv").replace(",", ",=").replacen("=", "", 1),
    );
    let files = "--train-file odd.csv --validation-file odd.csv";
    sandbox
        .run(&format!(
            "burn-bert-mlm finetune --model-name-or-path encoder {files} {BRIEF} --output-dir out"
        ))
        .ok();
    let long = "the owl ".repeat(30);
    sandbox
        .write("input.txt", format!("\u{feff}=1+1\r\n\r\n\u{1b}[2J, \"so\"\r\n-1.5\r\n{long}\r\n"));
    let predict = "burn-bert-mlm predict --model-name-or-path out --input input.txt";
    let printed = sandbox.run(predict).exits(0, &["1 text(s), from line 5 on", "are cut"]).stdout;
    assert!(printed.lines().count() == 5 && !printed.contains('\u{1b}'), "{printed}");
    let results = sandbox.run(&format!("{predict} --json")).ok().json();
    assert!(
        results[1]["label"].is_null() && results[4]["is_cut"] == true && results[4]["line"] == 5
    );

    sandbox.run(&format!("{predict} --output results/out.csv")).ok();
    let written = sandbox.read("results/out.csv");
    let starts = [
        "line,text,label,score",
        "1,'=1+1,'=",
        "2,,,",
        "3,\"\u{1b}[2J, \"\"so\"\"\",'=",
        "4,-1.5,'=",
    ];
    assert!(written.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{written}");
    let onto_itself =
        "burn-bert-mlm predict --model-name-or-path out --input odd.csv --output ./odd.csv";
    sandbox.run(onto_itself).fails(&["is the input too"]);
    sandbox
        .run("burn-bert-mlm predict --model-name-or-path encoder owl")
        .fails(&["is no classifier"]);
}
