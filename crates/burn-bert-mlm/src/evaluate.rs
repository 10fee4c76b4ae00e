//! Evaluation on the stored masks, weighted by target, in running sums.

use std::fmt;
use std::path::PathBuf;

use bert_model::Model;
use clap::Args;
use hdf5_loader::{Dataset, Rows};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use shard_format::Row;
use toolkit::console::count;
use toolkit::{Error, Outcome, Progress, Result, parse};

use crate::data;
use crate::ranks::Ranks;
use crate::tally::{Subject, Tally, Task, TaskResult};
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

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Evaluation {
    /// The mean loss of a masked target. With pairs alone, `validation_loss`.
    pub(crate) eval_loss: f64,
    /// `e` to the power of that loss. Null with pairs alone.
    pub(crate) perplexity: Option<f64>,
    /// The share of targets whose label is the likeliest token. With pairs alone, that of the
    /// relevance pairs that are judged right.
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
    fn new(tally: &Tally) -> Self {
        let (masked, overall) = (tally.total(Task::Mlm), tally.overall_loss().unwrap_or(0.0));
        let judged = if masked.count > 0.0 { masked } else { tally.total(Task::Relevance) };
        Self {
            eval_loss: masked.mean(masked.loss).unwrap_or(overall),
            perplexity: masked.mean(masked.loss).map(|loss| loss.exp().min(f64::MAX)),
            eval_accuracy: judged.mean(judged.correct),
            unigram_loss: masked.mean(masked.unigram_loss),
            eval_targets: masked.count as u64,
            validation_loss: overall,
            tasks: tally.results(true),
        }
    }

    /// A line for the whole, and one for each folder and task unless it says the same.
    pub(crate) fn lines(&self) -> Vec<String> {
        let mut whole = format!("held-out loss {:.3}", self.eval_loss);
        if let (Some(unigram), Some(perplexity), Some(accuracy)) =
            (self.unigram_loss, self.perplexity, self.eval_accuracy)
        {
            let accuracy = 100.0 * accuracy;
            whole += &format!(
                " (unigram {unigram:.3}), perplexity {perplexity:.2}, accuracy {accuracy:.1}%"
            );
            if self.tasks.len() == 1 {
                return vec![whole];
            }
        }
        [whole].into_iter().chain(self.tasks.iter().map(|task| format!("  {task}"))).collect()
    }
}

impl fmt::Display for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.lines().join("\n"))
    }
}

pub(crate) fn run(
    flags: &Flags,
    Loaded { repository, mut model, tokenizer }: Loaded,
    ranks: &Ranks,
) -> Result<Outcome> {
    // A recipe may have named it.
    toolkit::console::note(format_args!("model: {}", repository.name().display()));
    let datasets = data::open(&flags.eval_data, &tokenizer)?;
    data::require_fit(&flags.eval_data, &datasets, &model.config)?;
    data::load_heads(&mut model, repository.name(), &flags.eval_data, &datasets)?;
    let identities = Vec::from_iter(datasets.iter().map(Dataset::identity));
    ranks
        .require_same(&(identities, flags.per_device_eval_batch_size), "their data or settings")?;
    let unigram = ranks.lead(|| {
        require_targets(&datasets)?;
        Unigram::saved_with(&repository, &tokenizer)?
            .map_or_else(|| Unigram::count(&datasets, &tokenizer), Ok)
    })?;
    let (size, unigram) = (flags.per_device_eval_batch_size, unigram.log_probabilities());
    let evaluation = evaluate(&model, &datasets, size, &unigram, ranks, || false)?;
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
        let is_masked = data::is_masked(dataset);
        let labels = move |row: &Row| if is_masked { row.targets.len() } else { row.units.len() };
        let count = move |rows: Rows| rows.rows.iter().map(labels).sum::<usize>();
        targets += data::one_pass(dataset, 512, rayon::current_num_threads(), count)?
            .sum::<Result<usize>>()?;
    }
    match targets == 0 && !datasets.is_empty() {
        true => Err(Error::new("the evaluation data has no target")
            .help("check it with `hdf5-loader inspect`")),
        false => Ok(()),
    }
}

/// The ranks share the rows, and all get the result. `None` if `should_stop` said so on any of
/// them before the end.
pub(crate) fn evaluate(
    model: &Model,
    datasets: &[Dataset],
    batch_size: usize,
    unigram: &[f32],
    ranks: &Ranks,
    should_stop: impl Fn() -> bool,
) -> Result<Option<Evaluation>> {
    let at_once = (batch_size * ranks.count) as u64;
    let total = datasets.iter().map(|dataset| dataset.rows().div_ceil(at_once)).sum();
    let (mut progress, mut done) = (Progress::new("evaluating", 0, total), 0);
    let mut tally = Tally::new(data::all_subjects(datasets));
    for (source, dataset) in datasets.iter().enumerate() {
        let head = data::head_of(dataset.layout()).filter(|head| model.heads().contains(head));
        let cut = move |rows: Rows| data::batches(rows, batch_size, head, 0);
        for batches in data::share_of_pass(dataset, batch_size, ranks, cut)? {
            if ranks.any(should_stop()) {
                return Ok(None);
            }
            for batch in batches? {
                let scores = model.scores(&batch);
                if let Some(head) = head {
                    tally.of(Subject::new(Some(source), head)).add_units(&scores.units, &batch);
                }
                if !scores.targets.is_empty() {
                    let sums = tally.of(Subject::new(Some(source), Task::Mlm));
                    sums.unigram_loss += unigram::loss(unigram, batch.labels());
                    for score in scores.targets {
                        sums.count += 1.0;
                        sums.loss += f64::from(score.loss);
                        sums.correct += f64::from(score.is_top);
                    }
                }
            }
            done += 1;
            progress.update(done, || format!("batch {} of {}", count(done), count(total)));
        }
    }
    datasets.iter().try_for_each(Dataset::require_unchanged)?;
    tally.sum_over(ranks);
    let evaluation = Evaluation::new(&tally);
    require_finite([evaluation.validation_loss as f32]).map_err(|error| ranks.together(error))?;
    ranks.require_same(&evaluation, "their evaluations")?;
    Ok(Some(evaluation))
}
