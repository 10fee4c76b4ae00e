//! Tokenizers that come with a model: what is loaded, what is refused, and what an export keeps.

use std::fs::remove_file;

use serde_json::{Value, json};
use testkit::tasks::finetune;
use testkit::tokenizers::byte_level;
use testkit::{Sandbox, corpus};

const WRITE: &str = "shard-writer text.txt --max-seq-length 24 --tokenizer";
const TRAIN: &str = "burn-bert-mlm train --device cpu --per-device-train-batch-size 2";
const FILL_MASK: &str = "burn-bert-mlm fill-mask --device cpu --json --model-name-or-path model";

/// Adds `shards` and a `model` with a byte-level tokenizer that has RoBERTa's class.
fn add_byte_level_model(sandbox: &Sandbox) {
    sandbox.write("text.txt", corpus(20));
    sandbox.write("bytes/tokenizer.json", byte_level().to_string());
    sandbox.write("bytes/tokenizer_config.json", r#"{"tokenizer_class": "RobertaTokenizer"}"#);
    sandbox.run(&format!("{WRITE} bytes --output-dir shards")).ok();
    let size = "--hidden-size 8 --num-hidden-layers 1 --max-steps 1";
    sandbox.run(&format!("{TRAIN} {size} --train-data shards --output-dir model")).ok();
}

fn with_byte_level_model() -> Sandbox {
    let sandbox = Sandbox::default();
    add_byte_level_model(&sandbox);
    sandbox
}

/// Copies `model` to `base` with its weights and its config alone.
fn copy_without_tokenizer(sandbox: &Sandbox) {
    let files = sandbox.files("model");
    for name in ["config.json", "model.safetensors"] {
        sandbox.write(&format!("base/{name}"), &files[name]);
    }
}

#[test]
fn vocab_json_and_merges_txt_stand_for_a_tokenizer_json() {
    let sandbox = with_byte_level_model();
    let fill_mask = || sandbox.run_with(FILL_MASK, &["the <mask> lives?!"]);
    let expected = fill_mask().ok().json();
    let stored = byte_level()["model"].take();
    let line =
        |merge: &Value| format!("{} {}\n", merge[0].as_str().unwrap(), merge[1].as_str().unwrap());
    let merges = String::from_iter(stored["merges"].as_array().unwrap().iter().map(line));
    remove_file(sandbox.path("model/tokenizer.json")).unwrap();
    remove_file(sandbox.path("model/special_tokens_map.json")).unwrap();
    sandbox.write("model/vocab.json", stored["vocab"].to_string());
    fill_mask().fails(&["vocab.json", "needs a merges.txt"]);
    for line_end in ["\n", " \r\n", "\r"] {
        let text = format!("\u{feff}#version: 0.2\n{merges}").replace('\n', line_end);
        sandbox.write("model/merges.txt", text);
        assert_eq!(fill_mask().ok().json(), expected);
    }
    sandbox.run("vocab-check model").ok();
    sandbox.write("model/merges.txt", format!("#version: 0.2\na b c\n{merges}"));
    fill_mask().fails(&["merges.txt:2", "two tokens"]);
    sandbox.write("model/merges.txt", "");
    fill_mask().fails(&["merges.txt", "is empty"]);
}

#[test]
fn a_sentencepiece_model_is_refused_by_name_and_a_converted_one_can_be_named() {
    let sandbox = with_byte_level_model();
    copy_without_tokenizer(&sandbox);
    let fill_mask = "burn-bert-mlm fill-mask <mask> --device cpu --model-name-or-path base";
    sandbox.run(fill_mask).fails(&["brings no tokenizer"]);
    sandbox.write("base/sentencepiece.bpe.model", b"\n\x0e\n\x05<unk>\x15\0\0\x80\xbf");
    let swap = "--model-name-or-path base --swap-vocabulary --train-data shards --output-dir out";
    for line in [
        fill_mask,
        "vocab-check base",
        &format!("{WRITE} base/sentencepiece.bpe.model --output-dir out"),
        &format!("{TRAIN} {swap}"),
    ] {
        sandbox.run(line).fails(&["sentencepiece.bpe.model", "SentencePiece", "save_pretrained"]);
    }
    sandbox.run(&format!("{fill_mask} --tokenizer bytes")).ok();
}

#[test]
fn phobert_is_not_told_to_pose_as_bert() {
    let sandbox = with_byte_level_model();
    copy_without_tokenizer(&sandbox);
    sandbox.write("base/vocab.txt", "con 900\nm@@ 80\nèo 7\n");
    for (class, cause) in [("PhobertTokenizer", "PhobertTokenizer"), ("BertTokenizer", "fastBPE")] {
        sandbox.edit_json("base/config.json", |config| config["tokenizer_class"] = class.into());
        let refused = sandbox
            .run("burn-bert-mlm fill-mask <mask> --device cpu --model-name-or-path base")
            .fails(&[cause, "another tokenizer"]);
        let checked = sandbox.run("vocab-check base").exits(1, &[cause, "another tokenizer"]);
        let said = refused.stderr + &checked.stdout;
        assert!(!said.contains("BertTokenizer") && !said.contains("SentencePiece"), "{said}");
    }
}

/// Makes `shards` look like those of release 0.2.0, which did not write that file.
fn drop_the_special_tokens_map(sandbox: &Sandbox) {
    let name = "special_tokens_map.json";
    remove_file(sandbox.path(&format!("shards/{name}"))).unwrap();
    let ledger = sandbox.read("shards/.bertsmith");
    let kept = ledger.split_inclusive('\n').filter(|line| !line.contains(name));
    sandbox.write("shards/.bertsmith", String::from_iter(kept));
    sandbox.edit_json("shards/data_params.json", |params| {
        params["outputs"].as_object_mut().unwrap().remove(name);
    });
}

#[test]
fn an_export_has_its_models_class_even_if_the_shards_have_none() {
    let sandbox = with_byte_level_model();
    remove_file(sandbox.path("bytes/tokenizer_config.json")).unwrap();
    sandbox.run(&format!("{WRITE} bytes --output-dir plain")).ok();
    let class =
        |dir: &str| sandbox.json(&format!("{dir}/tokenizer_config.json"))["tokenizer_class"].take();
    assert_eq!(class("plain"), "PreTrainedTokenizerFast");
    let continued = "--model-name-or-path model --train-data plain --max-steps 1 --output-dir out";
    sandbox.run(&format!("{TRAIN} {continued}")).ok();
    assert_eq!(class("out"), "RobertaTokenizerFast");
    let tokens = sandbox.json("out/special_tokens_map.json");
    assert_eq!(["bos_token", "eos_token"].map(|key| &tokens[key]["content"]), ["<s>", "</s>"]);
}

#[test]
fn jobs_that_began_without_heeding_add_prefix_space_go_on() {
    let sandbox = Sandbox::with_tasks();
    for dir in ["shards", "encoder"] {
        std::fs::remove_dir_all(sandbox.path(dir)).unwrap();
    }
    add_byte_level_model(&sandbox);
    std::fs::rename(sandbox.path("model"), sandbox.path("encoder")).unwrap();
    drop_the_special_tokens_map(&sandbox);
    let train =
        format!("{TRAIN} --hidden-size 8 --train-data shards --tokenizer bytes --output-dir run");
    let tune =
        format!("{} --tokenizer bytes --max-steps 1 --output-dir tuned", finetune("animals"));
    sandbox.run(&format!("{train} --max-steps 1")).ok();
    sandbox.run(&tune).ok();

    sandbox.edit_json("bytes/tokenizer_config.json", |config| {
        config["add_prefix_space"] = json!(true)
    });
    sandbox
        .run(&format!("{WRITE} bytes --output-dir shards"))
        .exits(0, &["up to date", "earlier release"]);
    sandbox.run(&format!("{train} --max-steps 2")).exits(0, &["resuming"]);
    sandbox.run(&tune).exits(0, &["up to date"]);
    sandbox.run(&format!("{WRITE} bytes --output-dir anew")).ok();
    assert_eq!(sandbox.json("anew/tokenizer.json")["pre_tokenizer"]["add_prefix_space"], true);
}
