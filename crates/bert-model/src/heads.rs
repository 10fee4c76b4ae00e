//! The layers on top of an encoder, which turn the states of some tokens into logits.

use bert_kernels::{Activations, Backend, Loss, Sample, Score, Tensor};
use toolkit::random::key;

use crate::config::Config;
use crate::encoders::Encoder;
use crate::families::Pooling;
use crate::init::INIT_STREAM;
use crate::layers::{Linear, Projection};
use crate::parameters::{Parameter, Parameters, Slot};
use crate::pass::Pass;
use crate::readout::Readout;
use crate::stock::{Export, StockHead, Unit};

/// Describes a head. A model knows its heads by their names.
#[derive(Clone)]
pub struct Head {
    /// The name in logs and reports.
    pub name: &'static str,
    /// `None` for the language model's head, whose outputs are the vocabulary.
    pub classifier: Option<Classifier>,
}

/// The family's pooler and dropout, and then a linear layer.
#[derive(Clone)]
pub struct Classifier {
    /// Whether it reads whole sequences or single tokens.
    pub unit: Unit,
    /// The number of logits for each target.
    pub outputs: usize,
    /// The name of the linear layer, unless that is the family's stock classifier.
    pub module: Option<&'static str>,
    /// Whether there is dropout before the linear layer.
    pub has_dropout: bool,
    /// Whether the linear layer reads the last states as they are. No stock class has a place for such a head.
    pub is_bare: bool,
    /// A number that keeps its random weights apart from those of other heads. With `None` they
    /// follow on from the encoder's.
    pub random_stream: Option<u64>,
    /// The class that it is exported as. `None` if the family's pretraining checkpoints have a place
    /// for it.
    pub export: Option<Export>,
}

impl Classifier {
    /// The head of Transformers' class `export`.
    pub fn stock(unit: Unit, outputs: usize, export: Export) -> Self {
        let export = Some(export);
        Self {
            unit,
            outputs,
            module: None,
            has_dropout: true,
            is_bare: false,
            random_stream: None,
            export,
        }
    }
}

impl Head {
    /// The head that every pretrained checkpoint has, and that fills masks.
    pub const LANGUAGE_MODEL: Self = Self { name: "mlm", classifier: None };

    /// Whether its outputs are the vocabulary. Its last matrix is then the embedding table.
    pub fn is_language_model(&self) -> bool {
        self.classifier.is_none()
    }

    /// What messages call it.
    pub fn description(&self) -> &'static str {
        if self.is_language_model() { "masked language model (MLM)" } else { self.name }
    }

    /// Whether a pretraining checkpoint of Transformers has no place for its last layer.
    pub(crate) fn is_stored_apart(&self) -> bool {
        self.classifier.as_ref().is_some_and(|own| own.export.is_some() || own.is_bare)
    }

    /// The class that it is exported as, if it is a model of its own.
    pub fn export(&self) -> Option<&Export> {
        self.classifier.as_ref()?.export.as_ref()
    }
}

impl StockHead {
    /// Its layers, for running it. They are the same whatever its logits mean.
    pub fn as_head(&self) -> Head {
        let classifier = Classifier {
            unit: self.unit,
            outputs: self.labels.len(),
            module: None,
            has_dropout: true,
            is_bare: false,
            random_stream: None,
            export: None,
        };
        Head { name: "classification", classifier: Some(classifier) }
    }
}

/// A head's weights in a network.
pub(crate) struct HeadLayers {
    pub(crate) head: Head,
    /// All that comes before the last layer.
    readout: Readout,
    last: Linear,
    dropout_site: Option<usize>,
}

impl HeadLayers {
    pub(crate) fn declare(
        head: &Head,
        config: &Config,
        encoder: &dyn Encoder,
        parameters: &mut Parameters,
    ) -> Self {
        let Some(classifier) = &head.classifier else {
            let (transform, last) = encoder.vocabulary_decoder(config, parameters);
            let readout = Readout { projection: Some(transform), ..Readout::PLAIN };
            return Self { head: head.clone(), readout, last, dropout_site: None };
        };
        let readout = match classifier.is_bare {
            true => Readout::PLAIN,
            false => encoder.readout(config, parameters, classifier.unit),
        };
        let module = classifier.module.unwrap_or(readout.classifier);
        Self {
            head: head.clone(),
            readout,
            last: Linear::classifier(parameters, module, config.hidden_size, classifier.outputs),
            dropout_site: classifier.has_dropout.then(|| encoder.dropout_sites()),
        }
    }

    pub(crate) fn pooling(&self) -> Pooling {
        self.readout.pooling
    }

    /// Its weights, without the embedding table.
    pub(crate) fn slots(&self) -> Vec<Slot> {
        let projection = self.readout.projection.iter().flat_map(Projection::slots);
        projection.chain(self.classifier_slots()).chain(self.decoder_bias()).collect()
    }

    /// The weights of the final classification layer.
    pub(crate) fn classifier_slots(&self) -> Vec<Slot> {
        if self.head.is_language_model() { Vec::new() } else { self.last.slots() }
    }

    /// In a language model's head, the bias with a value for each token of the vocabulary.
    pub(crate) fn decoder_bias(&self) -> Option<Slot> {
        self.last.bias.filter(|_| self.head.is_language_model())
    }

    /// In a language model's head, the gain and then any bias of the norm before the decoder.
    pub(crate) fn decoder_norm_slots(&self) -> Vec<Slot> {
        let transform = self.readout.projection.filter(|_| self.head.is_language_model());
        transform.and_then(|layers| layers.norm).map(|norm| norm.slots()).unwrap_or_default()
    }

    /// What Transformers' class for this head calls `parameter`.
    pub(crate) fn stock_name(&self, parameter: &Parameter) -> String {
        match parameter.name.rsplit_once('.') {
            Some((_, part)) if self.classifier_slots().contains(&parameter.slot) => {
                format!("{}.{part}", self.readout.classifier)
            }
            _ => parameter.name.clone(),
        }
    }

    /// The stream of random numbers for the weight with this index among [`HeadLayers::slots`].
    pub(crate) fn random_stream(&self, index: usize) -> Option<u64> {
        let stream = self.head.classifier.as_ref()?.random_stream?;
        Some(key(&[INIT_STREAM, stream, index as u64]))
    }

    /// `states` are those of `tokens` after the encoder, `[N, H]`.
    pub(crate) fn forward<'a>(
        &self,
        pass: &Pass<'a>,
        states: Activations,
        tokens: &[u32],
    ) -> HeadOutput<'a> {
        let features = self.readout.forward(pass, states, tokens, self.dropout_site);
        HeadOutput { backend: pass.backend, features, last: self.last.weights(pass) }
    }
}

/// A head's pass up to its last layer. The cross-entropy takes that layer into its own kernel, so that
/// the logits, `[N, V]`, are never all in memory.
pub struct HeadOutput<'a> {
    backend: &'a dyn Backend,
    features: Activations,
    last: bert_kernels::Linear,
}

impl HeadOutput<'_> {
    /// The logits, `[N, outputs]`, on the CPU. A loss on them is differentiated by autodiff.
    pub fn logits(self) -> Tensor<2> {
        self.backend.logits(self.features, &self.last)
    }

    /// The cross-entropy of each target with its class, over all outputs or a `sample` of them. What is
    /// differentiated is `scale` times their sum.
    pub fn cross_entropy(self, classes: Vec<u32>, sample: Option<&Sample>, scale: f32) -> Loss {
        let Self { backend, features, last } = self;
        let classes = backend.indices(classes);
        match sample {
            Some(sample) => backend.sampled_decoder_loss(features, &last, &classes, sample, scale),
            None => backend.decoder_loss(features, &last, &classes, scale),
        }
    }

    /// Each target's cross-entropy, and whether its class is the likeliest.
    pub fn scores(self, classes: Vec<u32>) -> Vec<Score> {
        self.backend.decoder_scores(self.features, &self.last, &self.backend.indices(classes))
    }
}
