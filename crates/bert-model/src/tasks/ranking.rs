//! Ranking: a score for a query and an instance, with the squared error as its loss.

use serde_json::json;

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
    loss: |scores, labels| {
        let errors = scores - labels;
        errors.clone() * errors
    },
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
        SequenceHead::declare(HEAD, self.name(), config, encoder, parameters)
    }

    fn metric(&self) -> &dyn Metric {
        &Pearson
    }

    fn export(&self) -> Option<Export> {
        let mut export = sequence_head::export_with_one_label(self.name(), "regression");
        // `CrossEncoder` of sentence-transformers would put a sigmoid on the score. It reads the
        // first key from release 4 on, and the second before.
        let identity = "torch.nn.modules.linear.Identity";
        export.settings.extend([
            ("sentence_transformers", json!({ "activation_fn": identity })),
            ("sbert_ce_default_activation_function", json!(identity)),
        ]);
        Some(export)
    }
}
