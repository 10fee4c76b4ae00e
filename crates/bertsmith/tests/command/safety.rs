//! Nothing that was prepared or trained is lost without `overwrite`, and `compare` scores only unseen text.

use testkit::Sandbox;

use crate::{sandbox, split_source, state, status, trained};

#[test]
fn a_forgotten_corpus_is_remembered_and_a_cleared_one_is_not_replaced_by_the_sample() {
    let sandbox = sandbox();
    sandbox.run("bertsmith corpus=a.txt recipe=small.toml prep").ok();
    let again = sandbox.run("bertsmith prep").exits(0, &["up to date"]);
    assert!(!again.stderr.contains("sample"));
    sandbox.run("bertsmith corpus= prep").fails(&["the sample would take the place"]);
    assert_eq!(split_source(&sandbox), "a.txt");
}

#[test]
fn a_run_on_the_sample_says_so() {
    let sandbox = sandbox();
    sandbox.run("bertsmith train").fails(&["holds no prepared text"]);
    for command in ["recipe=small.toml prep", "train", "status"] {
        sandbox.run(&format!("bertsmith {command}")).exits(0, &["synthetic sample"]);
    }
}

#[test]
fn the_only_copy_of_a_corpus_is_kept_and_can_be_trained_on() {
    let sandbox = sandbox();
    sandbox.run("bertsmith corpus=a.txt recipe=small.toml prep").ok();
    std::fs::remove_file(sandbox.path("a.txt")).unwrap();
    sandbox.run("bertsmith corpus=b.txt prep").fails(&["a.txt is gone", "overwrite=1"]);
    sandbox.run("bertsmith corpus=a.txt train").ok();
    assert_eq!(split_source(&sandbox), "a.txt");
}

#[test]
fn a_setting_that_invalidates_the_model_is_refused_and_each_choice_works() {
    for setting in ["learning-rate=3e-3", "corpus=b.txt", "vocab-size=140", "clean=1"] {
        let sandbox = trained();
        let before = sandbox.tree("work");
        let refused = sandbox.run(&format!("bertsmith {setting} train")).fails(&["You can:"]);
        assert!(sandbox.tree("work") == before, "{setting}");
        let choices = refused
            .stderr
            .lines()
            .filter_map(|line| line.split_once(": ")?.1.trim().strip_prefix("bertsmith "));
        let [keep, second, replace] = Vec::from_iter(choices)[..] else { panic!("{refused:?}") };

        sandbox.run(&format!("bertsmith {keep}")).exits(0, &["up to date"]);
        sandbox.run(&format!("bertsmith {second}")).ok();
        assert!(sandbox.tree("work") == before, "{setting}");
        sandbox.run(&format!("bertsmith {replace}")).ok();
        let weights =
            |folder: &str| sandbox.files(&format!("{folder}/model"))["model.safetensors"].clone();
        assert!(weights("work") == weights("NEW"), "{setting}");
        assert!(setting == "clean=1" || weights("work") != before["model/model.safetensors"]);
    }
}

#[test]
fn another_corpus_with_overwrite_is_what_train_trains_on() {
    let sandbox = trained();
    let before = state(&sandbox, "work")["inputs"].clone();
    sandbox.run("bertsmith corpus=b.txt overwrite=1 train").ok();
    assert!(split_source(&sandbox) == "b.txt" && state(&sandbox, "work")["inputs"] != before);
    sandbox.run("bertsmith train").exits(0, &["up to date"]);
}

#[test]
fn a_corpus_that_was_edited_does_not_replace_the_text_of_a_model() {
    let sandbox = trained();
    let before = sandbox.tree("work");
    sandbox.write("a.txt", sandbox.read("b.txt"));
    sandbox.run("bertsmith prep train").fails(&["was trained on it", "overwrite=1"]);
    assert!(sandbox.tree("work") == before);
}

#[test]
fn overwrite_without_a_command_stores_no_setting_that_the_model_lacks() {
    let sandbox = trained();
    sandbox.run("bertsmith learning-rate=3e-3 overwrite=1").fails(&["You can:"]);
    sandbox.run("bertsmith train").exits(0, &["up to date"]);
}

#[test]
fn a_run_may_grow_longer() {
    let sandbox = trained();
    sandbox.run("bertsmith max-steps=4 train").exits(0, &["resuming"]);
    assert_eq!(status(&sandbox)["step"], 4);
}

fn scored_bytes(sandbox: &Sandbox, dir: &str) -> Option<u64> {
    sandbox.json(&format!("{dir}/compare.json"))["text_bytes"].as_u64()
}

#[test]
fn compare_scores_no_text_after_a_new_split() {
    let sandbox = trained();
    sandbox.write("pairs.csv", "good,bad\nthe owl,owl the\n");
    sandbox.run("bertsmith compare").ok();
    assert!(scored_bytes(&sandbox, "work/compare") > Some(0));
    sandbox.run("bertsmith corpus-split.seed=7 overwrite=1 prep").ok();
    sandbox.run("bertsmith pairs=pairs.csv compare").exits(0, &["no text is scored"]);
    assert_eq!(scored_bytes(&sandbox, "work/compare"), None);
}

#[test]
fn compare_leaves_out_what_another_folders_model_was_trained_on() {
    let sandbox = trained();
    sandbox.run("bertsmith out=second from=work corpus=b.txt corpus-split.seed=7 train").ok();
    let (held_out, seen) =
        (sandbox.read("work/split/validation.txt"), sandbox.read("second/split/train.txt"));
    let unseen = held_out.split_inclusive('\n').filter(|line| !seen.contains(line));
    sandbox.write("unseen.txt", String::from_iter(unseen));
    sandbox.run("bertsmith compare second/model").exits(0, &["are not scored"]);
    sandbox.run("burn-bert-mlm compare work/model --text unseen.txt --output-dir unseen").ok();
    assert_eq!(
        scored_bytes(&sandbox, "work/compare"),
        Some(scored_bytes(&sandbox, "unseen").unwrap())
    );
}
