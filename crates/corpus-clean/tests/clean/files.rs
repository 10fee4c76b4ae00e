//! Inputs, outputs and memory.

use super::*;

#[test]
fn lines_and_ids_survive_from_every_format() {
    let sandbox = Sandbox::default();
    sandbox.write("in/a.csv", "\u{feff}Pages\r\n\r\nID;Text\r\n007;\"One line.\r\n\r\nAnd \"\"two\"\".\"\r\n;No id here\r\n");
    sandbox.write("in/b.jsonl", "{\"id\": 12345678901234567890123, \"text\": \"A number\"}\n{\"id\": \"x\\\"y\", \"text\": \"A string\"}\n");
    sandbox.write("in/c.txt", "First\nparagraph\n\n\nNo id here\n");
    let before = sandbox.files("in");
    let cleaned = Cleaned::by(&sandbox, "in --document paragraph");
    let expected = r#"{"id":"007","text":"One line.\n\nAnd \"two\"."}
{"text":"No id here"}
{"id":12345678901234567890123,"text":"A number"}
{"id":"x\"y","text":"A string"}
{"text":"First\nparagraph"}
"#;
    assert_eq!(sandbox.read("out/documents.jsonl"), expected);
    assert!(cleaned.removed[0]["source"] == "in/c.txt" && cleaned.removed[0]["place"] == 5);
    assert_eq!(cleaned.removed[0]["twin"], json!({ "source": "in/a.csv", "place": 7 }));
    assert!(sandbox.files("in") == before);
}

#[test]
fn the_bytes_are_the_same_with_any_threads_and_memory() {
    let page = |seed: u64| {
        let line = |seed| sentence(seed, 6);
        [
            format!("Home | News | Part {}", seed % 7),
            line(100 + seed % 60_000),
            line(100_000 + seed % 60_000),
            "a &amp; b".into(),
        ]
        .join("\n")
    };
    let sandbox = Sandbox::default();
    // Their 17 keys each are more than a sorter holds in 64 MB.
    sandbox.write("a.jsonl", jsonl(&Vec::from_iter((0..70_000).map(page))));
    let cleaned = Cleaned::by(&sandbox, "a.jsonl --threads 1");
    assert_eq!((cleaned.kept.len(), cleaned.removed.len()), (60_000, 10_000));
    for flags in ["--threads 5", "--threads 2 --max-memory 64M"] {
        sandbox.run(&format!("corpus-clean a.jsonl --output-dir other {flags}")).ok();
        assert!(sandbox.files("other") == sandbox.files("out"), "{flags}");
        std::fs::remove_dir_all(sandbox.path("other")).unwrap();
    }
}

#[test]
fn a_document_may_be_longer_than_a_batch_but_not_than_its_share_of_the_memory() {
    let sandbox = Sandbox::default();
    let long = sentence(1, 450_000);
    sandbox.write("a.txt", format!("Short.\n{long}\n{long}\n"));
    assert_eq!(Cleaned::by(&sandbox, "a.txt").texts(), ["Short.", &long]);
    sandbox.run("corpus-clean a.txt --output-dir new --max-memory 64M").fails(&[
        "a.txt:2",
        "limit of 2.00 MB",
        "raise --max-memory",
    ]);
    sandbox.run("corpus-clean a.txt --output-dir new --max-memory 512").fails(&["at least 64M"]);
}

#[test]
fn a_failed_run_leaves_the_last_result() {
    let sandbox = Sandbox::default();
    sandbox.write("a.txt", String::from_iter((0..3000).map(|seed| sentence(seed, 20) + "\n")));
    let line = "corpus-clean a.txt --output-dir out";
    sandbox.run(line).exits(0, &["kept 3,000 of 3,000"]);
    let before = sandbox.files("out");
    sandbox.run(&format!("{line} --max-memory 1G")).exits(0, &["up to date"]);
    sandbox.limited("-f 100", &format!("{line} --skip lines")).fails(&["cannot write"]);
    sandbox.edit("a.txt", |bytes| bytes.extend(b"caf\xe9\n"));
    sandbox.run(line).fails(&["a.txt:3001"]);
    sandbox.run("corpus-clean out/documents.jsonl --output-dir out").fails(&["is an input"]);
    sandbox.run(&format!("{line} --exclude out/documents.jsonl")).fails(&["is an input"]);
    assert!(sandbox.files("out") == before);
    assert_eq!(Cleaned::by(&sandbox, "a.txt --skip-invalid").counts["read"]["invalid"], 1);
}

#[test]
fn a_changed_test_set_is_not_up_to_date() {
    let sandbox = Sandbox::with_file("a.jsonl", jsonl(&[0, 1].map(|seed| sentence(seed, 20))));
    for seed in [0, 1] {
        sandbox.write("test.txt", sentence(seed, 20));
        assert_eq!(
            Cleaned::by(&sandbox, "a.jsonl --exclude test.txt").reasons(),
            format!("{seed} excluded")
        );
    }
}

#[test]
fn removing_everything_is_an_error_and_the_report_keeps_text_inert() {
    let sandbox = Sandbox::with_file("a.txt", "\u{1b}[2J ##[ ]] ++ --\n");
    let ran = sandbox.run("corpus-clean a.txt --output-dir out");
    let ran = ran.fails(&["every document was removed", "<U+001B>", "removed 1 symbols"]);
    assert!(!ran.stdout.contains('\u{1b}') && !ran.stdout.contains("##["));
    assert!(sandbox.read("out/removed.jsonl").contains("symbols"));
}

#[test]
fn a_cleaning_that_keeps_nothing_leaves_the_last_result() {
    let sandbox = Sandbox::with_file("a.txt", sentence(1, 20));
    Cleaned::by(&sandbox, "a.txt");
    let before = sandbox.files("out");
    sandbox.run("corpus-clean a.txt --exclude a.txt --output-dir out").fails(&[
        "every document was removed",
        "the last result stays",
        "removed 1 excluded",
    ]);
    assert!(sandbox.files("out") == before);
}

#[test]
fn a_result_by_older_rules_is_kept_and_named_as_such() {
    let sandbox = Sandbox::default();
    sandbox.copy_from(&testkit::repository("fixtures/cleaned/1"));
    let clean = |dir: &str| {
        sandbox.run(&format!("corpus-clean pages.jsonl --exclude test.txt --output-dir {dir}")).ok()
    };
    clean("clean").exits(0, &["up to date", "from an earlier release"]);
    clean("new");
    assert!(!clean("new").exits(0, &["up to date"]).stderr.contains("earlier release"));
}

#[test]
fn the_split_reports_near_copies_until_its_input_is_cleaned() {
    let texts =
        Vec::from_iter((0..400).map(|at| format!("{} Page {at}.", sentence(at % 300, 150))));
    let sandbox = Sandbox::with_file("a.jsonl", jsonl(&texts));
    let split = |input: &str| {
        sandbox.run(&format!("corpus-split {input} --output-dir split --method sequential --validation-fraction 0.3")).ok()
    };
    split("a.jsonl").exits(0, &["100 of 120 held-out documents (83.3%) nearly repeat"]);
    Cleaned::by(&sandbox, "a.jsonl");
    let ran = split("out");
    assert!(
        ran.stdout.contains("300 documents")
            && !ran.stdout.contains("repeat")
            && ran.stderr.is_empty()
    );
    assert_eq!(
        sandbox.json("split/split.json")["counts"]["near_copies"],
        json!({ "checked": 90, "found": 0 })
    );
}
