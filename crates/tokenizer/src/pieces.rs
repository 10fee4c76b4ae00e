//! WordPiece itself: a word becomes the longest known pieces, from the left.

use hashbrown::HashMap;

/// Marks a piece that continues a word.
pub const PREFIX: &str = "##";
/// A longer word becomes the unknown token.
pub const MAX_WORD_CHARS: usize = 100;

pub(crate) struct Pieces {
    first: HashMap<Box<str>, u32>,
    /// Without the prefix.
    later: HashMap<Box<str>, u32>,
    longest_bytes: usize,
    unknown: u32,
}

impl Pieces {
    pub(crate) fn new(tokens: &[String], unknown: u32) -> Self {
        let with_ids = || tokens.iter().map(String::as_str).zip(0..);
        let later =
            with_ids().filter_map(|(token, id)| Some((token.strip_prefix(PREFIX)?.into(), id)));
        // `#` is punctuation, so no word starts with the prefix.
        let first = with_ids().filter(|(token, _)| !token.starts_with(PREFIX));
        Self {
            first: first.map(|(token, id)| (token.into(), id)).collect(),
            later: later.collect(),
            longest_bytes: tokens.iter().map(String::len).max().unwrap_or(0),
            unknown,
        }
    }

    /// A `word` that starts with the prefix is taken as the inside of one.
    pub(crate) fn encode(&self, word: &str, ids: &mut Vec<u32>) {
        if word.len() > MAX_WORD_CHARS && word.chars().count() > MAX_WORD_CHARS {
            return ids.push(self.unknown);
        }
        let (mut rest, mut table) =
            word.strip_prefix(PREFIX).map_or((word, &self.first), |rest| (rest, &self.later));
        let before = ids.len();
        while !rest.is_empty() {
            let mut ends = (1..=rest.len().min(self.longest_bytes)).rev();
            let Some((end, &id)) = ends.find_map(|end| Some((end, table.get(rest.get(..end)?)?)))
            else {
                ids.truncate(before);
                return ids.push(self.unknown);
            };
            ids.push(id);
            (rest, table) = (&rest[end..], &self.later);
        }
    }
}
