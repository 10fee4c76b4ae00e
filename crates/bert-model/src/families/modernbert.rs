//! ModernBERT, and the keys that its `config.json` has beyond BERT's.

use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Architecture, Family, Pooling, TensorNames};

pub(crate) const FAMILY: Family = Family {
    model_type: "modernbert",
    class_prefix: "ModernBert",
    key_names: &[
        ("hidden_act", Some("hidden_activation")),
        ("hidden_dropout_prob", Some("mlp_dropout")),
        ("attention_probs_dropout_prob", Some("attention_dropout")),
        ("layer_norm_eps", Some("norm_eps")),
        ("type_vocab_size", None),
    ],
    defaults,
    fixed_settings: || {
        vec![
            ("attention_bias", json!(false)),
            ("mlp_bias", json!(false)),
            ("norm_bias", json!(false)),
            ("classifier_bias", json!(false)),
            ("decoder_bias", json!(true)),
            ("tie_word_embeddings", json!(true)),
        ]
    },
    normalize,
    positions_follow_padding: false,
    tensor_names: TensorNames {
        base_model: "model.",
        base_modules: &["embeddings", "layers", "final_norm"],
        word_embeddings: "model.embeddings.tok_embeddings.weight",
        decoder: "decoder",
        decoder_bias: "decoder.bias",
        layers: "model.layers.",
    },
    architecture: Architecture::ModernBert,
};

const GLOBAL: &str = "full_attention";
const LOCAL: &str = "sliding_attention";
const PERIOD: &str = "global_attn_every_n_layers";

/// As Transformers 4 writes them. Transformers 5 reads this form too.
#[derive(Deserialize)]
pub(crate) struct ExtraKeys {
    pub(crate) global_attn_every_n_layers: NonZeroUsize,
    /// The window, to both sides together.
    pub(crate) local_attention: usize,
    pub(crate) global_rope_theta: f32,
    /// `None` stands for the global one.
    pub(crate) local_rope_theta: Option<f32>,
    pub(crate) classifier_pooling: Pooling,
    pub(crate) initializer_cutoff_factor: Option<f32>,
}

impl ExtraKeys {
    pub(crate) fn of(keys: &Map<String, Value>) -> Self {
        Self::deserialize(keys).expect("the config was checked")
    }
}

/// The config of ModernBERT-base.
fn defaults() -> Value {
    json!({
        "vocab_size": 50368, "num_hidden_layers": 22, "intermediate_size": 1152,
        "max_position_embeddings": 8192, "type_vocab_size": 1, "layer_norm_eps": 1e-5,
        "hidden_act": "gelu", "classifier_activation": "gelu", "classifier_pooling": "cls",
        "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0,
        "embedding_dropout": 0.0, "classifier_dropout": 0.0, "initializer_cutoff_factor": 2.0,
        PERIOD: 3, "local_attention": 128, "global_rope_theta": 160_000.0, "local_rope_theta": 10_000.0,
        "pad_token_id": 50283, "bos_token_id": 50281, "cls_token_id": 50281,
        "eos_token_id": 50282, "sep_token_id": 50282,
    })
}

/// Replaces the keys of Transformers 5, which 4 would ignore, by those that both read.
fn normalize(keys: &mut Map<String, Value>) -> Result<(), String> {
    let mut take = |key: &str| keys.remove(key).filter(|value| !value.is_null());
    let [scaling, ropes, layer_types] =
        ["rope_scaling", "rope_parameters", "layer_types"].map(&mut take);
    if let Some(scaling) = scaling {
        return Err(format!("rope_scaling is {scaling}, and only plain RoPE is supported"));
    }
    let mut kinds = ropes.iter().filter_map(Value::as_object).flat_map(Map::keys);
    if let Some(key) = kinds.find(|&key| key != GLOBAL && key != LOCAL) {
        return Err(format!("rope_parameters has {key}, but must have only {GLOBAL} and {LOCAL}"));
    }
    for (kind, key) in [(GLOBAL, "global_rope_theta"), (LOCAL, "local_rope_theta")] {
        let Some(rope) = ropes.as_ref().map(|ropes| &ropes[kind]) else { continue };
        if !rope["rope_type"].is_null() && rope["rope_type"] != "default" {
            return Err(format!(
                "rope_type is {}, and only \"default\" is supported",
                rope["rope_type"]
            ));
        }
        keys.extend(rope.get("rope_theta").map(|theta| (key.into(), theta.clone())));
    }
    if let Some(layer_types) = layer_types {
        let stated = keys.get(PERIOD).and_then(Value::as_u64).unwrap_or(3);
        let period = period_of(&layer_types, stated as usize).ok_or(format!(
            "layer_types must have {GLOBAL} at equal steps from the first layer on"
        ))?;
        keys.insert(PERIOD.into(), period.into());
    }
    Ok(())
}

/// The distance between global layers. With few layers several fit, and then `stated` comes first.
fn period_of(layer_types: &Value, stated: usize) -> Option<usize> {
    let kinds = layer_types.as_array()?;
    let second = (1..kinds.len()).find(|&layer| kinds[layer] == GLOBAL);
    [stated, second.unwrap_or(kinds.len())].into_iter().find(|&period| {
        let expected = |layer: usize| if layer.is_multiple_of(period) { GLOBAL } else { LOCAL };
        period > 0 && kinds.iter().enumerate().all(|(layer, kind)| kind == expected(layer))
    })
}

pub(crate) fn check(keys: &Map<String, Value>, head_size: usize) -> Result<(), String> {
    let extra = ExtraKeys::deserialize(keys).map_err(|error| error.to_string())?;
    let thetas = [Some(extra.global_rope_theta), extra.local_rope_theta];
    if thetas.into_iter().flatten().any(|theta| theta < 1.0) {
        Err("RoPE's theta must be at least 1".into())
    } else if extra.initializer_cutoff_factor.is_some_and(|cutoff| cutoff < 0.1) {
        Err("initializer_cutoff_factor must be at least 0.1".into())
    } else if !head_size.is_multiple_of(2) {
        Err(format!("a head has {head_size} dimensions, and RoPE needs an even number"))
    } else {
        Ok(())
    }
}
