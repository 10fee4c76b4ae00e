//! The single characters that every word can fall back on.

use std::cmp::Reverse;

use hashbrown::{HashMap, HashSet};
use tokenizer::{Kind, PREFIX, Rules, Tokenizer, stands_alone};

use crate::words::Words;

/// A character at the start of a word or inside one. They are two tokens.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Letter {
    continues: bool,
    pub(crate) character: char,
}

impl Letter {
    pub(crate) fn of(word: &str) -> impl Iterator<Item = Self> {
        word.char_indices().map(|(at, character)| Self { continues: at > 0, character })
    }

    pub(crate) fn token(self) -> String {
        format!("{}{}", if self.continues { PREFIX } else { "" }, self.character)
    }

    /// The letter that `token` is, if it is one.
    pub(crate) fn from_token(token: &str) -> Option<Self> {
        let inside = token.strip_prefix(PREFIX);
        Some(Self { continues: inside.is_some(), character: inside.unwrap_or(token).parse().ok()? })
    }
}

/// How often each letter occurs.
#[derive(Clone, Default)]
pub(crate) struct Alphabet(HashMap<Letter, u64>);

impl Alphabet {
    pub(crate) fn of(words: &Words) -> Self {
        let mut alphabet = words.pruned_alphabet.clone();
        words.counts.iter().for_each(|(word, &count)| alphabet.add(word, count));
        alphabet
    }

    pub(crate) fn add(&mut self, word: &str, count: u64) {
        Letter::of(word).for_each(|letter| *self.0.entry(letter).or_default() += count);
    }

    /// The letters that occur, commonest first.
    pub(crate) fn ranked(&self) -> Vec<Letter> {
        let mut letters: Vec<Letter> = self.0.keys().copied().collect();
        letters.sort_unstable_by_key(|letter| (Reverse(self.0[letter]), *letter));
        letters
    }

    /// At most `room` tokens. A character gets both of its forms where there is space, since new
    /// text will use it in places where the corpus did not.
    pub(crate) fn tokens(&self, rules: &Rules, room: usize) -> Vec<String> {
        let mut letters = self.ranked();
        let twins = letters.iter().map(|&letter| Letter { continues: !letter.continues, ..letter });
        let unseen =
            twins.filter(|twin| !self.0.contains_key(twin) && !stands_alone(twin.character, rules));
        // In a large alphabet such as Korean's they must not crowd out the words.
        letters.extend(unseen.take(room / 20).collect::<Vec<_>>());
        letters.truncate(room);
        letters.sort_unstable();
        letters.into_iter().map(Letter::token).collect()
    }

    /// How many characters the corpus has, and how many of them `tokenizer` cannot spell.
    pub(crate) fn coverage(&self, tokenizer: &Tokenizer) -> (u64, u64) {
        let mut is_unknown = unknown_letters(tokenizer);
        let missing = self.0.iter().filter(|(letter, _)| is_unknown(**letter));
        (self.0.values().sum(), missing.map(|(_, count)| count).sum())
    }
}

/// A test for the letters that `tokenizer` has no token for.
pub(crate) fn unknown_letters(tokenizer: &Tokenizer) -> impl FnMut(Letter) -> bool {
    let known: HashSet<Letter> =
        tokenizer.tokens().iter().filter_map(|token| Letter::from_token(token)).collect();
    let mut encoder = tokenizer.encoder();
    move |letter| match tokenizer.kind() {
        Kind::WordPiece => !known.contains(&letter),
        _ => encoder.encode(&letter.character.to_string()).is_ok_and(|own| own.loss.total() > 0),
    }
}
