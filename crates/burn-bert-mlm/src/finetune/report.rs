//! What a job found: the mean over the seeds at the best rate, and the exported model's figures.

use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use toolkit::console::{self, count};
use toolkit::{Error, Result};

use super::data::Data;
use super::journal::{Best, Journal, Run};
use super::metrics::{Metric, Scores, deviation, mean};
use super::problem::{Counts, baseline};
use crate::remedies;
use crate::table::{points, table};

#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct Report {
    /// What `score`, `mean` and `baseline` measure.
    pub(crate) metric: Metric,
    /// On the validation file.
    #[serde(flatten)]
    pub(crate) validation: Summary,
    /// The rate with the best mean on the validation file.
    learning_rate: f64,
    /// On the test file, if there is one.
    test: Option<Summary>,
    runs: Vec<Run>,
    /// The run with the best score on the validation file, with all its figures.
    exported: Best,
    counts: Counts,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
pub(crate) struct Summary {
    /// The exported model's.
    score: f64,
    /// Over the seeds at `learning_rate`.
    pub(crate) mean: f64,
    /// Their sample standard deviation, or 0 with one seed.
    pub(crate) deviation: f64,
    /// The score of always answering with the training file's commonest label, or its mean.
    pub(crate) baseline: f64,
}

fn scores_at(rate: f64, runs: &[Run], score: fn(&Run) -> Option<f64>) -> Vec<f64> {
    runs.iter().filter(|run| run.trial.learning_rate == rate).filter_map(score).collect()
}

impl Metric {
    /// A share in points, and a correlation as it is.
    pub(crate) fn show(self, score: f64) -> String {
        if self == Self::Pearson { format!("{score:.3}") } else { points(score) }
    }
}

impl Report {
    pub(super) fn new(journal: &Journal, data: &Data) -> Result<Self> {
        let runs = &journal.runs;
        let exported = journal.best.clone().ok_or_else(|| {
            Error::new("every run diverged: its loss is not finite")
                .help(remedies::after_every_run_diverged())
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
        let summary = |own: &Scores, score, file| {
            let scores = scores_at(learning_rate, runs, score);
            Summary {
                score: own.score,
                mean: mean(&scores),
                deviation: deviation(&scores),
                baseline: baseline(data, file),
            }
        };
        let test = exported.test.as_ref().zip(data.test.as_ref());
        Ok(Self {
            metric: data.metric,
            validation: summary(&exported.validation, |run| run.score, &data.validation.file),
            learning_rate,
            test: test.map(|(own, test)| summary(own, |run| run.test_score, &test.file)),
            runs: runs.clone(),
            exported,
            counts: journal.manifest.counts.clone(),
        })
    }

    /// The mean, with the deviation if there were several seeds.
    pub(crate) fn show(&self, summary: Summary) -> String {
        let mean = self.metric.show(summary.mean);
        match scores_at(self.learning_rate, &self.runs, |run| run.score).len() {
            1 => mean,
            _ => format!("{mean} ± {}", self.metric.show(summary.deviation)),
        }
    }

    fn first_and_last_rate(&self) -> [f64; 2] {
        [0, self.runs.len() - 1].map(|at| self.runs[at].trial.learning_rate)
    }

    /// `None` if only one rate was tried.
    pub(crate) fn best_rate(&self) -> Option<f64> {
        let [first, last] = self.first_and_last_rate();
        (first != last).then_some(self.learning_rate)
    }

    /// Says what a reader should not miss in the figures.
    pub(super) fn advise(&self) {
        let [first, last] = self.first_and_last_rate();
        if self.validation.mean <= self.validation.baseline {
            console::warn(
                "the model does no better than the baseline; check the labels, or train for longer",
            );
        } else if self.best_rate().is_some_and(|best| best == first || best == last) {
            let side = if self.learning_rate == first { "lower" } else { "higher" };
            console::note(format_args!("the best rate is at the edge; a {side} one may do better"));
        }
    }

    /// The conclusion comes last, where a terminal leaves it in view.
    pub(super) fn text(&self, dir: &Path) -> String {
        let Best { trial, validation, test } = &self.exported;
        let mut text = label_table(validation) + &self.run_table();
        text += &format!(
            "\n{}: the run at {:e} with seed {}\n  validation: {}\n",
            console::path(dir),
            trial.learning_rate,
            trial.seed,
            figures(validation)
        );
        if let Some(test) = test {
            text += &format!("  test: {}\n", figures(test));
        }
        let seeds = scores_at(self.learning_rate, &self.runs, |run| run.score).len();
        let guess = if self.metric == Metric::Pearson { "mean" } else { "majority" };
        for (file, summary) in [("validation", Some(self.validation)), ("test", self.test)] {
            let Some(summary) = summary else { continue };
            text += &format!(
                "{file} {}: {} over {seeds} seed(s) at {:e}; the {guess} baseline has {}\n",
                self.metric.name(),
                self.show(summary),
                self.learning_rate,
                self.metric.show(summary.baseline),
            );
        }
        text
    }

    fn run_table(&self) -> String {
        let by_rate = self.runs.chunk_by(|a, b| a.trial.learning_rate == b.trial.learning_rate);
        let by_rate = Vec::from_iter(by_rate);
        let seeds = by_rate[0].iter().map(|run| format!("seed {}", run.trial.seed));
        let mut rows = vec![Vec::from_iter(["rate".into()].into_iter().chain(seeds))];
        for runs in by_rate {
            let show = |run: &Run| run.score.map_or("diverged".into(), |own| self.metric.show(own));
            let rate = format!("{:e}", runs[0].trial.learning_rate);
            rows.push([rate].into_iter().chain(runs.iter().map(show)).collect());
        }
        table(&rows)
    }
}

fn label_table(scores: &Scores) -> String {
    if scores.labels.is_empty() {
        return String::new();
    }
    let mut rows = vec![["label", "precision", "recall", "F1", "support"].map(Into::into).into()];
    for (label, own) in &scores.labels {
        let [precision, recall, f1] = [own.precision, own.recall, own.f1].map(points);
        rows.push(vec![label.clone(), precision, recall, f1, count(own.support).to_string()]);
    }
    table(&rows) + "\n"
}

fn figures(scores: &Scores) -> String {
    let shares = [
        ("span F1", scores.f1),
        ("precision", scores.precision),
        ("recall", scores.recall),
        ("accuracy", scores.accuracy),
        ("macro F1", scores.macro_f1),
    ];
    let others = [
        ("Pearson", scores.pearson),
        ("Spearman", scores.spearman),
        ("mean squared error", scores.mean_squared_error),
    ];
    let shares =
        shares.iter().filter_map(|(name, own)| Some(format!("{name} {}", points((*own)?))));
    let others = others.iter().filter_map(|(name, own)| Some(format!("{name} {:.3}", (*own)?)));
    Vec::from_iter(shares.chain(others)).join(", ")
}
