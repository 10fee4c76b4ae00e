//! The named sizes of a new model.

use bert_model::Config;
use clap::ValueEnum;

#[derive(ValueEnum, Clone, Copy)]
pub(crate) enum Size {
    /// 128/2/2
    Tiny,
    /// 256/4/4
    Mini,
    /// 512/4/8
    Small,
    /// 768/12/12
    Base,
    /// 1024/24/16
    Large,
}

impl Size {
    /// With BERT's vocabulary, positions and dropout.
    pub(crate) fn config(self) -> Config {
        let (hidden_size, num_hidden_layers, num_attention_heads) = match self {
            Self::Tiny => (128, 2, 2),
            Self::Mini => (256, 4, 4),
            Self::Small => (512, 4, 8),
            Self::Base => (768, 12, 12),
            Self::Large => (1024, 24, 16),
        };
        Config {
            hidden_size,
            num_hidden_layers,
            num_attention_heads,
            intermediate_size: 4 * hidden_size,
            ..Config::default()
        }
    }
}
