//! What a family puts between its last layer and the last layer of a head.

use bert_kernels::Activations;

use crate::families::{CLASSIFIER, Pooling};
use crate::layers::Projection;
use crate::pass::Pass;

/// Pooling, perhaps a projection, and dropout.
#[derive(Clone, Copy)]
pub(crate) struct Readout {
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

    /// From the pooled states to what the classifier reads, both `[N, H]`. Dropout takes its `site`
    /// and the next.
    pub(crate) fn forward(
        &self,
        pass: &Pass,
        mut x: Activations,
        tokens: &[u32],
        site: Option<usize>,
    ) -> Activations {
        let rate = pass.config.dropout_under(self.dropout_key);
        let keys = site.map(|_| pass.backend.indices(pass.inputs.batch.dropout_keys_of(tokens)));
        let dropped = |x, site: Option<usize>| match site
            .zip(keys.as_ref())
            .and_then(|(site, keys)| pass.dropout(rate, site, keys))
        {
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
