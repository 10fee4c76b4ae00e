//! A text's features: TF-IDF of its words, its pairs of words, and its character 2- to 5-grams.

use rayon::prelude::*;

use crate::hashing::{Hash, number_features};
use crate::{Features, Row};

const LONGEST_NGRAM: usize = 5;
/// The steps in which the overlap of a pair's texts is told.
const OVERLAP_STEPS: u32 = 20;

impl Features {
    /// Each record is a text or a pair. The first `train_rows` are trained on.
    pub fn of_texts(records: &[&[String]], train_rows: usize) -> Self {
        let rows = records.par_iter().map(|texts| term_frequencies(texts)).collect();
        number_features(rows, train_rows, |rows, frequencies| {
            let inverse =
                |&rows_with: &u32| ((1 + train_rows) as f32 / (1 + rows_with) as f32).ln() + 1.0;
            let inverse_frequencies = Vec::from_iter(frequencies.iter().map(inverse));
            rows.par_iter_mut().for_each(|row| weigh(row, &inverse_frequencies));
        })
    }
}

/// The groups of features alternate in sign, which is how [`weigh`] tells where each one ends.
fn term_frequencies(texts: &[String]) -> Row {
    let texts = Vec::from_iter(texts.iter().map(|text| text.to_lowercase()));
    let mut groups = Vec::new();
    for (text, side) in texts.iter().zip(0..) {
        groups.push(word_ngrams(text, Hash::of_kind(2 * side)));
        groups.push(character_ngrams(text, Hash::of_kind(2 * side + 1)));
    }
    if let [first, second] = &texts[..] {
        groups.push(overlap([first, second], Hash::of_kind(4)));
    }
    let mut row = Row::with_capacity(groups.iter().map(Vec::len).sum());
    for (mut group, sign) in
        groups.into_iter().filter(|group| !group.is_empty()).zip([1.0, -1.0].into_iter().cycle())
    {
        group.sort_unstable();
        let damped = |count: usize| if count == 1 { 1.0 } else { 1.0 + (count as f32).ln() };
        row.extend(group.chunk_by(|a, b| a == b).map(|same| (same[0], sign * damped(same.len()))));
    }
    row.shrink_to_fit();
    row
}

/// Multiplies by the inverse document frequencies, and gives each group of features the same norm.
fn weigh(row: &mut Row, inverse_frequencies: &[f32]) {
    for group in row.chunk_by_mut(|a, b| (a.1 > 0.0) == (b.1 > 0.0)) {
        for (feature, value) in group.iter_mut() {
            *value = value.abs() * inverse_frequencies[*feature as usize];
        }
        let norm = group.iter().map(|(_, value)| value * value).sum::<f32>().sqrt();
        group.iter_mut().for_each(|(_, value)| *value /= norm);
    }
}

/// A lone letter is left out, as in scikit-learn, so that pairs of words reach across it.
fn word_ngrams(text: &str, kind: Hash) -> Vec<u32> {
    let words = text.split(|c: char| c.is_whitespace() || c.is_ascii_punctuation());
    let mut found = Vec::new();
    let mut previous = None;
    for word in words.filter(|word| word.len() > 1) {
        let alone = kind.add_text(word.chars());
        let pair = previous.replace(alone).map(|previous: Hash| previous.add_text(word.chars()));
        found.extend([alone].into_iter().chain(pair).map(Hash::id));
    }
    found
}

/// The n-grams stay within a word, which has a space on each side.
fn character_ngrams(text: &str, kind: Hash) -> Vec<u32> {
    let mut found = Vec::with_capacity((LONGEST_NGRAM - 1) * text.len());
    let mut padded = Vec::new();
    for word in text.split_whitespace() {
        padded.clear();
        padded.extend([' '].into_iter().chain(word.chars()).chain([' ']).map(u32::from));
        for start in 0..padded.len() {
            let mut hash = kind.add(padded[start]);
            for &character in padded[start + 1..].iter().take(LONGEST_NGRAM - 1) {
                hash = hash.add(character);
                found.push(hash.id());
            }
        }
    }
    found
}

/// A linear model cannot compare two texts, so it is told how much of each is in the other: one
/// feature for each step that the share is above or below.
fn overlap(texts: [&String; 2], kind: Hash) -> Vec<u32> {
    let [first, second] = texts.map(|text| {
        let mut ngrams = character_ngrams(text, kind);
        ngrams.sort_unstable();
        ngrams.dedup();
        ngrams
    });
    let shared = first.iter().filter(|ngram| second.binary_search(ngram).is_ok()).count();
    let steps = [first.len(), second.len()].into_iter().zip(0..).flat_map(|(all, side)| {
        let share = (OVERLAP_STEPS as usize * shared / all.max(1)) as u32;
        (0..OVERLAP_STEPS).map(move |step| kind.add(side).add(step).add((share > step).into()))
    });
    steps.map(Hash::id).collect()
}
