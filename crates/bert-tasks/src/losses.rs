//! The usual losses, each as an objective for any head.

use bert_kernels::{Loss, Tensor, log_sigmoid, tensor, values};
use bert_model::{Config, Head, HeadOutput};
use bert_train::{EvalMetric, Label, Objective, Prediction};

/// Softmax cross-entropy over the head's outputs. The labels are [`Label::Class`].
pub struct CrossEntropy(pub Head);

impl Objective for CrossEntropy {
    fn head(&self) -> &Head {
        &self.0
    }

    fn loss(&self, output: HeadOutput, labels: &[Label], scale: f32) -> Loss {
        output.cross_entropy(class_ids(labels), None, scale)
    }

    fn predict(&self, output: HeadOutput, labels: &[Label]) -> Vec<Prediction> {
        output.scores(class_ids(labels)).into_iter().map(Prediction::from).collect()
    }
}

pub(crate) fn class_ids(labels: &[Label]) -> Vec<u32> {
    labels.iter().map(Label::class).collect()
}

/// Each of the head's outputs has a loss of its own, and a target's loss is their mean. The labels are
/// [`Label::Values`].
pub struct Elementwise {
    head: Head,
    /// Maps the logits to the outputs, `[N, outputs]`.
    outputs: fn(Tensor<2>) -> Tensor<2>,
    /// Maps the outputs and the labels to the losses, all `[N, outputs]`.
    loss: fn(Tensor<2>, Tensor<2>) -> Tensor<2>,
    metric: EvalMetric,
    /// For each output, the factor on the loss of a target whose label there is 1.
    positive_weights: Option<Vec<f32>>,
}

impl Elementwise {
    /// Each output is the logit of a label from 0 to 1.
    pub fn binary_cross_entropy(head: Head) -> Self {
        // `-(y log σ(x) + (1 - y) log(1 - σ(x)))`, in a form that cannot overflow.
        let loss = |x: Tensor<2>, y: Tensor<2>| x.clone() * (y.neg() + 1.0) - log_sigmoid(x);
        Self {
            head,
            outputs: |logits| logits,
            loss,
            metric: EvalMetric::Accuracy,
            positive_weights: None,
        }
    }

    /// Each output is the predicted number.
    pub fn squared_error(head: Head) -> Self {
        let loss = |outputs: Tensor<2>, labels: Tensor<2>| {
            let errors = outputs - labels;
            errors.clone() * errors
        };
        Self {
            head,
            outputs: |logits| logits,
            loss,
            metric: EvalMetric::Correlation,
            positive_weights: None,
        }
    }

    /// Applies the loss to `outputs(logits)` instead of the logits.
    pub fn of(self, outputs: fn(Tensor<2>) -> Tensor<2>) -> Self {
        Self { outputs, ..self }
    }

    /// As `pos_weight` of PyTorch's `BCEWithLogitsLoss`, for labels of 0 and 1.
    pub fn with_positive_weights(self, positive_weights: Option<Vec<f32>>) -> Self {
        Self { positive_weights, ..self }
    }

    /// The loss of each target, `[N, 1]`.
    fn losses(&self, outputs: Tensor<2>, labels: &[Label]) -> Tensor<2> {
        let (shape, device) = (outputs.dims(), outputs.device());
        let labels = Vec::from_iter(labels.iter().flat_map(Label::values).copied());
        let factors = self.positive_weights.as_ref().map(|weights| {
            let factors = labels.iter().zip(weights.iter().cycle());
            tensor(
                factors.map(|(label, weight)| 1.0 + label * (weight - 1.0)).collect(),
                shape,
                &device,
            )
        });
        let losses = (self.loss)(outputs, tensor(labels, shape, &device));
        factors.into_iter().fold(losses, |losses, factors| losses * factors).mean_dim(1)
    }
}

impl Objective for Elementwise {
    fn head(&self) -> &Head {
        &self.head
    }

    fn loss(&self, output: HeadOutput, labels: &[Label], scale: f32) -> Loss {
        Loss::new(self.losses((self.outputs)(output.logits()), labels), scale)
    }

    fn predict(&self, output: HeadOutput, labels: &[Label]) -> Vec<Prediction> {
        let outputs = (self.outputs)(output.logits());
        let [_, width] = outputs.dims();
        let losses = values(&self.losses(outputs.clone(), labels));
        let outputs = values(&outputs);
        let each = outputs.chunks(width).zip(labels).zip(losses).map(|((outputs, label), loss)| {
            let mut pairs = outputs.iter().zip(label.values());
            let is_right = pairs.all(|(&output, &label)| (output > 0.0) == (label >= 0.5));
            Prediction { loss, is_right, output: outputs[0] }
        });
        each.collect()
    }

    fn metric(&self) -> EvalMetric {
        self.metric
    }

    /// A new head's squared error is the label's square, and labels may be on any scale.
    fn divergence_threshold(&self, label: &Label, _: &Config) -> f64 {
        1e9 + 1e3 * label.values().iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()
    }
}
