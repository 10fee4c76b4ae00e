//! What is not a Transformers checkpoint is refused by its name, and odd checkpoints load.

use testkit::hub::{Answer, Server};
use testkit::{Ran, Sandbox};

const FILL: &str = "burn-bert-mlm fill-mask [MASK] --model-name-or-path";
const ADAPTER: &str = r#"{"base_model_name_or_path": "owner/base"}"#;

#[test]
fn a_model_in_another_format_is_named_with_its_remedy() {
    let sandbox = Sandbox::default();
    let cases: [(&str, &[&str]); 13] = [
        ("bert_config.json bert_model.ckpt.index vocab.txt", &["TensorFlow 1", "load_tf_weights"]),
        ("config.json tf_model.h5", &["TensorFlow weights", "load_tf2_checkpoint"]),
        (
            "config.json flax_model.msgpack onnx/model.onnx",
            &["Flax weights", "load_flax_checkpoint"],
        ),
        ("config.json onnx/model.onnx", &["ONNX", "exported from"]),
        ("encoder-int8.onnx", &["ONNX", "encoder-int8.onnx"]),
        ("config.json openvino_model.xml openvino_model.bin", &["OpenVINO"]),
        ("bert-q8.gguf", &["GGUF"]),
        ("adapter_config.json adapter_model.safetensors", &["for owner/base", "merge_and_unload"]),
        ("dict.txt model.pt", &["fairseq"]),
        ("tokenizer.json", &["is a tokenizer"]),
        ("model.safetensors", &["has weights, but no config.json"]),
        ("config.json vocab.txt best.pt", &["best.pt, give that file"]),
        (
            "checkpoint-9/config.json checkpoint-9/model.safetensors \
             checkpoint-10/config.json checkpoint-10/model.safetensors",
            &["such as", "checkpoint-10"],
        ),
    ];
    for (case, (files, words)) in cases.into_iter().enumerate() {
        for name in files.split(' ') {
            let text = match name {
                "adapter_config.json" => ADAPTER,
                "vocab.txt" => testkit::SPECIALS,
                _ => "{}",
            };
            sandbox.write(&format!("{case}/{name}"), text);
        }
        sandbox.run(&format!("{FILL} {case}")).fails(words);
    }
    sandbox.write("bert.zip", "");
    sandbox.run(&format!("{FILL} bert.zip")).fails(&["unpack it"]);
}

#[test]
fn an_export_on_the_hub_is_refused_without_its_download() {
    let server = Server::start(|request, _| match request.path.split('/').nth(2) {
        Some("onnx") if request.file() == "config.json" => Answer::file(request, "c0ffee", b"{}"),
        Some("onnx") if request.path.ends_with("/onnx/model.onnx") => {
            assert_eq!(request.header("range"), Some("bytes=0-0"));
            Answer::file(request, "c0ffee", b"graph")
        }
        Some("lora") if request.file() == "adapter_config.json" => {
            Answer::file(request, "c0ffee", ADAPTER.as_bytes())
        }
        _ => Answer::status(404),
    });
    let sandbox = Sandbox::default();
    for (name, cause) in [("onnx", "an ONNX export"), ("lora", "a PEFT adapter for owner/base")] {
        let mut command = sandbox.command(&format!("{FILL} owner/{name}"));
        Ran::from(server.serve(&mut command).output().unwrap()).fails(&[cause]);
    }
}

#[test]
fn a_checkpoint_loads_beside_exports_and_once_its_config_has_the_usual_name() {
    let sandbox = Sandbox::with_format(1);
    sandbox.write("model/onnx/model.onnx", "graph");
    std::fs::rename(sandbox.path("model/config.json"), sandbox.path("model/bert_config.json"))
        .unwrap();
    sandbox.run(&format!("{FILL} model")).fails(&["copy bert_config.json to config.json"]);
    sandbox.write("model/config.json", sandbox.read("model/bert_config.json"));
    sandbox.run(&format!("{FILL} model")).ok();
}

#[test]
fn a_pad_token_id_that_is_not_the_tokenizers_changes_no_weight_and_is_corrected() {
    let sandbox = Sandbox::with_format(1);
    let train = "burn-bert-mlm train --model-name-or-path model --train-data shards --max-steps 2";
    sandbox.run(&format!("{train} --output-dir right")).ok();
    sandbox.edit_json("model/config.json", |config| config["pad_token_id"] = 2.into());
    sandbox.run(&format!("{train} --output-dir wrong")).exits(0, &["pad_token_id is 2"]);
    for name in ["config.json", "model.safetensors"] {
        assert!(sandbox.files("right")[name] == sandbox.files("wrong")[name], "{name}");
    }
}
