//! What is known of the usual pipelines: that a line can be cut between its words and each part be
//! cached alone, and how they split a word of plain ASCII.

use aho_corasick::AhoCorasick;
use serde_json::{Value, json};
use tokenizers::{AddedToken, NormalizedString, Normalizer};
use unicode_categories::UnicodeCategories;

use super::Pipeline;
use crate::rules::is_stray;
use crate::stored::steps;

/// GPT-2's pattern takes these as words of their own.
const CONTRACTIONS: [&str; 7] = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d"];

/// Whether a space that follows `text` starts a new run. It must come after a character that no
/// normalizer deletes or makes a space. A mark may share the fate of the character before it.
#[inline(always)]
pub(super) fn ends_word(text: &str) -> bool {
    text.chars().rev().find(|c| c.is_ascii() || !c.is_mark()).is_some_and(|c| {
        c.is_ascii_graphic()
            || !(c.is_whitespace()
                || is_stray(c)
                || matches!(c, '▁' | '\u{180e}' | '\u{200c}' | '\u{200d}'))
    })
}

#[derive(Clone, Copy)]
enum Splitting {
    /// By GPT-2's pattern, with `Ġ` for the space.
    ByteLevel,
    /// At spaces, with `▁` for them.
    Metaspace,
    /// At spaces too, in some other way.
    Other,
}

pub(super) struct Shortcuts {
    /// For ASCII, which is `Other` too if the normalizer changes it.
    splitting: Splitting,
    /// Whether the first word of a line is taken to follow a space.
    adds_prefix_space: bool,
    /// Finds the added tokens that are matched in text.
    added: AhoCorasick,
}

fn stays_within_words(normalizer: &Value) -> bool {
    match normalizer["type"].as_str().unwrap_or_default() {
        "NFC" | "NFD" | "NFKC" | "NFKD" | "Lowercase" | "Precompiled" => true,
        "Strip" => normalizer["strip_left"] == false,
        "Replace" => normalizer["pattern"]["Regex"] == " {2,}",
        _ => false,
    }
}

/// `None` unless the steps cut before each space that follows a word.
fn splitting(pre_tokenizers: &[&Value]) -> Option<Splitting> {
    let is_metaspace = |step: &Value| {
        step["type"] == "Metaspace" && step["replacement"] == "▁" && step["split"] == true
    };
    match pre_tokenizers {
        [only] if only["type"] == "ByteLevel" && only["use_regex"] == true => {
            Some(Splitting::ByteLevel)
        }
        [only] if is_metaspace(only) => Some(Splitting::Metaspace),
        [first, second] if first["type"] == "WhitespaceSplit" && is_metaspace(second) => {
            (second["prepend_scheme"] == "always").then_some(Splitting::Metaspace)
        }
        [only] if only["type"] == "BertPreTokenizer" => Some(Splitting::Other),
        _ => None,
    }
}

fn may_span_words(token: &AddedToken) -> bool {
    let is_only_spaces = token.content.bytes().all(|byte| byte == b' ') && !token.single_word;
    token.rstrip || (token.content.contains(char::is_whitespace) && !is_only_spaces)
}

fn keeps_ascii(pipeline: &Pipeline) -> bool {
    let all = String::from_iter(' '..='~');
    let mut normalized = NormalizedString::from(all.as_str());
    pipeline.get_normalizer().is_none_or(|own| own.normalize(&mut normalized).is_ok())
        && normalized.get() == all
}

impl Shortcuts {
    pub(super) fn of(pipeline: &Pipeline) -> Option<Self> {
        let pre_tokenizer = json!(pipeline.get_pre_tokenizer());
        let pre_tokenizers = steps(&pre_tokenizer, "pretokenizers");
        let splitting = splitting(&pre_tokenizers)?;
        let adds_space = |step: &Value| {
            step["add_prefix_space"] == true
                || step["prepend_scheme"] == "always"
                || step["prepend_scheme"] == "first"
        };
        // BERT's normalizer adds and deletes spaces, which only BERT's pre-tokenizer ignores.
        let is_berts = |step: &Value| {
            step["type"] == "BertNormalizer" && matches!(splitting, Splitting::Other)
        };
        let normalizer = json!(pipeline.get_normalizer());
        let normalizers = steps(&normalizer, "normalizers");
        let added =
            pipeline.get_added_tokens_decoder().into_values().filter(|token| !token.special);
        let added = Vec::from_iter(added);
        if !normalizers.iter().all(|step| stays_within_words(step) || is_berts(step))
            || added.iter().any(may_span_words)
        {
            return None;
        }
        let is_matched_as_written = added.iter().all(|token| token.content.is_ascii());
        Some(Self {
            splitting: if is_matched_as_written && keeps_ascii(pipeline) {
                splitting
            } else {
                Splitting::Other
            },
            adds_prefix_space: pre_tokenizers.into_iter().any(adds_space),
            added: AhoCorasick::new(added.iter().map(|token| &token.content)).ok()?,
        })
    }

    /// If `run` is plain ASCII, after one space or none: its words, as the model takes them.
    pub(super) fn split_plain(&self, run: &str) -> Option<Vec<String>> {
        let text = Some(run.strip_prefix(' ').unwrap_or(run)).filter(|text| !text.is_empty())?;
        let has_space = text.len() < run.len() || self.adds_prefix_space;
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) || self.added.is_match(run) {
            return None;
        }
        match self.splitting {
            Splitting::Other => None,
            Splitting::Metaspace => Some(vec![[if has_space { "▁" } else { "" }, text].concat()]),
            Splitting::ByteLevel => {
                let (first, mut rest) =
                    text.split_at(if has_space { length_of_class(text) } else { 0 });
                let mut words = Vec::from_iter(has_space.then(|| ["Ġ", first].concat()));
                while !rest.is_empty() {
                    let contraction = CONTRACTIONS.into_iter().find(|own| rest.starts_with(own));
                    let word;
                    (word, rest) =
                        rest.split_at(contraction.map_or(length_of_class(rest), str::len));
                    words.push(word.into());
                }
                Some(words)
            }
        }
    }
}

/// How long ASCII `text` goes on with letters, with digits or with neither, as it starts.
fn length_of_class(text: &str) -> usize {
    let class = |byte: u8| (byte.is_ascii_alphabetic(), byte.is_ascii_digit());
    text.bytes().take_while(|&byte| class(byte) == class(text.as_bytes()[0])).count()
}
