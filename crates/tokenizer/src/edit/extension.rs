//! New tokens at the end of a BPE or Unigram vocabulary.

use std::path::Path;

use hashbrown::{HashMap, HashSet};
use serde_json::{Value, json};
use toolkit::Result;

use super::merges;
use crate::Tokenizer;

/// A new Unigram piece scores this much above its old pieces, times the square of its length. So it
/// also beats any split into other new pieces, and changes little where it is part of a word.
const MARGIN: f64 = 1e-4;

enum Algorithm {
    /// Each merge's rank. New ones come last, so the old ones act as they did.
    Bpe(HashMap<(String, String), usize>),
    /// Each token's score, and the lowest of the old ones.
    Unigram(Vec<f64>, f64),
}

/// A tokenizer that is being extended.
pub struct Extension<'a> {
    base: &'a Tokenizer,
    json: Value,
    algorithm: Algorithm,
    tokens: Vec<String>,
    known: HashSet<String>,
}

/// What the merges make of `pieces`.
fn merged(ranks: &HashMap<(String, String), usize>, mut pieces: Vec<String>) -> Vec<String> {
    loop {
        let pairs = pieces.windows(2).enumerate();
        let ranked = pairs
            .filter_map(|(at, pair)| Some((ranks.get(&(pair[0].clone(), pair[1].clone()))?, at)));
        let Some((_, at)) = ranked.min() else { return pieces };
        let right = pieces.remove(at + 1);
        pieces[at].push_str(&right);
    }
}

impl<'a> Extension<'a> {
    /// `None` unless `base` is Unigram or BPE, with tokens that are their parts side by side.
    pub fn new(base: &'a Tokenizer) -> Option<Self> {
        let json = base.to_value();
        let model = &json["model"];
        let is_unset = |key: &str| model[key].as_str().is_none_or(str::is_empty);
        let algorithm = match model["type"].as_str()? {
            _ if model["byte_fallback"] == true => return None,
            "BPE" if is_unset("continuing_subword_prefix") && is_unset("end_of_word_suffix") => {
                let pairs = merges(model).map(|(left, right, _)| (left.into(), right.into()));
                Algorithm::Bpe(pairs.zip(0..).collect())
            }
            "Unigram" => {
                let scores = model["vocab"].as_array()?.iter().map(|entry| entry[1].as_f64());
                let mut scores = scores.collect::<Option<Vec<_>>>()?;
                let lowest = scores.iter().copied().reduce(f64::min)?;
                scores.resize(base.tokens.len(), lowest);
                Algorithm::Unigram(scores, lowest)
            }
            _ => return None,
        };
        let known = base.tokens.iter().cloned().collect();
        Some(Self { base, json, algorithm, tokens: base.tokens.clone(), known })
    }

    /// How many tokens there are now.
    pub fn size(&self) -> usize {
        self.tokens.len()
    }

    fn spelled(&self, pieces: &[u32]) -> Vec<String> {
        pieces.iter().map(|&id| self.base.token(id).into()).collect()
    }

    /// The most tokens that [`Extension::add_word`] would add. BPE joins two pieces at a time.
    pub fn cost(&self, pieces: &[u32]) -> usize {
        match &self.algorithm {
            Algorithm::Bpe(ranks) => merged(ranks, self.spelled(pieces)).len() - 1,
            Algorithm::Unigram(..) => usize::from(pieces.len() > 1),
        }
    }

    /// Returns whether it is new.
    fn push(&mut self, token: String) -> bool {
        let is_new = self.known.insert(token.clone());
        self.tokens.extend(is_new.then_some(token));
        is_new
    }

    /// Adds a character that was unknown.
    pub fn add_character(&mut self, character: char) {
        if self.push(character.into())
            && let Algorithm::Unigram(scores, lowest) = &mut self.algorithm
        {
            scores.push(*lowest);
        }
    }

    /// Makes one token of a word that the base cuts into `pieces`.
    pub fn add_word(&mut self, pieces: &[u32]) {
        let mut parts = self.spelled(pieces);
        let word = parts.concat();
        let mut new = Vec::new();
        match &mut self.algorithm {
            Algorithm::Bpe(ranks) => loop {
                parts = merged(ranks, parts);
                let [left, right, ..] = &parts[..] else { break };
                ranks.insert((left.clone(), right.clone()), ranks.len());
                new.push([&**left, right].concat());
            },
            Algorithm::Unigram(scores, _) if !self.known.contains(&word) => {
                let sum: f64 = pieces.iter().map(|&id| scores[id as usize]).sum();
                scores.push(sum + MARGIN * (word.len() as f64).powi(2));
                new.push(word);
            }
            Algorithm::Unigram(..) => {}
        }
        for token in new {
            self.push(token);
        }
    }

    /// Added tokens join the model's, or they would be numbered after the new ones. `file` is for
    /// messages.
    pub fn finish(mut self, file: &Path) -> Result<Tokenizer> {
        let model = &mut self.json["model"];
        match self.algorithm {
            Algorithm::Bpe(ranks) => {
                let mut merges = Vec::from_iter(ranks);
                merges.sort_unstable_by_key(|&(_, rank)| rank);
                model["merges"] = merges.iter().map(|(pair, _)| json!(pair)).collect();
                model["vocab"] = self.tokens.into_iter().zip(0..).collect();
            }
            Algorithm::Unigram(scores, _) => {
                model["vocab"] = self.tokens.iter().zip(scores).map(|entry| json!(entry)).collect();
            }
        }
        self.base.edited(file, &self.json)
    }
}
