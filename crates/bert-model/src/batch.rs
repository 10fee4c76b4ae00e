//! A batch as the model sees it: one run of tokens, cut into sequences, without padding.

use std::ops::Range;

use bert_kernels::Sample;
use toolkit::random::Random;

use crate::tasks::Task;

/// A row of data, wherever it comes from.
#[derive(Clone, Copy)]
pub struct Example<'a> {
    /// The tokens.
    pub ids: &'a [u32],
    /// Each token's type id. Empty means all 0.
    pub type_ids: &'a [u32],
    /// The lengths of the sequences that are packed into the row. Empty means that it is one.
    pub sequences: &'a [usize],
    /// Some tokens' positions, each with the class to predict there.
    pub token_labels: &'a [(usize, u32)],
    /// What to predict for the last sequence as a whole.
    pub sequence_label: Option<f32>,
}

impl<'a> Example<'a> {
    /// One sequence, without labels.
    pub fn of(ids: &'a [u32]) -> Self {
        Self { ids, type_ids: &[], sequences: &[], token_labels: &[], sequence_label: None }
    }

    /// The position of the last sequence's first token.
    pub(crate) fn last_start(&self) -> usize {
        self.sequences.last().map_or(0, |length| self.ids.len() - length)
    }
}

/// What is to be predicted at one token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Label {
    /// One of several classes, such as a token's id.
    Class(u32),
    /// A number.
    Value(f32),
}

impl Label {
    /// The class. A task's labels are all of the kind that it reads.
    pub fn class(self) -> u32 {
        match self {
            Self::Class(class) => class,
            Self::Value(_) => unreachable!("a task that predicts classes has read a number"),
        }
    }

    /// The number, or the class as one.
    pub fn value(self) -> f32 {
        match self {
            Self::Class(class) => class as f32,
            Self::Value(value) => value,
        }
    }
}

/// What one task predicts in a batch.
#[derive(Clone)]
pub struct Targets {
    /// The task.
    pub task: Task,
    /// The tokens whose states its head reads, by their places in the batch.
    pub(crate) tokens: Vec<u32>,
    /// One for each of those.
    pub labels: Vec<Label>,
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
    pub(crate) sample: Option<Sample>,
    targets: Vec<Targets>,
}

impl Batch {
    /// An empty batch, in whose examples each of `tasks` will find its targets.
    pub fn new(tasks: &[Task]) -> Self {
        let targets = tasks.iter().map(|task| Targets {
            task: task.clone(),
            tokens: Vec::new(),
            labels: Vec::new(),
        });
        Self { targets: targets.collect(), ..Self::default() }
    }

    /// Has this batch trained on without dropout, whatever the model's rates.
    pub fn skip_dropout(&mut self) {
        self.skips_dropout = true;
    }

    /// Has its masked tokens trained on with a softmax over `sample`, not the whole vocabulary.
    pub fn sample_softmax(&mut self, sample: Sample) {
        self.sample = Some(sample);
    }

    /// Appends an example, for a pass without dropout.
    pub fn push(&mut self, example: &Example) {
        self.push_with_dropout(example, Random::new(&[]));
    }

    /// Appends an example. `random` decides its dropout, wherever in a batch it stands.
    pub fn push_with_dropout(&mut self, example: &Example, mut random: Random) {
        let start = self.ids.len();
        for Targets { task, tokens, labels } in &mut self.targets {
            for (position, label) in task.targets(example) {
                tokens.push((start + position) as u32);
                labels.push(label);
            }
        }
        self.ids.extend(example.ids);
        self.type_ids.extend(example.type_ids);
        self.type_ids.resize(self.ids.len(), 0);
        let is_one_sequence = example.sequences.is_empty() && !example.ids.is_empty();
        let whole = [example.ids.len()];
        let lengths = if is_one_sequence { &whole } else { example.sequences };
        for &length in lengths {
            self.sequences.push(length);
            self.positions.extend(0..length as u32);
        }
        self.dropout_keys.extend(example.ids.iter().map(|_| random.bits() as u32));
    }

    /// The number of tokens.
    pub fn tokens(&self) -> usize {
        self.ids.len()
    }

    /// One for each task, in the order in which they were given.
    pub fn targets(&self) -> &[Targets] {
        &self.targets
    }

    /// The number of targets of all tasks.
    pub fn target_count(&self) -> usize {
        self.targets.iter().map(|targets| targets.labels.len()).sum()
    }

    /// The lengths of its sequences.
    pub fn sequence_lengths(&self) -> &[usize] {
        &self.sequences
    }

    /// The same tokens and targets in two batches of whole sequences, of about the same size. There must
    /// be two sequences.
    pub fn halves(&self) -> [Self; 2] {
        let ends = self.sequences.iter().scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        let cuts = (1..self.sequences.len()).zip(ends);
        let (count, middle) = cuts
            .min_by_key(|(_, end)| (2 * end).abs_diff(self.tokens()))
            .expect("there are two sequences");
        let (first, second) = self.sequences.split_at(count);
        [self.part(0..middle, first.into()), self.part(middle..self.tokens(), second.into())]
    }

    fn part(&self, tokens: Range<usize>, sequences: Vec<usize>) -> Self {
        let targets = self.targets.iter().map(|Targets { task, tokens: places, labels }| {
            let inside =
                places.iter().zip(labels).filter(|(at, _)| tokens.contains(&(**at as usize)));
            let (places, labels) =
                inside.map(|(at, label)| (at - tokens.start as u32, label)).unzip();
            Targets { task: task.clone(), tokens: places, labels }
        });
        Self {
            targets: targets.collect(),
            ids: self.ids[tokens.clone()].into(),
            positions: self.positions[tokens.clone()].into(),
            type_ids: self.type_ids[tokens.clone()].into(),
            dropout_keys: self.dropout_keys[tokens].into(),
            sequences,
            skips_dropout: self.skips_dropout,
            sample: self.sample.clone(),
        }
    }

    /// The places of the sequence that holds the token at this place.
    pub(crate) fn sequence_around(&self, at: u32) -> Range<u32> {
        let later = self.positions[at as usize + 1..].iter().take_while(|&&position| position > 0);
        at - self.positions[at as usize]..at + 1 + later.count() as u32
    }

    /// The dropout keys of the tokens at these places.
    pub(crate) fn dropout_keys_of(&self, tokens: &[u32]) -> Vec<u32> {
        tokens.iter().map(|&at| self.dropout_keys[at as usize]).collect()
    }
}
