//! A batch as the model sees it: one run of tokens, cut into sequences, without padding or labels.

use std::ops::Range;

use toolkit::random::Random;

/// The tokens of one row of data.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    /// The tokens' ids.
    pub ids: &'a [u32],
    /// Each token's type id. Empty means all 0.
    pub type_ids: &'a [u32],
    /// The lengths of the sequences that are packed into the row. Empty means that it is one.
    pub sequences: &'a [usize],
}

impl<'a> Tokens<'a> {
    /// One sequence.
    pub fn of(ids: &'a [u32]) -> Self {
        Self { ids, type_ids: &[], sequences: &[] }
    }
}

/// Tokens in sequences. Attention stays inside a sequence, and positions restart in each.
#[derive(Clone, Default)]
pub struct Batch {
    pub(crate) ids: Vec<u32>,
    pub(crate) positions: Vec<u32>,
    pub(crate) type_ids: Vec<u32>,
    /// The sequences' lengths.
    pub(crate) sequences: Vec<usize>,
    /// Each token's random number for dropout.
    pub(crate) dropout_keys: Vec<u32>,
    pub(crate) skips_dropout: bool,
}

impl Batch {
    /// Turns dropout off for this batch, whatever the model's rates.
    pub fn skip_dropout(&mut self) {
        self.skips_dropout = true;
    }

    /// Cuts each longer sequence into equal pieces of at most `most` tokens. Every token keeps its index.
    pub fn cut_sequences(&mut self, most: usize) {
        let pieces = self.sequences.iter().flat_map(|&length| {
            let count = length.div_ceil(most);
            (0..count).map(move |piece| (length + piece) / count)
        });
        self.sequences = pieces.collect();
        self.positions = self.sequences.iter().flat_map(|&length| 0..length as u32).collect();
    }

    /// Appends a row for a pass without dropout, and returns the index of its first token.
    pub fn push(&mut self, row: &Tokens) -> u32 {
        self.push_with_dropout(row, Random::new(&[]))
    }

    /// Appends a row, and returns the index of its first token. `random` decides the row's dropout,
    /// wherever in a batch it stands.
    pub fn push_with_dropout(&mut self, row: &Tokens, mut random: Random) -> u32 {
        let start = self.ids.len() as u32;
        self.ids.extend(row.ids);
        self.type_ids.extend(row.type_ids);
        self.type_ids.resize(self.ids.len(), 0);
        let is_one_sequence = row.sequences.is_empty() && !row.ids.is_empty();
        let whole = [row.ids.len()];
        let lengths = if is_one_sequence { &whole } else { row.sequences };
        for &length in lengths {
            self.sequences.push(length);
            self.positions.extend(0..length as u32);
        }
        self.dropout_keys.extend(row.ids.iter().map(|_| random.bits() as u32));
        start
    }

    /// The number of tokens.
    pub fn tokens(&self) -> usize {
        self.ids.len()
    }

    /// The lengths of its sequences.
    pub fn sequence_lengths(&self) -> &[usize] {
        &self.sequences
    }

    /// Two batches of whole sequences and about the same size, each with the indices that its tokens
    /// have in this one. There must be two sequences.
    pub fn halves(&self) -> [(Self, Range<u32>); 2] {
        let ends = self.sequences.iter().scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        let cuts = (1..self.sequences.len()).zip(ends);
        let (count, middle) = cuts
            .min_by_key(|(_, end)| (2 * end).abs_diff(self.tokens()))
            .expect("there are two sequences");
        let (first, second) = self.sequences.split_at(count);
        [self.part(0..middle, first), self.part(middle..self.tokens(), second)]
    }

    fn part(&self, tokens: Range<usize>, sequences: &[usize]) -> (Self, Range<u32>) {
        let part = Self {
            ids: self.ids[tokens.clone()].into(),
            positions: self.positions[tokens.clone()].into(),
            type_ids: self.type_ids[tokens.clone()].into(),
            dropout_keys: self.dropout_keys[tokens.clone()].into(),
            sequences: sequences.into(),
            skips_dropout: self.skips_dropout,
        };
        (part, tokens.start as u32..tokens.end as u32)
    }

    /// The indices of the sequence that holds the token with this index.
    pub(crate) fn sequence_around(&self, at: u32) -> Range<u32> {
        let later = self.positions[at as usize + 1..].iter().take_while(|&&position| position > 0);
        at - self.positions[at as usize]..at + 1 + later.count() as u32
    }

    /// The dropout keys of the tokens with these indices.
    pub(crate) fn dropout_keys_of(&self, tokens: &[u32]) -> Vec<u32> {
        tokens.iter().map(|&at| self.dropout_keys[at as usize]).collect()
    }
}

#[test]
fn cut_sequences_have_equal_pieces_whose_positions_start_again() {
    let mut batch = Batch::default();
    batch.push(&Tokens { sequences: &[7, 2, 3], ..Tokens::of(&[1; 12]) });
    batch.cut_sequences(3);
    assert_eq!(batch.sequences, [2, 2, 3, 2, 3]);
    assert_eq!(batch.positions, [0, 1, 0, 1, 0, 1, 2, 0, 1, 0, 1, 2]);
}
