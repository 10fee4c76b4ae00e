//! From folders of shards to the model's batches.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_model::{Batch, Config, Head, Model};
use hdf5_loader::{Dataset, LastBatch, Loader, Rows, Settings};
use shard_format::{Family, Layout, PairTask, Row};
use toolkit::random::Random;
use toolkit::{Error, Result};
use wordpiece::Tokenizer;

use crate::ranks::Ranks;
use crate::tally::{Subject, Task};

/// Keeps dropout's random numbers apart from others with the same seed.
const DROPOUT_STREAM: u64 = u64::from_le_bytes(*b"dropout ");

/// Opens folders, and checks that they were written with `tokenizer`.
pub(crate) fn open(dirs: &[PathBuf], tokenizer: &Arc<Tokenizer>) -> Result<Vec<Dataset>> {
    dirs.iter().map(|dir| Dataset::open(dir)?.with_loaded_tokenizer(tokenizer)).collect()
}

/// Fails if the model has no position or segment for some token of the data.
pub(crate) fn require_fit(dirs: &[PathBuf], datasets: &[Dataset], config: &Config) -> Result<()> {
    for (dir, dataset) in dirs.iter().zip(datasets) {
        let (length, positions) = (dataset.max_seq_length(), config.max_position_embeddings);
        if length > positions {
            return Err(Error::at(
                dir,
                format!("its rows have {length} tokens, but the model has {positions} positions"),
            )
            .help(format!("write the shards with --max-seq-length {positions} or less")));
        }
        if head_of(dataset.layout()).is_some() && config.type_vocab_size < 2 {
            return Err(Error::at(
                dir,
                "holds sentence pairs, but the model's type_vocab_size is 1",
            ));
        }
    }
    Ok(())
}

/// The head that judges such rows as a whole.
pub(crate) fn head_of(layout: Layout) -> Option<Head> {
    match layout.family {
        Family::Cerebras | Family::CerebrasVsl => None,
        Family::Nvidia => Some(Head::NextSentence),
        Family::Pairs(PairTask::Relevance) => Some(Head::Relevance),
        Family::Pairs(PairTask::Ranking) => Some(Head::Ranking),
    }
}

pub(crate) fn is_masked(dataset: &Dataset) -> bool {
    dataset.layout().pair_task().is_none()
}

/// The tasks that such rows have labels for.
pub(crate) fn subjects(layout: Layout, source: Option<usize>) -> impl Iterator<Item = Subject> {
    let masked = layout.pair_task().is_none().then_some(Task::Mlm);
    let tasks = masked.into_iter().chain(head_of(layout).map(Task::from));
    tasks.map(move |task| Subject::new(source, task))
}

/// The tasks of every folder.
pub(crate) fn all_subjects(datasets: &[Dataset]) -> Vec<Subject> {
    let each = datasets.iter().enumerate();
    each.flat_map(|(index, dataset)| subjects(dataset.layout(), Some(index))).collect()
}

/// Brings the heads into use that evaluation needs. Without a next-sentence head, only the masked
/// tokens are evaluated.
pub(crate) fn load_heads(
    model: &mut Model,
    origin: &Path,
    dirs: &[PathBuf],
    datasets: &[Dataset],
) -> Result<()> {
    for (dir, dataset) in dirs.iter().zip(datasets) {
        if let Some(head) = head_of(dataset.layout())
            && !model.load_head(head, origin)?
            && !is_masked(dataset)
        {
            let task = head.module();
            return Err(Error::at(
                dir,
                format!("holds {task} pairs, but the model has no {task} head"),
            )
            .help("train one, with such pairs in --train-data and a weight above 0"));
        }
    }
    Ok(())
}

/// Cuts rows into batches of `size`, whose rows `head` judges. A row's dropout follows from its
/// place in the stream.
pub(crate) fn batches(
    Rows { position, rows, .. }: Rows,
    size: usize,
    head: Option<Head>,
    seed: u64,
) -> Vec<Batch> {
    let mut positions = position..;
    let batch = |rows: &[Row]| {
        let mut batch = Batch::default();
        for (row, position) in rows.iter().zip(&mut positions) {
            let targets = row.targets.iter().map(|target| (target.position, target.label));
            batch.push(
                &row.ids,
                &row.segments,
                &row.units,
                targets,
                Random::new(&[seed, DROPOUT_STREAM, position]),
            );
            match head.filter(|_| !row.ids.is_empty()) {
                Some(head @ Head::NextSentence) => {
                    batch.label_last_unit(head, row.next_sentence_label as f32);
                }
                Some(head) => batch.label_last_unit(head, row.pair_label),
                None => {}
            }
        }
        batch
    };
    rows.chunks(size).map(batch).collect()
}

/// Every row once, in order and with its stored mask, `size` at a time through `map`.
pub(crate) fn one_pass<T: Send + 'static>(
    dataset: &Dataset,
    size: usize,
    workers: usize,
    map: impl Fn(Rows) -> T + Send + Sync + 'static,
) -> Result<impl Iterator<Item = Result<T>>> {
    pass(dataset, Settings::new(size), workers, map)
}

/// This rank's part of [`one_pass`]. Every rank gets as many batches, of which the last may be empty.
pub(crate) fn share_of_pass<T: Send + 'static>(
    dataset: &Dataset,
    size: usize,
    ranks: &Ranks,
    map: impl Fn(Rows) -> T + Send + Sync + 'static,
) -> Result<impl Iterator<Item = Result<T>>> {
    let mut settings = Settings::new(size);
    (settings.rank, settings.world_size) = (ranks.rank, ranks.count);
    pass(dataset, settings, 1, map)
}

fn pass<T: Send + 'static>(
    dataset: &Dataset,
    mut settings: Settings,
    workers: usize,
    map: impl Fn(Rows) -> T + Send + Sync + 'static,
) -> Result<impl Iterator<Item = Result<T>>> {
    (settings.shuffle, settings.last_batch, settings.num_workers) =
        (false, LastBatch::Short, workers);
    let loader = Loader::new(vec![dataset.clone()], settings)?;
    Ok(loader.map_rows(map).take(loader.epoch_steps() as usize))
}
