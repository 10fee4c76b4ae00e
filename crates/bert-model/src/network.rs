//! The forward and backward passes. The methods of `Pass` follow the modules of Transformers'
//! `modeling_bert.py`.
//!
//! Dimensions: `T` tokens, `N` targets, `U` judged units, `H` hidden size, `V` vocabulary.

use std::cell::RefCell;
use std::sync::Arc;

use bert_kernels::{Dropout, Norm, Score, indices, tensor, values};
use burn::tensor::{IndexingUpdateOp, Tensor};

use crate::config::{
    DECODER_BIAS, POSITION_EMBEDDINGS, TOKEN_TYPE_EMBEDDINGS, WORD_EMBEDDINGS, layer_module,
};
use crate::head::POOLER;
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

/// A training pass's losses.
#[derive(Default)]
pub struct Losses {
    /// The sum over the targets.
    pub targets: f64,
    /// One for each unit that has a label.
    pub units: Vec<Judgement>,
}

impl Model {
    /// The logits of the targets, `[N, V]`, without dropout. There must be a target.
    pub fn logits(&self, batch: &Batch) -> Tensor<2> {
        let pass = Pass::new(self, batch, Mode::Inference);
        let [states, weight, bias] = pass.predictions(pass.encode());
        self.kernels.linear(states, weight, bias)
    }

    /// How well each target and label is predicted, without dropout.
    pub fn scores(&self, batch: &Batch) -> Scores {
        let (pass, mut scores) = (Pass::new(self, batch, Mode::Inference), Scores::default());
        if !batch.is_labelled() {
            return scores;
        }
        let states = pass.encode();
        if let Some(head) = batch.head {
            scores.units = pass.judge(head, states.clone()).0;
        }
        if !batch.labels.is_empty() {
            scores.targets = self.kernels.decoder_scores(pass.predictions(states), &batch.labels);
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
        let untracked = Pass::new(self, batch, Mode::Untracked);
        let mut inputs = vec![untracked.lookup()];
        for stage in 0..stages - group {
            inputs.push(untracked.stage(stage, inputs[stage].clone()));
        }

        let (mut losses, mut gradients, mut upstream) =
            (Losses::default(), Weights::new(), None::<Tensor<2>>);
        while let Some(input) = inputs.pop() {
            let (pass, input) =
                (Pass::new(self, batch, Mode::Tracked), input.autodiff().require_grad());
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
        for (name, rows) in tables(batch) {
            let sum = gradients.remove(name).unwrap_or_else(|| self.weights[name].zeros_like());
            let rows = indices(rows, &sum.device());
            gradients.insert(
                name.into(),
                sum.select_assign(0, rows, upstream.clone(), IndexingUpdateOp::Add),
            );
        }
        (losses, gradients)
    }
}

fn tables(batch: &Batch) -> [(&'static str, &[u32]); 3] {
    [
        (WORD_EMBEDDINGS, &batch.ids),
        (TOKEN_TYPE_EMBEDDINGS, &batch.segments),
        (POSITION_EMBEDDINGS, &batch.positions),
    ]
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
    batch: &'a Batch,
    mode: Mode,
    keys: Arc<[u32]>,
    /// The weights that a tracked pass has used.
    leaves: RefCell<Vec<(String, Tensor<2>)>>,
}

impl<'a> Pass<'a> {
    fn new(model: &'a Model, batch: &'a Batch, mode: Mode) -> Self {
        Self { model, batch, mode, keys: batch.keys.as_slice().into(), leaves: RefCell::default() }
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

    fn dropout(&self, rate: f64, site: usize, keys: &Arc<[u32]>) -> Option<Dropout> {
        Dropout::new(rate as f32, site as u32, keys).filter(|_| self.mode != Mode::Inference)
    }

    fn keys_of(&self, tokens: &[u32]) -> Arc<[u32]> {
        tokens.iter().map(|&token| self.keys[token as usize]).collect()
    }

    /// The sum of each token's three embeddings, `[T, H]`.
    fn lookup(&self) -> Tensor<2> {
        let [word, segment, position] = tables(self.batch).map(|(name, rows)| {
            let table = self.model.weights[name].clone();
            let rows = indices(rows, &table.device());
            table.select(0, rows)
        });
        word + segment + position
    }

    /// Stage 0 finishes `BertEmbeddings`, and the others are the layers.
    fn stage(&self, stage: usize, x: Tensor<2>) -> Tensor<2> {
        if let Some(layer) = stage.checked_sub(1) {
            return self.layer(layer, x);
        }
        let Model { config, kernels, .. } = self.model;
        let x = kernels.layer_norm(x, self.norm("bert.embeddings"));
        kernels.dropout(x, self.dropout(config.hidden_dropout_prob, 0, &self.keys))
    }

    /// `BertLayer`: `[T, H]` to `[T, H]`, or to `[N + U, H]` in the last.
    fn layer(&self, layer: usize, mut x: Tensor<2>) -> Tensor<2> {
        let (Model { config, kernels, .. }, Batch { units, targets, pooled, .. }) =
            (self.model, self.batch);
        let (module, site) = (|name: &str| layer_module(layer, name), 3 * layer + 1);
        let qkv = ["query", "key", "value"]
            .map(|part| self.linear(&module(&format!("attention.self.{part}")), x.clone()));
        let dropout = self.dropout(config.attention_probs_dropout_prob, site, &self.keys);
        let mut context = kernels.attention(qkv, units, config.num_attention_heads, dropout);

        // From here on no token looks at another, so after the last attention only those
        // that a head reads matter.
        let mut keys = self.keys.clone();
        if layer + 1 == config.num_hidden_layers {
            let read = [&targets[..], pooled].concat();
            keys = self.keys_of(&read);
            let rows = indices(&read, &x.device());
            (context, x) = (context.select(0, rows.clone()), x.select(0, rows));
        }
        let output = |name: &str, site, x, residual| {
            let dropout = self.dropout(config.hidden_dropout_prob, site, &keys);
            let x = self.linear(&module(&format!("{name}.dense")), x);
            kernels.residual_norm(x, dropout, residual, self.norm(&module(name)))
        };
        let x = output("attention.output", site + 1, context, x);
        output("output", site + 2, self.linear_gelu(&module("intermediate.dense"), x.clone()), x)
    }

    /// `BertLMPredictionHead` up to the decoder: its input `[N, H]`, weight and bias.
    fn predictions(&self, x: Tensor<2>) -> [Tensor<2>; 3] {
        let x =
            if self.batch.head.is_some() { x.narrow(0, 0, self.batch.targets.len()) } else { x };
        let x = self.linear_gelu("cls.predictions.transform.dense", x);
        let x = self.model.kernels.layer_norm(x, self.norm("cls.predictions.transform"));
        [x, self.weight(WORD_EMBEDDINGS), self.weight(DECODER_BIAS)]
    }

    /// `BertPooler` and a head. Also returns the units' losses as a tensor, `[U, 1]`.
    fn judge(&self, head: Head, x: Tensor<2>) -> (Vec<Judgement>, Tensor<2>) {
        let (Model { config, kernels, .. }, Batch { targets, pooled, pooled_labels, .. }) =
            (self.model, self.batch);
        let x = self.linear(POOLER, x.narrow(0, targets.len(), pooled.len())).tanh();
        let rate = if head == Head::NextSentence { 0.0 } else { config.hidden_dropout_prob };
        let dropout = self.dropout(rate, 3 * config.num_hidden_layers + 1, &self.keys_of(pooled));
        let outputs = head.outputs(self.linear(head.module(), kernels.dropout(x, dropout)));
        let labels = tensor(pooled_labels.clone(), [pooled.len(), 1], &outputs.device());
        let losses = head.losses(outputs.clone(), labels);
        let judged = values(&outputs).into_iter().zip(values(&losses));
        (judged.map(|(output, loss)| Judgement { output, loss }).collect(), losses)
    }

    /// What [`Model::gradients`] differentiates, `[1, 1]`.
    fn loss(&self, x: Tensor<2>, [targets, units]: [f64; 2], losses: &mut Losses) -> Tensor<2> {
        let Batch { labels, head, .. } = self.batch;
        let masked = (!labels.is_empty()).then(|| {
            let inputs = self.predictions(x.clone());
            let loss = self.model.kernels.decoder_loss(inputs, labels, 1.0 / targets as f32);
            losses.targets = f64::from(values(&loss)[0]) * targets;
            loss
        });
        let judged = head.map(|head| {
            let each;
            (losses.units, each) = self.judge(head, x);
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
