//! What an evaluation reports beside the loss. A metric keeps only sums, so the results of batches
//! and of ranks merge by addition.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Prediction;
use crate::Label;

/// The figures of an evaluation. Each task has some of them, and the others are null.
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
        let all = [("accuracy", self.accuracy), ("correlation", self.correlation)];
        all.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

/// A way to get [`Metrics`] from sums over the targets.
pub trait Metric {
    /// The names of the figures that it gives.
    fn names(&self) -> &[&'static str];

    /// How many sums it keeps.
    fn width(&self) -> usize;

    /// Adds one target to `sums`.
    fn add(&self, sums: &mut [f64], prediction: Prediction, label: Label);

    /// The figures for `count` targets, of which there is at least one.
    fn figures(&self, sums: &[f64], count: f64) -> Metrics;
}

pub(super) struct Accuracy;

impl Metric for Accuracy {
    fn names(&self) -> &[&'static str] {
        &["accuracy"]
    }

    fn width(&self) -> usize {
        1
    }

    fn add(&self, sums: &mut [f64], prediction: Prediction, _: Label) {
        sums[0] += f64::from(prediction.is_right);
    }

    fn figures(&self, sums: &[f64], count: f64) -> Metrics {
        Metrics { accuracy: Some(sums[0] / count), ..Metrics::default() }
    }
}

/// Of outputs `x` and labels `y`, it sums `x`, `y`, `x²`, `y²` and `xy`.
pub(super) struct Pearson;

impl Metric for Pearson {
    fn names(&self) -> &[&'static str] {
        &["correlation"]
    }

    fn width(&self) -> usize {
        5
    }

    fn add(&self, sums: &mut [f64], prediction: Prediction, label: Label) {
        let x = f64::from(prediction.output);
        let y = f64::from(label.value());
        for (sum, term) in sums.iter_mut().zip([x, y, x * x, y * y, x * y]) {
            *sum += term;
        }
    }

    fn figures(&self, sums: &[f64], count: f64) -> Metrics {
        let [x, y, xx, yy, xy] = std::array::from_fn(|index| sums[index] / count);
        let x_variance = xx - x * x;
        let y_variance = yy - y * y;
        let both_vary = x_variance > 1e-12 * xx && y_variance > 1e-12 * yy;
        let correlation = ((xy - x * y) / (x_variance * y_variance).sqrt()).clamp(-1.0, 1.0);
        Metrics { correlation: both_vary.then_some(correlation), ..Metrics::default() }
    }
}
