//! What is learned, and that it is always something that `vocab-check` accepts.

use testkit::{Ran, SPECIALS, Sandbox, corpus};
use toolkit::random::Random;

/// The tokens of `text` under the tokenizer in `dir`, with spaces between them.
fn pieces(sandbox: &Sandbox, dir: &str, text: &str) -> String {
    super::pieces(&super::load(sandbox, dir), text).join(" ")
}

fn train(sandbox: &Sandbox, arguments: &str) -> Ran {
    sandbox.run(&format!("vocab-train {arguments} --output-dir out"))
}

fn random_text(seed: u64, characters: &str, length: usize) -> String {
    let (mut random, characters) = (Random::new(&[seed]), Vec::from_iter(characters.chars()));
    (0..length).map(|_| *random.pick(&characters)).collect()
}

#[test]
fn the_commonest_pairs_are_joined_first() {
    let sandbox = Sandbox::with_file("a.txt", "aaaa aaaa aaaa ab ab\n");
    train(&sandbox, "a.txt --vocab-size 99").exits(0, &["too few words"]);
    assert_eq!(
        sandbox.read("out/vocab.txt"),
        format!("{SPECIALS}a\nb\n##a\n##b\n##aa\naaa\naaaa\nab\n")
    );
}

#[test]
fn the_bytes_do_not_depend_on_the_run_or_the_threads_even_with_pruning() {
    let sandbox = Sandbox::default();
    sandbox.write("a.txt", "Ж\n".to_owned() + &random_text(0, "aaabbcdefgh  \n", 3_000_000));
    for flags in ["", "--max-words 5000"] {
        let train = |dir: &str| {
            sandbox
                .run(&format!("vocab-train a.txt --vocab-size 900 {flags} --output-dir {dir}"))
                .ok()
        };
        assert_eq!(train("one --threads 1").stdout.contains("pruned"), !flags.is_empty());
        train("four --threads 4");
        assert!(sandbox.files("one") == sandbox.files("four"));
        assert_eq!(
            (sandbox.read("one/vocab.txt").lines().count(), pieces(&sandbox, "one", "Ж")),
            (900, "ж".into())
        );
        train("one").exits(0, &["up to date"]);
    }
}

#[test]
fn any_text_gives_a_vocabulary_that_passes_and_covers_it() {
    let characters = "abAB##[]{\"1 \t\n\r.é\u{301}İΣ中한क\u{941}\u{a0}\u{85}\u{2028}\u{feff}\u{1c}\u{200d}\u{fffd}😀";
    for seed in 0..12 {
        let (sandbox, flags) =
            (Sandbox::default(), ["", "--cased", "--strip-accents true"][seed as usize % 3]);
        sandbox.write("a.txt", random_text(seed, characters, 4000) + " [MASK] [PAD]");
        train(&sandbox, &format!("a.txt --vocab-size {} {flags}", 80 + 40 * seed)).ok();
        let report = sandbox.run("vocab-check out --corpus a.txt --json").ok().json();
        assert_eq!(report["targets"][0]["corpus"]["unknown_words"], 0, "seed {seed}");
    }
}

#[test]
fn case_accents_replacements_and_the_delimiter() {
    let sandbox = Sandbox::with_file("a.txt", "Şi|ţară şi|Țară\n");
    for (flags, expected) in [
        ("", "şi | ţară"),
        ("--cased", "Şi | ţară"),
        ("--strip-accents true", "si | tara"),
        ("--replace ş=ș --replace ţ=ț --word-delimiter |", "și țară"),
    ] {
        train(&sandbox, &format!("a.txt --vocab-size 99 {flags}")).ok();
        assert_eq!(pieces(&sandbox, "out", "Şi|ţară"), expected);
    }
}

#[test]
fn an_alphabet_that_does_not_fit_loses_its_rarest_characters() {
    let sandbox =
        Sandbox::with_file("a.txt", format!("一一一一 二二二 三三 四 {}\n", "x".repeat(101)));
    train(&sandbox, "a.txt --vocab-size 8")
        .exits(0, &["90.000%", "90.99% of the characters", "limit of 100"]);
    assert_eq!(pieces(&sandbox, "out", "一二三四"), "一 二 三 [UNK]");
}

#[test]
fn extending_keeps_every_id_and_adds_whole_words() {
    let sandbox = Sandbox::default();
    sandbox.write("a.txt", corpus(300));
    sandbox.write("domain.txt", "The kinase binds the kinase ß.\n".repeat(3) + "A hapax.\n");
    sandbox.run("vocab-train a.txt --output-dir base --vocab-size 200").ok();
    train(&sandbox, "domain.txt --extend base --vocab-size 299").exits(0, &["3 tokens are new"]);
    assert_eq!(
        sandbox.read("out/vocab.txt"),
        sandbox.read("base/vocab.txt") + "ß\nkinase\nbinds\n"
    );
    assert_eq!(pieces(&sandbox, "out", "Kinase ß"), "kinase ß");
    sandbox.run("vocab-check out --strict").ok();
    train(&sandbox, "domain.txt --extend base --vocab-size 200").fails(&["already has 200"]);
    sandbox.write("empty.txt", "");
    train(&sandbox, "empty.txt --vocab-size 200").fails(&["empty.txt: is empty"]);
}

#[test]
fn extending_does_not_replace_its_base() {
    let sandbox = Sandbox::with_format(1);
    for base in ["vocab", "vocab/vocab.txt"] {
        let line =
            format!("vocab-train text.txt --extend {base} --output-dir vocab --vocab-size 200");
        sandbox.run(&line).fails(&["would replace it"]);
    }
}

#[test]
fn auto_follows_the_words_that_a_run_sees_and_leaves_room_for_the_alphabet() {
    let sandbox = Sandbox::default();
    // About 250,000 words.
    sandbox.write("a.txt", random_text(1, "abcde ", 1_800_000));
    let ideographs = String::from_iter(('\u{4e00}'..).take(1500));
    sandbox.write("b.txt", format!("{ideographs} {}", random_text(2, "abcde ", 20_000)));
    let size = |flags: &str, reason: &str| {
        let line = format!("vocab-train {flags} --vocab-size auto --output-dir out --json");
        sandbox.run(&line).exits(0, &[reason]).json()["counts"]["tokens"].clone()
    };
    assert_eq!(size("a.txt", "for a corpus of"), 4096);
    assert_eq!(size("a.txt --max-time 2s", "for a corpus of"), 4096);
    assert_eq!(size("a.txt --max-time 2s --train-on cpu", "roughly 60,000 words"), 1024);
    assert_eq!(size("b.txt", "the characters"), 2048);
    train(&sandbox, "b.txt --vocab-size auto").exits(0, &["up to date"]);
    sandbox
        .run("vocab-train b.txt --vocab-size auto --extend out --output-dir cut")
        .fails(&["a number"]);
    train(&sandbox, "b.txt --vocab-size 2000 --max-time 1h")
        .exits(0, &["--max-time has no effect"]);
}

#[test]
fn a_new_vocabulary_composes_text_unless_told_not_to() {
    let (composed, decomposed) = ("ọjọ́ café", "o\u{323}jo\u{323}\u{301} cafe\u{301}");
    let sandbox = Sandbox::with_file("a.txt", format!("{composed} {decomposed}\n").repeat(3));
    let train = "vocab-train a.txt --vocab-size 99 --output-dir";
    assert_eq!(sandbox.run(&format!("{train} out")).ok().stderr, "");
    for name in ["out", "out/vocab.txt"] {
        assert_eq!(pieces(&sandbox, name, decomposed), composed);
    }
    sandbox.run(&format!("{train} plain --normalize none")).exits(0, &["not composed"]);
    assert_eq!(pieces(&sandbox, "plain", decomposed), decomposed);
    assert_eq!(sandbox.json("plain/tokenizer_config.json")["tokenizer_class"], "BertTokenizer");
    sandbox.run(&format!("{train} extended --extend plain")).ok();
    assert_eq!(pieces(&sandbox, "extended", decomposed), decomposed);
}

#[test]
fn lowercasing_follows_the_language_or_says_that_it_cannot() {
    let turkish = "Irmak ırmak İçin için ılık\n".repeat(3);
    let english = "It is in this big city\n".repeat(40);
    let mixed = format!("{english}{turkish}");
    for (text, flags, expected, warning) in [
        (&turkish, "", "ırmak için", ""),
        (&turkish, "--cased", "Irmak İçin", ""),
        (&turkish, "--replace I=i", "irmak için", ""),
        (&mixed, "", "irmak için", "--cased"),
        (&turkish, "--normalize none", "irmak i\u{307}çin", "--replace I=ı"),
    ] {
        let sandbox = Sandbox::with_file("a.txt", text);
        let ran = train(&sandbox, &format!("a.txt --vocab-size 199 {flags}")).ok();
        assert_eq!(pieces(&sandbox, "out", "Irmak İçin"), expected, "{flags}");
        assert!(
            ran.stderr.contains(warning) && ran.stderr.is_empty() == warning.is_empty(),
            "{ran:?}"
        );
    }
    let sandbox = Sandbox::with_file("a.txt", "ΛΟΓΟΣ και δρόμος\n");
    train(&sandbox, "a.txt --vocab-size 99").exits(0, &["--replace ς=σ"]);
}

#[test]
fn an_earlier_releases_vocabulary_is_not_normalized_after_the_fact() {
    let sandbox = Sandbox::with_format(1);
    let before = sandbox.files("vocab");
    let train = "vocab-train split/train.txt --vocab-size 150 --output-dir vocab";
    sandbox.run(train).exits(0, &["up to date"]);
    assert!(sandbox.files("vocab") == before);
    sandbox.run(&format!("{train} --normalize nfc")).ok();
    assert_eq!(sandbox.json("vocab/tokenizer.json")["normalizer"]["normalizers"][0]["type"], "NFC");
}
