//! The head of tasks that give one number for a whole sequence: the family's pooler, dropout, and
//! a linear layer.

use bert_kernels::{Activations, Loss, tensor, values};
use burn::tensor::{Tensor, activation};
use serde_json::json;
use toolkit::random::key;

use super::{Export, Head, Prediction};
use crate::families::Encoder;
use crate::init::INIT_STREAM;
use crate::layers::{Linear, Projection};
use crate::parameters::Parameters;
use crate::pass::Pass;
use crate::{Config, Example, Label, Slot, Targets};

/// What tells one such head from another.
#[derive(Clone, Copy)]
pub(super) struct HeadConfig {
    pub(super) classes: usize,
    pub(super) has_dropout: bool,
    /// From the logits, `[N, classes]`, to one number for each sequence, `[N, 1]`.
    pub(super) output: fn(Tensor<2>) -> Tensor<2>,
    /// From those and the labels to the losses, all `[N, 1]`.
    pub(super) loss: fn(Tensor<2>, Tensor<2>) -> Tensor<2>,
    /// A number of its own, which keeps its random weights apart from those of other such heads.
    pub(super) stream: u64,
}

pub(super) struct SequenceHead {
    head_config: HeadConfig,
    pooler: Projection,
    classifier: Linear,
    dropout_site: usize,
}

/// The first token of the example's last sequence, if that has a label.
pub(super) fn first_token(example: &Example) -> Vec<(usize, Label)> {
    let label = example.sequence_label.filter(|_| !example.ids.is_empty());
    Vec::from_iter(label.map(|label| (example.last_start(), Label::Value(label))))
}

/// `-(y log σ(x) + (1 - y) log(1 - σ(x)))`, in a form that cannot overflow.
pub(super) fn binary_cross_entropy(logits: Tensor<2>, labels: Tensor<2>) -> Tensor<2> {
    logits.clone() * (labels.neg() + 1.0) - activation::log_sigmoid(logits)
}

/// A `…ForSequenceClassification` with one label, whose loss Transformers takes from `problem_type`.
pub(super) fn export_with_one_label(label: &str, problem_type: &str) -> Export {
    Export {
        class_suffix: "ForSequenceClassification",
        settings: vec![
            ("problem_type", json!(problem_type)),
            ("id2label", json!({ "0": label })),
            ("label2id", json!({ label: 0 })),
        ],
    }
}

impl SequenceHead {
    /// `module` names its last layer. All such heads share the pooler.
    pub(super) fn declare(
        head_config: HeadConfig,
        module: &str,
        config: &Config,
        encoder: &dyn Encoder,
        parameters: &mut Parameters,
    ) -> Box<dyn Head> {
        Box::new(Self {
            head_config,
            pooler: encoder.pooler(config, parameters),
            classifier: Linear::classifier(
                parameters,
                module,
                config.hidden_size,
                head_config.classes,
            ),
            dropout_site: encoder.dropout_sites(),
        })
    }

    fn outputs(&self, pass: &Pass, states: Activations, targets: &Targets) -> Tensor<2> {
        (self.head_config.output)(self.logits(pass, states, targets))
    }

    fn losses(&self, outputs: Tensor<2>, targets: &Targets) -> Tensor<2> {
        let labels = targets.labels.iter().map(|label| label.value()).collect();
        let labels = tensor(labels, outputs.dims(), &outputs.device());
        (self.head_config.loss)(outputs, labels)
    }
}

impl Head for SequenceHead {
    fn slots(&self) -> Vec<Slot> {
        [self.pooler.slots(), self.classifier_slots()].concat()
    }

    fn classifier_slots(&self) -> Vec<Slot> {
        vec![self.classifier.weight, self.classifier.bias]
    }

    fn random_stream(&self, index: usize) -> Option<u64> {
        Some(key(&[INIT_STREAM, self.head_config.stream, index as u64]))
    }

    fn logits(&self, pass: &Pass, states: Activations, targets: &Targets) -> Tensor<2> {
        let mut x = self.pooler.forward(pass, states);
        let rate = if self.head_config.has_dropout { pass.config.hidden_dropout_prob } else { 0.0 };
        let keys = pass.backend.indices(pass.inputs.batch.dropout_keys_of(&targets.tokens));
        if let Some(dropout) = pass.dropout(rate, self.dropout_site, &keys) {
            x = pass.backend.dropout(x, &dropout);
        }
        pass.backend.logits(x, &self.classifier.weights(pass))
    }

    fn predict(&self, pass: &Pass, states: Activations, targets: &Targets) -> Vec<Prediction> {
        let outputs = self.outputs(pass, states, targets);
        let losses = values(&self.losses(outputs.clone(), targets));
        let each = values(&outputs).into_iter().zip(losses).zip(&targets.labels);
        each.map(|((output, loss), label)| Prediction {
            loss,
            is_right: (output > 0.0) == (label.value() >= 0.5),
            output,
        })
        .collect()
    }

    fn loss(&self, pass: &Pass, states: Activations, targets: &Targets, scale: f32) -> Loss {
        Loss::new(self.losses(self.outputs(pass, states, targets), targets), scale)
    }
}
