//! Byte-level BPE and Unigram, with their cache and shortcuts, against the `tokenizers` crate.

use std::path::Path;

use serde_json::{Value, json};
use testkit::Sandbox;
use testkit::tokenizers::{byte_level, unigram};
use tokenizer::{Extension, PairTemplate, Tokenizer};
use toolkit::random::Random;

use super::assert_same_ids;

const PARTS: [&str; 38] = [
    "\u{85}", "\u{2028}", " ", " ", " ", " ", "  ", "\t", "\r", "\u{a0}", "\u{3000}", "\u{200b}",
    "▁", "the", "owl", "lives", "a", "e", "T", "'s", "'ll", "'", "19", ".", "?!", "é", "e\u{301}",
    "\u{301}", "ﬁ", "¨", "中", "😀", "<mask>", "<unk>", "[URL]", "Ġ", "\0", "s",
];

fn try_load(json: &Value) -> toolkit::Result<Tokenizer> {
    Tokenizer::load(&Sandbox::with_file("tokenizer.json", json.to_string()).path(""))
}

fn load(json: &Value) -> Tokenizer {
    try_load(json).unwrap()
}

fn metaspace(prepend_scheme: &str) -> Value {
    json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": prepend_scheme })
}

fn pieces(tokenizer: &Tokenizer, text: &str) -> Vec<String> {
    let ids = tokenizer.encoder().encode(text).unwrap().ids;
    ids.iter().map(|&id| tokenizer.token(id).into()).collect()
}

fn add_token(json: &mut Value, content: &str, flag: &str) {
    let id = load(json).tokens().len();
    let mut token = json!({
        "id": id, "content": content, "special": false,
        "single_word": false, "normalized": false, "lstrip": false, "rstrip": false,
    });
    token[flag] = true.into();
    json["added_tokens"].as_array_mut().unwrap().push(token);
}

/// Changes to a `tokenizer.json`. Under some of them words may be cached one by one, and under others
/// that would give wrong ids.
const VARIATIONS: [fn(&mut Value); 14] = [
    |json| json["pre_tokenizer"] = metaspace("never"),
    |_| {},
    |json| json["normalizer"] = json!({ "type": "NFKC" }),
    |json| json["normalizer"] = json!({ "type": "Lowercase" }),
    |json| json["normalizer"] = json!({ "type": "Strip", "strip_left": true, "strip_right": true }),
    |json| json["normalizer"] = json!({ "type": "Prepend", "prepend": "a" }),
    |json| {
        json["normalizer"] = json!({ "type": "Sequence", "normalizers": [
            { "type": "Strip", "strip_left": false, "strip_right": true },
            { "type": "Replace", "pattern": { "Regex": " {2,}" }, "content": "▁" },
        ]})
    },
    |json| json["pre_tokenizer"] = Value::Null,
    |json| json["pre_tokenizer"] = metaspace("first"),
    |json| {
        json["pre_tokenizer"] =
            json!({ "type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true })
    },
    |json| add_token(json, "  ", "normalized"),
    |json| add_token(json, "[URL]", "lstrip"),
    |json| add_token(json, "[URL]", "rstrip"),
    |json| add_token(json, "the owl", "normalized"),
];

#[test]
fn random_texts_give_the_crates_ids_and_the_export_is_the_crates() {
    for (vary, seed) in VARIATIONS.into_iter().zip(0..) {
        for mut json in [byte_level(), unigram()] {
            vary(&mut json);
            let tokenizer = load(&json);
            let mut reference: tokenizers::Tokenizer = json.to_string().parse().unwrap();
            assert_eq!(tokenizer.files(None)[0].1, reference.to_string(true).unwrap());
            reference.set_encode_special_tokens(true);

            let mut random = Random::new(&[seed]);
            let mut line =
                || String::from_iter((0..random.below(30)).map(|_| *random.pick(&PARTS)));
            let lines = Vec::from_iter((0..300).map(|_| line()));
            assert_same_ids(&tokenizer, &reference, &lines, seed);
        }
    }
}

#[test]
fn a_mask_takes_the_space_before_it_and_a_pair_has_two_separators() {
    let tokenizer = load(&byte_level());
    let ids = tokenizer.encode_prompt(&mut tokenizer.encoder(), "a <mask> owl").unwrap().ids;
    let tokens = Vec::from_iter(ids.iter().map(|&id| tokenizer.token(id)));
    assert_eq!(tokens, ["<s>", "a", "<mask>", "Ġowl", "</s>"]);
    for json in [byte_level(), unigram()] {
        assert_eq!(load(&json).pair_template(), PairTemplate { separators: 2, second_type: 0 });
    }
}

#[test]
fn an_added_word_wins_over_the_words_that_were_added_inside_it() {
    for (json, space) in [(byte_level(), 'Ġ'), (unigram(), '▁')] {
        let base = load(&json);
        let words = ["kinase", "kinases", "skin", "askin"];
        let mut extension = Extension::new(&base).unwrap();
        for word in words {
            extension.add_word(&base.encoder().encode(&format!(" {word}")).unwrap().ids);
        }
        let extended = extension.finish(Path::new("")).unwrap();
        assert_eq!(
            pieces(&extended, &format!(" {}", words.join(" "))),
            words.map(|word| format!("{space}{word}"))
        );
        assert_eq!(extended.tokens()[..base.tokens().len()], *base.tokens());
    }
}

#[test]
fn wordpiece_tokens_are_spelled_by_their_place_in_a_word() {
    let sandbox = Sandbox::default();
    sandbox.write("vocab.txt", format!("{}owl\nowls\n##s\n.\n", testkit::SPECIALS));
    let new = Tokenizer::load(&sandbox.path("vocab.txt")).unwrap();
    for (json, owl) in [(byte_level(), "Ġowl"), (unigram(), "▁owl")] {
        let old = load(&json);
        let spelled = old.spell_tokens_of(&new).unwrap().into_iter();
        let spelled =
            spelled.map(|ids| Vec::from_iter(ids.iter().map(|&id| old.token(id))).join(" "));
        assert_eq!(
            Vec::from_iter(spelled),
            ["<pad>", "<unk>", "<s>", "</s>", "<mask>", owl, &format!("{owl} s"), "s", "."]
        );
    }
}

#[test]
fn a_merge_that_is_longer_than_every_token_is_refused() {
    let mut json = byte_level();
    let tokens = json["model"]["vocab"].as_object().unwrap().keys();
    let longest = tokens.max_by_key(|token| token.len()).unwrap().clone();
    for merge in [json!([longest, "a"]), json!(format!("{longest} a"))] {
        json["model"]["merges"] = json!([merge]);
        let error = try_load(&json).err().unwrap().to_string();
        assert!(error.contains(&format!("the merge of \"{longest}\" and \"a\"")), "{error}");
    }
}
