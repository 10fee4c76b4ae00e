//! Chooses which tokens of a vocabulary to keep for a corpus.

use std::cmp::Reverse;
use std::path::Path;

use corpus_reader::{Block, Corpus};
use hashbrown::{HashMap, HashSet};
use tokenizer::{Kind, Tokenizer};
use toolkit::{Error, Progress, Result, ordered_map};
use unicode_script::{Script, UnicodeScript};

use crate::extend::is_written_without_spaces;

/// A script is the corpus's own if it has one in this many characters.
const RAREST_SCRIPT: u64 = 1000;
/// Punctuation, digits, accents, names and addresses turn up in any language.
const SHARED_SCRIPTS: [Script; 3] = [Script::Common, Script::Inherited, Script::Latin];

/// A vocabulary with more tokens to a word than this was made for another language.
const FOREIGN_TOKENS_PER_WORD: f64 = 1.3;
/// Of so many tokens in its trimmed form, one is left free for the corpus's own words.
const TOKENS_PER_NEW_WORD: usize = 4;

pub(crate) struct Trimmed {
    pub(crate) tokenizer: Tokenizer,
    /// The tokens that the corpus uses and that did not fit.
    pub(crate) missing: u64,
    /// Whether a part of the size is left free for the corpus's own words.
    pub(crate) has_room: bool,
}

/// How often the corpus uses each token.
fn count_tokens(base: &Tokenizer, corpus: &Corpus, threads: usize) -> Result<Vec<u64>> {
    let mut encoder = base.encoder();
    let encode = move |block: Result<Block>| {
        let block = block?;
        Ok((encoder.encode(&block.text)?.ids, block.position))
    };
    let mut counts = vec![0; base.tokens().len()];
    let mut progress = Progress::new("encoding", 0, corpus.bytes());
    for encoded in ordered_map(corpus.blocks(), threads, 2, encode) {
        let (ids, position) = encoded?;
        ids.into_iter().for_each(|id| counts[id as usize] += 1);
        progress.bytes(position);
    }
    Ok(counts)
}

/// The characters that the corpus is written with, and their scripts.
struct Letters {
    characters: HashMap<char, u64>,
    scripts: HashSet<Script>,
}

impl Letters {
    fn of(texts: &[String], counts: &[u64]) -> Self {
        let mut characters: HashMap<char, u64> = HashMap::new();
        let mut by_script: HashMap<Script, u64> = HashMap::new();
        for (text, &count) in texts.iter().zip(counts).filter(|(_, count)| **count > 0) {
            for character in text.chars().filter(|&c| c != char::REPLACEMENT_CHARACTER) {
                *characters.entry(character).or_default() += count;
                *by_script.entry(character.script()).or_default() += count;
            }
        }
        let all: u64 = by_script.values().sum();
        by_script.retain(|_, count| *count * RAREST_SCRIPT >= all);
        Self { characters, scripts: by_script.into_keys().chain(SHARED_SCRIPTS).collect() }
    }

    /// Otherwise what lies between two spaces is a clause, and no word.
    fn have_spaces_between_words(&self) -> bool {
        let unspaced = self.characters.iter().filter(|(c, _)| is_written_without_spaces(**c));
        10 * unspaced.map(|(_, count)| count).sum::<u64>() < self.characters.values().sum()
    }

    fn are_of_its_scripts(&self, text: &str) -> bool {
        text.chars().all(|c| c != char::REPLACEMENT_CHARACTER && self.scripts.contains(&c.script()))
    }

    fn spell(&self, text: &str) -> bool {
        self.are_of_its_scripts(text) && text.chars().all(|c| self.characters.contains_key(&c))
    }
}

struct Selection {
    is_kept: Vec<bool>,
    size: usize,
    merged_from: Vec<Vec<u32>>,
}

impl Selection {
    /// Keeps a token and all that it is merged from, if they fit within `limit`.
    fn keep(&mut self, id: usize, limit: usize) {
        let mut added = Vec::new();
        let mut waiting = vec![id];
        while let Some(id) = waiting.pop() {
            if !std::mem::replace(&mut self.is_kept[id], true) {
                added.push(id);
                waiting.extend(self.merged_from[id].iter().map(|&part| part as usize));
            }
        }
        if self.size + added.len() <= limit {
            self.size += added.len();
        } else {
            added.into_iter().for_each(|id| self.is_kept[id] = false);
        }
    }
}

/// With all of these a tokenizer has no unknown text.
fn is_byte(token: &str, kind: Kind) -> bool {
    let is_fallback = token.len() == 6 && token.starts_with("<0x") && token.ends_with('>');
    is_fallback || (kind == Kind::ByteLevel && token.chars().count() == 1)
}

/// Keeps the special tokens and single characters, then the tokens that the corpus uses, then pieces
/// of two of its letters. A `size` is filled with the base's first tokens that those letters spell. With the
/// number of the corpus's `words`, a base that cuts them into many pieces leaves room for them.
pub(crate) fn trim(
    base: &Tokenizer,
    corpus: &Corpus,
    size: Option<usize>,
    words: Option<u64>,
    threads: usize,
    dir: &Path,
) -> Result<Trimmed> {
    let counts = count_tokens(base, corpus, threads)?;
    let ids = || 0..counts.len();
    let texts = Vec::from_iter(ids().map(|id| base.fragment(id as u32).text));
    let letters = Letters::of(&texts, &counts);
    let length = |id: usize| texts[id].chars().count();
    let mut selection =
        Selection { is_kept: vec![false; counts.len()], size: 0, merged_from: base.merged_from() };

    let is_required = |&id: &usize| {
        base.special_ids().contains(&(id as u32))
            || is_byte(&base.tokens()[id], base.kind())
            || (length(id) <= 1 && letters.are_of_its_scripts(&texts[id]))
    };
    ids().filter(is_required).for_each(|id| selection.keep(id, usize::MAX));
    let limit = size.unwrap_or(usize::MAX);
    if selection.size > limit {
        let cause =
            format!("the special tokens and single characters alone are {} tokens", selection.size);
        return Err(Error::new(cause).help("raise --vocab-size, or leave it out"));
    }
    let tokens = counts.iter().sum::<u64>() as f64;
    let has_room = letters.have_spaces_between_words()
        && words.is_some_and(|words| tokens > FOREIGN_TOKENS_PER_WORD * words as f64);
    let limit = if has_room { limit - limit / TOKENS_PER_NEW_WORD } else { limit };

    let mut used = Vec::from_iter(ids().filter(|&id| counts[id] > 0));
    used.sort_by_key(|&id| Reverse(counts[id]));
    let spelled = || ids().filter(|&id| letters.spell(&texts[id]));
    let small = spelled().filter(|&id| length(id) == 2);
    let filling = spelled().filter(|_| size.is_some());
    used.iter().copied().chain(small).chain(filling).for_each(|id| selection.keep(id, limit));
    Ok(Trimmed {
        missing: used.iter().filter(|&&id| !selection.is_kept[id]).count() as u64,
        has_room,
        tokenizer: base.trimmed(dir, &selection.is_kept)?,
    })
}
