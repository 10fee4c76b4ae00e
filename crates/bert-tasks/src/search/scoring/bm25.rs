//! BM25 with Lucene's formula and constants, on words in lower case. The corpus is read twice and has no index,
//! so memory depends only on the queries.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rayon::prelude::*;
use tokenizer::split_words;
use toolkit::Result;

use super::ranking::{Best, Hit};
use crate::search::collection::{Passage, Passages};

const K1: f32 = 1.2;
const B: f32 = 0.75;

/// Calls `visit` with each word of `text` that is no punctuation.
fn for_each_word(text: &str, visit: impl FnMut(&str)) {
    let text = text.to_lowercase();
    let words = split_words(&text).into_iter().map(|word| &text[word]);
    words.filter(|word| word.contains(char::is_alphanumeric)).for_each(visit);
}

/// The words of the queries, each with an index.
type Terms = HashMap<String, usize>;

/// For each passage, its number of words and how often it has each term.
fn count(chunk: &[Arc<Passage>], terms: &Terms) -> Vec<(usize, BTreeMap<usize, u32>)> {
    let counts = chunk.par_iter().map(|passage| {
        let (mut length, mut counts) = (0, BTreeMap::new());
        for_each_word(&passage.text, |word| {
            length += 1;
            terms.get(word).inspect(|&&term| *counts.entry(term).or_default() += 1);
        });
        (length, counts)
    });
    counts.collect()
}

/// The `most` best passages for each query, among those that share a word with it.
pub(in crate::search) fn search(
    queries: &[&str],
    passages: &Passages,
    most: usize,
) -> Result<Vec<Vec<Hit>>> {
    let mut terms = Terms::new();
    let queries = Vec::from_iter(queries.iter().map(|query| {
        let mut indices = Vec::new();
        for_each_word(query, |word| {
            let next = terms.len();
            indices.push(*terms.entry(word.into()).or_insert(next));
        });
        indices
    }));
    let (mut passages_with, mut all, mut words) = (vec![0_u64; terms.len()], 0_u64, 0_u64);
    passages.for_each_chunk(|chunk| {
        for (length, counts) in count(chunk, &terms) {
            counts.keys().for_each(|&term| passages_with[term] += 1);
            (all, words) = (all + 1, words + length as u64);
        }
        Ok(())
    })?;
    let rarity =
        |&with: &u64| (1.0 + ((all - with) as f64 + 0.5) / (with as f64 + 0.5)).ln() as f32;
    let (rarities, mean_length) =
        (Vec::from_iter(passages_with.iter().map(rarity)), words as f32 / all as f32);

    let mut best = Best::for_each_of(queries.len(), most);
    passages.for_each_chunk(|chunk| {
        let mut postings = vec![Vec::new(); terms.len()];
        for (place, (length, counts)) in count(chunk, &terms).into_iter().enumerate() {
            let half_way = K1 * (1.0 - B + B * length as f32 / mean_length);
            for (term, times) in counts {
                postings[term]
                    .push((place, rarities[term] * times as f32 / (times as f32 + half_way)));
            }
        }
        best.par_iter_mut().zip(&queries).for_each(|(best, query)| {
            let mut scores = vec![0.0; chunk.len()];
            query
                .iter()
                .flat_map(|&term| &postings[term])
                .for_each(|&(place, part)| scores[place] += part);
            let matches = scores.into_iter().zip(chunk).filter(|(score, _)| *score > 0.0);
            matches.for_each(|(score, passage)| best.offer(score, passage));
        });
        Ok(())
    })?;
    Ok(best.into_iter().map(Best::ranking).collect())
}
