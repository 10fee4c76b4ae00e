//! What a family puts between its last layer and a classifier.

use bert_kernels::Activations;
use serde::Deserialize;

use crate::layers::Projection;
use crate::pass::Pass;
use crate::{Slot, Targets};

/// The module of a finetuned checkpoint that is, or holds, its last layer.
pub(crate) const CLASSIFIER: &str = "classifier";

/// What stands for a target. The names are those of ModernBERT's `classifier_pooling`.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pooling {
    /// The state of its own token, which for a sequence is the first.
    Cls,
    /// The mean state of its sequence.
    Mean,
}

/// Pooling, perhaps a projection, and dropout.
#[derive(Clone, Copy)]
pub struct Readout {
    pub(crate) pooling: Pooling,
    /// Whether there is dropout before the projection too.
    pub(crate) drops_states: bool,
    pub(crate) projection: Option<Projection>,
    /// The key of `config.json` for the rate of dropout.
    pub(crate) dropout_key: &'static str,
    /// The module of the last layer, which follows.
    pub(crate) classifier: &'static str,
}

impl Readout {
    /// Dropout alone.
    pub(crate) const PLAIN: Self = Self {
        pooling: Pooling::Cls,
        drops_states: false,
        projection: None,
        dropout_key: "classifier_dropout",
        classifier: CLASSIFIER,
    };

    pub(super) fn slots(&self) -> Vec<Slot> {
        self.projection.iter().flat_map(Projection::slots).collect()
    }

    /// From the pooled states to what the classifier reads, both `[N, H]`. Dropout takes its `site`
    /// and the next.
    pub(super) fn forward(
        &self,
        pass: &Pass,
        mut x: Activations,
        targets: &Targets,
        site: Option<usize>,
    ) -> Activations {
        let keys = pass.backend.indices(pass.inputs.batch.dropout_keys_of(&targets.tokens));
        let rate = pass.config.dropout_under(self.dropout_key);
        let dropped =
            |x, site: Option<usize>| match site.and_then(|site| pass.dropout(rate, site, &keys)) {
                Some(dropout) => pass.backend.dropout(x, &dropout),
                None => x,
            };
        if self.drops_states {
            x = dropped(x, site.map(|site| site + 1));
        }
        if let Some(projection) = &self.projection {
            x = projection.forward(pass, x);
        }
        dropped(x, site)
    }
}
