//! The baseline: guessing by token frequency alone.

use hdf5_loader::{Dataset, Rows};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::count;
use toolkit::{Format, Progress, Repository, Result};
use wordpiece::Tokenizer;

use crate::data;

pub(crate) const FILE: &str = "token_counts.json";
const ROWS_AT_ONCE: usize = 512;

/// How often each id occurs in the training data. Special tokens count as 0.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Unigram {
    format_version: u32,
    counts: Vec<u64>,
}

impl Unigram {
    pub(crate) fn count(datasets: &[Dataset], tokenizer: &Tokenizer) -> Result<Self> {
        // Pairs count only where there is no text.
        let has_text = datasets.iter().any(data::is_masked);
        let datasets = Vec::from_iter(datasets.iter().filter(|d| data::is_masked(d) == has_text));
        let unmasked = |Rows { rows, .. }: Rows| {
            let restored = rows.iter().cloned().flat_map(|mut row| {
                row.restore();
                row.ids
            });
            (rows.len() as u64, restored.collect::<Vec<u32>>())
        };
        let (mut counts, mut done) = (vec![0; tokenizer.tokens().len()], 0);
        let mut progress =
            Progress::new("counting tokens", 0, datasets.iter().map(|d| d.rows()).sum());
        for dataset in datasets {
            for batch in
                data::one_pass(dataset, ROWS_AT_ONCE, rayon::current_num_threads(), unmasked)?
            {
                let (rows, ids) = batch?;
                ids.into_iter().for_each(|id| counts[id as usize] += 1);
                done += rows;
                progress.update(done, || format!("{} rows", count(done)));
            }
        }
        tokenizer.special_ids().iter().for_each(|&id| counts[id as usize] = 0);
        Ok(Self { format_version: Format::MODEL.version, counts })
    }

    /// The counts that were saved with a model, if they are for this tokenizer.
    pub(crate) fn saved_with(model: &Repository, tokenizer: &Tokenizer) -> Result<Option<Self>> {
        let saved = model.get(FILE)?.map(|path| Format::MODEL.read::<Self>(&path)).transpose()?;
        Ok(saved.filter(|saved| saved.counts.len() == tokenizer.tokens().len()))
    }

    pub(crate) fn tokens(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each id's log-probability, with one added to every count.
    pub(crate) fn log_probabilities(&self) -> Vec<f32> {
        let total: f64 = self.counts.iter().map(|&count| count as f64 + 1.0).sum();
        self.counts.iter().map(|&count| ((count as f64 + 1.0) / total).ln() as f32).collect()
    }
}

/// The summed loss of guessing `labels` from [`Unigram::log_probabilities`].
pub(crate) fn loss(log_probabilities: &[f32], labels: &[u32]) -> f64 {
    labels.iter().map(|&label| -f64::from(log_probabilities[label as usize])).sum()
}
