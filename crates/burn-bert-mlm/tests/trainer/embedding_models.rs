//! A sentence-transformers model keeps its modules, and is not trained on masked text unasked.

use std::collections::BTreeMap;

use serde_json::json;
use testkit::hub::{Answer, Server};
use testkit::{Ran, Sandbox};

const TRAIN: &str = "burn-bert-mlm train --device cpu --lr-scheduler-type constant";
const ON_TEXT: &str = "--model-name-or-path base --train-data shards --output-dir out";
const ALLOW: &str = "--allow-mlm-on-embedding-model";
/// The files that are passed on unchanged.
const FILES: [(&str, &str); 4] = [
    ("1_Pooling/config.json", r#"{"pooling_mode_cls_token": true}"#),
    ("2_Dense/config.json", r#"{"out_features": 8}"#),
    ("2_Dense/model.safetensors", "weights"),
    ("config_sentence_transformers.json", r#"{"prompts": {"query": "query: "}}"#),
];

/// With an encoder in `base`.
fn with_encoder() -> Sandbox {
    let sandbox = Sandbox::with_shards(30, "--max-seq-length 24");
    let flags = "--hidden-size 32 --max-position-embeddings 40 --max-steps 1";
    sandbox.run(&format!("{TRAIN} --train-data shards --output-dir first {flags}")).ok();
    for name in ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"] {
        sandbox.write(&format!("base/{name}"), &sandbox.files("first")[name]);
    }
    sandbox
}

fn add_modules(sandbox: &Sandbox) {
    let modules = ["Transformer", "Pooling", "Dense", "Normalize"].iter().enumerate();
    let modules = modules.map(|(index, class)| {
        let path = if index == 0 { String::new() } else { format!("{index}_{class}") };
        let class = format!("sentence_transformers.models.{class}");
        json!({ "idx": index, "name": index.to_string(), "path": path, "type": class })
    });
    sandbox.write("base/modules.json", json!(Vec::from_iter(modules)).to_string());
    sandbox.write("base/sentence_bert_config.json", r#"{"max_seq_length": 17}"#);
    for (name, text) in FILES {
        sandbox.write(&format!("base/{name}"), text);
    }
}

fn with_embedding_model() -> Sandbox {
    let sandbox = with_encoder();
    add_modules(&sandbox);
    sandbox
}

#[track_caller]
fn assert_has_modules(sandbox: &Sandbox, dir: &str) {
    for (name, text) in FILES {
        assert_eq!(sandbox.read(&format!("{dir}/{name}")), text);
    }
    for name in ["modules.json", "sentence_bert_config.json"] {
        assert_eq!(sandbox.json(&format!("{dir}/{name}")), sandbox.json(&format!("base/{name}")));
    }
}

#[test]
fn mlm_on_an_embedding_model_is_refused_but_pairs_are_not() {
    let sandbox = with_embedding_model();
    sandbox.add_pairs("relevance", "pairs", 9);
    for more in ["", "--dry-run", "--train-data pairs"] {
        sandbox.run(&format!("{TRAIN} {ON_TEXT} {more}")).fails(&[
            "embedding model",
            "--task embedding",
            ALLOW,
        ]);
    }
    assert!(!sandbox.path("out").exists());

    let on_pairs = ON_TEXT.replace("shards", "pairs");
    sandbox.run(&format!("{TRAIN} {on_pairs} --max-steps 1")).exits(0, &["a cross-encoder"]);
    assert_has_modules(&sandbox, "out");
    // With the modules, sentence-transformers would not take the export for a cross-encoder.
    assert!(!sandbox.path("out/relevance/modules.json").exists());

    // A cross-encoder lists only its encoder.
    sandbox.edit_json("base/modules.json", |modules| *modules = json!([modules[0]]));
    sandbox.run(&format!("{TRAIN} {ON_TEXT}-2 --max-steps 1")).ok();
}

#[test]
fn the_modules_are_in_every_checkpoint_and_go_with_their_run() {
    let sandbox = with_embedding_model();
    let train = |more: &str| {
        sandbox
            .run(&format!("{TRAIN} {ON_TEXT} {ALLOW} --save-steps 1 --save-total-limit 1 {more}"))
    };
    train("--max-steps 2").exits(0, &["may be worse"]);
    assert_eq!(sandbox.checkpoints("out"), [2]);
    assert_has_modules(&sandbox, "out/checkpoint-2");
    assert!(sandbox.read("out/README.md").contains("SentenceTransformer"));
    train("--max-steps 2").exits(0, &["up to date"]);

    sandbox.write("out/checkpoint-2/1_Pooling/notes.txt", "mine");
    sandbox.write("out/2_Dense/notes.txt", "mine");
    train("--max-steps 4").exits(0, &["resuming"]);
    assert_has_modules(&sandbox, "out");
    assert_has_modules(&sandbox, "out/checkpoint-4");

    let anew = "--train-data shards --hidden-size 32 --max-steps 1 --overwrite-output-dir";
    sandbox.run(&format!("{TRAIN} {anew} --output-dir out")).ok();
    let is_of_a_module = |name: &String| {
        ["modules", "sentence", "Pooling", "Dense"].iter().any(|w| name.contains(w))
    };
    let left = Vec::from_iter(sandbox.tree("out").into_keys().filter(is_of_a_module));
    assert_eq!(left, ["2_Dense/notes.txt", "checkpoint-2/1_Pooling/notes.txt"]);

    sandbox.write("mine/1_Pooling/config.json", "mine");
    let line = format!("{TRAIN} {} {ALLOW}", ON_TEXT.replace("dir out", "dir mine"));
    sandbox.run(&line).fails(&["1_Pooling: is in the way"]);
}

/// Earlier releases did not look at the modules, so their checkpoints are those of the bare encoder.
#[test]
fn a_run_that_began_without_the_modules_resumes_and_exports_them() {
    let sandbox = with_encoder();
    sandbox.run(&format!("{TRAIN} {ON_TEXT}-unbroken --max-steps 3")).ok();
    sandbox.run(&format!("{TRAIN} {ON_TEXT} --max-steps 2")).ok();
    std::fs::remove_file(sandbox.path("out/trainer_state.json")).unwrap();
    add_modules(&sandbox);
    sandbox.run(&format!("{TRAIN} {ON_TEXT} --max-steps 3")).exits(0, &["resuming"]);
    assert_has_modules(&sandbox, "out");
    let [resumed, unbroken] = ["out", "out-unbroken"].map(|dir| sandbox.files(dir));
    assert!(resumed["model.safetensors"] == unbroken["model.safetensors"]);
    sandbox.run(&format!("{TRAIN} {ON_TEXT} --overwrite-output-dir")).fails(&[ALLOW]);
}

#[test]
fn the_modules_come_from_the_hub_and_then_from_the_cache() {
    let sandbox = with_embedding_model();
    let files: BTreeMap<String, Vec<u8>> = sandbox.tree("base");
    let server = Server::start(move |request, _| {
        match request.path.splitn(6, '/').last().and_then(|name| files.get(name)) {
            Some(content) => Answer::file(request, "c0ffee", content),
            None => Answer::status(404),
        }
    });
    let line = format!("{TRAIN} {ALLOW} --max-steps 1 {}", ON_TEXT.replace("base", "owner/model"));
    Ran::from(server.serve(&mut sandbox.command(&line)).output().unwrap()).ok();
    assert_has_modules(&sandbox, "out");
    sandbox.run(&format!("{line}-offline")).exits(0, &["cached copy"]);
    assert_has_modules(&sandbox, "out-offline");
}

#[test]
fn other_layouts_of_the_modules_are_saved_in_the_usual_one() {
    let sandbox = with_embedding_model();
    let train = |dir: &str| sandbox.run(&format!("{TRAIN} {ALLOW} --max-steps 1 {ON_TEXT}-{dir}"));
    // The length is the tokenizer's, and a module's folder has a name that a run uses itself.
    std::fs::remove_file(sandbox.path("base/sentence_bert_config.json")).unwrap();
    sandbox.edit_json("base/tokenizer_config.json", |json| json["model_max_length"] = 19.into());
    std::fs::rename(sandbox.path("base/1_Pooling"), sandbox.path("base/runs")).unwrap();
    sandbox.edit_json("base/modules.json", |modules| modules[1]["path"] = "runs".into());
    train("new").ok();
    assert_eq!(sandbox.json("out-new/sentence_bert_config.json"), json!({ "max_seq_length": 19 }));
    assert_eq!(sandbox.json("out-new/modules.json")[1]["path"], "1_Pooling");
    assert_eq!(sandbox.read("out-new/1_Pooling/config.json"), FILES[0].1);

    sandbox.copy("base", "base/0_Transformer");
    sandbox.write("base/0_Transformer/sentence_bert_config.json", r#"{"max_seq_length": 11}"#);
    sandbox.edit_json("base/modules.json", |modules| modules[0]["path"] = "0_Transformer".into());
    std::fs::remove_file(sandbox.path("base/model.safetensors")).unwrap();
    train("early").fails(&["copy the files of 0_Transformer to the top"]);
    sandbox.copy("base/0_Transformer", "base");
    sandbox.edit_json("base/modules.json", |modules| modules[0]["path"] = "0_Transformer".into());
    train("early").ok();
    assert_eq!(sandbox.json("out-early/modules.json")[0]["path"], "");
    assert_eq!(sandbox.json("out-early/sentence_bert_config.json")["max_seq_length"], 11);

    sandbox.edit_json("base/modules.json", |modules| modules[1]["path"] = "../first".into());
    train("outside").fails(&["modules.json", "outside the model's folder"]);
}
