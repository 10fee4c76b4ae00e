//! Learning from a teacher: its states in `train`, and its labels in `finetune`.

use testkit::faults::{Fault, NO_SPACE};
use testkit::tasks::{facts, finetune};
use testkit::tokenizers::byte_level;
use testkit::{Sandbox, assert_close, corpus};

const TRAIN: &str =
    "burn-bert-mlm train --device cpu --per-device-train-batch-size 8 --logging-steps 1";
const STUDENT: &str = "--teacher teacher --hidden-size 16 --train-data shards";
const LOSS: &str = "train_1_teacher_loss";

/// With `shards` of some 100 rows, and a `teacher` of three layers that has been trained on them.
fn with_teacher() -> Sandbox {
    let sandbox = Sandbox::with_shards(100, "--max-seq-length 24");
    let shape = "--hidden-size 32 --num-hidden-layers 3 --max-steps 60";
    sandbox.run(&format!("{TRAIN} --train-data shards {shape} --output-dir teacher")).ok();
    sandbox
}

#[track_caller]
fn assert_learns(sandbox: &Sandbox, dir: &str) {
    let losses = sandbox.column(dir, LOSS);
    assert!(losses[losses.len() - 1] < 0.7 * losses[0], "{losses:?}");
}

fn weights(sandbox: &Sandbox, dir: &str) -> Vec<u8> {
    sandbox.files(dir).remove("model.safetensors").unwrap()
}

#[test]
fn a_student_of_either_family_learns_and_is_exported_without_its_projection() {
    let sandbox = with_teacher();
    sandbox.write("teacher/README.md", "---\nlanguage: en\nlicense: \"cc-by-4.0\"\n---\n");
    for family in ["bert", "modernbert"] {
        let run = "--max-steps 150 --learning-rate 1.3e-3";
        let flags = format!("--model-type {family} --output-dir {family} {run}");
        sandbox.run(&format!("{TRAIN} {STUDENT} {flags}")).exits(0, &["teacher's layer 3"]);
        assert_learns(&sandbox, family);
        let names = Vec::from_iter(sandbox.files(family).into_keys());
        assert!(names.iter().all(|name| !name.contains("heads") && !name.contains("teacher")));
        assert!(sandbox.read(&format!("{family}/README.md")).contains("licence is `cc-by-4.0`"));
        sandbox.run(&format!("burn-bert-mlm fill-mask --model-name-or-path {family} [MASK]")).ok();
    }
}

#[test]
fn a_run_is_the_same_when_it_is_resumed_and_when_the_disk_cannot_keep_the_states() {
    let sandbox = with_teacher();
    let line = |dir: &str, steps| {
        format!(
            "{TRAIN} {STUDENT} --lr-scheduler-type constant --output-dir {dir} --max-steps {steps}"
        )
    };
    sandbox.run(&line("whole", 50)).exits(0, &["kept in up to"]);
    assert!(!sandbox.run(&line("resumed", 5)).ok().stderr.contains("kept in"));
    sandbox.run(&line("resumed", 50)).ok();
    let fault =
        Fault { operation: "write", path: ".teacher-states", errno: NO_SPACE, ..Fault::default() };
    sandbox.faulty(fault, &line("full", 50)).unwrap().exits(0, &["cannot be kept"]);
    for dir in ["resumed", "full"] {
        assert!(weights(&sandbox, dir) == weights(&sandbox, "whole"), "{dir}");
    }
    let without = format!("{TRAIN} --train-data shards --output-dir whole --max-steps 60");
    sandbox.run(&without).fails(&["teacher"]);
    sandbox
        .run(&format!("{} --teacher-layer 2", line("whole", 60)))
        .fails(&["teacher-layer was 3"]);
}

#[test]
fn ranks_follow_one_rank() {
    let sandbox = with_teacher();
    let [alone, together] = [(1, 8), (2, 4)].map(|(ranks, rows)| {
        let flags =
            format!("--ranks {ranks} --per-device-train-batch-size {rows} --output-dir {ranks}");
        let line =
            format!("burn-bert-mlm train {STUDENT} {flags} --max-steps 30 --logging-steps 1");
        sandbox.run(&format!("{line} --device cpu --precision f32")).ok();
        sandbox.column(&ranks.to_string(), LOSS)
    });
    assert_close(&together, &alone, 1e-4);
}

#[test]
fn a_student_may_have_a_trimmed_vocabulary_or_one_of_another_kind_and_the_teachers_layers() {
    let sandbox = with_teacher();
    sandbox.write("few.txt", corpus(30));
    sandbox.run("vocab-train few.txt --trim teacher --output-dir trimmed").ok();
    sandbox.write("bytes/tokenizer.json", byte_level().to_string());
    for vocabulary in ["trimmed", "bytes"] {
        let flags = format!("--tokenizer {vocabulary} --output-dir shards --max-seq-length 24");
        sandbox.run(&format!("shard-writer few.txt {flags}")).ok();
        for (name, start) in [("new", "--hidden-size 16"), ("kept", "--keep-layers 1")] {
            let dir = format!("{vocabulary}-{name}");
            let flags = format!("{start} --output-dir {dir} --max-steps 200");
            sandbox.run(&format!("{TRAIN} --train-data shards --teacher teacher {flags}")).ok();
            assert_learns(&sandbox, &dir);
        }
        let config = sandbox.json(&format!("{vocabulary}-kept/config.json"));
        assert_eq!([&config["num_hidden_layers"], &config["hidden_size"]], [1, 32]);
    }
    let line = format!("{TRAIN} --train-data shards --output-dir out");
    sandbox.run(&format!("{line} --teacher teacher --keep-layers 4")).fails(&["has 3 layers"]);
    sandbox.run(&format!("{line} --teacher teacher --teacher-layer 4")).fails(&["has 3 layers"]);
    sandbox.run(&format!("{line} --keep-layers 1")).fails(&["needs --teacher"]);
}

#[test]
fn a_teacher_that_cannot_read_the_text_is_reported_before_training() {
    let sandbox = with_teacher();
    sandbox.write("other.txt", "сова живёт в старом сарае у реки\n".repeat(40));
    sandbox.run("vocab-train other.txt --output-dir other --vocab-size 60").ok();
    sandbox
        .run("shard-writer other.txt --tokenizer other --output-dir shards --max-seq-length 24")
        .ok();
    let line = format!("{TRAIN} {STUDENT} --output-dir out --max-steps 1");
    sandbox.run(&format!("{line} --dry-run")).exits(0, &["cannot read them"]);
    sandbox.run(&line).exits(0, &["cannot read them"]);
}

#[test]
fn auto_takes_the_route_that_suits_the_teacher_and_the_length() {
    let sandbox = Sandbox::with_shards(100, "--max-seq-length 24");
    let shape = "--hidden-size 32 --num-hidden-layers 6 --max-steps 1";
    sandbox.run(&format!("{TRAIN} --train-data shards {shape} --output-dir teacher")).ok();
    for (text, tokenizer, steps, words, shape) in [
        ("the the a", "teacher", 60, "first 3 of its 6 layers learn its states", [3, 32]),
        ("the the a", "teacher", 1, "too short for its layers", [2, 128]),
        ("eht lwo sevil", "teacher", 100, "all of its 6 layers go on with masked tokens", [6, 32]),
        ("eht lwo sevil", "teacher", 40, "more would need a longer run", [2, 32]),
        ("сова живёт", "other", 2, "does not know their characters", [2, 128]),
    ] {
        sandbox.write("a.txt", format!("{text}\n").repeat(200));
        if tokenizer == "other" {
            sandbox.run("vocab-train a.txt --output-dir other --vocab-size 60").ok();
        }
        let rows = "--output-dir rows --max-seq-length 24";
        sandbox.run(&format!("shard-writer a.txt --tokenizer {tokenizer} {rows}")).ok();
        let line = format!(
            "{TRAIN} --train-data rows --teacher teacher --model-size auto --output-dir out"
        );
        let ran = sandbox
            .run(&format!("{line} --max-steps {steps} --overwrite-output-dir"))
            .exits(0, &[words]);
        let config = sandbox.json("out/config.json");
        assert_eq!([&config["num_hidden_layers"], &config["hidden_size"]], shape);
        let is_taught = sandbox.read("out/metrics.csv").contains(LOSS);
        assert_eq!(is_taught, !ran.stderr.contains("masked tokens alone"));
        let resumed =
            sandbox.run(&format!("{line} --max-steps {}", steps + 1)).exits(0, &["resuming"]);
        assert_eq!(resumed.stderr.contains("the teacher's layer"), is_taught);
    }
    let line =
        format!("{TRAIN} --train-data rows --teacher teacher --model-size auto --output-dir new");
    sandbox
        .run("shard-writer a.txt --tokenizer teacher --output-dir rows --max-seq-length 24")
        .ok();
    sandbox.run(&line).fails(&["not in the vocabulary"]);
    sandbox
        .run("shard-writer text.txt --tokenizer teacher --output-dir rows --max-seq-length 48")
        .ok();
    sandbox.run(&format!("{line} --max-steps 30")).exits(0, &["fewer positions", "size:  tiny"]);
}

#[test]
fn a_classifier_or_a_tagger_teaches_its_labels_without_a_training_file() {
    for (task, extension) in [("animals", "csv"), ("entities", "conll")] {
        let sandbox = Sandbox::with_tasks();
        let of_teacher = sandbox
            .run(&format!(
                "{} --seeds 1 --learning-rate 3e-3 --output-dir teacher --json",
                finetune(task)
            ))
            .ok()
            .json();
        let line = "burn-bert-mlm finetune --model-name-or-path encoder --teacher teacher \
                    --unlabelled-file text.txt --seeds 1 --learning-rate 3e-3 --output-dir out --json";
        let held_out = format!("--validation-file tasks/{task}/dev.{extension}");
        let report = sandbox.run(&format!("{line} {held_out}")).ok().json();
        let score = |report: &serde_json::Value, key: &str| report[key].as_f64().unwrap();
        assert_close(&[score(&report, "teacher")], &[score(&of_teacher, "score")], 0.05);
        assert!(score(&report, "score") > 0.9 * score(&report, "teacher"), "{report}");
        let labels = |dir: &str| sandbox.json(&format!("{dir}/config.json"))["id2label"].clone();
        assert_eq!(labels("out"), labels("teacher"));
        sandbox.run(&format!("{line} {held_out}")).exits(0, &["up to date"]);
        sandbox
            .run(&format!("{line} --overwrite-output-dir"))
            .exits(0, &["agrees with its teacher"]);
    }
}

#[test]
fn without_a_teacher_a_first_model_and_the_linear_baseline_label_the_texts() {
    let sandbox = Sandbox::with_tasks();
    let all = sandbox.read("tasks/animals/train.csv");
    sandbox.write("tasks/animals/train.csv", Vec::from_iter(all.lines().take(41)).join("\n"));
    let line = format!(
        "{} --seeds 1 --learning-rate 3e-3 --unlabelled-file text.txt --output-dir out --json",
        finetune("animals")
    );
    let report = sandbox.run(&line).exits(0, &["of the vote"]).json();
    let first = sandbox.json("out/first-model/finetune.json");
    assert_eq!(first["counts"]["train"]["rows"], 40);
    assert!(report["counts"]["train"]["rows"].as_u64().unwrap() > 80, "{report}");
    assert!(report["teacher"].as_f64() >= report["linear_baseline"].as_f64(), "{report}");
    let again = line.replace("--output-dir out", "--output-dir out/first-model");
    sandbox.run(&again).fails(&["holds another job"]);
    assert!(!sandbox.path("out/first-model/first-model").exists());
    let other = format!("{} --unlabelled-file text.txt --output-dir other", finetune("entities"));
    sandbox.run(&format!("{other} --teacher out")).fails(&["and the task is tagging"]);
    sandbox.write("taught.toml", "[burn-bert-mlm]\nteacher = 'out'\n");
    let without_texts = format!("{} --config taught.toml --output-dir other", finetune("animals"));
    sandbox.run(&without_texts).fails(&["needs an --unlabelled-file"]);
    sandbox.run(&format!("{other} --teacher encoder")).fails(&["is no classifier"]);
}

const ONE_RUN: &str = "--seeds 1 --learning-rate 3e-3 --precision f32 --json";

#[test]
fn held_out_texts_are_not_taught_however_their_words_are_cut_and_the_teacher_is_not_replaced() {
    let sandbox = Sandbox::with_tasks();
    sandbox.run(&format!("{} {ONE_RUN} --output-dir teacher", finetune("entities"))).ok();
    let held_out = facts()[1].iter().map(|fact| format!("{}\n", fact.text)).collect::<String>();
    sandbox.write("all.txt", sandbox.read("text.txt") + &held_out.to_uppercase());
    let dev = sandbox.read("tasks/entities/dev.conll").replace("too\tO\n.\tO", "too.\tO");
    sandbox.write("dev.conll", dev);
    let line = format!(
        "burn-bert-mlm finetune --model-name-or-path encoder --teacher teacher {ONE_RUN} \
         --unlabelled-file all.txt --validation-file dev.conll --overwrite-output-dir --max-steps 1"
    );
    for labelled in ["", "--train-file tasks/entities/train.conll"] {
        let report = sandbox.run(&format!("{line} {labelled} --output-dir out")).ok().json();
        assert_eq!(report["counts"]["train"]["rows"], 86, "{labelled}");
    }
    let before = weights(&sandbox, "teacher");
    sandbox.run(&format!("{line} --output-dir teacher")).fails(&["is an input"]);
    assert!(weights(&sandbox, "teacher") == before);
}

#[test]
fn a_regressors_values_are_taught_on_the_scale_of_the_labels() {
    let sandbox = Sandbox::with_tasks();
    sandbox.run(&format!("{} {ONE_RUN} --output-dir teacher", finetune("sizes"))).ok();
    // The teacher has learnt these values times 1,000.
    for (name, rows) in [("train", 13), ("dev", usize::MAX)] {
        let path = format!("tasks/sizes/{name}.csv");
        let table = sandbox.read(&path).replace("000.5", ".5");
        sandbox.write(&path, Vec::from_iter(table.lines().take(rows)).join("\n"));
    }
    let flags = "--teacher teacher --unlabelled-file text.txt --output-dir out";
    sandbox.run(&format!("{} {ONE_RUN} {flags}", finetune("sizes"))).ok();
    let answers =
        sandbox.run("burn-bert-mlm predict --model-name-or-path out --input text.txt --json").ok();
    for answer in answers.json().as_array().unwrap() {
        assert!((5.0..7.0).contains(&answer["score"].as_f64().unwrap()), "{answer}");
    }
}
