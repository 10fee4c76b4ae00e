//! Compares a backend with a reference on a shallow model, before a run trusts it.

use std::sync::Arc;

use bert_kernels::check::{
    self, ACTIVATIONS, Comparison, LAYERS, OPTIMIZERS, Operation, PRE_NORM_LAYERS, Results,
    SAMPLED_DECODER, Sizes,
};
use bert_kernels::{Backend, Loss};
use toolkit::random::Random;

use crate::{
    Batch, Classifier, Config, Export, Head, Model, Parameter, Role, Targets, Tokens, Unit,
};

/// One is longer than an attention tile and ModernBERT's window, and one is a single token.
const SEQUENCES: [usize; 3] = [70, 1, 25];
const WINDOW: usize = 40;
const VOCABULARY: usize = 250;
const DROPOUT: f64 = 0.1;

/// The sizes at which single operations are tried for a model.
fn sizes(config: &Config) -> Sizes {
    Sizes {
        sequences: SEQUENCES.into(),
        hidden: config.hidden_size,
        heads: config.num_attention_heads,
        outputs: config.intermediate_size,
        dropout: DROPOUT as f32,
        window: config.family.is_pre_norm().then_some(WINDOW),
    }
}

/// Each operation and optimizer that the model needs, alone at its width, and then
/// [`for_inference`]. Each runs only when it is asked for.
pub fn everything(
    backend: &Arc<dyn Backend>,
    reference: &Arc<dyn Backend>,
    config: &Config,
) -> impl Iterator<Item = Comparison> {
    let pre_norm = PRE_NORM_LAYERS.into_iter().filter(|_| config.family.is_pre_norm());
    let operations = LAYERS.into_iter().chain(pre_norm).chain([SAMPLED_DECODER]).chain(OPTIMIZERS);
    alone(operations, backend, reference, config).chain(for_inference(backend, reference, config))
}

/// Any unusual activation of the model alone, and then a whole layer.
pub fn for_inference(
    backend: &Arc<dyn Backend>,
    reference: &Arc<dyn Backend>,
    config: &Config,
) -> impl Iterator<Item = Comparison> {
    let used = [config.activation(), config.classifier_activation()];
    let unusual = ACTIVATIONS.into_iter().filter(move |(activation, _)| used.contains(activation));
    alone(unusual.map(|(_, operation)| operation), backend, reference, config)
        .chain(std::iter::once_with(|| whole_layer(backend, reference, config)))
}

fn alone(
    operations: impl Iterator<Item = Operation>,
    backend: &Arc<dyn Backend>,
    reference: &Arc<dyn Backend>,
    config: &Config,
) -> impl Iterator<Item = Comparison> {
    operations.map(|operation| operation.compare(&**backend, &**reference, &sizes(config)))
}

/// The outputs and every gradient of each kind of layer at the model's width, between its embeddings
/// and two heads. It has GELU whatever the model has, since rounding can flip ReLU's slope.
fn whole_layer(
    backend: &Arc<dyn Backend>,
    reference: &Arc<dyn Backend>,
    config: &Config,
) -> Comparison {
    let (stock, kinds_of_layers) = if config.family.is_pre_norm() {
        (Config::modernbert(), 2)
    } else {
        (Config::default(), 1)
    };
    let config = Config {
        vocab_size: VOCABULARY,
        hidden_size: config.hidden_size,
        num_hidden_layers: kinds_of_layers,
        num_attention_heads: config.num_attention_heads,
        intermediate_size: config.intermediate_size,
        max_position_embeddings: SEQUENCES[0],
        hidden_dropout_prob: DROPOUT,
        attention_probs_dropout_prob: DROPOUT,
        ..stock
    };
    let expected = results(&random_model(&config, reference.clone()));
    Comparison::new("a whole layer", &**backend, &expected, |_| {
        results(&random_model(&config, backend.clone()))
    })
}

/// A head on tokens and one on whole sequences, which between them use every operation.
fn two_heads() -> [Head; 2] {
    let classifier = Classifier::stock(Unit::Sequence, 1, Export::regression("score"));
    [Head::LANGUAGE_MODEL, Head::classifying("score", classifier)]
}

/// Unlike a new model, it has no bias of zero and no attention that is nearly uniform, which would
/// hide faults.
fn random_model(config: &Config, backend: Arc<dyn Backend>) -> Model {
    let mut model = Model::zeros(config.clone(), &two_heads(), backend);
    model.in_use.extend(two_heads().map(|head| head.name));
    for (&Parameter { shape: [rows, columns], role, slot, .. }, seed) in
        model.parameters().into_iter().zip(0..)
    {
        let (mean, deviation) = match role {
            Role::Embedding | Role::Linear | Role::Classifier => (0.0, (columns as f32).powf(-0.5)),
            Role::Bias => (0.0, 0.3),
            Role::Gain => (1.0, 0.3),
        };
        let values = check::normal(seed, rows * columns, deviation);
        model.weights().write(slot, &Vec::from_iter(values.iter().map(|value| mean + value)));
    }
    model
}

fn results(model: &Model) -> Results {
    let mut batch = Batch::default();
    let mut random = Random::new(&[]);
    let mut random_id = || (random.bits() % VOCABULARY as u64) as u32;
    let (mut masked, mut starts) = (Vec::new(), Vec::new());
    for (length, seed) in SEQUENCES.into_iter().zip(0..) {
        let ids = Vec::from_iter((0..length).map(|_| random_id()));
        let type_ids =
            &Vec::from_iter((0..length).map(|position| u32::from(2 * position > length)));
        let row = Tokens { type_ids, ..Tokens::of(&ids) };
        let start = batch.push_with_dropout(&row, Random::new(&[seed]));
        masked.extend((start + 1..start + length as u32).step_by(3));
        starts.push(start);
    }
    let labels = Vec::from_iter(masked.iter().map(|_| random_id()));
    let [language_model, score] = &two_heads();
    let targets = [
        Targets { head: language_model, tokens: &masked },
        Targets { head: score, tokens: &starts },
    ];

    let scores = model.forward(&batch, &targets[..1], |_, output| output.scores(labels.clone()));
    let gradients = model.new_gradients();
    // Sums and not means, so that no gradient is too small for its errors to show.
    let losses = model.backward(&batch, &targets, false, &gradients, |index, output| match index {
        0 => output.cross_entropy(labels.clone(), None, 1.0),
        _ => Loss::new(output.logits(), 1.0),
    });
    let terms = losses.iter().flatten().flat_map(|loss| loss.terms(model.backend()));
    let held_out = scores.iter().flatten().flatten().map(|score| score.loss);
    let mut results = vec![
        ("logits".into(), model.logits(&batch, targets[0])),
        ("held-out losses".into(), held_out.collect()),
        ("pair outputs".into(), model.logits(&batch, targets[1])),
        ("training loss".into(), vec![terms.map(f64::from).sum::<f64>() as f32]),
    ];
    for Parameter { name, slot, .. } in model.parameters() {
        results.push((format!("gradient of {name}"), gradients.read(*slot).unwrap_or_default()));
    }
    results
}
