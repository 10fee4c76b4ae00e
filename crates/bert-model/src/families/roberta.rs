//! RoBERTa, XLM-R and CamemBERT: BERT's encoder, with other heads and positions that follow the pad id.

use bert_kernels::Activation;
use serde_json::json;

use super::{Architecture, DenseAndNorm, Family, TensorNames, Variant, bert};

pub(super) const FAMILY: Family = Family {
    model_type: "roberta",
    class_prefix: "Roberta",
    defaults: || json!({ "hidden_act": "gelu", "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2 }),
    positions_follow_padding: true,
    tensor_names: TensorNames {
        base_model: "roberta.",
        base_modules: &["embeddings", "encoder", "pooler"],
        word_embeddings: "roberta.embeddings.word_embeddings.weight",
        decoder: "lm_head.decoder",
        decoder_bias: "lm_head.bias",
        layers: "roberta.encoder.",
    },
    architecture: Architecture::PostNorm(&VARIANT),
    ..bert::FAMILY
};

pub(super) const XLM_ROBERTA: Family =
    Family { model_type: "xlm-roberta", class_prefix: "XLMRoberta", ..FAMILY };

pub(super) const CAMEMBERT: Family =
    Family { model_type: "camembert", class_prefix: "Camembert", ..FAMILY };

const VARIANT: Variant = Variant {
    embeddings: "roberta.embeddings",
    layer: "roberta.encoder.layer",
    transform: DenseAndNorm("lm_head.dense", "lm_head.layer_norm"),
    transform_activation: Some(Activation::Gelu),
    pooler: "classifier.dense",
    drops_pooler_input: true,
    classifier: "classifier.out_proj",
    ..bert::VARIANT
};
