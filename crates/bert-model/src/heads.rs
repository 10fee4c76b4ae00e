//! The layers on top of an encoder, which turn the states of some tokens into logits.

use bert_kernels::{Activations, Backend, Gradients, Loss, Sample, Score, Tensor};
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
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    /// Its outputs are the vocabulary.
    LanguageModel,
    Classifier(Classifier),
    /// Its outputs are a sequence's pooled state, and it has no weights.
    Embedding(Pooling),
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
    pub const LANGUAGE_MODEL: Self = Self { name: "mlm", kind: Kind::LanguageModel };

    /// A head that ends in a linear layer.
    pub fn classifying(name: &'static str, classifier: Classifier) -> Self {
        Self { name, kind: Kind::Classifier(classifier) }
    }

    /// The head of an embedding model, which is exported as the bare encoder.
    pub fn embedding(pooling: Pooling) -> Self {
        Self { name: "embedding", kind: Kind::Embedding(pooling) }
    }

    fn classifier(&self) -> Option<&Classifier> {
        match &self.kind {
            Kind::Classifier(classifier) => Some(classifier),
            Kind::LanguageModel | Kind::Embedding(_) => None,
        }
    }

    pub(crate) fn is_embedding(&self) -> bool {
        matches!(self.kind, Kind::Embedding(_))
    }

    /// Whether its outputs are the vocabulary. Its last matrix is then the embedding table.
    pub fn is_language_model(&self) -> bool {
        matches!(self.kind, Kind::LanguageModel)
    }

    /// Whether each of its targets is a token, and not a whole sequence.
    pub fn labels_tokens(&self) -> bool {
        matches!(
            self.kind,
            Kind::LanguageModel | Kind::Classifier(Classifier { unit: Unit::Token, .. })
        )
    }

    /// What messages call it.
    pub fn description(&self) -> &'static str {
        if self.is_language_model() { "masked language model (MLM)" } else { self.name }
    }

    /// Whether a pretraining checkpoint of Transformers has no place for its last layer.
    pub(crate) fn is_stored_apart(&self) -> bool {
        self.classifier().is_some_and(|own| own.export.is_some() || own.is_bare)
    }

    /// The class that it is exported as, if it is a model of its own.
    pub fn export(&self) -> Option<&Export> {
        self.classifier()?.export.as_ref()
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
        Head::classifying("classification", classifier)
    }
}

/// A head's weights in a network.
pub(crate) struct HeadLayers {
    pub(crate) head: Head,
    /// All that comes before the last layer.
    readout: Readout,
    last: Option<Linear>,
    dropout_site: Option<usize>,
}

impl HeadLayers {
    pub(crate) fn declare(
        head: &Head,
        config: &Config,
        encoder: &dyn Encoder,
        parameters: &mut Parameters,
    ) -> Self {
        let plain =
            Self { head: head.clone(), readout: Readout::PLAIN, last: None, dropout_site: None };
        let classifier = match &head.kind {
            Kind::Classifier(classifier) => classifier,
            &Kind::Embedding(pooling) => {
                return Self { readout: Readout { pooling, ..Readout::PLAIN }, ..plain };
            }
            Kind::LanguageModel => {
                let (transform, last) = encoder.vocabulary_decoder(config, parameters);
                let readout = Readout { projection: Some(transform), ..Readout::PLAIN };
                return Self { readout, last: Some(last), ..plain };
            }
        };
        let readout = match classifier.is_bare {
            true => Readout::PLAIN,
            false => encoder.readout(config, parameters, classifier.unit),
        };
        let module = classifier.module.unwrap_or(readout.classifier);
        Self {
            head: head.clone(),
            readout,
            last: Some(Linear::classifier(
                parameters,
                module,
                config.hidden_size,
                classifier.outputs,
            )),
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
        self.last
            .filter(|_| !self.head.is_language_model())
            .iter()
            .flat_map(Linear::slots)
            .collect()
    }

    /// In a language model's head, the bias with a value for each token of the vocabulary.
    pub(crate) fn decoder_bias(&self) -> Option<Slot> {
        self.last?.bias.filter(|_| self.head.is_language_model())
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
        let stream = self.head.classifier()?.random_stream?;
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
        let last = self.last.map(|last| last.weights(pass));
        HeadOutput { backend: pass.backend, gradients: pass.gradients(), features, last }
    }
}

/// A head's pass up to its last layer. The cross-entropy takes that layer into its own kernel, so that
/// the logits, `[N, V]`, are never all in memory.
pub struct HeadOutput<'a> {
    backend: &'a dyn Backend,
    gradients: Option<&'a Gradients>,
    features: Activations,
    last: Option<bert_kernels::Linear>,
}

const NO_CLASSES: &str = "an embedding has no classes";

impl HeadOutput<'_> {
    /// The logits or the embeddings, `[N, outputs]`, on the CPU. A loss on them is differentiated by autodiff.
    pub fn logits(self) -> Tensor<2> {
        match &self.last {
            Some(last) => self.backend.logits(self.features, last),
            None => self.backend.outputs(self.features, self.gradients),
        }
    }

    /// The cross-entropy of each target with its class, over all outputs or a `sample` of them. What is
    /// differentiated is `scale` times their sum.
    pub fn cross_entropy(self, classes: Vec<u32>, sample: Option<&Sample>, scale: f32) -> Loss {
        let Self { backend, features, last, .. } = self;
        let last = last.expect(NO_CLASSES);
        let classes = backend.indices(classes);
        match sample {
            Some(sample) => backend.sampled_decoder_loss(features, &last, &classes, sample, scale),
            None => backend.decoder_loss(features, &last, &classes, scale),
        }
    }

    /// Each target's cross-entropy, and whether its class is the likeliest.
    pub fn scores(self, classes: Vec<u32>) -> Vec<Score> {
        let last = self.last.expect(NO_CLASSES);
        self.backend.decoder_scores(self.features, &last, &self.backend.indices(classes))
    }
}
