//! DistilBERT: BERT's encoder under other names, without type embeddings.

use bert_kernels::Activation;
use serde_json::json;

use super::{Architecture, DenseAndNorm, Family, TensorNames, Variant, bert};

pub(super) const FAMILY: Family = Family {
    model_type: "distilbert",
    class_prefix: "DistilBert",
    key_names: &[
        ("hidden_size", Some("dim")),
        ("num_hidden_layers", Some("n_layers")),
        ("num_attention_heads", Some("n_heads")),
        ("intermediate_size", Some("hidden_dim")),
        ("hidden_act", Some("activation")),
        ("hidden_dropout_prob", Some("dropout")),
        ("attention_probs_dropout_prob", Some("attention_dropout")),
        ("type_vocab_size", None),
        ("layer_norm_eps", None),
    ],
    defaults: || {
        json!({
            "num_hidden_layers": 6, "type_vocab_size": 1, "hidden_act": "gelu",
            "seq_classif_dropout": 0.2,
        })
    },
    // `sinusoidal_pos_embds` only says how the table of positions started. Transformers loads the
    // stored table either way, and from release 5 on trains it.
    fixed_settings: || vec![("tie_word_embeddings", json!(true))],
    tensor_names: TensorNames {
        base_model: "distilbert.",
        base_modules: &["embeddings", "transformer"],
        word_embeddings: "distilbert.embeddings.word_embeddings.weight",
        decoder: "vocab_projector",
        decoder_bias: "vocab_projector.bias",
        layers: "distilbert.transformer.",
    },
    architecture: Architecture::PostNorm(&VARIANT),
    ..bert::FAMILY
};

const VARIANT: Variant = Variant {
    embeddings: "distilbert.embeddings",
    has_type_embeddings: false,
    layer: "distilbert.transformer.layer",
    query_key_value: ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    attention_output: DenseAndNorm("attention.out_lin", "sa_layer_norm"),
    intermediate: "ffn.lin1",
    output: DenseAndNorm("ffn.lin2", "output_layer_norm"),
    drops_attention_output: false,
    transform: DenseAndNorm("vocab_transform", "vocab_layer_norm"),
    pooler: "pre_classifier",
    pooler_activation: Activation::Relu,
    pooler_dropout_key: "seq_classif_dropout",
    ..bert::VARIANT
};
