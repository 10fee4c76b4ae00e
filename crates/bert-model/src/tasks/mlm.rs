//! Masked language modelling: the cross-entropy of each hidden token, over the vocabulary.

use bert_kernels::{Activations, Loss};
use burn_tensor::Tensor;

use super::metrics::Accuracy;
use super::{Head, Metric, Objective, Prediction, class_ids};
use crate::families::Encoder;
use crate::init::{Init, Values};
use crate::layers::{Linear, Projection};
use crate::parameters::Parameters;
use crate::pass::Pass;
use crate::{Config, Example, Label, Slot, Targets};

/// The fast start's gain before the decoder. Small embeddings then give confident logits sooner.
const FAST_GAIN: f32 = 2.0;

pub(super) struct MaskedLanguageModel;

impl Objective for MaskedLanguageModel {
    fn name(&self) -> &str {
        "mlm"
    }

    fn description(&self) -> &str {
        "masked language model (MLM)"
    }

    fn targets(&self, example: &Example) -> Vec<(usize, Label)> {
        example.token_labels.iter().map(|&(position, id)| (position, Label::Class(id))).collect()
    }

    fn predicts_tokens(&self) -> bool {
        true
    }

    /// Three times the loss of giving every token the same probability.
    fn divergence_threshold(&self, _: Label, config: &Config) -> f64 {
        3.0 * (config.vocab_size as f64).ln()
    }

    fn head(
        &self,
        config: &Config,
        encoder: &dyn Encoder,
        parameters: &mut Parameters,
    ) -> Box<dyn Head> {
        let (transform, decoder) = encoder.vocabulary_decoder(config, parameters);
        Box::new(MlmHead { transform, decoder })
    }

    fn metric(&self) -> &dyn Metric {
        &Accuracy
    }
}

struct MlmHead {
    transform: Projection,
    /// Its matrix is the tokens' embeddings.
    decoder: Linear,
}

impl Head for MlmHead {
    fn slots(&self) -> Vec<Slot> {
        [self.transform.slots(), self.slots_by_token()].concat()
    }

    fn slots_by_token(&self) -> Vec<Slot> {
        Vec::from_iter(self.decoder.bias)
    }

    fn slots_before_embeddings(&self) -> Vec<Slot> {
        self.transform.norm.map(|norm| norm.slots()).unwrap_or_default()
    }

    fn initialize(&self, values: &mut Values, init: Init) {
        if let (Some(log_frequencies), Some(bias)) = (init.log_frequencies(), self.decoder.bias) {
            values.of(bias).copy_from_slice(log_frequencies);
            if let Some(norm) = self.transform.norm {
                values.of(norm.weight).fill(FAST_GAIN);
            }
        }
    }

    fn logits(&self, pass: &Pass, states: Activations, _: &Targets) -> Tensor<2> {
        pass.backend.logits(self.transform.forward(pass, states), &self.decoder.weights(pass))
    }

    fn predict(&self, pass: &Pass, states: Activations, targets: &Targets) -> Vec<Prediction> {
        let x = self.transform.forward(pass, states);
        let scores =
            pass.backend.decoder_scores(x, &self.decoder.weights(pass), &class_ids(pass, targets));
        scores.into_iter().map(Prediction::from).collect()
    }

    /// One kernel takes the decoder and the loss together, so that `[N, V]` is never in memory.
    fn loss(&self, pass: &Pass, states: Activations, targets: &Targets, scale: f32) -> Loss {
        let x = self.transform.forward(pass, states);
        let decoder = self.decoder.weights(pass);
        let labels = class_ids(pass, targets);
        match &pass.inputs.batch.sample {
            Some(sample) => pass.backend.sampled_decoder_loss(x, &decoder, &labels, sample, scale),
            None => pass.backend.decoder_loss(x, &decoder, &labels, scale),
        }
    }
}
