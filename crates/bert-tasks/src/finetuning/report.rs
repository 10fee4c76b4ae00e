//! What a job found: the mean over the seeds at the best rate, and the exported model's figures.

use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console;
use toolkit::{Error, Result};

use super::encoded::Counts;
use super::journal::{Best, Journal, Run};
use super::task::TaskData;
use crate::labelled::scores::{Metric, Scores, deviation, mean};

/// What to try where an encoder does not beat the linear baseline.
pub const IF_LINEAR_WINS: &str = "Try a larger model that knows the language, more pretraining on \
    such text, or more epochs; or use a linear model, such as scikit-learn's LinearSVC on TF-IDF";

#[derive(Clone, Serialize, JsonSchema)]
pub struct Report {
    /// What `score`, `mean` and the baselines measure: `accuracy`, `f1` of spans, `micro_f1`, `pearson`,
    /// `spearman` or `ndcg_at_10`.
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
    pub(crate) score: f64,
    /// Over the seeds at `learning_rate`.
    pub mean: f64,
    /// Their sample standard deviation, or 0 with one seed.
    pub deviation: f64,
    #[serde(flatten)]
    pub baselines: Baselines,
}

/// What a model is judged against. Beside guessing, a task on labels has the linear model, and embedding and
/// reranking have the others.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Baselines {
    /// The score of always answering with the training file's commonest label, or its mean. For
    /// embedding and reranking, the mean score of a random order.
    pub baseline: f64,
    /// The score of a linear model on n-grams or, for tags, on a window of words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub linear_baseline: Option<f64>,
    /// The score of the starting model, unless that is a reranker whose head is new.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<f64>,
    /// The score of searching by words, unless the task has scored pairs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bm25: Option<f64>,
}

impl Baselines {
    /// Those that the task has, each with its name in a sentence. A random order is left out, since it is
    /// no rival for a search.
    pub fn named(self, metric: Metric) -> Vec<(&'static str, f64)> {
        let guessing = if metric.is_share { "the majority baseline" } else { "the mean baseline" };
        let all = [
            ("the linear baseline", self.linear_baseline),
            (guessing, self.linear_baseline.map(|_| self.baseline)),
            ("the starting model", self.before),
            ("BM25", self.bm25),
        ];
        all.into_iter().filter_map(|(name, score)| Some((name, score?))).collect()
    }
}

fn scores_at(rate: f64, runs: &[Run], score: fn(&Run) -> Option<f64>) -> Vec<f64> {
    runs.iter().filter(|run| run.trial.learning_rate == rate).filter_map(score).collect()
}

impl Report {
    pub fn new(journal: &Journal, data: &dyn TaskData, if_all_diverge: &str) -> Result<Self> {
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
        let summary = |exported: &Scores, score, baselines| {
            let scores = scores_at(learning_rate, runs, score);
            Summary {
                score: exported.score,
                mean: mean(&scores),
                deviation: deviation(&scores),
                baselines,
            }
        };
        let ([on_validation, on_test], teacher) = data.baselines(journal);
        Ok(Self {
            metric: data.metric(),
            validation: summary(&exported.validation, |run| run.score, on_validation),
            teacher,
            learning_rate,
            test: exported
                .test
                .as_ref()
                .map(|scores| summary(scores, |run| run.test_score, on_test)),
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

    /// A baseline's score on the validation file, if the mean over the seeds is not above it.
    fn unbeaten(&self, baseline: Option<f64>) -> Option<String> {
        baseline.filter(|&score| self.validation.mean <= score).map(|score| self.metric.show(score))
    }

    pub fn loses_to_linear_baseline(&self) -> bool {
        self.unbeaten(self.validation.baselines.linear_baseline).is_some()
    }

    /// Says what a reader should not miss in the figures.
    pub fn advise(&self) {
        let [first, last] = self.first_and_last_rate();
        let (baselines, ours) = (self.validation.baselines, self.metric.show(self.validation.mean));
        // Where the starting model has a score, the comparison with it says more.
        if baselines.before.is_none() && self.unbeaten(Some(baselines.baseline)).is_some() {
            return console::warn(
                "the model does no better than guessing; check the labels, or train for longer",
            );
        }
        if let Some(linear) = self.unbeaten(baselines.linear_baseline) {
            console::warn(format_args!(
                "the model does not beat a linear model that needs no pretraining: {ours} against \
                 {linear}. {IF_LINEAR_WINS}"
            ));
        }
        if let Some(before) = self.unbeaten(baselines.before) {
            let kept = if self.exported.step == Some(0) {
                ", so the starting model is exported as it was"
            } else {
                ""
            };
            console::warn(format_args!(
                "training has not made the model better: {ours} against {before}{kept}. Try a lower \
                 --learning-rate, or more data"
            ));
        }
        if let Some(bm25) = baselines.bm25.filter(|&bm25| self.validation.score <= bm25) {
            let [ours, bm25] = [self.validation.score, bm25].map(|score| self.metric.show(score));
            console::warn(format_args!(
                "the model does not beat BM25, a search by words that needs no model: {ours} against \
                 {bm25}. Train on real queries if you have any, or use the model beside BM25"
            ));
        }
        if self.best_rate().is_some_and(|best| best == first || best == last) {
            let side = if self.learning_rate == first { "lower" } else { "higher" };
            console::note(format_args!("the best rate is at the edge; a {side} one may do better"));
        }
    }
}
