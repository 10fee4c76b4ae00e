//! BERT's encoder, which RoBERTa and DistilBERT have too. The structs follow the modules of Transformers'
//! [`modeling_bert.py`](https://github.com/huggingface/transformers/blob/v5.27.1/src/transformers/models/bert/modeling_bert.py).

use std::ops::Range;

use bert_kernels::{Activations, Attention, Dropout, Indices};

use super::Encoder;
use crate::config::Config;
use crate::families::{DenseAndNorm, Pooling, Variant};
use crate::init::neighbours::{self, AttentionSlots, EmbeddingSlots};
use crate::init::{Init, Values, transfer};
use crate::layers::{Embedding, LayerNorm, Linear, Projection};
use crate::parameters::Parameters;
use crate::pass::Pass;
use crate::readout::Readout;
use crate::stock::Unit;

/// The embeddings drop at site 0. A layer then drops its attention weights and both its outputs.
const DROPOUT_SITES_PER_LAYER: usize = 3;

struct BertEmbeddings {
    word: Embedding,
    position: Embedding,
    token_type: Option<Embedding>,
    norm: LayerNorm,
}

impl BertEmbeddings {
    fn new(config: &Config, parameters: &mut Parameters, variant: &Variant) -> Self {
        let module = |name: &str| format!("{}.{name}", variant.embeddings);
        let mut table =
            |name: &str, rows| Embedding::new(parameters, &module(name), rows, config.hidden_size);
        Self {
            word: table("word_embeddings", config.vocab_size),
            position: table("position_embeddings", config.max_position_embeddings),
            token_type: variant
                .has_type_embeddings
                .then(|| table("token_type_embeddings", config.type_vocab_size)),
            norm: LayerNorm::new(parameters, &module("LayerNorm"), config.hidden_size),
        }
    }

    fn forward(&self, pass: &Pass) -> Activations {
        let inputs = pass.inputs;
        let mut lookups = vec![self.word.lookup(pass, &inputs.ids)];
        lookups.extend(self.token_type.map(|table| table.lookup(pass, &inputs.type_ids)));
        lookups.push(self.position.lookup(pass, &inputs.positions));
        let sum = pass.backend.embed(&lookups);
        let dropout = pass.dropout(pass.config.hidden_dropout_prob, 0, &inputs.dropout_keys);
        pass.backend.layer_norm(sum, &self.norm.weights(pass), dropout.as_ref())
    }
}

/// `BertSelfOutput` and `BertOutput`: `norm(dropout(dense(x)) + residual)`.
struct BertOutput {
    dense: Linear,
    norm: LayerNorm,
    dropout_site: Option<usize>,
}

impl BertOutput {
    fn new(
        config: &Config,
        parameters: &mut Parameters,
        [dense, norm]: [String; 2],
        inputs: usize,
        dropout_site: Option<usize>,
    ) -> Self {
        Self {
            dense: Linear::new(parameters, &dense, inputs, config.hidden_size),
            norm: LayerNorm::new(parameters, &norm, config.hidden_size),
            dropout_site,
        }
    }

    fn dropout(&self, pass: &Pass, keys: &Indices) -> Option<Dropout> {
        pass.dropout(pass.config.hidden_dropout_prob, self.dropout_site?, keys)
    }
}

struct BertLayer {
    query_key_value: Linear,
    attention_dropout_site: usize,
    attention_output: BertOutput,
    intermediate: Linear,
    output: BertOutput,
}

impl BertLayer {
    fn new(config: &Config, parameters: &mut Parameters, variant: &Variant, index: usize) -> Self {
        let hidden = config.hidden_size;
        let inner = config.intermediate_size;
        let module = |name: &str| format!("{}.{index}.{name}", variant.layer);
        let modules = |names: &DenseAndNorm| [names.0, names.1].map(module);
        let projections = variant.query_key_value.map(module);
        let site = 1 + DROPOUT_SITES_PER_LAYER * index;
        Self {
            query_key_value: Linear::fused(parameters, &projections, hidden, hidden),
            attention_dropout_site: site,
            attention_output: BertOutput::new(
                config,
                parameters,
                modules(&variant.attention_output),
                hidden,
                variant.drops_attention_output.then_some(site + 1),
            ),
            intermediate: Linear::new(parameters, &module(variant.intermediate), hidden, inner),
            output: BertOutput::new(
                config,
                parameters,
                modules(&variant.output),
                inner,
                Some(site + 2),
            ),
        }
    }

    fn forward(&self, pass: &Pass, mut x: Activations, is_last: bool) -> Activations {
        let Pass { config, backend, inputs, .. } = *pass;
        let mut keys = &inputs.dropout_keys;
        let attention = Attention {
            sequences: inputs.sequences.clone(),
            heads: config.num_attention_heads,
            window: None,
            rope: None,
            dropout: pass.dropout(
                config.attention_probs_dropout_prob,
                self.attention_dropout_site,
                keys,
            ),
        };
        let context =
            pass.attend(x.clone(), &self.query_key_value.weights(pass), &attention, is_last);
        if is_last {
            x = pass.keep_targets(x);
            keys = &inputs.target_dropout_keys;
        }
        let Self { attention_output, intermediate, output, .. } = self;
        let x = backend.residual_norm(
            context,
            &attention_output.dense.weights(pass),
            attention_output.dropout(pass, keys).as_ref(),
            x,
            &attention_output.norm.weights(pass),
        );
        backend.feed_forward(
            x,
            [&intermediate.weights(pass), &output.dense.weights(pass)],
            config.activation(),
            output.dropout(pass, keys).as_ref(),
            &output.norm.weights(pass),
        )
    }
}

pub(super) struct BertModel {
    variant: &'static Variant,
    embeddings: BertEmbeddings,
    layers: Vec<BertLayer>,
}

impl BertModel {
    pub(super) fn new(
        config: &Config,
        parameters: &mut Parameters,
        variant: &'static Variant,
    ) -> Self {
        let embeddings = BertEmbeddings::new(config, parameters, variant);
        let layer = |index| BertLayer::new(config, parameters, variant, index);
        Self { variant, embeddings, layers: (0..config.num_hidden_layers).map(layer).collect() }
    }
}

impl Encoder for BertModel {
    fn embed(&self, pass: &Pass) -> Activations {
        self.embeddings.forward(pass)
    }

    fn layer(&self, pass: &Pass, index: usize, x: Activations) -> Activations {
        self.layers[index].forward(pass, x, index + 1 == self.layers.len())
    }

    fn dropout_sites(&self) -> usize {
        1 + DROPOUT_SITES_PER_LAYER * self.layers.len()
    }

    fn token_embeddings(&self) -> Embedding {
        self.embeddings.word
    }

    fn position_embeddings(&self) -> Option<Embedding> {
        Some(self.embeddings.position)
    }

    /// Only a norm reads their sum, and its epsilon is too small to matter.
    fn scale_free_embeddings(&self) -> Vec<Embedding> {
        let BertEmbeddings { word, position, token_type, .. } = self.embeddings;
        [word, position].into_iter().chain(token_type).collect()
    }

    fn free_embedding_columns(&self, config: &Config) -> Range<usize> {
        2 * neighbours::position_pairs(config)..config.hidden_size
    }

    fn initialize(&self, values: &mut Values, config: &Config, init: Init, seed: u64) {
        let BertEmbeddings { word, position, token_type, norm } = self.embeddings;
        if let Some(pad) = config.pad_token_id
            && let Some(row) = values.rows(word.table, config.hidden_size).nth(pad as usize)
        {
            row.fill(0.0);
        }
        if let (Init::Transfer(_), Some(token_type)) = (init, token_type) {
            let tables = EmbeddingSlots {
                word: word.table,
                position: position.table,
                token_type: token_type.table,
            };
            let layers = self.layers.iter().map(|layer| {
                let query = layer.query_key_value.weight;
                AttentionSlots {
                    query,
                    key: query + 1,
                    value: query + 2,
                    output: layer.attention_output.dense.weight,
                }
            });
            neighbours::attend_to_neighbours(values, config, tables, layers, seed);
        }
        if let (Init::Transfer(_), Some(last)) = (init, self.layers.last()) {
            transfer::quieten_first_position(values, config, position.table, norm.weight);
            transfer::amplify_output(values, last.output.norm.weight);
        }
    }

    /// `BertLMPredictionHead`.
    fn vocabulary_decoder(
        &self,
        config: &Config,
        parameters: &mut Parameters,
    ) -> (Projection, Linear) {
        let hidden = config.hidden_size;
        let DenseAndNorm(dense, norm) = self.variant.transform;
        let transform = Projection {
            dense: Linear::new(parameters, dense, hidden, hidden),
            activation: self.variant.transform_activation.unwrap_or(config.activation()),
            norm: Some(LayerNorm::new(parameters, norm, hidden)),
        };
        let bias = config.family.tensor_names.decoder_bias;
        (transform, Linear::tied_to(parameters, self.embeddings.word, bias))
    }

    fn readout(&self, config: &Config, parameters: &mut Parameters, unit: Unit) -> Readout {
        if unit == Unit::Token {
            return Readout::PLAIN;
        }
        let hidden = config.hidden_size;
        let pooler = Projection {
            dense: Linear::new(parameters, self.variant.pooler, hidden, hidden),
            activation: self.variant.pooler_activation,
            norm: None,
        };
        Readout {
            pooling: Pooling::Cls,
            drops_states: self.variant.drops_pooler_input,
            projection: Some(pooler),
            dropout_key: self.variant.pooler_dropout_key,
            classifier: self.variant.classifier,
        }
    }
}
