//! Following a message loses nothing, and takes only flags that the command has.

use testkit::faults::{Fault, NO_SPACE};
use testkit::tasks::finetune;
use testkit::{Ran, Sandbox};

const WITHOUT_OVERWRITE: &str = "without --overwrite-output-dir";

/// Stops a run as it logs its third step.
fn signal() -> Fault<'static> {
    let script = "kill -TERM $PPID";
    Fault { operation: "write", path: "metrics.csv", nth: 4, script, ..Fault::default() }
}

/// Asserts that the error ends with advice, and that `command` has each flag in it.
#[track_caller]
fn assert_flags_exist(sandbox: &Sandbox, command: &str, ran: &Ran) {
    let manual = sandbox.run(&format!("burn-bert-mlm {command} --help")).ok().stdout;
    let (_, help) = ran.stderr.rsplit_once("help: ").unwrap();
    let words = help.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    for flag in words.filter(|word| word.starts_with("--")) {
        let is_listed = |line: &str| line.split_whitespace().next() == Some(flag);
        assert!(manual.lines().any(is_listed), "{command} has no {flag}: {help}");
    }
}

#[test]
fn after_overwriting_no_failure_advises_the_command_that_would_delete_the_checkpoints() {
    let sandbox = Sandbox::with_tasks();
    let train = "burn-bert-mlm train --train-data shards --hidden-size 16 --num-hidden-layers 1 \
                 --per-device-train-batch-size 2";
    let finetune = format!("{} --learning-rate 5e-3 --seeds 1", finetune("animals"));
    let saving = Fault { operation: "write", path: ".checkpoint-4.partial", ..Fault::default() };
    let full_disk = Fault { errno: NO_SPACE, ..saving };
    let dead_rank = Fault {
        script: "for rank in $(cat /proc/$PPID/task/*/children); do \
                 [ $rank = $$ ] || kill -KILL $rank; done",
        ..saving
    };
    for (index, (command, fault)) in [
        (train, full_disk),
        (train, signal()),
        (&format!("{train} --ranks 2"), dead_rank),
        (&finetune, full_disk),
        (&finetune, signal()),
    ]
    .into_iter()
    .enumerate()
    {
        let flags = "--threads 1 --max-steps 6 --save-steps 2 --logging-steps 1";
        let line = format!("{command} {flags} --output-dir out-{index}");
        let ran = sandbox.faulty(fault, &format!("{line} --overwrite-output-dir")).unwrap();
        let ran = ran.fails(&[WITHOUT_OVERWRITE]);
        assert!(!ran.stderr.contains("same command"), "{ran:?}");
        sandbox.run(&line).exits(0, &["resuming from"]);
    }
    let line = format!("{train} --max-steps 6 --save-steps 2 --output-dir plain");
    let ran = sandbox.faulty(full_disk, &line).unwrap().fails(&["the same command"]);
    assert!(!ran.stderr.contains(WITHOUT_OVERWRITE), "{ran:?}");
}

#[test]
fn an_interruption_says_what_is_kept_and_advises_only_the_commands_own_flags() {
    let sandbox = Sandbox::with_tasks();
    let line = format!("{} --output-dir out --logging-steps 1", finetune("animals"));
    let ran = sandbox.faulty(signal(), &line).unwrap().fails(&["which is saved"]);
    assert_flags_exist(&sandbox, "finetune", &ran);

    sandbox.write("tasks/animals/task.toml", "logging-steps = 1\n");
    let compare = "burn-bert-mlm compare encoder --tasks tasks/animals";
    let ran = sandbox.faulty(signal(), &format!("{compare} --output-dir compared")).unwrap();
    assert_flags_exist(&sandbox, "compare", &ran.fails(&["which is saved", "the same command"]));

    let mut without_folder = sandbox.faulty_command(signal(), compare);
    without_folder.env("TMPDIR", sandbox.path("").canonicalize().unwrap());
    let ran = Ran::from(without_folder.output().unwrap()).fails(&["help: no run is kept"]);
    assert!(!ran.stderr.contains("is saved"), "{ran:?}");
    assert_flags_exist(&sandbox, "compare", &ran);
}

#[test]
fn advice_from_shared_code_fits_the_command_that_prints_it() {
    let sandbox = Sandbox::with_tasks();
    let huge = "--per-device-train-batch-size 65536 --max-seq-length 512 --model-size tiny";
    let line = format!("burn-bert-mlm check-device --device cpu --threads 1 {huge}");
    let ran = sandbox.limited("-v 1500000", &line).fails(&["memory"]);
    assert_flags_exist(&sandbox, "check-device", &ran);

    let compare = "burn-bert-mlm compare --tasks tasks/animals --seeds 1";
    for name in ["config.json", "model.safetensors"] {
        sandbox.write(&format!("bare/{name}"), &sandbox.files("encoder")[name]);
    }
    let ran = sandbox.run(&format!("{compare} bare")).fails(&["tokenizer"]);
    assert_flags_exist(&sandbox, "compare", &ran);

    sandbox.write("tasks/animals/task.toml", "learning-rate = 1e30\nmax-steps = 4\n");
    let ran = sandbox.run(&format!("{compare} encoder")).fails(&["diverged", "task.toml"]);
    assert_flags_exist(&sandbox, "compare", &ran);

    sandbox.write("tasks/animals/task.toml", "max-seq-length = 4000\n");
    sandbox
        .run(&format!("{compare} encoder"))
        .fails(&["--max-seq-length", "keys of tasks/animals/task.toml"]);
}
