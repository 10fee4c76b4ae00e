//! From folders of shards to the model's batches.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_model::tasks::{self, Task};
use bert_model::{Batch, Config, Example, Model};
use hdf5_loader::{Dataset, LastBatch, Loader, Rows, Settings};
use shard_format::{Layout, Row};
use toolkit::random::Random;
use toolkit::{Error, Result};
use wordpiece::Tokenizer;

use crate::examples::{DROPOUT_STREAM, HeldOut, Stream};
use crate::ranks::Ranks;

/// Opens folders, and checks that they were written with `tokenizer`.
pub(crate) fn open(dirs: &[PathBuf], tokenizer: &Arc<Tokenizer>) -> Result<Vec<Dataset>> {
    dirs.iter().map(|dir| Dataset::open(dir)?.with_loaded_tokenizer(tokenizer)).collect()
}

/// Fails if the model has no position for some token of the data.
pub(crate) fn require_fit(dirs: &[PathBuf], datasets: &[Dataset], config: &Config) -> Result<()> {
    for (dir, dataset) in dirs.iter().zip(datasets) {
        let length = dataset.max_seq_length();
        let positions = config.max_length();
        if length > positions {
            return Err(Error::at(
                dir,
                format!("its rows have {length} tokens, but the model has {positions} positions"),
            )
            .help(format!(
                "write the shards with shard-writer's --max-seq-length {positions} or less"
            )));
        }
    }
    Ok(())
}

/// The tasks that such rows have labels for.
pub(crate) fn tasks_of(layout: Layout) -> Vec<Task> {
    let task = |name| tasks::named(name).expect("every layout's tasks are in the list");
    layout.task_names().into_iter().map(task).collect()
}

/// Whether its rows have masked tokens.
pub(crate) fn is_masked(dataset: &Dataset) -> bool {
    tasks_of(dataset.layout()).iter().any(|task| task.predicts_tokens())
}

/// Brings the heads into use that evaluation needs. A folder with several tasks is evaluated on
/// those whose heads the model has.
pub(crate) fn load_heads(
    model: &mut Model,
    origin: &Path,
    dirs: &[PathBuf],
    datasets: &[Dataset],
) -> Result<()> {
    for (dir, dataset) in dirs.iter().zip(datasets) {
        let tasks = tasks_of(dataset.layout());
        for task in &tasks {
            model.load_head(task, origin)?;
        }
        if !tasks.iter().any(|task| model.has_head(task)) {
            let task = tasks[0].name();
            return Err(Error::at(
                dir,
                format!("holds {task} pairs, but the model has no {task} head"),
            )
            .help("train one, with such pairs in --train-data and a weight above 0"));
        }
    }
    Ok(())
}

/// Reads the data once, so that a fault in it shows now and not after a long run.
pub(crate) fn require_targets(datasets: &[Dataset]) -> Result<()> {
    let mut targets = 0;
    for dataset in datasets {
        let is_masked = is_masked(dataset);
        let labels =
            move |row: &Row| if is_masked { row.targets.len() } else { row.sequences.len() };
        let count = move |rows: Rows| rows.rows.iter().map(labels).sum::<usize>();
        targets +=
            one_pass(dataset, 512, rayon::current_num_threads(), count)?.sum::<Result<usize>>()?;
    }
    if targets == 0 && !datasets.is_empty() {
        return Err(Error::new("the evaluation data has no target")
            .help("check it with `hdf5-loader inspect`"));
    }
    Ok(())
}

/// Cuts rows into batches of `size`, with the targets of `tasks`. A row's dropout follows from
/// `seed` and its place in the stream.
pub(crate) fn batches(rows: &Rows, size: usize, tasks: &[Task], seed: u64) -> Vec<Batch> {
    let mut positions = rows.position..;
    let mut batches = Vec::new();
    for chunk in rows.rows.chunks(size) {
        let mut batch = Batch::new(tasks);
        for (row, position) in chunk.iter().zip(&mut positions) {
            let masked = row.targets.iter().map(|target| (target.position, target.label));
            let example = Example {
                ids: &row.ids,
                type_ids: &row.segments,
                sequences: &row.sequences,
                token_labels: &Vec::from_iter(masked),
                sequence_label: row.sequence_label(rows.layout),
            };
            batch.push_with_dropout(&example, Random::new(&[seed, DROPOUT_STREAM, position]));
        }
        batches.push(batch);
    }
    batches
}

impl HeldOut for Dataset {
    fn tasks(&self) -> Vec<Task> {
        tasks_of(self.layout())
    }

    fn rows(&self) -> u64 {
        Dataset::rows(self)
    }

    fn batches(&self, tasks: Vec<Task>, size: usize, ranks: &Ranks) -> Result<Stream<Batch>> {
        let mut settings = Settings::new(size);
        settings.rank = ranks.rank;
        settings.world_size = ranks.count;
        let batch = move |rows: Rows| batches(&rows, size, &tasks, 0).pop().unwrap_or_default();
        pass(self, settings, 1, batch)
    }

    fn require_unchanged(&self) -> Result<()> {
        Dataset::require_unchanged(self)
    }
}

/// The datasets, as an evaluation takes them.
pub(crate) fn held_out(datasets: &[Dataset]) -> Vec<&dyn HeldOut> {
    datasets.iter().map(|dataset| dataset as &dyn HeldOut).collect()
}

/// Every row once, in order and with its stored mask, `size` at a time through `map`.
pub(crate) fn one_pass<T: Send + 'static>(
    dataset: &Dataset,
    size: usize,
    workers: usize,
    map: impl Fn(Rows) -> T + Send + Sync + 'static,
) -> Result<Stream<T>> {
    pass(dataset, Settings::new(size), workers, map)
}

fn pass<T: Send + 'static>(
    dataset: &Dataset,
    mut settings: Settings,
    workers: usize,
    map: impl Fn(Rows) -> T + Send + Sync + 'static,
) -> Result<Stream<T>> {
    settings.shuffle = false;
    settings.last_batch = LastBatch::Short;
    settings.num_workers = workers;
    let loader = Loader::new(vec![dataset.clone()], settings)?.with_checked_reads();
    Ok(Box::new(loader.map_rows(map).take(loader.epoch_steps() as usize)))
}
