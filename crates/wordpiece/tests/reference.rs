//! Our encoder against the `tokenizers` crate, which reads the files that we write.

use std::path::Path;

use testkit::{SPECIALS, Sandbox};
use toolkit::random::Random;
use wordpiece::{Replacement, Rules, Special, Tokenizer};

const CHARACTERS: &str = "aabbcAB1 \t\r.#[]|=éÉe\u{301}\u{323}\u{338}≠İßΣσςşŞș中\u{f900}한ᄒ\u{1161}\u{941}क\u{a0}\u{85}\u{2028}\u{200d}\u{ad}\0\u{b}\u{fffd}¿…😀";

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
        let replacements = [("ş", "ș"), ("|", " "), ("a.", "aa")]
            .map(|(from, to)| Replacement { from: from.into(), to: to.into() });
        let rules = Rules {
            replacements: replacements[..random.below(4)].into(),
            clean_text: seed & 1 == 0,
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
        for _cold_then_warm in 0..2 {
            let (encoded, mut start) = (encoder.encode(&(lines.join("\n") + "\n")).unwrap(), 0);
            assert_eq!(encoded.line_ends.len(), lines.len());
            for (line, &end) in lines.iter().zip(&encoded.line_ends) {
                let expected = reference.encode_fast(line.as_str(), false).unwrap();
                assert_eq!(
                    encoded.ids[std::mem::replace(&mut start, end)..end],
                    *expected.get_ids(),
                    "seed {seed}: {line:?}"
                );
            }
        }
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
    let sandbox = Sandbox::default();
    sandbox.write("list/vocab.txt", format!("{SPECIALS}fi\nral\n"));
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
