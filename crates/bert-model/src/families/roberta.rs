//! RoBERTa, XLM-R and CamemBERT: BERT's encoder, with other heads and positions that follow the pad id.

use bert_kernels::Activation;
use serde_json::json;

use super::post_norm::{BertModel, DenseAndNorm, Variant};
use super::{Family, TensorNames, bert};
use crate::Config;
use crate::tasks::Readout;

pub(super) const FAMILY: Family = Family {
    model_type: "roberta",
    class_prefix: "Roberta",
    defaults: || json!({ "hidden_act": "gelu", "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2 }),
    check,
    positions_follow_padding: true,
    tensor_names: TensorNames {
        base_model: "roberta.",
        base_modules: &["embeddings", "encoder", "pooler"],
        word_embeddings: "roberta.embeddings.word_embeddings.weight",
        decoder: "lm_head.decoder",
        decoder_bias: "lm_head.bias",
        layers: "roberta.encoder.",
    },
    encoder: |config, parameters| Box::new(BertModel::new(config, parameters, &VARIANT)),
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
    transform_activation: |_| Activation::Gelu,
    pooler: "classifier.dense",
    sequence_readout: Readout {
        drops_states: true,
        classifier: "classifier.out_proj",
        ..Readout::PLAIN
    },
    ..bert::VARIANT
};

fn check(config: &Config) -> Result<(), String> {
    let positions = config.max_position_embeddings;
    match config.pad_token_id {
        None => Err("pad_token_id is null, but the positions start after it".into()),
        Some(pad) if config.first_position() >= positions => {
            Err(format!("positions start after pad_token_id {pad}, but there are only {positions}"))
        }
        Some(_) => Ok(()),
    }
}
