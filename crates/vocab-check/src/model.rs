//! What a model's own files say about its vocabulary. Of the weights, only the header is read.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::Deserialize;
use tokenizer::stored::Files;
use toolkit::{At, Error, Repository, Result};

const WEIGHTS: &str = "model.safetensors";
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Default)]
pub(crate) struct ModelFiles {
    /// `config.json`'s `vocab_size`.
    pub(crate) vocab_size: Option<(PathBuf, usize)>,
    /// `config.json`'s `pad_token_id`, or `None` in a BERT config without that key.
    pub(crate) pad_token_id: Option<(PathBuf, Option<i64>)>,
    /// The rows of the word embeddings.
    pub(crate) rows: Option<(PathBuf, usize)>,
    /// The weights, if a Git LFS pointer stands in for them.
    pub(crate) pointer: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Config {
    vocab_size: Option<usize>,
    pad_token_id: Option<i64>,
    model_type: Option<String>,
}

#[derive(Deserialize)]
struct Tensor {
    #[serde(default)]
    shape: Vec<usize>,
}

impl ModelFiles {
    /// A vocabulary file that is named alone is checked alone.
    pub(crate) fn read(repository: &Repository, files: &Files) -> Result<Self> {
        let mut model = Self::default();
        if repository.named_file().is_some() {
            return Ok(model);
        }
        if let Some(file) = &files.model_config {
            let config: Config = serde_json::from_str(file.text()?).at(&file.label)?;
            model.vocab_size = config.vocab_size.map(|size| (file.label.clone(), size));
            let is_absent = config.model_type.as_deref() == Some("bert")
                && !file.text()?.contains("\"pad_token_id\"");
            let is_judged = is_absent || config.pad_token_id.is_some();
            model.pad_token_id = is_judged.then(|| (file.label.clone(), config.pad_token_id));
        }
        let (Some(start), label) = (repository.head(WEIGHTS, 64)?, repository.label(WEIGHTS))
        else {
            return Ok(model);
        };
        if toolkit::files::is_lfs_pointer(&start) {
            return Ok(Self { pointer: Some(label), ..model });
        }
        let damaged = || {
            Error::at(&label, "has no valid safetensors header").help("copy or download it again")
        };
        let length = start.first_chunk().map(|&bytes| u64::from_le_bytes(bytes));
        let length = length.filter(|&length| length <= MAX_HEADER_BYTES).ok_or_else(damaged)?;
        let header = repository.head(WEIGHTS, 8 + length)?.unwrap_or_default();
        let tensors: HashMap<String, Tensor> =
            serde_json::from_slice(header.get(8..).unwrap_or_default()).map_err(|_| damaged())?;
        let embeddings = tensors.iter().filter(|(name, _)| {
            ["word_embeddings.weight", "tok_embeddings.weight"]
                .iter()
                .any(|end| name.ends_with(end))
        });
        model.rows = embeddings
            .filter_map(|(_, tensor)| tensor.shape.first().copied())
            .min()
            .map(|rows| (label, rows));
        Ok(model)
    }
}
