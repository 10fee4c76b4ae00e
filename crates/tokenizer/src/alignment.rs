//! One text in two vocabularies: from the ids of one to those of the other, word by word.

use std::ops::Range;
use std::sync::Arc;

use toolkit::Result;

use crate::{Boundary, Encoder, Kind, Tokenizer};

/// A sequence in another tokenizer's ids.
#[derive(Default)]
pub struct Aligned {
    /// As that tokenizer would cut the same words.
    pub ids: Vec<u32>,
    /// For each of the first sequence's tokens, those of `ids` that share text with it. There is at least one.
    pub places: Vec<Range<usize>>,
    /// The words among them, without punctuation and special tokens, and how many of `ids` spell those.
    pub words: usize,
    /// See `words`.
    pub word_pieces: usize,
}

/// Spells sequences of one tokenizer with another. Each thread needs its own.
pub struct Aligner {
    from: Arc<Tokenizer>,
    to: Arc<Tokenizer>,
    encoder: Encoder,
    is_same: bool,
}

impl Aligner {
    /// If the two have the same tokens, ids stay as they are.
    pub fn new(from: Arc<Tokenizer>, to: Arc<Tokenizer>) -> Self {
        Self { encoder: to.encoder(), is_same: from.tokens == to.tokens, from, to }
    }

    /// Whether ids stay as they are.
    pub fn is_same(&self) -> bool {
        self.is_same
    }

    /// `ids` may have special tokens, which become those of the same role.
    pub fn align(&mut self, ids: &[u32]) -> Result<Aligned> {
        let Self { from, to, encoder, is_same } = self;
        let is_special = |id: &u32| from.special_ids.contains(id);
        let continues = |before: &u32, id: &u32| {
            !is_special(before)
                && !is_special(id)
                && from.boundary(*id) == Boundary::Continues
                && from.boundary(*before) != Boundary::Alone
        };
        let mut aligned = Aligned::default();
        for word in ids.chunk_by(continues) {
            let (start, text) = (aligned.ids.len(), text_of(from, word));
            if *is_same {
                aligned.ids.extend(word);
            } else if is_special(&word[0]) {
                let role = from.special.all().iter().position(|&&own| own == word[0]);
                aligned.ids.extend(role.map(|role| *to.special.all()[role]));
            } else {
                let text = if to.kind == Kind::ByteLevel { &text } else { text.trim_start() };
                aligned.ids.extend(encoder.encode(text)?.ids);
            }
            if aligned.ids.len() == start {
                aligned.ids.push(to.special.unk);
            }
            let pieces = &aligned.ids[start..];
            let (own_ends, their_ends) = (ends(from, word), ends(to, pieces));
            let places = overlaps(&own_ends, &their_ends);
            aligned.places.extend(places.map(|place| start + place.start..start + place.end));
            if !is_special(&word[0]) && text.chars().any(char::is_alphabetic) {
                aligned.words += 1;
                aligned.word_pieces += pieces.len();
            }
        }
        Ok(aligned)
    }
}

/// A word's text, after the space that it follows. WordPiece does not record that, so there punctuation is taken
/// to follow none.
fn text_of(tokenizer: &Tokenizer, word: &[u32]) -> String {
    if tokenizer.kind == Kind::ByteLevel {
        return tokenizer.decode(word);
    }
    let first = tokenizer.fragment(word[0]);
    let is_attached = first.continues
        || (tokenizer.kind == Kind::WordPiece && !first.text.starts_with(char::is_alphanumeric));
    let rest = word[1..].iter().map(|&id| tokenizer.fragment(id).text);
    [if is_attached { "" } else { " " }.into(), first.text].into_iter().chain(rest).collect()
}

/// Where each of a word's tokens ends, in characters. Each counts as at least one.
fn ends(tokenizer: &Tokenizer, word: &[u32]) -> Vec<usize> {
    if word.len() == 1 {
        return vec![1];
    }
    let lengths = word.iter().map(|&id| tokenizer.fragment(id).text.chars().count().max(1));
    let ends = lengths.scan(0, |end, length| {
        *end += length;
        Some(*end)
    });
    ends.collect()
}

/// For each of the `first` pieces, the `second` ones that cover the same share of the word. The two may count its
/// characters differently, as when one strips accents.
fn overlaps<'a>(
    first: &'a [usize],
    second: &'a [usize],
) -> impl Iterator<Item = Range<usize>> + 'a {
    let (first_length, second_length) = (first[first.len() - 1], second[second.len() - 1]);
    [&0].into_iter().chain(first).zip(first).map(move |(start, end)| {
        second.partition_point(|own| own * first_length <= start * second_length)
            ..second.partition_point(|own| own * first_length < end * second_length) + 1
    })
}

#[test]
fn pieces_meet_those_that_share_their_characters() {
    let tokenizer = |pieces: &str| {
        let specials = crate::Special::BERT.all().map(|name| name.to_string());
        let tokens = specials.into_iter().chain(pieces.split(' ').map(String::from)).collect();
        let rules = crate::Rules::bert(true, false);
        Arc::new(Tokenizer::new("".as_ref(), tokens, rules, &crate::Special::BERT).unwrap())
    };
    let (student, teacher) =
        (tokenizer("un ##do ##ing cats , z"), tokenizer(", cat ##s undo ##i ##ng"));
    let ids = student.encode_prompt(&mut student.encoder(), "undoing cats, z").unwrap().ids;
    let aligned = Aligner::new(student, teacher.clone()).align(&ids).unwrap();
    let pieces = aligned.places.iter().map(|place| {
        Vec::from_iter(aligned.ids[place.clone()].iter().map(|&id| teacher.token(id))).join(" ")
    });
    let expected = ["[CLS]", "undo", "undo", "##i ##ng", "cat ##s", ",", "[UNK]", "[SEP]"];
    assert_eq!(Vec::from_iter(pieces), expected);
    assert_eq!((aligned.words, aligned.word_pieces), (3, 6));
}
