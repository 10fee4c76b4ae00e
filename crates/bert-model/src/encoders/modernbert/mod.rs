//! ModernBERT: pre-norm layers without biases, with RoPE, windows and GeGLU. The structs follow
//! Transformers'
//! [`modeling_modernbert.py`](https://github.com/huggingface/transformers/blob/v5.27.1/src/transformers/models/modernbert/modeling_modernbert.py).

mod neighbours;

use std::ops::Range;

use bert_kernels::{Activations, Attention};

use super::Encoder;
use crate::config::Config;
use crate::families::Pooling;
use crate::families::modernbert::ExtraKeys;
use crate::init::{Distribution, Init, Values};
use crate::layers::{Embedding, LayerNorm, Linear, Projection};
use crate::parameters::{Parameter, Parameters, Role};
use crate::pass::Pass;
use crate::readout::Readout;
use crate::stock::Unit;

/// The embeddings drop at site 0. A layer then drops its attention weights, its attention's output
/// and its gate's.
const DROPOUT_SITES_PER_LAYER: usize = 3;

struct ModernBertLayer {
    /// The first layer has none, since the embeddings end with one.
    attention_norm: Option<LayerNorm>,
    query_key_value: Linear,
    attention_output: Linear,
    mlp_norm: LayerNorm,
    mlp_input: Linear,
    mlp_output: Linear,
    window: Option<usize>,
    rope_theta: f32,
    first_dropout_site: usize,
}

impl ModernBertLayer {
    fn new(config: &Config, keys: &ExtraKeys, parameters: &mut Parameters, index: usize) -> Self {
        let hidden = config.hidden_size;
        let inner = config.intermediate_size;
        let module = |name: &str| format!("model.layers.{index}.{name}");
        let is_local = index % keys.global_attn_every_n_layers > 0;
        Self {
            attention_norm: (index > 0)
                .then(|| LayerNorm::without_bias(parameters, &module("attn_norm"), hidden)),
            query_key_value: Linear::without_bias(
                parameters,
                &module("attn.Wqkv"),
                hidden,
                3 * hidden,
            ),
            attention_output: Linear::without_bias(parameters, &module("attn.Wo"), hidden, hidden),
            mlp_norm: LayerNorm::without_bias(parameters, &module("mlp_norm"), hidden),
            mlp_input: Linear::without_bias(parameters, &module("mlp.Wi"), hidden, 2 * inner),
            mlp_output: Linear::without_bias(parameters, &module("mlp.Wo"), inner, hidden),
            window: is_local.then_some(keys.local_attention / 2),
            rope_theta: keys
                .local_rope_theta
                .filter(|_| is_local)
                .unwrap_or(keys.global_rope_theta),
            first_dropout_site: 1 + DROPOUT_SITES_PER_LAYER * index,
        }
    }

    fn forward(&self, pass: &Pass, mut x: Activations, is_last: bool) -> Activations {
        let Pass { config, backend, inputs, .. } = *pass;
        let site = self.first_dropout_site;
        let mut keys = &inputs.dropout_keys;
        let attention = Attention {
            sequences: inputs.sequences.clone(),
            heads: config.num_attention_heads,
            window: self.window,
            rope: Some(pass.rope(self.rope_theta)),
            dropout: pass.dropout(config.attention_probs_dropout_prob, site, keys),
        };
        let normalized = match self.attention_norm {
            Some(norm) => backend.pre_norm(x.clone(), &norm.weights(pass)),
            None => x.clone(),
        };
        let context =
            pass.attend(normalized, &self.query_key_value.weights(pass), &attention, is_last);
        if is_last {
            x = pass.keep_targets(x);
            keys = &inputs.target_dropout_keys;
        }
        let dropout = pass.dropout(config.attention_probs_dropout_prob, site + 1, keys);
        let x = backend.residual_linear(
            context,
            &self.attention_output.matrix(pass),
            dropout.as_ref(),
            x,
        );

        let normalized = backend.pre_norm(x.clone(), &self.mlp_norm.weights(pass));
        let dropout = pass.dropout(config.hidden_dropout_prob, site + 2, keys);
        let weights = [&self.mlp_input.matrix(pass), &self.mlp_output.matrix(pass)];
        backend.gated_feed_forward(normalized, weights, config.activation(), dropout.as_ref(), x)
    }
}

pub(super) struct ModernBertModel {
    tokens: Embedding,
    embedding_norm: LayerNorm,
    layers: Vec<ModernBertLayer>,
    final_norm: LayerNorm,
    pooling: Pooling,
}

impl ModernBertModel {
    pub(super) fn new(config: &Config, parameters: &mut Parameters) -> Self {
        let hidden = config.hidden_size;
        let keys = ExtraKeys::of(&config.other);
        Self {
            tokens: Embedding::new(
                parameters,
                "model.embeddings.tok_embeddings",
                config.vocab_size,
                hidden,
            ),
            embedding_norm: LayerNorm::without_bias(parameters, "model.embeddings.norm", hidden),
            layers: (0..config.num_hidden_layers)
                .map(|index| ModernBertLayer::new(config, &keys, parameters, index))
                .collect(),
            final_norm: LayerNorm::without_bias(parameters, "model.final_norm", hidden),
            pooling: keys.classifier_pooling,
        }
    }
}

/// `ModernBertPredictionHead`, which the decoder and every classifier share.
fn prediction_head(config: &Config, parameters: &mut Parameters) -> Projection {
    let hidden = config.hidden_size;
    Projection {
        dense: Linear::without_bias(parameters, "head.dense", hidden, hidden),
        activation: config.classifier_activation(),
        norm: Some(LayerNorm::without_bias(parameters, "head.norm", hidden)),
    }
}

impl Encoder for ModernBertModel {
    fn embed(&self, pass: &Pass) -> Activations {
        let x = pass.backend.embed(&[self.tokens.lookup(pass, &pass.inputs.ids)]);
        let rate = pass.config.dropout_under("embedding_dropout");
        let dropout = pass.dropout(rate, 0, &pass.inputs.dropout_keys);
        pass.backend.layer_norm(x, &self.embedding_norm.weights(pass), dropout.as_ref())
    }

    fn layer(&self, pass: &Pass, index: usize, x: Activations) -> Activations {
        let is_last = index + 1 == self.layers.len();
        let x = self.layers[index].forward(pass, x, is_last);
        if is_last { pass.backend.layer_norm(x, &self.final_norm.weights(pass), None) } else { x }
    }

    fn dropout_sites(&self) -> usize {
        1 + DROPOUT_SITES_PER_LAYER * self.layers.len()
    }

    fn token_embeddings(&self) -> Embedding {
        self.tokens
    }

    fn free_embedding_columns(&self, config: &Config) -> Range<usize> {
        1..config.hidden_size
    }

    /// What writes to the residual stream starts smaller in a deeper model.
    fn distribution(&self, config: &Config, parameter: &Parameter) -> Distribution {
        let is_output =
            [".Wo.weight", "head.dense.weight"].iter().any(|end| parameter.name.ends_with(end));
        let deviation = match parameter.role {
            Role::Classifier => (config.hidden_size as f64).powf(-0.5),
            _ if is_output => {
                config.initializer_range / (2.0 * config.num_hidden_layers as f64).sqrt()
            }
            _ => config.initializer_range,
        };
        let cutoff = ExtraKeys::of(&config.other).initializer_cutoff_factor.unwrap_or(3.0);
        Distribution { deviation: deviation as f32, cutoff }
    }

    fn initialize(&self, values: &mut Values, config: &Config, init: Init, _seed: u64) {
        if let Init::Transfer(_) = init {
            neighbours::attend_to_neighbours(values, config, self);
        }
    }

    fn vocabulary_decoder(
        &self,
        config: &Config,
        parameters: &mut Parameters,
    ) -> (Projection, Linear) {
        let transform = prediction_head(config, parameters);
        (
            transform,
            Linear::tied_to(parameters, self.tokens, config.family.tensor_names.decoder_bias),
        )
    }

    fn readout(&self, config: &Config, parameters: &mut Parameters, unit: Unit) -> Readout {
        Readout {
            pooling: if unit == Unit::Sequence { self.pooling } else { Pooling::Cls },
            projection: Some(prediction_head(config, parameters)),
            ..Readout::PLAIN
        }
    }
}
