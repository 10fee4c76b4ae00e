//! `config.json`, and the parameters that follow from it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use toolkit::{At, Error, Result, files};

use crate::Head;

pub(crate) const WORD_EMBEDDINGS: &str = "bert.embeddings.word_embeddings.weight";
pub(crate) const POSITION_EMBEDDINGS: &str = "bert.embeddings.position_embeddings.weight";
pub(crate) const TOKEN_TYPE_EMBEDDINGS: &str = "bert.embeddings.token_type_embeddings.weight";
pub(crate) const DECODER_BIAS: &str = "cls.predictions.bias";

const MAX_LAYERS: usize = 1024;
const MAX_WIDTH: usize = 1 << 16;
const MAX_ROWS: usize = 1 << 23;
/// Thirty times BERT-large.
const MAX_PARAMETERS: usize = 10_000_000_000;

/// Transformers' `BertConfig`, with its defaults.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "the fields are Transformers', under the same names")]
pub struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub intermediate_size: usize,
    pub max_position_embeddings: usize,
    pub type_vocab_size: usize,
    pub hidden_dropout_prob: f64,
    pub attention_probs_dropout_prob: f64,
    pub initializer_range: f64,
    pub layer_norm_eps: f64,
    pub pad_token_id: Option<u32>,
    /// Whether the file lacks `pad_token_id`, which then has its default.
    #[serde(skip)]
    pub lacks_pad_token_id: bool,
    /// The rates to write out for hidden states and attention weights, in place of those in use.
    #[serde(skip)]
    pub saved_dropout: Option<[f64; 2]>,
    /// Every other key, to be written out again.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            vocab_size: 30522,
            hidden_size: 768,
            num_hidden_layers: 12,
            num_attention_heads: 12,
            intermediate_size: 3072,
            max_position_embeddings: 512,
            type_vocab_size: 2,
            hidden_dropout_prob: 0.1,
            attention_probs_dropout_prob: 0.1,
            initializer_range: 0.02,
            layer_norm_eps: 1e-12,
            pad_token_id: Some(0),
            lacks_pad_token_id: false,
            saved_dropout: None,
            other: Map::new(),
        }
    }
}

/// What a parameter is for, which decides how it starts and how it is optimized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A table with a row for each token, position or segment.
    Embedding,
    /// The matrix of a linear layer, `[out, in]`.
    Linear,
    /// A head's last matrix, with a row for each class.
    Classifier,
    /// A vector that is added.
    Bias,
    /// A `LayerNorm`'s weight.
    Gain,
}

/// One tensor of the model.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// Its Hugging Face name.
    pub name: String,
    /// Its shape here.
    pub shape: [usize; 2],
    /// What it is for.
    pub role: Role,
}

impl Parameter {
    /// Whether it is a matrix, and so starts at random and decays.
    pub fn is_matrix(&self) -> bool {
        !matches!(self.role, Role::Bias | Role::Gain)
    }

    /// Its shape in a file, where a vector has one dimension.
    pub(crate) fn stored_shape(&self) -> &[usize] {
        if self.is_matrix() { &self.shape } else { &self.shape[1..] }
    }
}

/// The keys whose value makes a model the one that we compute.
fn architecture() -> [(&'static str, Value); 6] {
    [
        ("model_type", json!("bert")),
        ("hidden_act", json!("gelu")),
        ("position_embedding_type", json!("absolute")),
        ("is_decoder", json!(false)),
        ("add_cross_attention", json!(false)),
        ("tie_word_embeddings", json!(true)),
    ]
}

impl Config {
    /// Reads the file, and refuses any other architecture by name. `label` is for messages.
    pub(crate) fn read(path: &Path, label: &Path) -> Result<Self> {
        let json: Value = files::read_json(path)?;
        for (key, ours) in architecture() {
            if !json[key].is_null() && json[key] != ours {
                return Err(Error::at(
                    label,
                    format!("{key} is {}, and only {ours} is supported", json[key]),
                )
                .help("use a stock BERT checkpoint"));
            }
        }
        let lacks_pad_token_id = json.get("pad_token_id").is_none();
        let config = Self { lacks_pad_token_id, ..serde_json::from_value(json).at(label)? };
        config.check().at(label)?;
        Ok(config)
    }

    /// With a `classifier`, the file is that of a `BertForSequenceClassification`.
    pub(crate) fn to_json(&self, classifier: Option<Head>) -> Value {
        let mut config = self.clone();
        if let Some(rates) = self.saved_dropout {
            [config.hidden_dropout_prob, config.attention_probs_dropout_prob] = rates;
        }
        config.other.retain(|key, _| {
            !["torch_dtype", "transformers_version", "_name_or_path"].contains(&&**key)
        });
        let export = [("architectures", json!(["BertForMaskedLM"])), ("dtype", json!("float32"))];
        config.other.extend(
            architecture().into_iter().chain(export).map(|(key, value)| (key.into(), value)),
        );
        if let Some(head) = classifier {
            // With one label, the second of these is Transformers' binary cross-entropy.
            let problem =
                if head == Head::Ranking { "regression" } else { "multi_label_classification" };
            config.other.extend([
                ("architectures".into(), json!(["BertForSequenceClassification"])),
                ("problem_type".into(), json!(problem)),
                ("id2label".into(), json!({ "0": head.module() })),
                ("label2id".into(), json!({ head.module(): 0 })),
            ]);
            config.other.remove("num_labels");
        }
        if classifier == Some(Head::Ranking) {
            // `CrossEncoder` of sentence-transformers would put a sigmoid on the score. It reads
            // the first key from release 4 on, and the second before.
            let identity = "torch.nn.modules.linear.Identity";
            config.other.extend([
                ("sentence_transformers".into(), json!({ "activation_fn": identity })),
                ("sbert_ce_default_activation_function".into(), json!(identity)),
            ]);
        }
        json!(config)
    }

    /// Fails if the sizes make no model, or one past the limits.
    pub fn check(&self) -> Result<(), String> {
        for (name, size, limit) in [
            ("vocab_size", self.vocab_size, MAX_ROWS),
            ("hidden_size", self.hidden_size, MAX_WIDTH),
            ("num_hidden_layers", self.num_hidden_layers, MAX_LAYERS),
            ("num_attention_heads", self.num_attention_heads, MAX_LAYERS),
            ("intermediate_size", self.intermediate_size, MAX_WIDTH),
            ("max_position_embeddings", self.max_position_embeddings, MAX_ROWS),
            ("type_vocab_size", self.type_vocab_size, MAX_WIDTH),
        ] {
            if !(1..=limit).contains(&size) {
                return Err(format!("{name} is {size}, and must be from 1 to {limit}"));
            }
        }
        let (hidden, heads, count) =
            (self.hidden_size, self.num_attention_heads, self.parameter_count());
        let rates = [self.hidden_dropout_prob, self.attention_probs_dropout_prob];
        if !hidden.is_multiple_of(heads) {
            Err(format!("hidden_size {hidden} is not a multiple of num_attention_heads {heads}"))
        } else if !rates.iter().all(|rate| (0.0..1.0).contains(rate)) {
            Err("a dropout rate must be at least 0 and below 1".into())
        } else if count > MAX_PARAMETERS {
            Err(format!("the model has {count} parameters, and the limit is {MAX_PARAMETERS}"))
        } else {
            Ok(())
        }
    }

    /// Trains at `rate`. With 0 the saved config keeps its own rates, for whoever finetunes it.
    pub fn set_dropout(&mut self, rate: f64) {
        let own = self
            .saved_dropout
            .unwrap_or([self.hidden_dropout_prob, self.attention_probs_dropout_prob]);
        self.saved_dropout = (rate == 0.0).then_some(own);
        (self.hidden_dropout_prob, self.attention_probs_dropout_prob) = (rate, rate);
    }

    /// The number of values that are trained.
    pub fn parameter_count(&self) -> usize {
        self.parameters().iter().map(|parameter| parameter.shape[0] * parameter.shape[1]).sum()
    }

    /// Every tensor of a `BertForMaskedLM`. The decoder's weight is the word embeddings.
    pub fn parameters(&self) -> Vec<Parameter> {
        let (hidden, inner) = (self.hidden_size, self.intermediate_size);
        let one = |name: &str, shape, role| Parameter { name: name.into(), shape, role };
        let with_bias = |module: &str, shape: [usize; 2], role, outputs| {
            [
                one(&format!("{module}.weight"), shape, role),
                one(&format!("{module}.bias"), [1, outputs], Role::Bias),
            ]
        };
        let linear = |module: &str, inputs, outputs| {
            with_bias(module, [outputs, inputs], Role::Linear, outputs)
        };
        let norm = |module: &str| {
            with_bias(&format!("{module}.LayerNorm"), [1, hidden], Role::Gain, hidden)
        };

        let mut all = vec![
            one(WORD_EMBEDDINGS, [self.vocab_size, hidden], Role::Embedding),
            one(POSITION_EMBEDDINGS, [self.max_position_embeddings, hidden], Role::Embedding),
            one(TOKEN_TYPE_EMBEDDINGS, [self.type_vocab_size, hidden], Role::Embedding),
        ];
        all.extend(norm("bert.embeddings"));
        for layer in 0..self.num_hidden_layers {
            let module = |name| layer_module(layer, name);
            for name in [
                "attention.self.query",
                "attention.self.key",
                "attention.self.value",
                "attention.output.dense",
            ] {
                all.extend(linear(&module(name), hidden, hidden));
            }
            all.extend(norm(&module("attention.output")));
            all.extend(linear(&module("intermediate.dense"), hidden, inner));
            all.extend(linear(&module("output.dense"), inner, hidden));
            all.extend(norm(&module("output")));
        }
        all.extend(linear("cls.predictions.transform.dense", hidden, hidden));
        all.extend(norm("cls.predictions.transform"));
        all.push(one(DECODER_BIAS, [1, self.vocab_size], Role::Bias));
        all
    }
}

pub(crate) fn layer_module(layer: usize, name: &str) -> String {
    format!("bert.encoder.layer.{layer}.{name}")
}
