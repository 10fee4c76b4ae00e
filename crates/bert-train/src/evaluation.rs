//! Evaluation on held-out rows, in running sums over their targets.

use std::fmt;
use std::sync::Arc;

use bert_kernels::Backend;
use bert_model::{Head, Model};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::console::count;
use toolkit::{Progress, Result};

use crate::distributed::Ranks;
use crate::examples::HeldOut;
use crate::objective::{Objective, predict};
use crate::totals::{TaskResult, Totals};

/// The result, as `eval_results.json` has it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Evaluation {
    /// The mean loss of a masked target. With pairs alone, `validation_loss`.
    pub eval_loss: f64,
    /// `e` to the power of that loss. Null with pairs alone.
    pub perplexity: Option<f64>,
    /// The share of targets whose label is the likeliest token. With pairs alone, that of the
    /// first task that has an accuracy.
    pub eval_accuracy: Option<f64>,
    /// The loss, on the same targets, of guessing by token frequency alone.
    pub unigram_loss: Option<f64>,
    /// The number of masked targets.
    pub eval_targets: u64,
    /// The sum of the tasks' mean losses. The best checkpoint has the lowest.
    pub validation_loss: f64,
    /// For each folder and task.
    pub tasks: Vec<TaskResult>,
}

impl Evaluation {
    fn new(totals: &Totals, objectives: &[Arc<dyn Objective>]) -> Self {
        let primary = totals.primary(objectives);
        let overall = totals.overall_loss(objectives).unwrap_or(0.0);
        let accuracy = |objective: &Arc<dyn Objective>| {
            totals.total(&**objective).metrics(&**objective).accuracy
        };
        Self {
            eval_loss: primary.mean_loss().unwrap_or(overall),
            perplexity: primary.mean_loss().map(|loss| loss.exp().min(f64::MAX)),
            eval_accuracy: objectives.iter().find_map(accuracy),
            unigram_loss: primary.mean_baseline_loss(),
            eval_targets: primary.count as u64,
            validation_loss: overall,
            tasks: totals.results(objectives),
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

/// The rows of an evaluation batch. Ranks must agree on it, even if their devices differ.
pub fn eval_batch_size(
    given: Option<usize>,
    backend: &dyn Backend,
    sources: &[Box<dyn HeldOut + '_>],
    ranks: &Ranks,
) -> Result<usize> {
    let length = sources.iter().map(|source| source.max_length()).max().unwrap_or(1);
    let by_default = ranks.on_rank_0(|| Ok((backend.min_batch_tokens() / length).max(8)))?;
    Ok(given.unwrap_or(by_default))
}

/// The ranks share the rows, and all get the result. `None` if `should_stop` said so on any of
/// them before the end. The loss may be one that is not finite.
pub fn evaluate(
    model: &Model,
    sources: &[Box<dyn HeldOut + '_>],
    batch_size: usize,
    ranks: &Ranks,
    should_stop: impl Fn() -> bool,
) -> Result<Option<Evaluation>> {
    let at_once = (batch_size * ranks.count) as u64;
    let total = sources.iter().map(|source| source.rows().div_ceil(at_once)).sum();
    let mut progress = Progress::new("evaluating", 0, total);
    let mut done = 0;
    let mut totals = Totals::default();
    for (index, source) in sources.iter().enumerate() {
        let mut objectives = source.objectives();
        objectives.retain(|objective| model.has_head(objective.head()));
        // A rank that gets no row must still have the same sums as the others.
        for objective in &objectives {
            totals.with_metric(index, &**objective);
        }
        for pass in source.batches(objectives.clone(), batch_size, ranks)? {
            if ranks.any(should_stop()) {
                return Ok(None);
            }
            let pass = pass?;
            let by_objective = objectives.iter().zip(&pass.targets);
            for ((objective, targets), predictions) in
                by_objective.zip(predict(model, &pass, &objectives))
            {
                let sums = totals.with_metric(index, &**objective);
                sums.add_targets(&**objective, &targets.labels);
                sums.add_predictions(&**objective, &targets.labels, &predictions);
            }
            done += 1;
            progress.update(done, || format!("batch {} of {}", count(done), count(total)));
        }
    }
    for source in sources {
        source.require_unchanged()?;
    }
    totals.sum_over(ranks);
    let of_sources = Vec::from_iter(sources.iter().flat_map(|source| source.objectives()));
    let of_head =
        |head: &Head| of_sources.iter().find(|objective| objective.name() == head.name).cloned();
    let evaluation =
        Evaluation::new(&totals, &Vec::from_iter(model.heads().into_iter().filter_map(of_head)));
    ranks.require_same(&evaluation, "their evaluations")?;
    Ok(Some(evaluation))
}
