//! Relevance: the probability that a passage answers a query.

use super::metrics::Accuracy;
use super::sequence_head::{self, HeadConfig, SequenceHead};
use super::{Export, Head, Metric, Objective};
use crate::families::Encoder;
use crate::parameters::Parameters;
use crate::{Config, Example, Label};

const HEAD: HeadConfig = HeadConfig {
    classes: 1,
    has_dropout: true,
    output: |logit| logit,
    loss: sequence_head::binary_cross_entropy,
    stream: 1,
};

pub(super) struct Relevance;

impl Objective for Relevance {
    fn name(&self) -> &str {
        "relevance"
    }

    fn targets(&self, example: &Example) -> Vec<(usize, Label)> {
        sequence_head::first_token(example)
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
        &Accuracy
    }

    /// With one label, this problem type is Transformers' binary cross-entropy.
    fn export(&self) -> Option<Export> {
        Some(Export::sequence(&[self.name()], "multi_label_classification"))
    }
}
