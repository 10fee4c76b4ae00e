//! From folders of shards to the model's batches.

use std::path::PathBuf;
use std::sync::Arc;

use bert_model::{Batch, Config};
use hdf5_loader::{Dataset, LastBatch, Loader, Rows, Settings};
use shard_format::{Family, Row};
use toolkit::random::Random;
use toolkit::{Error, Result};
use wordpiece::Tokenizer;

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
        if dataset.layout().family == Family::Nvidia && config.type_vocab_size < 2 {
            return Err(Error::at(
                dir,
                "holds sentence pairs, but the model's type_vocab_size is 1",
            ));
        }
    }
    Ok(())
}

/// Cuts rows into batches of `size`. A row's dropout follows from its place in the stream.
pub(crate) fn batches(Rows { position, rows, .. }: Rows, size: usize, seed: u64) -> Vec<Batch> {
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
    let mut settings = Settings::new(size);
    (settings.shuffle, settings.last_batch, settings.num_workers) =
        (false, LastBatch::Short, workers);
    let batches = dataset.rows().div_ceil(size as u64) as usize;
    Ok(Loader::new(vec![dataset.clone()], settings)?.map_rows(map).take(batches))
}
