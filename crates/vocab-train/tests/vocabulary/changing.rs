//! Trimming and extending each kind of tokenizer.

use testkit::tokenizers::{byte_level, unigram};
use testkit::{Sandbox, corpus};

use super::{load, pieces};

const KINDS: [&str; 3] = ["wordpiece", "bpe", "unigram"];

fn with_bases() -> Sandbox {
    let sandbox = Sandbox::with_file("all.txt", corpus(40) + "the owl lives, quixotic ёж jz\n");
    sandbox.run("vocab-train all.txt --output-dir wordpiece --vocab-size 600").ok();
    sandbox.write("bpe/tokenizer.json", byte_level().to_string());
    sandbox.write("unigram/tokenizer.json", unigram().to_string());
    sandbox
}

#[test]
fn a_trimmed_vocabulary_cuts_the_corpus_as_before_and_spells_other_text() {
    let sandbox = with_bases();
    let text = corpus(10);
    sandbox.write("text.txt", &text);
    for kind in KINDS {
        let trim = format!("vocab-train text.txt --trim {kind} --output-dir out");
        sandbox.run(&trim).exits(0, &["the same pieces"]);
        sandbox.run(&trim).exits(0, &["up to date"]);
        sandbox.run("vocab-check out --corpus text.txt").ok();
        let [base, trimmed] = [kind, "out"].map(|dir| load(&sandbox, dir));
        assert_eq!(pieces(&trimmed, &text), pieces(&base, &text), "{kind}");
        assert_eq!(trimmed.special_names(), base.special_names());
        assert_eq!(trimmed.pair_template(), base.pair_template());
        assert!(
            !trimmed.tokens().iter().any(|token| token.contains("quixotic") || token.contains('ж'))
        );
        assert_eq!(trimmed.encoder().encode("a quixotic jazz").unwrap().loss.total(), 0, "{kind}");

        let refusal = sandbox.run(&format!("{trim} --vocab-size 9")).fails(&["characters alone"]);
        let least: usize = refusal.stderr.split(' ').find_map(|word| word.parse().ok()).unwrap();
        let size = trimmed.tokens().len();
        for (wanted, words) in [(size + 9, "the same pieces"), (least + 9, "smaller pieces")] {
            let report = sandbox.run(&format!("{trim} --vocab-size {wanted}")).ok().stdout;
            let sized = load(&sandbox, "out");
            assert!(report.contains(words) && sized.tokens().len() == wanted, "{kind}: {report}");
            assert_eq!(sized.encoder().encode(&text).unwrap().loss.total(), 0);
        }
    }
}

#[test]
fn trimming_to_the_automatic_size_adds_the_words_of_a_foreign_language() {
    let sandbox = with_bases();
    sandbox.write("foreign.txt", "wotulo nelisa the owl\n".repeat(5));
    sandbox.write("unspaced.txt", "ёжжёёж กากา wotulo\n".repeat(5));
    let trim = |text: &str, kind: &str| {
        let line = format!("vocab-train {text} --trim {kind} --output-dir out --vocab-size auto");
        sandbox.run(&line).ok().stdout.contains("the corpus's own words")
    };
    for kind in KINDS {
        assert!(trim("foreign.txt", kind), "{kind}");
        sandbox.run("vocab-check out --corpus foreign.txt").ok();
        let [base, trimmed] = [kind, "out"].map(|dir| load(&sandbox, dir));
        assert!(pieces(&base, " wotulo").len() > 2 && pieces(&trimmed, " wotulo").len() == 1);
        assert_eq!(pieces(&trimmed, " owl"), pieces(&base, " owl"), "{kind}");
        assert!(trimmed.tokens().len() <= base.tokens().len());
    }
    assert!(!trim("all.txt", "wordpiece"));
    sandbox.run("vocab-train unspaced.txt --output-dir letters --vocab-size 18").ok();
    assert!(!trim("unspaced.txt", "letters"));
}

#[test]
fn extending_adds_words_and_characters_but_no_numbers() {
    let sandbox = with_bases();
    sandbox.write("domain.txt", "the kinase binds 20241231 the kinase ß\n".repeat(3) + "a hapax\n");
    for kind in KINDS {
        let base = load(&sandbox, kind);
        let size = base.tokens().len();
        let line = format!("vocab-train domain.txt --extend {kind} --output-dir out --vocab-size");
        sandbox.run(&format!("{line} {}", size + 99)).exits(0, &["every old id is kept"]);
        sandbox.run("vocab-check out --corpus domain.txt").ok();
        let extended = load(&sandbox, "out");
        assert_eq!(extended.tokens()[..size], *base.tokens());
        assert_eq!(extended.special(), base.special());
        let count = |text| pieces(&extended, text).len();
        assert_eq!([" kinase", " binds"].map(count), [1, 1], "{kind}");
        assert!(count(" 20241231") >= 7 && count(" hapax") > 1, "{kind}");
        assert_eq!(extended.encoder().encode("ß").unwrap().loss.total(), 0);

        sandbox.run(&format!("{line} {}", size + 2)).ok();
        assert!(load(&sandbox, "out").tokens().len() <= size + 2);
    }
    let line = "vocab-train domain.txt --extend bpe --output-dir out --vocab-size 9999";
    sandbox.run(&format!("{line} --normalize nfc")).fails(&["normalizer of its own"]);
}

#[test]
fn listed_words_get_tokens_however_rare() {
    let sandbox = with_bases();
    sandbox.write("words.txt", "\u{feff}hapax\r\n\r\n legomenon \r\nowl\r\n");
    let line = "vocab-train all.txt --add-words words.txt --output-dir out";
    for flags in
        KINDS.map(|kind| format!("--extend {kind}")).into_iter().chain(["--vocab-size 150".into()])
    {
        sandbox.run(&format!("{line} {flags}")).ok();
        assert_eq!(pieces(&load(&sandbox, "out"), " hapax legomenon owl").len(), 3, "{flags}");
    }
    sandbox.write("words.txt", "anti-TNF, 量子纠缠\n");
    for (kind, expected) in [("bpe", 3 + 2), ("unigram", 1 + 2)] {
        sandbox.run(&format!("{line} --extend {kind}")).ok();
        let found = pieces(&load(&sandbox, "out"), " anti-TNF.量子纠缠");
        assert_eq!(found.len(), expected, "{found:?}");
    }
    sandbox.write("words.txt", "x".repeat(101));
    sandbox.run(&format!("{line} --extend bpe")).fails(&["over 100 characters"]);
    sandbox.run(&format!("{line} --vocab-size 150")).fails(&["over 100 characters"]);
    sandbox.write("words.txt", "hapax\n");
    sandbox.run(&format!("{line} --vocab-size 150")).ok();
    sandbox.write("words.txt", "another\n");
    assert!(!sandbox.run(&format!("{line} --vocab-size 150")).ok().stdout.contains("up to date"));
    sandbox.run(line).fails(&["--vocab-size is required"]);
    let size = load(&sandbox, "bpe").tokens().len() + 1;
    sandbox.run(&format!("{line} --extend bpe --vocab-size {size}")).fails(&["--add-words needs"]);
}
