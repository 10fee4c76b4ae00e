//! Regression: a number for a text or a pair, with the squared error as its loss.

use super::metrics::Pearson;
use super::sequence_head::{self, HeadConfig, SequenceHead};
use super::{Export, Head, Metric, Objective};
use crate::families::Encoder;
use crate::parameters::Parameters;
use crate::{Config, Example, Label};

const HEAD: HeadConfig = HeadConfig {
    classes: 1,
    has_dropout: true,
    output: |value| value,
    loss: sequence_head::squared_error,
    stream: 3,
};

pub(super) struct Regression {
    /// What the number is called.
    pub(super) label: String,
}

impl Objective for Regression {
    fn name(&self) -> &str {
        "regression"
    }

    fn targets(&self, example: &Example) -> Vec<(usize, Label)> {
        sequence_head::first_token(example)
    }

    fn predicts_values(&self) -> bool {
        true
    }

    fn head(
        &self,
        config: &Config,
        encoder: &dyn Encoder,
        parameters: &mut Parameters,
    ) -> Box<dyn Head> {
        SequenceHead::declare(HEAD, None, config, encoder, parameters)
    }

    fn metric(&self) -> &dyn Metric {
        &Pearson
    }

    fn export(&self) -> Option<Export> {
        Some(Export::regression(&self.label))
    }
}
