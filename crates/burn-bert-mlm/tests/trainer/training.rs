//! Training through the real command: what must not change a result, and what must be refused.

use std::process::Command;
use std::time::Duration;

use testkit::{Ran, Sandbox, assert_close};
use toolkit::random::Random;

const TRAIN: &str = "burn-bert-mlm train --train-data shards --hidden-size 32 --threads 2";
/// Dropout, several epochs, evaluation, rotation and a logging interval that straddles saves.
const BUSY: &str = "--eval-data shards --dropout 0.1 --per-device-train-batch-size 8 --logging-steps 4 \
                    --eval-steps 25 --save-steps 3 --save-total-limit 2";

fn train(sandbox: &Sandbox, dir: &str, flags: &str) -> Ran {
    sandbox.run(&format!("{TRAIN} --output-dir {dir} {flags}"))
}

#[track_caller]
fn assert_same_result(sandbox: &Sandbox, dir: &str, reference: &str) {
    let (found, expected) = (sandbox.files(dir), sandbox.files(reference));
    assert!(found.keys().eq(expected.keys()), "{:?}", found.keys());
    assert_eq!(
        Vec::from_iter(found.keys().filter(|name| found[*name] != expected[*name])),
        [""; 0]
    );
}

#[test]
fn how_a_step_is_cut_up_changes_neither_loss_nor_gradient() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    let run = |dir: &str, flags: &str| {
        train(
            &sandbox,
            dir,
            &format!("--dropout 0.1 --max-steps 20 --logging-steps 1 --learning-rate 1e-3 {flags}"),
        )
        .ok();
        [sandbox.column(dir, "loss"), sandbox.column(dir, "grad_norm")].concat()
    };
    let whole = run("whole", "--per-device-train-batch-size 8 --precision f32");
    assert_eq!(whole.len(), 40);
    for (dir, flags) in [
        ("accumulated", "--per-device-train-batch-size 2 --gradient-accumulation-steps 4"),
        ("recomputed", "--per-device-train-batch-size 8 --gradient-checkpointing"),
    ] {
        assert_close(&run(dir, &format!("{flags} --precision f32")), &whole, 1e-5);
    }
    let in_bf16 = "--per-device-train-batch-size 8 --precision bf16";
    let recomputed = run("recomputed-in-bf16", &format!("{in_bf16} --gradient-checkpointing"));
    assert_close(&recomputed, &run("in-bf16", in_bf16), 1e-5);
}

/// `BERTSMITH_KILLS=50` gives the long form.
#[test]
fn a_run_that_is_killed_again_and_again_ends_bit_equal() {
    let wanted: u64 = std::env::var("BERTSMITH_KILLS").map_or(10, |count| count.parse().unwrap());
    assert_kills_change_nothing(wanted, "f32");
    assert_kills_change_nothing(wanted.div_ceil(2), "bf16");
}

fn assert_kills_change_nothing(wanted: u64, precision: &str) {
    let (sandbox, mut random) =
        (Sandbox::with_shards(150, "--max-seq-length 24"), Random::new(&[0]));
    let flags = format!("{BUSY} --max-steps {} --precision {precision}", 40 * wanted);
    train(&sandbox, "unbroken", &flags).ok();
    for kill in 0..wanted {
        let newest = sandbox.checkpoints("killed").pop();
        let mut child =
            sandbox.command(&format!("{TRAIN} --output-dir killed {flags}")).spawn().unwrap();
        // Two kills in three come after some progress, and the rest while it starts or resumes.
        while kill % 3 > 0
            && sandbox.checkpoints("killed").pop() <= newest
            && child.try_wait().unwrap().is_none()
        {
            std::thread::sleep(Duration::from_micros(200));
        }
        std::thread::sleep(Duration::from_micros(random.below(15_000) as u64));
        child.kill().unwrap();
        let ran = Ran::from(child.wait_with_output().unwrap());
        assert_eq!(ran.code, None, "it ended before kill {kill}: {ran:?}");
    }
    train(&sandbox, "killed", &flags).exits(0, &["resuming"]);
    assert_same_result(&sandbox, "killed", "unbroken");
    assert_eq!(sandbox.checkpoints("killed"), sandbox.checkpoints("unbroken"));
}

#[test]
fn signals_save_and_a_second_run_is_refused() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    let flags = "--max-steps 600 --logging-steps 1 --save-steps 9999 --save-total-limit 1 --per-device-train-batch-size 8";
    train(&sandbox, "unbroken", flags).ok();
    for signal in ["-INT", "-TERM"] {
        let logged = || {
            std::fs::read_to_string(sandbox.path("out/metrics.csv"))
                .map_or(0, |text| text.lines().count())
        };
        let (before, mut child) = (
            logged(),
            sandbox.command(&format!("{TRAIN} --output-dir out {flags}")).spawn().unwrap(),
        );
        while logged() < before + 3 && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        let send = |signal| {
            assert!(
                Command::new("bash")
                    .args(["-c", &format!("kill {signal} {}", child.id())])
                    .status()
                    .unwrap()
                    .success()
            )
        };
        send("-STOP");
        train(&sandbox, "out", flags).fails(&["another run"]);
        send(signal);
        send("-CONT");
        Ran::from(child.wait_with_output().unwrap()).fails(&["interrupted", "saved"]);
        assert_eq!(sandbox.checkpoints("out").pop(), Some(logged() as u64 - 1));
    }
    train(&sandbox, "out", flags).ok();
    assert_same_result(&sandbox, "out", "unbroken");
}

#[test]
fn a_rerun_is_up_to_date_goes_on_or_names_the_change() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    let flags = |more: &str| {
        format!("--lr-scheduler-type constant --save-steps 5 --logging-steps 5 {more}")
    };
    train(&sandbox, "long", &flags("--max-steps 20")).ok();
    train(&sandbox, "out", &flags("--max-steps 10")).ok();
    train(
        &sandbox,
        "out",
        &flags("--max-steps 10 --per-device-train-batch-size 16 --gradient-accumulation-steps 2"),
    )
    .exits(0, &["up to date"]);
    train(&sandbox, "out", &flags("--max-steps 10 --seed 1 --dropout 0.2")).fails(&[
        "seed was 42 and is 1",
        "dropout",
        "--overwrite-output-dir",
    ]);
    train(&sandbox, "out", &flags("--max-steps 5")).fails(&["was 10 steps and is 5"]);

    sandbox.edit("out/checkpoint-10/optimizer.safetensors", |bytes| bytes.truncate(100));
    sandbox
        .limited("-f 40", &format!("{TRAIN} --output-dir out {}", flags("--max-steps 20")))
        .fails(&["checkpoint-10 is damaged", "cannot write"]);
    assert_eq!(sandbox.checkpoints("out"), [5]);
    sandbox.run("burn-bert-mlm fill-mask --model-name-or-path out [MASK]").fails(&["unfinished"]);
    train(&sandbox, "out", &flags("--max-steps 20")).exits(0, &["resuming from out/checkpoint-5"]);
    // The weights of step 10 had no whole checkpoint, so they were set aside.
    std::fs::remove_file(sandbox.path("out/model.safetensors.replaced")).unwrap();
    assert_same_result(&sandbox, "out", "long");

    sandbox.run("shard-writer text.txt --tokenizer vocab --output-dir shards --max-seq-length 24 --seed 1").ok();
    train(&sandbox, "out", &flags("--max-steps 20")).fails(&["train-data has changed"]);
    sandbox.write("out/notes.txt", "mine");
    sandbox.write("out/checkpoint-15/notes.txt", "mine too");
    train(&sandbox, "out", "--max-steps 2 --overwrite-output-dir").ok();
    assert_eq!(sandbox.checkpoints("out"), [2, 15]);
    assert!(
        sandbox.read("out/notes.txt") == "mine" && sandbox.files("out/checkpoint-15").len() == 1
    );
    train(&sandbox, "out", "--max-steps 15").ok();
    assert_eq!(sandbox.read("out/checkpoint-15/notes.txt"), "mine too");

    sandbox.edit("out/README.md", |card| card.extend(b"My own words."));
    sandbox
        .limited("-f 0", &format!("{TRAIN} --output-dir out --max-steps 16"))
        .fails(&["cannot write"]);
    train(&sandbox, "out", "--max-steps 16").exits(0, &["README.md was edited"]);
    std::fs::remove_file(sandbox.path("out/.bertsmith")).unwrap();
    train(&sandbox, "out", "--max-steps 17").exits(0, &["resuming from out/checkpoint-16"]);
    assert!(sandbox.read("out/README.md").ends_with("My own words."));
    sandbox.write("theirs/config.json", "{}");
    train(&sandbox, "theirs", "--max-steps 2 --overwrite-output-dir")
        .fails(&["config.json", "did not write"]);
}

#[test]
fn rotation_spares_the_best_which_can_be_exported() {
    // Held-out text that is unlike the training text gets worse as the model learns.
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    sandbox.write("odd.txt", "zq xj vk qz jx kv\n".repeat(40));
    sandbox.run("shard-writer odd.txt --tokenizer vocab --output-dir odd --max-seq-length 24").ok();
    let flags = "--eval-data odd --init normal --max-steps 120 --eval-steps 10 --save-steps 10 \
                 --save-total-limit 3 --precision f32";
    let report =
        train(&sandbox, "out", &format!("{flags} --load-best-model-at-end --json")).ok().json();
    let losses = sandbox.column("out", "eval_loss");
    let best = (0..12).min_by(|&a, &b| losses[a].total_cmp(&losses[b])).unwrap();
    assert_eq!(sandbox.checkpoints("out"), [10 * best as u64 + 10, 110, 120]);
    let exported = sandbox
        .run("burn-bert-mlm eval --model-name-or-path out --eval-data odd --json")
        .ok()
        .json();
    assert!(
        report["eval_loss"] == losses[best] && exported == sandbox.json("out/eval_results.json")
    );

    std::fs::remove_dir_all(sandbox.path(&format!("out/checkpoint-{}", 10 * best + 10))).unwrap();
    let (again, before) = (format!("{flags} --load-best-model-at-end"), sandbox.files("out"));
    train(&sandbox, "out", &again).exits(0, &["up to date"]);
    train(&sandbox, "out", flags).fails(&["only copy of the best"]);
    train(&sandbox, "out", &again.replace("120", "121")).fails(&["only copy of the best"]);
    assert!(sandbox.files("out") == before);
    sandbox.edit_json("out/config.json", |config| config["mine"] = true.into());
    train(&sandbox, "out", &again).fails(&["only copy of the best"]);
    let state = sandbox.read("out/trainer_state.json");
    std::fs::remove_file(sandbox.path("out/trainer_state.json")).unwrap();
    train(&sandbox, "out", &again).fails(&["only copy of the best"]);
    sandbox.write("out/trainer_state.json", state);
    std::fs::remove_file(sandbox.path("out/model.safetensors")).unwrap();
    train(&sandbox, "out", flags).ok();
}

#[test]
fn saving_smaller_embeddings_changes_neither_the_run_nor_the_best_weights() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    sandbox.write("odd.txt", "zq xj vk qz jx kv\n".repeat(40));
    sandbox.run("shard-writer odd.txt --tokenizer vocab --output-dir odd --max-seq-length 24").ok();
    let train = |dir: &str, flags: &str| {
        let recipe = "--lr-scheduler-type constant --learning-rate 1e-2";
        train(&sandbox, dir, &format!("{recipe} --eval-data odd {flags}")).ok();
    };
    let weights = |dir: &str| sandbox.files(dir).remove("model.safetensors").unwrap();
    train("whole", "--max-steps 60");
    train("resumed", "--max-steps 30 --save-steps 7");
    assert!(sandbox.json("resumed/checkpoint-30/trainer_state.json")["embedding_scale"].is_f64());
    train("resumed", "--max-steps 60 --save-steps 7");
    assert!(weights("resumed") == weights("whole"));
    assert!(weights("whole/checkpoint-60") == weights("whole"));

    train("best", "--max-steps 60 --eval-steps 20 --load-best-model-at-end --precision f32");
    let best = sandbox.json("best/trainer_state.json")["exported_step"].clone();
    assert!(best != 60 && weights(&format!("best/checkpoint-{best}")) == weights("best"));
}

#[test]
fn a_diverging_run_stops_and_a_stuck_one_says_so() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    let flags =
        "--learning-rate 1e30 --warmup-steps 1 --save-steps 1 --save-total-limit 1 --precision f32";
    train(&sandbox, "out", &format!("{flags} --max-steps 9"))
        .fails(&["not finite at step 3", "checkpoint-1 is the last good"]);
    sandbox.run("burn-bert-mlm score --model-name-or-path out/checkpoint-1 owl").ok();
    sandbox
        .run("burn-bert-mlm score --model-name-or-path out/checkpoint-2.diverged owl")
        .fails(&["not finite"]);
    train(&sandbox, "short", &format!("{flags} --max-steps 2")).fails(&["not finite"]);
    assert!(!sandbox.path("short/model.safetensors").exists());
    train(&sandbox, "stuck", "--learning-rate 1e-7 --max-steps 250")
        .exits(0, &["the loss is stuck", "--learning-rate"]);
}

#[test]
fn max_time_fits_the_schedule_into_the_time() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    sandbox.write("r.toml", "[burn-bert-mlm]\nmax-steps = 1\nlearning-rate = 0.001\ntop-k = 2");
    let report = train(&sandbox, "out", "--config r.toml --max-time 2s --logging-steps 1 --json")
        .ok()
        .json();
    let rates = sandbox.column("out", "learning_rate");
    assert!(rates[0] == 0.0 && rates.contains(&0.001) && *rates.last().unwrap() < 0.001);
    // The rate falls to 0 with the time that is left, so a step that began too late would have none.
    assert!(rates[1..].iter().all(|&rate| rate > 0.0));
    let seconds = sandbox.json("out/trainer_state.json")["seconds"].as_f64().unwrap();
    assert!(seconds >= 2.0 && seconds <= report["train_runtime"].as_f64().unwrap());
    // Starting up is no part of the schedule, or it could use up the warmup.
    let start_up = sandbox.json("out/trainer_state.json")["start_up_seconds"].as_f64().unwrap();
    assert!(0.0 < start_up && start_up < seconds);
    // The clock that it goes by is the real one: the steps alone took no longer.
    let tokens = sandbox.json("out/trainer_state.json")["counts"]["tokens"].as_f64().unwrap();
    assert!(tokens / report["train_tokens_per_second"].as_f64().unwrap() <= seconds + 0.01);
}

#[test]
fn a_slow_start_does_not_use_up_the_warmup() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    let flags = "--learning-rate 0.001 --warmup-ratio 0.5 --logging-steps 1 --max-time";
    train(&sandbox, "out", &format!("{flags} 1ms")).ok();
    // As if starting up had taken all but a second of an hour, and the first step no time.
    for folder in ["out", "out/checkpoint-1"] {
        let path = format!("{folder}/trainer_state.json");
        let mut state = sandbox.json(&path);
        (state["start_up_seconds"], state["seconds"]) = (3599.0.into(), 3599.0.into());
        sandbox.write(&path, state.to_string());
    }
    train(&sandbox, "out", &format!("{flags} 1h")).ok();
    assert_eq!(sandbox.column("out", "learning_rate")[..2], [0.0, 0.0]);
}

#[test]
fn what_does_not_fit_is_refused_before_the_first_step() {
    let sandbox = Sandbox::with_shards(150, "--max-seq-length 24");
    train(&sandbox, "model", "--max-steps 1").ok();
    let continued = |data: &str| {
        sandbox.run(&format!(
            "burn-bert-mlm train --model-name-or-path model --output-dir out --train-data {data}"
        ))
    };
    sandbox
        .run("shard-writer text.txt --tokenizer vocab --output-dir wide --max-seq-length 40")
        .ok();
    continued("wide").fails(&["40 tokens", "24 positions"]);
    sandbox.run("vocab-train text.txt --output-dir cased --vocab-size 300 --cased").ok();
    sandbox
        .run("shard-writer text.txt --tokenizer cased --output-dir other --max-seq-length 24")
        .ok();
    continued("other").fails(&["another tokenizer"]);
    continued("shards other").fails(&["another tokenizer"]);
    train(&sandbox, "out", "--eval-data other")
        .fails(&["other: was written with another tokenizer"]);
    sandbox.write("unknown.txt", "ж ж ж");
    sandbox
        .run("shard-writer unknown.txt --tokenizer vocab --output-dir unknown --max-seq-length 24")
        .ok();
    train(&sandbox, "out", "--eval-data unknown").fails(&["no target"]);
    train(&sandbox, "out", "--num-attention-heads 5").fails(&["not a multiple"]);
    std::fs::remove_file(sandbox.path("wide/data_params.json")).unwrap();
    continued("wide").fails(&["wide", "unfinished"]);

    let config = sandbox.read("model/config.json");
    for (key, value, cause) in [
        ("model_type", "\"deberta-v2\"", "deberta-v2"),
        ("hidden_act", "\"mish\"", "mish"),
        ("position_embedding_type", "\"relative_key\"", "relative_key"),
        ("vocab_size", "299", "300 tokens"),
        ("num_hidden_layers", "1", "has no place for"),
        ("num_hidden_layers", "3", "is missing"),
        ("intermediate_size", "9", "has the shape"),
    ] {
        sandbox.edit_json("model/config.json", |json| json[key] = value.parse().unwrap());
        continued("shards").fails(&[cause]);
        sandbox.write("model/config.json", &config);
    }
    sandbox.edit("model/model.safetensors", |bytes| bytes.truncate(bytes.len() - 1));
    continued("shards").fails(&["model.safetensors", "truncated"]);
    assert!(sandbox.files("out").is_empty());
}

#[test]
fn a_new_models_optimizer_and_rate_follow_its_width_and_its_steps() {
    let sandbox = Sandbox::with_shards(150, "");
    sandbox
        .run("shard-writer text.txt --tokenizer vocab --output-dir long --max-seq-length 512")
        .ok();
    for (flags, optimizer, rate) in [
        ("--per-device-train-batch-size 2 --eval-data long", "adamw", 7.5e-4),
        ("--per-device-train-batch-size 2 --train-data long", "adamw", 7.5e-4),
        ("--per-device-train-batch-size 64", "muon", 6e-3),
        ("--optim adamw", "adamw", 3e-3),
        ("--per-device-train-batch-size 1 --gradient-accumulation-steps 2", "adamw", 7.5e-4),
        ("--hidden-size 512 --num-hidden-layers 1", "muon", 1.5e-3),
        ("--hidden-size 512 --num-hidden-layers 1 --optim adamw", "adamw", 3.75e-4),
    ] {
        let command = "burn-bert-mlm train --train-data shards --output-dir out --max-steps 1";
        sandbox.run(&format!("{command} --overwrite-output-dir {flags}")).ok();
        let settings = &sandbox.json("out/trainer_state.json")["settings"];
        assert_eq!(settings["optim"], optimizer, "{flags}");
        assert_eq!(settings["learning_rate"], rate, "{flags}");
    }
}

#[test]
fn a_model_made_for_longer_rows_goes_on_with_them_until_its_config_changes() {
    let sandbox = Sandbox::with_format(1);
    let train = "burn-bert-mlm train --max-steps 1 --train-data";
    sandbox.run(&format!("{train} shards --output-dir short --max-position-embeddings 48")).ok();
    sandbox
        .run("shard-writer text.txt --tokenizer vocab --output-dir long --max-seq-length 48")
        .ok();
    let longer = format!("{train} long --model-name-or-path short --output-dir second");
    sandbox.run(&longer).ok();
    sandbox.edit_json("short/config.json", |config| config["layer_norm_eps"] = 1e-5.into());
    sandbox.run(&longer).fails(&["model-name-or-path has changed"]);
}

#[test]
fn an_export_has_dropout_for_finetuning_and_a_true_pad_id() {
    let sandbox = Sandbox::with_shards(20, "--max-seq-length 24");
    train(&sandbox, "new", "--max-steps 1 --dropout 0").ok();
    assert_eq!(sandbox.json("new/trainer_state.json")["settings"]["dropout"][0], 0.0);
    let config = sandbox.json("new/config.json");
    assert!(config["hidden_dropout_prob"] == 0.1 && config["attention_probs_dropout_prob"] == 0.1);

    sandbox.write(
        "moved/vocab.txt",
        sandbox.read("new/vocab.txt").replacen("[PAD]\n[UNK]", "[UNK]\n[PAD]", 1),
    );
    sandbox.write("moved/tokenizer_config.json", sandbox.read("new/tokenizer_config.json"));
    sandbox.write("moved/model.safetensors", &sandbox.files("new")["model.safetensors"]);
    sandbox.write(
        "moved/config.json",
        sandbox.read("new/config.json").replace("\"pad_token_id\": 0,", ""),
    );
    sandbox.run("vocab-check moved").exits(0, &["pad_token_id is absent", "has the id 1"]);
    sandbox
        .run("shard-writer text.txt --tokenizer moved --output-dir shards --max-seq-length 24")
        .ok();
    sandbox.run("burn-bert-mlm train --train-data shards --model-name-or-path moved --output-dir out --max-steps 1").ok();
    assert_eq!(sandbox.json("out/config.json")["pad_token_id"], 1);
}
