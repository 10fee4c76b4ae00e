//! The split itself, and what happens to the output folder.

use std::collections::HashSet;

use super::*;

fn numbered(range: std::ops::Range<usize>) -> String {
    range.map(|n| format!("document number {n}.\n")).collect()
}

/// Splits `a.txt` into `out`, and returns the manifest's counts.
#[track_caller]
fn counts_of(sandbox: &Sandbox, flags: &str) -> serde_json::Value {
    let line = format!("corpus-split a.txt --output-dir out {flags} --json");
    sandbox.run(&line).ok().json()["counts"].take()
}

fn lines(sandbox: &Sandbox, name: &str) -> HashSet<String> {
    sandbox.read(name).lines().map(Into::into).collect()
}

#[test]
fn by_hash_no_document_is_lost_shared_or_moved_when_the_corpus_grows() {
    let sandbox = Sandbox::default();
    sandbox.write("a.txt", numbered(0..3000) + &numbered(0..500));
    sandbox.write("b.txt", numbered(3000..5000));
    let counts = counts_of(&sandbox, "--test-fraction 0.2");
    sandbox.run("corpus-split b.txt a.txt --output-dir two --test-fraction 0.2").ok();
    let mut all = HashSet::new();
    for (side, share) in [("train", 0.7), ("validation", 0.1), ("test", 0.2)] {
        let (file, grown) = (format!("out/{side}.txt"), format!("two/{side}.txt"));
        assert_eq!(counts[side], sandbox.read(&file).lines().count());
        assert!((counts[side].as_f64().unwrap() / 3500.0 - share).abs() < 0.03);
        assert!(lines(&sandbox, &file).is_subset(&lines(&sandbox, &grown)));
        assert!(lines(&sandbox, &file).into_iter().all(|line| all.insert(line)));
    }
    assert_eq!(all.len(), 3000);
    sandbox.run("corpus-split a.txt --output-dir other --test-fraction 0.2 --seed 1").ok();
    assert_ne!(sandbox.read("out/test.txt"), sandbox.read("other/test.txt"));
}

#[test]
fn sequential_takes_the_first_lines_and_reports_the_overlap() {
    let sandbox = Sandbox::with_file("a.txt", "a\nb\nc\nd\ne\nf\nx\na\nx\nb\n");
    let command = "corpus-split a.txt --output-dir out --method sequential --validation-fraction 0.2 --test-fraction 0.2";
    sandbox.run(command).exits(0, &["2 held-out documents (50.0%) are also in the training set"]);
    assert_eq!(
        ["train", "validation", "test"].map(|side| sandbox.read(&format!("out/{side}.txt"))),
        ["a\nb\nc\nd\ne\nf\n", "x\na\n", "x\nb\n"]
    );
    let counts = &sandbox.json("out/split.json")["counts"];
    let overlaps = ["validation_in_train", "test_in_train", "test_in_validation"];
    assert!(overlaps.iter().all(|key| counts[key] == 1));

    let counts = &sandbox.run(&format!("{command} --dedup --json")).ok().json()["counts"];
    assert_eq!((&counts["duplicates"], &counts["train"]), (&3.into(), &4.into()));
    assert_eq!(sandbox.read("out/test.txt"), "f\nx\n");
}

#[test]
fn a_document_of_many_blocks_is_hashed_and_copied_whole() {
    let (sandbox, long) = (Sandbox::default(), "wörd after  wörd ".repeat(200_000) + "end");
    sandbox.write("a.txt", format!("first\n  {long}  \r\n{long}\nlast"));
    sandbox.run("corpus-split a.txt --output-dir out --validation-fraction 0 --dedup").ok();
    assert!(sandbox.read("out/train.txt") == format!("first\n{long}\nlast\n"));
}

#[test]
fn a_rerun_is_up_to_date_or_replaces_only_our_files() {
    let (sandbox, command) = (Sandbox::default(), "corpus-split a.txt --output-dir out");
    sandbox.write("a.txt", numbered(0..200));
    sandbox.write("out/notes.txt", "mine");
    sandbox.run(&format!("{command} --test-fraction 0.1")).ok();
    sandbox.run(&format!("{command} --test-fraction 0.1")).exits(0, &["up to date"]);
    assert!(!sandbox.run(command).ok().stdout.contains("up to date"));
    assert!(!sandbox.path("out/test.txt").exists());
    let before = sandbox.files("out");
    sandbox.write("out/train.txt", "tampered");
    sandbox.run(command).ok();
    assert_eq!(sandbox.read("out/train.txt.changed"), "tampered");
    std::fs::remove_file(sandbox.path("out/train.txt.changed")).unwrap();
    assert_eq!(sandbox.files("out"), before);
    assert_eq!(sandbox.read("out/notes.txt"), "mine");
    assert!(!sandbox.read("out/split.json").contains(sandbox.path("").to_str().unwrap()));

    sandbox.run("corpus-split out/train.txt --output-dir out").fails(&["is an input"]);
    sandbox.write("theirs/validation.txt", "precious");
    sandbox
        .run("corpus-split a.txt --output-dir theirs")
        .fails(&["validation.txt", "did not write"]);
    assert_eq!(sandbox.read("theirs/validation.txt"), "precious");

    sandbox.write("a.txt", numbered(0..9000));
    sandbox.limited("-f 50", command).fails(&["train.txt", "cannot write"]);
    assert_eq!(sandbox.files("out"), before, "a failed run leaves the last result");
    sandbox.edit_json("out/split.json", |manifest| manifest["format_version"] = 2.into());
    sandbox.run(command).fails(&["format_version is 2"]);
    std::fs::remove_file(sandbox.path("out/split.json")).unwrap();
    sandbox
        .run("corpus-split out/train.txt --output-dir next")
        .fails(&["unfinished", "split.json"]);
}

#[test]
fn missing_empty_and_tiny_inputs_are_refused() {
    let sandbox = Sandbox::default();
    sandbox.write("a.txt", numbered(0..200));
    sandbox.write("blank.txt", " \n\n");
    sandbox.write("one.txt", "alone\n");
    let split = |arguments| sandbox.run(&format!("corpus-split {arguments} --output-dir out"));
    split("nowhere.txt").fails(&["nowhere.txt", "No such file"]);
    split("a.txt blank.txt").fails(&["blank.txt", "empty"]);
    split("one.txt").fails(&["would be empty", "1 document"]);
    split("a.txt --test-fraction 0.9").fails(&["nothing to train on"]);
    assert!(sandbox.files("out").is_empty(), "a run that wrote nothing lays claim to nothing");
}

#[test]
fn a_recipe_gives_defaults_and_flags_win() {
    let (sandbox, command) = (Sandbox::default(), "corpus-split --config r.toml --json");
    sandbox.write("-a b.txt", numbered(0..200));
    let table = "[corpus-split]\ninputs = ['-a b.txt']\noutput-dir = 'out'\ntest_fraction = 0.25\nseed = 1\ndedup = true\n";
    sandbox.write(
        "r.toml",
        format!("\u{feff}{table}[vocab-train]\ncased = true\n").replace('\n', "\r\n"),
    );
    let settings = &sandbox.run(&format!("{command} --seed 2")).ok().json()["settings"];
    assert!(
        settings["test_fraction"] == 0.25 && settings["seed"] == 2 && settings["dedup"] == true
    );
    for (more, words) in [
        ("methd = 'hash'", ["r.toml:7: methd: unknown key", "did you mean \"method\""]),
        ("method = 'random'", ["r.toml:7: method", "sequential"]),
        ("validation-fraction = 2", ["r.toml:7: validation-fraction", "from 0 to 1"]),
        ("skip-invalid = 'yes'", ["r.toml:7: skip-invalid", "true"]),
        ("[shard-writter]", ["r.toml:7", "did you mean \"shard-writer\""]),
        ("seed = = 1", ["r.toml:7", "TOML"]),
    ] {
        sandbox.write("r.toml", format!("{table}{more}"));
        sandbox.run(command).fails(&words);
    }
}

#[test]
fn a_limit_in_megabytes_lowers_the_validation_fraction_and_never_raises_it() {
    let sandbox = Sandbox::with_file("a.txt", numbered(10_000..60_000));
    let held_out = |megabytes: f64| {
        counts_of(&sandbox, &format!("--max-validation-mb {megabytes}"));
        sandbox.read("out/validation.txt").len() as f64 / 1e6
    };
    assert!((0.045..0.055).contains(&held_out(0.05)));
    assert!((0.11..0.12).contains(&held_out(1.0)));
}

#[test]
fn a_limit_below_the_size_of_one_document_still_holds_one_out() {
    let sandbox = Sandbox::default();
    sandbox.write("a.txt", numbered(10_000..12_000).replace('\n', &(" long".repeat(400) + "\n")));
    for seed in 0..5 {
        let counts = counts_of(&sandbox, &format!("--max-validation-mb 0.001 --seed {seed}"));
        assert!((1..20).contains(&counts["validation"].as_u64().unwrap()), "{counts}");
    }
}

#[test]
fn every_held_out_page_of_one_template_counts_as_a_near_copy() {
    let sandbox = Sandbox::default();
    let template = String::from_iter((0..300).map(|word| format!("word{word} ")));
    sandbox.write("a.txt", String::from_iter((0..1000).map(|page| format!("{template}{page}\n"))));
    let counts = counts_of(&sandbox, "--validation-fraction 0.3");
    assert_eq!(counts["near_copies"]["found"], counts["validation"]);
}

#[test]
fn a_users_own_files_are_read_whatever_their_names() {
    let sandbox = Sandbox::default();
    for name in ["clean.json", "removed.jsonl", "other.json"] {
        sandbox.write(&format!("in/{name}"), format!("{{\"text\": \"from {name}\"}}\n"));
    }
    let ran = read_all(&sandbox, "in --input-format jsonl --json");
    assert_eq!(ran.ok().json()["counts"]["train"], 3);
}

#[test]
fn a_few_documents_fill_both_sides_with_any_seed() {
    let sandbox = Sandbox::with_file("a.txt", numbered(0..3));
    for seed in 0..10 {
        let counts = counts_of(&sandbox, &format!("--validation-fraction 0.2 --seed {seed}"));
        let sizes = ["train", "validation"].map(|side| counts[side].as_u64().unwrap());
        assert!(sizes == [2, 1] || sizes == [1, 2], "{sizes:?}");
    }
}

#[test]
fn a_split_with_an_empty_side_leaves_the_last_result() {
    let (sandbox, command) = (Sandbox::default(), "corpus-split a.txt --output-dir out --dedup");
    sandbox.write("a.txt", numbered(0..200));
    sandbox.run(command).ok();
    let before = sandbox.files("out");
    for (text, cause) in [("same\n".repeat(5), "would be empty"), ("\n".into(), "holds no text")] {
        sandbox.write("a.txt", text);
        sandbox.run(command).fails(&[cause]);
        assert_eq!(sandbox.files("out"), before);
    }
}
