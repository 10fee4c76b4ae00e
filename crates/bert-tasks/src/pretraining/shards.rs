//! From folders of shards to the model's batches.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bert_infer::MicroBatch;
use bert_model::{Config, Head, Model, Tokens};
use bert_train::{HeldOut, Label, Objective, Ranks, Stream, dropout_random};
use hdf5_loader::{Dataset, LastBatch, Loader, Rows, Settings};
use shard_format::{Layout, Row, TokenCounts};
use tokenizer::Tokenizer;
use toolkit::console::count;
use toolkit::{Error, Format, Progress, Result};

use crate::mlm::MaskedLanguageModel;
use crate::mlm::unigram::Unigram;
use crate::pairs;

/// The batch size of the passes that only count tokens or targets.
const ROWS_AT_ONCE: usize = 512;

/// Opens folders, and checks that they were written with `tokenizer`.
pub fn open(dirs: &[PathBuf], tokenizer: &Arc<Tokenizer>) -> Result<Vec<Dataset>> {
    dirs.iter().map(|dir| Dataset::open(dir)?.with_loaded_tokenizer(tokenizer)).collect()
}

/// Fails if the model has no position for some token of the data.
pub fn require_fit(dirs: &[PathBuf], datasets: &[Dataset], config: &Config) -> Result<()> {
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

/// Every objective that shards can have labels for, in the order in which their weights lie and their
/// losses are added. A new one goes at the end, so that seeded runs keep their results.
pub(crate) fn all_objectives(mlm: &MaskedLanguageModel) -> Vec<Arc<dyn Objective>> {
    vec![
        Arc::new(mlm.clone()),
        Arc::new(pairs::next_sentence()),
        Arc::new(pairs::relevance()),
        Arc::new(pairs::ranking()),
    ]
}

/// The heads of all shard objectives, which every model in pretraining allocates.
pub fn all_heads() -> Vec<Head> {
    all_objectives(&MaskedLanguageModel::default())
        .iter()
        .map(|objective| objective.head().clone())
        .collect()
}

/// The objectives that rows of these layouts have labels for.
pub(crate) fn objectives_of(
    layouts: impl IntoIterator<Item = Layout>,
    mlm: &MaskedLanguageModel,
) -> Vec<Arc<dyn Objective>> {
    let names = Vec::from_iter(layouts.into_iter().flat_map(|layout| layout.task_names()));
    all_objectives(mlm).into_iter().filter(|objective| names.contains(&objective.name())).collect()
}

/// Whether the dataset's rows have masked tokens.
pub(crate) fn is_masked(dataset: &Dataset) -> bool {
    dataset.layout().task_names().contains(&Head::LANGUAGE_MODEL.name)
}

/// Brings the heads into use that evaluation needs. A folder with several tasks is evaluated on
/// those whose heads the model has.
pub fn load_heads(
    model: &mut Model,
    origin: &Path,
    dirs: &[PathBuf],
    datasets: &[Dataset],
) -> Result<()> {
    for (dir, dataset) in dirs.iter().zip(datasets) {
        let objectives = objectives_of([dataset.layout()], &MaskedLanguageModel::default());
        for objective in &objectives {
            model.load_head(objective.head(), origin)?;
        }
        if !objectives.iter().any(|objective| model.has_head(objective.head())) {
            let task = objectives[0].name();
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
pub fn require_targets(datasets: &[Dataset]) -> Result<()> {
    let mut targets = 0;
    for dataset in datasets {
        let is_masked = is_masked(dataset);
        let labels =
            move |row: &Row| if is_masked { row.targets.len() } else { row.sequences.len() };
        let count = move |rows: Rows| rows.rows.iter().map(labels).sum::<usize>();
        targets += one_pass(dataset, ROWS_AT_ONCE, rayon::current_num_threads(), count)?
            .sum::<Result<usize>>()?;
    }
    if targets == 0 && !datasets.is_empty() {
        return Err(Error::new("the evaluation data has no target")
            .help("check it with `hdf5-loader inspect`"));
    }
    Ok(())
}

/// How often each token occurs. Pairs count only where there is no text.
pub fn count_tokens(datasets: &[Dataset], tokenizer: &Tokenizer) -> Result<Unigram> {
    let has_text = datasets.iter().any(is_masked);
    let mut counts = vec![0; tokenizer.tokens().len()];
    for dataset in datasets.iter().filter(|dataset| is_masked(dataset) == has_text) {
        match dataset.token_counts()? {
            Some(stored) => {
                counts.iter_mut().zip(stored.counts).for_each(|(sum, count)| *sum += count)
            }
            None => count_rows(dataset, &mut counts)?,
        }
    }
    Ok(Unigram(TokenCounts::new(Format::MODEL, counts, tokenizer)))
}

/// Reads every row, for shards whose writer stored no counts.
fn count_rows(dataset: &Dataset, counts: &mut [u64]) -> Result<()> {
    let unmasked = |Rows { rows, .. }: Rows| {
        let restored = rows.iter().cloned().flat_map(|mut row| {
            row.restore();
            row.ids
        });
        (rows.len() as u64, restored.collect::<Vec<u32>>())
    };
    let mut progress = Progress::new("counting tokens", 0, dataset.rows());
    let mut done = 0;
    for batch in one_pass(dataset, ROWS_AT_ONCE, rayon::current_num_threads(), unmasked)? {
        let (rows, ids) = batch?;
        ids.into_iter().for_each(|id| counts[id as usize] += 1);
        done += rows;
        progress.update(done, || format!("{} rows", count(done)));
    }
    Ok(())
}

/// Cuts rows into micro-batches of `size`, with the targets of `objectives`. A row's dropout follows from
/// `seed` and its place in the stream.
pub fn micro_batches(
    rows: &Rows,
    size: usize,
    objectives: &[Arc<dyn Objective>],
    seed: u64,
) -> Vec<MicroBatch<Label>> {
    let mut positions = rows.position..;
    let mut passes = Vec::new();
    for chunk in rows.rows.chunks(size) {
        let mut pass = MicroBatch::new(objectives.len());
        for (row, position) in chunk.iter().zip(&mut positions) {
            let tokens =
                Tokens { ids: &row.ids, type_ids: &row.segments, sequences: &row.sequences };
            let start = pass.batch.push_with_dropout(&tokens, dropout_random(seed, position));
            for (objective, targets) in objectives.iter().zip(&mut pass.targets) {
                if objective.head().is_language_model() {
                    for target in &row.targets {
                        targets.push(start + target.position as u32, Label::Class(target.label));
                    }
                } else if let Some(label) =
                    row.sequence_label(rows.layout).filter(|_| !row.ids.is_empty())
                {
                    // A row's label is that of its last sequence.
                    let first = row.sequences.last().map_or(0, |length| row.ids.len() - length);
                    targets.push(start + first as u32, Label::value(label));
                }
            }
        }
        passes.push(pass);
    }
    passes
}

/// The datasets, as an evaluation takes them.
pub fn held_out<'a>(
    datasets: &'a [Dataset],
    mlm: &'a MaskedLanguageModel,
) -> Vec<Box<dyn HeldOut + 'a>> {
    datasets.iter().map(|dataset| Box::new(HeldOutShards { dataset, mlm }) as _).collect()
}

struct HeldOutShards<'a> {
    dataset: &'a Dataset,
    mlm: &'a MaskedLanguageModel,
}

impl HeldOut for HeldOutShards<'_> {
    fn objectives(&self) -> Vec<Arc<dyn Objective>> {
        objectives_of([self.dataset.layout()], self.mlm)
    }

    fn rows(&self) -> u64 {
        self.dataset.rows()
    }

    fn max_length(&self) -> usize {
        self.dataset.max_seq_length()
    }

    fn batches(
        &self,
        objectives: Vec<Arc<dyn Objective>>,
        size: usize,
        ranks: &Ranks,
    ) -> Result<Stream<MicroBatch<Label>>> {
        let mut settings = Settings::new(size);
        settings.rank = ranks.rank;
        settings.world_size = ranks.count;
        pass(self.dataset, settings, 1, move |rows: Rows| {
            let only = micro_batches(&rows, size, &objectives, 0).pop();
            only.unwrap_or_else(|| MicroBatch::new(objectives.len()))
        })
    }

    fn require_unchanged(&self) -> Result<()> {
        self.dataset.require_unchanged()
    }
}

/// Every row once, in order and with its stored mask, `size` at a time through `map`.
pub fn one_pass<T: Send + 'static>(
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
