//! BERT.

use bert_kernels::Activation;
use serde_json::json;

use super::{Architecture, CLASSIFIER, DenseAndNorm, Family, TensorNames, Variant};

pub(super) const FAMILY: Family = Family {
    model_type: "bert",
    class_prefix: "Bert",
    key_names: &[],
    defaults: || json!({ "hidden_act": "gelu" }),
    fixed_settings: || {
        vec![
            ("position_embedding_type", json!("absolute")),
            ("is_decoder", json!(false)),
            ("add_cross_attention", json!(false)),
            ("tie_word_embeddings", json!(true)),
        ]
    },
    normalize: |_| Ok(()),
    positions_follow_padding: false,
    tensor_names: TensorNames {
        base_model: "bert.",
        base_modules: &["embeddings", "encoder", "pooler"],
        word_embeddings: "bert.embeddings.word_embeddings.weight",
        decoder: "cls.predictions.decoder",
        decoder_bias: "cls.predictions.bias",
        layers: "bert.encoder.",
    },
    architecture: Architecture::PostNorm(&VARIANT),
};

pub(super) const VARIANT: Variant = Variant {
    embeddings: "bert.embeddings",
    has_type_embeddings: true,
    layer: "bert.encoder.layer",
    query_key_value: ["attention.self.query", "attention.self.key", "attention.self.value"],
    attention_output: DenseAndNorm("attention.output.dense", "attention.output.LayerNorm"),
    intermediate: "intermediate.dense",
    output: DenseAndNorm("output.dense", "output.LayerNorm"),
    drops_attention_output: true,
    transform: DenseAndNorm(
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
    ),
    transform_activation: None,
    pooler: "bert.pooler.dense",
    pooler_activation: Activation::Tanh,
    drops_pooler_input: false,
    pooler_dropout_key: "classifier_dropout",
    classifier: CLASSIFIER,
};
