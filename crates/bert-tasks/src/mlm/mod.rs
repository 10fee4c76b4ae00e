//! Masked language modelling: the cross-entropy of each hidden token, over the vocabulary. The loader
//! hides the tokens.

pub mod bits_per_byte;
pub mod likelihood;
pub mod plateau;
pub mod sampler;
pub mod unigram;

use std::sync::Arc;

use bert_kernels::{Loss, Sample};
use bert_model::{Config, Head, HeadOutput};
use bert_train::{Label, Objective, Prediction};

use self::unigram::Unigram;
use crate::losses::{CrossEntropy, class_ids};

/// The objective. Its default has no baseline, and serves until the tokens have been counted.
#[derive(Clone, Default)]
pub struct MaskedLanguageModel {
    /// Each token's, for the baseline.
    log_frequencies: Arc<[f32]>,
    /// The part of the vocabulary that one step's softmax is over, if not all of it.
    sample: Option<Sample>,
}

impl MaskedLanguageModel {
    pub fn new(unigram: &Unigram) -> Self {
        Self { log_frequencies: unigram.log_probabilities().into(), sample: None }
    }

    /// This objective for one step, with a softmax over `sample` only.
    pub(crate) fn with_sample(&self, sample: Sample) -> Self {
        Self { sample: Some(sample), ..self.clone() }
    }
}

impl Objective for MaskedLanguageModel {
    fn head(&self) -> &Head {
        static HEAD: Head = Head::LANGUAGE_MODEL;
        &HEAD
    }

    fn loss(&self, output: HeadOutput, labels: &[Label], scale: f32) -> Loss {
        output.cross_entropy(class_ids(labels), self.sample.as_ref(), scale)
    }

    fn predict(&self, output: HeadOutput, labels: &[Label]) -> Vec<Prediction> {
        CrossEntropy(Head::LANGUAGE_MODEL).predict(output, labels)
    }

    fn is_primary(&self) -> bool {
        true
    }

    /// The loss of a unigram model.
    fn baseline_loss(&self, labels: &[Label]) -> f64 {
        labels.iter().map(|label| -f64::from(self.log_frequencies[label.class() as usize])).sum()
    }

    /// Three times the loss of giving every token the same probability.
    fn divergence_threshold(&self, _: &Label, config: &Config) -> f64 {
        3.0 * (config.vocab_size as f64).ln()
    }
}
