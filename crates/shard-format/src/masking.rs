//! The masking rule, shared by the writer's stored masks and the loader's dynamic ones.

use std::sync::Arc;

use tokenizer::{Boundary, Tokenizer};
use toolkit::random::Random;

use crate::{Row, Target};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Never a target or a replacement.
    Special,
    StartsWord,
    ContinuesWord,
    /// Punctuation, after which a word starts whether or not a space does.
    EndsWord,
}

/// Chooses targets and hides them. Each thread needs its own clone.
#[derive(Clone)]
pub struct Masker {
    kinds: Arc<[Kind]>,
    replacements: Arc<[u32]>,
    mask_id: u32,
    rate: f64,
    max_targets: usize,
    /// Scratch: the start and length of whatever is masked as one.
    words: Vec<(usize, usize)>,
}

impl Masker {
    /// With `whole_word`, a word's later pieces are targets together with its first.
    pub fn new(tokenizer: &Tokenizer, rate: f64, max_targets: usize, whole_word: bool) -> Self {
        let kind = |id: u32| match tokenizer.boundary(id) {
            _ if tokenizer.special_ids().contains(&id) => Kind::Special,
            Boundary::Continues if whole_word => Kind::ContinuesWord,
            Boundary::Alone => Kind::EndsWord,
            _ => Kind::StartsWord,
        };
        let kinds: Arc<[Kind]> = (0..tokenizer.tokens().len() as u32).map(kind).collect();
        let ordinary = kinds.iter().zip(0..).filter(|(kind, _)| **kind != Kind::Special);
        let replacements = ordinary.map(|(_, id)| id).collect();
        Self {
            kinds,
            replacements,
            mask_id: tokenizer.special().mask,
            rate,
            max_targets,
            words: Vec::new(),
        }
    }

    /// Gives `row` new targets. Of them 80% become `[MASK]`, 10% a random token, and 10% stay.
    pub fn mask(&mut self, row: &mut Row, mut random: Random) {
        row.restore();
        let candidates = self.find_words(&row.ids);
        if candidates == 0 {
            return;
        }
        // Rounding at random keeps the mean exact however short the rows are.
        let wanted = (self.rate * candidates as f64 + random.unit()) as usize;
        let mut missing = wanted.clamp(1, self.max_targets);
        let target = |position: usize| Target { position, label: row.ids[position] };
        for drawn in 0..self.words.len() {
            let pick = drawn + random.below(self.words.len() - drawn);
            self.words.swap(drawn, pick);
            let (start, length) = self.words[drawn];
            if length <= missing {
                row.targets.extend((start..start + length).map(target));
                missing -= length;
            }
            if missing == 0 {
                break;
            }
        }
        if row.targets.is_empty() {
            // Every word is longer than the share, and a row without a target teaches nothing.
            let (start, length) = self.words[0];
            row.targets.extend((start..start + length.min(self.max_targets)).map(target));
        }
        row.targets.sort_unstable_by_key(|target| target.position);
        for target in &row.targets {
            match random.below(10) {
                0 => {}
                1 => row.ids[target.position] = *random.pick(&self.replacements),
                _ => row.ids[target.position] = self.mask_id,
            }
        }
    }

    /// Returns the number of tokens in them.
    fn find_words(&mut self, ids: &[u32]) -> usize {
        self.words.clear();
        let mut candidates = 0;
        for (position, &id) in ids.iter().enumerate() {
            let is_in_word = position > 0
                && matches!(
                    self.kinds[ids[position - 1] as usize],
                    Kind::StartsWord | Kind::ContinuesWord
                );
            match (self.kinds[id as usize], self.words.last_mut()) {
                (Kind::Special, _) => continue,
                (Kind::ContinuesWord, Some((_, length))) if is_in_word => *length += 1,
                _ => self.words.push((position, 1)),
            }
            candidates += 1;
        }
        candidates
    }
}
