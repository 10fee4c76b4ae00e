//! Runs each operation on two backends with the same random inputs, and compares the results. It
//! serves the tests, where the reference is the twins, and the check of a device before a run.

use std::panic::{AssertUnwindSafe, catch_unwind};

use burn::tensor::{DType, Device};
use toolkit::random::Random;

use crate::{
    Activation, Activations, Attention, Backend, Dropout, Failure, Flat, Gradients, Indices,
    Layout, Linear, Lookup, Norm, Root, Rule, SlotUpdate, Update, Weight, backward, tensor,
};

/// The sizes that the operations are tried at.
#[derive(Clone, Debug)]
pub struct Sizes {
    /// The sequences' lengths.
    pub sequences: Vec<usize>,
    /// The width of the input, a multiple of `heads`.
    pub hidden: usize,
    /// The number of attention heads.
    pub heads: usize,
    /// The other side of a linear layer, the vocabulary, and the height of a table.
    pub outputs: usize,
    /// The rate of dropout.
    pub dropout: f32,
    /// Attention's window.
    pub window: Option<usize>,
}

/// Named lists of numbers: outputs and gradients.
pub type Results = Vec<(String, Vec<f32>)>;

/// How far a backend is from the reference in one operation.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// The operation.
    pub operation: &'static str,
    /// The result that differs most, or why there is none.
    pub result: String,
    /// Its largest difference, as a share of its largest value, or of 1 if that is more. Infinite
    /// where the backend failed or gave NaN.
    pub error: f32,
}

impl Comparison {
    /// Runs `run` on both.
    pub fn new(
        operation: &'static str,
        backend: &dyn Backend,
        expected: &Results,
        run: impl FnOnce(&dyn Backend) -> Results,
    ) -> Self {
        let found = match catch_unwind(AssertUnwindSafe(|| run(backend))) {
            Ok(found) => found,
            Err(panic) => {
                return Self {
                    operation,
                    result: Failure::from_panic(&*panic).to_string(),
                    error: f32::INFINITY,
                };
            }
        };
        assert_eq!(found.len(), expected.len());
        let errors = found
            .iter()
            .zip(expected)
            .map(|((name, found), (_, expected))| (name, error(found, expected)));
        let (result, error) = errors.max_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a result");
        Self { operation, result: result.clone(), error }
    }
}

fn error(found: &[f32], expected: &[f32]) -> f32 {
    if found.len() != expected.len() || !found.iter().chain(expected).all(|value| value.is_finite())
    {
        return f32::INFINITY;
    }
    let size = expected.iter().fold(1.0_f32, |size, value| size.max(value.abs()));
    found.iter().zip(expected).fold(0.0_f32, |most, (a, b)| most.max((a - b).abs())) / size
}

/// The error that rounding stays below in a precision, and that a wrong kernel does not.
pub fn tolerance(precision: DType) -> f32 {
    if precision == DType::F32 { 1e-4 } else { 4e-2 }
}

/// One of a backend's operations, with inputs for it.
#[derive(Clone, Copy)]
pub struct Operation {
    /// What messages call it.
    pub name: &'static str,
    run: fn(&Trial) -> Results,
}

impl Operation {
    /// Its outputs and gradients.
    pub fn results(self, backend: &dyn Backend, sizes: &Sizes) -> Results {
        (self.run)(&Trial { backend, sizes, tokens: sizes.sequences.iter().sum() })
    }

    /// Compares `backend` with `reference`.
    pub fn compare(
        self,
        backend: &dyn Backend,
        reference: &dyn Backend,
        sizes: &Sizes,
    ) -> Comparison {
        let expected = self.results(reference, sizes);
        Comparison::new(self.name, backend, &expected, |backend| self.results(backend, sizes))
    }
}

/// The operations of the forward and backward passes. The simpler ones come first, so the first
/// that fails is the likeliest cause.
pub const LAYERS: [Operation; 10] = [
    Operation { name: "embeddings", run: embeddings },
    Operation { name: "picking rows", run: picking_rows },
    Operation { name: "dropout", run: dropout },
    Operation { name: "logits", run: logits },
    Operation { name: "linear with tanh", run: |trial| linear(trial, Activation::Tanh) },
    Operation { name: "linear with GELU", run: |trial| linear(trial, Activation::Gelu) },
    Operation { name: "layer norm", run: layer_norm },
    Operation { name: "residual norm", run: residual_norm },
    Operation { name: "attention", run: attention },
    Operation { name: "decoder", run: decoder },
];

/// The optimizers' steps, with clipping.
pub const OPTIMIZERS: [Operation; 2] = [
    Operation { name: "AdamW", run: |trial| optimizer(trial, |step| Rule::AdamW { step }) },
    Operation { name: "Muon", run: |trial| optimizer(trial, |_| Rule::Muon) },
];

/// Normal numbers that depend on the seed alone.
pub fn normal(seed: u64, count: usize, deviation: f32) -> Vec<f32> {
    let mut random = Random::new(&[seed]);
    (0..count).map(|_| deviation * random.normal()).collect()
}

struct Trial<'a> {
    backend: &'a dyn Backend,
    sizes: &'a Sizes,
    tokens: usize,
}

/// A group of weights: its name, the number of its tensors, their shape and their deviation.
type Group = (&'static str, usize, [usize; 2], f32);

impl Trial<'_> {
    fn linear_groups(&self, count: usize, inputs: usize, outputs: usize) -> [Group; 2] {
        [
            ("weight", count, [outputs, inputs], (inputs as f32).powf(-0.5)),
            ("bias", count, [1, outputs], 1.0),
        ]
    }

    fn norm_groups(&self) -> [Group; 2] {
        ["norm weight", "norm bias"].map(|name| (name, 1, [1, self.sizes.hidden], 1.0))
    }

    fn dropout(&self) -> Option<Dropout> {
        let keys = (0..self.tokens as u64).map(|token| Random::new(&[token]).bits() as u32);
        Dropout::new(self.sizes.dropout, 5, &self.backend.indices(keys.collect()))
    }

    /// Some occur often, and others never.
    fn indices(&self, count: usize, below: usize) -> Indices {
        self.backend.indices((0..count).map(|n| (n * n % below) as u32).collect())
    }

    fn random_weights(&self, groups: &[Group]) -> Flat {
        let layout = Layout::new(groups.iter().map(|&(_, count, shape, _)| vec![shape; count]));
        let weights = self.backend.allocate_weights(layout);
        let deviations = groups.iter().flat_map(|&(_, count, _, deviation)| vec![deviation; count]);
        for (slot, deviation) in deviations.enumerate() {
            weights
                .write(slot, &normal(slot as u64, weights.layout().range(slot).len(), deviation));
        }
        weights
    }

    /// The output without autodiff, and every gradient with it. `operation` returns its output's
    /// values and, when it is tracked, its root.
    ///
    /// The tracked pass uses the operation twice, so that it must both replace a stale gradient and
    /// add to a fresh one.
    fn differentiate<const N: usize>(
        &self,
        input_widths: [usize; N],
        groups: &[Group],
        operation: impl Fn([Activations; N], &[Weight], bool) -> (Vec<f32>, Option<Root>),
    ) -> Results {
        let (backend, weights) = (self.backend, self.random_weights(groups));
        let gradients = Gradients::new(backend.allocate(weights.layout().clone()));
        for slot in 0..weights.layout().slots() {
            gradients.write(slot, &vec![7.0; weights.layout().range(slot).len()]);
        }
        gradients.clear();
        let mut end = 0;
        let slots = Vec::from_iter(groups.iter().map(|&(_, count, ..)| {
            end += count;
            end - count..end
        }));
        let weights_with = |gradients| {
            Vec::from_iter(slots.iter().map(|own| weights.weight(own.clone(), gradients)))
        };
        let inputs: [Activations; N] = std::array::from_fn(|index| {
            let shape = [self.tokens, input_widths[index]];
            backend.upload(normal(100 + index as u64, shape[0] * shape[1], 1.0), shape).into()
        });

        let mut results =
            vec![("output".into(), operation(inputs.clone(), &weights_with(None), false).0)];
        let tracked = inputs.map(Activations::tracked);
        let uses = [(); 2].map(|()| {
            operation(
                tracked.each_ref().map(|(input, _)| input.clone()),
                &weights_with(Some(&gradients)),
                true,
            )
        });
        results.push(("output with autodiff".into(), uses[0].0.clone()));
        backward(uses.into_iter().filter_map(|(_, root)| root));
        for (index, (_, caught)) in tracked.into_iter().enumerate() {
            let gradient = caught.take().map(|gradient| backend.values(&gradient));
            results
                .push((format!("gradient of input {}", index + 1), gradient.unwrap_or_default()));
        }
        for (&(name, ..), own) in groups.iter().zip(slots) {
            let gradient = own.flat_map(|slot| gradients.read(slot).unwrap_or_default());
            results.push((format!("gradient of the {name}"), gradient.collect()));
        }
        results
    }

    /// [`Trial::differentiate`] with a random gradient for the output.
    fn layer<const N: usize>(
        &self,
        input_widths: [usize; N],
        groups: &[Group],
        operation: impl Fn([Activations; N], &[Weight]) -> Activations,
    ) -> Results {
        self.differentiate(input_widths, groups, |inputs, weights, is_tracked| {
            let y = operation(inputs, weights);
            let (values, shape) = (self.backend.values(y.exact()), y.exact().dims());
            let gradient = || self.backend.upload(normal(99, values.len(), 1.0), shape);
            let root = is_tracked.then(|| y.with_gradient(gradient()));
            (values, root)
        })
    }
}

fn linear_of(weights: &[Weight]) -> Linear {
    Linear::new(weights[0].clone(), weights[1].clone())
}

fn norm_of(weights: &[Weight]) -> Norm {
    Norm { weight: weights[0].clone(), bias: weights[1].clone(), epsilon: 1e-12 }
}

fn embeddings(trial: &Trial) -> Results {
    let Sizes { hidden, outputs, .. } = *trial.sizes;
    let groups = [("words", outputs), ("segments", 2), ("positions", 67)];
    trial.layer([], &groups.map(|(name, rows)| (name, 1, [rows, hidden], 1.0)), |[], tables| {
        let lookup = |table: &Weight| Lookup {
            table: table.clone(),
            rows: trial.indices(trial.tokens, table.shape[0]),
        };
        trial.backend.embed(&Vec::from_iter(tables.iter().map(lookup)))
    })
}

fn picking_rows(trial: &Trial) -> Results {
    let rows = trial.indices(trial.sizes.outputs.min(301), trial.tokens);
    trial.layer([trial.sizes.hidden], &[], |[x], _| trial.backend.pick_rows(x, &rows))
}

fn dropout(trial: &Trial) -> Results {
    trial.layer([trial.sizes.hidden], &[], |[x], _| match trial.dropout() {
        Some(dropout) => trial.backend.dropout(x, &dropout),
        None => {
            trial.backend.pick_rows(x, &trial.backend.indices((0..trial.tokens as u32).collect()))
        }
    })
}

fn linear(trial: &Trial, activation: Activation) -> Results {
    let Sizes { hidden, outputs, .. } = *trial.sizes;
    trial.layer([hidden], &trial.linear_groups(1, hidden, outputs), |[x], weights| {
        trial.backend.linear(x, &linear_of(weights), activation)
    })
}

fn logits(trial: &Trial) -> Results {
    let Sizes { hidden, outputs, .. } = *trial.sizes;
    trial.differentiate(
        [hidden],
        &trial.linear_groups(1, hidden, outputs),
        |[x], weights, is_tracked| {
            let logits = trial.backend.logits(x, &linear_of(weights));
            let values = crate::values(&logits);
            let gradient = tensor(normal(99, values.len(), 1.0), logits.dims(), &Device::flex());
            (values, is_tracked.then(|| Activations::from(logits).with_gradient(gradient)))
        },
    )
}

fn layer_norm(trial: &Trial) -> Results {
    trial.layer([trial.sizes.hidden], &trial.norm_groups(), |[x], weights| {
        trial.backend.layer_norm(x, &norm_of(weights), trial.dropout().as_ref())
    })
}

fn residual_norm(trial: &Trial) -> Results {
    let Sizes { hidden, outputs, .. } = *trial.sizes;
    let groups = [trial.linear_groups(1, outputs, hidden), trial.norm_groups()].concat();
    trial.layer([outputs, hidden], &groups, |[x, residual], weights| {
        let (layer, norm) = (linear_of(weights), norm_of(&weights[2..]));
        trial.backend.residual_norm(x, &layer, trial.dropout().as_ref(), residual, &norm)
    })
}

fn attention(trial: &Trial) -> Results {
    let Sizes { ref sequences, hidden, heads, window, .. } = *trial.sizes;
    let sequences = trial.backend.sequences(sequences);
    let attention = Attention { sequences, heads, window, dropout: trial.dropout() };
    trial.layer([hidden], &trial.linear_groups(3, hidden, hidden), |[x], weights| {
        trial.backend.self_attention(x, &linear_of(weights), &attention)
    })
}

fn decoder(trial: &Trial) -> Results {
    let (backend, Sizes { hidden, outputs, .. }) = (trial.backend, trial.sizes);
    let (groups, labels) =
        (trial.linear_groups(1, *hidden, *outputs), trial.indices(trial.tokens, *outputs));
    let mut results = trial.differentiate([*hidden], &groups, |[x], weights, _| {
        let mut loss = backend.decoder_loss(x, &linear_of(weights), &labels, 2.5);
        (loss.terms(backend), loss.take_root())
    });

    // One token leads by far, so that rounding cannot change which is on top.
    let weights = trial.random_weights(&groups);
    let mut bias = weights.read(1);
    bias[0] = 20.0;
    weights.write(1, &bias);
    let x = backend.upload(normal(100, trial.tokens * hidden, 1.0), [trial.tokens, *hidden]);
    let layer = linear_of(&[0..1, 1..2].map(|slots| weights.weight(slots, None)));
    let scores = backend.decoder_scores(x.into(), &layer, &labels);
    let (losses, tops) = scores.iter().map(|score| (score.loss, f32::from(score.is_top))).unzip();
    results.extend([("scores".into(), losses), ("top tokens".into(), tops)]);
    results
}

/// Three steps on a tall and two wide matrices and a vector, beside a weight without a gradient.
fn optimizer(trial: &Trial, rule: fn(u64) -> Rule) -> Results {
    let (backend, rows, columns) =
        (trial.backend, trial.sizes.outputs.min(300), trial.sizes.hidden);
    let groups = [(1, [rows, columns]), (1, [1, 5]), (2, [columns, rows]), (1, [1, columns])];
    let weights = trial.random_weights(&groups.map(|(count, shape)| ("", count, shape, 1.0)));
    let layout = weights.layout();
    let [first_moments, second_moments, gradients] =
        [(); 3].map(|()| backend.allocate(layout.clone()));
    let (gradients, used) = (Gradients::new(gradients), [0, 2, 3, 4]);
    let mut results = Results::new();
    for (step, max_grad_norm) in [(1, 0.0), (2, 3.0), (3, 1e9)] {
        for slot in used {
            gradients.write(slot, &normal(10 * step + slot as u64, layout.range(slot).len(), 1.0));
        }
        let slots = used.map(|slot| {
            let rule = if slot == 4 { Rule::AdamW { step: step + 5 } } else { rule(step) };
            SlotUpdate { slot, rule, weight_decay: 0.1 * slot as f64 }
        });
        let grad_norm = backend.update(&Update {
            weights: &weights,
            gradients: &gradients,
            first_moments: &first_moments,
            second_moments: &second_moments,
            slots: slots.into(),
            learning_rate: 0.5,
            betas: (0.9, 0.98),
            epsilon: 1e-3,
            max_grad_norm,
        });
        results.push(("gradient's norm".into(), backend.values(&grad_norm)));
    }
    for (name, flat) in [
        ("weights", &weights),
        ("first moments", &first_moments),
        ("second moments", &second_moments),
    ] {
        results.extend((0..layout.slots()).map(|slot| (name.into(), flat.read(slot))));
    }
    // A backend that keeps rounded weights must have written those too.
    let x = backend.upload(normal(100, 3 * rows, 1.0), [3, rows]);
    let layer = linear_of(&[2..3, 4..5].map(|slots| weights.weight(slots, None)));
    results.push(("next output".into(), crate::values(&backend.logits(x.into(), &layer))));
    results
}
