//! Faults of spelling, which `vocab-train` and `vocab-check` both report, and their remedies.

use testkit::{Ran, SPECIALS, Sandbox};

const TRAIN: &str = "vocab-train text.txt --output-dir vocab --vocab-size 2000";

fn with_text(text: &str) -> Sandbox {
    Sandbox::with_file("text.txt", format!("{text}\n").repeat(3))
}

fn check(sandbox: &Sandbox) -> Ran {
    sandbox.run("vocab-check vocab --corpus text.txt --strict --json")
}

/// Trains, finds `rule`, trains with the flags that it printed, and finds nothing. Returns those.
#[track_caller]
fn mend(sandbox: &Sandbox, flags: &str, rule: &str) -> String {
    let trained = sandbox.run(&format!("{TRAIN} {flags}")).ok();
    let report = check(sandbox).exits(1, &[]).json();
    let findings = report["targets"][0]["findings"].as_array().unwrap();
    let finding = findings
        .iter()
        .find(|finding| finding["rule"] == rule)
        .unwrap_or_else(|| panic!("{report}"));
    let remedy = finding["help"].as_str().unwrap().strip_prefix("run vocab-train with ").unwrap();
    assert!(trained.stderr.contains(remedy), "{remedy}: {trained:?}");
    let flags =
        if remedy.contains("--normalize") { &flags.replace("--normalize none", "") } else { flags };
    let mended =
        sandbox.run(&format!("{TRAIN} {flags} {remedy}")).exits(0, &["BertTokenizer ignores"]);
    assert_eq!(mended.stderr, "");
    check(sandbox).ok();
    remedy.into()
}

fn both(text: &str, letters: &[(&str, &str)]) -> String {
    let other = letters.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
    format!("{text} {other}")
}

#[test]
fn two_spellings_of_a_letter_get_a_whole_remedy_in_any_script() {
    let romanian =
        both("Și ești așa și știi țara Țara", &[("ș", "ş"), ("Ș", "Ş"), ("ț", "ţ"), ("Ț", "Ţ")]);
    for flags in ["", "--cased"] {
        let sandbox = with_text(&romanian);
        assert_eq!(
            mend(&sandbox, flags, "letter-twins"),
            "--replace ş=ș --replace Ş=Ș --replace ţ=ț --replace Ţ=Ț"
        );
        assert!(!sandbox.read("vocab/vocab.txt").contains(['ş', 'Ş', 'ţ', 'Ţ']));
    }
    for (text, remedy) in [
        (
            both("ایران زیبا بیشتر دیروز سیاست کتاب", &[("ی", "ي"), ("ک", "ك")]),
            "--replace ي=ی --replace ك=ک",
        ),
        (both("місто річка світло вікно пісня", &[("і", "i")]), "--replace i=і --replace I=І"),
        (both("first finger office final profit", &[("fi", "ﬁ")]), "--replace ﬁ=fi"),
        ("ΛΟΓΟΣ λογος ΔΡΟΜΟΣ δρομος ΦΙΛΟΣ φιλος ΤΟΠΟΣ τοπος ΚΟΣΜΟΣ κοσμος".into(), "--replace ς=σ"),
    ] {
        assert_eq!(mend(&with_text(&text), "", "letter-twins"), remedy);
    }
    assert_eq!(
        mend(&with_text("İnsan insan İçin için Işık ışık"), "--normalize none", "letter-twins"),
        "--replace i\u{307}=i --replace İ=i --replace I=ı"
    );
}

#[test]
fn letters_that_a_language_needs_both_of_are_no_twins() {
    for text in [
        "sınır sinir kıyı ılık ilik ışık kırmızı yıldız balık insan bilim deniz sıcak şimdi çiçek",
        "على علي إلى في الذي مستشفى موسيقى عربي ذكرى معنى كبرى مدني دولي",
    ] {
        let sandbox = with_text(text);
        assert_eq!(sandbox.run(TRAIN).ok().stderr, "");
        assert!(!check(&sandbox).ok().stdout.contains("letter-twins"));
    }
}

#[test]
fn decomposed_text_is_named_as_such_and_can_be_composed() {
    let (composed, decomposed) =
        ("Việt tiếng Người", "Vie\u{323}\u{302}t tie\u{302}\u{301}ng Ngu\u{31b}o\u{31b}\u{300}i");
    assert_eq!(
        mend(
            &with_text(&format!("{composed} {decomposed}")),
            "--cased --normalize none",
            "normalization-twins"
        ),
        "--normalize nfc"
    );

    let sandbox = with_text(composed);
    sandbox.write("other.txt", decomposed);
    let line = "vocab-check vocab --corpus other.txt --strict";
    sandbox.run(&format!("{TRAIN} --cased --normalize none")).ok();
    let found = sandbox.run(line).exits(
        1,
        &["normalization-form", "unknown; the text is decomposed (NFD)", "--normalize nfc"],
    );
    assert!(!found.stdout.contains("lowercasing"));
    sandbox.run(&format!("{TRAIN} --cased")).ok();
    sandbox.run(line).exits(0, &["1.00 pieces a word"]);
}

#[test]
fn joiners_that_spell_are_reported_and_can_be_kept() {
    let sandbox = with_text("نامه\u{200c}ای نامهای می\u{200c}روم\u{200f}");
    assert_eq!(mend(&sandbox, "", "deleted-joiners"), "--keep-joiners");
    let tokens = sandbox.read("vocab/vocab.txt");
    assert!(
        tokens.contains("\nمی\u{200c}روم\n")
            && tokens.contains("\nنامه\u{200c}ای\n")
            && !tokens.contains('\u{200f}')
    );
    assert_eq!(with_text("a 👩\u{200d}🚀 Auf\u{200c}lage").run(TRAIN).ok().stderr, "");
}

#[test]
fn text_that_is_split_into_words_can_keep_them() {
    let sandbox = with_text("私|は|図書館|で|読書|する");
    sandbox.run(&format!("{TRAIN} --word-delimiter |")).exits(0, &["--keep-ideographs"]);
    sandbox.run(&format!("{TRAIN} --word-delimiter | --keep-ideographs")).ok();
    assert!(sandbox.read("vocab/vocab.txt").contains("\n図書館\n"));
    assert_eq!(sandbox.json("vocab/tokenizer_config.json")["tokenize_chinese_chars"], false);

    let sandbox = with_text("ខ្ញុំ\u{200b}ទៅ\u{200b}ផ្សារ");
    sandbox.run(TRAIN).exits(0, &["--word-delimiter U+200B"]);
    sandbox.run(&format!("{TRAIN} --word-delimiter U+200B")).exits(0, &["from 9 words"]);
}

#[test]
fn overlong_words_are_measured_in_characters() {
    let long = "ก".repeat(150);
    with_text(&long).run(TRAIN).fails(&["limit of 100 characters"]);
    let sandbox = with_text(&format!("{}{long}", "ข ".repeat(1425)));
    sandbox.run(TRAIN).exits(0, &["9.52% of the characters", "limit of 100"]);
    let counts =
        &check(&sandbox).exits(1, &["5.00% of the characters"]).json()["targets"][0]["corpus"];
    assert!(counts["overlong_characters"] == 450 && counts["characters"] == 9000);
}

#[test]
fn a_tokenizer_that_transformers_reads_otherwise_is_refused_by_every_tool() {
    let japanese =
        r#"{"tokenizer_class": "BertJapaneseTokenizer", "word_tokenizer_type": "mecab"}"#;
    for (file, content, cause) in [
        ("tokenizer_config.json", japanese, "BertJapaneseTokenizer with mecab"),
        ("config.json", japanese, "BertJapaneseTokenizer"),
        ("config.json", r#"{"model_type": "roformer"}"#, "RoFormerTokenizer"),
        ("config.json", r#"{"model_type": "bert"}"#, "do_lower_case is not set"),
        ("tokenizer_config.json", "{}", "do_lower_case is not set"),
    ] {
        let sandbox = with_text("The owl");
        sandbox.run(&format!("{TRAIN} --cased --normalize none")).ok();
        std::fs::remove_file(sandbox.path("vocab/tokenizer_config.json")).unwrap();
        sandbox.run("vocab-check vocab").ok();
        sandbox.write(&format!("vocab/{file}"), content);
        sandbox.run("vocab-check vocab").exits(1, &[cause]);
        sandbox.run("shard-writer text.txt --tokenizer vocab --output-dir shards").fails(&[cause]);
    }
}

#[test]
fn a_rule_can_be_ignored_and_a_hook_checks_whole_folders() {
    let sandbox = Sandbox::with_file("model/vocab.txt", format!("{SPECIALS}á\na\u{301}\n"));
    sandbox.run("vocab-check model --strict").exits(1, &["normalization-twins"]);
    sandbox
        .run("vocab-check model --strict --ignore mojibake,normalization-twins")
        .exits(0, &["0 warning(s)"]);
    sandbox.run("vocab-check model --ignore mojibak").fails(&["did you mean mojibake"]);

    sandbox.write("model/config.json", r#"{"vocab_size": 6}"#);
    sandbox.write("site/config.json", "[]");
    let hook = "vocab-check --by-folder site/config.json";
    sandbox.run(hook).ok();
    sandbox
        .run(&format!("{hook} model/config.json model/vocab.txt"))
        .exits(1, &["checked 7 tokens: 1 error(s)"]);
}

#[test]
fn messages_name_the_true_cause() {
    let sandbox = with_text("a 1");
    sandbox.write("vocab.txt", format!("{SPECIALS}a\n").replace('\n', "\r"));
    sandbox.run("vocab-check vocab.txt").exits(1, &["end with CR alone", "6 tokens: 1 error(s)"]);
    sandbox.write("vocab.txt", format!("{SPECIALS}a\n"));
    let ran = sandbox
        .run("vocab-check vocab.txt --corpus text.txt")
        .exits(0, &["Latin script", "digits, punctuation", "--extend"]);
    assert!(!ran.stdout.contains("--vocab-size"));
}

#[test]
fn turkish_names_in_english_text_do_not_change_every_capital_i() {
    let english = testkit::corpus(2000);
    let sandbox = with_text(&format!("{english} İstanbul Istanbul İzmir Izmir Diyarbakır"));
    assert!(!sandbox.run(TRAIN).ok().stdout.contains('ı'));
    assert!(sandbox.read("vocab/vocab.txt").contains("\nistanbul\n"));
    let trained = sandbox.run(&format!("{TRAIN} --normalize none")).exits(0, &["--replace İ=i"]);
    assert!(!trained.stderr.contains("I=ı"), "{trained:?}");
}
