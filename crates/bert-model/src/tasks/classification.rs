//! Classification of a whole sequence, or of some of its tokens, with the cross-entropy as its loss.

use bert_kernels::{Activations, Loss};
use burn_tensor::Tensor;

use super::metrics::Accuracy;
use super::{Export, Head, Metric, Objective, Prediction, Readout, class_ids};
use crate::families::Encoder;
use crate::layers::Linear;
use crate::parameters::Parameters;
use crate::pass::Pass;
use crate::{Config, Example, Label, Slot, Targets};

/// What gets a label.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// A text or a pair, as in `…ForSequenceClassification`.
    Sequence,
    /// A token, as in `…ForTokenClassification`.
    Token,
}

pub(super) struct Classification {
    pub(super) unit: Unit,
    /// The classes' names.
    pub(super) labels: Vec<String>,
}

impl Objective for Classification {
    fn name(&self) -> &str {
        match self.unit {
            Unit::Sequence => "classification",
            Unit::Token => "tagging",
        }
    }

    fn targets(&self, example: &Example) -> Vec<(usize, Label)> {
        example.token_labels.iter().map(|&(at, class)| (at, Label::Class(class))).collect()
    }

    fn head(
        &self,
        config: &Config,
        encoder: &dyn Encoder,
        parameters: &mut Parameters,
    ) -> Box<dyn Head> {
        let classes = self.labels.len();
        let readout = encoder.readout(config, parameters, self.unit);
        Box::new(ClassificationHead {
            readout,
            classifier: Linear::classifier(
                parameters,
                readout.classifier,
                config.hidden_size,
                classes,
            ),
            dropout_site: encoder.dropout_sites(),
        })
    }

    fn metric(&self) -> &dyn Metric {
        &Accuracy
    }

    fn export(&self) -> Option<Export> {
        Some(match self.unit {
            Unit::Sequence => Export::sequence(&self.labels, "single_label_classification"),
            Unit::Token => Export::token(&self.labels),
        })
    }
}

struct ClassificationHead {
    readout: Readout,
    classifier: Linear,
    dropout_site: usize,
}

impl ClassificationHead {
    /// What the last layer reads, `[N, H]`.
    fn features(&self, pass: &Pass, states: Activations, targets: &Targets) -> Activations {
        self.readout.forward(pass, states, targets, Some(self.dropout_site))
    }
}

impl Head for ClassificationHead {
    fn slots(&self) -> Vec<Slot> {
        [self.readout.slots(), self.classifier_slots()].concat()
    }

    fn readout(&self) -> Option<&Readout> {
        Some(&self.readout)
    }

    fn classifier_slots(&self) -> Vec<Slot> {
        self.classifier.slots()
    }

    fn logits(&self, pass: &Pass, states: Activations, targets: &Targets) -> Tensor<2> {
        pass.backend.logits(self.features(pass, states, targets), &self.classifier.weights(pass))
    }

    fn predict(&self, pass: &Pass, states: Activations, targets: &Targets) -> Vec<Prediction> {
        let x = self.features(pass, states, targets);
        let classifier = self.classifier.weights(pass);
        let scores = pass.backend.decoder_scores(x, &classifier, &class_ids(pass, targets));
        scores.into_iter().map(Prediction::from).collect()
    }

    /// The vocabulary's kernel serves any number of classes, and keeps the loss on the device.
    fn loss(&self, pass: &Pass, states: Activations, targets: &Targets, scale: f32) -> Loss {
        let x = self.features(pass, states, targets);
        let classifier = self.classifier.weights(pass);
        pass.backend.decoder_loss(x, &classifier, &class_ids(pass, targets), scale)
    }
}
