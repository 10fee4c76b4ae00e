//! Lowercasing for Turkish, Azerbaijani and the other languages that have both `i` and `ı`.
//!
//! `tokenizers` lowercases `İ` to an `i` with a second dot, and `I` to `i`, where those languages
//! need `ı`. A new vocabulary gets replacements that come before it.

use corpus_reader::Corpus;
use tokenizer::spelling::is_common;
use tokenizer::{Form, Replacement, Rules};
use toolkit::Result;

use crate::words::{Words, Written};

/// `I` is lowercased to `ı` if at least one word has `ı` for this many with `i`. With fewer, most of
/// the text is in a language whose `I` is the capital of `i`.
const WORDS_WITH_I_FOR_EACH_DOTLESS: u64 = 5;

/// What `rules` put in place of `letter`.
pub(crate) fn replacement_of<'a>(rules: &'a Rules, letter: &str) -> Option<&'a str> {
    rules.replacements.iter().find(|own| own.from == letter).map(|own| &*own.to)
}

/// Counts the words of `corpus` for a new vocabulary, and adds to `rules` what lowercasing them
/// needs. A letter that the user replaces is left alone.
pub(crate) fn count_words(
    corpus: &Corpus,
    rules: &mut Rules,
    limit: usize,
    threads: usize,
) -> Result<Words> {
    // In text that is not composed, an `I` may be the first half of `İ` or `Î`.
    if !rules.lowercase || !matches!(rules.form, Some(Form::Nfc | Form::Nfkc)) {
        return Words::count(corpus, rules, limit, threads);
    }
    if replacement_of(rules, "İ").is_none() {
        rules.replacements.push(Replacement { from: "İ".into(), to: "i".into() });
    }
    let words = Words::count(corpus, rules, limit, threads)?;
    let Written { with_i, with_dotless_i, .. } = words.written;
    let is_like_turkish = is_common(with_dotless_i, words.total)
        && with_dotless_i * WORDS_WITH_I_FOR_EACH_DOTLESS >= with_i;
    if !is_like_turkish || replacement_of(rules, "I").is_some() {
        return Ok(words);
    }
    drop(words);
    rules.replacements.push(Replacement { from: "I".into(), to: "ı".into() });
    Words::count(corpus, rules, limit, threads)
}
