//! What an evaluation reports beside the loss. A metric keeps only sums, so the results of batches
//! and of ranks merge by addition.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::objective::{Label, Prediction};

/// The figures of an evaluation. Each objective has one of them, and the other is null.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Metrics {
    /// The share of the targets that are right. A pair is when its probability and its label lie
    /// on the same side of a half.
    pub accuracy: Option<f64>,
    /// Pearson's correlation of scores and labels, unless either are all alike.
    pub correlation: Option<f64>,
}

impl Metrics {
    /// The figures that are there, under their names.
    pub fn figures(self) -> impl Iterator<Item = (&'static str, f64)> {
        let all =
            [(EvalMetric::Accuracy, self.accuracy), (EvalMetric::Correlation, self.correlation)];
        all.into_iter().filter_map(|(metric, value)| Some((metric.name(), value?)))
    }
}

#[derive(Clone, Copy)]
pub enum EvalMetric {
    Accuracy,
    Correlation,
}

/// An accuracy has its count of right targets in the first. A correlation uses all.
pub(crate) type MetricSums = [f64; 5];

impl EvalMetric {
    pub fn name(self) -> &'static str {
        match self {
            Self::Accuracy => "accuracy",
            Self::Correlation => "correlation",
        }
    }

    /// Adds one target to `sums`.
    pub fn add(self, sums: &mut MetricSums, prediction: Prediction, label: &Label) {
        match self {
            Self::Accuracy => sums[0] += f64::from(prediction.is_right),
            Self::Correlation => {
                add_moments(sums, prediction.output.into(), label.values()[0].into())
            }
        }
    }

    /// The figures for `count` targets, of which there is at least one.
    pub fn figures(self, sums: &MetricSums, count: f64) -> Metrics {
        match self {
            Self::Accuracy => Metrics { accuracy: Some(sums[0] / count), correlation: None },
            Self::Correlation => Metrics { accuracy: None, correlation: correlation(sums, count) },
        }
    }
}

fn add_moments(sums: &mut MetricSums, x: f64, y: f64) {
    for (sum, term) in sums.iter_mut().zip([x, y, x * x, y * y, x * y]) {
        *sum += term;
    }
}

fn correlation(moments: &MetricSums, count: f64) -> Option<f64> {
    let [x, y, xx, yy, xy] = moments.map(|sum| sum / count);
    let x_variance = xx - x * x;
    let y_variance = yy - y * y;
    let both_vary = x_variance > 1e-12 * xx && y_variance > 1e-12 * yy;
    both_vary.then(|| ((xy - x * y) / (x_variance * y_variance).sqrt()).clamp(-1.0, 1.0))
}

/// Pearson's correlation. `None` if the values of either list are all alike.
pub fn pearson(x: &[f64], y: &[f64]) -> Option<f64> {
    let mut moments = MetricSums::default();
    // Values far from 0 would lose their digits in the squares, and a shift changes no correlation.
    for (this_x, this_y) in x.iter().zip(y) {
        add_moments(&mut moments, this_x - x[0], this_y - y[0]);
    }
    correlation(&moments, x.len() as f64)
}
