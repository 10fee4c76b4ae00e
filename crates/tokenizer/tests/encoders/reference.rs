//! Our encoder against the `tokenizers` crate, which reads the files that we write.

use std::path::Path;

use testkit::{SPECIALS, Sandbox};
use tokenizer::{Form, Replacement, Rules, Special, Tokenizer};
use toolkit::random::Random;

use super::assert_same_ids;

const CHARACTERS: &str = "aabbcAB1 \t\r.#[]|=éÉe\u{301}\u{323}\u{338}≠İßΣσςşŞș中\u{f900}한ᄒ\u{1161}\u{941}क\u{a0}\u{85}\u{2028}\u{200d}\u{ad}\0\u{b}\u{fffd}\u{200c}\u{200f}ﬁ¿…😀";

fn word(random: &mut Random, characters: &[char], longest: usize) -> String {
    (0..1 + random.below(longest)).map(|_| *random.pick(characters)).collect()
}

fn reference(tokenizer: &Tokenizer) -> tokenizers::Tokenizer {
    let mut reference: tokenizers::Tokenizer = tokenizer.files(None)[0].1.parse().unwrap();
    reference.set_encode_special_tokens(true);
    reference
}

#[test]
fn random_rules_vocabularies_and_texts_give_the_same_ids() {
    let characters: Vec<char> = CHARACTERS.chars().collect();
    let letters: Vec<char> =
        characters.iter().copied().filter(|c| !c.is_whitespace()).chain(['i', 'Σ']).collect();
    for seed in 0..48_u64 {
        let mut random = Random::new(&[seed]);
        let pieces = (0..400)
            .map(|_| ["", "##"][random.below(2)].to_owned() + &word(&mut random, &letters, 2));
        let pieces: std::collections::BTreeSet<String> =
            pieces.chain(["a", "##a", "##b"].map(Into::into)).collect();
        let replacements = [("ş", "ș"), ("bb", "b"), ("|", " "), ("a.", "aa")]
            .map(|(from, to)| Replacement { from: from.into(), to: to.into() });
        let rules = Rules {
            replacements: replacements[..random.below(5)].into(),
            form: [None, Some(Form::Nfc), Some(Form::Nfd), Some(Form::Nfkc)][random.below(4)],
            clean_text: seed & 1 == 0,
            keep_joiners: seed % 3 == 0 && seed & 1 == 1,
            split_ideographs: seed & 2 == 0,
            strip_accents: seed & 4 == 0,
            lowercase: seed & 8 == 0,
        };
        let tokens = SPECIALS.lines().map(Into::into).chain(pieces).collect();
        let tokenizer = Tokenizer::new(Path::new("vocab"), tokens, rules, &Special::BERT).unwrap();
        let lines = (0..150).map(|line| match line % 5 {
            0 => format!("[MASK] {} [SEP]", "a".repeat(50 + random.below(90))),
            1 => word(&mut random, &['a', 'b', 'a', 'b', 'a', ' '], 300),
            _ => word(&mut random, &characters, 90),
        });
        let lines: Vec<String> = lines.collect();

        let (reference, mut encoder) = (reference(&tokenizer), tokenizer.encoder());
        // Text without the long solidus overlay is composed run by run, and other text as a whole.
        for line in &lines {
            let expected = reference.encode_fast(line.as_str(), false).unwrap();
            assert_eq!(
                encoder.encode(line).unwrap().ids,
                expected.get_ids(),
                "seed {seed}: {line:?}"
            );
        }
        assert_same_ids(&tokenizer, &reference, &lines, seed);
    }
}

fn encode(sandbox: &Sandbox, name: &str, text: &str) -> Vec<u32> {
    Tokenizer::load(&sandbox.path(name)).unwrap().encoder().encode(text).unwrap().ids
}

#[test]
fn a_bare_list_has_the_casing_of_its_tokens_unless_settings_say_otherwise() {
    let sandbox = Sandbox::default();
    sandbox
        .write("lower/vocab.txt", format!("\u{feff}{SPECIALS}the\ncafe\n\n").replace('\n', "\r\n"));
    sandbox.write("upper/vocab.txt", format!("{SPECIALS}the\nThe\n"));
    sandbox.write("accents/vocab.txt", format!("{SPECIALS}the\ncafé\n"));
    assert_eq!(encode(&sandbox, "lower/vocab.txt", "The Café"), [5, 6]);
    assert_eq!(encode(&sandbox, "accents", "The Café"), [5, 6]);
    sandbox.write("spaces/vocab.txt", format!("{SPECIALS}the\n").replace('\n', " \n"));
    assert_eq!(encode(&sandbox, "spaces", "The"), [5]);
    assert_eq!(encode(&sandbox, "upper/vocab.txt", "The"), [6]);
    sandbox.write("upper/tokenizer_config.json", r#"{"do_lower_case": true}"#);
    assert_eq!(encode(&sandbox, "upper/vocab.txt", "The"), [5]);
}

#[test]
fn other_parts_go_through_tokenizers_without_stored_truncation() {
    let sandbox = Sandbox::with_file("list/vocab.txt", format!("{SPECIALS}fi\nral\n"));
    let plain = Tokenizer::load(&sandbox.path("list")).unwrap();
    sandbox.write("tokenizer.json", &plain.files(None)[0].1);
    assert_eq!(Tokenizer::load(&sandbox.path("")).unwrap().digest(), plain.digest());

    sandbox.edit_json("tokenizer.json", |json| {
        json["normalizer"] = serde_json::json!({ "type": "NFKC" });
        json["truncation"] = serde_json::json!({ "max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right" });
    });
    assert_eq!(encode(&sandbox, "tokenizer.json", "ﬁ ﬁ ﬁ\n[MASK]"), [5, 5, 5, 1, 1, 1]);
    sandbox.write("list/added_tokens.json", r#"{"gene": 7}"#);
    assert_eq!(encode(&sandbox, "list", "General fi"), [7, 6, 5]);
}

#[test]
fn special_tokens_beside_the_five_roles_are_matched_and_exported() {
    let config = r#"{"do_lower_case": true, "additional_special_tokens": ["[URL]"]}"#;
    let text = "a[URL]a [url] [MASK]";
    for (list, added) in [("a\n[URL]\n", None), ("a\n", Some(r#"{"[URL]": 6}"#))] {
        let sandbox = Sandbox::default();
        sandbox.write("old/vocab.txt", format!("{SPECIALS}{list}"));
        sandbox.write("old/tokenizer_config.json", config);
        added.inspect(|added| sandbox.write("old/added_tokens.json", added));
        let tokenizer = Tokenizer::load(&sandbox.path("old")).unwrap();
        tokenizer
            .files(None)
            .iter()
            .for_each(|(name, text)| sandbox.write(&format!("new/{name}"), text));
        for dir in ["old", "new"] {
            assert_eq!(encode(&sandbox, dir, text), [5, 6, 5, 1, 1, 1, 1, 1, 1], "{dir} {added:?}");
        }
        assert_eq!(
            sandbox.json("new/tokenizer_config.json")["additional_special_tokens"][0],
            "[URL]"
        );
        assert_eq!(Tokenizer::load(&sandbox.path("new")).unwrap().digest(), tokenizer.digest());
    }
}

#[test]
fn a_list_whose_lines_end_with_cr_is_read_as_transformers_reads_it() {
    let sandbox = Sandbox::with_file("vocab.txt", format!("{SPECIALS}a\nb\n").replace('\n', "\r"));
    assert_eq!(encode(&sandbox, "vocab.txt", "b a"), [6, 5]);
}

#[test]
fn a_special_token_that_is_listed_twice_has_its_last_id_and_moves_no_other() {
    let sandbox = Sandbox::with_file("list/vocab.txt", format!("{SPECIALS}a\n[MASK]\nb\n"));
    let listed = Tokenizer::load(&sandbox.path("list")).unwrap();
    // `tokenizers` saves such a list with a gap where the first copy was.
    sandbox.write("saved/tokenizer.json", &listed.files(None)[0].1);
    sandbox.edit_json("saved/tokenizer.json", |json| {
        json["model"]["vocab"].as_object_mut().unwrap().remove("[unused0]").unwrap();
    });
    sandbox.write("saved/config.json", r#"{"model_type": "bert"}"#);
    for dir in ["list", "saved"] {
        assert_eq!(Tokenizer::load(&sandbox.path(dir)).unwrap().special().mask, 6);
        assert_eq!(encode(&sandbox, dir, "a b"), [5, 7]);
    }
}
