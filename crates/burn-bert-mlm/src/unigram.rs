//! The baseline: guessing by token frequency alone.

use hdf5_loader::{Dataset, Rows};
use serde::{Deserialize, Serialize};
use shard_format::TokenCounts;
use toolkit::console::count;
use toolkit::{Format, Progress, Repository, Result};
use wordpiece::Tokenizer;

use crate::shards;

const ROWS_AT_ONCE: usize = 512;

/// How often each id occurs in the training data.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Unigram(pub(crate) TokenCounts);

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
    for batch in shards::one_pass(dataset, ROWS_AT_ONCE, rayon::current_num_threads(), unmasked)? {
        let (rows, ids) = batch?;
        ids.into_iter().for_each(|id| counts[id as usize] += 1);
        done += rows;
        progress.update(done, || format!("{} rows", count(done)));
    }
    Ok(())
}

impl Unigram {
    pub(crate) fn count(datasets: &[Dataset], tokenizer: &Tokenizer) -> Result<Self> {
        // Pairs count only where there is no text.
        let has_text = datasets.iter().any(shards::is_masked);
        let mut counts = vec![0; tokenizer.tokens().len()];
        for dataset in datasets.iter().filter(|dataset| shards::is_masked(dataset) == has_text) {
            match dataset.token_counts()? {
                Some(stored) => {
                    counts.iter_mut().zip(stored.counts).for_each(|(sum, own)| *sum += own)
                }
                None => count_rows(dataset, &mut counts)?,
            }
        }
        Ok(Self(TokenCounts::new(Format::MODEL, counts, tokenizer)))
    }

    /// The counts that were saved with a model, if they are for this tokenizer.
    pub(crate) fn saved_with(model: &Repository, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let saved = model
            .get(TokenCounts::FILE)?
            .map(|path| Format::MODEL.read::<Self>(&path))
            .transpose()?;
        Ok(saved.filter(|saved| saved.0.counts.len() == tokenizer.tokens().len()))
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.0.counts.iter().sum()
    }

    /// Each id's log-probability, with one added to every count.
    pub(crate) fn log_probabilities(&self) -> Vec<f32> {
        let total: f64 = self.0.counts.iter().map(|&count| count as f64 + 1.0).sum();
        self.0.counts.iter().map(|&count| ((count as f64 + 1.0) / total).ln() as f32).collect()
    }
}

/// The summed loss of guessing `labels` from [`Unigram::log_probabilities`].
pub(crate) fn loss(log_probabilities: &[f32], labels: impl Iterator<Item = u32>) -> f64 {
    labels.map(|label| -f64::from(log_probabilities[label as usize])).sum()
}
