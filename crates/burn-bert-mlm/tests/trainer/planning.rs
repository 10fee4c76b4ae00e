//! What is known of a run before it starts, and what is chosen for it.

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
    let words = ["size:  tiny", "mini has more weights than the text has tokens"];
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
    let advice = "Give more --num-train-epochs, as the only length";
    train(&sandbox, "out", flags).exits(0, &["after 100 epochs", "100 steps", advice]);
    train(&sandbox, "out", &flags.replace("100h", "200h"))
        .exits(0, &["up to date", "--num-train-epochs in place of --max-time"]);
    train(&sandbox, "out", "--model-size auto --num-train-epochs 102")
        .exits(0, &["resuming", "102 steps"]);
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
