//! One entry of a run's log.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::evaluation::Evaluation;
use crate::totals::TaskResult;

/// What was measured at a step: the training loss, or an evaluation.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    pub step: u64,
    pub epoch: f64,
    pub tokens: u64,
    #[serde(flatten)]
    pub measured: Measured,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Measured {
    Training {
        /// The mean over the masked targets since the last such record, if there were any. In a
        /// run on pairs alone, the sum of the tasks' means.
        loss: Option<f64>,
        /// The loss of guessing those targets by frequency.
        unigram_loss: Option<f64>,
        /// At this step, before clipping.
        grad_norm: f64,
        /// At this step.
        learning_rate: f64,
        /// For each source and task.
        tasks: Vec<TaskResult>,
    },
    Evaluation(Evaluation),
}

impl Measured {
    /// Each figure under its name in `metrics.csv`.
    pub fn figures(&self) -> Vec<(String, f64)> {
        let (group, whole, tasks) = match self {
            Self::Training { loss, unigram_loss, grad_norm, learning_rate, tasks } => {
                let whole = vec![
                    ("loss", *loss),
                    ("unigram_loss", *unigram_loss),
                    ("grad_norm", Some(*grad_norm)),
                    ("learning_rate", Some(*learning_rate)),
                ];
                ("train", whole, tasks)
            }
            Self::Evaluation(evaluation) => {
                let whole = vec![
                    ("eval_loss", Some(evaluation.eval_loss)),
                    ("unigram_loss", evaluation.unigram_loss),
                    ("perplexity", evaluation.perplexity),
                    ("eval_accuracy", evaluation.eval_accuracy),
                    ("validation_loss", Some(evaluation.validation_loss)),
                ];
                ("eval", whole, &evaluation.tasks)
            }
        };
        let parts = tasks.iter().flat_map(|task| {
            let figures = [("loss", task.loss)].into_iter().chain(task.metrics.figures());
            figures.map(|(figure, value)| (task.key.column(group, figure), Some(value)))
        });
        let all = whole.into_iter().map(|(name, value)| (name.into(), value)).chain(parts);
        all.filter_map(|(name, value)| Some((name, value?))).collect()
    }
}
