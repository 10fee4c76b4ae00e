//! Changing the course of a run that is under way, and what a run says of its own course.

use testkit::faults::Fault;
use testkit::{Ran, Sandbox, assert_close};

const TRAIN: &str = "burn-bert-mlm train --train-data shards --hidden-size 32 --threads 1 \
    --per-device-train-batch-size 8";

fn sandbox() -> Sandbox {
    Sandbox::with_shards(150, "--max-seq-length 24")
}

fn train(sandbox: &Sandbox, dir: &str, flags: &str) -> Ran {
    sandbox.run(&format!("{TRAIN} --output-dir {dir} {flags}"))
}

/// Kills the run as it is about to finish the checkpoint of `step`.
fn train_until(sandbox: &Sandbox, step: u64, dir: &str, flags: &str) {
    let path = format!(".checkpoint-{step}.partial");
    let fault =
        Fault { operation: "rename", path: &path, script: "kill -KILL $PPID", ..Fault::default() };
    let ran = sandbox.faulty(fault, &format!("{TRAIN} --output-dir {dir} {flags}")).unwrap();
    assert_eq!(ran.code, None, "{ran:?}");
}

fn weights(sandbox: &Sandbox, dir: &str) -> Vec<u8> {
    sandbox.files(dir).remove("model.safetensors").unwrap()
}

#[test]
fn an_early_finish_decays_from_where_the_run_stands_and_survives_a_kill() {
    let sandbox = sandbox();
    let shared =
        "--learning-rate 0.004 --warmup-steps 4 --save-steps 5 --logging-steps 1 --precision f32";
    let flags = format!("{shared} --max-steps 1000");
    let finishing = format!("{flags} --finish-in 20");
    train(&sandbox, "whole", &finishing).fails(&["no checkpoint for --finish-in"]);
    for dir in ["whole", "killed"] {
        train_until(&sandbox, 35, dir, &flags);
    }
    train(&sandbox, "whole", &format!("{shared} --max-steps 50")).fails(&["add --finish-in"]);
    train(&sandbox, "whole", &finishing).exits(0, &["ends at step 50", "50 steps"]);
    train(&sandbox, "planned", &format!("{shared} --max-steps 50")).ok();
    for column in ["learning_rate", "loss"] {
        assert_close(&sandbox.column("whole", column), &sandbox.column("planned", column), 1e-6);
    }

    train_until(&sandbox, 40, "killed", &finishing);
    train_until(&sandbox, 45, "killed", &finishing);
    train(&sandbox, "killed", &flags).exits(0, &["resuming from killed/checkpoint-40"]);
    assert!(sandbox.files("killed") == sandbox.files("whole"));

    for again in [&flags, &finishing] {
        train(&sandbox, "whole", again).exits(0, &["up to date"]);
    }
    train(&sandbox, "whole", &format!("{flags} --finish-in 7"))
        .exits(0, &["has no effect", "up to date"]);
    train_until(&sandbox, 60, "whole", &format!("{shared} --max-steps 1001"));
    assert_eq!(sandbox.column("whole", "learning_rate")[50], 0.004);
}

#[test]
fn a_finish_during_the_warmup_reaches_the_peak_rate_and_survives_a_kill() {
    let sandbox = sandbox();
    let shared = "--learning-rate 0.004 --save-steps 5 --logging-steps 1";
    for (index, plan) in
        ["--max-steps 100000", "--max-time 100h", "--max-steps 100000 --warmup-steps 5000"]
            .into_iter()
            .enumerate()
    {
        let (dir, flags) = (format!("out-{index}"), format!("{shared} {plan}"));
        train_until(&sandbox, 10, &dir, &flags);
        train_until(&sandbox, 20, &dir, &format!("{flags} --finish-in 20"));
        train(&sandbox, &dir, &flags).exits(0, &["rising and then falling", "25 steps"]);
        // The warmup takes at most a tenth of the 25 steps, and the decay 40% of the last 20.
        let rates = sandbox.column(&dir, "learning_rate");
        assert!(rates[5] < 1e-4 && rates[5..9].is_sorted(), "{rates:?}");
        assert_close(&rates[8..18], &[0.004; 10], 1e-9);
        assert_close(&rates[18..], &[35e-4, 30e-4, 25e-4, 20e-4, 15e-4, 10e-4, 5e-4], 1e-9);
    }
}

#[test]
fn a_run_against_the_clock_can_be_finished_in_steps() {
    let sandbox = sandbox();
    let flags =
        "--max-time 10h --warmup-steps 1 --learning-rate 0.004 --save-steps 5 --logging-steps 1";
    train_until(&sandbox, 10, "out", flags);
    train(&sandbox, "out", &format!("{flags} --finish-in 4")).exits(0, &["9 steps"]);
    assert_close(&sandbox.column("out", "learning_rate")[5..], &[0.004, 0.003, 0.002, 0.001], 1e-9);
}

#[test]
fn after_a_divergence_one_flag_goes_on_from_the_last_good_checkpoint() {
    let sandbox = sandbox();
    let flags = "--init normal --optim adamw --learning-rate 1e3 --weight-decay 0.1 --warmup-steps 1 \
                 --lr-scheduler-type constant-with-warmup --save-steps 1 --logging-steps 1 --max-steps 40 \
                 --precision f32";
    let recovering = format!("{flags} --recovery-learning-rate 1e-3");
    train(&sandbox, "whole", flags)
        .fails(&["checkpoint-1 is the last good", "--recovery-learning-rate 3.3e2"]);
    assert_eq!(sandbox.checkpoints("whole"), [1]);
    assert!(sandbox.path("whole/checkpoint-2.diverged/model.safetensors").exists());
    train(&sandbox, "whole", &recovering).exits(0, &["resuming from whole/checkpoint-1"]);
    assert_eq!(sandbox.column("whole", "learning_rate")[1..], [1e-3; 39]);
    assert!(sandbox.column("whole", "loss").iter().all(|&loss| loss < 7.0));

    // This one is stopped while its loss is huge and still finite.
    train_until(&sandbox, 4, "stopped", flags);
    train_until(&sandbox, 20, "stopped", &recovering);
    train(&sandbox, "stopped", &recovering).exits(0, &["resuming from stopped/checkpoint-19"]);
    assert!(sandbox.path("stopped/checkpoint-3.diverged").exists());
    assert!(weights(&sandbox, "stopped") == weights(&sandbox, "whole"));
    train(&sandbox, "whole", flags).exits(0, &["up to date"]);
}

/// The held-out text has the training text's words in another order, so learning soon harms.
fn overfitting() -> Sandbox {
    let sandbox = Sandbox::with_shards(30, "--max-seq-length 24");
    let text = sandbox.read("text.txt");
    let reversed = text.lines().map(|line| Vec::from_iter(line.split(' ').rev()).join(" ") + "\n");
    sandbox.write("reversed.txt", String::from_iter(reversed));
    sandbox
        .run("shard-writer reversed.txt --tokenizer vocab --max-seq-length 24 --output-dir held")
        .ok();
    sandbox
}

#[test]
fn a_rising_held_out_loss_is_warned_of_and_patience_ends_the_run_at_its_best() {
    let sandbox = overfitting();
    let flags = "--eval-data held --eval-steps 20 --max-steps 400 --dropout 0 --learning-rate 0.01 \
                 --precision f32";
    let words =
        ["has risen from", "--early-stopping-patience", "were not saved", "worse than guessing"];
    train(&sandbox, "whole", flags).exits(0, &words);
    let losses = sandbox.column("whole", "eval_loss");

    let patient = |evaluations: usize| format!("{flags} --early-stopping-patience {evaluations}");
    let ran = train(&sandbox, "early", &patient(2)).exits(0, &["stopped early"]);
    assert!(!ran.stderr.contains("has risen") && !ran.stderr.contains("it was"), "{ran:?}");
    let seen = sandbox.column("early", "eval_loss");
    assert!(seen.len() < losses.len() && seen == losses[..seen.len()]);
    let best = seen.len() - 2;
    assert!(seen.iter().all(|&loss| loss >= seen[best - 1]));
    assert!(
        weights(&sandbox, "early") == weights(&sandbox, &format!("early/checkpoint-{}", 20 * best))
    );

    train(&sandbox, "early", &patient(2)).exits(0, &["up to date"]);
    train(&sandbox, "early", &patient(3)).exits(0, &["resuming"]);
    assert!(sandbox.column("early", "eval_loss").len() > seen.len());
    train(&sandbox, "none", "--early-stopping-patience 2").fails(&["needs --eval-data"]);
}

#[test]
fn a_sound_run_gets_no_warning() {
    let ran =
        train(&sandbox(), "out", "--eval-data shards --max-steps 200 --eval-steps 20 --quiet").ok();
    assert_eq!(ran.stderr, "");
}

#[test]
fn intervals_follow_the_length_and_take_shares() {
    let sandbox = sandbox();
    let steps_with = |dir: &str, key: &str| {
        let log = sandbox.json(&format!("{dir}/trainer_state.json"))["log_history"].clone();
        let with = log.as_array().unwrap().iter().filter(|record| record.get(key).is_some());
        Vec::from_iter(with.map(|record| record["step"].as_u64().unwrap()))
    };
    sandbox.write("few.txt", testkit::corpus(8));
    sandbox.run("shard-writer few.txt --tokenizer vocab --max-seq-length 24 --output-dir few").ok();
    train(&sandbox, "out", "--eval-data few --max-steps 200").ok();
    assert_eq!(steps_with("out", "loss"), Vec::from_iter((2..=200).step_by(2)));
    assert_eq!(steps_with("out", "eval_loss"), Vec::from_iter((10..=200).step_by(10)));
    // Twenty evaluations on this many rows would take as long as the training.
    train(&sandbox, "costly", "--eval-data shards --max-steps 200").ok();
    assert!((2..6).contains(&steps_with("costly", "eval_loss").len()));

    sandbox.write(
        "r.toml",
        "[burn-bert-mlm]\nlogging-steps = 0.3\neval-steps = 0.5\nsave-steps = 0.25",
    );
    train(&sandbox, "shares", "--config r.toml --eval-data few --max-steps 10").ok();
    assert_eq!(steps_with("shares", "loss"), [3, 6, 9, 10]);
    assert_eq!(steps_with("shares", "eval_loss"), [5, 10]);
    assert_eq!(sandbox.checkpoints("shares"), [3, 6, 9, 10]);
    train(&sandbox, "timed", "--config r.toml --eval-data few --max-time 2s").ok();
    assert!(steps_with("timed", "loss").len() <= 4 && sandbox.checkpoints("timed").len() <= 4);
    train(&sandbox, "bad", "--save-steps 1.5").fails(&["a share of the run such as 0.1"]);
}

#[test]
fn checkpoints_by_the_clock_replace_each_other_and_no_others() {
    let sandbox = sandbox();
    let flags = "--max-steps 12 --save-steps 5 --save-time 0s";
    train_until(&sandbox, 9, "out", flags);
    assert_eq!(sandbox.checkpoints("out"), [5, 7, 8]);
    train(&sandbox, "out", flags).exits(0, &["resuming from out/checkpoint-8"]);
    assert_eq!(sandbox.checkpoints("out"), [5, 10, 11, 12]);
}

#[test]
fn the_plot_has_a_loss_and_the_rate_even_before_the_first_line_of_the_log() {
    let sandbox = sandbox();
    train_until(&sandbox, 4, "out", "--max-steps 1000 --logging-steps 500 --save-steps 2");
    let plot = sandbox.read("out/loss.svg");
    assert!(plot.contains("\nrate\n") && plot.contains("\ntraining "), "{plot}");
    assert_eq!(plot.matches("<circle").count(), 2);
}

#[test]
fn a_divergence_that_an_evaluation_or_the_last_step_shows_has_the_same_remedy() {
    let sandbox = sandbox();
    let flags = "--optim adamw --learning-rate 1e30 --lr-scheduler-type constant";
    let cases = [
        ("evaluated", "--max-steps 3 --eval-data shards --eval-steps 1"),
        ("last", "--max-steps 1 --ranks 2"),
    ];
    for (dir, own) in cases {
        let ran =
            train(&sandbox, dir, &format!("{flags} {own}")).fails(&["--recovery-learning-rate"]);
        assert_eq!(ran.stderr.matches("error:").count(), 1, "{ran:?}");
        train(&sandbox, dir, &format!("{flags} {own} --recovery-learning-rate 1e-3")).ok();
    }
}

#[test]
fn training_for_longer_keeps_the_checkpoint_at_which_the_run_had_ended() {
    let sandbox = sandbox();
    let flags = "--eval-data shards --load-best-model-at-end --eval-steps 5 --learning-rate 0.01";
    for steps in [20, 60] {
        train(&sandbox, "out", &format!("{flags} --max-steps {steps}")).ok();
    }
    assert!(sandbox.checkpoints("out").contains(&20));
}

#[test]
fn a_finish_past_the_planned_end_is_warned_of() {
    let sandbox = sandbox();
    let flags = "--max-steps 12 --save-steps 5";
    for (steps, is_longer) in [(7, false), (8, true)] {
        let dir = format!("in-{steps}");
        train_until(&sandbox, 10, &dir, flags);
        let ran = train(&sandbox, &dir, &format!("{flags} --finish-in {steps}")).ok();
        assert_eq!(ran.stderr.contains("longer: as planned, it has about 7 steps"), is_longer);
    }
}
