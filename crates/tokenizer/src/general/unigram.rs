//! Unigram: a word becomes the pieces whose scores have the largest sum. It gives the ids of the
//! `tokenizers` crate's, which takes over a second to load XLM-R.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use serde::{Deserialize, Serialize};
use tokenizers::Token;

/// An unknown character scores this much below the worst piece.
const UNKNOWN_PENALTY: f64 = 10.0;

/// The model as `tokenizer.json` has it. Old files give no type.
#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    #[serde(rename = "type", default)]
    kind: Tag,
    unk_id: u32,
    pub(super) vocab: Vec<(String, f64)>,
    #[serde(default)]
    byte_fallback: bool,
}

#[derive(Default, Serialize, Deserialize)]
enum Tag {
    #[default]
    Unigram,
}

pub(crate) struct Unigram {
    pub(super) stored: Stored,
    /// The id and score of each piece that has a [`short_key`]. Most that a word holds are here, where
    /// finding them follows no pointer.
    short: HashMap<u64, (u32, f64)>,
    /// The ids of the others.
    long: HashTable<u32>,
    hasher: DefaultHashBuilder,
    longest_bytes: usize,
    unknown_score: f64,
}

/// The best way to reach a place in a word.
#[derive(Clone, Copy)]
struct Path {
    score: f64,
    /// Of its last piece.
    start: usize,
    id: u32,
}

/// Up to seven bytes, after a leading 1, as one number.
fn short_key(piece: &str) -> Option<u64> {
    let key = || piece.bytes().fold(1, |key, byte| key << 8 | u64::from(byte));
    (piece.len() < size_of::<u64>()).then(key)
}

impl Unigram {
    /// `None` for a model that the crate must run.
    pub(super) fn new(stored: Stored) -> Option<Self> {
        let vocab = &stored.vocab;
        if stored.byte_fallback || stored.unk_id as usize >= vocab.len() {
            return None;
        }
        let hasher = DefaultHashBuilder::default();
        let hash = |&id: &u32| hasher.hash_one(vocab[id as usize].0.as_str());
        let mut short = HashMap::new();
        let mut long = HashTable::with_capacity(vocab.len());
        for ((piece, score), id) in vocab.iter().zip(0..) {
            if let Some(key) = short_key(piece) {
                short.insert(key, (id, *score));
            } else {
                // Of two copies of a piece the last counts, as in the crate.
                long.entry(hash(&id), |&known| vocab[known as usize].0 == *piece, hash).insert(id);
            }
        }
        let longest_bytes = vocab.iter().map(|(piece, _)| piece.len()).max()?;
        let unknown_score =
            vocab.iter().map(|&(_, score)| score).reduce(f64::min)? - UNKNOWN_PENALTY;
        Some(Self { stored, short, long, hasher, longest_bytes, unknown_score })
    }

    /// A piece's id and score.
    pub(super) fn find(&self, piece: &str) -> Option<(u32, f64)> {
        if let Some(key) = short_key(piece) {
            return self.short.get(&key).copied();
        }
        let vocab = &self.stored.vocab;
        let &id =
            self.long.find(self.hasher.hash_one(piece), |&id| vocab[id as usize].0 == piece)?;
        Some((id, vocab[id as usize].1))
    }

    /// Viterbi's algorithm. Of equal paths the first one found stays.
    fn best_paths(&self, word: &str) -> Vec<Option<Path>> {
        let mut best: Vec<Option<Path>> = vec![None; word.len() + 1];
        for (start, first) in word.char_indices() {
            let so_far = best[start].map_or(0.0, |path| path.score);
            let ends = word[start..].char_indices().map(|(at, c)| start + at + c.len_utf8());
            let first_end = start + first.len_utf8();
            for end in ends.take_while(|&end| end == first_end || end - start <= self.longest_bytes)
            {
                let (id, score) = match self.find(&word[start..end]) {
                    Some(found) => found,
                    None if end == first_end => (self.stored.unk_id, self.unknown_score),
                    None => continue,
                };
                if best[end].is_none_or(|known| so_far + score > known.score) {
                    best[end] = Some(Path { score: so_far + score, start, id });
                }
            }
        }
        best
    }

    /// Unknown characters side by side are one token.
    pub(super) fn tokenize(&self, word: &str) -> Vec<Token> {
        let best = self.best_paths(word);
        let mut tokens: Vec<Token> = Vec::new();
        let mut end = word.len();
        while let Some(Path { start, id, .. }) = best[end] {
            match tokens.last_mut().filter(|later| id == self.stored.unk_id && later.id == id) {
                Some(later) => later.offsets.0 = start,
                None => tokens.push(Token::new(id, String::new(), (start, end))),
            }
            end = start;
        }
        tokens.reverse();
        for Token { value, offsets, .. } in &mut tokens {
            value.push_str(&word[offsets.0..offsets.1]);
        }
        tokens
    }
}
