//! Small tokenizers of RoBERTa's and XLM-R's kinds, whose whole words are those of the corpus's start.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

const FIRST: [&str; 4] = ["<s>", "<pad>", "</s>", "<unk>"];

/// With a word that the corpus does not have, and one in another script.
fn words() -> BTreeSet<String> {
    let text = crate::corpus(40).to_lowercase() + " the owl lives quixotic ёж";
    text.split(|c: char| !c.is_alphabetic())
        .filter(|word| !word.is_empty())
        .map(Into::into)
        .collect()
}

/// `<mask>` comes after the model's `size` tokens.
fn tokenizer(model: Value, size: usize, pre_tokenizer: Value, decoder: Value) -> Value {
    let specials = FIRST.into_iter().zip(0..).chain([("<mask>", size)]);
    let added = specials.map(|(content, id)| {
        json!({
            "id": id, "content": content, "special": true, "single_word": false,
            "normalized": false, "lstrip": content == "<mask>", "rstrip": false,
        })
    });
    json!({
        "version": "1.0",
        "added_tokens": Vec::from_iter(added),
        "pre_tokenizer": pre_tokenizer,
        "post_processor": {
            "type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2],
            "trim_offsets": true, "add_prefix_space": false,
        },
        "decoder": decoder,
        "model": model,
    })
}

/// GPT-2's characters for the 256 bytes.
fn byte_characters() -> Vec<char> {
    let mut substitutes = '\u{100}'..;
    let is_printable = |byte: u8| byte.is_ascii_graphic() || (byte > 0xa0 && byte != 0xad);
    (0..=255)
        .map(|byte| if is_printable(byte) { byte.into() } else { substitutes.next().unwrap() })
        .collect()
}

/// A byte-level BPE `tokenizer.json`. Each word is merged from its space on, a byte at a time.
pub fn byte_level() -> Value {
    let characters = byte_characters();
    let mut tokens = Vec::from_iter(
        FIRST.map(String::from).into_iter().chain(characters.iter().map(char::to_string)),
    );
    let mut merges = Vec::new();
    for word in words().into_iter().chain(["?!".into(), "19".into()]) {
        let mut start = String::from("Ġ");
        for next in word.bytes().map(|byte| characters[usize::from(byte)]) {
            let longer = format!("{start}{next}");
            if !tokens.contains(&longer) {
                merges.push(json!([start, next]));
                tokens.push(longer.clone());
            }
            start = longer;
        }
    }
    // These act only if a word is not split where GPT-2's pattern splits it.
    for [left, right] in [["'", "s"], ["s", "."], ["a", "1"], [".", "'"], ["'s", "a"], ["Ġ", "Ġ"]]
    {
        merges.push(json!([left, right]));
        tokens.push([left, right].concat());
    }
    let size = tokens.len();
    let vocab = Map::from_iter(tokens.into_iter().zip(0..).map(|(token, id)| (token, json!(id))));
    let bytes = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true });
    tokenizer(
        json!({ "type": "BPE", "vocab": vocab, "merges": merges }),
        size,
        bytes.clone(),
        bytes,
    )
}

/// A Unigram `tokenizer.json`. Many of its pieces have equal scores.
pub fn unigram() -> Value {
    let mut vocab = Vec::from_iter(FIRST.map(|token| json!([token, 0.0])));
    vocab.extend(words().iter().map(|word| json!([format!("▁{word}"), -6.5])));
    vocab
        .extend(["th", "he", "es", "ee", "ae", "ea", "zq", "e▁"].map(|piece| json!([piece, -7.0])));
    vocab.extend(('!'..='~').chain("▁éёж".chars()).map(|character| json!([character, -8.0])));
    let metaspace = json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": "always" });
    let split =
        json!({ "type": "Sequence", "pretokenizers": [{ "type": "WhitespaceSplit" }, metaspace] });
    let size = vocab.len();
    tokenizer(json!({ "type": "Unigram", "unk_id": 3, "vocab": vocab }), size, split, metaspace)
}
