//! The files of a Hugging Face checkpoint.

pub(crate) mod other_formats;
pub(crate) mod sentence_modules;
pub mod tensor_file;
pub(crate) mod weight_files;

/// The model's sizes and settings.
pub const CONFIG_FILE: &str = "config.json";
/// The model's weights.
pub const WEIGHTS_FILE: &str = "model.safetensors";
/// The heads that a stock checkpoint has no place for.
pub const HEADS_FILE: &str = "heads.safetensors";
