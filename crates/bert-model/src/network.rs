//! The forward and backward passes. The methods of `Pass` follow the modules of Transformers'
//! [`modeling_bert.py`](https://github.com/huggingface/transformers/blob/v5.27.1/src/transformers/models/bert/modeling_bert.py).
//!
//! Dimensions: `T` tokens, `N` targets, `U` judged units, `H` hidden size, `V` vocabulary.

use std::cell::RefCell;

use bert_kernels::{Dropout, Indices, Norm, Score, tensor, values};
use burn::tensor::{DType, Tensor};

use crate::config::{DECODER_BIAS, WORD_EMBEDDINGS, layer_module};
use crate::head::POOLER;
use crate::inputs::Inputs;
use crate::{Batch, Head, Model, Weights};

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

/// A training pass's losses. They stay on the device, and reading them waits for it.
#[derive(Default)]
pub struct Losses {
    /// The targets' summed loss over a count, and that count.
    targets: Option<(Tensor<2>, f64)>,
    /// The judged units' outputs and losses.
    units: Option<[Tensor<2>; 2]>,
}

impl Losses {
    /// The sum over the targets.
    pub fn targets(&self) -> f64 {
        self.targets.as_ref().map_or(0.0, |(loss, count)| f64::from(values(loss)[0]) * count)
    }

    /// One for each unit that has a label.
    pub fn units(&self) -> Vec<Judgement> {
        self.units.iter().flat_map(judgements).collect()
    }
}

fn judgements([outputs, losses]: &[Tensor<2>; 2]) -> Vec<Judgement> {
    let judged = values(outputs).into_iter().zip(values(losses));
    judged.map(|(output, loss)| Judgement { output, loss }).collect()
}

impl Model {
    /// The logits of the targets, `[N, V]`, without dropout. There must be a target.
    pub fn logits(&self, batch: &Batch) -> Tensor<2> {
        let inputs = Inputs::new(batch, self.kernels);
        let pass = Pass::new(self, &inputs, Mode::Inference);
        let [states, weight, bias] = pass.predictions(pass.encode());
        let logits = self.kernels.linear(states.cast(DType::F32), weight, bias);
        logits.narrow(0, 0, batch.labels.len())
    }

    /// How well each target and label is predicted, without dropout.
    pub fn scores(&self, batch: &Batch) -> Scores {
        let inputs = Inputs::new(batch, self.kernels);
        let (pass, mut scores) = (Pass::new(self, &inputs, Mode::Inference), Scores::default());
        if !batch.is_labelled() {
            return scores;
        }
        let states = pass.encode();
        if let Some(head) = batch.head {
            scores.units = judgements(&pass.judge(head, states.clone()));
        }
        if !batch.labels.is_empty() {
            scores.targets = self.kernels.decoder_scores(pass.predictions(states), &inputs.labels);
        }
        scores
    }

    /// The gradient of the targets' summed losses over `counts[0]` plus the units' over
    /// `counts[1]`, for every weight that the batch uses. The batch must be labelled. With
    /// `checkpointing`, only each layer's input is kept, and the layer is computed again when its
    /// turn comes.
    pub fn gradients(
        &self,
        batch: &Batch,
        counts: [f64; 2],
        checkpointing: bool,
    ) -> (Losses, Weights) {
        let stages = self.config.num_hidden_layers + 1;
        let group = if checkpointing { 1 } else { stages };
        let prepared = Inputs::new(batch, self.kernels);
        let untracked = Pass::new(self, &prepared, Mode::Untracked);
        let mut inputs = vec![untracked.lookup()];
        for stage in 0..stages - group {
            inputs.push(untracked.stage(stage, inputs[stage].clone()));
        }

        let (mut losses, mut gradients, mut upstream) =
            (Losses::default(), Weights::new(), None::<Tensor<2>>);
        while let Some(input) = inputs.pop() {
            let (pass, input) =
                (Pass::new(self, &prepared, Mode::Tracked), input.autodiff().require_grad());
            let output = (inputs.len()..inputs.len() + group)
                .fold(input.clone(), |x, stage| pass.stage(stage, x));
            let mut found = match upstream {
                Some(upstream) => (output * upstream.autodiff()).sum().backward(),
                None => pass.loss(output, counts, &mut losses).backward(),
            };
            upstream = input.grad_remove(&mut found);
            let leaves = pass.leaves.into_inner().into_iter();
            gradients.extend(
                leaves.filter_map(|(name, leaf)| Some((name, leaf.grad_remove(&mut found)?))),
            );
        }

        // Through autodiff the lookup would make a second `[V, H]` gradient, nearly all zeros.
        let upstream = upstream.expect("the loss depends on the embeddings");
        for &(name, ref rows) in &prepared.tables {
            let sum = gradients.remove(name).unwrap_or_else(|| self.weights[name].zeros_like());
            gradients.insert(name.into(), self.kernels.add_to_rows(sum, rows, upstream.clone()));
        }
        (losses, gradients)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Inference,
    /// With dropout.
    Untracked,
    /// With dropout and autodiff.
    Tracked,
}

struct Pass<'a> {
    model: &'a Model,
    inputs: &'a Inputs<'a>,
    mode: Mode,
    /// The weights that a tracked pass has used.
    leaves: RefCell<Vec<(String, Tensor<2>)>>,
}

impl<'a> Pass<'a> {
    fn new(model: &'a Model, inputs: &'a Inputs, mode: Mode) -> Self {
        Self { model, inputs, mode, leaves: RefCell::default() }
    }

    fn weight(&self, name: &str) -> Tensor<2> {
        let weight = self.model.weights[name].clone();
        if self.mode != Mode::Tracked {
            return weight;
        }
        let leaf = weight.autodiff().require_grad();
        self.leaves.borrow_mut().push((name.into(), leaf.clone()));
        leaf
    }

    fn weight_and_bias(&self, module: &str) -> [Tensor<2>; 2] {
        ["weight", "bias"].map(|part| self.weight(&format!("{module}.{part}")))
    }

    fn linear(&self, module: &str, x: Tensor<2>) -> Tensor<2> {
        let [weight, bias] = self.weight_and_bias(module);
        self.model.kernels.linear(x, weight, bias)
    }

    fn linear_gelu(&self, module: &str, x: Tensor<2>) -> Tensor<2> {
        let [weight, bias] = self.weight_and_bias(module);
        self.model.kernels.linear_gelu(x, weight, bias)
    }

    fn norm(&self, module: &str) -> Norm {
        let [weight, bias] = self.weight_and_bias(&format!("{module}.LayerNorm"));
        Norm { weight, bias, epsilon: self.model.config.layer_norm_eps as f32 }
    }

    fn dropout(&self, rate: f64, site: usize, keys: &Indices) -> Option<Dropout> {
        Dropout::new(rate as f32, site as u32, keys).filter(|_| self.mode != Mode::Inference)
    }

    /// The sum of each token's three embeddings, `[T, H]`.
    fn lookup(&self) -> Tensor<2> {
        let Model { weights, kernels, precision, .. } = self.model;
        let pick = |(name, rows): &(&str, Indices)| kernels.pick_rows(weights[*name].clone(), rows);
        let [word, segment, position] = self.inputs.tables.each_ref().map(pick);
        (word + segment + position).cast(*precision)
    }

    /// Stage 0 finishes `BertEmbeddings`, and the others are the layers.
    fn stage(&self, stage: usize, x: Tensor<2>) -> Tensor<2> {
        if let Some(layer) = stage.checked_sub(1) {
            return self.layer(layer, x);
        }
        let Model { config, kernels, .. } = self.model;
        let x = kernels.layer_norm(x, self.norm("bert.embeddings"));
        kernels.dropout(x, self.dropout(config.hidden_dropout_prob, 0, &self.inputs.keys))
    }

    /// `BertLayer`: `[T, H]` to `[T, H]`, or to `[N + U, H]` in the last.
    fn layer(&self, layer: usize, mut x: Tensor<2>) -> Tensor<2> {
        let (Model { config, kernels, .. }, Inputs { units, keys, read, read_keys, .. }) =
            (self.model, self.inputs);
        let (module, site) = (|name: &str| layer_module(layer, name), 3 * layer + 1);
        let qkv = ["query", "key", "value"]
            .map(|part| self.linear(&module(&format!("attention.self.{part}")), x.clone()));
        let dropout = self.dropout(config.attention_probs_dropout_prob, site, keys);
        let mut context = kernels.attention(qkv, units, config.num_attention_heads, dropout);

        // From here on no token looks at another, so after the last attention only those
        // that a head reads matter.
        let is_last = layer + 1 == config.num_hidden_layers;
        if is_last {
            (context, x) = (kernels.pick_rows(context, read), kernels.pick_rows(x, read));
        }
        let keys = if is_last { read_keys } else { keys };
        let output = |name: &str, site, x, residual| {
            let dropout = self.dropout(config.hidden_dropout_prob, site, keys);
            let x = self.linear(&module(&format!("{name}.dense")), x);
            kernels.residual_norm(x, dropout, residual, self.norm(&module(name)))
        };
        let x = output("attention.output", site + 1, context, x);
        output("output", site + 2, self.linear_gelu(&module("intermediate.dense"), x.clone()), x)
    }

    /// `BertLMPredictionHead` up to the decoder: its input `[N, H]`, weight and bias.
    fn predictions(&self, x: Tensor<2>) -> [Tensor<2>; 3] {
        let Inputs { batch, labels, .. } = self.inputs;
        let x = if batch.head.is_some() { x.narrow(0, 0, labels.len()) } else { x };
        let x = self.linear_gelu("cls.predictions.transform.dense", x);
        let x = self.model.kernels.layer_norm(x, self.norm("cls.predictions.transform"));
        [x, self.weight(WORD_EMBEDDINGS), self.weight(DECODER_BIAS)]
    }

    /// `BertPooler` and a head, in f32: the units' outputs and losses, each `[U, 1]`.
    fn judge(&self, head: Head, x: Tensor<2>) -> [Tensor<2>; 2] {
        let (Model { config, kernels, .. }, Inputs { batch, labels, pooled_keys, .. }) =
            (self.model, self.inputs);
        let x = x.narrow(0, labels.len(), batch.pooled.len()).cast(DType::F32);
        let x = self.linear(POOLER, x).tanh();
        let rate = if head == Head::NextSentence { 0.0 } else { config.hidden_dropout_prob };
        let dropout = self.dropout(rate, 3 * config.num_hidden_layers + 1, pooled_keys);
        let outputs = head.outputs(self.linear(head.module(), kernels.dropout(x, dropout)));
        let labels = tensor(batch.pooled_labels.clone(), outputs.dims(), &outputs.device());
        [outputs.clone(), head.losses(outputs, labels)]
    }

    /// What [`Model::gradients`] differentiates, `[1, 1]`.
    fn loss(&self, x: Tensor<2>, [targets, units]: [f64; 2], losses: &mut Losses) -> Tensor<2> {
        let Inputs { batch, labels, .. } = self.inputs;
        let masked = (!labels.is_empty()).then(|| {
            let inputs = self.predictions(x.clone());
            let loss = self.model.kernels.decoder_loss(inputs, labels, 1.0 / targets as f32);
            losses.targets = Some((loss.clone().without_autodiff(), targets));
            loss
        });
        let judged = batch.head.map(|head| {
            let [outputs, each] = self.judge(head, x);
            losses.units = Some([outputs, each.clone()].map(Tensor::without_autodiff));
            each.sum_dim(0) / units as f32
        });
        masked.into_iter().chain(judged).reduce(|a, b| a + b).expect("the batch is labelled")
    }

    /// The last layer's states of the targets, and then of the judged units: `[N + U, H]`.
    fn encode(&self) -> Tensor<2> {
        let stages = 0..=self.model.config.num_hidden_layers;
        stages.fold(self.lookup(), |x, stage| self.stage(stage, x))
    }
}
