//! Learns pieces by joining the commonest pair of neighbours, again and again. This is the
//! criterion of `tokenizers`' WordPiece trainer; ties go to the lowest ids, so runs repeat.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hashbrown::HashMap;
use tokenizer::PREFIX;
use toolkit::Progress;
use toolkit::console::count;

use crate::alphabet::Letter;

type Pair = (u32, u32);

struct Word {
    pieces: Vec<u32>,
    count: u64,
}

#[derive(Default)]
struct Occurrences {
    count: u64,
    /// Words that hold the pair, or once did.
    words: Vec<u32>,
}

#[derive(Default)]
struct Pairs {
    occurrences: HashMap<Pair, Occurrences>,
    /// Counts here may be too high. They are corrected when they reach the top.
    queue: BinaryHeap<(u64, Reverse<Pair>)>,
    /// Pairs whose count has risen since it was queued.
    risen: Vec<Pair>,
}

impl Pairs {
    fn add(&mut self, pair: Pair, word: u32, count: u64) {
        let occurrences = self.occurrences.entry(pair).or_default();
        occurrences.count += count;
        occurrences.words.push(word);
    }

    fn subtract(&mut self, pair: Pair, count: u64) {
        if let Some(occurrences) = self.occurrences.get_mut(&pair) {
            occurrences.count -= count;
            if occurrences.count == 0 {
                self.occurrences.remove(&pair);
            }
        }
    }

    fn take_commonest(&mut self) -> Option<(Pair, Vec<u32>)> {
        self.risen.sort_unstable();
        self.risen.dedup();
        let current = |pair| Some((self.occurrences.get(&pair)?.count, Reverse(pair)));
        self.queue.extend(self.risen.drain(..).filter_map(current));
        loop {
            let top @ (_, Reverse(pair)) = self.queue.pop()?;
            match current(pair) {
                Some(now) if now == top => {
                    return Some((pair, self.occurrences.remove(&pair)?.words));
                }
                now => self.queue.extend(now),
            }
        }
    }

    /// Replaces `pair` by `joined` in one word, and moves its neighbours' counts.
    fn join(&mut self, Word { pieces, count }: &mut Word, index: u32, pair: Pair, joined: u32) {
        let mut at = 0;
        while at + 1 < pieces.len() {
            if (pieces[at], pieces[at + 1]) == pair {
                pieces[at] = joined;
                pieces.remove(at + 1);
                let left =
                    at.checked_sub(1).map(|left| ((pieces[left], pair.0), (pieces[left], joined)));
                let right = pieces.get(at + 1).map(|&right| ((pair.1, right), (joined, right)));
                for (old, new) in left.into_iter().chain(right) {
                    self.subtract(old, *count);
                    self.add(new, index, *count);
                    self.risen.push(new);
                }
            }
            at += 1;
        }
    }
}

/// Appends pieces to `tokens`, which holds the alphabet, until there are `size` or every word is
/// one token.
pub(crate) fn learn(tokens: &mut Vec<String>, counts: &HashMap<Box<str>, u64>, size: usize) {
    let letters =
        tokens.iter().zip(0..).filter_map(|(token, id)| Some((Letter::from_token(token)?, id)));
    let letters: HashMap<Letter, u32> = letters.collect();
    let spelled = counts.iter().filter_map(|(word, &count)| {
        let pieces = Letter::of(word).map(|letter| letters.get(&letter).copied());
        Some(Word { pieces: pieces.collect::<Option<_>>()?, count })
    });
    let (mut words, mut pairs): (Vec<Word>, _) = (spelled.collect(), Pairs::default());
    for (word, index) in words.iter().zip(0..) {
        word.pieces.windows(2).for_each(|pair| pairs.add((pair[0], pair[1]), index, word.count));
    }
    pairs.risen = pairs.occurrences.keys().copied().collect();

    // Two pairs can spell one piece: "a" with "##bc", and "ab" with "##c".
    let mut learned: HashMap<String, u32> = tokens.iter().cloned().zip(0..).collect();
    let mut progress = Progress::new("merging", tokens.len() as u64, size as u64);
    while tokens.len() < size
        && let Some((pair, holders)) = pairs.take_commonest()
    {
        let piece = tokens[pair.0 as usize].clone() + &tokens[pair.1 as usize][PREFIX.len()..];
        let joined = *learned.entry(piece).or_insert_with_key(|piece| {
            tokens.push(piece.clone());
            tokens.len() as u32 - 1
        });
        holders
            .into_iter()
            .for_each(|index| pairs.join(&mut words[index as usize], index, pair, joined));
        progress.update(tokens.len() as u64, || format!("{} tokens", count(tokens.len())));
    }
}
