//! Chooses what to add to an existing vocabulary: the listed words, the characters that it lacks so
//! that nothing stays unknown, and then the repeated words that save the most tokens.

use std::cmp::Reverse;
use std::path::Path;

use hashbrown::{HashMap, HashSet};
use tokenizer::{Extension, Kind, Rules, Tokenizer, WordFinder};
use toolkit::{Error, Result};
use unicode_script::{Script, UnicodeScript};

use crate::alphabet::{Alphabet, Letter, unknown_letters};
use crate::listed::Listed;
use crate::words::Words;

/// What to add from.
pub(crate) struct Sources<'a> {
    pub(crate) listed: &'a Listed,
    pub(crate) words: &'a Words,
    pub(crate) alphabet: &'a Alphabet,
    /// `None` adds only the listed words.
    pub(crate) size: Option<usize>,
}

impl Sources<'_> {
    /// Fails if the listed words have taken the vocabulary past its size.
    pub(crate) fn require_room(&self, needed: usize) -> Result<()> {
        match self.size.filter(|&size| size < needed) {
            None => Ok(()),
            Some(size) => Err(Error::new(format!(
                "--add-words needs {needed} tokens, and --vocab-size is {size}"
            ))
            .help("raise --vocab-size")),
        }
    }

    /// A number such as a year is frequent in one corpus, and says nothing of its domain.
    fn repeated_words(&self) -> impl Iterator<Item = (&str, u64)> {
        let all = self.words.counts.iter().map(|(word, &count)| (&**word, count));
        all.filter(|&(word, count)| self.size.is_some() && count > 1 && has_letter(word))
    }
}

fn has_letter(text: &str) -> bool {
    text.contains(char::is_alphabetic)
}

pub(crate) fn is_possible(base: &Tokenizer) -> bool {
    base.rules().is_some() || Extension::new(base).is_some()
}

/// `rules` are for a base that is WordPiece.
pub(crate) fn extend(
    base: &Tokenizer,
    rules: &Rules,
    sources: &Sources,
    dir: &Path,
) -> Result<Tokenizer> {
    match base.rules() {
        Some(_) => wordpiece(base, rules, sources, dir),
        None => bpe_or_unigram(base, sources, dir),
    }
}

fn wordpiece(base: &Tokenizer, rules: &Rules, sources: &Sources, dir: &Path) -> Result<Tokenizer> {
    let mut known: HashSet<String> = base.tokens().iter().cloned().collect();
    let listed = sources.listed.words.ranked().into_iter().map(String::from);
    let mut more = Vec::from_iter(listed.filter(|word| known.insert(word.clone())));
    sources.require_room(known.len())?;
    let room = sources.size.map_or(0, |size| size - known.len());

    let mut ids = Vec::new();
    let savings = sources.repeated_words().filter_map(|(word, count)| {
        ids.clear();
        base.encode_word(word, &mut ids);
        let pieces = if ids == [base.special().unk] { word.chars().count() } else { ids.len() };
        (pieces > 1).then_some((Reverse(count * (pieces as u64 - 1)), word))
    });
    let mut savings = Vec::from_iter(savings);
    savings.sort_unstable();

    let letters = sources.alphabet.ranked().into_iter().map(Letter::token);
    let candidates = letters.chain(savings.into_iter().map(|(_, word)| word.into()));
    more.extend(candidates.filter(|token| !known.contains(token)).take(room));
    base.extended(dir, more, rules.clone())
}

/// `name` is the base's, for messages.
pub(crate) fn require_bpe_or_unigram<'a>(
    base: &'a Tokenizer,
    name: &Path,
) -> Result<Extension<'a>> {
    Extension::new(base).ok_or_else(|| {
        Error::at(
            name,
            "is not plain BERT WordPiece, BPE or Unigram: it has added words, marks on its pieces, or byte fallback",
        )
        .help("for WordPiece, extend the vocab.txt that it was made from; or train a new vocabulary")
    })
}

pub(crate) fn is_written_without_spaces(letter: char) -> bool {
    use Script::*;
    matches!(letter.script(), Han | Hiragana | Katakana | Thai | Lao | Khmer | Myanmar | Tibetan)
}

/// A word gets its token in the form that follows a space, unless its script has no spaces.
fn bpe_or_unigram(base: &Tokenizer, sources: &Sources, dir: &Path) -> Result<Tokenizer> {
    let with_characters = with_characters(base, sources, dir)?;
    let base = with_characters.as_ref().unwrap_or(base);
    let finder = WordFinder::new(base)?;
    let cut_up = |word: &str| -> Result<Vec<Vec<u32>>> {
        let mut parts = match base.kind() {
            _ if !word.starts_with(is_written_without_spaces) => {
                finder.pieces(&format!(" {word}"))?
            }
            Kind::SentencePiece => vec![finder.pieces_inside(word)?],
            _ => finder.pieces(word)?,
        };
        parts.retain(|ids| ids.len() > 1 && !ids.contains(&base.special().unk));
        Ok(parts)
    };
    let mut extension = require_bpe_or_unigram(base, dir)?;
    for word in &sources.listed.as_written {
        cut_up(word)?.iter().for_each(|pieces| extension.add_word(pieces));
    }
    sources.require_room(extension.size())?;

    let mut counts: HashMap<Vec<u32>, u64> = HashMap::new();
    for (word, count) in sources.repeated_words() {
        for pieces in cut_up(word)?.into_iter().filter(|pieces| has_letter(&base.decode(pieces))) {
            *counts.entry(pieces).or_default() += count;
        }
    }
    let mut savings = Vec::from_iter(counts.into_iter().map(|(pieces, count)| {
        let saved = count * (pieces.len() as u64 - 1) / extension.cost(&pieces).max(1) as u64;
        (Reverse(saved), pieces)
    }));
    savings.sort_unstable();
    for (_, pieces) in savings {
        if Some(extension.size() + extension.cost(&pieces)) <= sources.size {
            extension.add_word(&pieces);
        }
    }
    extension.finish(dir)
}

/// `base` with the characters that it lacks, if there are any.
fn with_characters(base: &Tokenizer, sources: &Sources, dir: &Path) -> Result<Option<Tokenizer>> {
    let of_corpus = sources.alphabet.ranked().into_iter().filter(|_| sources.size.is_some());
    let letters = Alphabet::of(&sources.listed.words).ranked().into_iter().chain(of_corpus);
    let mut is_unknown = unknown_letters(base);
    let missing = Vec::from_iter(letters.filter(|&letter| is_unknown(letter)));
    if missing.is_empty() {
        return Ok(None);
    }
    let mut extension = require_bpe_or_unigram(base, dir)?;
    for letter in missing {
        if sources.size.is_none_or(|size| extension.size() < size) {
            extension.add_character(letter.character);
        }
    }
    extension.finish(dir).map(Some)
}
