//! ModernBERT from scratch, and moving a model to another vocabulary.

use testkit::tokenizers::{byte_level, unigram};
use testkit::{Sandbox, assert_close, corpus};

const TRAIN: &str = "burn-bert-mlm train --device cpu --per-device-train-batch-size 8";
const MODERN: &str = "--model-type modernbert --hidden-size 32 --train-data shards";

fn loss(report: &serde_json::Value) -> f64 {
    report["eval_loss"].as_f64().unwrap()
}

#[test]
fn modernbert_learns_resumes_bit_equal_and_keeps_its_family() {
    let sandbox = Sandbox::with_shards(300, "--max-seq-length 24");
    let flags =
        "--eval-data shards --dropout 0.1 --lr-scheduler-type constant --learning-rate 3e-3";
    let train = |more: &str| sandbox.run(&format!("{TRAIN} {MODERN} {flags} --json {more}"));
    let report = train("--output-dir whole --max-steps 300").ok().json();
    assert!(loss(&report) < 0.9 * report["unigram_loss"].as_f64().unwrap(), "{report}");
    train("--output-dir resumed --max-steps 70").ok();
    train("--output-dir resumed --max-steps 300 --gradient-checkpointing").ok();
    let [whole, resumed] =
        ["whole", "resumed"].map(|dir| sandbox.files(dir).remove("model.safetensors"));
    assert!(whole == resumed);

    let config = sandbox.json("whole/config.json");
    assert_eq!(config["architectures"][0], "ModernBertForMaskedLM");
    assert_eq!(["pad", "cls", "sep"].map(|role| &config[format!("{role}_token_id")]), [0, 2, 3]);
    let as_bert = "--model-type bert --train-data shards --output-dir whole";
    sandbox.run(&format!("{TRAIN} {as_bert} {flags}")).fails(&["model-type was \"modernbert\""]);
    sandbox
        .run(&format!("{TRAIN} {MODERN} --num-attention-heads 32 --output-dir odd"))
        .fails(&["even"]);
}

#[test]
fn pairs_pooled_by_their_mean_do_not_depend_on_how_a_step_is_cut_up() {
    let sandbox = Sandbox::with_shards(50, "--max-seq-length 24");
    sandbox.add_pairs("relevance", "pairs", 19);
    let [whole, accumulated] = [(8, 1), (2, 4)].map(|(rows, passes)| {
        let flags =
            "--train-data pairs --dropout 0.1 --max-steps 10 --logging-steps 1 --precision f32";
        let split =
            format!("--per-device-train-batch-size {rows} --gradient-accumulation-steps {passes}");
        sandbox
            .run(&format!("burn-bert-mlm train {MODERN} {flags} {split} --output-dir {rows}"))
            .ok();
        sandbox.column(&rows.to_string(), "grad_norm")
    });
    assert_close(&accumulated, &whole, 1e-4);
}

/// Whole matrices of attention weights would be 2 GB.
#[test]
fn a_row_of_8192_tokens_trains_in_little_memory() {
    let sandbox = Sandbox::with_shards(900, "--max-seq-length 8192 --packing concat");
    let flags = "--num-attention-heads 4 --per-device-train-batch-size 1 --max-steps 1 --threads 2";
    let line =
        format!("burn-bert-mlm train {MODERN} {flags} --device cpu --no-shuffle --output-dir out");
    sandbox.limited("-d 1500000", &line).exits(0, &["8,192 tokens"]);
}

#[test]
fn a_model_moves_to_a_trimmed_and_to_a_new_vocabulary() {
    for json in [byte_level(), unigram()] {
        let sandbox = Sandbox::default();
        sandbox.write("text.txt", corpus(40).to_lowercase());
        sandbox.write("old/tokenizer.json", json.to_string());
        sandbox.run("vocab-train text.txt --trim old --output-dir trimmed").ok();
        sandbox.run("vocab-train text.txt --vocab-size 999 --output-dir new").ok();
        for name in ["old", "trimmed", "new"] {
            let flags =
                format!("--tokenizer {name} --output-dir {name}-shards --max-seq-length 24");
            sandbox.run(&format!("shard-writer text.txt {flags}")).ok();
        }
        let data =
            |name: &str| format!("--train-data {name}-shards --eval-data {name}-shards --json");
        let first = "--hidden-size 32 --max-steps 300 --learning-rate 3e-3 --output-dir model";
        sandbox.run(&format!("{TRAIN} {} {first}", data("old"))).ok();
        for name in ["trimmed", "new"] {
            let line = format!(
                "{TRAIN} {} --model-name-or-path model --output-dir {name}-model",
                data(name)
            );
            sandbox.run(&line).fails(&["another tokenizer", "--swap-vocabulary"]);
            let swap =
                |steps| sandbox.run(&format!("{line} --swap-vocabulary --max-steps {steps}"));
            let report = swap(1).exits(0, &["keep their rows"]).json();
            // Rows that had lost their meaning could not beat guessing by frequency.
            let baseline = report["unigram_loss"].as_f64().unwrap();
            assert!(loss(&report["before"]) < 0.9 * baseline, "{report}");
            swap(2).exits(0, &["resuming"]);
            sandbox.run(&format!("vocab-check {name}-model")).ok();
        }
    }
}

#[test]
fn only_the_embeddings_move_at_first_if_that_is_asked_for() {
    let sandbox = Sandbox::with_shards(50, "--max-seq-length 24");
    let flags = "--embeddings-only-steps 2 --max-steps 3 --save-steps 1 --output-dir out";
    sandbox.run(&format!("{TRAIN} {MODERN} {flags} --lr-scheduler-type constant")).ok();
    let [first, second, third] = [1, 2, 3].map(|step| {
        let mut tensors = Vec::new();
        let path = sandbox.path(&format!("out/checkpoint-{step}/model.safetensors"));
        bert_model::tensor_file::read(&path, |name, stored| {
            tensors.push((name, stored));
            Ok(())
        })
        .unwrap();
        tensors
    });
    let changed = first.iter().zip(&second).filter(|(a, b)| a != b).map(|(a, _)| a.0.as_str());
    assert_eq!(Vec::from_iter(changed), ["decoder.bias", "model.embeddings.tok_embeddings.weight"]);
    assert!(second.iter().zip(&third).all(|(a, b)| a != b));
}

#[test]
fn a_variant_of_modernbert_that_we_do_not_compute_is_refused_by_name() {
    let sandbox = Sandbox::with_shards(50, "--max-seq-length 24");
    sandbox.run(&format!("{TRAIN} {MODERN} --max-steps 1 --output-dir model")).ok();
    let config = sandbox.read("model/config.json");
    for (key, value, cause) in [
        ("norm_bias", "true", "norm_bias"),
        ("hidden_activation", "\"mish\"", "hidden_activation is \"mish\""),
        ("classifier_pooling", "\"max\"", "max"),
        ("global_attn_every_n_layers", "0", "nonzero"),
        ("layer_types", r#"["sliding_attention", "full_attention"]"#, "layer_types"),
        ("rope_parameters", r#"{"full_attention": {"rope_type": "yarn"}}"#, "yarn"),
        ("rope_parameters", r#"{"rope_theta": 5}"#, "has rope_theta"),
    ] {
        sandbox.edit_json("model/config.json", |json| json[key] = value.parse().unwrap());
        sandbox.run("burn-bert-mlm fill-mask --model-name-or-path model [MASK]").fails(&[cause]);
        sandbox.write("model/config.json", &config);
    }
}
