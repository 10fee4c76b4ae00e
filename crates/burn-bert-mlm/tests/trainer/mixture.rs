//! Several sources and tasks in one run.

use testkit::{Sandbox, repository};

const TRAIN: &str = "burn-bert-mlm train --hidden-size 32 --per-device-train-batch-size 8";

fn sources() -> Sandbox {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    sandbox.add_pairs("relevance", "relevance", 30);
    sandbox.add_pairs("ranking", "ranking", 3);
    sandbox
}

#[test]
fn an_epoch_has_every_row_of_every_source_and_each_has_its_metrics() {
    let (sandbox, all) = (sources(), "shards relevance ranking");
    let flags = "--output-dir out --num-train-epochs 2 --refresh-bucket-size 3 --logging-steps 1";
    let line = format!("{TRAIN} --train-data {all} --eval-data {all} {flags} --json");
    let report = sandbox.run(&line).ok().json();
    let rows = sandbox.json("shards/data_params.json")["counts"]["rows"].as_u64().unwrap();
    assert_eq!(sandbox.json("out/trainer_state.json")["counts"]["rows"], 2 * (rows + 33));
    for (column, steps) in [("1_mlm", rows.div_ceil(8)), ("2_relevance", 4), ("3_ranking", 1)] {
        assert_eq!(sandbox.column("out", &format!("train_{column}_loss")).len() as u64, 2 * steps);
    }
    let losses = [0, 1, 2].map(|task| report["tasks"][task]["loss"].as_f64().unwrap());
    assert!(
        report["eval_loss"] == losses[0] && report["validation_loss"] == losses.iter().sum::<f64>()
    );
    assert_eq!(sandbox.column("out", "eval_2_relevance_accuracy").len(), 1);
    assert_eq!(sandbox.column("out", "eval_3_ranking_correlation").len(), 1);
    let line = format!("burn-bert-mlm eval --model-name-or-path out --eval-data {all} --json");
    assert_eq!(sandbox.run(&line).ok().json(), sandbox.json("out/eval_results.json"));

    sandbox.run("shard-writer text.txt --tokenizer vocab --output-dir long").ok();
    let flags = "--output-dir out --max-steps 1 --overwrite-output-dir";
    sandbox.run(&format!("{TRAIN} --train-data long {flags}")).ok();
    for stale in ["heads.safetensors", "relevance", "ranking"] {
        assert!(!sandbox.path("out").join(stale).exists(), "{stale}");
    }
    sandbox.run(&line).fails(&["relevance: holds relevance pairs", "no relevance head"]);
}

#[test]
fn a_missed_source_is_named_and_finetuning_keeps_the_baseline() {
    let sandbox = sources();
    let line = format!("{TRAIN} --train-data shards relevance --no-shuffle --weights 1,1");
    let train = |flags: &str| sandbox.run(&format!("{line} --refresh-bucket-size 4 {flags}"));
    train("--output-dir short --max-steps 4").exits(0, &["no step drew from relevance"]);
    assert!(!train("--output-dir base --max-steps 5").ok().stderr.contains("no step drew"));

    let line = "burn-bert-mlm train --train-data ranking --max-steps 1 --output-dir judge";
    sandbox
        .run("burn-bert-mlm score --model-name-or-path base/relevance owl")
        .fails(&["folder above"]);
    sandbox
        .run(&format!("{line}2 --model-name-or-path base/relevance"))
        .exits(0, &["cannot fill masks"]);
    sandbox.run(&format!("{line} --model-name-or-path base")).ok();
    assert_eq!(sandbox.read("judge/token_counts.json"), sandbox.read("base/token_counts.json"));
}

#[test]
fn a_mixture_resumes_bit_equal_from_any_step() {
    let sandbox = sources();
    for (case, flags) in ["--weights 2,1,1", "--no-shuffle", "--seed 7"].iter().enumerate() {
        let train = |steps: usize, dir: &str| {
            let line = format!(
                "{TRAIN} --train-data shards relevance ranking --output-dir {dir}-{case} {flags} \
                 --refresh-bucket-size 3 --dropout 0.1 --lr-scheduler-type constant --max-steps {steps}"
            );
            let was_saved = !sandbox.checkpoints(&format!("{dir}-{case}")).is_empty();
            assert_eq!(sandbox.run(&line).ok().stderr.contains("resuming from"), was_saved);
            let files = sandbox.files(&format!("{dir}-{case}"));
            ["model.safetensors", "heads.safetensors"].map(|name| files[name].clone())
        };
        let pieces = [1, 5, 6, 19, 31, 40].map(|steps| train(steps, "pieces"));
        assert!(pieces[5] == train(40, "whole") && pieces[5][1] != pieces[0][1], "{flags}");
    }
}

#[test]
fn relevance_is_learned_on_held_out_pairs() {
    let (sandbox, fixtures) = (Sandbox::default(), repository("fixtures/mixture/relevance"));
    let corpus = repository("fixtures/corpus.txt");
    sandbox
        .run_with("vocab-train --output-dir vocab --vocab-size 8192", &[corpus.to_str().unwrap()])
        .ok();
    for part in ["train", "validation"] {
        let line = format!("shard-writer --task relevance --tokenizer vocab --output-dir {part}");
        sandbox.run_with(&line, &[fixtures.join(format!("{part}.tsv")).to_str().unwrap()]).ok();
    }
    let line = "burn-bert-mlm train --train-data train --eval-data validation --output-dir out \
                --hidden-size 64 --num-attention-heads 4 --per-device-train-batch-size 64 \
                --dropout 0.1 --max-steps 600 --precision f32 --json";
    let report = sandbox.run(line).ok().json();
    assert!(report["eval_accuracy"].as_f64().unwrap() > 0.9, "{report}");
    assert!(report["perplexity"].is_null() && sandbox.path("out/relevance/config.json").exists());
}

#[test]
fn sources_that_do_not_go_together_are_refused() {
    let sandbox = sources();
    let train = |flags: &str| sandbox.run(&format!("{TRAIN} --output-dir out {flags}"));
    train("--train-data shards relevance --weights 0,0").fails(&["sum to zero", "--weights"]);
    train("--train-data shards relevance --weights 1").fails(&["1 weights for 2"]);
    train("--train-data shards --eval-data ranking").fails(&["ranking: holds", "no ranking head"]);
    sandbox.run("vocab-train text.txt --output-dir vocab --vocab-size 290").ok();
    sandbox.add_pairs("relevance", "other", 5);
    train("--train-data shards other").fails(&["other: ", "another tokenizer"]);
}
