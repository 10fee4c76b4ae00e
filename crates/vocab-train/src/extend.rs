//! Chooses what to add to an existing vocabulary.

use std::cmp::Reverse;

use hashbrown::HashSet;
use wordpiece::Tokenizer;

use crate::alphabet::{Alphabet, Letter};
use crate::words::Words;

/// First the characters that `base` lacks, so that nothing stays unknown. Then the repeated words
/// that save the most tokens.
pub(crate) fn choose(
    base: &Tokenizer,
    words: &Words,
    alphabet: &Alphabet,
    size: usize,
) -> Vec<String> {
    let known: HashSet<&str> = base.tokens().iter().map(String::as_str).collect();
    let letters = alphabet.ranked().into_iter().map(Letter::token);
    let letters = letters.filter(|token| !known.contains(token.as_str()));

    let mut ids = Vec::new();
    let repeated =
        words.counts.iter().filter(|(word, count)| **count > 1 && !known.contains(&***word));
    let savings = repeated.filter_map(|(word, &count)| {
        ids.clear();
        base.encode_word(word, &mut ids);
        let pieces = if ids == [base.special().unk] { word.chars().count() } else { ids.len() };
        (pieces > 1).then_some((Reverse(count * (pieces as u64 - 1)), word))
    });
    let mut savings: Vec<_> = savings.collect();
    savings.sort_unstable();

    let words = savings.into_iter().map(|(_, word)| word.to_string());
    letters.chain(words).take(size - base.tokens().len()).collect()
}
