//! Next-sentence prediction: whether the second sentence of a pair is a random one.

use super::metrics::Accuracy;
use super::sequence_head::{self, HeadConfig, SequenceHead};
use super::{Head, Metric, Objective};
use crate::families::Encoder;
use crate::parameters::Parameters;
use crate::{Config, Example, Label};

/// Where BERT's pretraining checkpoints keep this head.
const MODULE: &str = "cls.seq_relationship";
const HEAD: HeadConfig = HeadConfig {
    classes: 2,
    has_dropout: false,
    // The cross-entropy of two classes is the binary one of their logits' difference.
    output: |logits| logits.clone().narrow(1, 1, 1) - logits.narrow(1, 0, 1),
    loss: sequence_head::binary_cross_entropy,
    stream: 0,
};

pub(super) struct NextSentence;

impl Objective for NextSentence {
    fn name(&self) -> &str {
        "next_sentence"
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
        SequenceHead::declare(HEAD, Some(MODULE), config, encoder, parameters)
    }

    fn metric(&self) -> &dyn Metric {
        &Accuracy
    }
}
