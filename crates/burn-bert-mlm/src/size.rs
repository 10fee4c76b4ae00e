//! The families and named sizes of a new model.

use bert_model::Config;
use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ModelType {
    /// Absolute positions, and norms after the residual connections
    Bert,
    /// RoPE, windowed attention, GeGLU and pre-norm
    Modernbert,
}

impl ModelType {
    /// In the proportion of the family's base model.
    pub(crate) fn intermediate_size(self, hidden_size: usize) -> usize {
        match self {
            Self::Bert => hidden_size.saturating_mul(4),
            Self::Modernbert => hidden_size.saturating_add(hidden_size / 2),
        }
    }
}

#[derive(ValueEnum, Clone, Copy)]
pub(crate) enum Size {
    /// 128/2/2
    Tiny,
    /// 256/4/4
    Mini,
    /// 512/4/8
    Small,
    /// 768/12/12; ModernBERT has 22 layers
    Base,
    /// 1024/24/16; ModernBERT has 28 layers
    Large,
}

impl Size {
    /// With the family's own vocabulary, positions and dropout.
    pub(crate) fn config(self, model_type: ModelType) -> Config {
        let is_bert = model_type == ModelType::Bert;
        let (hidden_size, num_hidden_layers, num_attention_heads) = match self {
            Self::Tiny => (128, 2, 2),
            Self::Mini => (256, 4, 4),
            Self::Small => (512, 4, 8),
            Self::Base => (768, if is_bert { 12 } else { 22 }, 12),
            Self::Large => (1024, if is_bert { 24 } else { 28 }, 16),
        };
        let intermediate_size = match self {
            Self::Large if !is_bert => 2624,
            _ => model_type.intermediate_size(hidden_size),
        };
        Config {
            hidden_size,
            num_hidden_layers,
            num_attention_heads,
            intermediate_size,
            ..if is_bert { Config::default() } else { Config::modernbert() }
        }
    }
}
