//! The head of tasks that give one number for a whole sequence: the family's readout, and a linear
//! layer.

use bert_kernels::{Activations, Loss, tensor, values};
use burn_tensor::{Tensor, activation};
use toolkit::random::key;

use super::{Head, Prediction, Readout, Unit};
use crate::families::Encoder;
use crate::init::INIT_STREAM;
use crate::layers::Linear;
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
    readout: Readout,
    classifier: Linear,
    dropout_site: Option<usize>,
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

pub(super) fn squared_error(outputs: Tensor<2>, labels: Tensor<2>) -> Tensor<2> {
    let errors = outputs - labels;
    errors.clone() * errors
}

impl SequenceHead {
    /// `module` names its last layer, unless that is to be the stock classifier. All such heads share
    /// the readout.
    pub(super) fn declare(
        head_config: HeadConfig,
        module: Option<&str>,
        config: &Config,
        encoder: &dyn Encoder,
        parameters: &mut Parameters,
    ) -> Box<dyn Head> {
        let readout = encoder.readout(config, parameters, Unit::Sequence);
        Box::new(Self {
            head_config,
            readout,
            classifier: Linear::classifier(
                parameters,
                module.unwrap_or(readout.classifier),
                config.hidden_size,
                head_config.classes,
            ),
            dropout_site: head_config.has_dropout.then(|| encoder.dropout_sites()),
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
        [self.readout.slots(), self.classifier_slots()].concat()
    }

    fn readout(&self) -> Option<&Readout> {
        Some(&self.readout)
    }

    fn classifier_slots(&self) -> Vec<Slot> {
        self.classifier.slots()
    }

    fn random_stream(&self, index: usize) -> Option<u64> {
        Some(key(&[INIT_STREAM, self.head_config.stream, index as u64]))
    }

    fn logits(&self, pass: &Pass, states: Activations, targets: &Targets) -> Tensor<2> {
        let x = self.readout.forward(pass, states, targets, self.dropout_site);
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
