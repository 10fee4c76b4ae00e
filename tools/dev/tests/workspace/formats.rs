//! What a release stored opens in every later one, and what a later one stored is refused.

use hdf5_loader::{Dataset, Loader, Settings};
use serde_json::{Value, json};
use testkit::{Sandbox, assert_close, repository};
use toolkit::Format;

const TRAIN: &str = "burn-bert-mlm train --config recipe.toml --output-dir model";
const EVAL: &str = "burn-bert-mlm eval --config recipe.toml --model-name-or-path";

fn every_version() -> impl Iterator<Item = Sandbox> {
    let formats = [Format::SPLIT, Format::VOCABULARY, Format::SHARDS, Format::MODEL];
    let newest = formats.map(|format| format.version).into_iter().max().unwrap();
    assert_eq!(repository("fixtures/formats").read_dir().unwrap().count(), newest as usize);
    (1..=newest).map(Sandbox::with_format)
}

#[test]
fn splits_vocabularies_and_shards_open() {
    for sandbox in every_version() {
        sandbox.run("vocab-check vocab model --strict").ok();
        sandbox.run("hdf5-loader verify shards pairs").ok();
        for dir in ["shards", "pairs"] {
            let rows = sandbox.run(&format!("hdf5-loader dump {dir} --json")).ok().json();
            assert_eq!(rows, sandbox.json(&format!("{dir}.rows.json")));
        }
        let write = "shard-writer split/validation.txt --tokenizer vocab --max-seq-length 24";
        for line in [
            "corpus-split text.txt --output-dir split --validation-fraction 0.25",
            "vocab-train split/train.txt --output-dir vocab --vocab-size 150",
            &format!("{write} --output-dir shards"),
        ] {
            sandbox.run(line).exits(0, &["up to date"]);
        }
        sandbox.run(&format!("{write} --output-dir again")).ok();
        let rows = sandbox.run("hdf5-loader dump again --json").ok().json();
        assert_eq!(rows, sandbox.json("shards.rows.json"));
    }
}

#[test]
fn a_model_gives_its_recorded_loss_and_its_run_goes_on_as_the_unbroken_one() {
    for sandbox in every_version() {
        let recorded = sandbox.json("model/eval_results.json");
        let figures = |report: &Value| {
            ["eval_loss", "validation_loss", "unigram_loss"]
                .map(|key| report[key].as_f64().unwrap())
        };
        for model in ["model", "model/checkpoint-4"] {
            let report = sandbox.run(&format!("{EVAL} {model} --json")).ok().json();
            assert_close(&figures(&report), &figures(&recorded), 1e-4);
        }
        sandbox.run(&format!("{TRAIN} --max-steps 4")).exits(0, &["up to date"]);
        sandbox.run(&format!("{TRAIN} --max-steps 8")).exits(0, &["resuming from"]);
        sandbox.write("unbroken/metrics.csv", sandbox.read("unbroken.csv"));
        for name in ["loss", "grad_norm"] {
            assert_close(&sandbox.column("model", name), &sandbox.column("unbroken", name), 1e-3);
        }
    }
}

#[test]
fn a_cleaned_corpus_opens_and_a_newer_one_is_refused() {
    for version in 1..=Format::CLEANED.version {
        let sandbox = Sandbox::default();
        sandbox.copy_from(&repository(&format!("fixtures/cleaned/{version}")));
        let clean = "corpus-clean pages.jsonl --exclude test.txt --output-dir clean";
        let split = "corpus-split clean --output-dir split --method sequential --json";
        sandbox.run(clean).exits(0, &["up to date"]);
        let read = &sandbox.run(split).ok().json()["counts"]["read"]["documents"];
        assert_eq!(*read, sandbox.json("clean/clean.json")["counts"]["documents"]);
        sandbox.edit_json("clean/clean.json", |manifest| manifest["format_version"] = 99.into());
        for line in [clean, split] {
            sandbox.run(line).fails(&["format_version is 99"]);
        }
    }
}

#[test]
fn a_comparison_keeps_its_finished_runs_and_a_newer_one_is_refused() {
    for version in 1..=Format::COMPARISON.version {
        let sandbox = Sandbox::with_format(1);
        sandbox.copy_from(&repository(&format!("fixtures/compared/{version}")));
        let stored = &sandbox.json("comparison/compare.json")["models"][0];
        let compare = "burn-bert-mlm compare model --text held-out.txt --tasks tasks \
                       --output-dir comparison --json";
        let ran = sandbox.run(compare).ok();
        assert_eq!(ran.stderr.matches("up to date").count(), 2, "{}", ran.stderr);
        let figures = |entry: &Value| {
            ["/bits_per_byte", "/tasks/ranking/score", "/random_weights/tasks/ranking/score"]
                .map(|key| entry.pointer(key).and_then(Value::as_f64).unwrap())
        };
        assert_close(&figures(&ran.json()[0]), &figures(stored), 1e-4);
        sandbox.edit_json("comparison/compare.json", |file| file["format_version"] = 99.into());
        sandbox.run(compare).fails(&["format_version is 99"]);
    }
}

#[test]
fn a_loaders_state_goes_on_with_the_same_rows() {
    let sandbox = Sandbox::with_format(1);
    let stored = sandbox.json("loader.json");
    let dataset = Dataset::open(sandbox.path("shards")).unwrap();
    let dataset = dataset.with_tokenizer(sandbox.path("vocab")).unwrap();
    let loader = Loader::new(vec![dataset], Settings::new(1));
    let restore = |state: &Value| {
        loader.as_ref().unwrap().restore(&serde_json::from_value(state.clone()).unwrap())
    };
    let mut batches = restore(&stored).unwrap().batches();
    let ids = batches.next().unwrap().unwrap().input_ids;
    assert_eq!(json!(ids.as_slice()), sandbox.json("shards.rows.json")[2]["input_ids"]);
    assert_eq!(batches.state().position(), 3);

    let mut newer = stored;
    newer["format_version"] = 99.into();
    assert!(restore(&newer).unwrap_err().to_string().contains("format_version 99"));
}

#[test]
fn whatever_reads_or_would_replace_a_newer_version_refuses_it() {
    let write = "shard-writer --output-dir new text.txt --tokenizer";
    let cases: [(&str, &[&str]); 6] = [
        (
            "split/split.json",
            &[
                "corpus-split text.txt --output-dir split",
                "corpus-split split --output-dir new",
                "vocab-train split/train.txt --output-dir new --vocab-size 99",
                "vocab-check vocab --corpus split/train.txt",
            ],
        ),
        (
            "vocab/vocab_manifest.json",
            &[
                "vocab-train text.txt --output-dir vocab --vocab-size 99",
                "vocab-check vocab/vocab.txt",
                &format!("{write} vocab"),
            ],
        ),
        (
            "shards/data_params.json",
            &[
                "shard-writer text.txt --tokenizer vocab --output-dir shards",
                "hdf5-loader inspect shards",
                &format!("{write} shards"),
                TRAIN,
            ],
        ),
        (
            "model/trainer_state.json",
            &[TRAIN, &format!("{TRAIN} --overwrite-output-dir"), &format!("{EVAL} model")],
        ),
        (
            "model/checkpoint-4/trainer_state.json",
            &[&format!("{TRAIN} --overwrite-output-dir"), &format!("{EVAL} model/checkpoint-4")],
        ),
        ("model/token_counts.json", &[&format!("{EVAL} model")]),
    ];
    for (file, lines) in cases {
        for version in [json!(99), json!("1.1")] {
            let sandbox = Sandbox::with_format(1);
            sandbox.edit_json(file, |manifest| manifest["format_version"] = version.clone());
            let dir = file.rsplit_once('/').unwrap().0;
            let before = sandbox.files(dir);
            for line in lines {
                let name = file.rsplit_once('/').unwrap().1;
                sandbox.run(line).fails(&[name, &format!("format_version is {version}")]);
            }
            assert!(sandbox.files(dir) == before, "{dir} has changed");
        }
    }
}
