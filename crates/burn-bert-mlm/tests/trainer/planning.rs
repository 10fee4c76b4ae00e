//! What is known of a run before it starts, and what is chosen for it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use testkit::{Ran, Sandbox, assert_close};

fn train(sandbox: &Sandbox, dir: &str, flags: &str) -> Ran {
    sandbox.run(&format!(
        "burn-bert-mlm train --train-data shards --threads 1 --output-dir {dir} {flags}"
    ))
}

#[test]
fn a_dry_run_writes_nothing_and_foresees_the_steps_and_the_disk() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    let flags = "--eval-data shards --model-size mini --save-steps 2 --num-train-epochs 2";
    let before = sandbox.tree("");
    let dry = train(&sandbox, "out", &format!("{flags} --dry-run --json")).ok().json();
    assert!(sandbox.tree("") == before && !sandbox.path("out").exists());

    let words = ["too large for the text", "vocabulary is too large", "the run is too short"];
    assert!(words.iter().all(|word| dry["advice"].to_string().contains(word)), "{dry}");
    train(&sandbox, "out", flags).exits(0, &words);
    assert_eq!(dry["steps"], sandbox.json("out/trainer_state.json")["global_step"]);
    assert_eq!(dry["epochs"], 2.0);
    let written: usize = sandbox.tree("out").values().map(Vec::len).sum();
    let share = dry["disk_bytes"].as_f64().unwrap() / written as f64;
    assert!((0.99..1.01).contains(&share), "{share}");
    // The weights, their gradients and their momenta.
    let weights = sandbox.files("out")["model.safetensors"].len() as u64;
    assert!(dry["peak_memory_bytes"].as_u64().unwrap() > 3 * weights);
}

#[test]
fn auto_says_why_and_a_resumed_run_keeps_its_choice() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    let words = ["size:  tiny", "deep-tiny has over two weights for each token of the text"];
    train(&sandbox, "out", "--model-size auto --max-steps 2").exits(0, &words);
    train(&sandbox, "bad", "--model-size auto --hidden-size 64").fails(&["name a size"]);

    // As if a faster machine had begun the run.
    train(&sandbox, "moved", "--model-size mini --per-device-train-batch-size 4 --max-steps 1")
        .ok();
    for state in ["moved/trainer_state.json", "moved/checkpoint-1/trainer_state.json"] {
        let choice = serde_json::json!({ "size": "mini", "batch_size": 4 });
        sandbox.edit_json(state, |state| state["auto"] = choice);
    }
    train(&sandbox, "moved", "--model-size auto --max-steps 2")
        .exits(0, &["resuming", "hidden 256"]);
}

#[test]
fn auto_does_not_spend_hours_on_a_page_of_text() {
    let sandbox = Sandbox::with_shards(10, "--max-seq-length 24");
    let flags = "--model-size auto --max-time 100h";
    let advice = "the run is too short for the model";
    train(&sandbox, "out", flags).exits(0, &["after 500 epochs", "500 steps", advice]);
    train(&sandbox, "out", &flags.replace("100h", "200h"))
        .exits(0, &["up to date", "--num-train-epochs in place of --max-time"]);
    train(&sandbox, "out", "--model-size auto --num-train-epochs 502")
        .exits(0, &["resuming", "502 steps"]);
    for (dir, model, steps) in [
        ("given", "--hidden-size 16", "500 steps"),
        ("continued", "--model-name-or-path given --auto-batch", "100 steps"),
    ] {
        let flags = format!("{model} --max-time 100h");
        train(&sandbox, dir, &flags).exits(0, &["ends early", steps]);
        train(&sandbox, dir, &flags).exits(0, &["up to date"]);
    }
}

#[test]
fn the_batch_and_the_rate_follow_the_length_of_the_run() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 32");
    train(&sandbox, "start", "--hidden-size 16 --max-steps 1").ok();
    // Some 30 million tokens, for which a step has 4,096.
    let long = "--num-train-epochs 10000";
    let (new, pretrained) = ("--hidden-size 16 --optim muon", "--model-name-or-path start");
    for (flags, rows, rate) in [
        (new.into(), 32, "3.0e-3"),
        (format!("{new} {long}"), 128, "6.0e-3"),
        (format!("{pretrained} {long}"), 8, "5.0e-5"),
        (format!("{pretrained} --auto-batch --learning-rate 2e-5"), 8, "2.0e-5"),
        (
            format!(
                "{pretrained} --auto-batch {long} --per-device-train-batch-size 9 --learning-rate 3e-5"
            ),
            9,
            "3.0e-5",
        ),
        (format!("{pretrained} --auto-batch {long}"), 128, "2.0e-4"),
    ] {
        let line = format!("burn-bert-mlm train --train-data shards --output-dir {rate} {flags}");
        let mut run =
            sandbox.command(&line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
        let summary = lines.filter(|line| line.starts_with("data:") || line.starts_with("run:"));
        let summary = String::from_iter(summary.take(2));
        run.kill().and_then(|()| run.wait()).unwrap();
        assert!(
            summary.contains(&format!("; {rows} rows a step")) && summary.contains(rate),
            "{flags}: {summary}"
        );
    }
}

#[test]
fn a_grown_rate_does_not_grow_again_in_a_resumed_run() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 32");
    train(&sandbox, "start", "--hidden-size 16 --max-steps 1").ok();
    let flags = "--model-name-or-path start --auto-batch";
    train(
        &sandbox,
        "out",
        &format!("{flags} --max-steps 1 --per-device-train-batch-size 32 --learning-rate 4e-5"),
    )
    .ok();
    // As if a long run had planned that batch, from a rate of 2e-5.
    for state in ["out/trainer_state.json", "out/checkpoint-1/trainer_state.json"] {
        sandbox.edit_json(state, |state| state["plan"] = serde_json::json!({ "batch_size": 32 }));
    }
    for more in ["--max-steps 2 --learning-rate 2e-5", "--max-steps 3"] {
        train(&sandbox, "out", &format!("{flags} {more}"))
            .exits(0, &["resuming", "rate of 4.0e-5"]);
    }
}

#[test]
fn sequences_grow_to_whole_rows_also_in_a_resumed_run() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24 --packing concat");
    // Without learning, a step's loss depends only on how its rows are cut.
    let flags =
        "--hidden-size 16 --max-steps 20 --logging-steps 1 --save-steps 15 --learning-rate 1e-30";
    let losses = |first: usize| {
        train(&sandbox, &first.to_string(), &format!("{flags} --first-seq-length {first}")).ok();
        sandbox.column(&first.to_string(), "loss")
    };
    let [whole, six, twelve] = [24, 6, 12].map(losses);
    let steps_unlike_whole =
        |own: &[f64]| Vec::from_iter((0..20).filter(|&at| own[at] != whole[at]));
    assert_eq!(steps_unlike_whole(&six), Vec::from_iter((0..17).filter(|step| step % 8 != 7)));
    assert_eq!(steps_unlike_whole(&twelve), Vec::from_iter((0..14).filter(|step| step % 8 != 7)));

    std::fs::remove_dir_all(sandbox.path("6/checkpoint-20")).unwrap();
    std::fs::remove_file(sandbox.path("6/trainer_state.json")).unwrap();
    train(&sandbox, "6", flags).exits(0, &["resuming from 6/checkpoint-15"]);
    assert_eq!(sandbox.column("6", "loss"), six);
    train(&sandbox, "6", &format!("{flags} --first-seq-length 8"))
        .fails(&["first-seq-length was 6"]);
}

#[test]
fn a_sampled_softmax_learns_as_the_whole_one_does_however_the_batch_is_cut() {
    let sandbox = Sandbox::with_shards(600, "--max-seq-length 24");
    let flags = "--hidden-size 32 --eval-data shards --eval-strategy no --logging-steps 1 --json \
                 --precision f32";
    let loss = |dir: &str, more: &str| {
        train(&sandbox, dir, &format!("{flags} {more}")).ok().json()["eval_loss"].as_f64().unwrap()
    };
    let whole = loss("whole", "--max-steps 150");
    let sampled = loss("sampled", "--max-steps 150 --softmax-samples 100");
    assert!(sampled != whole && sampled < 1.05 * whole, "{sampled} against {whole}");
    let first = |dir: &str| sandbox.column(dir, "loss")[..5].to_vec();
    // One step's estimate depends on its sample.
    let mean = |dir: &str| sandbox.column(dir, "loss")[..30].iter().sum::<f64>() / 30.0;
    assert_close(&[mean("sampled")], &[mean("whole")], 0.02);

    let halves = "--per-device-train-batch-size 16 --gradient-accumulation-steps 2";
    loss("halves", &format!("--max-steps 150 --softmax-samples 100 {halves}"));
    assert_close(&first("halves"), &first("sampled"), 1e-5);
}

#[test]
fn only_a_new_model_against_the_clock_samples_its_softmax_unasked() {
    let sandbox = Sandbox::default();
    let words = String::from_iter((0..3000).map(|number| format!("w{number}\n")));
    sandbox.write("vocab.txt", format!("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n{words}"));
    sandbox.write("text.txt", words);
    sandbox
        .run("shard-writer text.txt --tokenizer vocab.txt --max-seq-length 24 --output-dir shards")
        .ok();
    let samples = |dir: &str, flags: &str| {
        train(&sandbox, dir, flags).ok();
        sandbox.json(&format!("{dir}/trainer_state.json"))["settings"]["softmax_samples"].as_u64()
    };
    assert_eq!(samples("timed", "--hidden-size 32 --max-time 1ms --device cpu"), Some(1024));
    assert_eq!(samples("counted", "--hidden-size 32 --max-steps 1"), None);
    assert_eq!(samples("wide", "--model-size mini --max-time 1ms"), None);
    assert_eq!(samples("continued", "--model-name-or-path timed --max-time 1ms"), None);
    assert_eq!(samples("off", "--hidden-size 32 --max-time 1ms --softmax-samples 0"), None);
    assert_eq!(samples("off", "--hidden-size 32 --max-time 1s"), None);
}

#[test]
fn a_run_against_the_clock_is_told_that_its_model_is_too_large() {
    let line = "burn-bert-mlm train --train-data shards --output-dir out --model-size mini \
                --per-device-train-batch-size 1 --max-time 1ms";
    Sandbox::with_format(1).run(line).exits(0, &["advice: the model is too large"]);
}

#[test]
fn a_dry_run_counts_at_most_one_checkpoint_a_step() {
    let line = "burn-bert-mlm train --train-data shards --output-dir out --hidden-size 8 \
                --max-steps 10 --save-time 0s --dry-run --json";
    let seconds = Sandbox::with_format(1).run(line).ok().json()["seconds"].as_f64().unwrap();
    assert!(seconds < 3600.0, "{seconds}");
}
