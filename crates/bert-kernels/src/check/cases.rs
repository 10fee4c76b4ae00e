//! A case for each of a backend's operations.

use burn_tensor::Device;

use super::{Operation, Results, Sizes, Trial, normal};
use crate::{
    Activation, Activations, Attention, Gradients, Linear, Lookup, Norm, Rope, Rule, Sample,
    SlotUpdate, Update, Weight, tensor,
};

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

/// What a pre-norm encoder without biases, such as ModernBERT, needs beside those.
pub const PRE_NORM_LAYERS: [Operation; 7] = [
    Operation { name: "mean of rows", run: mean_of_rows },
    Operation { name: "linear, no bias", run: linear_without_bias },
    Operation { name: "pre-norm", run: pre_norm },
    Operation { name: "residual linear", run: residual_linear },
    Operation { name: "pre-norm residual", run: pre_norm_residual },
    Operation { name: "GeGLU", run: geglu },
    Operation { name: "rotary attention", run: |trial| rotary_attention(trial, false) },
];

/// Made of two other operations, except on the CPU.
pub(super) const COMPOSED: [Operation; 3] = [
    Operation { name: "feed-forward", run: feed_forward },
    Operation { name: "gated feed-forward", run: gated_feed_forward },
    Operation { name: "attention of rows", run: |trial| rotary_attention(trial, true) },
];

/// The decoder under a sampled softmax.
pub const SAMPLED_DECODER: Operation = Operation { name: "sampled decoder", run: sampled_decoder };

/// The activations that [`LAYERS`] does not cover.
pub const ACTIVATIONS: [(Activation, Operation); 3] = [
    (Activation::Relu, Operation { name: "linear with ReLU", run: linear_with_relu }),
    (
        Activation::Silu,
        Operation { name: "linear with SiLU", run: |trial| linear(trial, Activation::Silu) },
    ),
    (
        Activation::ApproximateGelu,
        Operation {
            name: "approximate GELU",
            run: |trial| linear(trial, Activation::ApproximateGelu),
        },
    ),
];

/// The optimizers' steps, with clipping.
pub const OPTIMIZERS: [Operation; 2] = [
    Operation { name: "AdamW", run: |trial| optimizer(trial, |step| Rule::AdamW { step }) },
    Operation { name: "Muon", run: |trial| optimizer(trial, |_| Rule::Muon) },
];

fn linear_of(weights: &[Weight]) -> Linear {
    Linear::new(weights[0].clone(), weights[1].clone())
}

fn norm_of(weights: &[Weight]) -> Norm {
    Norm { weight: weights[0].clone(), bias: weights.get(1).cloned(), epsilon: 1e-12 }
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
        // Only heads have tanh.
        match activation {
            Activation::Tanh => trial.backend.head_linear(x, &linear_of(weights), activation),
            _ => trial.backend.linear(x, &linear_of(weights), activation),
        }
    })
}

/// Rounding could flip the slope at 0, so the biases keep every value far from there.
fn linear_with_relu(trial: &Trial) -> Results {
    let Sizes { hidden, outputs, .. } = *trial.sizes;
    let biases = Vec::from_iter([8.0, -8.0].into_iter().cycle().take(outputs));
    trial.layer([hidden], &trial.linear_groups(1, hidden, outputs), |[x], weights| {
        weights[1].values.write(1, &biases);
        trial.backend.linear(x, &linear_of(weights), Activation::Relu)
    })
}

fn linear_without_bias(trial: &Trial) -> Results {
    let Sizes { hidden, outputs, .. } = *trial.sizes;
    trial.layer([hidden], &trial.linear_groups(1, hidden, outputs)[..1], |[x], weights| {
        trial.backend.linear(x, &Linear::without_bias(weights[0].clone()), Activation::Gelu)
    })
}

fn geglu(trial: &Trial) -> Results {
    let Sizes { hidden, outputs, .. } = *trial.sizes;
    trial.layer([hidden], &trial.linear_groups(1, hidden, 2 * outputs)[..1], |[x], weights| {
        trial.backend.gated_linear(x, &weights[0], Activation::Gelu, trial.dropout().as_ref())
    })
}

fn residual_linear(trial: &Trial) -> Results {
    let Sizes { hidden, outputs, .. } = *trial.sizes;
    let groups = trial.linear_groups(1, outputs, hidden);
    trial.layer([outputs, hidden], &groups[..1], |[x, residual], weights| {
        trial.backend.residual_linear(x, &weights[0], trial.dropout().as_ref(), residual)
    })
}

fn pre_norm(trial: &Trial) -> Results {
    trial.layer([trial.sizes.hidden], &trial.norm_groups()[..1], |[x], weights| {
        trial.backend.pre_norm(x, &norm_of(weights))
    })
}

/// Two halves of a layer in a row, between which a backend may work in place.
fn pre_norm_residual(trial: &Trial) -> Results {
    let backend = trial.backend;
    let hidden = trial.sizes.hidden;
    let groups = [trial.linear_groups(1, hidden, hidden)[0], trial.norm_groups()[0]];
    trial.layer([hidden], &groups, |[x], weights| {
        let half = |x: Activations| {
            let normalized = backend.pre_norm(x.clone(), &norm_of(&weights[1..]));
            backend.residual_linear(normalized, &weights[0], None, x)
        };
        half(half(x))
    })
}

fn mean_of_rows(trial: &Trial) -> Results {
    let Sizes { ref sequences, hidden, .. } = *trial.sizes;
    trial.layer([hidden], &[], |[x], _| trial.backend.mean_rows(x, sequences))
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
        let layer = linear_of(weights);
        let norm = norm_of(&weights[2..]);
        trial.backend.residual_norm(x, &layer, trial.dropout().as_ref(), residual, &norm)
    })
}

fn feed_forward(trial: &Trial) -> Results {
    let Sizes { hidden, outputs, .. } = *trial.sizes;
    let [up, down] = [(hidden, outputs), (outputs, hidden)]
        .map(|(inputs, outputs)| trial.linear_groups(1, inputs, outputs));
    trial.layer([hidden], &[up, down, trial.norm_groups()].concat(), |[x], weights| {
        let layers = [&linear_of(weights), &linear_of(&weights[2..])];
        let norm = norm_of(&weights[4..]);
        trial.backend.feed_forward(x, layers, Activation::Gelu, trial.dropout().as_ref(), &norm)
    })
}

fn gated_feed_forward(trial: &Trial) -> Results {
    let Sizes { hidden, outputs, .. } = *trial.sizes;
    let groups = [(hidden, 2 * outputs), (outputs, hidden)]
        .map(|(inputs, outputs)| trial.linear_groups(1, inputs, outputs)[0]);
    trial.layer([hidden, hidden], &groups, |[x, residual], weights| {
        let (weights, dropout) = ([&weights[0], &weights[1]], trial.dropout());
        trial.backend.gated_feed_forward(x, weights, Activation::Gelu, dropout.as_ref(), residual)
    })
}

fn attention(trial: &Trial) -> Results {
    let Sizes { ref sequences, hidden, heads, window, .. } = *trial.sizes;
    let sequences = trial.backend.sequences(sequences);
    let attention = Attention { sequences, heads, window, rope: None, dropout: trial.dropout() };
    trial.layer([hidden], &trial.linear_groups(3, hidden, hidden), |[x], weights| {
        trial.backend.self_attention(x, &linear_of(weights), &attention)
    })
}

fn rotary_attention(trial: &Trial, picks_rows: bool) -> Results {
    let backend = trial.backend;
    let Sizes { ref sequences, hidden, heads, window, .. } = *trial.sizes;
    let positions =
        backend.indices(sequences.iter().flat_map(|&length| 0..length as u32).collect());
    let attention = Attention {
        sequences: backend.sequences(sequences),
        heads,
        window,
        rope: Some(Rope::new(backend, &positions, hidden / heads, 1000.0)),
        dropout: trial.dropout(),
    };
    trial.layer([hidden], &trial.linear_groups(1, hidden, 3 * hidden)[..1], |[x], weights| {
        let qkv = Linear::without_bias(weights[0].clone());
        if picks_rows {
            backend.attention_of_rows(x, &qkv, &attention, &trial.indices(40, trial.tokens))
        } else {
            backend.self_attention(x, &qkv, &attention)
        }
    })
}

fn decoder(trial: &Trial) -> Results {
    let backend = trial.backend;
    let Sizes { hidden, outputs, .. } = trial.sizes;
    let groups = trial.linear_groups(1, *hidden, *outputs);
    let labels = trial.indices(trial.tokens, *outputs);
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

/// Two thirds of the tokens are in the sample, so some labels are and some are not.
fn sampled_decoder(trial: &Trial) -> Results {
    let backend = trial.backend;
    let Sizes { hidden, outputs, .. } = *trial.sizes;
    let labels = trial.indices(trial.tokens, outputs);
    let sample = Sample {
        ids: (0..outputs as u32).filter(|id| id % 3 != 0).collect(),
        rates: (0..outputs).map(|id| 1.0 / (1 + id % 7) as f32).collect(),
    };
    trial.differentiate([hidden], &trial.linear_groups(1, hidden, outputs), |[x], weights, _| {
        let mut loss = backend.sampled_decoder_loss(x, &linear_of(weights), &labels, &sample, 2.5);
        (loss.terms(backend), loss.take_root())
    })
}

/// Three steps on a tall and two wide matrices and a vector, beside a weight without a gradient.
fn optimizer(trial: &Trial, rule: fn(u64) -> Rule) -> Results {
    let backend = trial.backend;
    let rows = trial.sizes.outputs.min(300);
    let columns = trial.sizes.hidden;
    let groups = [(1, [rows, columns]), (1, [1, 5]), (2, [columns, rows]), (1, [1, columns])];
    let weights = trial.random_weights(&groups.map(|(count, shape)| ("", count, shape, 1.0)));
    let layout = weights.layout();
    let [first_moments, second_moments, gradients] =
        [(); 3].map(|()| backend.allocate(layout.clone()));
    let gradients = Gradients::new(gradients);
    let used = [0, 2, 3, 4];
    let mut results = Results::new();
    for (step, max_grad_norm) in [(1, 0.0), (2, 3.0), (3, 1e9)] {
        for slot in used {
            gradients.write(slot, &normal(10 * step + slot as u64, layout.range(slot).len(), 1.0));
        }
        let slots = used.map(|slot| {
            let rule = if slot == 4 { Rule::AdamW { step: step + 5 } } else { rule(step) };
            SlotUpdate {
                slot,
                rule,
                learning_rate: 0.5 - 0.05 * slot as f64,
                weight_decay: 0.1 * slot as f64,
            }
        });
        let grad_norm = backend.update(&Update {
            weights: &weights,
            gradients: &gradients,
            first_moments: &first_moments,
            second_moments: &second_moments,
            slots: slots.into(),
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
