//! Compares a backend with a reference on a model of one layer, before a run trusts it.

use std::sync::Arc;

use bert_kernels::Backend;
use bert_kernels::check::{self, Comparison, LAYERS, OPTIMIZERS, Results, Sizes};
use toolkit::random::Random;

use crate::tasks::{self, Task};
use crate::{Batch, Config, Example, Model, Parameter, Role};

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

/// A task on tokens and one on whole sequences, which between them use every operation.
fn two_tasks() -> Vec<Task> {
    let on_sequences = tasks::all().into_iter().find(|task| task.export().is_some());
    [tasks::language_model()].into_iter().chain(on_sequences).collect()
}

/// Unlike a new model, it has no bias of zero and no attention that is nearly uniform, which would
/// hide faults.
fn random_model(config: &Config, backend: Arc<dyn Backend>) -> Model {
    let mut model = Model::zeros(config.clone(), &two_tasks(), backend);
    model.in_use.extend(two_tasks().iter().map(|task| task.name().into()));
    for (&Parameter { shape: [rows, columns], role, slot, .. }, seed) in
        model.parameters().into_iter().zip(0..)
    {
        let (mean, deviation) = match role {
            Role::Embedding | Role::Linear | Role::Classifier => (0.0, (columns as f32).powf(-0.5)),
            Role::Bias => (0.0, 0.3),
            Role::Gain => (1.0, 0.3),
        };
        let values = check::normal(seed, rows * columns, deviation);
        model.weights.write(slot, &Vec::from_iter(values.iter().map(|value| mean + value)));
    }
    model
}

fn results(model: &Model) -> Results {
    let mut batch = Batch::new(&model.tasks());
    let mut random = Random::new(&[]);
    for (number, length) in SEQUENCES.into_iter().enumerate() {
        let mut id = || (random.bits() % VOCABULARY as u64) as u32;
        let ids = Vec::from_iter((0..length).map(|_| id()));
        let example = Example {
            type_ids: &Vec::from_iter((0..length).map(|position| u32::from(2 * position > length))),
            token_labels: &Vec::from_iter((1..length).step_by(3).map(|position| (position, id()))),
            sequence_label: Some((number % 2) as f32),
            ..Example::of(&ids)
        };
        batch.push_with_dropout(&example, Random::new(&[number as u64]));
    }
    let predictions = model.predict(&batch);
    let gradients = model.new_gradients();
    // Sums and not means, so that no gradient is too small for its errors to show.
    let losses = model.backward(&batch, &[1.0, 1.0], false, &gradients);
    let terms = losses.iter().flatten().flat_map(|loss| loss.terms(model.backend()));
    let mut results = vec![
        ("logits".into(), model.logits(&batch)),
        ("held-out losses".into(), predictions[0].iter().map(|own| own.loss).collect()),
        ("pair outputs".into(), predictions[1].iter().map(|own| own.output).collect()),
        ("training loss".into(), vec![terms.map(f64::from).sum::<f64>() as f32]),
    ];
    for Parameter { name, slot, .. } in model.parameters() {
        results.push((format!("gradient of {name}"), gradients.read(*slot).unwrap_or_default()));
    }
    results
}
