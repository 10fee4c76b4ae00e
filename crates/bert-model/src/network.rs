//! The forward and backward passes. The methods of `Pass` follow the modules of Transformers'
//! [`modeling_bert.py`](https://github.com/huggingface/transformers/blob/v5.27.1/src/transformers/models/bert/modeling_bert.py).
//!
//! Dimensions: `T` tokens, `N` targets, `U` judged units, `H` hidden size, `V` vocabulary.

use std::ops::Range;

use bert_kernels::{
    Activation, Activations, Attention, Backend, Dropout, Gradients, Indices, Linear, Lookup, Loss,
    Norm, Root, Score, Weight, backward, tensor, values,
};
use burn::tensor::Tensor;

use crate::config::{DECODER_BIAS, WORD_EMBEDDINGS, layer_module};
use crate::head::POOLER;
use crate::inputs::Inputs;
use crate::{Batch, Head, Model};

/// What a head made of one unit.
#[derive(Clone, Copy, Debug)]
pub struct Judgement {
    /// A logit, or for ranking the score.
    pub output: f32,
    /// Its loss.
    pub loss: f32,
}

/// How well a batch is predicted.
#[derive(Default)]
pub struct Scores {
    /// One for each target.
    pub targets: Vec<Score>,
    /// One for each unit that has a label.
    pub units: Vec<Judgement>,
}

/// A training pass's losses.
#[derive(Default)]
pub struct Losses {
    targets: Option<Loss>,
    /// One for each unit that has a label.
    pub units: Vec<Judgement>,
}

impl Losses {
    /// The sum over the targets. It stays on the device until now, so this waits for the device.
    pub fn targets(&self, backend: &dyn Backend) -> f64 {
        let terms = self.targets.iter().flat_map(|loss| loss.terms(backend));
        terms.map(f64::from).sum()
    }
}

fn judgements([outputs, losses]: &[Tensor<2>; 2]) -> Vec<Judgement> {
    let judged = values(outputs).into_iter().zip(values(losses));
    judged.map(|(output, loss)| Judgement { output, loss }).collect()
}

impl Model {
    /// The logits of the targets, `[N, V]` in row-major order, without dropout. There must be a
    /// target.
    pub fn logits(&self, batch: &Batch) -> Vec<f32> {
        let inputs = Inputs::new(batch, self.backend());
        let pass = Pass { model: self, inputs: &inputs, mode: Mode::Inference };
        values(&self.backend.logits(pass.transform(pass.encode()), &pass.decoder()))
    }

    /// How well each target and label is predicted, without dropout.
    pub fn scores(&self, batch: &Batch) -> Scores {
        let mut scores = Scores::default();
        if !batch.is_labelled() {
            return scores;
        }
        let inputs = Inputs::new(batch, self.backend());
        let pass = Pass { model: self, inputs: &inputs, mode: Mode::Inference };
        let states = pass.encode();
        if let Some(head) = batch.head {
            scores.units = judgements(&pass.judge(head, states.clone()));
        }
        if !batch.labels.is_empty() {
            scores.targets = self.backend.decoder_scores(
                pass.transform(states),
                &pass.decoder(),
                &pass.labels(),
            );
        }
        scores
    }

    /// Adds to `gradients` those of the targets' summed losses over `counts[0]` plus the units' over
    /// `counts[1]`, for every weight that the batch uses. The batch must be labelled. With
    /// `checkpointing`, only each layer's input is kept, and the layer is computed again when its
    /// turn comes.
    pub fn backward(
        &self,
        batch: &Batch,
        counts: [f64; 2],
        checkpointing: bool,
        gradients: &Gradients,
    ) -> Losses {
        let inputs = Inputs::new(batch, self.backend());
        let pass = |mode| Pass { model: self, inputs: &inputs, mode };
        let (untracked, tracked) = (pass(Mode::Untracked), pass(Mode::Tracked(gradients)));
        let mut losses = Losses::default();
        if !checkpointing {
            backward(tracked.loss(tracked.encode(), counts, &mut losses));
            return losses;
        }

        let mut layer_inputs = vec![untracked.embeddings()];
        for layer in 0..self.config.num_hidden_layers - 1 {
            layer_inputs.push(untracked.layer(layer, layer_inputs[layer].clone()));
        }
        let mut upstream = None;
        while let Some(input) = layer_inputs.pop() {
            let (input, caught) = input.tracked();
            let output = tracked.layer(layer_inputs.len(), input);
            match upstream {
                Some(gradient) => backward([output.with_gradient(gradient)]),
                None => backward(tracked.loss(output, counts, &mut losses)),
            }
            upstream = caught.take();
        }
        backward([tracked.embeddings().with_gradient(upstream.expect("the loss depends on them"))]);
        losses
    }
}

#[derive(Clone, Copy)]
enum Mode<'a> {
    Inference,
    /// With dropout.
    Untracked,
    /// With dropout and autodiff.
    Tracked(&'a Gradients),
}

struct Pass<'a> {
    model: &'a Model,
    inputs: &'a Inputs<'a>,
    mode: Mode<'a>,
}

impl Pass<'_> {
    /// The weight with this name, and below it those in the `count - 1` slots that follow.
    fn weights(&self, name: &str, count: usize) -> Weight {
        let gradients =
            if let Mode::Tracked(gradients) = self.mode { Some(gradients) } else { None };
        let first = self.model.slot(name);
        self.model.weights.weight(first..first + count, gradients)
    }

    fn weight_and_bias(&self, module: &str, count: usize) -> [Weight; 2] {
        ["weight", "bias"].map(|part| self.weights(&format!("{module}.{part}"), count))
    }

    fn linear(&self, module: &str) -> Linear {
        let [weight, bias] = self.weight_and_bias(module, 1);
        Linear::new(weight, bias)
    }

    fn norm(&self, module: &str) -> Norm {
        let [weight, bias] = self.weight_and_bias(&format!("{module}.LayerNorm"), 1);
        Norm { weight, bias, epsilon: self.model.config.layer_norm_eps as f32 }
    }

    fn dropout(&self, rate: f64, site: usize, keys: &Indices) -> Option<Dropout> {
        Dropout::new(rate as f32, site as u32, keys)
            .filter(|_| !matches!(self.mode, Mode::Inference))
    }

    /// `BertEmbeddings`, `[T, H]`.
    fn embeddings(&self) -> Activations {
        let (Model { config, backend, .. }, Inputs { tables, keys, .. }) =
            (self.model, self.inputs);
        let lookups = tables
            .each_ref()
            .map(|(name, rows)| Lookup { table: self.weights(name, 1), rows: rows.clone() });
        let dropout = self.dropout(config.hidden_dropout_prob, 0, keys);
        backend.layer_norm(backend.embed(&lookups), &self.norm("bert.embeddings"), dropout.as_ref())
    }

    /// `BertLayer`: `[T, H]` to `[T, H]`, or to `[N + U, H]` in the last.
    fn layer(&self, layer: usize, mut x: Activations) -> Activations {
        let Model { config, backend, .. } = self.model;
        let Inputs { sequences, keys, read, read_keys, .. } = self.inputs;
        let (module, site) = (|name: &str| layer_module(layer, name), 3 * layer + 1);
        let attention = Attention {
            sequences: sequences.clone(),
            heads: config.num_attention_heads,
            window: None,
            dropout: self.dropout(config.attention_probs_dropout_prob, site, keys),
        };
        // The key's and the value's slots follow the query's.
        let [weight, bias] = self.weight_and_bias(&module("attention.self.query"), 3);
        let mut context = backend.self_attention(x.clone(), &Linear::new(weight, bias), &attention);

        // From here on no token looks at another, so after the last attention only those
        // that a head reads matter.
        let is_last = layer + 1 == config.num_hidden_layers;
        if is_last {
            (context, x) = (backend.pick_rows(context, read), backend.pick_rows(x, read));
        }
        let keys = if is_last { read_keys } else { keys };
        let output = |name: &str, site, x, residual| {
            let dropout = self.dropout(config.hidden_dropout_prob, site, keys);
            let dense = self.linear(&module(&format!("{name}.dense")));
            backend.residual_norm(x, &dense, dropout.as_ref(), residual, &self.norm(&module(name)))
        };
        let x = output("attention.output", site + 1, context, x);
        let inner = backend.linear(
            x.clone(),
            &self.linear(&module("intermediate.dense")),
            Activation::Gelu,
        );
        output("output", site + 2, inner, x)
    }

    /// The last layer's states of the targets, and then of the judged units: `[N + U, H]`.
    fn encode(&self) -> Activations {
        (0..self.model.config.num_hidden_layers)
            .fold(self.embeddings(), |x, layer| self.layer(layer, x))
    }

    /// Some rows of [`Pass::encode`].
    fn rows(&self, states: Activations, rows: Range<usize>) -> Activations {
        if rows.len() == self.inputs.read.len() {
            return states;
        }
        let backend = self.model.backend();
        backend.pick_rows(states, &backend.indices(rows.map(|row| row as u32).collect()))
    }

    /// `BertPredictionHeadTransform` of the targets, `[N, H]`.
    fn transform(&self, states: Activations) -> Activations {
        let (backend, x) =
            (self.model.backend(), self.rows(states, 0..self.inputs.batch.labels.len()));
        let x =
            backend.linear(x, &self.linear("cls.predictions.transform.dense"), Activation::Gelu);
        backend.layer_norm(x, &self.norm("cls.predictions.transform"), None)
    }

    fn decoder(&self) -> Linear {
        Linear::new(self.weights(WORD_EMBEDDINGS, 1), self.weights(DECODER_BIAS, 1))
    }

    fn labels(&self) -> Indices {
        self.model.backend.indices(self.inputs.batch.labels.clone())
    }

    /// `BertPooler` and a head: the units' outputs and losses, each `[U, 1]` on the CPU.
    fn judge(&self, head: Head, states: Activations) -> [Tensor<2>; 2] {
        let (Model { config, backend, .. }, Inputs { batch, read, .. }) = (self.model, self.inputs);
        let x = self.rows(states, batch.labels.len()..read.len());
        let mut x = backend.linear(x, &self.linear(POOLER), Activation::Tanh);
        let rate = if head == Head::NextSentence { 0.0 } else { config.hidden_dropout_prob };
        let keys = backend.indices(batch.keys_of(&batch.pooled));
        if let Some(dropout) = self.dropout(rate, 3 * config.num_hidden_layers + 1, &keys) {
            x = backend.dropout(x, &dropout);
        }
        let outputs = head.outputs(backend.logits(x, &self.linear(head.module())));
        let labels = tensor(batch.pooled_labels.clone(), outputs.dims(), &outputs.device());
        [outputs.clone(), head.losses(outputs, labels)]
    }

    /// What [`Model::backward`] differentiates.
    fn loss(
        &self,
        states: Activations,
        [targets, units]: [f64; 2],
        losses: &mut Losses,
    ) -> Vec<Root> {
        let (batch, mut roots) = (self.inputs.batch, Vec::new());
        if !batch.labels.is_empty() {
            let (x, scale) = (self.transform(states.clone()), 1.0 / targets as f32);
            let loss = self.model.backend.decoder_loss(x, &self.decoder(), &self.labels(), scale);
            roots.extend(losses.targets.insert(loss).take_root());
        }
        if let Some(head) = batch.head {
            let judged = self.judge(head, states);
            losses.units = judgements(&judged);
            let [_, each] = judged;
            roots.extend(Loss::new(each, 1.0 / units as f32).take_root());
        }
        roots
    }
}
