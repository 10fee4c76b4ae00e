//! The tasks. Each has a file with the labels that it reads, its head and loss, its metric and its
//! export. Those of pretraining have a line in [`all`].

mod classification;
mod export;
mod metrics;
mod mlm;
mod next_sentence;
mod ranking;
mod readout;
mod regression;
mod relevance;
mod sequence_head;

use std::sync::Arc;

use bert_kernels::{Activations, Indices, Loss, Score};
use burn_tensor::Tensor;

pub use self::classification::Unit;
pub use self::export::{Export, Output, StockHead, no_and_yes};
pub use self::metrics::{Metric, Metrics};
pub(crate) use self::readout::{CLASSIFIER, Pooling, Readout};
use crate::families::Encoder;
use crate::init::{Init, Values};
use crate::parameters::Parameters;
use crate::pass::Pass;
use crate::{Config, Example, Label, Parameter, Slot, Targets};

/// Every task of pretraining, in the order in which their weights lie and their losses are added.
pub fn all() -> Vec<Task> {
    vec![
        language_model(),
        Arc::new(next_sentence::NextSentence),
        Arc::new(relevance::Relevance),
        Arc::new(ranking::Ranking),
    ]
}

/// The task whose head every pretrained checkpoint has, and which fills masks.
pub fn language_model() -> Task {
    Arc::new(mlm::MaskedLanguageModel)
}

/// Gives one of `labels` to each of an example's `token_labels`. A sequence's is at its first token.
pub fn classification(unit: Unit, labels: Vec<String>) -> Task {
    Arc::new(classification::Classification { unit, labels })
}

/// Predicts an example's `sequence_label`, which is called `label`.
pub fn regression(label: String) -> Task {
    Arc::new(regression::Regression { label })
}

/// The task of this name among [`all`].
pub fn named(name: &str) -> Option<Task> {
    all().into_iter().find(|task| task.name() == name)
}

/// A task, to be shared between a model, its batches and their threads.
pub type Task = Arc<dyn Objective>;

/// What a task defines.
pub trait Objective: Send + Sync {
    /// Its name in shards, logs and reports.
    fn name(&self) -> &str;

    /// What people call its head.
    fn description(&self) -> &str {
        self.name()
    }

    /// The tokens of `example` whose states its head reads, each with its label.
    fn targets(&self, example: &Example) -> Vec<(usize, Label)>;

    /// Whether its labels are tokens, so that its loss has a perplexity and a unigram baseline.
    fn predicts_tokens(&self) -> bool {
        false
    }

    /// Whether its head's output is the predicted number itself, and no logit.
    fn predicts_values(&self) -> bool {
        false
    }

    /// The loss of one target above which, on average, a run has diverged.
    fn divergence_threshold(&self, _label: Label, _config: &Config) -> f64 {
        1e9
    }

    /// Declares its head on `encoder`.
    fn head(
        &self,
        config: &Config,
        encoder: &dyn Encoder,
        parameters: &mut Parameters,
    ) -> Box<dyn Head>;

    /// What an evaluation reports beside the loss.
    fn metric(&self) -> &dyn Metric;

    /// How it is exported as a model of its own. `None` if its family's pretraining checkpoints
    /// have a place for its head.
    fn export(&self) -> Option<Export> {
        None
    }
}

/// How one target was predicted.
#[derive(Clone, Copy, Debug)]
pub struct Prediction {
    /// Its loss.
    pub loss: f32,
    /// Whether the likeliest class is the label.
    pub is_right: bool,
    /// From a head with one output: that logit or score.
    pub output: f32,
}

impl From<Score> for Prediction {
    fn from(score: Score) -> Self {
        Self { loss: score.loss, is_right: score.is_top, output: 0.0 }
    }
}

/// The labels of targets that are classes.
fn class_ids(pass: &Pass, targets: &Targets) -> Indices {
    pass.backend.indices(targets.labels.iter().map(|label| label.class()).collect())
}

/// A task's layers. In each method `states` are those of `targets` after the last layer, `[N, H]`.
pub trait Head: Send + Sync {
    /// Its weights, without any that are the encoder's.
    fn slots(&self) -> Vec<Slot>;

    /// Those of them that have a value for each token of the vocabulary.
    fn slots_by_token(&self) -> Vec<Slot> {
        Vec::new()
    }

    /// If its last layer's matrix is the tokens' embeddings: the weights that scale that layer's input.
    fn slots_before_embeddings(&self) -> Vec<Slot> {
        Vec::new()
    }

    /// What comes before its last layer, if that is a classifier.
    fn readout(&self) -> Option<&Readout> {
        None
    }

    /// The weights of the final classification layer.
    fn classifier_slots(&self) -> Vec<Slot> {
        Vec::new()
    }

    /// What Transformers' class for this head calls `parameter`.
    fn stock_name(&self, parameter: &Parameter) -> String {
        let classifier = self.readout().map_or(CLASSIFIER, |readout| readout.classifier);
        match parameter.name.rsplit_once('.') {
            Some((_, part)) if self.classifier_slots().contains(&parameter.slot) => {
                format!("{classifier}.{part}")
            }
            _ => parameter.name.clone(),
        }
    }

    /// The stream of random numbers for the weight with this index among [`Head::slots`]. With
    /// `None` it follows on from the encoder's.
    fn random_stream(&self, _index: usize) -> Option<u64> {
        None
    }

    /// Adjusts the random weights of a head that is wholly new, as `init` asks.
    fn initialize(&self, _values: &mut Values, _init: Init) {}

    /// The logits, `[N, classes]` on the CPU.
    fn logits(&self, pass: &Pass, states: Activations, targets: &Targets) -> Tensor<2>;

    /// One prediction for each target.
    fn predict(&self, pass: &Pass, states: Activations, targets: &Targets) -> Vec<Prediction>;

    /// One term for each target. What is differentiated is `scale` times their sum.
    fn loss(&self, pass: &Pass, states: Activations, targets: &Targets, scale: f32) -> Loss;
}
