//! Evaluation on the stored masks, weighted by target, in running sums.

use std::fmt;
use std::path::PathBuf;

use bert_model::Model;
use clap::Args;
use hdf5_loader::{Dataset, Rows};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::count;
use toolkit::{Error, Outcome, Progress, Result, parse};

use crate::data;
use crate::unigram::{self, Unigram};
use crate::using::{Loaded, Using};

#[derive(Args)]
pub(crate) struct Flags {
    /// Folders of shards
    #[arg(long, value_name = "DIR", num_args = 1.., required = true)]
    eval_data: Vec<PathBuf>,

    /// Rows in a batch
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = parse::within(1_usize, 1 << 16))]
    per_device_eval_batch_size: usize,

    #[command(flatten)]
    pub(crate) using: Using,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Evaluation {
    /// The mean loss of a target.
    pub(crate) eval_loss: f64,
    /// `e` to the power of the loss.
    pub(crate) perplexity: f64,
    /// The share of targets whose label is the likeliest token.
    pub(crate) eval_accuracy: f64,
    /// The loss, on the same targets, of guessing by token frequency alone.
    pub(crate) unigram_loss: f64,
    /// The number of targets.
    pub(crate) eval_targets: u64,
}

impl fmt::Display for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { eval_loss, perplexity, eval_accuracy, unigram_loss, .. } = self;
        let accuracy = 100.0 * eval_accuracy;
        write!(
            f,
            "held-out loss {eval_loss:.3} (unigram {unigram_loss:.3}), perplexity {perplexity:.2}, accuracy {accuracy:.1}%"
        )
    }
}

pub(crate) fn run(
    flags: &Flags,
    Loaded { repository, model, tokenizer }: &Loaded,
) -> Result<Outcome> {
    let datasets = data::open(&flags.eval_data, tokenizer)?;
    data::require_fit(&flags.eval_data, &datasets, &model.config)?;
    require_targets(&datasets)?;
    let unigram = Unigram::saved_with(repository, tokenizer)?
        .map_or_else(|| Unigram::count(&datasets, tokenizer), Ok)?;
    let size = flags.per_device_eval_batch_size;
    let evaluation = evaluate(model, &datasets, size, &unigram.log_probabilities(), || false)?;
    let evaluation = evaluation.expect("nothing stops it");
    Ok(Outcome::new(&evaluation, evaluation.to_string()))
}

/// Fails if a model's outputs show that it has diverged.
pub(crate) fn require_finite(outputs: impl IntoIterator<Item = f32>) -> Result<()> {
    match outputs.into_iter().all(f32::is_finite) {
        true => Ok(()),
        false => Err(Error::new("the model's output is not finite: its training has diverged")
            .help("use an earlier checkpoint, or train with a lower --learning-rate")),
    }
}

/// Reads the data once, so that a fault in it shows now and not after a long run.
pub(crate) fn require_targets(datasets: &[Dataset]) -> Result<()> {
    let mut targets = 0;
    for dataset in datasets {
        let count = |rows: Rows| rows.rows.iter().map(|row| row.targets.len()).sum::<usize>();
        targets += data::one_pass(dataset, 512, rayon::current_num_threads(), count)?
            .sum::<Result<usize>>()?;
    }
    match targets == 0 && !datasets.is_empty() {
        true => Err(Error::new("the evaluation data has no target")
            .help("check it with `hdf5-loader inspect`")),
        false => Ok(()),
    }
}

/// `None` if `should_stop` said so before the end.
pub(crate) fn evaluate(
    model: &Model,
    datasets: &[Dataset],
    batch_size: usize,
    unigram: &[f32],
    should_stop: impl Fn() -> bool,
) -> Result<Option<Evaluation>> {
    let total = datasets.iter().map(|dataset| dataset.rows().div_ceil(batch_size as u64)).sum();
    let mut progress = Progress::new("evaluating", 0, total);
    let (mut loss, mut unigram_loss, mut correct, mut targets, mut done) = (0.0, 0.0, 0, 0, 0);
    for dataset in datasets {
        for batches in
            data::one_pass(dataset, batch_size, 1, move |rows| data::batches(rows, batch_size, 0))?
        {
            if should_stop() {
                return Ok(None);
            }
            for batch in batches? {
                unigram_loss += unigram::loss(unigram, batch.labels());
                for score in model.scores(&batch) {
                    loss += f64::from(score.loss);
                    correct += u64::from(score.is_top);
                    targets += 1;
                }
            }
            done += 1;
            progress.update(done, || format!("batch {} of {}", count(done), count(total)));
        }
    }
    require_finite([loss as f32])?;
    let mean = |sum: f64| sum / targets as f64;
    Ok(Some(Evaluation {
        eval_loss: mean(loss),
        perplexity: mean(loss).exp().min(f64::MAX),
        eval_accuracy: mean(correct as f64),
        unigram_loss: mean(unigram_loss),
        eval_targets: targets,
    }))
}
