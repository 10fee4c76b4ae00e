//! A finetuned model on its device, and its answers for whole texts.

use bert_infer::{Checkpoint, Hardware, Purpose, Sequences};
use bert_model::{Model, Output, StockHead};
use schemars::JsonSchema;
use serde::Serialize;
use toolkit::Result;

use super::Prediction;
use super::chunks::Chunk;

/// A label with its probability, or the name of a value with that value.
#[derive(Clone, Serialize, JsonSchema)]
pub(super) struct Scored {
    pub(super) label: String,
    pub(super) score: f32,
}

pub(super) struct Classifier {
    head: StockHead,
    model: Model,
}

/// Whether a text may have any number of the head's labels. A reranker's one score is no such label.
pub(super) fn is_multi_label(head: &StockHead) -> bool {
    head.output == Output::Sigmoid && head.labels.len() > 1
}

impl Classifier {
    pub(super) fn load(
        checkpoint: &Checkpoint,
        head: StockHead,
        hardware: &Hardware,
    ) -> Result<Self> {
        let Checkpoint { repository, config, .. } = checkpoint;
        let layers = head.as_head();
        let backend = hardware.verified(config, Purpose::Inference)?;
        let mut model = Model::load(repository, std::slice::from_ref(&layers), backend)?;
        model.require_head(&layers, repository.name())?;
        Ok(Self { head, model })
    }

    /// Each target's likeliest labels, from the likeliest down. `wanted` says how many by its logits.
    pub(super) fn answers(
        &self,
        sequences: &Sequences,
        wanted: impl Fn(&[f32]) -> usize + Sync,
    ) -> Result<Vec<Vec<Scored>>> {
        let read = |logits: &[f32]| {
            let mut order = Vec::from_iter(0..logits.len());
            let by_logit = |a: &usize, b: &usize| logits[*b].total_cmp(&logits[*a]).then(a.cmp(b));
            let wanted = wanted(logits).clamp(1, logits.len());
            order.select_nth_unstable_by(wanted - 1, by_logit);
            order.truncate(wanted);
            order.sort_unstable_by(by_logit);
            let top = logits[order[0]];
            let total: f32 = logits.iter().map(|logit| (logit - top).exp()).sum();
            let score = |logit: f32| match self.head.output {
                Output::Value => logit,
                Output::Sigmoid => 1.0 / (1.0 + (-logit).exp()),
                Output::Softmax => (logit - top).exp() / total,
            };
            order
                .into_iter()
                .map(|at| Scored { label: self.head.labels[at].clone(), score: score(logits[at]) })
                .collect()
        };
        sequences.predict_with(&self.model, &self.head.as_head(), read, |_| {})
    }

    pub(super) fn classify(
        &self,
        Chunk { items, sequences, .. }: &Chunk,
        top_k: Option<usize>,
    ) -> Result<Vec<Prediction>> {
        let has_threshold = top_k.is_none() && is_multi_label(&self.head);
        let answers = self.answers(sequences, |logits| match top_k {
            None if has_threshold => logits.iter().filter(|&&logit| logit > 0.0).count(),
            _ => top_k.unwrap_or(1),
        })?;
        let predictions =
            items.iter().zip(answers).enumerate().map(|(index, (item, mut labels))| {
                labels.retain(|_| !item.is_blank());
                let (label, score) =
                    labels.first().map(|top| (top.label.clone(), top.score)).unzip();
                labels.retain(|label| !has_threshold || label.score > 0.5);
                Prediction {
                    line: item.place,
                    text: item.texts[0].clone(),
                    text_pair: item.texts.get(1).cloned(),
                    label,
                    score,
                    labels: (has_threshold || top_k.is_some()).then_some(labels),
                    is_cut: sequences.too_long.binary_search(&index).is_ok(),
                    ..Prediction::default()
                }
            });
        Ok(predictions.collect())
    }
}
