//! From texts, pairs and words to the sequences that a classifier reads, and on to its logits.

use bert_model::{Config, Head, Model, Tokens};
use tokenizer::{Encoder, Kind, PairTemplate, Tokenizer};
use toolkit::console::{self, count};
use toolkit::{Error, Progress, Result};

use crate::batches::run_in_batches;
use crate::micro_batch::{MicroBatch, require_finite};

/// The least that holds a pair: a token of each text, and three special ones.
pub const MIN_LENGTH: usize = 5;
/// The share of unknown tokens from which they are reported.
const HARMFUL_PERCENT: f64 = 5.0;

#[derive(Clone)]
pub struct Sequence {
    pub ids: Vec<u32>,
    /// Empty means all 0.
    pub type_ids: Vec<u32>,
    /// The tokens that get a label: the first of a text or pair, or the first of each word.
    pub targets: Vec<usize>,
}

/// Records, each a text, a pair or a sentence of words, as sequences. Their targets are in the order of
/// the records and their words.
#[derive(Default)]
pub struct Sequences {
    pub all: Vec<Sequence>,
    /// The indices of the records that were longer than a sequence. A text or pair then loses its
    /// end, and a sentence of words is read in several parts.
    pub too_long: Vec<usize>,
    pub unknown: UnknownTokens,
}

/// How many of some texts' tokens are the unknown token.
#[derive(Clone, Copy, Default)]
pub struct UnknownTokens {
    unknown: u64,
    all: u64,
}

impl UnknownTokens {
    pub fn among(ids: &[u32], tokenizer: &Tokenizer) -> Self {
        let unknown = ids.iter().filter(|&&id| id == tokenizer.special().unk).count() as u64;
        Self { unknown, all: ids.len() as u64 }
    }

    pub fn add(&mut self, other: Self) {
        self.unknown += other.unknown;
        self.all += other.all;
    }

    /// `None` unless there are enough of them to harm a model's answers.
    pub fn warning(self) -> Option<String> {
        let percent = console::percent(self.unknown, self.all);
        (percent >= HARMFUL_PERCENT).then(|| {
            format!(
                "{percent:.0}% of the tokens are unknown to the model, which cannot read them; \
                 choose a model for this language and script"
            )
        })
    }
}

/// How a record's words are given. A byte-level tokenizer has other tokens for a word after a space.
#[derive(Clone, Copy, PartialEq)]
pub enum Spacing {
    /// One by one, so each but the first is taken to follow a space.
    Bare,
    /// Cut from a text, each with the space that was before it.
    AsWritten,
}

struct Builder<'a> {
    tokenizer: &'a Tokenizer,
    encoder: &'a mut Encoder,
    max_length: usize,
    template: PairTemplate,
    unknown: UnknownTokens,
}

impl Builder<'_> {
    /// As in Transformers, a spelling such as `[SEP]` is the special token.
    fn tokens(&mut self, text: &str) -> Result<Vec<u32>> {
        let ids = self.tokenizer.encode_prompt(self.encoder, text)?.ids;
        let ids = &ids[1..ids.len() - 1];
        self.unknown.add(UnknownTokens::among(ids, self.tokenizer));
        Ok(ids.into())
    }

    /// A text or a pair, and whether it was cut.
    fn texts(&mut self, texts: &[String]) -> Result<(Sequence, bool)> {
        let special = self.tokenizer.special();
        let parts = texts.iter().map(|text| self.tokens(text)).collect::<Result<Vec<_>>>()?;
        let between = if parts.len() == 2 { self.template.separators } else { 0 };
        let room = self.max_length - 2 - between;
        let lengths = match &parts[..] {
            [first, second] => longest_first([first.len(), second.len()], room).into(),
            _ => vec![parts[0].len().min(room)],
        };
        let mut ids =
            [&[special.cls], &parts[0][..lengths[0]], &vec![special.sep; between]].concat();
        let mut type_ids = Vec::new();
        if let [_, second] = &parts[..] {
            type_ids.resize(ids.len(), 0);
            ids.extend(&second[..lengths[1]]);
            type_ids.resize(ids.len() + 1, self.template.second_type);
        }
        ids.push(special.sep);
        let sequence = Sequence { ids, type_ids, targets: vec![0] };
        Ok((sequence, parts.iter().map(Vec::len).sum::<usize>() > room))
    }

    /// As many sequences as it takes to give every word a target.
    fn words(&mut self, words: &[String], spacing: Spacing) -> Result<Vec<Sequence>> {
        let special = self.tokenizer.special();
        let mut sequences: Vec<Sequence> = Vec::new();
        let needs_spaces = spacing == Spacing::Bare && self.tokenizer.kind() == Kind::ByteLevel;
        for (index, word) in words.iter().enumerate() {
            let space = if needs_spaces && index > 0 && !word.is_empty() { " " } else { "" };
            let mut pieces = self.tokens(&[space, word].concat())?;
            pieces.truncate(self.max_length - 2);
            if pieces.is_empty() {
                pieces.push(special.unk);
            }
            if sequences.last().is_none_or(|last| last.ids.len() + pieces.len() >= self.max_length)
            {
                let ids = vec![special.cls];
                sequences.push(Sequence { ids, type_ids: Vec::new(), targets: Vec::new() });
            }
            let last = sequences.last_mut().expect("one was just added");
            last.targets.push(last.ids.len());
            last.ids.extend(pieces);
        }
        for sequence in &mut sequences {
            sequence.ids.push(special.sep);
        }
        Ok(sequences)
    }
}

/// The lengths to which `tokenizers` cuts a pair: the longer text gives way, down to half the room.
fn longest_first([first, second]: [usize; 2], room: usize) -> [usize; 2] {
    let shorter = first.min(second).min(room / 2);
    let longer = first.max(second).min(room - shorter);
    if first > second { [longer, shorter] } else { [shorter, longer] }
}

/// The longest sequence to make: `wanted`, or else all that the model has positions for.
pub fn max_length(wanted: Option<usize>, config: &Config) -> Result<usize> {
    let positions = config.max_length();
    let length = wanted.unwrap_or(positions).max(MIN_LENGTH);
    if length > positions && !config.has_rope() {
        let cause =
            format!("sequences of {length} tokens, but the model has {positions} positions");
        return Err(Error::new(cause).help("lower --max-seq-length"));
    }
    Ok(length)
}

impl Sequences {
    /// Without `words`, each record is a text or a pair.
    pub fn new<'a>(
        records: impl IntoIterator<Item = &'a [String]>,
        words: Option<Spacing>,
        tokenizer: &Tokenizer,
        max_length: usize,
    ) -> Result<Self> {
        Self::with_encoder(records, words, tokenizer, &mut tokenizer.encoder(), max_length)
    }

    /// The same with an encoder of `tokenizer` that keeps what it has learnt from earlier records.
    pub fn with_encoder<'a>(
        records: impl IntoIterator<Item = &'a [String]>,
        words: Option<Spacing>,
        tokenizer: &Tokenizer,
        encoder: &mut Encoder,
        max_length: usize,
    ) -> Result<Self> {
        let template = tokenizer.pair_template();
        let mut builder =
            Builder { tokenizer, encoder, max_length, template, unknown: UnknownTokens::default() };
        let mut sequences = Self::default();
        for (index, record) in records.into_iter().enumerate() {
            let is_too_long = if let Some(spacing) = words {
                let parts = builder.words(record, spacing)?;
                let is_split = parts.len() > 1;
                sequences.all.extend(parts);
                is_split
            } else {
                let (sequence, is_cut) = builder.texts(record)?;
                sequences.all.push(sequence);
                is_cut
            };
            sequences.too_long.extend(is_too_long.then_some(index));
        }
        Ok(Self { unknown: builder.unknown, ..sequences })
    }

    /// What `read` makes of each target's logits under `head`, in order.
    pub fn predict<T: Send>(
        &self,
        model: &Model,
        head: &Head,
        read: impl Fn(&[f32]) -> T + Sync,
    ) -> Result<Vec<T>> {
        let mut progress = Progress::new("predicting", 0, self.all.len() as u64);
        self.predict_with(model, head, read, |done| {
            progress.update(done as u64, || format!("{} sequences", count(done)))
        })
    }

    /// The same, which tells `on_batch` how many sequences are done instead of showing that.
    pub fn predict_with<T: Send>(
        &self,
        model: &Model,
        head: &Head,
        read: impl Fn(&[f32]) -> T + Sync,
        mut on_batch: impl FnMut(usize),
    ) -> Result<Vec<T>> {
        let push = |pending: &mut MicroBatch<()>,
                    Sequence { ids, type_ids, targets }: &Sequence| {
            let start = pending.batch.push(&Tokens { type_ids, ..Tokens::of(ids) });
            targets.iter().for_each(|&at| pending.targets[0].push(start + at as u32, ()));
        };
        let run = |batch: MicroBatch<()>| -> Result<_> {
            let logits = batch.logits(model, head);
            require_finite(logits.iter().copied())?;
            let rows = logits.chunks(logits.len() / batch.target_count());
            Ok((Vec::from_iter(rows.map(&read)), batch.batch.sequence_lengths().len()))
        };
        let (mut results, mut done) = (Vec::new(), 0);
        run_in_batches(model, &self.all, push, run, |batch| {
            let (answers, sequences) = batch?;
            results.extend(answers);
            done += sequences;
            on_batch(done);
            Ok(())
        })?;
        Ok(results)
    }
}

/// The index of the largest logit. Of equal ones it is the first, as in PyTorch.
pub fn argmax(logits: &[f32]) -> usize {
    (0..logits.len()).fold(0, |best, class| if logits[class] > logits[best] { class } else { best })
}
