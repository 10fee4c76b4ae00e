//! `token_counts.json`, which a folder of shards and a model both have.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How often each id occurs in the data. Special tokens count as 0.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct TokenCounts {
    /// The version of the folder's format.
    pub format_version: u32,
    /// By id.
    pub counts: Vec<u64>,
}

impl TokenCounts {
    /// The file's name.
    pub const FILE: &str = "token_counts.json";

    /// Takes the counts of all ids, and leaves out those of `tokenizer`'s special tokens.
    pub fn new(
        format: toolkit::Format,
        mut counts: Vec<u64>,
        tokenizer: &tokenizer::Tokenizer,
    ) -> Self {
        counts.resize(tokenizer.tokens().len(), 0);
        tokenizer.special_ids().iter().for_each(|&id| counts[id as usize] = 0);
        Self { format_version: format.version, counts }
    }

    /// The file's content. It is one line, since it has a number for each token.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("JSON") + "\n"
    }
}
