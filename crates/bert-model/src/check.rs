//! Compares a backend with a reference on a model of one layer, before a run trusts it.

use std::sync::Arc;

use bert_kernels::Backend;
use bert_kernels::check::{self, Comparison, LAYERS, OPTIMIZERS, Results, Sizes};
use toolkit::random::Random;

use crate::{Batch, Config, Head, Model, Parameter, Role};

/// One is longer than an attention tile, and one is a single token.
const SEQUENCES: [usize; 3] = [70, 1, 25];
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
        window: None,
    }
}

/// Each operation and optimizer alone at the model's width, and then [`whole_layer`]. Each runs
/// only when it is asked for.
pub fn everything(
    backend: &Arc<dyn Backend>,
    reference: &Arc<dyn Backend>,
    config: &Config,
) -> impl Iterator<Item = Comparison> {
    let operations = LAYERS.into_iter().chain(OPTIMIZERS);
    let alone =
        operations.map(|operation| operation.compare(&**backend, &**reference, &sizes(config)));
    alone.chain(std::iter::once_with(|| whole_layer(backend, reference, config)))
}

/// The outputs and every gradient of one layer of the model's width, between its embeddings and
/// two heads.
pub fn whole_layer(
    backend: &Arc<dyn Backend>,
    reference: &Arc<dyn Backend>,
    config: &Config,
) -> Comparison {
    let config = Config {
        vocab_size: VOCABULARY,
        num_hidden_layers: 1,
        max_position_embeddings: SEQUENCES[0],
        type_vocab_size: 2,
        hidden_dropout_prob: DROPOUT,
        attention_probs_dropout_prob: DROPOUT,
        ..config.clone()
    };
    let expected = results(&random_model(&config, reference.clone()));
    Comparison::new("a whole layer", &**backend, &expected, |_| {
        results(&random_model(&config, backend.clone()))
    })
}

/// Unlike a new model, it has no bias of zero and no attention that is nearly uniform, which would
/// hide faults.
fn random_model(config: &Config, backend: Arc<dyn Backend>) -> Model {
    let mut model = Model::zeros(config.clone(), backend);
    model.heads.insert(Head::Relevance);
    for (Parameter { name, shape: [rows, columns], role }, seed) in
        model.parameters().into_iter().zip(0..)
    {
        let (mean, deviation) = match role {
            Role::Embedding | Role::Linear | Role::Classifier => (0.0, (columns as f32).powf(-0.5)),
            Role::Bias => (0.0, 0.3),
            Role::Gain => (1.0, 0.3),
        };
        let values = check::normal(seed, rows * columns, deviation);
        model.write(&name, &Vec::from_iter(values.iter().map(|value| mean + value)));
    }
    model
}

fn results(model: &Model) -> Results {
    let (mut batch, mut random) = (Batch::default(), Random::new(&[]));
    for (number, length) in SEQUENCES.into_iter().enumerate() {
        let mut id = || (random.bits() % VOCABULARY as u64) as u32;
        let ids = Vec::from_iter((0..length).map(|_| id()));
        let segments = Vec::from_iter((0..length).map(|position| u32::from(2 * position > length)));
        let targets = (1..length).step_by(3).map(|position| (position, id()));
        batch.push(&ids, &segments, &[length], targets, Random::new(&[number as u64]));
        batch.label_last_unit(Head::Relevance, (number % 2) as f32);
    }
    let (scores, gradients) = (model.scores(&batch), model.new_gradients());
    // Sums and not means, so that no gradient is too small for its errors to show.
    let losses = model.backward(&batch, [1.0, 1.0], false, &gradients);
    let mut results = vec![
        ("logits".into(), model.logits(&batch)),
        ("held-out losses".into(), scores.targets.iter().map(|score| score.loss).collect()),
        ("pair outputs".into(), losses.units.iter().map(|unit| unit.output).collect()),
        ("training loss".into(), vec![losses.targets(model.backend()) as f32]),
    ];
    for Parameter { name, .. } in model.parameters() {
        let gradient = gradients.read(model.slot(&name)).unwrap_or_default();
        results.push((format!("gradient of {name}"), gradient));
    }
    results
}
