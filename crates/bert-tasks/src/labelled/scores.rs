//! Scores of predictions, as scikit-learn, seqeval and SciPy count them.

use std::collections::BTreeMap;

use bert_train::pearson;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The one figure by which runs are compared. Its best is 1.
#[derive(Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Metric {
    /// Its name in JSON.
    pub key: &'static str,
    /// Its name for people.
    #[serde(skip)]
    pub name: &'static str,
    /// Whether it is a share, which is shown in points, or a correlation.
    #[serde(skip)]
    pub is_share: bool,
}

impl Metric {
    /// The share of the texts, pairs or words that get their label.
    pub(crate) const ACCURACY: Self = Self { key: "accuracy", name: "accuracy", is_share: true };

    pub fn show(self, score: f64) -> String {
        if self.is_share { format!("{:.1}", 100.0 * score) } else { format!("{score:.3}") }
    }
}

/// One model's figures on one file. Those that its task lacks are null.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Scores {
    /// The figure that `metric` names.
    pub score: f64,
    pub accuracy: Option<f64>,
    /// The mean of the F1 in `labels`.
    pub macro_f1: Option<f64>,
    /// These three are over all spans or, with several labels for a text, over all labels.
    pub precision: Option<f64>,
    pub recall: Option<f64>,
    pub f1: Option<f64>,
    /// Both correlations are 0 if every prediction is the same.
    pub pearson: Option<f64>,
    pub spearman: Option<f64>,
    pub mean_squared_error: Option<f64>,
    /// For retrieval and reranking.
    #[serde(flatten)]
    pub ranking: Option<RankingScores>,
    /// For each label, or each type of span, that is in the file or was predicted.
    pub labels: BTreeMap<String, LabelScores>,
}

/// Means over the queries, as trec_eval counts them.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct RankingScores {
    pub ndcg_at_10: f64,
    pub mrr_at_10: f64,
    pub recall_at_1: f64,
    pub recall_at_10: f64,
    pub recall_at_100: f64,
}

/// A share of nothing is 0.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct LabelScores {
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
    /// How often the file has it.
    pub support: u64,
}

/// How often a label, or a type of span, is in a file, is predicted, and is both at once.
#[derive(Clone, Copy, Default)]
pub struct Hits {
    pub expected: u64,
    pub(crate) predicted: u64,
    pub right: u64,
}

impl Hits {
    pub(crate) fn scores(self) -> LabelScores {
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        LabelScores {
            precision: share(self.right, self.predicted),
            recall: share(self.right, self.expected),
            f1: share(2 * self.right, self.predicted + self.expected),
            support: self.expected,
        }
    }

    pub(crate) fn total<'a>(by_label: impl IntoIterator<Item = &'a Self>) -> Self {
        by_label.into_iter().fold(Self::default(), |sum, hits| Self {
            expected: sum.expected + hits.expected,
            predicted: sum.predicted + hits.predicted,
            right: sum.right + hits.right,
        })
    }
}

impl Scores {
    /// The accuracy and each label's figures, from each target's expected and predicted label.
    pub(crate) fn of_classes<'a>(targets: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut hits: BTreeMap<&str, Hits> = BTreeMap::new();
        for (expected, predicted) in targets {
            hits.entry(expected).or_default().expected += 1;
            let of_predicted = hits.entry(predicted).or_default();
            of_predicted.predicted += 1;
            of_predicted.right += u64::from(expected == predicted);
        }
        let accuracy = Hits::total(hits.values()).scores().recall;
        Self { score: accuracy, accuracy: Some(accuracy), ..Self::by_label(hits) }
    }

    /// The F1 over all `hits`, and each label's figures.
    pub(crate) fn micro_averaged(hits: BTreeMap<&str, Hits>) -> Self {
        let LabelScores { precision, recall, f1, .. } = Hits::total(hits.values()).scores();
        Self {
            score: f1,
            precision: Some(precision),
            recall: Some(recall),
            f1: Some(f1),
            ..Self::by_label(hits)
        }
    }

    fn by_label(hits: BTreeMap<&str, Hits>) -> Self {
        let labels = BTreeMap::from_iter(
            hits.into_iter().map(|(label, hits)| (label.into(), hits.scores())),
        );
        let macro_f1 = mean(&Vec::from_iter(labels.values().map(|scores| scores.f1)));
        Self { labels, macro_f1: Some(macro_f1), ..Self::default() }
    }

    /// The correlations and the error of predicted numbers.
    pub(crate) fn of_values(expected: &[f64], predicted: &[f64]) -> Self {
        let errors = expected.iter().zip(predicted).map(|(a, b)| (a - b).powi(2));
        let correlation = pearson(expected, predicted).unwrap_or(0.0);
        Self {
            score: correlation,
            pearson: Some(correlation),
            spearman: Some(pearson(&ranks(expected), &ranks(predicted)).unwrap_or(0.0)),
            mean_squared_error: Some(mean(&Vec::from_iter(errors))),
            ..Self::default()
        }
    }
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// The sample's standard deviation, or 0 for a single value.
pub fn deviation(values: &[f64]) -> f64 {
    let mean = mean(values);
    let squares: f64 = values.iter().map(|value| (value - mean) * (value - mean)).sum();
    (squares / (values.len().max(2) - 1) as f64).sqrt()
}

/// Each value's place in ascending order. Equal values share the mean of their places.
fn ranks(values: &[f64]) -> Vec<f64> {
    let mut order = Vec::from_iter(0..values.len());
    order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
    let mut ranks = vec![0.0; values.len()];
    let mut start = 0;
    for tied in order.chunk_by(|&a, &b| values[a] == values[b]) {
        for &at in tied {
            ranks[at] = start as f64 + (tied.len() - 1) as f64 / 2.0;
        }
        start += tied.len();
    }
    ranks
}
