//! A word's features for tagging: its spelling, affixes and shape, and those of the words around it.

use rayon::prelude::*;

use crate::hashing::{Hash, number_features};
use crate::{Features, Row};

const LONGEST_AFFIX: usize = 4;
/// The value of every feature. It sets the strength of the regularization.
const VALUE: f32 = 0.3;

#[derive(Default)]
struct Word {
    lowercase: Vec<char>,
    /// Such as `Xx` for "Oslo" and `d-d` for "20-24".
    shape: Vec<char>,
}

impl Word {
    fn new(word: &str) -> Self {
        let class = |c: char| match c {
            _ if c.is_uppercase() => 'X',
            _ if c.is_alphabetic() => 'x',
            _ if c.is_numeric() => 'd',
            other => other,
        };
        let mut shape = Vec::from_iter(word.trim().chars().map(class));
        shape.dedup();
        Self { lowercase: word.trim().to_lowercase().chars().collect(), shape }
    }

    fn suffix(&self, length: usize) -> &[char] {
        &self.lowercase[self.lowercase.len().saturating_sub(length)..]
    }

    fn prefix(&self, length: usize) -> &[char] {
        &self.lowercase[..length.min(self.lowercase.len())]
    }
}

impl Features {
    /// A row for each word. The words of the first `train_sentences` are trained on.
    pub fn of_words(sentences: &[&[String]], train_sentences: usize) -> Self {
        let train_rows = sentences[..train_sentences].iter().map(|words| words.len()).sum();
        let rows = sentences.par_iter().flat_map_iter(|words| rows_of(words)).collect();
        number_features(rows, train_rows, |_, _| {})
    }
}

fn rows_of(words: &[String]) -> Vec<Row> {
    let padded = ["", ""].into_iter().chain(words.iter().map(String::as_str)).chain(["", ""]);
    let padded = Vec::from_iter(padded.map(Word::new));
    let row = |window: &[Word]| {
        let [_, before, word, after, _] = window else { unreachable!("a window has five words") };
        let mut features: Vec<[&[char]; 2]> = vec![
            [&before.lowercase, &word.lowercase],
            [&word.lowercase, &after.lowercase],
            [&before.shape, &word.shape],
            [&word.shape, &after.shape],
            [&word.lowercase, &word.shape],
            [before.suffix(3), &[]],
            [after.suffix(3), &[]],
        ];
        features.extend(
            window.iter().flat_map(|word| [[&word.lowercase[..], &[]], [&word.shape, &[]]]),
        );
        for length in 1..=LONGEST_AFFIX {
            features.extend([[word.prefix(length), &[]], [word.suffix(length), &[]]]);
        }
        let hashes = features.into_iter().zip(0..).map(|(parts, kind)| {
            parts
                .into_iter()
                .fold(Hash::of_kind(kind), |hash, part| hash.add_text(part.iter().copied()))
        });
        hashes.map(|hash| (hash.id(), VALUE)).collect()
    };
    padded.windows(5).map(row).collect()
}
