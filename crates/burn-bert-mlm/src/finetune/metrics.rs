//! Scores of predictions, as scikit-learn, seqeval and SciPy count them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::labelled::Record;
use crate::labelled::spans::spans;

/// The one figure by which runs are compared. Its best is 1.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Metric {
    /// The share of the texts, pairs or words that get their label.
    Accuracy,
    /// The F1 of whole spans, over all their types.
    F1,
    /// The correlation of the predictions and the labels.
    Pearson,
}

impl Metric {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Accuracy => "accuracy",
            Self::F1 => "span F1",
            Self::Pearson => "Pearson",
        }
    }
}

/// One model's figures on one file. Those that its task lacks are null.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub(super) struct Scores {
    /// The figure that `metric` names.
    pub(super) score: f64,
    pub(super) accuracy: Option<f64>,
    /// The mean of the F1 in `labels`.
    pub(super) macro_f1: Option<f64>,
    /// These three are of spans.
    pub(super) precision: Option<f64>,
    pub(super) recall: Option<f64>,
    pub(super) f1: Option<f64>,
    /// Both correlations are 0 if every prediction is the same.
    pub(super) pearson: Option<f64>,
    pub(super) spearman: Option<f64>,
    pub(super) mean_squared_error: Option<f64>,
    /// For each label, or each type of span, that is in the file or was predicted.
    pub(super) labels: BTreeMap<String, LabelScores>,
}

/// A share of nothing is 0.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub(super) struct LabelScores {
    pub(super) precision: f64,
    pub(super) recall: f64,
    pub(super) f1: f64,
    /// How often the file has it.
    pub(super) support: u64,
}

#[derive(Clone, Copy, Default)]
struct Hits {
    expected: u64,
    predicted: u64,
    right: u64,
}

impl Hits {
    fn scores(self) -> LabelScores {
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        LabelScores {
            precision: share(self.right, self.predicted),
            recall: share(self.right, self.expected),
            f1: share(2 * self.right, self.predicted + self.expected),
            support: self.expected,
        }
    }

    fn total(by_label: &BTreeMap<&str, Self>) -> Self {
        by_label.values().fold(Self::default(), |sum, own| Self {
            expected: sum.expected + own.expected,
            predicted: sum.predicted + own.predicted,
            right: sum.right + own.right,
        })
    }
}

fn label_hits<'a>(records: &'a [Record], predicted: &[&'a str]) -> BTreeMap<&'a str, Hits> {
    let mut hits: BTreeMap<&str, Hits> = BTreeMap::new();
    for (expected, &predicted) in records.iter().flat_map(|own| &own.labels).zip(predicted) {
        hits.entry(expected).or_default().expected += 1;
        let own = hits.entry(predicted).or_default();
        own.predicted += 1;
        own.right += u64::from(expected == predicted);
    }
    hits
}

fn span_hits<'a>(records: &'a [Record], predicted: &[&'a str]) -> BTreeMap<&'a str, Hits> {
    let mut hits: BTreeMap<&str, Hits> = BTreeMap::new();
    let mut predicted = predicted.iter().copied();
    for Record { labels, .. } in records {
        let expected = spans(labels.iter().map(String::as_str));
        for span in &expected {
            hits.entry(span.kind).or_default().expected += 1;
        }
        for span in spans(predicted.by_ref().take(labels.len())) {
            let twin = expected.binary_search_by_key(&span.words.start, |own| own.words.start);
            let own = hits.entry(span.kind).or_default();
            own.predicted += 1;
            own.right += u64::from(twin.is_ok_and(|at| expected[at] == span));
        }
    }
    hits
}

impl Scores {
    /// `predicted` has a class for each label of `records`.
    pub(super) fn of_classes(records: &[Record], predicted: &[&str], metric: Metric) -> Self {
        let mut hits = label_hits(records, predicted);
        let accuracy = Hits::total(&hits).scores().recall;
        let mut scores = Self { score: accuracy, accuracy: Some(accuracy), ..Self::default() };
        if metric == Metric::F1 {
            hits = span_hits(records, predicted);
            let total = Hits::total(&hits).scores();
            scores.score = total.f1;
            scores.precision = Some(total.precision);
            scores.recall = Some(total.recall);
            scores.f1 = Some(total.f1);
        }
        scores.labels = hits.into_iter().map(|(label, own)| (label.into(), own.scores())).collect();
        scores.macro_f1 = Some(mean(&Vec::from_iter(scores.labels.values().map(|own| own.f1))));
        scores
    }

    pub(super) fn of_values(expected: &[f64], predicted: &[f64]) -> Self {
        let errors = expected.iter().zip(predicted).map(|(a, b)| (a - b).powi(2));
        let correlation = pearson(expected, predicted);
        Self {
            score: correlation,
            pearson: Some(correlation),
            spearman: Some(pearson(&ranks(expected), &ranks(predicted))),
            mean_squared_error: Some(mean(&Vec::from_iter(errors))),
            ..Self::default()
        }
    }
}

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// The sample's standard deviation, or 0 for a single value.
pub(super) fn deviation(values: &[f64]) -> f64 {
    (sum_of_products(values, values) / (values.len().max(2) - 1) as f64).sqrt()
}

/// `Σ (x - mean(x)) (y - mean(y))`.
fn sum_of_products(x: &[f64], y: &[f64]) -> f64 {
    let [x_mean, y_mean] = [x, y].map(mean);
    x.iter().zip(y).map(|(x, y)| (x - x_mean) * (y - y_mean)).sum()
}

fn pearson(x: &[f64], y: &[f64]) -> f64 {
    if [x, y].iter().any(|values| values.iter().all(|value| *value == values[0])) {
        return 0.0;
    }
    (sum_of_products(x, y) / (sum_of_products(x, x) * sum_of_products(y, y)).sqrt())
        .clamp(-1.0, 1.0)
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
