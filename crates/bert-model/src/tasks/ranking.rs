//! Ranking: a score for a query and an instance, with the squared error as its loss.

use super::metrics::Pearson;
use super::sequence_head::{self, HeadConfig, SequenceHead};
use super::{Export, Head, Metric, Objective};
use crate::families::Encoder;
use crate::parameters::Parameters;
use crate::{Config, Example, Label};

const HEAD: HeadConfig = HeadConfig {
    classes: 1,
    has_dropout: true,
    output: |score| score,
    loss: sequence_head::squared_error,
    stream: 2,
};

pub(super) struct Ranking;

impl Objective for Ranking {
    fn name(&self) -> &str {
        "ranking"
    }

    fn targets(&self, example: &Example) -> Vec<(usize, Label)> {
        sequence_head::first_token(example)
    }

    fn predicts_values(&self) -> bool {
        true
    }

    /// A new head's loss is the label's square, and labels may be on any scale.
    fn divergence_threshold(&self, label: Label, _: &Config) -> f64 {
        1e9 + 1e3 * f64::from(label.value()).powi(2)
    }

    fn head(
        &self,
        config: &Config,
        encoder: &dyn Encoder,
        parameters: &mut Parameters,
    ) -> Box<dyn Head> {
        SequenceHead::declare(HEAD, Some(self.name()), config, encoder, parameters)
    }

    fn metric(&self) -> &dyn Metric {
        &Pearson
    }

    fn export(&self) -> Option<Export> {
        Some(Export::regression(self.name()))
    }
}
