//! Turns labelled pairs into rows of `[CLS] query [SEP] passage [SEP]`, or whatever the tokenizer's
//! template has between the two, a shard's worth at a time.

use std::ops::ControlFlow::{Break, Continue};

use corpus_reader::{Corpus, Pair, ReadCounts};
use shard_format::{PairTask, Totals};
use tokenizer::{Encoded, PairTemplate, Special};
use toolkit::{Error, Result, ordered_map};

use crate::bookmark::Bookmark;
use crate::cli::Settings;
use crate::job::Job;
use crate::rows::{Consumed, Rows, until_last};

/// In a ranking instance this text stands for `[SEP]`.
const SEPARATOR: &str = "<sep>";
const CHUNK_BYTES: usize = 1 << 18;

/// Pairs that are encoded together, and how far the tables had been read after them.
struct Chunk<T> {
    pairs: Vec<T>,
    read: ReadCounts,
    position: u64,
}

struct Example {
    ids: Vec<u32>,
    /// How many tokens have the type id 0.
    first: usize,
    label: f32,
    /// What it adds to the counts of text and tokens.
    totals: Totals,
}

/// The last item is a shard that is not full, possibly without rows, and has the final tally.
pub(crate) fn shards(
    job: &Job,
    task: PairTask,
    Bookmark { shards: mut shard, mut tally, .. }: Bookmark,
) -> Result<impl Iterator<Item = Result<(Rows, Consumed)>> + Send + use<>> {
    let &Job { ref corpus, ref tokenizer, ref settings, layout, threads, .. } = job;
    let (mut encoder, special) = (tokenizer.encoder(), tokenizer.special());
    let template = tokenizer.pair_template();
    let encode = move |chunk: Result<Chunk<Pair>>| {
        let Chunk { pairs, read, position } = chunk?;
        let examples = pairs.iter().map(|pair| {
            let passage = match task {
                PairTask::Ranking => pair.passage.replace(SEPARATOR, "\n"),
                PairTask::Relevance => pair.passage.clone(),
            };
            let encoded = encoder.encode(&format!("{}\n{passage}\n", pair.query))?;
            Ok(example(pair, &encoded, special, template, layout.seq_length))
        });
        Ok(Chunk { pairs: examples.collect::<Result<_>>()?, read, position })
    };
    let unwritten = chunks(corpus, settings, task, tally.totals.rows)?;
    let mut chunks = ordered_map(unwritten, threads.min(crate::MAX_ENCODERS), 1, encode);
    let (per_shard, mut waiting) = (settings.rows_per_shard(&layout), Vec::new().into_iter());
    Ok(until_last(move || {
        let mut rows = Rows::new(shard, tally.totals.rows);
        shard += 1;
        while rows.len() < per_shard {
            if let Some(Example { ids, first, label, totals }) = waiting.next() {
                rows.push_pair(&ids, first, label);
                tally.totals += totals;
                continue;
            }
            let Some(Chunk { pairs, read, position }) = chunks.next().transpose()? else {
                return Ok(Break((rows, tally)));
            };
            (waiting, tally.read, tally.position) = (pairs.into_iter(), read, position);
        }
        if Bookmark::is_due_after(shard) {
            rows.bookmark = Some(Bookmark { shards: shard, tally, unpacked: None });
        }
        Ok(Continue((rows, tally)))
    }))
}

/// The pairs after the first `passed_over`.
fn chunks(
    corpus: &Corpus,
    settings: &Settings,
    task: PairTask,
    mut passed_over: u64,
) -> Result<impl Iterator<Item = Result<Chunk<Pair>>> + Send + use<>> {
    let columns = settings.columns.as_deref().map(str::parse).transpose().map_err(Error::new)?;
    let mut tables = corpus.pairs(columns.unwrap_or_default(), task.labels());
    Ok(until_last(move || {
        let (mut pairs, mut bytes) = (Vec::new(), 0);
        while bytes < CHUNK_BYTES
            && let Some(pair) = tables.read()?
        {
            if passed_over > 0 {
                passed_over -= 1;
            } else {
                bytes += pair.query.len() + pair.passage.len();
                pairs.push(pair);
            }
        }
        let chunk = Chunk { pairs, read: tables.counts, position: tables.position() };
        Ok(if bytes < CHUNK_BYTES { Break(chunk) } else { Continue(chunk) })
    }))
}

/// The query keeps at most half the row, and the passage what still fits. `encoded` has the query
/// on its first line, and the passage's parts on the others.
fn example(
    pair: &Pair,
    encoded: &Encoded,
    special: Special<u32>,
    template: PairTemplate,
    seq_length: usize,
) -> Example {
    let Encoded { ids: text, line_ends, loss } = encoded;
    let query = &text[..line_ends[0].min(seq_length / 2)];
    let mut ids = [&[special.cls], query, &vec![special.sep; template.separators]].concat();
    let first = ids.len();
    let parts = line_ends.windows(2).flat_map(|ends| {
        let tokens = text[ends[0]..ends[1]].iter().copied().map(Some);
        [None].into_iter().chain(tokens)
    });
    let mut special_tokens = 2 + template.separators;
    for token in parts.skip(1).take(seq_length - first - 1) {
        special_tokens += usize::from(token.is_none());
        ids.push(token.unwrap_or(special.sep));
    }
    ids.push(special.sep);
    let (tokens, texts) = (ids.len() - special_tokens, [&pair.query, &pair.passage]);
    let totals = Totals {
        documents: 1,
        bytes: texts.iter().map(|text| text.len() as u64).sum(),
        characters: texts.iter().map(|text| text.chars().count() as u64).sum(),
        tokens: tokens as u64,
        truncated_tokens: (text.len() - tokens) as u64,
        unknown_tokens: ids.iter().filter(|&&id| id == special.unk).count() as u64,
        unknown_characters: loss.unknown,
        overlong_characters: loss.overlong,
        special_tokens: special_tokens as u64,
        padding: (seq_length - ids.len()) as u64,
        slots: seq_length as u64,
        units: 1,
        rows: 1,
        ..Totals::default()
    };
    let first = if template.second_type == 0 { ids.len() } else { first };
    Example { ids, first, label: pair.label, totals }
}
