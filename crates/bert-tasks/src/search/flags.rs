//! The flags that only embedding models and rerankers have. A job's journal stores them as they are here.

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolkit::parse::within;
use toolkit::{Error, Result};

#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[command(next_help_heading = "Embedding and reranking")]
pub(crate) struct SearchFlags {
    /// Negatives for each query in a step: those of the file, or else mined ones [default: 1; for reranking 3]
    #[arg(long, value_name = "N", value_parser = within(0_usize, 100))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) hard_negatives: Option<usize>,

    /// Also train the first so many dimensions of a vector to work alone
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = within(1_usize, 1 << 20))]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) matryoshka_dims: Vec<usize>,

    /// Put this before each query [default: the model's prompt]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) query_prompt: Option<String>,

    /// Put this before each passage [default: the model's prompt]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) document_prompt: Option<String>,

    /// How many of BM25's best passages a reranker is scored on, and gets its negatives from [default: 30]
    #[arg(long, value_name = "N", value_parser = within(2_usize, 1000))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) rerank_depth: Option<usize>,
}

impl SearchFlags {
    /// What these leave out comes from `others`.
    pub(crate) fn or(&self, others: &Self) -> Self {
        let (own, others) = (self.clone(), others.clone());
        Self {
            hard_negatives: own.hard_negatives.or(others.hard_negatives),
            matryoshka_dims: if own.matryoshka_dims.is_empty() {
                others.matryoshka_dims
            } else {
                own.matryoshka_dims
            },
            query_prompt: own.query_prompt.or(others.query_prompt),
            document_prompt: own.document_prompt.or(others.document_prompt),
            rerank_depth: own.rerank_depth.or(others.rerank_depth),
        }
    }

    /// Fails if one of them is given, unless it is among the `useful` ones for this `job`.
    pub(crate) fn require_only(&self, useful: &[&str], job: &str) -> Result<()> {
        let given = serde_json::json!(self);
        let flags = given.as_object().into_iter().flat_map(|given| given.keys());
        match flags.map(|key| key.replace('_', "-")).find(|flag| !useful.contains(&flag.as_str())) {
            Some(flag) => Err(Error::new(format!("--{flag} does not apply to {job}"))
                .help("leave it out, or check --task")),
            None => Ok(()),
        }
    }
}
