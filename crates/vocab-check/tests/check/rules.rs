//! Each rule on a small bad input, and the three ways to print findings.

use serde_json::{Value, json};
use testkit::{SPECIALS, Sandbox};

/// Each finding as `file:line severity rule: message`.
fn findings(sandbox: &Sandbox, arguments: &str) -> Vec<String> {
    let ran = sandbox.run(&format!("vocab-check {arguments} --json"));
    let report = ran.json();
    assert_eq!(ran.code, Some(i32::from(report["errors"] != 0)));
    let show = |finding: &Value| {
        let keys = ["file", "severity", "rule", "message"];
        let [file, severity, rule, message] = keys.map(|key| finding[key].as_str().unwrap());
        format!("{file}:{} {severity} {rule}: {message}", finding["line"])
    };
    report["targets"][0]["findings"].as_array().unwrap().iter().map(show).collect()
}

#[track_caller]
fn assert_finds(sandbox: &Sandbox, arguments: &str, start: &str, words: &[&str]) {
    let found = findings(sandbox, arguments);
    let matches = |finding: &String| {
        finding.contains(start) && words.iter().all(|word| finding.contains(word))
    };
    assert!(found.iter().any(matches), "no {start} {words:?} in {found:#?}");
}

#[test]
fn faults_of_a_list() {
    let (sandbox, with) =
        (Sandbox::default(), |rest: &str| format!("{SPECIALS}{rest}").into_bytes());
    sandbox.write("v.txt", with("a\nb"));
    assert_eq!(findings(&sandbox, "v.txt"), [""; 0]);
    let cases: [(Vec<u8>, &str, &[&str]); 22] = [
        (with("a\nb\na\n"), ":8 error duplicate-token", &["\"a\"", "line 6", "id 5"]),
        (with("[PAD]\n"), ":6 error duplicate-token", &["line 1", "id 0"]),
        (with("ab\nc\nab\n\nd\n"), ":8 error unescaped-newline", &["\"ab\"", "trainer"]),
        (with("a\n\nb\n"), ":7 error empty-token", &["from 6 on"]),
        (with("a\n\n"), ":7 warning empty-token", &[]),
        (with("a\rb\nc\n"), ":6 error lone-carriage-return", &["a<U+000D>b", "from 5 on"]),
        (with("a\na\u{a0}\n"), ":7 error trimmed-collision", &["a<U+00A0>", "line 6"]),
        (with("\u{85}\n\u{2028}\n"), ":7 error trimmed-collision", &["<U+0085>", "<U+2028>"]),
        (with("a \n"), ":6 error surrounding-space", &["`tokenizers`"]),
        (with("\u{2028}\n##\u{2028}\n"), ":6 warning blank-token", &["<U+2028>"]),
        (with("a\u{85}b\n"), ":6 warning unicode-line-break", &["from id 5"]),
        (with("é\ne\u{301}\n"), ":7 warning normalization-twins", &["line 6", "line 7"]),
        (with("cafÃ©\nÈ™i\ncafé\n"), ":6 warning mojibake", &["2, such as", "\"café\""]),
        (with("a\n##a\nb\n"), ":8 note missing-continuation", &["1, such as \"b\""]),
        (with("e-mail\n##.\n[unused1]\n"), ":6 note unreachable-token", &["2, such as"]),
        ([with("caf"), vec![0xe9]].concat(), ":6 error invalid-utf8", &["0xE9"]),
        (format!("\u{feff}{SPECIALS}").into(), ":1 error byte-order-mark", &["<U+FEFF>", "[PAD]"]),
        (SPECIALS.replace('\n', "\r\n").into(), ":1 note crlf-line-ends", &[]),
        (
            SPECIALS.replace("[UNK]", "<unk>").into(),
            "error missing-special-token",
            &["[UNK]", "\"<unk>\" on line 2"],
        ),
        ("{\n  \"[PAD]\": 0\n}".into(), "error wrong-format", &["JSON"]),
        ("<unk>\t0\n▁a\t-2.5\n".into(), "error wrong-format", &["SentencePiece"]),
        (
            "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n".into(),
            "error lfs-pointer",
            &[],
        ),
    ];
    for (content, start, words) in cases {
        sandbox.write("v.txt", content);
        assert_finds(&sandbox, "v.txt", start, words);
        let status = i32::from(start.contains("error"));
        sandbox.run("vocab-check v.txt").exits(status, &["help: "]);
        sandbox.run("vocab-check v.txt --strict").exits(i32::from(!start.contains("note")), &[]);
        sandbox
            .run(&format!("vocab-check --explain {}", start.rsplit(' ').next().unwrap()))
            .exits(0, &["Remedy"]);
    }
}

fn weights(rows: usize) -> Vec<u8> {
    let header = json!({ "__metadata__": { "format": "pt" }, "bert.embeddings.word_embeddings.weight": { "shape": [rows, 4] } });
    [&(header.to_string().len() as u64).to_le_bytes(), header.to_string().as_bytes()].concat()
}

#[test]
fn faults_of_a_model_folder() {
    let sandbox = Sandbox::with_file("a.txt", testkit::corpus(200));
    sandbox.run("vocab-train a.txt --output-dir clean --vocab-size 100 --normalize none").ok();
    sandbox.write("clean/config.json", r#"{"vocab_size": 100, "pad_token_id": 0}"#);
    sandbox.write("clean/model.safetensors", weights(100));
    assert_eq!(
        findings(&sandbox, "clean").iter().filter(|found| !found.contains(" note ")).count(),
        0
    );
    let assert_edit_gives = |file: &str, pointer: &str, value, start: &str, words: &[&str]| {
        sandbox.copy("clean", "m");
        sandbox.edit_json(&format!("m/{file}"), |json| *json.pointer_mut(pointer).unwrap() = value);
        assert_finds(&sandbox, "m", start, words);
    };
    let (disagree, missing) = ("error files-disagree", "error missing-special-token");
    for (pointer, value, start, words) in [
        ("/model/vocab/a", json!(100), "error id-gap", &["no token has the id"][..]),
        ("/model/vocab/a", json!(0), "error id-gap", &["share the id 0"]),
        ("/model/vocab/a", json!(100), disagree, &["m/vocab.txt", "100 in m/tokenizer.json"]),
        ("/model/vocab", json!({ "a\n": 0 }), "error unescaped-newline", &["a<U+000A>"]),
        ("/added_tokens/4/id", json!(9), disagree, &["[MASK]"]),
        ("/post_processor/special_tokens/[CLS]/ids", json!([101]), disagree, &["101"]),
        ("/truncation", json!({ "max_length": 8 }), "note stored-truncation", &[]),
        ("/normalizer/lowercase", json!(false), "warning casing-mismatch", &["lowercasing is off"]),
    ] {
        assert_edit_gives("tokenizer.json", pointer, value, start, words);
    }
    for (pointer, value, start, words) in [
        ("/do_lower_case", json!(false), disagree, &["do_lower_case", "m/tokenizer.json"][..]),
        ("/mask_token", json!({ "content": "<mask>" }), missing, &["\"[MASK]\" on line"]),
        ("/pad_token", json!("[SEP]"), missing, &["both"]),
    ] {
        assert_edit_gives("tokenizer_config.json", pointer, value, start, words);
    }
    for (pointer, value, start, word) in [
        ("/vocab_size", json!(99), "error embedding-size", "top id is 99"),
        ("/vocab_size", json!(104), "error embedding-size", "has 100 rows"),
        ("/pad_token_id", json!(1), "error wrong-pad-id", "has the id 0"),
    ] {
        assert_edit_gives("config.json", pointer, value, start, &[word]);
    }
    for (rows, start) in [(128, "note embedding-size"), (30522, "warning embedding-size")] {
        sandbox.copy("clean", "m");
        sandbox.edit_json("m/config.json", |json| json["vocab_size"] = rows.into());
        sandbox.write("m/model.safetensors", weights(rows));
        assert_finds(&sandbox, "m", start, &[]);
    }
    sandbox.write("m/added_tokens.json", r#"{"gene": 100}"#);
    assert_finds(&sandbox, "m", "warning added-word", &["gene"]);

    let text = sandbox.read("clean/tokenizer.json").replace("\"b\": ", "\"a\": ");
    let line = text.lines().position(|line| line.contains("\"a\": ")).unwrap() + 1;
    sandbox.write("repeat.json", text);
    assert_finds(
        &sandbox,
        "repeat.json",
        &format!(":{} error duplicate-token", line + 1),
        &[&format!("line {line}")],
    );
}

#[test]
fn a_corpus_shows_what_is_unknown_unused_and_deleted() {
    let sandbox = Sandbox::default();
    sandbox
        .write("m/vocab.txt", format!("{SPECIALS}the\nt\n##h\n##e\nक\n##ल\ne\n##\u{301}\nidle\n"));
    sandbox.write("m/tokenizer_config.json", r#"{"do_lower_case": false}"#);
    sandbox.write("a.txt", format!("the The thee мир {}\n", "ก".repeat(101)));
    let corpus =
        &sandbox.run("vocab-check m --corpus a.txt --json").ok().json()["targets"][0]["corpus"];
    let keys = ["words", "pieces", "unknown_words", "unused_tokens"];
    assert_eq!(keys.map(|key| corpus[key].as_u64().unwrap()), [5, 6, 2, 7]);
    assert_eq!(corpus["scripts"]["Latin"], json!({ "words": 3, "unknown_words": 1 }));
    let assert_corpus_shows =
        |start, words: &[&str]| assert_finds(&sandbox, "m --corpus a.txt", start, words);
    assert_corpus_shows("warning unknown-words", &["33.3%", "Latin", "lowercasing"]);
    assert_corpus_shows("warning overlong-words", &["1 words"]);
    assert_corpus_shows("note uncovered-characters", &["U+043C"]);
    sandbox.write("a.txt", "é\n");
    assert_corpus_shows("warning unknown-words", &["NFC", "NFD"]);
    sandbox.write("m/tokenizer_config.json", r#"{"do_lower_case": true}"#);
    sandbox.write("a.txt", "कुल 한\n");
    assert_corpus_shows("warning deleted-characters", &["deletes", "U+0941"]);
    assert_corpus_shows("warning deleted-characters", &["takes apart", "한"]);
}

#[test]
fn like_findings_fold_and_tokens_stay_text() {
    let sandbox = Sandbox::default();
    sandbox.write(
        "a,b.txt",
        SPECIALS.to_owned() + &"x\u{1b}[2J\u{9b}\u{202e}%0A\r::error::y##[error]\n".repeat(1000),
    );
    for format in ["text", "json", "github"] {
        let printed = sandbox
            .run(&format!("vocab-check a,b.txt --output-format {format}"))
            .exits(1, &["and 994 more"])
            .stdout;
        assert!(
            !printed.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r'])
                && !printed.contains("##[")
                && printed.lines().count() < 200
        );
    }
    let annotations = sandbox.run("vocab-check a,b.txt --output-format github").stdout;
    assert!(
        annotations.starts_with("::error file=a%2Cb.txt,line=7,title=duplicate-token::")
            && annotations.contains("%250A")
    );
    assert!(annotations.lines().rev().skip(1).all(|line| line.contains(" file=a%2Cb.txt")));
    assert_eq!(sandbox.run("vocab-check a,b.txt --json").json()["errors"], 1999);
}

#[test]
fn what_cannot_be_checked_is_refused() {
    let sandbox = Sandbox::default();
    sandbox.write(
        "junk.txt",
        Vec::from_iter((0..9000_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8)),
    );
    sandbox.write("folder/readme.md", "");
    sandbox.write("deep.json", format!("{{\"normalizer\": {}", "[".repeat(100_000)));
    sandbox.write("good.txt", SPECIALS);
    std::fs::File::create(sandbox.path("huge.txt")).unwrap().set_len(1 << 33).unwrap();
    for (target, cause) in [
        ("junk.txt", "binary"),
        ("folder", "no vocab.txt"),
        ("huge.txt", "limit of 128 MiB"),
        ("deep.json", "not a tokenizer.json"),
        ("missing.txt", "No such file"),
        ("owner/name", "HF_HUB_OFFLINE"),
    ] {
        sandbox.run(&format!("vocab-check {target}")).fails(&[target, cause]);
    }
    sandbox.run("vocab-check junk.txt good.txt").fails(&["binary", "checked 5 tokens"]);
    sandbox.run("vocab-check --explain duplicate-tokn").fails(&["did you mean duplicate-token"]);
}

#[test]
fn json_names_the_target_that_failed_and_reports_the_others() {
    let sandbox = Sandbox::with_format(1);
    let report = sandbox.run("vocab-check vocab ./missing --json").fails(&["missing"]).json();
    assert!(
        report["targets"][0]["target"] == "vocab" && report["failures"][0]["target"] == "./missing"
    );
    let rule = sandbox.run("vocab-check --explain id-gap --json").ok().json();
    assert!(rule["rule"] == "id-gap" && rule["help"].is_string());
}

#[test]
fn a_folder_that_does_not_load_does_not_pass() {
    for file in ["config.json", "tokenizer.json", "tokenizer_config.json"] {
        let sandbox = Sandbox::with_format(1);
        sandbox.edit(&format!("model/{file}"), |bytes| drop(bytes.splice(..0, "\u{feff}".bytes())));
        assert_finds(&sandbox, "model", &format!("{file}:1 error byte-order-mark"), &[]);
    }
    let empty = json!({ "id": 150, "content": "", "special": true });
    for (file, pointer, value, cause) in [
        ("tokenizer.json", "/pre_tokenizer/type", json!("Misspelt"), "cannot load"),
        ("tokenizer.json", "/added_tokens/0", empty, "is empty"),
        ("tokenizer_config.json", "/do_lower_case", json!("false"), "without quotes"),
    ] {
        let sandbox = Sandbox::with_format(1);
        sandbox.edit_json(&format!("vocab/{file}"), |json| {
            *json.pointer_mut(pointer).unwrap() = value
        });
        sandbox.run("vocab-check vocab").fails(&[file, cause]);
    }
    let sandbox = Sandbox::with_format(1);
    sandbox.write("list/vocab.txt", sandbox.read("vocab/vocab.txt"));
    sandbox.write("list/added_tokens.json", r#"{"": 150}"#);
    sandbox.run("vocab-check list").fails(&["the added token with id 150 is empty"]);
}

#[test]
fn a_special_token_that_a_trained_model_lists_twice_is_only_a_warning() {
    let sandbox = Sandbox::default();
    sandbox.write("list/vocab.txt", format!("{SPECIALS}a\n##a\n[MASK]\n"));
    sandbox.write("list/config.json", r#"{"model_type": "bert", "pad_token_id": 0}"#);
    let mut unigram = testkit::tokenizers::unigram();
    unigram["model"]["vocab"][4] = json!(["<unk>", 0.0]);
    sandbox.write("unigram/tokenizer.json", unigram.to_string());
    sandbox.write("a.txt", "the owl 図\n");
    sandbox.run("vocab-train a.txt --trim unigram --output-dir trimmed").ok();
    for dir in ["list", "unigram", "trimmed"] {
        sandbox.run(&format!("vocab-check {dir}")).exits(0, &["warning: duplicate-token"]);
    }
    let report = sandbox.run("vocab-check trimmed --corpus a.txt --json").json();
    assert_eq!(report["targets"][0]["corpus"]["unknown_words"], 1);
}
