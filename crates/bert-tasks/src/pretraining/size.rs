//! The families and named sizes of a new model.

use std::fmt;

use bert_model::Config;
use clap::ValueEnum;
use clap::builder::PossibleValue;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ModelType {
    /// Absolute positions, and norms after the residual connections
    Bert,
    /// RoPE, windowed attention, GeGLU and pre-norm
    Modernbert,
}

impl ModelType {
    /// In the proportion of the family's base model.
    pub fn intermediate_size(self, hidden_size: usize) -> usize {
        match self {
            Self::Bert => hidden_size.saturating_mul(4),
            Self::Modernbert => hidden_size.saturating_add(hidden_size / 2),
        }
    }
}

#[derive(ValueEnum, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Size {
    /// 128/2/2
    Tiny,
    /// 128/6/2
    DeepTiny,
    /// 256/4/4
    Mini,
    /// 256/7/4
    DeepMini,
    /// 512/4/8
    Small,
    /// 384/10/6
    DeepSmall,
    /// 512/19/8
    DeepMedium,
    /// 768/12/12; ModernBERT has 22 layers
    Base,
    /// 1024/24/16; ModernBERT has 28 layers
    Large,
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

/// The values of `train`'s `--model-size`.
#[derive(Clone, Copy)]
pub enum SizeOrAuto {
    Named(Size),
    Auto,
}

impl ValueEnum for SizeOrAuto {
    fn value_variants<'a>() -> &'a [Self] {
        use Size::{Base, DeepMedium, DeepMini, DeepSmall, DeepTiny, Large, Mini, Small, Tiny};
        use SizeOrAuto::{Auto, Named};
        &[
            Named(Tiny),
            Named(DeepTiny),
            Named(Mini),
            Named(DeepMini),
            Named(Small),
            Named(DeepSmall),
            Named(DeepMedium),
            Named(Base),
            Named(Large),
            Auto,
        ]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Named(size) => size.to_possible_value(),
            Self::Auto => Some(
                PossibleValue::new("auto")
                    .help("One of those or, with a teacher, some of its layers, for the data and the run's length"),
            ),
        }
    }
}

impl Size {
    /// With the family's own vocabulary, positions and dropout.
    pub fn config(self, model_type: ModelType) -> Config {
        let is_bert = model_type == ModelType::Bert;
        let (hidden_size, num_hidden_layers, num_attention_heads) = match self {
            Self::Tiny => (128, 2, 2),
            Self::DeepTiny => (128, 6, 2),
            Self::Mini => (256, 4, 4),
            Self::DeepMini => (256, 7, 4),
            Self::Small => (512, 4, 8),
            Self::DeepSmall => (384, 10, 6),
            Self::DeepMedium => (512, 19, 8),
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
