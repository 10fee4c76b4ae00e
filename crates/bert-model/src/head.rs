//! Heads that judge a whole unit from its pooled first token, beside the masked language model's.

use burn::tensor::{Tensor, activation};

use crate::{Config, Parameter, Role};

pub(crate) const POOLER: &str = "bert.pooler.dense";

/// A linear layer on the pooled vector, and its loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Head {
    /// `BertForPreTraining`'s two classes, with cross-entropy.
    NextSentence,
    /// One logit, with binary cross-entropy.
    Relevance,
    /// One score, with squared error.
    Ranking,
}

impl Head {
    pub(crate) const ALL: [Self; 3] = [Self::NextSentence, Self::Relevance, Self::Ranking];

    /// The heads that no stock pretraining checkpoint has a place for.
    pub const PAIRS: [Self; 2] = [Self::Relevance, Self::Ranking];

    /// What its tensors' names start with.
    pub fn module(self) -> &'static str {
        match self {
            Self::NextSentence => "cls.seq_relationship",
            Self::Relevance => "relevance",
            Self::Ranking => "ranking",
        }
    }

    /// Its tensors, after the pooler's, which all heads share.
    pub fn parameters(self, config: &Config) -> [Parameter; 4] {
        let (hidden, outputs) = (config.hidden_size, 1 + usize::from(self == Self::NextSentence));
        [
            (POOLER, "weight", [hidden, hidden], Role::Linear),
            (POOLER, "bias", [1, hidden], Role::Bias),
            (self.module(), "weight", [outputs, hidden], Role::Classifier),
            (self.module(), "bias", [1, outputs], Role::Bias),
        ]
        .map(|(module, part, shape, role)| Parameter {
            name: format!("{module}.{part}"),
            shape,
            role,
        })
    }

    /// One number for each unit, `[U, 1]`. Two classes come down to their logits' difference.
    pub(crate) fn outputs(self, logits: Tensor<2>) -> Tensor<2> {
        match self {
            Self::NextSentence => logits.clone().narrow(1, 1, 1) - logits.narrow(1, 0, 1),
            Self::Relevance | Self::Ranking => logits,
        }
    }

    /// Each unit's loss, from [`Head::outputs`].
    pub(crate) fn losses(self, outputs: Tensor<2>, labels: Tensor<2>) -> Tensor<2> {
        if self == Self::Ranking {
            let errors = outputs - labels;
            return errors.clone() * errors;
        }
        outputs.clone() * (labels.neg() + 1.0) - activation::log_sigmoid(outputs)
    }
}
