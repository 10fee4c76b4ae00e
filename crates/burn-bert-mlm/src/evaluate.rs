//! Evaluation on the stored masks, weighted by target, in running sums.

use std::fmt;
use std::path::PathBuf;

use bert_kernels::Backend;
use bert_model::Model;
use bert_model::tasks::Task;
use clap::Args;
use hdf5_loader::Dataset;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::count;
use toolkit::{Error, Outcome, Progress, Result, parse};

use crate::compute::pass_size;
use crate::examples::HeldOut;
use crate::model_args::{Loaded, ModelArgs};
use crate::ranks::Ranks;
use crate::shards;
use crate::totals::{TaskResult, Totals};
use crate::unigram::Unigram;

#[derive(Args)]
pub(crate) struct Flags {
    /// Folders of shards
    #[arg(long, value_name = "DIR", num_args = 1.., required = true)]
    eval_data: Vec<PathBuf>,

    /// Rows in a batch [default: 8; on CUDA, enough for 8,192 tokens]
    #[arg(long, value_name = "N", value_parser = parse::within(1_usize, 1 << 16))]
    per_device_eval_batch_size: Option<usize>,

    #[command(flatten)]
    pub(crate) model: ModelArgs,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Evaluation {
    /// The mean loss of a masked target. With pairs alone, `validation_loss`.
    pub(crate) eval_loss: f64,
    /// `e` to the power of that loss. Null with pairs alone.
    pub(crate) perplexity: Option<f64>,
    /// The share of targets whose label is the likeliest token. With pairs alone, that of the
    /// first task that has an accuracy.
    pub(crate) eval_accuracy: Option<f64>,
    /// The loss, on the same targets, of guessing by token frequency alone.
    pub(crate) unigram_loss: Option<f64>,
    /// The number of masked targets.
    pub(crate) eval_targets: u64,
    /// The sum of the tasks' mean losses. The best checkpoint has the lowest.
    pub(crate) validation_loss: f64,
    /// For each folder and task.
    pub(crate) tasks: Vec<TaskResult>,
}

impl Evaluation {
    fn new(totals: &Totals, tasks: &[Task]) -> Self {
        let masked = totals.masked();
        let overall = totals.overall_loss(tasks).unwrap_or(0.0);
        Self {
            eval_loss: masked.mean_loss().unwrap_or(overall),
            perplexity: masked.mean_loss().map(|loss| loss.exp().min(f64::MAX)),
            eval_accuracy: tasks.iter().find_map(|task| totals.total(task).metrics(task).accuracy),
            unigram_loss: masked.mean(masked.unigram_loss),
            eval_targets: masked.count as u64,
            validation_loss: overall,
            tasks: totals.results(tasks),
        }
    }

    /// The lines without the perplexity, so that a step's number fits before them in 80 columns.
    pub(crate) fn brief_lines(&self) -> Vec<String> {
        self.lines(false)
    }

    /// A line for the whole, and one for each folder and task unless it says the same.
    fn lines(&self, with_perplexity: bool) -> Vec<String> {
        let mut whole = format!("held-out loss {:.3}", self.eval_loss);
        if let (Some(unigram), Some(perplexity), Some(accuracy)) =
            (self.unigram_loss, self.perplexity, self.eval_accuracy)
        {
            whole += &format!(" (unigram {unigram:.3})");
            if with_perplexity {
                whole += &format!(", perplexity {perplexity:.2}");
            }
            whole += &format!(", accuracy {:.1}%", 100.0 * accuracy);
            if self.tasks.len() == 1 {
                return vec![whole];
            }
        }
        [whole].into_iter().chain(self.tasks.iter().map(|task| format!("  {task}"))).collect()
    }
}

impl fmt::Display for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.lines(true).join("\n"))
    }
}

pub(crate) fn run(
    flags: &Flags,
    Loaded { repository, mut model, tokenizer }: Loaded,
    ranks: &Ranks,
) -> Result<Outcome> {
    // A recipe may have named it.
    toolkit::console::note(format_args!("model: {}", repository.name().display()));
    let datasets = shards::open(&flags.eval_data, &tokenizer)?;
    shards::require_fit(&flags.eval_data, &datasets, &model.config)?;
    shards::load_heads(&mut model, repository.name(), &flags.eval_data, &datasets)?;
    let identities = Vec::from_iter(datasets.iter().map(Dataset::identity));
    let size = batch_size(flags.per_device_eval_batch_size, model.backend(), &datasets, ranks)?;
    ranks.require_same(&(identities, size), "their data or settings")?;
    let unigram = ranks.on_rank_0(|| {
        shards::require_targets(&datasets)?;
        Unigram::saved_with(&repository, &tokenizer)?
            .map_or_else(|| Unigram::count(&datasets, &tokenizer), Ok)
    })?;
    let held_out = shards::held_out(&datasets);
    let evaluation =
        evaluate(&model, &held_out, size, &unigram.log_probabilities(), ranks, || false)?;
    let evaluation = evaluation.expect("nothing stops it");
    require_finite([evaluation.validation_loss as f32]).map_err(|error| ranks.together(error))?;
    let caveat = "a loss per token does not compare between vocabularies; `compare --text` gives \
                  bits per byte, which do";
    let caveat = if evaluation.perplexity.is_some() { caveat } else { "" };
    Ok(Outcome::new(&evaluation, format!("{evaluation}\n{caveat}")))
}

/// The rows of an evaluation batch. Ranks must agree on it, even if their devices differ.
pub(crate) fn batch_size(
    given: Option<usize>,
    backend: &dyn Backend,
    datasets: &[Dataset],
    ranks: &Ranks,
) -> Result<usize> {
    let length = datasets.iter().map(Dataset::max_seq_length).max().unwrap_or(1);
    let by_default = ranks.on_rank_0(|| Ok((backend.min_batch_tokens() / length).max(8)))?;
    Ok(given.unwrap_or(by_default))
}

/// For the commands that batch sequences by their tokens.
pub(crate) fn tokens_per_batch(model: &Model) -> usize {
    model.backend().min_batch_tokens().max(2048)
}

/// Fails if a model's outputs show that it has diverged.
pub(crate) fn require_finite(outputs: impl IntoIterator<Item = f32>) -> Result<()> {
    if outputs.into_iter().all(f32::is_finite) { Ok(()) } else { Err(not_finite()) }
}

pub(crate) fn not_finite() -> Error {
    Error::new("the model's output is not finite: its training has diverged")
        .help("use an earlier checkpoint, or train with a lower --learning-rate. On a GPU in fp16, first try --precision f32")
}

/// The ranks share the rows, and all get the result. `None` if `should_stop` said so on any of
/// them before the end. The loss may be one that is not finite.
pub(crate) fn evaluate(
    model: &Model,
    sources: &[&dyn HeldOut],
    batch_size: usize,
    log_frequencies: &[f32],
    ranks: &Ranks,
    should_stop: impl Fn() -> bool,
) -> Result<Option<Evaluation>> {
    let at_once = (batch_size * ranks.count) as u64;
    let total = sources.iter().map(|source| source.rows().div_ceil(at_once)).sum();
    let mut progress = Progress::new("evaluating", 0, total);
    let mut done = 0;
    let mut totals = Totals::default();
    for (index, source) in sources.iter().enumerate() {
        let tasks = Vec::from_iter(source.tasks().into_iter().filter(|task| model.has_head(task)));
        // A rank that gets no row must still have the same sums as the others.
        for task in &tasks {
            totals.with_metric(index, task);
        }
        for batch in source.batches(tasks, batch_size, ranks)? {
            if ranks.any(should_stop()) {
                return Ok(None);
            }
            let batch = batch?;
            for (targets, predictions) in
                batch.targets().iter().zip(pass_size::predict(model, &batch))
            {
                let sums = totals.with_metric(index, &targets.task);
                sums.add_targets(targets, log_frequencies);
                sums.add_predictions(targets, &predictions);
            }
            done += 1;
            progress.update(done, || format!("batch {} of {}", count(done), count(total)));
        }
    }
    for source in sources {
        source.require_unchanged()?;
    }
    totals.sum_over(ranks);
    let evaluation = Evaluation::new(&totals, &model.tasks());
    ranks.require_same(&evaluation, "their evaluations")?;
    Ok(Some(evaluation))
}
