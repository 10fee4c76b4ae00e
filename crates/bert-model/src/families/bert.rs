//! BERT. The structs follow the modules of Transformers'
//! [`modeling_bert.py`](https://github.com/huggingface/transformers/blob/v5.27.1/src/transformers/models/bert/modeling_bert.py).

use bert_kernels::{Activation, Activations, Attention, Indices};
use serde_json::json;

use super::{Encoder, Family, TensorNames};
use crate::Config;
use crate::init::{Init, Values};
use crate::layers::{Embedding, LayerNorm, Linear, Projection};
use crate::neighbours::{self, AttentionSlots, EmbeddingSlots};
use crate::parameters::Parameters;
use crate::pass::Pass;

pub(super) const FAMILY: Family = Family {
    model_type: "bert",
    class_prefix: "Bert",
    fixed_settings: || {
        vec![
            ("hidden_act", json!("gelu")),
            ("position_embedding_type", json!("absolute")),
            ("is_decoder", json!(false)),
            ("add_cross_attention", json!(false)),
            ("tie_word_embeddings", json!(true)),
        ]
    },
    tensor_names: TensorNames {
        base_model: "bert.",
        word_embeddings: WORD_EMBEDDINGS,
        layers: "bert.encoder.",
        buffers: &["bert.embeddings.position_ids"],
        canonical,
    },
    encoder: |config, parameters| Box::new(BertModel::new(config, parameters)),
};

const WORD_EMBEDDINGS: &str = "bert.embeddings.word_embeddings.weight";

/// Today's name for a tensor of an older, a bare or one of NVIDIA's checkpoints.
fn canonical(name: &str) -> String {
    let name = name
        .replace("LayerNorm.gamma", "LayerNorm.weight")
        .replace("LayerNorm.beta", "LayerNorm.bias")
        .replace(".dense_act.", ".dense.");
    match name.as_str() {
        "cls.predictions.decoder.weight" => WORD_EMBEDDINGS.into(),
        "cls.predictions.decoder.bias" => "cls.predictions.bias".into(),
        _ if ["embeddings.", "encoder.", "pooler."].iter().any(|bare| name.starts_with(bare)) => {
            format!("bert.{name}")
        }
        _ => name,
    }
}

/// The embeddings drop at site 0. A layer then drops its attention weights and both its outputs.
const DROPOUT_SITES_PER_LAYER: usize = 3;

struct BertEmbeddings {
    word: Embedding,
    position: Embedding,
    token_type: Embedding,
    norm: LayerNorm,
}

impl BertEmbeddings {
    fn new(config: &Config, parameters: &mut Parameters) -> Self {
        let mut table = |name: &str, rows| {
            Embedding::new(parameters, &format!("bert.embeddings.{name}"), rows, config.hidden_size)
        };
        Self {
            word: table("word_embeddings", config.vocab_size),
            position: table("position_embeddings", config.max_position_embeddings),
            token_type: table("token_type_embeddings", config.type_vocab_size),
            norm: LayerNorm::new(parameters, "bert.embeddings.LayerNorm", config.hidden_size),
        }
    }

    fn forward(&self, pass: &Pass) -> Activations {
        let inputs = pass.inputs;
        let sum = pass.backend.embed(&[
            self.word.lookup(pass, &inputs.ids),
            self.token_type.lookup(pass, &inputs.type_ids),
            self.position.lookup(pass, &inputs.positions),
        ]);
        let dropout = pass.dropout(pass.config.hidden_dropout_prob, 0, &inputs.dropout_keys);
        pass.backend.layer_norm(sum, &self.norm.weights(pass), dropout.as_ref())
    }
}

/// `BertSelfOutput` and `BertOutput`: `norm(dropout(dense(x)) + residual)`.
struct BertOutput {
    dense: Linear,
    norm: LayerNorm,
    dropout_site: usize,
}

impl BertOutput {
    fn new(
        config: &Config,
        parameters: &mut Parameters,
        module: &str,
        inputs: usize,
        dropout_site: usize,
    ) -> Self {
        Self {
            dense: Linear::new(parameters, &format!("{module}.dense"), inputs, config.hidden_size),
            norm: LayerNorm::new(parameters, &format!("{module}.LayerNorm"), config.hidden_size),
            dropout_site,
        }
    }

    fn forward(
        &self,
        pass: &Pass,
        x: Activations,
        residual: Activations,
        dropout_keys: &Indices,
    ) -> Activations {
        let dropout =
            pass.dropout(pass.config.hidden_dropout_prob, self.dropout_site, dropout_keys);
        let dense = self.dense.weights(pass);
        let norm = self.norm.weights(pass);
        pass.backend.residual_norm(x, &dense, dropout.as_ref(), residual, &norm)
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
    fn new(config: &Config, parameters: &mut Parameters, index: usize) -> Self {
        let hidden = config.hidden_size;
        let inner = config.intermediate_size;
        let module = |name: &str| format!("bert.encoder.layer.{index}.{name}");
        let projections =
            ["query", "key", "value"].map(|name| module(&format!("attention.self.{name}")));
        let site = 1 + DROPOUT_SITES_PER_LAYER * index;
        Self {
            query_key_value: Linear::fused(parameters, &projections, hidden, hidden),
            attention_dropout_site: site,
            attention_output: BertOutput::new(
                config,
                parameters,
                &module("attention.output"),
                hidden,
                site + 1,
            ),
            intermediate: Linear::new(parameters, &module("intermediate.dense"), hidden, inner),
            output: BertOutput::new(config, parameters, &module("output"), inner, site + 2),
        }
    }

    fn forward(&self, pass: &Pass, mut x: Activations, is_last: bool) -> Activations {
        let Pass { config, backend, inputs, .. } = *pass;
        let mut keys = &inputs.dropout_keys;
        let attention = Attention {
            sequences: inputs.sequences.clone(),
            heads: config.num_attention_heads,
            window: None,
            dropout: pass.dropout(
                config.attention_probs_dropout_prob,
                self.attention_dropout_site,
                keys,
            ),
        };
        let mut context =
            backend.self_attention(x.clone(), &self.query_key_value.weights(pass), &attention);
        if is_last {
            // From here on no token looks at another, so only the targets matter.
            context = pass.keep_targets(context);
            x = pass.keep_targets(x);
            keys = &inputs.target_dropout_keys;
        }
        let x = self.attention_output.forward(pass, context, x, keys);
        let inner = backend.linear(x.clone(), &self.intermediate.weights(pass), Activation::Gelu);
        self.output.forward(pass, inner, x, keys)
    }
}

struct BertModel {
    embeddings: BertEmbeddings,
    layers: Vec<BertLayer>,
}

impl BertModel {
    fn new(config: &Config, parameters: &mut Parameters) -> Self {
        let embeddings = BertEmbeddings::new(config, parameters);
        let layers =
            (0..config.num_hidden_layers).map(|index| BertLayer::new(config, parameters, index));
        Self { embeddings, layers: layers.collect() }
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

    fn initialize(&self, values: &mut Values, config: &Config, init: Init, seed: u64) {
        let BertEmbeddings { word, position, token_type, .. } = self.embeddings;
        if let Some(pad) = config.pad_token_id
            && let Some(row) = values.rows(word.table, config.hidden_size).nth(pad as usize)
        {
            row.fill(0.0);
        }
        if let Init::Fast(_) = init {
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
    }

    /// `BertLMPredictionHead`.
    fn vocabulary_decoder(
        &self,
        config: &Config,
        parameters: &mut Parameters,
    ) -> (Projection, Linear) {
        let hidden = config.hidden_size;
        let transform = Projection {
            dense: Linear::new(parameters, "cls.predictions.transform.dense", hidden, hidden),
            activation: Activation::Gelu,
            norm: Some(LayerNorm::new(parameters, "cls.predictions.transform.LayerNorm", hidden)),
        };
        (transform, Linear::tied_to(parameters, self.embeddings.word, "cls.predictions.bias"))
    }

    /// `BertPooler`.
    fn pooler(&self, config: &Config, parameters: &mut Parameters) -> Projection {
        let dense =
            Linear::new(parameters, "bert.pooler.dense", config.hidden_size, config.hidden_size);
        Projection { dense, activation: Activation::Tanh, norm: None }
    }

    fn pretraining_classifier(&self) -> &'static str {
        "cls.seq_relationship"
    }
}
