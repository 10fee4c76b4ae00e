//! The tasks of pretraining that give one number for a pair of texts. Their labels are in the shards.

pub(crate) mod pretrained_heads;

use bert_model::{Classifier, Export, Head, Unit};

use crate::losses::Elementwise;

/// Whether the second sentence of a pair is a random one. BERT's pretraining checkpoints have a place for
/// its head.
pub(crate) fn next_sentence() -> Elementwise {
    let classifier = Classifier {
        unit: Unit::Sequence,
        outputs: 2,
        module: Some("cls.seq_relationship"),
        has_dropout: false,
        is_bare: false,
        random_stream: Some(0),
        export: None,
    };
    // The cross-entropy of two classes is the binary one of their logits' difference.
    Elementwise::binary_cross_entropy(Head::classifying("next_sentence", classifier))
        .of(|logits| logits.clone().narrow(1, 1, 1) - logits.narrow(1, 0, 1))
}

/// The probability that a passage answers a query.
pub(crate) fn relevance() -> Elementwise {
    // With one label, this problem type is Transformers' binary cross-entropy.
    let export = Export::sequence(&["relevance"], "multi_label_classification");
    Elementwise::binary_cross_entropy(scoring_head("relevance", 1, export))
}

/// A score on any scale for a query and an instance.
pub(crate) fn ranking() -> Elementwise {
    Elementwise::squared_error(scoring_head(RANKING, 2, Export::regression(RANKING)))
}

const RANKING: &str = "ranking";

/// Whether the head's output is the predicted number itself, and no logit.
fn predicts_values(head: &Head) -> bool {
    head.name == RANKING
}

/// A head with one output, stored under `name` so that one model can hold several.
fn scoring_head(name: &'static str, random_stream: u64, export: Export) -> Head {
    let classifier = Classifier {
        module: Some(name),
        random_stream: Some(random_stream),
        ..Classifier::stock(Unit::Sequence, 1, export)
    };
    Head::classifying(name, classifier)
}
