//! Output folders of release 0.2.0, which remembered nothing. `fixtures/make_chain` stored them.

use testkit::{Sandbox, assert_close, repository};

use crate::{state, status};

/// The variables that the stored folder was made with, which that release's manual says to repeat.
const VARIABLES: &str = "corpus=text.txt recipe=mine.toml clean=1";

fn stored() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.copy_from(&repository("fixtures/releases/0.2.0/chain"));
    sandbox
}

#[test]
fn an_unfinished_chain_goes_on_with_its_variables_and_then_without_them() {
    for commands in ["train", "prep train", "prep dry-run train"] {
        let sandbox = stored();
        assert_eq!(status(&sandbox)["train"], "unfinished");
        let shards = sandbox.tree("work/shards");
        sandbox.run(&format!("bertsmith {VARIABLES} {commands}")).exits(0, &["resuming from"]);
        assert!(sandbox.tree("work/shards") == shards);
        let expected = sandbox.column("unbroken", "loss");
        assert_close(&sandbox.column("work/model", "loss"), &expected, 1e-3);

        let again = sandbox.run("bertsmith prep train").ok();
        assert_eq!(again.stdout.matches("up to date").count(), 6, "{again:?}");
        sandbox.run("bertsmith compare").exits(0, &["bits per byte"]);
    }
}

#[test]
fn its_commands_work_with_only_the_variables_that_they_needed() {
    let sandbox = stored();
    std::fs::remove_file(sandbox.path("text.txt")).unwrap();
    sandbox.run("bertsmith recipe=mine.toml finish=2 train").ok();
    assert!(state(&sandbox, "work")["global_step"].as_u64() < Some(12));
    sandbox.run("bertsmith recipe=mine.toml compare").exits(0, &["bits per byte"]);
}

#[test]
fn a_forgotten_variable_loses_nothing_of_it() {
    for has_model in [true, false] {
        for line in ["prep", "prep train", "recipe=mine.toml prep train"] {
            let sandbox = stored();
            if !has_model {
                std::fs::remove_dir_all(sandbox.path("work/model")).unwrap();
            }
            let before = sandbox.tree("work");
            sandbox.run(&format!("bertsmith {line}")).fails(&["overwrite=1"]);
            let after = sandbox.tree("work");
            assert!(before.iter().all(|(name, bytes)| after.get(name) == Some(bytes)), "{line}");
            sandbox.run(&format!("bertsmith {VARIABLES} train")).ok();
        }
    }
}

/// That release's recipe `continue` split in order, and today's does not.
#[test]
fn a_run_on_a_sequential_split_keeps_it_and_resumes() {
    let sandbox = Sandbox::with_format(1);
    let settings = "corpus=text.txt recipe=continue model=./model max-seq-length=24 gpu=none";
    sandbox.run(&format!("bertsmith {settings} method=sequential max-steps=4 prep train")).ok();
    for record in ["bertsmith.toml", ".prepared.json"] {
        std::fs::remove_file(sandbox.path("work").join(record)).unwrap();
    }
    let method = || sandbox.json("work/split/split.json")["settings"]["method"].clone();
    let longer = format!("bertsmith {settings} max-steps=6 prep train");
    sandbox.run(&longer).exits(0, &["stays sequential", "resuming from"]);
    assert_eq!(method(), "sequential");
    sandbox.run("bertsmith overwrite=1 prep train").ok();
    assert_eq!(method(), "hash");
}

/// That release's recipe `auto` packed documents into rows of 128, and today's does not.
#[test]
fn a_run_of_the_recipe_auto_keeps_its_rows_and_resumes() {
    let sandbox = Sandbox::default();
    sandbox.write("a.txt", testkit::corpus(300));
    let line = "bertsmith corpus=a.txt recipe=auto gpu=none prep train";
    sandbox.run(&format!("{line} max-seq-length=128 packing=documents max-steps=1")).ok();
    for record in ["bertsmith.toml", ".prepared.json"] {
        std::fs::remove_file(sandbox.path("work").join(record)).unwrap();
    }
    sandbox.run(&format!("{line} max-steps=2")).exits(0, &["rows of up to 128", "resuming from"]);
    sandbox.run(&format!("{line} overwrite=1")).exits(0, &["rows of up to 512"]);
}
