//! What a job found: the mean over the seeds at the best rate, and the exported model's figures.

use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console;
use toolkit::{Error, Result};

use super::data::Data;
use super::encoded::Counts;
use super::journal::{Best, Journal, Run};
use crate::labelled::scores::{Metric, Scores, deviation, mean};

/// What to try where an encoder does not beat the linear baseline.
pub const IF_LINEAR_WINS: &str = "Try a larger model that knows the language, more pretraining on \
    such text, or more epochs; or use a linear model, such as scikit-learn's LinearSVC on TF-IDF";

#[derive(Clone, Serialize, JsonSchema)]
pub struct Report {
    /// What `score`, `mean` and the baselines measure: `accuracy`, `f1` of spans, `micro_f1` or `pearson`.
    pub metric: Metric,
    /// On the validation file.
    #[serde(flatten)]
    pub validation: Summary,
    /// The teacher's score on the validation file, if there are both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub teacher: Option<f64>,
    /// The rate with the best mean on the validation file.
    pub learning_rate: f64,
    /// On the test file, if there is one.
    pub test: Option<Summary>,
    pub runs: Vec<Run>,
    /// The run with the best score on the validation file, with all its figures.
    pub exported: Best,
    counts: Counts,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct Summary {
    /// The exported model's.
    pub(super) score: f64,
    /// Over the seeds at `learning_rate`.
    pub mean: f64,
    /// Their sample standard deviation, or 0 with one seed.
    pub deviation: f64,
    /// The score of always answering with the training file's commonest label, or its mean.
    pub baseline: f64,
    /// The score of a linear model on n-grams or, for tags, on a window of words.
    pub linear_baseline: f64,
}

fn scores_at(rate: f64, runs: &[Run], score: fn(&Run) -> Option<f64>) -> Vec<f64> {
    runs.iter().filter(|run| run.trial.learning_rate == rate).filter_map(score).collect()
}

impl Report {
    pub fn new(journal: &Journal, data: &Data, if_all_diverge: &str) -> Result<Self> {
        let runs = &journal.runs;
        let exported = journal.best.clone().ok_or_else(|| {
            Error::new("every run diverged: its loss is not finite").help(if_all_diverge)
        })?;
        // A rate at which a run diverged goes behind those at which none did.
        let merit = |rate: f64| {
            let scores = scores_at(rate, runs, |run| run.score);
            (scores.len(), mean(&scores))
        };
        let rates = journal.manifest.settings.learning_rate.iter().copied();
        let best_rate =
            rates.reduce(|best, rate| if merit(rate) > merit(best) { rate } else { best });
        let learning_rate = best_rate.expect("there is a rate");
        let summary = |exported: &Scores, score, file, linear_baseline| {
            let scores = scores_at(learning_rate, runs, score);
            Summary {
                score: exported.score,
                mean: mean(&scores),
                deviation: deviation(&scores),
                baseline: data.task.baseline(&data.train, file),
                linear_baseline,
            }
        };
        let linear = data.linear_baseline();
        let test = exported.test.as_ref().zip(data.test.as_ref()).zip(linear.test);
        Ok(Self {
            metric: data.task.metric(),
            validation: summary(
                &exported.validation,
                |run| run.score,
                &data.validation.file,
                linear.validation,
            ),
            teacher: data.taught.as_ref().and_then(|taught| taught.score),
            learning_rate,
            test: test.map(|((scores, test), linear)| {
                summary(scores, |run| run.test_score, &test.file, linear)
            }),
            runs: runs.clone(),
            exported,
            counts: journal.manifest.counts.clone(),
        })
    }

    /// How many runs the mean is over.
    pub fn seeds(&self) -> usize {
        scores_at(self.learning_rate, &self.runs, |run| run.score).len()
    }

    /// The mean, with the deviation if there were several seeds.
    pub fn show(&self, summary: Summary) -> String {
        let mean = self.metric.show(summary.mean);
        match self.seeds() {
            1 => mean,
            _ => format!("{mean} ± {}", self.metric.show(summary.deviation)),
        }
    }

    fn first_and_last_rate(&self) -> [f64; 2] {
        [0, self.runs.len() - 1].map(|at| self.runs[at].trial.learning_rate)
    }

    /// `None` if only one rate was tried.
    pub fn best_rate(&self) -> Option<f64> {
        let [first, last] = self.first_and_last_rate();
        (first != last).then_some(self.learning_rate)
    }

    /// Whether the mean over the seeds is above the linear model's score.
    pub fn beats_linear_baseline(&self) -> bool {
        self.validation.mean > self.validation.linear_baseline
    }

    /// Says what a reader should not miss in the figures.
    pub fn advise(&self) {
        let [first, last] = self.first_and_last_rate();
        if self.validation.mean <= self.validation.baseline {
            return console::warn(
                "the model does no better than guessing; check the labels, or train for longer",
            );
        }
        if !self.beats_linear_baseline() {
            let [ours, linear] = [self.validation.mean, self.validation.linear_baseline]
                .map(|score| self.metric.show(score));
            console::warn(format_args!(
                "the model does not beat a linear model that needs no pretraining: {ours} against \
                 {linear}. {IF_LINEAR_WINS}"
            ));
        }
        if self.best_rate().is_some_and(|best| best == first || best == last) {
            let side = if self.learning_rate == first { "lower" } else { "higher" };
            console::note(format_args!("the best rate is at the edge; a {side} one may do better"));
        }
    }
}
