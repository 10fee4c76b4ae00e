//! Nothing that took time to make is lost, and no record describes other bytes than were used.

use std::process::Command;

use testkit::faults::Fault;
use testkit::hub::{Answer, Server};
use testkit::{Ran, Sandbox};

const TRAIN: &str = "burn-bert-mlm train --train-data shards --hidden-size 16 --num-hidden-layers 1 \
    --threads 1 --per-device-train-batch-size 2 --lr-scheduler-type constant";

fn sandbox() -> Sandbox {
    Sandbox::with_shards(12, "--max-seq-length 24")
}

fn train(sandbox: &Sandbox, flags: &str) -> Ran {
    sandbox.run(&format!("{TRAIN} {flags}"))
}

#[test]
fn an_io_error_at_any_operation_of_a_resumed_run_loses_nothing_and_is_named() {
    let start = sandbox();
    let flags = "--output-dir out --eval-data shards --logging-steps 1 --save-steps 2 --max-steps";
    train(&start, &format!("{flags} 4")).ok();
    start.write("out/README.md", b"Mod\xe8le, in Latin-1");
    start.edit_json("out/config.json", |config| config["mine"] = true.into());
    let (before, line) = (start.tree(""), format!("{TRAIN} {flags} 5"));
    start.run(&line).exits(0, &["resuming from out/checkpoint-4"]);

    let finished = start.tree("");

    let (mut operations, mut failures) = (0, 0);
    loop {
        let sandbox = Sandbox::default();
        before.iter().for_each(|(name, bytes)| sandbox.write(name, bytes));
        operations += 1;
        let Some(ran) = sandbox.faulty(Fault { nth: operations, ..Fault::default() }, &line) else {
            break;
        };
        let after = sandbox.tree("");
        let is_among = |name: &str, others: &[&str]| {
            others.iter().any(|other| after.get(*other) == Some(&before[name]))
        };
        for name in
            before.keys().filter(|name| name.contains("checkpoint-") || name.ends_with("README.md"))
        {
            // The state of the checkpoint that the run goes on from learns its new length.
            let is_renewed =
                after.get(name) == finished.get(name) && name.ends_with("4/trainer_state.json");
            assert!(is_among(name, &[name]) || is_renewed, "{name} is lost: {ran:?}");
        }
        assert!(
            is_among("out/config.json", &["out/config.json", "out/config.json.changed"]),
            "{ran:?}"
        );
        let weights = &after["out/model.safetensors"];
        assert!(
            [&before["out/model.safetensors"], &finished["out/model.safetensors"]]
                .contains(&weights)
        );
        assert!(!ran.stderr.contains("damaged") && !ran.stderr.contains("truncated"), "{ran:?}");
        if ran.code != Some(0) {
            ran.fails(&["Input/output error"]);
            failures += 1;
            sandbox.run(&line).ok();
        }
        for name in ["model.safetensors", "trainer_state.json", "metrics.csv"] {
            assert!(
                sandbox.files("out")[name] == start.files("out")[name],
                "{name}, at operation {operations}"
            );
        }
    }
    assert!(failures > 200, "{failures} of {operations}");
}

#[test]
fn a_damaged_checkpoint_is_set_aside_and_a_lone_model_is_not_trained_over() {
    let sandbox = sandbox();
    let flags = "--output-dir out --save-steps 2 --max-steps";
    train(&sandbox, &format!("{flags} 6")).ok();
    sandbox.edit("out/checkpoint-4/optimizer.safetensors", |bytes| bytes.truncate(100));
    std::fs::remove_file(sandbox.path("out/checkpoint-6/trainer_state.json")).unwrap();
    let finished = sandbox.files("out")["model.safetensors"].clone();
    let damaged = [4, 6].map(|step| sandbox.files(&format!("out/checkpoint-{step}")));
    train(&sandbox, &format!("{flags} 7"))
        .exits(0, &["resuming from out/checkpoint-2", "kept as out/checkpoint-4.damaged"]);
    assert!(damaged == [4, 6].map(|step| sandbox.files(&format!("out/checkpoint-{step}.damaged"))));
    assert!(sandbox.files("out")["model.safetensors.replaced"] == finished);

    for step in sandbox.checkpoints("out") {
        std::fs::remove_dir_all(sandbox.path(&format!("out/checkpoint-{step}"))).unwrap();
    }
    std::fs::remove_file(sandbox.path("out/trainer_state.json")).unwrap();
    train(&sandbox, &format!("{flags} 7")).fails(&["no checkpoint to go on from"]);
    sandbox.write("out/README.md", "Mine");
    train(&sandbox, &format!("{flags} 1 --overwrite-output-dir")).ok();
    assert_eq!(sandbox.read("out/README.md.changed"), "Mine");
    assert!(sandbox.path("out/checkpoint-4.damaged").exists());
}

#[test]
fn no_input_is_replaced_however_it_is_named() {
    let sandbox = sandbox();
    train(&sandbox, "--output-dir out --max-steps 2").ok();
    let link = |target: &str, name: &str| {
        std::os::unix::fs::symlink(sandbox.path(target), sandbox.path(name)).unwrap()
    };
    link("out/checkpoint-2", "best");
    sandbox.copy("out/checkpoint-2", "linked");
    std::fs::remove_file(sandbox.path("linked/model.safetensors")).unwrap();
    link("out/checkpoint-2/model.safetensors", "linked/model.safetensors");
    let before = sandbox.tree("out");
    let line = "burn-bert-mlm train --train-data shards --output-dir out --overwrite-output-dir --max-steps 1";
    for input in [
        "--model-name-or-path out/checkpoint-2/model.safetensors",
        "--model-name-or-path best/model.safetensors",
        "--model-name-or-path best",
        "--model-name-or-path linked",
        "--tokenizer out/tokenizer.json",
    ] {
        sandbox.run(&format!("{line} {input}")).fails(&["in the output folder"]);
        assert!(sandbox.tree("out") == before, "{input}");
    }
}

#[test]
fn shards_that_change_during_a_run_stop_it_and_touched_ones_do_not() {
    let sandbox = sandbox();
    let write = |dir: &str, seed: u8| {
        let flags = format!("--max-seq-length 24 --output-dir {dir} --seed {seed}");
        sandbox.run(&format!("shard-writer text.txt --tokenizer vocab {flags}")).ok();
    };
    write("held", 1);
    write("other", 2);
    let line = |dir: &str| {
        format!(
            "{TRAIN} --eval-data held --max-steps 6 --save-steps 2 --eval-steps 3 --output-dir {dir}"
        )
    };
    let during = |script: &str, dir: &str| {
        let fault = Fault {
            operation: "rename",
            path: ".checkpoint-2.partial",
            script,
            ..Fault::default()
        };
        sandbox.faulty(fault, &line(dir)).unwrap()
    };
    during("touch held/* shards/*", "touched").ok();

    during("cp other/shard-00000.h5 held/", "out").fails(&["held/shard-00000.h5: has changed"]);
    assert_eq!(sandbox.checkpoints("out"), [2, 3]);
    write("held", 1);
    sandbox.run(&line("out")).exits(0, &["resuming from out/checkpoint-3"]);
    assert_eq!(sandbox.read("out/metrics.csv"), sandbox.read("touched/metrics.csv"));

    during("cp held/shard-00000.h5 shards/", "spoiled")
        .fails(&["shards/shard-00000.h5: has changed", "step 2 is saved"]);
    assert_eq!(sandbox.checkpoints("spoiled"), [2]);
}

#[test]
fn a_hang_up_saves_unless_the_run_is_under_nohup() {
    let sandbox = sandbox();
    let fault = Fault {
        operation: "write",
        path: "metrics.csv",
        nth: 4,
        script: "kill -HUP $PPID",
        ..Fault::default()
    };
    let line = |dir: &str| format!("{TRAIN} --max-steps 9 --logging-steps 1 --output-dir {dir}");
    let with_hang_up = |disposition: &str, dir: &str| {
        let (inner, mut outer) = (sandbox.faulty_command(fault, &line(dir)), Command::new("env"));
        outer
            .arg(disposition)
            .arg(inner.get_program())
            .args(inner.get_args())
            .current_dir(sandbox.path(""));
        outer.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Ran::from(outer.output().unwrap())
    };
    with_hang_up("--default-signal=HUP", "out").fails(&["interrupted at step 3, which is saved"]);
    sandbox
        .run("burn-bert-mlm fill-mask --model-name-or-path out [MASK]")
        .fails(&["unfinished", "out/checkpoint-3"]);
    with_hang_up("--ignore-signal=HUP", "kept").exits(0, &["[fault: ", "9 steps"]);
}

#[test]
fn checkpoints_do_not_grow_with_the_log_and_still_resume_it_whole() {
    let sandbox = sandbox();
    let flags = "--logging-steps 1 --save-steps 200 --max-steps";
    train(&sandbox, &format!("--output-dir unbroken {flags} 800")).ok();
    train(&sandbox, &format!("--output-dir out {flags} 600")).ok();
    let size =
        |step: u32| sandbox.read(&format!("out/checkpoint-{step}/trainer_state.json")).len() as f64;
    assert!(size(600) < 1.02 * size(200));
    sandbox.copy("out/checkpoint-600", "moved/checkpoint-600");

    train(&sandbox, &format!("--output-dir out {flags} 800")).ok();
    assert!(sandbox.files("out") == sandbox.files("unbroken"));
    assert_eq!(
        sandbox.json("out/trainer_state.json")["log_history"].as_array().unwrap().len(),
        800
    );
    train(&sandbox, &format!("--output-dir moved {flags} 800"))
        .exits(0, &["log_history.jsonl is missing"]);
    assert_eq!(sandbox.column("moved", "loss"), sandbox.column("unbroken", "loss")[500..]);
}

#[test]
fn the_writers_counts_spare_a_pass_over_the_data_and_equal_it() {
    let sandbox = Sandbox::with_shards(3000, "--max-seq-length 24");
    let reads_every_row = |dir: &str| {
        let fault = Fault {
            operation: "pread",
            path: "shard-",
            nth: 2000,
            script: "true",
            ..Fault::default()
        };
        sandbox.faulty(fault, &format!("{TRAIN} --max-steps 1 --output-dir {dir}")).is_some()
    };
    assert!(!reads_every_row("stored"));
    sandbox.edit_json("shards/data_params.json", |params| {
        params["outputs"].as_object_mut().unwrap().remove("token_counts.json");
    });
    assert!(reads_every_row("counted"));
    assert_eq!(sandbox.read("stored/token_counts.json"), sandbox.read("counted/token_counts.json"));
}

#[test]
fn too_little_memory_is_an_error_that_names_the_flags() {
    let sandbox = Sandbox::with_shards(150, "");
    let line = "burn-bert-mlm train --train-data shards --output-dir out --max-steps 1 --threads 1 --device cpu";
    let remedy = "--per-device-train-batch-size";
    sandbox.limited("-v 1500000", &format!("{line} --model-size large")).fails(&["memory", remedy]);
    // Its activations would take hundreds of terabytes.
    let huge = "--num-hidden-layers 1024 --hidden-size 64 --intermediate-size 65536 --per-device-train-batch-size 65536";
    sandbox.limited("-v 4000000", &format!("{line} {huge}")).fails(&["too little memory", remedy]);
    assert!(sandbox.checkpoints("out").is_empty());
}

#[test]
fn a_checkpoint_with_a_huge_loss_is_not_called_good_and_replaces_none() {
    let sandbox = sandbox();
    let line = "burn-bert-mlm train --train-data shards --hidden-size 16 --output-dir out --init normal --optim adamw \
                --learning-rate 1e3 --weight-decay 0.1 --lr-scheduler-type constant-with-warmup --warmup-steps 1 \
                --save-steps 1 --save-total-limit 1 --logging-steps 1 --max-steps 40 --precision f32";
    sandbox.run(line).fails(&["not finite", "checkpoint-1 is the last good"]);
    let losses = sandbox.column("out", "loss");
    assert!(losses[1] < 6.0 && losses[2] > 100.0 && losses.len() > 3, "{losses:?}");
    assert_eq!(sandbox.checkpoints("out")[0], 1);
}

#[test]
fn a_resumed_run_keeps_the_commit_that_it_started_with() {
    let sandbox = sandbox();
    train(&sandbox, "--output-dir aa --max-steps 1").ok();
    train(&sandbox, "--output-dir bb --max-steps 2").ok();
    let hub = |main: &'static str| {
        let commits = [("aa", sandbox.files("aa")), ("bb", sandbox.files("bb"))];
        Server::start(move |request, _| {
            let revision = request.path.split('/').nth(4).unwrap().replace("main", main);
            let (commit, files) = commits.iter().find(|(commit, _)| *commit == revision).unwrap();
            files
                .get(request.file())
                .map_or(Answer::status(404), |file| Answer::file(request, commit, file))
        })
    };
    let run = |server: &Server, flags: &str| {
        let line = format!(
            "burn-bert-mlm train --train-data shards --model-name-or-path owner/base --output-dir out {flags}"
        );
        Ran::from(server.serve(&mut sandbox.command(&line)).output().unwrap())
    };
    let commit = || sandbox.json("out/trainer_state.json")["hub_commits"]["owner/base"].clone();
    run(&hub("aa"), "--max-steps 1").ok();
    assert!(sandbox.read("out/README.md").contains("\nbase_model: \"owner/base\"\n"));
    std::fs::remove_dir_all(sandbox.path("hf")).unwrap();
    run(&hub("bb"), "--max-steps 2").exits(0, &["resuming"]);
    assert_eq!(commit(), "aa");
    run(&hub("bb"), "--max-steps 1 --overwrite-output-dir").ok();
    assert_eq!(commit(), "bb");
}

#[test]
fn a_command_in_slurms_interactive_shell_runs_alone() {
    let sandbox = sandbox();
    let mut command = sandbox.command(&format!("{TRAIN} --output-dir out --max-steps 1"));
    command.envs([("SLURM_STEP_NUM_TASKS", "4"), ("PMI_SIZE", "4"), ("SLURM_PTY_PORT", "1")]);
    Ran::from(command.output().unwrap()).ok();
}

#[test]
fn large_ranking_labels_are_no_sign_of_divergence() {
    let sandbox = sandbox();
    sandbox.write("views.tsv", String::from_iter((1..9).map(|n| format!("the\towl\t{n}00000\n"))));
    sandbox.run("shard-writer views.tsv --tokenizer vocab --task ranking --output-dir views").ok();
    let flags = "--output-dir out --max-steps 6 --save-steps 2 --save-total-limit 1";
    sandbox.run(&format!("{} {flags}", TRAIN.replace("shards", "views"))).ok();
    assert_eq!(sandbox.checkpoints("out"), [6]);
}

#[test]
fn a_link_beside_a_named_tokenizer_is_no_input() {
    let sandbox = sandbox();
    let flags = "--output-dir out --tokenizer vocab/tokenizer.json --max-steps";
    train(&sandbox, &format!("{flags} 2")).ok();
    std::os::unix::fs::symlink("../out/checkpoint-2", sandbox.path("vocab/latest")).unwrap();
    train(&sandbox, &format!("{flags} 3")).exits(0, &["resuming"]);
}

#[test]
fn the_first_releases_run_goes_on_though_it_did_not_heed_a_special_token() {
    let sandbox = Sandbox::with_format(1);
    let last = sandbox.read("vocab/vocab.txt").lines().last().unwrap().to_owned();
    sandbox.edit_json("vocab/tokenizer_config.json", |config| {
        config["additional_special_tokens"] = serde_json::json!([last]);
    });
    let write =
        "shard-writer split/validation.txt --tokenizer vocab --max-seq-length 24 --output-dir";
    sandbox.run(&format!("{write} shards")).exits(0, &["up to date", "earlier release"]);
    let train = "burn-bert-mlm train --config recipe.toml --output-dir model --max-steps 5";
    sandbox.run(&format!("{train} --tokenizer vocab")).exits(0, &["resuming"]);
    sandbox.run(&format!("{write} anew")).ok();
    assert!(sandbox.read("anew/tokenizer_config.json").contains("additional_special_tokens"));
}
